//! Gemma's assistant: a few layers that attend to the target's own cache.
//!
//! It takes the latest token with the target's last hidden row before it. All its steps stand at that token's position.

use foretoken_core::Token;

use super::kind::Kind;
use super::runner::Content;

pub struct Assistant;

impl Kind for Assistant {
    fn content(&self, token: Token, row: Vec<f32>) -> Content {
        Content::TokenAndState(token, row)
    }

    fn has_cache(&self) -> bool {
        false
    }
}
