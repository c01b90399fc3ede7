//! One sequence of a llama.cpp context, and the list of tokens in its cache.
//!
//! A recurrent or hybrid model cannot take tokens back, so its state is saved before each draft. Going back restores
//! the latest checkpoint that still holds, and the few tokens after it are evaluated again with the next batch. On
//! a GPU the latest one stays on the device, and only a few are copied out.

use std::ops::Range;

use foretoken_core::{Token, common_prefix};
use llama_cpp_sys_2 as sys;

use crate::api::Raw;
use crate::{Checkpoint, SavedState};

/// The latest two serve refuted drafts, and the others a new turn that changes an earlier answer.
const MOST_CHECKPOINTS: usize = 4;
/// Beside a checkpoint on the device, the tokens from one in memory to the next. A GPU reads them again in one batch.
const TOKENS_BETWEEN_COPIES: usize = 256;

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
    /// Whether others may start from its tokens.
    pub is_shared: bool,
    raw: Raw,
    id: i32,
    tokens: Vec<Token>,
    /// In the order of their lengths. The one on the device is the latest.
    checkpoints: Vec<Checkpoint>,
    pub on_device: Option<Checkpoint>,
}

impl Cache {
    /// # Safety
    /// The context must have a memory and this sequence, and must be alive and idle at every call.
    pub unsafe fn new(raw: Raw, id: u32) -> Self {
        Self {
            usage: Usage::default(),
            is_usable: true,
            is_shared: false,
            raw,
            id: id as i32,
            tokens: Vec::new(),
            checkpoints: Vec::new(),
            on_device: None,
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
        self.forget_checkpoints_after(common_prefix(&tokens, &self.tokens));
        self.tokens = tokens;
        // SAFETY: the sequence exists.
        if unsafe { self.raw.length_of(self.id) } != self.tokens.len() {
            self.clear();
        }
    }

    /// Keeps as much as it can of what it has in common with the start of `tokens`.
    pub fn keep_start_of(&mut self, tokens: &[Token]) {
        self.truncate(common_prefix(tokens, &self.tokens));
    }

    /// Takes the tokens and the state of another sequence of the context.
    pub fn copy(&mut self, source: &Self) {
        self.clear();
        // SAFETY: both sequences exist.
        if unsafe { SavedState::of(self.raw, source.id).is_some_and(|state| state.put_into(self.raw, self.id)) } {
            self.tokens.clone_from(&source.tokens);
        }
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
        let (length, copied) = (self.tokens.len(), self.checkpoints.last().and_then(|last| last.length));
        if length == 0 || copied == Some(length) {
            return;
        }
        let is_on_device = self.on_device.as_mut().is_some_and(|it| it.length == Some(length) || it.save());
        if is_on_device && length < copied.unwrap_or(0) + TOKENS_BETWEEN_COPIES {
            return;
        }
        let mut checkpoint = if self.checkpoints.len() == MOST_CHECKPOINTS {
            // The one that saves the fewest tokens goes, and lends its memory.
            let length_at = |at: Option<usize>| at.and_then(|at| self.checkpoints[at].length).unwrap_or(0);
            let saved = |&at: &usize| length_at(Some(at)) - length_at(at.checked_sub(1));
            self.checkpoints.remove((0..MOST_CHECKPOINTS - 1).min_by_key(saved).unwrap_or(0))
        } else {
            // SAFETY: it is used only in our calls.
            unsafe { Checkpoint::in_memory(self.raw, self.id as u32) }
        };
        if checkpoint.save() {
            self.checkpoints.push(checkpoint);
        }
    }

    pub fn clear(&mut self) {
        self.remove(0, -1);
        self.tokens.clear();
        self.forget_checkpoints_after(0);
    }

    fn forget_checkpoints_after(&mut self, length: usize) {
        self.checkpoints.retain(|checkpoint| checkpoint.length <= Some(length));
        self.on_device.iter_mut().for_each(|it| it.length = it.length.filter(|&saved| saved <= length));
    }

    fn truncate(&mut self, length: usize) {
        self.forget_checkpoints_after(length);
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
        let latest = self.checkpoints.iter().chain(&self.on_device).max_by_key(|checkpoint| checkpoint.length)?;
        latest.length.filter(|_| latest.restore())
    }

    fn remove(&self, start: usize, end: i32) -> bool {
        // SAFETY: the sequence exists.
        unsafe { self.raw.remove(self.id, start, end) }
    }

    fn memory(&self) -> sys::llama_memory_t {
        // SAFETY: the context is alive.
        unsafe { (self.raw.api.llama_get_memory)(self.raw.context) }
    }
}
