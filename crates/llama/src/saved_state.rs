//! The whole state of a sequence, in the process's memory. Any sequence of the same context can start from it.

use foretoken_core::{Token, common_prefix};

use crate::api::Raw;
use crate::guard;

/// A copy of a draft model's slot has to save reading this many tokens. It takes about as long as a step.
const WORTH_COPYING: usize = 16;

pub struct SavedState(Vec<u8>);

impl SavedState {
    /// # Safety
    /// The context must be alive and otherwise unused, and have this sequence.
    pub unsafe fn size_of(raw: Raw, id: i32) -> usize {
        // SAFETY: the caller vouches for both.
        unsafe { (raw.api.llama_state_seq_get_size_ext)(raw.context, id, 0) }
    }

    /// Gives none if there is no memory for it.
    ///
    /// # Safety
    /// As for [`Self::size_of`].
    pub unsafe fn of(raw: Raw, id: i32) -> Option<Self> {
        // SAFETY: the caller vouches for both.
        let (size, mut bytes) = (unsafe { Self::size_of(raw, id) }, Vec::new());
        bytes.try_reserve_exact(size).ok()?;
        // SAFETY: the buffer has room for the stated size.
        let save = || unsafe { (raw.api.llama_state_seq_get_data_ext)(raw.context, bytes.as_mut_ptr(), size, id, 0) };
        guard::catch(save).ok().filter(|&written| written == size && size > 0)?;
        // SAFETY: llama.cpp has written all of it.
        unsafe { bytes.set_len(size) };
        Some(Self(bytes))
    }

    /// Replaces a sequence's state. If that fails, the sequence is left empty.
    ///
    /// # Safety
    /// As for [`Self::size_of`], and it must have been saved from this context.
    pub unsafe fn put_into(&self, raw: Raw, id: i32) -> bool {
        let (start, size) = (self.0.as_ptr(), self.0.len());
        // SAFETY: the bytes are a state of this context, and have the stated size.
        let is_done =
            guard::catch(|| unsafe { (raw.api.llama_state_seq_set_data_ext)(raw.context, start, size, id, 0) });
        if is_done != Ok(size) {
            // SAFETY: the caller vouches for both.
            unsafe { raw.remove(id, 0, -1) };
        }
        is_done == Ok(size)
    }
}

/// Of the slots with these texts, the one to copy for a slot that has `own` and needs `wanted`, if any is worth it.
pub(crate) fn best_source<'a>(
    texts: impl Iterator<Item = (usize, &'a [Token])>,
    own: &[Token],
    wanted: &[Token],
) -> Option<usize> {
    let least = common_prefix(own, wanted) + WORTH_COPYING;
    let gains = texts.filter(|_| least <= wanted.len()).map(|(slot, text)| (common_prefix(text, wanted), slot));
    gains.max().filter(|&(common, _)| common >= least).map(|(_, slot)| slot)
}
