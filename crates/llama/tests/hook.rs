//! The hook under our own ggml, with faults put into its functions. A verdict on a ggml lasts for the process, so each
//! test runs in one of its own.

#![cfg(all(target_arch = "x86_64", any(target_os = "linux", windows)))]
#![allow(unsafe_code, reason = "it calls ggml")]

use std::ffi::{c_char, c_void};
use std::ptr::NonNull;

use llama_cpp_sys_2 as sys;

/// Asserts that the hook is refused for a reason with these words if `name` is `fault`, or installed if there are none.
/// Returns the hook in the process that has installed it.
fn check(name: &str, fault: *const (), words: &str) -> Option<&'static foretoken_hook::Hook> {
    let test = std::thread::current().name().expect("a test's thread").to_owned();
    if std::env::var_os("IS_OWN_PROCESS").is_none() {
        let mut command = std::process::Command::new(std::env::current_exe().expect("this program"));
        let output = command.args([&test, "--exact"]).env("IS_OWN_PROCESS", "1").output().expect("a process");
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && text.contains("1 passed"), "{text}");
        return None;
    }
    let lookup = |wanted: &str| {
        if wanted == name { NonNull::new(fault.cast_mut().cast()) } else { foretoken_hook::linked(wanted) }
    };
    // SAFETY: these are ggml's functions, or stand-ins of the same types.
    let outcome = unsafe { foretoken_hook::install(&lookup) };
    match &outcome {
        Ok(hook) => assert!(words.is_empty() && !hook.has_accelerator()),
        Err(foretoken_hook::Refusal { reason, .. }) => assert!(!words.is_empty() && reason.contains(words), "{reason}"),
    }
    outcome.ok()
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
fn a_type_that_decodes_otherwise_than_we_know_it_is_left_to_ggml() {
    unsafe extern "C" fn traits(kind: sys::ggml_type) -> *const sys::ggml_type_traits {
        // SAFETY: these are ggml's types, and a block of IQ2_XXS is shorter than one of IQ3_S.
        let (mut traits, other) =
            unsafe { (*sys::ggml_get_type_traits(kind), *sys::ggml_get_type_traits(sys::GGML_TYPE_IQ2_XXS)) };
        if kind == sys::GGML_TYPE_IQ3_S {
            traits.to_float = other.to_float;
        }
        Box::leak(Box::new(traits))
    }
    let Some(hook) = check("ggml_get_type_traits", traits as _, "") else { return };
    // SAFETY: ggml has both types.
    let [known, changed] = [sys::GGML_TYPE_IQ3_XXS, sys::GGML_TYPE_IQ3_S]
        .map(|kind| unsafe { foretoken_hook::race(hook, kind as _, 2, 8) });
    assert!(known.is_ok(), "{known:?}");
    assert_eq!(changed, Err("The kernels have left MUL_MAT on weights of type 21 to llama.cpp.".into()));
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
