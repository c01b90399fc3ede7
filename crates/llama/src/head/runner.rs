//! Runs batches on a head's own llama.cpp context.

use foretoken_core::Token;

use super::functions::{Batch, Embedding, Functions};
use crate::api::Raw;
use crate::{Error, Result, SavedState, guard};

/// What an [`Input`] brings for its position.
pub enum Content {
    Token(Token),
    Row(Vec<f32>),
    /// A token with a row, which llama.cpp takes in one of two ways.
    TokenAndState(Token, Vec<f32>),
    TokenAndEmbedding(Token, Vec<f32>),
}

pub struct Input {
    pub slot: usize,
    pub position: usize,
    pub content: Content,
    pub is_output: bool,
}

/// llama.h's `llama_process_type`.
#[derive(Clone, Copy)]
pub enum Process {
    Encode = 0,
    Decode = 1,
}

/// Its context must be alive and otherwise unused during each call.
pub struct Runner {
    pub(super) raw: Raw,
    pub(super) functions: Functions,
    pub(super) batch_size: usize,
}

impl Runner {
    /// llama.cpp refuses, without a crash, a batch that is too large and a token, row or position that does not fit.
    pub fn run(&mut self, process: Process, inputs: &[Input]) -> Result<()> {
        let (functions, context) = (self.functions, self.raw.context);
        // SAFETY: the context is ours for this call. The batch is its own, and is not used after it is freed.
        let run = || unsafe {
            let batch = (functions.llama_batch_ext_init)(context);
            let is_built = inputs.iter().all(|input| self.add(batch, input));
            let status = if is_built { (functions.llama_process)(context, process as i32, batch) } else { -1 };
            (self.raw.api.llama_synchronize)(context);
            (functions.llama_batch_ext_free)(batch);
            status
        };
        match guard::catch(run).map_err(Error::Evaluation)? {
            0 => Ok(()),
            code => Err(Error::Evaluation(format!("llama.cpp refused a batch of the head with the code {code}"))),
        }
    }

    /// The head's own hidden row for an input of the latest batch.
    pub fn row(&self, index: usize) -> Result<Vec<f32>> {
        // SAFETY: the context is ours for this call, and a row has the model's width of output.
        unsafe {
            let width = (self.functions.llama_model_n_embd_out)((self.raw.api.llama_get_model)(self.raw.context));
            let row = (self.functions.llama_get_embeddings_nextn_ith)(self.raw.context, index as i32);
            (!row.is_null()).then(|| std::slice::from_raw_parts(row, width as usize).to_vec())
        }
        .ok_or_else(|| Error::Evaluation("the head gives no hidden row".into()))
    }

    pub fn logits(&self, index: usize) -> Result<&[f32]> {
        // SAFETY: the context is ours for as long as they are borrowed.
        unsafe { self.raw.logits(index) }.ok_or_else(|| Error::Evaluation("the head gives no logits".into()))
    }

    /// Takes positions out of a slot's cache. An `end` of -1 is the cache's.
    pub fn remove(&mut self, slot: usize, start: usize, end: i32) -> bool {
        // SAFETY: the context is ours for this call, and has the slot.
        unsafe { self.raw.remove(slot as i32, start, end) }
    }

    /// Gives an empty slot the cache of another, and returns whether that has worked.
    pub fn copy(&mut self, source: usize, slot: usize) -> bool {
        // SAFETY: the context is ours for this call, and has both slots.
        unsafe { SavedState::of(self.raw, source as i32).is_some_and(|state| state.put_into(self.raw, slot as i32)) }
    }

    /// The position after the last in a slot's cache.
    pub fn length_of(&self, slot: usize) -> usize {
        // SAFETY: as above.
        unsafe { self.raw.length_of(slot as i32) }
    }

    /// # Safety
    /// The batch must be alive, and of these functions' llama.cpp.
    unsafe fn add(&self, batch: Batch, Input { slot, position, content, is_output }: &Input) -> bool {
        let (functions, slot, position) = (&self.functions, *slot as i32, *position as i32);
        let embedding = |row: &[f32]| Embedding { data: row.as_ptr(), rows: 1, width: row.len() };
        // A model whose positions have several axes reads four numbers.
        let positions = [position, position, position, 0];
        // SAFETY: each row has the stated width, and llama.cpp checks the index and copies what it is given.
        unsafe {
            let index = match content {
                Content::Row(row) => (functions.llama_batch_ext_add_embd)(batch, slot, embedding(row)),
                Content::Token(token) | Content::TokenAndState(token, _) | Content::TokenAndEmbedding(token, _) => {
                    (functions.llama_batch_ext_add_token)(batch, slot, *token as i32)
                }
            };
            let has_row = || match content {
                Content::TokenAndState(_, row) => {
                    (functions.llama_batch_ext_set_embd_state)(batch, index, embedding(row))
                }
                Content::TokenAndEmbedding(_, row) => {
                    (functions.llama_batch_ext_set_embd_token)(batch, index, embedding(row))
                }
                Content::Token(_) | Content::Row(_) => true,
            };
            index >= 0
                && has_row()
                && (functions.llama_batch_ext_set_pos)(batch, index, positions.as_ptr())
                && (functions.llama_batch_ext_set_output_logits)(batch, index, *is_output)
        }
    }
}
