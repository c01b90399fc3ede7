//! Puts foretoken's kernels under a ggml that is already running: node-llama-cpp's, or our own.
//!
//! For each operation, on each of its threads, ggml's CPU backend asks the C++ object behind its `CPU_REPACK`
//! buffer type whether that wants to compute it. A [`Hook`] stands in for this object, and passes on what it does
//! not take. An operation does not name its context, but it names its thread pool. So a context gets the kernels
//! by running on a [`Pool`] that is switched on, and all others keep ggml's arithmetic.
//!
//! Nothing here is compiled against ggml's headers, because the host's differ from ours. Functions are found by
//! name, and [`install`] tries the layouts and each kind of operation on small tensors before any model depends on it.

#![allow(unsafe_code, reason = "this crate speaks ggml's C and C++ interfaces so that no other has to")]

mod abi;
mod cpu;
mod exact;
mod formats;
mod hook;
mod host;
mod operations;
mod pool;
mod race;
mod scratch;
mod settings;
mod trial;

use std::sync::{Mutex, PoisonError};

pub use abi::{Lookup, function, linked};
use cpu::Cpu;
pub use hook::Hook;
pub use host::{ContextParameters, Door, Expected, HostKernels, ModelParameters, addon_file_of, own_file, sampler_in};
pub use pool::Pool;
pub use race::race;
pub use settings::cores;

/// Why something is not used, as a sentence for the user.
pub type Reason = String;

/// Why the kernels do not run.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub reason: Reason,
    /// Whether they are not meant to run here, as on macOS. Otherwise a check has failed, and the user should hear of it.
    pub is_expected: bool,
}

impl Refusal {
    fn expected(reason: impl Into<Reason>) -> Self {
        Self { reason: reason.into(), is_expected: true }
    }
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        Self { reason, is_expected: false }
    }
}

/// The part of [`install`] that uses only ggml's public functions, and so cannot crash.
///
/// # Safety
/// As for [`install`].
unsafe fn check(lookup: Lookup) -> Result<(), Refusal> {
    settings::instructions()?;
    // SAFETY: the caller vouches for the addresses.
    unsafe { Cpu::find(lookup) }.map(drop)
}

/// Hooks the ggml whose functions `lookup` finds, unless that has been tried before. A hook lasts as long as the process.
///
/// # Safety
/// The addresses must be those of ggml's functions, in libraries that are never unloaded.
pub unsafe fn install(lookup: Lookup) -> Result<&'static Hook, Refusal> {
    static TRIED: Mutex<Vec<(usize, Result<&'static Hook, Reason>)>> = Mutex::new(Vec::new());
    let (instructions, first_hint) = (settings::instructions()?, settings::first_hint()?);
    // SAFETY: the caller vouches for the addresses.
    let cpu = unsafe { Cpu::find(lookup) }?;
    let (key, mut tried) = (cpu.device.addr(), TRIED.lock().unwrap_or_else(PoisonError::into_inner));
    if let Some((_, outcome)) = tried.iter().find(|(device, _)| *device == key) {
        return Ok(outcome.clone()?);
    }
    let outcome = trial::check_layout(&cpu).and_then(|operations| {
        let hook = Hook::insert(cpu, operations, instructions, first_hint);
        trial::check_results(hook).map(|()| hook)
    });
    tried.push((key, outcome.clone()));
    Ok(outcome?)
}
