//! One sequence of a llama.cpp context, and the list of tokens in its cache.
//!
//! A recurrent or hybrid model cannot take tokens back, so its state is saved before each draft. Going back restores
//! the latest checkpoint that still holds, and the few tokens after it are evaluated again with the next batch.

use std::ops::Range;

use foretoken_core::{Token, common_prefix};
use llama_cpp_sys_2 as sys;

use crate::api::Raw;

/// The latest two serve refuted drafts, and the others a new turn that changes an earlier answer.
const MOST_CHECKPOINTS: usize = 4;
/// llama.h's `LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY`: only the part of the state that cannot be cut.
const RECURRENT_PART: sys::llama_state_seq_flags = 1;

/// The tokens that a sequence has evaluated, without and with an output.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub input: usize,
    pub output: usize,
}

pub(crate) struct Cache {
    pub usage: Usage,
    /// Whether the sequence is ours to change. One of a borrowed context may be its user's.
    pub is_usable: bool,
    raw: Raw,
    id: i32,
    tokens: Vec<Token>,
    /// The states after so many tokens, in order.
    checkpoints: Vec<(usize, Vec<u8>)>,
}

impl Cache {
    /// # Safety
    /// The context must have a memory and this sequence, and must be alive and idle at every call.
    pub unsafe fn new(raw: Raw, id: u32) -> Self {
        Self {
            usage: Usage::default(),
            is_usable: true,
            raw,
            id: id as i32,
            tokens: Vec::new(),
            checkpoints: Vec::new(),
        }
    }

    pub fn length(&self) -> usize {
        self.tokens.len()
    }

    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    /// Notes a token that has been evaluated.
    pub fn push(&mut self, token: Token, is_output: bool) {
        self.tokens.push(token);
        *(if is_output { &mut self.usage.output } else { &mut self.usage.input }) += 1;
    }

    /// Notes that another user of the sequence has left these tokens in it.
    pub fn adopt(&mut self, tokens: Vec<Token>) {
        let unchanged = common_prefix(&tokens, &self.tokens);
        self.checkpoints.retain(|checkpoint| checkpoint.0 <= unchanged);
        self.tokens = tokens;
        // SAFETY: the sequence exists.
        if unsafe { (self.raw.api.llama_memory_seq_pos_max)(self.memory(), self.id) } + 1 != self.tokens.len() as i32 {
            self.clear();
        }
    }

    /// Keeps as much as it can of what it has in common with the start of `tokens`.
    pub fn keep_start_of(&mut self, tokens: &[Token]) {
        self.truncate(common_prefix(tokens, &self.tokens));
    }

    /// Cuts a range out and moves the rest up. Where llama.cpp cannot, the rest goes too.
    pub fn erase(&mut self, range: Range<usize>, can_shift: bool) {
        if can_shift && range.end < self.tokens.len() && self.remove(range.start, range.end as i32) {
            // SAFETY: the positions are in the cache, which says that it can shift.
            unsafe {
                (self.raw.api.llama_memory_seq_add)(self.memory(), self.id, range.end as i32, -1, -(range.len() as i32))
            };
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
        let Raw { api, context, .. } = self.raw;
        // SAFETY: the sequence exists.
        state.resize(unsafe { (api.llama_state_seq_get_size_ext)(context, self.id, RECURRENT_PART) }, 0);
        let (start, size) = (state.as_mut_ptr(), state.len());
        // SAFETY: the buffer has the stated size.
        if unsafe { (api.llama_state_seq_get_data_ext)(context, start, size, self.id, RECURRENT_PART) } == size {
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
        if length >= self.tokens.len() || (self.has_window_of(length) && self.remove(length, -1)) {
            self.tokens.truncate(length);
        } else if let Some(length) = self.restore() {
            self.tokens.truncate(length);
        } else {
            self.clear();
        }
    }

    /// Whether the tokens that the one at this position attends to are still there. A sliding window forgets the others.
    fn has_window_of(&self, position: usize) -> bool {
        // SAFETY: the sequence exists.
        let oldest = || unsafe { (self.raw.api.llama_memory_seq_pos_min)(self.memory(), self.id) };
        self.raw.window.is_none_or(|window| oldest() as usize <= (position + 1).saturating_sub(window))
    }

    /// Goes back to the latest checkpoint, and returns its length.
    fn restore(&self) -> Option<usize> {
        let (length, state) = self.checkpoints.last()?;
        let Raw { api, context, .. } = self.raw;
        // SAFETY: the bytes are a state of this sequence, and have the stated size.
        let read = unsafe {
            (api.llama_state_seq_set_data_ext)(context, state.as_ptr(), state.len(), self.id, RECURRENT_PART)
        };
        (read > 0 && self.remove(*length, -1)).then_some(*length)
    }

    /// An `end` of -1 is the cache's.
    fn remove(&self, start: usize, end: i32) -> bool {
        // SAFETY: the sequence exists, and llama.cpp refuses a range that it cannot remove.
        unsafe { (self.raw.api.llama_memory_seq_rm)(self.memory(), self.id, start as i32, end) }
    }

    fn memory(&self) -> sys::llama_memory_t {
        // SAFETY: the context is alive.
        unsafe { (self.raw.api.llama_get_memory)(self.raw.context) }
    }
}
