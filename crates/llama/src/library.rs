//! Starts llama.cpp once per process, and sends its logs to `tracing`.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_void};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use foretoken_hook::Hook;
use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_sys_2 as sys;

use crate::{Error, Result};

/// What this build of llama.cpp can do.
pub struct Capabilities {
    /// llama.cpp's own list of the CPU features that it was compiled with.
    pub system_info: String,
    /// The instruction set of our kernels, if they run under it.
    pub kernels: Option<&'static str>,
}

pub fn capabilities() -> Result<Capabilities> {
    static SYSTEM_INFO: OnceLock<String> = OnceLock::new();
    backend()?;
    let system_info = SYSTEM_INFO.get_or_init(|| {
        // SAFETY: llama.cpp returns a string that lives until the next call, and this is the only one.
        unsafe { CStr::from_ptr(sys::llama_print_system_info()) }.to_string_lossy().into_owned()
    });
    Ok(Capabilities { system_info: system_info.clone(), kernels: hook().map(Hook::name) })
}

/// Must succeed before any other call into llama.cpp.
pub(crate) fn backend() -> Result<&'static LlamaBackend> {
    static BACKEND: OnceLock<Result<LlamaBackend>> = OnceLock::new();
    let started = BACKEND.get_or_init(|| {
        check_cpu()?;
        // SAFETY: `log` is safe to call from any thread and uses no user data.
        unsafe { sys::llama_log_set(Some(log), std::ptr::null_mut()) };
        LlamaBackend::init().map_err(|error| Error::Evaluation(error.to_string()))
    });
    started.as_ref().map_err(Clone::clone)
}

/// Our kernels under our own llama.cpp, unless they cannot run here.
pub(crate) fn hook() -> Option<&'static Hook> {
    static HOOK: OnceLock<Option<&Hook>> = OnceLock::new();
    *HOOK.get_or_init(|| {
        // On Arm they run only where they have won a race, and only the host's llama.cpp is raced.
        backend().ok().filter(|_| cfg!(target_arch = "x86_64"))?;
        // SAFETY: the functions are those of the ggml that is linked into this library, which is never unloaded.
        let hook = unsafe { foretoken_hook::install(&foretoken_hook::linked) };
        hook.inspect_err(|it| tracing::debug!("Draft models run on llama.cpp's kernels. {}", it.reason)).ok()
    })
}

/// Refuses a CPU without the instructions that `.cargo/config.toml` and `scripts/arm64.cmake` turn on.
fn check_cpu() -> Result<()> {
    #[cfg(target_arch = "x86_64")]
    for (name, is_present) in [
        ("AVX2", is_x86_feature_detected!("avx2")),
        ("BMI2", is_x86_feature_detected!("bmi2")),
        ("F16C", is_x86_feature_detected!("f16c")),
        ("FMA", is_x86_feature_detected!("fma")),
    ] {
        if !is_present {
            return Err(Error::UnsupportedCpu(name));
        }
    }
    #[cfg(target_arch = "aarch64")]
    if !std::arch::is_aarch64_feature_detected!("dotprod") {
        return Err(Error::UnsupportedCpu("the dot-product instructions"));
    }
    Ok(())
}

thread_local! {
    /// llama.cpp says why a call failed only in its log.
    static ERRORS: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// Runs `call`, and also returns the first error that llama.cpp logged meanwhile. The caller reports it if it is
/// one: llama.cpp also calls a cancelled batch an error.
pub(crate) fn with_logged_error<T>(call: impl FnOnce() -> T) -> (T, Option<String>) {
    ERRORS.set(Some(Vec::new()));
    (call(), ERRORS.take().and_then(|errors| errors.into_iter().next()))
}

unsafe extern "C" fn log(level: sys::ggml_log_level, text: *const c_char, _: *mut c_void) {
    // SAFETY: llama.cpp passes a terminated string.
    let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
    let text = text.trim();
    if text.len() < 2 {
        return;
    }
    ERRORS.with_borrow_mut(|errors| match (level, errors) {
        (sys::GGML_LOG_LEVEL_ERROR, Some(errors)) => {
            tracing::debug!("{text}");
            errors.push(text.split_once(": ").map_or(text, |(_, without_function)| without_function).to_owned());
        }
        (sys::GGML_LOG_LEVEL_ERROR, None) => tracing::error!("{text}"),
        // After an error, warnings only tell of the cleaning up.
        (sys::GGML_LOG_LEVEL_WARN, errors) if errors.as_ref().is_none_or(Vec::is_empty) => tracing::warn!("{text}"),
        _ => tracing::debug!("{text}"),
    });
}

/// Locks a mutex whose data no panic can leave half-changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
