//! Asks llama.cpp for what node-llama-cpp has no option for: snapshots of a recurrent state, and heads.
//!
//! The host fills in the parameters of a model or a context when it makes its object, and hands them to llama.cpp in a
//! later `init`. These edit them in between. Each field is recognized by its neighbours, and a child process tries the
//! result before this one depends on it.

use super::layout::{find_context_parameters, find_model_parameters, returned_by, words_of};
use super::{Expected, UNKNOWN, library};
use crate::Reason;
use crate::abi::{Handle, function};

/// `n_rs_seq` is the fifth 32-bit number of `llama_context_params`.
const SNAPSHOTS: usize = 4;
/// `llama_model_params` ends with six flags. By default only `use_extra_bufts` is set, and the last is `load_mtp`.
const USUAL_FLAGS: [u8; 6] = [0, 0, 1, 0, 0, 0];
const REPACKS: usize = 2;
const LOADS_MTP: usize = 5;

/// The `llama_context_params` of an `AddonContext`.
pub struct ContextParameters {
    words: *mut [usize],
}

impl ContextParameters {
    /// # Safety
    /// `addon` must be an `AddonContext` that outlives the result. No `init` of it may be running during any call.
    pub unsafe fn find(addon: Handle, expected: Expected) -> Result<Self, Reason> {
        // SAFETY: its first word points to its table of methods, which is in the addon.
        let (_, libraries) = library::around(unsafe { addon.cast::<Handle>().read() })?;
        let lookup = &|name: &str| library::symbol(libraries, name);
        // SAFETY: these are only addresses, and the second function is the one that gives the defaults.
        let defaults = unsafe {
            function::<Handle>(lookup, "llama_n_rs_seq")?;
            returned_by(function(lookup, "llama_context_default_params")?)
        };
        // SAFETY: the caller vouches for the object.
        let start = find_context_parameters(unsafe { words_of(addon) }, &defaults, &expected).ok_or(UNKNOWN)?;
        let words = std::ptr::slice_from_raw_parts_mut(addon.cast::<usize>().wrapping_add(start), defaults.len());
        Ok(Self { words })
    }

    pub fn set_snapshots(&mut self, count: u32) {
        bytemuck::cast_slice_mut(self.words())[SNAPSHOTS] = count;
    }

    /// Makes it a context that runs a model's MTP layers. The field for that follows two equal numbers of threads, and
    /// comes before two choices that are left open.
    pub fn set_mtp(&mut self) -> Result<(), Reason> {
        let numbers: &mut [i32] = bytemuck::cast_slice_mut(self.words());
        let before = numbers.windows(5).position(|it| it[0] > 0 && it[0] == it[1] && it[2..] == [0, -1, -1]);
        numbers[before.ok_or(UNKNOWN)? + 2] = 1;
        Ok(())
    }

    /// The `llama_context` of a head's target, or null. It is the last field.
    pub fn set_target(&mut self, target: Handle) {
        self.words().last_mut().into_iter().for_each(|word| *word = target.expose_provenance());
    }

    fn words(&mut self) -> &mut [usize] {
        // SAFETY: they are a part of the live object, and nothing else uses them just now.
        unsafe { &mut *self.words }
    }
}

/// The flags in the `llama_model_params` of an `AddonModel`.
pub struct ModelParameters {
    flags: *mut [u8; USUAL_FLAGS.len()],
}

impl ModelParameters {
    /// # Safety
    /// `addon` must be an `AddonModel` that outlives the result. No `init` of it may be running during any call.
    pub unsafe fn find(addon: Handle, gpu_layers: u32) -> Result<Self, Reason> {
        // SAFETY: its first word points to its table of methods, which is in the addon.
        let (_, libraries) = library::around(unsafe { addon.cast::<Handle>().read() })?;
        let lookup = &|name: &str| library::symbol(libraries, name);
        // SAFETY: it is the function that gives the defaults, and the caller vouches for the object.
        let (defaults, read) =
            unsafe { (returned_by(function(lookup, "llama_model_default_params")?), words_of(addon)) };
        let has_flags = defaults.last().is_some_and(|last| last.to_ne_bytes().starts_with(&USUAL_FLAGS));
        let start = find_model_parameters(read, &defaults, gpu_layers).filter(|_| has_flags).ok_or(UNKNOWN)?;
        Ok(Self { flags: addon.cast::<usize>().wrapping_add(start + defaults.len() - 1).cast() })
    }

    /// Whether to load the MTP layers too.
    pub fn set_loads_mtp(&mut self, is_on: bool) {
        // SAFETY: the flags are a part of the live object, and nothing else uses them just now.
        unsafe { (*self.flags)[LOADS_MTP] = is_on.into() };
    }

    /// Has all weights stay in the file's mapping, which takes no memory if the file is loaded already.
    pub fn forbid_repacking(&mut self) {
        // SAFETY: as above.
        unsafe { (*self.flags)[REPACKS] = 0 };
    }
}
