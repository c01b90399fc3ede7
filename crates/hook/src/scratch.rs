//! Small tensors and graphs in a ggml, for trying it out.

use std::ffi::c_int;
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use crate::abi::{Handle, InitParameters, RawTensor};
use crate::cpu::Cpu;
use crate::{Pool, Reason};

const BYTES: usize = 64 << 10;
const MOST_NODES: usize = 16;

/// A ggml context, and the buffers of its tensors.
pub struct Scratch<'a> {
    cpu: &'a Cpu,
    pub context: Handle,
    buffers: Vec<Handle>,
}

impl<'a> Scratch<'a> {
    pub fn new(cpu: &'a Cpu) -> Self {
        // SAFETY: ggml allocates the memory itself.
        let context = unsafe { (cpu.api.ggml_init)(InitParameters { size: BYTES, memory: null_mut(), no_data: true }) };
        Self { cpu, context, buffers: Vec::new() }
    }

    /// A tensor without data. Its rows must be whole blocks.
    pub fn tensor(&self, kind: c_int, shape: [usize; 4]) -> *mut RawTensor {
        // SAFETY: the context has room for far more tensors than a trial makes.
        unsafe { (self.cpu.api.ggml_new_tensor)(self.context, kind, 4, shape.as_ptr()) }
    }

    /// Gives all tensors that have no data yet a place in a buffer of this type.
    pub fn allocate(&mut self, is_repacked: bool) -> Result<(), Reason> {
        let Cpu { api, device, repack, .. } = self.cpu;
        // SAFETY: the context and both buffer types are ggml's own.
        let buffer = unsafe {
            let kind = if is_repacked { *repack } else { (api.ggml_backend_dev_buffer_type)(*device) };
            (api.ggml_backend_alloc_ctx_tensors_from_buft)(self.context, kind)
        };
        self.buffers.push(buffer);
        if buffer.is_null() { Err("llama.cpp could not allocate a small tensor.".into()) } else { Ok(()) }
    }

    /// Whether ggml would repack such weights.
    pub fn repacks(&mut self, kind: c_int, shape: [usize; 4]) -> Result<bool, Reason> {
        let tensor = self.tensor(kind, shape);
        // SAFETY: the tensor is this context's.
        self.allocate(true).map(|()| unsafe { !(*tensor).extra.is_null() })
    }

    /// A tensor that holds `bytes`, which must be all of it. It may only be repacked if ggml [`Self::repacks`] it.
    pub fn filled(
        &mut self,
        kind: c_int,
        shape: [usize; 4],
        bytes: &[u8],
        is_repacked: bool,
    ) -> Option<*mut RawTensor> {
        let tensor = self.tensor(kind, shape);
        self.allocate(is_repacked).ok()?;
        // SAFETY: the tensor is allocated, and has room for the bytes.
        unsafe { (self.cpu.api.ggml_backend_tensor_set)(tensor, bytes.as_ptr(), 0, bytes.len()) };
        Some(tensor)
    }

    /// What ggml makes of all the bytes of such weights, if it repacks them.
    pub fn repacked(&mut self, kind: c_int, shape: [usize; 4], bytes: &[u8]) -> Option<Vec<u8>> {
        self.repacks(kind, shape).ok()?.then_some(())?;
        let tensor = self.filled(kind, shape, bytes, true)?;
        // SAFETY: the tensor is in main memory, and has just been given this many bytes.
        Some(unsafe { std::slice::from_raw_parts((*tensor).data, bytes.len()) }.to_vec())
    }

    /// Computes a node of `length` floats on a pool of one thread, and says how long that took.
    ///
    /// # Safety
    /// The node must be of this context and that long, with all its tensors allocated and its leaves filled.
    pub unsafe fn compute(&self, node: *mut RawTensor, length: usize, pool: &Pool) -> Option<(Vec<f32>, Duration)> {
        let (Cpu { api, device, set_pool, .. }, mut result) = (self.cpu, vec![0f32; length]);
        // SAFETY: the caller vouches for the node. The backend is gone before the pool is.
        let (status, time) = unsafe {
            let graph = (api.ggml_new_graph_custom)(self.context, MOST_NODES, false);
            (api.ggml_build_forward_expand)(graph, node);
            let backend = (api.ggml_backend_dev_init)(*device, null());
            (self.cpu.set_threads)(backend, 1);
            set_pool(backend, pool.as_ptr());
            let start = Instant::now();
            let outcome = ((api.ggml_backend_graph_compute)(backend, graph), start.elapsed());
            (api.ggml_backend_free)(backend);
            (api.ggml_backend_tensor_get)(node, result.as_mut_ptr().cast(), 0, 4 * length);
            outcome
        };
        (status == 0).then_some((result, time))
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        // SAFETY: nothing uses the tensors after this, and ggml ignores a null buffer.
        unsafe {
            self.buffers.iter().for_each(|&buffer| (self.cpu.api.ggml_backend_buffer_free)(buffer));
            (self.cpu.api.ggml_free)(self.context);
        }
    }
}
