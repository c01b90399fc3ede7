//! The functions of llama.cpp that only heads need. They are newer than our own copy, so they come from the host's.

use std::ffi::c_void;

use foretoken_hook::{Lookup, Reason};

use crate::api::{Context, Model, table};

/// A `llama_batch_ext`.
pub(super) type Batch = *mut c_void;

/// A `llama_embd`.
#[repr(C)]
pub(crate) struct Embedding {
    pub data: *const f32,
    pub rows: usize,
    pub width: usize,
}

table! { Functions:
    fn llama_model_n_embd(Model) -> i32;
    fn llama_model_n_embd_out(Model) -> i32;
    fn llama_set_causal_attn(Context, bool);
    fn llama_batch_ext_init(Context) -> Batch;
    fn llama_batch_ext_free(Batch);
    fn llama_batch_ext_add_token(Batch, i32, i32) -> i32;
    fn llama_batch_ext_add_embd(Batch, i32, Embedding) -> i32;
    fn llama_batch_ext_set_embd_token(Batch, i32, Embedding) -> bool;
    fn llama_batch_ext_set_embd_state(Batch, i32, Embedding) -> bool;
    fn llama_batch_ext_set_output_logits(Batch, i32, bool) -> bool;
    fn llama_batch_ext_set_pos(Batch, i32, *const i32) -> bool;
    fn llama_process(Context, i32, Batch) -> i32;
    fn llama_set_embeddings_nextn(Context, bool, bool);
    fn llama_get_embeddings_nextn_ith(Context, i32) -> *const f32;
    fn llama_set_embeddings_layer_inp(Context, u32, bool);
    fn llama_get_embeddings_layer_inp(Context, u32) -> *const f32;
}

/// llama.cpp has these four as C++ functions. Their names spell their types: here are those, as GCC and Clang write
/// them and as MSVC does. So a function whose types have changed is not found.
const MANGLED: [(&str, &str, &str); 4] = [
    ("llama_set_embeddings_nextn", "bb", "XPEAUllama_context@@_N1"),
    ("llama_get_embeddings_nextn_ith", "i", "PEAMPEAUllama_context@@H"),
    ("llama_set_embeddings_layer_inp", "jb", "XPEAUllama_context@@I_N"),
    ("llama_get_embeddings_layer_inp", "j", "PEAMPEAUllama_context@@I"),
];

impl Functions {
    /// # Safety
    /// As for [`Self::find`].
    pub unsafe fn find_mangled(lookup: Lookup) -> Result<Self, Reason> {
        let lookup = |name: &str| match MANGLED.iter().find(|mangled| mangled.0 == name) {
            Some((_, gcc, msvc)) => lookup(&format!("_Z{}{name}P13llama_context{gcc}", name.len()))
                .or_else(|| lookup(&format!("?{name}@@YA{msvc}@Z"))),
            None => lookup(name),
        };
        // SAFETY: the caller vouches for the addresses.
        unsafe { Self::find(&lookup) }
    }
}
