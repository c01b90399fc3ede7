//! What follows from the sizes of two models and from where they run.

use crate::Device;

/// A loaded model.
#[derive(Clone, Debug)]
pub struct Placement {
    pub uses_cpu: bool,
    pub uses_gpu: bool,
    /// The instruction set of our kernels, or `host` for llama.cpp's.
    pub kernels: String,
    pub threads: usize,
    pub parameters: f64,
    pub bytes: f64,
}

impl Placement {
    pub fn device(&self) -> Device {
        Device::named(if self.uses_cpu { &self.kernels } else { "gpu" }, self.bytes / self.parameters.max(1.0))
    }

    /// Prompts cost by parameters and steps by bytes. This is the better of the two, and timings correct it.
    pub fn size_ratio(&self, target: &Self) -> f64 {
        let ratio = (self.parameters / target.parameters).min(self.bytes / target.bytes);
        if ratio.is_normal() { ratio } else { 1.0 }
    }

    /// Whether it can run during the target's pass without slowing it, on a machine with so many cores.
    pub fn runs_beside(&self, target: &Self, cores: usize) -> bool {
        let shares_cores = self.uses_cpu && target.uses_cpu && self.threads + target.threads > cores;
        !(shares_cores || (self.uses_gpu && target.uses_gpu))
    }
}
