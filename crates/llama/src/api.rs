//! The functions of llama.cpp that a draft context needs, as a table: from our own copy, or from node-llama-cpp's.
//!
//! They take only numbers, addresses and `llama_batch`, which no version of llama.cpp has changed. The proof of the door
//! tries them on a host that is new to foretoken.

use std::ffi::c_void;

use llama_cpp_sys_2::{self as sys, llama_batch, llama_memory_t as Memory};

pub(crate) type Context = *mut sys::llama_context;
pub(crate) type Model = *const sys::llama_model;

/// Declares a table of functions, which can be filled by their names.
macro_rules! table {
    ($table:ident: $(fn $name:ident($($type:ty),*) $(-> $result:ty)?;)*) => {
        /// Some of them can throw a C++ exception.
        #[derive(Clone, Copy)]
        pub struct $table {
            $(pub(crate) $name: unsafe extern "C-unwind" fn($($type),*) $(-> $result)?,)*
        }

        impl $table {
            /// # Safety
            /// The addresses must be those of llama.cpp's functions, in libraries that are never unloaded.
            pub unsafe fn find(lookup: foretoken_hook::Lookup) -> std::result::Result<Self, foretoken_hook::Reason> {
                // SAFETY: each field has the type that llama.cpp declares for its name.
                Ok(unsafe { Self { $($name: foretoken_hook::function(lookup, stringify!($name))?,)* } })
            }
        }
    };
}
pub(crate) use table;

/// The same, for functions that our own llama.cpp has too.
macro_rules! api {
    ($(fn $name:ident($($type:ty),*) $(-> $result:ty)?;)*) => {
        table!(Api: $(fn $name($($type),*) $(-> $result)?;)*);

        impl Api {
            pub(crate) fn linked() -> Self {
                unsafe extern "C-unwind" {
                    $(fn $name($(_: $type),*) $(-> $result)?;)*
                }
                Self { $($name,)* }
            }
        }
    };
}

api! {
    fn llama_get_model(Context) -> Model;
    fn llama_model_get_vocab(Model) -> *const sys::llama_vocab;
    fn llama_vocab_n_tokens(*const sys::llama_vocab) -> i32;
    fn llama_model_is_recurrent(Model) -> bool;
    fn llama_model_is_hybrid(Model) -> bool;
    fn llama_model_n_swa(Model) -> i32;
    fn llama_n_batch(Context) -> u32;
    fn llama_decode(Context, llama_batch) -> i32;
    fn llama_synchronize(Context);
    fn llama_set_abort_callback(Context, sys::ggml_abort_callback, *mut c_void);
    fn llama_get_logits_ith(Context, i32) -> *mut f32;
    fn llama_get_memory(Context) -> Memory;
    fn llama_memory_can_shift(Memory) -> bool;
    fn llama_memory_seq_rm(Memory, i32, i32, i32) -> bool;
    fn llama_memory_seq_add(Memory, i32, i32, i32, i32);
    fn llama_memory_seq_pos_min(Memory, i32) -> i32;
    fn llama_memory_seq_pos_max(Memory, i32) -> i32;
    fn llama_state_seq_get_size_ext(Context, i32, u32) -> usize;
    fn llama_state_seq_get_data_ext(Context, *mut u8, usize, i32, u32) -> usize;
    fn llama_state_seq_set_data_ext(Context, *const u8, usize, i32, u32) -> usize;
}

/// A `llama_context` with the functions of the llama.cpp that has made it, and what that says about its model.
#[derive(Clone, Copy)]
pub struct Raw {
    pub(crate) api: Api,
    pub(crate) context: Context,
    pub vocabulary_size: usize,
    /// Whether part of its state cannot be cut, only restored.
    pub is_recurrent: bool,
    /// The tokens in its sliding window, if it has one and is not recurrent.
    pub window: Option<usize>,
}

// SAFETY: it is only an address. Each use says that the context is alive and otherwise unused, whatever the thread.
unsafe impl Send for Raw {}

impl Raw {
    /// # Safety
    /// The context must be alive, and of the llama.cpp that the functions are from.
    pub unsafe fn new(api: Api, context: Context) -> Self {
        // SAFETY: each function gives a part of the live object that it is handed.
        unsafe {
            let model = (api.llama_get_model)(context);
            let vocabulary_size = (api.llama_vocab_n_tokens)((api.llama_model_get_vocab)(model)) as usize;
            let is_recurrent = (api.llama_model_is_recurrent)(model) || (api.llama_model_is_hybrid)(model);
            let window = Some((api.llama_model_n_swa)(model) as usize).filter(|&size| size > 0 && !is_recurrent);
            Self { api, context, vocabulary_size, is_recurrent, window }
        }
    }

    /// Takes positions out of a sequence, and returns whether llama.cpp could. An `end` of -1 is the sequence's.
    ///
    /// # Safety
    /// The context must be alive and idle, and have this sequence.
    pub unsafe fn remove(&self, id: i32, start: usize, end: i32) -> bool {
        // SAFETY: llama.cpp refuses a range that it cannot remove.
        unsafe { (self.api.llama_memory_seq_rm)((self.api.llama_get_memory)(self.context), id, start as i32, end) }
    }

    /// The position after a sequence's last.
    ///
    /// # Safety
    /// As for [`Self::remove`].
    pub unsafe fn length_of(&self, id: i32) -> usize {
        // SAFETY: the caller vouches for both.
        (unsafe { (self.api.llama_memory_seq_pos_max)((self.api.llama_get_memory)(self.context), id) } + 1) as usize
    }

    /// The logits for a token of the latest batch, if that had any.
    ///
    /// # Safety
    /// The context must be alive, and idle while they are read.
    pub unsafe fn logits(&self, index: usize) -> Option<&[f32]> {
        // SAFETY: the caller vouches for the context.
        let row = unsafe { (self.api.llama_get_logits_ith)(self.context, index as i32) };
        // SAFETY: a row has one logit per token.
        (!row.is_null()).then(|| unsafe { std::slice::from_raw_parts(row, self.vocabulary_size) })
    }
}
