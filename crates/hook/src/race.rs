//! Times one of our products beside ggml's.

use std::ffi::c_int;
use std::time::Duration;

use foretoken_kernels::Format;
use foretoken_kernels::reference::{is_close, random_numbers};

use crate::abi::F32;
use crate::formats::plain_format;
use crate::scratch::Scratch;
use crate::trial::GGMLS_ERROR;
use crate::{Hook, Pool, Reason};

const COLUMNS: usize = 2048;
/// The first times of the kernels include tries of slower prefetch hints.
const REPEATS: usize = 5;

/// The best times of ggml and of the kernels, on one thread, for so many tokens and rows of random weights. The rows
/// must be a multiple of 8. It fails unless the kernels do the work and get ggml's result.
///
/// # Safety
/// The hook's ggml must have this type.
pub unsafe fn race(hook: &'static Hook, kind: c_int, tokens: usize, rows: usize) -> Result<[Duration; 2], Reason> {
    // SAFETY: the caller vouches for the type.
    let format = unsafe { plain_format(&hook.cpu, kind) }.ok_or("The kernels do not know this type.")?;
    assert!(tokens > 0 && rows > 0 && rows.is_multiple_of(8));
    let (mut pool, mut scratch) = (Pool::new(hook, 1), Scratch::new(&hook.cpu));
    let (rng, shape) = (&mut fastrand::Rng::with_seed(0), [COLUMNS, rows, 1, 1]);
    // Enough different rows that no branch predictor learns them.
    let mut bytes = random_numbers(format, COLUMNS * rows.min(256), rng).repeat(rows.div_ceil(256));
    bytes.truncate(rows * format.row_bytes(COLUMNS).unwrap_or_default());
    let numbers = random_numbers(Format::F32, COLUMNS * tokens, rng);

    let is_repacked = Scratch::new(&hook.cpu).repacks(kind, shape)?;
    let weights = scratch.filled(kind, shape, &bytes, is_repacked);
    let (weights, inputs) =
        weights.zip(scratch.filled(F32, [COLUMNS, tokens, 1, 1], &numbers, false)).ok_or("No memory.")?;
    // SAFETY: the shapes fit.
    let node = unsafe { (hook.cpu.api.ggml_mul_mat)(scratch.context, weights, inputs) };
    scratch.allocate(false)?;

    let (mut best, mut results) = ([Duration::MAX; 2], [Vec::new(), Vec::new()]);
    for side in [0, 1].repeat(REPEATS) {
        // SAFETY: the pool is idle, and the node is allocated, with its leaves filled.
        let outcome = unsafe {
            pool.switch(side == 1);
            scratch.compute(node, rows * tokens, &pool)
        };
        let (result, time) = outcome.ok_or("llama.cpp could not compute a product.")?;
        (results[side], best[side]) = (result, time.min(best[side]));
    }
    if let Some(operation) = pool.inexact_operation() {
        return Err(format!("The kernels have left {operation} to llama.cpp."));
    }
    let expected = Vec::from_iter(results[0].iter().copied().map(f64::from));
    let is_right = pool.has_run_kernels() && is_close(&results[1], &expected, GGMLS_ERROR);
    if is_right { Ok(best) } else { Err("The kernels do not get llama.cpp's product.".into()) }
}
