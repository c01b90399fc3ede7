//! The hook under our own ggml, with faults put into its functions. A verdict on a ggml lasts for the process, so each
//! test runs in one of its own.

#![cfg(all(target_arch = "x86_64", any(target_os = "linux", windows)))]
#![allow(unsafe_code, reason = "it calls ggml")]

use std::ffi::{c_char, c_void};
use std::ptr::NonNull;

use llama_cpp_sys_2 as sys;

/// Asserts that the hook is refused for a reason with these words if `name` is `fault`, or installed if there are none.
fn check(name: &str, fault: *const (), words: &str) {
    let test = std::thread::current().name().expect("a test's thread").to_owned();
    if std::env::var_os("IS_OWN_PROCESS").is_none() {
        let mut command = std::process::Command::new(std::env::current_exe().expect("this program"));
        let output = command.args([&test, "--exact"]).env("IS_OWN_PROCESS", "1").output().expect("a process");
        let text = String::from_utf8_lossy(&output.stdout);
        return assert!(output.status.success() && text.contains("1 passed"), "{text}");
    }
    let lookup = |wanted: &str| {
        if wanted == name { NonNull::new(fault.cast_mut().cast()) } else { foretoken_hook::linked(wanted) }
    };
    // SAFETY: these are ggml's functions, or stand-ins of the same types.
    match unsafe { foretoken_hook::install(&lookup) } {
        Ok(hook) => assert!(words.is_empty() && !hook.has_accelerator()),
        Err(foretoken_hook::Refusal { reason, .. }) => assert!(!words.is_empty() && reason.contains(words), "{reason}"),
    }
}

#[test]
fn our_own_ggml_passes_the_trial() {
    check("", std::ptr::null(), "");
}

#[test]
fn a_missing_function_is_named() {
    check("ggml_mul_mat_id", std::ptr::null(), "has no ggml_mul_mat_id");
}

#[test]
fn a_larger_tensor_is_refused() {
    extern "C" fn overhead() -> usize {
        400
    }
    check("ggml_tensor_overhead", overhead as _, "its tensors");
}

#[test]
fn weights_that_are_held_for_amx_stay_with_ggml() {
    extern "C" fn name(_: *mut c_void) -> *const c_char {
        c"AMX".as_ptr()
    }
    check("ggml_backend_buft_name", name as _, "own layout for AMX");
}

#[test]
fn weights_in_another_order_are_refused() {
    unsafe extern "C" fn set(tensor: *mut sys::ggml_tensor, data: *const u8, offset: usize, size: usize) {
        // SAFETY: the data has this size, and so has the copy.
        unsafe {
            let mut bytes = std::slice::from_raw_parts(data, size).to_vec();
            if (*tensor).type_ == sys::GGML_TYPE_Q4_K {
                bytes[16..144].reverse();
            }
            sys::ggml_backend_tensor_set(tensor, bytes.as_ptr().cast(), offset, size);
        }
    }
    check("ggml_backend_tensor_set", set as _, "a q4_K product");
}
