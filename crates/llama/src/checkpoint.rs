//! A saved copy of the part of a sequence's state that cannot be cut.
//!
//! In the process's memory there can be any number. On the device llama.cpp keeps one for each sequence, which spares a
//! GPU the long way there and back. It allocates that one at the first save, and ends the process if it cannot.

use std::ffi::c_void;

use crate::api::{Api, Raw};
use crate::guard;

/// llama.h's `LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY` and `LLAMA_STATE_SEQ_FLAGS_ON_DEVICE`.
const RECURRENT_PART: u32 = 1;
const ON_DEVICE: u32 = 2;

pub struct Checkpoint {
    raw: Raw,
    id: i32,
    flags: u32,
    /// The state, or for one on the device only its description.
    bytes: Vec<u8>,
    /// The tokens that the sequence had, if the latest save has worked.
    pub(crate) length: Option<usize>,
}

impl Checkpoint {
    /// # Safety
    /// It must be a `llama_context` of the llama.cpp that the functions are from, with this sequence. It must be alive and
    /// otherwise unused during each call. The device must have room, and the model no sliding window.
    pub unsafe fn on_device(api: Api, context: *mut c_void, id: u32) -> Self {
        // SAFETY: the caller vouches for all that.
        Self { flags: RECURRENT_PART | ON_DEVICE, ..unsafe { Self::in_memory(Raw::new(api, context.cast()), id) } }
    }

    /// # Safety
    /// The context must have this sequence, and be alive and otherwise unused during each call.
    pub(crate) unsafe fn in_memory(raw: Raw, id: u32) -> Self {
        Self { raw, id: id as i32, flags: RECURRENT_PART, bytes: Vec::new(), length: None }
    }

    /// The bytes that the sequence's present state takes, wherever it is kept.
    pub fn state_size(&self) -> usize {
        // SAFETY: the sequence exists.
        unsafe { (self.raw.api.llama_state_seq_get_size_ext)(self.raw.context, self.id, RECURRENT_PART) }
    }

    /// Returns whether it has worked.
    pub fn save(&mut self) -> bool {
        let Raw { api, context, .. } = self.raw;
        // SAFETY: the sequence exists.
        self.bytes.resize(unsafe { (api.llama_state_seq_get_size_ext)(context, self.id, self.flags) }, 0);
        let (start, size) = (self.bytes.as_mut_ptr(), self.bytes.len());
        // SAFETY: the buffer has the stated size.
        let save = || unsafe { (api.llama_state_seq_get_data_ext)(context, start, size, self.id, self.flags) };
        // SAFETY: the sequence exists.
        self.length = (size > 0 && guard::catch(save) == Ok(size)).then(|| unsafe { self.raw.length_of(self.id) });
        self.length.is_some()
    }

    /// Takes the sequence back to the latest save, and returns whether that has worked.
    pub fn restore(&self) -> bool {
        let (Raw { api, context, .. }, Some(length)) = (self.raw, self.length) else { return false };
        let (start, size) = (self.bytes.as_ptr(), self.bytes.len());
        // SAFETY: the bytes are a state of this sequence, and have the stated size.
        let restore = || unsafe {
            (api.llama_state_seq_set_data_ext)(context, start, size, self.id, self.flags) > 0
                && self.raw.remove(self.id, length, -1)
        };
        guard::catch(restore).unwrap_or(false)
    }
}
