//! EAGLE-3: one layer that reads three of the target's.
//!
//! At each position it takes the next token, with those three rows joined into one by its encoder.

use foretoken_core::Token;

use super::kind::Kind;
use super::runner::{Content, Input, Process, Runner};
use crate::Result;

pub struct Eagle3;

impl Kind for Eagle3 {
    fn content(&self, token: Token, row: Vec<f32>) -> Content {
        Content::TokenAndEmbedding(token, row)
    }

    fn lag(&self) -> usize {
        1
    }

    /// The encoder ignores positions, but refuses any that do not go on from the cache. The inputs' own do.
    fn encode(&self, runner: &mut Runner, inputs: &mut [Input]) -> Result<()> {
        let rows = inputs.iter_mut().map(|input| Input {
            content: Content::Row(row_in(input).map(std::mem::take).unwrap_or_default()),
            is_output: true,
            ..*input
        });
        runner.run(Process::Encode, &rows.collect::<Vec<_>>())?;
        for (index, row) in inputs.iter_mut().filter_map(row_in).enumerate() {
            *row = runner.row(index)?;
        }
        Ok(())
    }
}

fn row_in(input: &mut Input) -> Option<&mut Vec<f32>> {
    if let Content::TokenAndEmbedding(_, row) = &mut input.content { Some(row) } else { None }
}
