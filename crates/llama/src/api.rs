//! The functions of llama.cpp that a draft context needs, as a table: from our own copy, or from node-llama-cpp's.
//!
//! They take only numbers, addresses and `llama_batch`, which no version of llama.cpp has changed. The proof of the door
//! tries them on a host that is new to foretoken.

use std::ffi::c_void;

use foretoken_hook::{Lookup, Reason, function};
use llama_cpp_sys_2::{self as sys, llama_batch, llama_memory_t as Memory};

type Context = *mut sys::llama_context;
type Model = *const sys::llama_model;

macro_rules! api {
    ($(fn $name:ident($($type:ty),*) $(-> $result:ty)?;)*) => {
        /// Some of them can throw a C++ exception.
        #[derive(Clone, Copy)]
        pub struct Api {
            $(pub(crate) $name: unsafe extern "C-unwind" fn($($type),*) $(-> $result)?,)*
        }

        impl Api {
            /// # Safety
            /// The addresses must be those of llama.cpp's functions, in libraries that are never unloaded.
            pub unsafe fn find(lookup: Lookup) -> Result<Self, Reason> {
                // SAFETY: each field has the type that llama.cpp declares for its name.
                Ok(unsafe { Self { $($name: function(lookup, stringify!($name))?,)* } })
            }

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
pub(crate) struct Raw {
    pub api: Api,
    pub context: Context,
    pub vocabulary_size: usize,
    /// Whether part of its state cannot be cut, only restored.
    pub is_recurrent: bool,
    /// The tokens in its sliding window, if it has one and is not recurrent.
    pub window: Option<usize>,
}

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
}
