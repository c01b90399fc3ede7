//! Has the target's context put out hidden rows, and copies them after each batch, since the next overwrites them.

use std::sync::{Arc, Mutex};

use foretoken_core::Token;

use super::functions::Functions;
use super::rows::Rows;
use crate::api::Context;
use crate::library::lock;

/// Where a part of a row comes from.
#[derive(Clone, Copy)]
pub enum Source {
    /// What goes into this layer.
    Layer(u32),
    /// What comes out of the last.
    End,
}

pub struct Tap {
    pub(super) functions: Functions,
    pub(super) target: Context,
    /// Each with its width.
    pub(super) sources: Vec<(Source, usize)>,
    /// Whether only tokens with an output need rows, which spares the target's last layer the others.
    pub(super) is_for_outputs: bool,
    pub(super) most_rows: usize,
    pub(super) rows: Arc<Mutex<Vec<Rows>>>,
}

impl Tap {
    /// A change makes llama.cpp plan its next batch anew, so this is not for each round.
    ///
    /// # Safety
    /// The target must be alive and idle. Its architecture must be able to give these rows, or its next batch aborts.
    pub unsafe fn switch(&self, is_on: bool) {
        for &(source, _) in &self.sources {
            // SAFETY: the caller vouches for the target and its layers.
            unsafe {
                match source {
                    Source::Layer(layer) => (self.functions.llama_set_embeddings_layer_inp)(self.target, layer, is_on),
                    Source::End => (self.functions.llama_set_embeddings_nextn)(self.target, is_on, self.is_for_outputs),
                }
            }
        }
    }

    /// Copies the rows of one sequence's part of the latest batch, which begins at the index `first` in that.
    ///
    /// # Safety
    /// The target must be alive and idle. That batch must have had these tokens, and have run with the tap switched on.
    pub unsafe fn record(&self, slot: usize, start: usize, first: usize, tokens: &[Token], outputs: &[u32]) {
        let mut all = lock(&self.rows);
        let Some(rows) = all.get_mut(slot) else { return };
        let is_wanted = |&(at, _): &(usize, &Token)| !self.is_for_outputs || outputs.contains(&(at as u32));
        for (at, &token) in tokens.iter().enumerate().filter(is_wanted) {
            // SAFETY: the index is within the batch.
            let parts: Option<Vec<_>> = self.sources.iter().map(|&it| unsafe { self.part(it, first + at) }).collect();
            let Some(parts) = parts else { return };
            rows.put(start + at, token, parts.concat(), self.most_rows);
        }
    }

    /// # Safety
    /// As for [`Self::record`], and the index must be within the batch.
    unsafe fn part(&self, (source, width): (Source, usize), index: usize) -> Option<&[f32]> {
        // SAFETY: llama.cpp has a row of this width for each token of the batch.
        unsafe {
            let (rows, offset) = match source {
                Source::Layer(layer) => ((self.functions.llama_get_embeddings_layer_inp)(self.target, layer), index),
                Source::End => ((self.functions.llama_get_embeddings_nextn_ith)(self.target, index as i32), 0),
            };
            (!rows.is_null()).then(|| std::slice::from_raw_parts(rows.add(offset * width), width))
        }
    }
}
