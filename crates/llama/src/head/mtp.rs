//! Multi-token prediction: one more layer of the target's own kind, which comes with models such as Qwen3.5.
//!
//! At each position it takes the token there, with the target's last hidden row of the position before.

use foretoken_core::Token;

use super::kind::Kind;
use super::runner::Content;

pub struct Mtp;

impl Kind for Mtp {
    fn content(&self, token: Token, row: Vec<f32>) -> Content {
        Content::TokenAndState(token, row)
    }

    /// So catching up and the first guess share a batch.
    fn mixes_outputs(&self) -> bool {
        true
    }
}
