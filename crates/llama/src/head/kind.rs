//! What differs between the kinds of head. Each is one file that implements [`Kind`].

use foretoken_core::Token;

use super::runner::{Content, Input, Runner};
use crate::Result;

pub trait Kind: Send {
    /// What it takes for a token and for the row of the position before that.
    fn content(&self, token: Token, row: Vec<f32>) -> Content;

    /// By how many positions that stands before the token's own.
    fn lag(&self) -> usize {
        0
    }

    /// Without a cache of its own it reads the target's, and needs only the latest row.
    fn has_cache(&self) -> bool {
        true
    }

    /// Whether a batch may have inputs with an output beside others without.
    fn mixes_outputs(&self) -> bool {
        false
    }

    /// Changes inputs that hold the target's rows into what its layers take. They fit one batch.
    fn encode(&self, _runner: &mut Runner, _inputs: &mut [Input]) -> Result<()> {
        Ok(())
    }

    /// For a head that makes all guesses at once: the tokens to follow the last real one, one for each guess.
    /// Any other feeds each guess back with its own row.
    fn masks(&self) -> &[Token] {
        &[]
    }

    /// Whether a token sees only those before it.
    fn is_causal(&self) -> bool {
        true
    }
}
