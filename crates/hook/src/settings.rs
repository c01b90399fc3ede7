//! What the machine and the environment variables allow the kernels.

use std::sync::LazyLock;

use foretoken_kernels::{Hint, InstructionSet};

use crate::{Reason, Refusal};

/// Names the highest instruction set to use, or `host` for none.
const KERNELS: &str = "FORETOKEN_KERNELS";
/// Names the prefetch hint to start with, which shows whether the tuner corrects a bad one.
const PREFETCH: &str = "FORETOKEN_PREFETCH";

/// The cores that the process could use when it first asked, by its affinity and its container's quota.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

pub fn instructions() -> Result<InstructionSet, Refusal> {
    let is_x64 = cfg!(all(target_arch = "x86_64", any(target_os = "linux", windows)));
    if !is_x64 && !cfg!(all(target_arch = "aarch64", target_os = "linux")) {
        return Err(Refusal::expected("foretoken has kernels for x64 on Linux and Windows, and for Arm on Linux."));
    }
    let chosen = match std::env::var(KERNELS).unwrap_or_default().as_str() {
        "" => InstructionSet::best(),
        "host" => return Err(Refusal::expected(format!("{KERNELS} is set to host."))),
        name if InstructionSet::NAMES.contains(&name) => InstructionSet::at_most(name),
        other => {
            let names = InstructionSet::NAMES.join(", ");
            return Err(format!("{KERNELS} must be {names} or host, but it is {other:?}.").into());
        }
    };
    let needed = if is_x64 { "AVX2, FMA or F16C" } else { "the dot-product instructions" };
    chosen.ok_or_else(|| Refusal::expected(format!("This CPU lacks {needed}.")))
}

pub fn first_hint() -> Result<Hint, Reason> {
    match std::env::var(PREFETCH).unwrap_or_default().as_str() {
        "" => Ok(Hint::default()),
        name => Hint::ALL.into_iter().find(|hint| hint.name() == name).ok_or_else(|| {
            format!("{PREFETCH} must be one of {}, but it is {name:?}.", Hint::ALL.map(Hint::name).join(", "))
        }),
    }
}
