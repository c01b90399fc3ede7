//! ggml's structures and functions, as far as the hook uses them.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::NonNull;

use crate::Reason;

/// Finds a function by its name.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<NonNull<c_void>>;
/// Something of ggml's that is only handed back to it.
pub type Handle = *mut c_void;

/// The numbers of some types, which are those of GGUF.
pub const F32: c_int = 0;
pub const F16: c_int = 1;
pub const Q4_0: c_int = 2;
pub const Q8_0: c_int = 8;
pub const Q4_K: c_int = 12;
pub const Q6_K: c_int = 14;
pub const I32: c_int = 26;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct RawTensor {
    pub kind: c_int,
    pub buffer: Handle,
    pub shape: [usize; 4],
    pub strides: [usize; 4],
    pub operation: c_int,
    pub parameters: [u32; 16],
    flags: i32,
    pub sources: [*const RawTensor; 10],
    view: [usize; 2],
    pub data: *mut u8,
    name: [c_char; 64],
    /// For a repacked tensor, the [`Traits`] that multiply it.
    pub extra: Handle,
    padding: [u8; 8],
}

/// What a thread is told about its part in an operation.
#[repr(C)]
pub struct ComputeParameters {
    pub thread: c_int,
    pub threads: c_int,
    work: [usize; 2],
    pub pool: Handle,
    /// Has ggml use its plain code, which gives a token the same result in any batch.
    pub use_reference: bool,
}

#[repr(C)]
pub struct PoolParameters {
    cpu_mask: [bool; 512],
    pub threads: c_int,
    priority: c_int,
    pub poll: u32,
    flags: [bool; 2],
    /// Room for what another version adds.
    spare: [u64; 16],
}

#[repr(C)]
pub struct InitParameters {
    pub size: usize,
    pub memory: Handle,
    pub no_data: bool,
}

#[repr(C)]
pub struct TypeTraits {
    pub name: *const c_char,
    pub block: usize,
    interleave: i64,
    pub bytes: usize,
    is_quantized: bool,
    pub decode: Option<unsafe extern "C" fn(*const c_void, *mut f32, i64)>,
}

/// The slots that a virtual destructor takes at the start of a C++ table of methods. On Windows, the host is built
/// with MSVC, whatever this crate is built with.
pub type Destructors = [usize; if cfg!(windows) { 1 } else { 2 }];

/// A `ggml::cpu::extra_buffer_type`, whose first word points to its methods.
pub type Extra = *const &'static ExtraMethods;

#[repr(C)]
pub struct ExtraMethods {
    pub destructors: Destructors,
    pub supports: unsafe extern "C" fn(Extra, device: Handle, *const RawTensor) -> bool,
    pub traits_of: unsafe extern "C" fn(Extra, *const RawTensor) -> Traits,
}

/// A `ggml::cpu::tensor_traits`, likewise, or null.
pub type Traits = *const &'static TraitsMethods;

#[repr(C)]
pub struct TraitsMethods {
    pub destructors: Destructors,
    pub work_size: unsafe extern "C" fn(Traits, threads: c_int, *const RawTensor, size: *mut usize) -> bool,
    pub compute: unsafe extern "C" fn(Traits, *mut ComputeParameters, *const RawTensor) -> bool,
}

/// # Safety
/// `F` must be the type of a pointer to the function of this name.
pub unsafe fn function<F>(lookup: Lookup, name: &str) -> Result<F, Reason> {
    let address = lookup(name).ok_or_else(|| format!("This build of llama.cpp has no {name}."))?;
    // SAFETY: the caller vouches for the type.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}

macro_rules! functions {
    ($(fn $name:ident($($type:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Functions {
            $(pub $name: unsafe extern "C" fn($($type),*) $(-> $result)?,)*
        }

        impl Functions {
            /// # Safety
            /// The addresses must be those of ggml's functions.
            pub unsafe fn find(lookup: Lookup) -> Result<Self, Reason> {
                // SAFETY: each field has the type that ggml declares for its name.
                Ok(unsafe { Self { $($name: function(lookup, stringify!($name))?,)* } })
            }
        }

        /// The [`Lookup`] for the ggml that the calling crate links.
        #[inline(always)]
        pub fn linked(name: &str) -> Option<NonNull<c_void>> {
            unsafe extern "C" {
                $(fn $name($(_: $type),*) $(-> $result)?;)*
            }
            match name {
                $(stringify!($name) => NonNull::new($name as *mut c_void),)*
                _ => None,
            }
        }
    };
}

type Node = *mut RawTensor;

functions! {
    fn ggml_backend_dev_count() -> usize;
    fn ggml_backend_dev_get(usize) -> Handle;
    fn ggml_backend_dev_type(Handle) -> c_int;
    fn ggml_backend_dev_backend_reg(Handle) -> Handle;
    fn ggml_backend_dev_buffer_type(Handle) -> Handle;
    fn ggml_backend_dev_init(Handle, *const c_char) -> Handle;
    fn ggml_backend_reg_get_proc_address(Handle, *const c_char) -> Handle;
    fn ggml_backend_buft_name(Handle) -> *const c_char;
    fn ggml_backend_buffer_get_type(Handle) -> Handle;
    fn ggml_backend_buffer_free(Handle);
    fn ggml_backend_alloc_ctx_tensors_from_buft(Handle, Handle) -> Handle;
    fn ggml_backend_tensor_set(Node, *const u8, usize, usize);
    fn ggml_backend_tensor_get(Node, *mut u8, usize, usize);
    fn ggml_backend_graph_compute(Handle, Handle) -> c_int;
    fn ggml_backend_free(Handle);
    fn ggml_threadpool_params_init(*mut PoolParameters, c_int);
    fn ggml_get_type_traits(c_int) -> *const TypeTraits;
    fn ggml_op_desc(Node) -> *const c_char;
    fn ggml_op_name(c_int) -> *const c_char;
    fn ggml_tensor_overhead() -> usize;
    fn ggml_init(InitParameters) -> Handle;
    fn ggml_free(Handle);
    fn ggml_new_tensor(Handle, c_int, c_int, *const usize) -> Node;
    fn ggml_get_data(Node) -> *mut u8;
    fn ggml_new_graph_custom(Handle, usize, bool) -> Handle;
    fn ggml_build_forward_expand(Handle, Node);
    fn ggml_mul_mat(Handle, Node, Node) -> Node;
    fn ggml_mul_mat_id(Handle, Node, Node, Node) -> Node;
    fn ggml_soft_max_ext(Handle, Node, Node, f32, f32) -> Node;
    fn ggml_soft_max_add_sinks(Node, Node);
    fn ggml_flash_attn_ext(Handle, Node, Node, Node, Node, f32, f32, f32) -> Node;
    fn ggml_flash_attn_ext_add_sinks(Node, Node);
}
