//! The native side of the one door to node-llama-cpp's internals: from its `AddonContext` to its `llama_context`, and
//! to the functions of the llama.cpp that it has loaded.
//!
//! The door needs only llama.cpp's C functions, so it opens on any device and processor. [`Door::find`] cannot crash.
//! All else can, on a host that is not what it seems, so `lib/host/proof` tries it in a child process first.

mod kernels;
mod layout;
mod library;
mod parameters;

use std::ffi::c_void;
use std::path::PathBuf;
use std::ptr::NonNull;

pub use kernels::HostKernels;
pub use layout::{Expected, sampler_in};
use libloading::Library;
pub use library::own_file;
pub use parameters::{ContextParameters, ModelParameters};

use crate::Reason;
use crate::abi::{Handle, function};

const UNKNOWN: &str = "This build of node-llama-cpp lays out its contexts in a way that foretoken does not know.";

/// The file of node-llama-cpp's addon.
///
/// # Safety
/// `object` must be one of its native objects.
pub unsafe fn addon_file_of(object: Handle) -> Result<PathBuf, Reason> {
    // SAFETY: its first word points to its table of methods, which is in the addon.
    library::around(unsafe { object.cast::<Handle>().read() }).map(|(file, _)| file)
}

/// The way to one of node-llama-cpp's contexts.
pub struct Door {
    /// The file of node-llama-cpp's addon.
    pub file: PathBuf,
    libraries: &'static [Library],
    /// What should be its `llama_context`.
    pub context: Handle,
    expected: Expected,
    batch_size_of: unsafe extern "C" fn(Handle) -> u32,
    sequences_of: unsafe extern "C" fn(Handle) -> u32,
    model_of: unsafe extern "C" fn(Handle) -> Handle,
    vocabulary_of: unsafe extern "C" fn(Handle) -> Handle,
    tokens_in: unsafe extern "C" fn(Handle) -> i32,
    all_logits_of: unsafe extern "C" fn(Handle) -> *const f32,
    logits_of: unsafe extern "C" fn(Handle, i32) -> *const f32,
}

impl Door {
    /// Looks up the functions, and reads what should be the address of the context.
    ///
    /// # Safety
    /// `addon` must be a loaded `AddonContext`.
    pub unsafe fn find(addon: Handle, expected: Expected) -> Result<Self, Reason> {
        // SAFETY: its first word points to its table of methods, which is in the addon.
        let (file, libraries) = library::around(unsafe { addon.cast::<Handle>().read() })?;
        let lookup = &|name: &str| library::symbol(libraries, name);
        // SAFETY: the libraries are never unloaded, and these are the types that llama.cpp declares.
        unsafe {
            let defaults = function(lookup, "llama_context_default_params")?;
            Ok(Self {
                file,
                libraries,
                context: layout::context_in(addon, defaults, &expected).ok_or(UNKNOWN)?,
                expected,
                batch_size_of: function(lookup, "llama_n_batch")?,
                sequences_of: function(lookup, "llama_n_seq_max")?,
                model_of: function(lookup, "llama_get_model")?,
                vocabulary_of: function(lookup, "llama_model_get_vocab")?,
                tokens_in: function(lookup, "llama_vocab_n_tokens")?,
                all_logits_of: function(lookup, "llama_get_logits")?,
                logits_of: function(lookup, "llama_get_logits_ith")?,
            })
        }
    }

    /// A function of the llama.cpp that the host has loaded.
    pub fn symbol(&self, name: &str) -> Option<NonNull<c_void>> {
        library::symbol(self.libraries, name)
    }

    /// Asks llama.cpp whether the context is the one that JavaScript knows.
    ///
    /// # Safety
    /// The context must be alive. The door must have been proved on these libraries, or this process be the one that
    /// proves it.
    pub unsafe fn confirm(&self, vocabulary_size: usize) -> Result<(), Reason> {
        // SAFETY: the caller vouches for the context.
        let (batch_size, sequences) =
            unsafe { ((self.batch_size_of)(self.context), (self.sequences_of)(self.context)) };
        // llama.cpp lowers a batch size that is larger than the context.
        let has_sizes = batch_size > 0 && self.expected.has_sizes(batch_size.max(self.expected.batch_size), sequences);
        // SAFETY: likewise.
        if has_sizes && unsafe { self.vocabulary_size() } == vocabulary_size { Ok(()) } else { Err(UNKNOWN.into()) }
    }

    /// llama.cpp puts a batch's logits in order when they are first asked for, which two threads must not do at once.
    ///
    /// # Safety
    /// The door must be confirmed, and the context alive and otherwise unused.
    pub unsafe fn order_logits(&self) {
        // SAFETY: the caller vouches for the context.
        unsafe { (self.all_logits_of)(self.context) };
    }

    /// The logits for a token of the latest batch.
    ///
    /// # Safety
    /// The door must be confirmed. The batch must have asked for them, and the context must be alive and otherwise
    /// unused while they are read.
    pub unsafe fn logits(&self, index: u32) -> Option<&[f32]> {
        // SAFETY: the index is that of an output.
        let row = unsafe { (self.logits_of)(self.context, index as i32) };
        // SAFETY: a row has one logit per token.
        (!row.is_null()).then(|| unsafe { std::slice::from_raw_parts(row, self.vocabulary_size()) })
    }

    /// # Safety
    /// As for [`Self::confirm`].
    unsafe fn vocabulary_size(&self) -> usize {
        // SAFETY: each function gives a part of the live object that it is handed.
        unsafe { (self.tokens_in)((self.vocabulary_of)((self.model_of)(self.context))) as usize }
    }
}
