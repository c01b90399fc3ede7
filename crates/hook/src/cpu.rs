//! Finds the parts of a ggml's CPU backend that the hook needs.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::NonNull;

use crate::abi::{Functions, Handle, PoolParameters, RawTensor, function};
use crate::{Lookup, Reason, Refusal};

const CPU_DEVICE: c_int = 0;
/// A buffer type is a table of at most this many functions, then its device, then its object.
const MOST_FUNCTIONS: usize = 16;

pub struct Cpu {
    pub api: Functions,
    pub device: Handle,
    /// The `CPU_REPACK` buffer type, and its field that points to the object that ggml asks.
    pub repack: Handle,
    pub object_field: *mut Handle,
    pub new_pool: unsafe extern "C" fn(*mut PoolParameters) -> Handle,
    pub free_pool: unsafe extern "C" fn(Handle),
    pub set_threads: unsafe extern "C" fn(Handle, c_int),
    pub set_pool: unsafe extern "C" fn(Handle, Handle),
}

// SAFETY: the pointers are to ggml's statics, which all its threads use.
unsafe impl Sync for Cpu {}

impl Cpu {
    /// # Safety
    /// The addresses must be those of ggml's functions.
    pub unsafe fn find(lookup: Lookup) -> Result<Self, Refusal> {
        // SAFETY: the caller vouches for the addresses.
        let api = unsafe { Functions::find(lookup) }?;
        let (device, _) =
            devices(&api).find(|&(_, is_cpu)| is_cpu).ok_or_else(|| Reason::from("llama.cpp has no CPU backend."))?;
        let of_backend = |name: &str| {
            let name = CString::new(name).ok()?;
            // SAFETY: the device is registered, and the name is terminated.
            NonNull::new(unsafe {
                (api.ggml_backend_reg_get_proc_address)((api.ggml_backend_dev_backend_reg)(device), name.as_ptr())
            })
        };
        // SAFETY: these are the types that ggml declares. The last function is only a sign of `use_reference`.
        let (list, new_pool, free_pool, set_threads, set_pool, _) = unsafe {
            (
                function::<unsafe extern "C" fn(Handle) -> *const Handle>(
                    &of_backend,
                    "ggml_backend_dev_get_extra_bufts",
                )?,
                function(&of_backend, "ggml_threadpool_new")?,
                function(&of_backend, "ggml_threadpool_free")?,
                function(&of_backend, "ggml_backend_set_n_threads")?,
                function(&of_backend, "ggml_backend_cpu_set_threadpool")?,
                function::<Handle>(&of_backend, "ggml_backend_cpu_set_use_ref")?,
            )
        };

        let mut repack = None;
        // SAFETY: the list ends with a null, and is read no further.
        for kind in (0..).map(|index| unsafe { *list(device).add(index) }).take_while(|kind| !kind.is_null()) {
            // SAFETY: it is a buffer type, and its name is a static string.
            match unsafe { text((api.ggml_backend_buft_name)(kind)) } {
                "CPU_REPACK" => repack = Some(kind),
                other => {
                    return Err(Refusal::expected(format!(
                        "llama.cpp holds the weights in its own layout for {other}."
                    )));
                }
            }
        }
        let repack = repack.ok_or_else(|| Reason::from("This build of llama.cpp has no CPU_REPACK buffer type."))?;
        let words = repack.cast::<Handle>();
        // SAFETY: the search ends at the device, which the buffer type is known to hold.
        let at = (0..=MOST_FUNCTIONS).find(|&index| unsafe { *words.add(index) } == device);
        let object_field = words.wrapping_add(1 + at.ok_or_else(|| unknown("buffer types"))?);
        Ok(Self { api, device, repack, object_field, new_pool, free_pool, set_threads, set_pool })
    }

    /// ggml's name for a node's operation.
    pub fn name_of(&self, node: &RawTensor) -> &'static str {
        // SAFETY: the number is that of one of this ggml's operations, and the name is a static string.
        unsafe { text((self.api.ggml_op_name)(node.operation)) }
    }

    /// Whether a GPU or a library such as BLAS is there to take large batches.
    pub fn has_accelerator(&self) -> bool {
        devices(&self.api).any(|(_, is_cpu)| !is_cpu)
    }
}

/// Each device, and whether it is a CPU. llama.cpp runs on the first that is.
fn devices(api: &Functions) -> impl Iterator<Item = (Handle, bool)> {
    // SAFETY: it only reads ggml's registry.
    (0..unsafe { (api.ggml_backend_dev_count)() }).map(|index| {
        // SAFETY: the index is below the count, and devices are never taken away.
        unsafe {
            let device = (api.ggml_backend_dev_get)(index);
            (device, (api.ggml_backend_dev_type)(device) == CPU_DEVICE)
        }
    })
}

/// # Safety
/// It must be a terminated string that is never freed.
pub unsafe fn text(string: *const c_char) -> &'static str {
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(string) }.to_str().unwrap_or_default()
}

pub fn unknown(what: &str) -> Reason {
    format!("This build of llama.cpp lays out its {what} in a way that foretoken does not know.")
}
