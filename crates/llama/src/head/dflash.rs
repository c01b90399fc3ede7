//! DFlash: a few layers that fill in a whole block of tokens at once.
//!
//! The rows of several of the target's layers go into its cache, without their tokens. One batch of the latest token and
//! masks then gives a guess for each mask.

use foretoken_core::Token;

use super::kind::Kind;
use super::runner::Content;

pub struct DFlash {
    /// One fewer than the block that it was trained on.
    pub masks: Vec<Token>,
    pub is_causal: bool,
}

impl Kind for DFlash {
    fn content(&self, _: Token, row: Vec<f32>) -> Content {
        Content::Row(row)
    }

    fn lag(&self) -> usize {
        1
    }

    fn masks(&self) -> &[Token] {
        &self.masks
    }

    fn is_causal(&self) -> bool {
        self.is_causal
    }
}
