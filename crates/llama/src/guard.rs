//! The one way to call a function of llama.cpp that can throw, and the samplers' functions that can.

use std::ffi::{CStr, c_char, c_void};

use llama_cpp_sys_2::{llama_sampler, llama_token, llama_token_data_array};

// llama-cpp-sys-2 declares these as never unwinding, which turns an exception into an abort.
unsafe extern "C-unwind" {
    pub fn llama_sampler_apply(sampler: *mut llama_sampler, candidates: *mut llama_token_data_array);
    pub fn llama_sampler_accept(sampler: *mut llama_sampler, token: llama_token);

    fn foretoken_guard(
        call: extern "C-unwind" fn(*mut c_void),
        data: *mut c_void,
        message: *mut c_char,
        capacity: usize,
    ) -> bool;
}

/// Runs `call`, and returns the message of the C++ exception if one comes out of it.
pub fn catch<T>(mut call: impl FnMut() -> T) -> Result<T, String> {
    extern "C-unwind" fn trampoline(data: *mut c_void) {
        // SAFETY: `data` is the address of `run` below, which outlives this call.
        unsafe { (*data.cast::<&mut dyn FnMut()>())() }
    }

    let mut result = None;
    let mut run: &mut dyn FnMut() = &mut || result = Some(call());
    let mut message = [0u8; 256];
    // SAFETY: both pointers are valid for the call, and `message` has the stated capacity.
    unsafe { foretoken_guard(trampoline, (&raw mut run).cast(), message.as_mut_ptr().cast(), message.len()) };
    result.ok_or_else(|| CStr::from_bytes_until_nul(&message).unwrap_or_default().to_string_lossy().into_owned())
}
