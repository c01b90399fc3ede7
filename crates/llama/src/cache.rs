//! One sequence of a llama.cpp context, and the list of tokens in its cache.
//!
//! A recurrent or hybrid model cannot take tokens back, so its state is saved before each draft. Going back restores
//! the latest checkpoint that still holds, and the few tokens after it are evaluated again with the next batch.

use std::ops::Range;
use std::ptr::NonNull;

use foretoken_core::{Token, common_prefix};
use llama_cpp_sys_2 as sys;

/// The latest two serve refuted drafts, and the others a new turn that changes an earlier answer.
const MOST_CHECKPOINTS: usize = 4;
/// llama.h's `LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY`: only the part of the state that cannot be cut.
const RECURRENT_PART: sys::llama_state_seq_flags = 1;

pub(crate) struct Cache {
    context: NonNull<sys::llama_context>,
    id: i32,
    tokens: Vec<Token>,
    /// The states after so many tokens, in order.
    checkpoints: Vec<(usize, Vec<u8>)>,
}

impl Cache {
    /// # Safety
    /// The context must have a memory and this sequence, and must be alive and idle at every call.
    pub unsafe fn new(context: NonNull<sys::llama_context>, id: u32) -> Self {
        Self { context, id: id as i32, tokens: Vec::new(), checkpoints: Vec::new() }
    }

    pub fn length(&self) -> usize {
        self.tokens.len()
    }

    /// Notes a token that has been evaluated.
    pub fn push(&mut self, token: Token) {
        self.tokens.push(token);
    }

    /// Keeps as much as it can of what it has in common with the start of `tokens`.
    pub fn keep_start_of(&mut self, tokens: &[Token]) {
        self.truncate(common_prefix(tokens, &self.tokens));
    }

    /// Cuts a range out and moves the rest up. Where llama.cpp cannot, the rest goes too.
    pub fn erase(&mut self, range: Range<usize>, can_shift: bool) {
        if can_shift && range.end < self.tokens.len() && self.remove(range.start, range.end as i32) {
            // SAFETY: the positions are in the cache, which says that it can shift.
            unsafe { sys::llama_memory_seq_add(self.memory(), self.id, range.end as i32, -1, -(range.len() as i32)) };
            self.tokens.drain(range);
        } else {
            self.truncate(range.start);
        }
    }

    pub fn save(&mut self) {
        if self.checkpoints.last().map_or(0, |last| last.0) == self.tokens.len() {
            return;
        }
        let mut state = Vec::new();
        if self.checkpoints.len() == MOST_CHECKPOINTS {
            // The one that saves the fewest tokens goes, and lends its memory.
            let saved = |&at: &usize| self.checkpoints[at].0 - self.checkpoints[..at].last().map_or(0, |it| it.0);
            state = self.checkpoints.remove((0..MOST_CHECKPOINTS - 1).min_by_key(saved).unwrap_or(0)).1;
        }
        let context = self.context.as_ptr();
        // SAFETY: the sequence exists.
        state.resize(unsafe { sys::llama_state_seq_get_size_ext(context, self.id, RECURRENT_PART) }, 0);
        let (start, size) = (state.as_mut_ptr(), state.len());
        // SAFETY: the buffer has the stated size.
        if unsafe { sys::llama_state_seq_get_data_ext(context, start, size, self.id, RECURRENT_PART) } == size {
            self.checkpoints.push((self.tokens.len(), state));
        }
    }

    pub fn clear(&mut self) {
        self.remove(0, -1);
        self.tokens.clear();
        self.checkpoints.clear();
    }

    fn truncate(&mut self, length: usize) {
        self.checkpoints.retain(|checkpoint| checkpoint.0 <= length);
        if length >= self.tokens.len() || self.remove(length, -1) {
            self.tokens.truncate(length);
        } else if let Some(length) = self.restore() {
            self.tokens.truncate(length);
        } else {
            self.clear();
        }
    }

    /// Goes back to the latest checkpoint, and returns its length.
    fn restore(&self) -> Option<usize> {
        let (length, state) = self.checkpoints.last()?;
        let context = self.context.as_ptr();
        // SAFETY: the bytes are a state of this sequence, and have the stated size.
        let read =
            unsafe { sys::llama_state_seq_set_data_ext(context, state.as_ptr(), state.len(), self.id, RECURRENT_PART) };
        (read > 0 && self.remove(*length, -1)).then_some(*length)
    }

    /// An `end` of -1 is the cache's.
    fn remove(&self, start: usize, end: i32) -> bool {
        // SAFETY: the sequence exists, and llama.cpp refuses a range that it cannot remove.
        unsafe { sys::llama_memory_seq_rm(self.memory(), self.id, start as i32, end) }
    }

    fn memory(&self) -> sys::llama_memory_t {
        // SAFETY: the context is alive.
        unsafe { sys::llama_get_memory(self.context.as_ptr()) }
    }
}
