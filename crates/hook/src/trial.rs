//! Tries a ggml out: first its layouts, then its results and ours on small tensors.

use std::ffi::c_int;
use std::ptr::null_mut;

use foretoken_kernels::reference::{self, is_close, random_inputs, random_numbers};
use foretoken_kernels::{Format, Scoring, Tensor};

use crate::abi::{Extra, F16, F32, I32, Q4_0, Q4_K, Q6_K, Q8_0, RawTensor};
use crate::cpu::{Cpu, text, unknown};
use crate::formats::plain_format;
use crate::operations::OperationNumbers;
use crate::scratch::Scratch;
use crate::{Hook, Pool, Reason};

/// What ggml puts before each tensor.
const HEADER_BYTES: usize = 32;
/// How far results may be from the scalar ones, as a share of the largest. ggml rounds its inputs more coarsely.
const OUR_ERROR: f64 = 1e-5;
pub const GGMLS_ERROR: f64 = 0.05;

/// The most common types, which every ggml has. Each other is checked when a model has it: see [`crate::formats`].
const TYPES: [(c_int, &str, Format); 6] = [
    (F32, "f32", Format::F32),
    (F16, "f16", Format::F16),
    (Q4_0, "q4_0", Format::Q4_0),
    (Q8_0, "q8_0", Format::Q8_0),
    (Q4_K, "q4_K", Format::Q4K),
    (Q6_K, "q6_K", Format::Q6K),
];
const WEIGHTS: [usize; 4] = [256, 8, 1, 1];
const INPUTS: [usize; 4] = [256, 2, 1, 1];

fn require(holds: bool, what: &str) -> Result<(), Reason> {
    if holds { Ok(()) } else { Err(unknown(what)) }
}

/// Follows no pointer that it has not seen to be one.
pub fn check_layout(cpu: &Cpu) -> Result<OperationNumbers, Reason> {
    let api = &cpu.api;
    // SAFETY: it takes no argument.
    require(unsafe { (api.ggml_tensor_overhead)() } == HEADER_BYTES + size_of::<RawTensor>(), "tensors")?;
    // SAFETY: every ggml has these types.
    require(TYPES.iter().all(|&(number, _, format)| unsafe { plain_format(cpu, number) } == Some(format)), "formats")?;

    let mut scratch = Scratch::new(cpu);
    let (context, weights) = (scratch.context, scratch.tensor(Q4_0, WEIGHTS));
    scratch.allocate(true)?;
    // SAFETY: a tensor is as large as ours, and any bits make one.
    let (seen, data) = unsafe { (*weights, (api.ggml_get_data)(weights)) };
    let fields = (seen.kind, seen.shape, seen.strides, seen.data);
    require(fields == (Q4_0, WEIGHTS, [18, 144, 1152, 1152], data) && !seen.buffer.is_null(), "tensors")?;

    let [inputs, token, choices, square, mask] =
        [(F32, INPUTS), (F32, [256, 1, 1, 1]), (I32, [1; 4]), (F32, [2, 2, 1, 1]), (F16, [2, 2, 1, 1])]
            .map(|(kind, shape)| scratch.tensor(kind, shape));
    // SAFETY: the shapes fit each operation, and nothing is computed.
    let nodes = unsafe {
        [
            ((api.ggml_mul_mat)(context, weights, inputs), "MUL_MAT", [weights, inputs]),
            ((api.ggml_mul_mat_id)(context, weights, token, choices), "MUL_MAT_ID", [weights, token]),
            ((api.ggml_soft_max_ext)(context, square, null_mut(), 1.0, 0.0), "SOFT_MAX", [square, null_mut()]),
            (
                (api.ggml_flash_attn_ext)(context, square, mask, mask, mask, 1.0, 0.0, 0.0),
                "FLASH_ATTN_EXT",
                [square, mask],
            ),
        ]
    };
    let mut numbers = [0; 4];
    for (number, (node, name, sources)) in numbers.iter_mut().zip(nodes) {
        // SAFETY: as above, and the description is a static string.
        let (seen, description) = unsafe { (*node, text((api.ggml_op_desc)(node))) };
        require(description == name && seen.sources[..2] == sources.map(<*mut _>::cast_const), "operations")?;
        *number = seen.operation;
    }
    require((1..4).all(|index| !numbers[..index].contains(&numbers[index])), "operations")?;

    // SAFETY: the field follows the device in every buffer type, and has the object that `traits.h` declares.
    let traits = unsafe {
        let object: Extra = cpu.object_field.read().cast();
        require(!object.is_null(), "buffer types")?;
        ((*object).traits_of)(object, nodes[0].0)
    };
    require(!traits.is_null(), "buffer types")?;
    let [product, expert_product, softmax, attention] = numbers;
    Ok(OperationNumbers { product, expert_product, softmax, attention })
}

/// Computes each kind of operation with the kernels and without, and holds both to the scalar reference.
pub fn check_results(hook: &'static Hook) -> Result<(), Reason> {
    let mut trial = Trial { cpu: &hook.cpu, pool: Pool::new(hook, 1), rng: fastrand::Rng::with_seed(0) };
    let differs = |what: &str| format!("A trial of {what} did not give the right result in this build of llama.cpp.");
    for (number, name, format) in TYPES {
        let is_repacked = Scratch::new(&hook.cpu).repacks(number, WEIGHTS)?;
        for is_repacked in [false].into_iter().chain(is_repacked.then_some(true)) {
            trial.product(number, format, is_repacked).ok_or_else(|| differs(&format!("a {name} product")))?;
        }
    }
    trial.expert_product().ok_or_else(|| differs("an expert product"))?;
    trial.attention().ok_or_else(|| differs("attention"))
}

struct Trial<'a> {
    cpu: &'a Cpu,
    pool: Pool,
    rng: fastrand::Rng,
}

impl Trial<'_> {
    fn product(&mut self, kind: c_int, format: Format, is_repacked: bool) -> Option<()> {
        let bytes = random_numbers(format, WEIGHTS.iter().product(), &mut self.rng);
        let numbers = random_inputs(INPUTS.iter().product(), &mut self.rng);
        let numbers = bytemuck::cast_slice(&numbers);
        let expected = reference::product(
            &Tensor::packed(format, &bytes, WEIGHTS)?,
            &Tensor::packed(Format::F32, numbers, INPUTS)?,
        );

        let mut scratch = Scratch::new(self.cpu);
        let weights = scratch.filled(kind, WEIGHTS, &bytes, is_repacked)?;
        let inputs = scratch.filled(F32, INPUTS, numbers, false)?;
        // SAFETY: the shapes fit, and both are filled.
        unsafe {
            let node = (self.cpu.api.ggml_mul_mat)(scratch.context, weights, inputs);
            self.compare(scratch, node, &expected)
        }
    }

    /// Two slots of one token, which take the two experts in the other order.
    fn expert_product(&mut self) -> Option<()> {
        const EXPERTS: [usize; 4] = [32, 4, 2, 1];
        const TOKEN: [usize; 4] = [32, 1, 1, 1];
        let [bytes, numbers] =
            [EXPERTS, TOKEN].map(|it| random_numbers(Format::F32, it.iter().product(), &mut self.rng));
        let all_rows = Tensor::packed(Format::F32, &bytes, [32, 8, 1, 1])?;
        let mut expected = reference::product(&all_rows, &Tensor::packed(Format::F32, &numbers, TOKEN)?);
        expected.rotate_left(4);

        let mut scratch = Scratch::new(self.cpu);
        let (weights, inputs) =
            (scratch.filled(F32, EXPERTS, &bytes, false)?, scratch.filled(F32, TOKEN, &numbers, false)?);
        let choices = scratch.filled(I32, [2, 1, 1, 1], bytemuck::cast_slice(&[1i32, 0]), false)?;
        // SAFETY: the shapes fit, and all are filled.
        unsafe {
            let node = (self.cpu.api.ggml_mul_mat_id)(scratch.context, weights, inputs, choices);
            self.compare(scratch, node, &expected)
        }
    }

    /// Whole, and then the softmax alone, of the same queries.
    fn attention(&mut self) -> Option<()> {
        const QUERIES: [usize; 4] = [32, 2, 2, 1];
        const CACHE: [usize; 4] = [32, 32, 1, 1];
        let parts = [(F32, QUERIES), (F16, CACHE), (F16, CACHE), (F16, [32, 2, 1, 1]), (F32, [2, 1, 1, 1])];
        let format = |kind| if kind == F32 { Format::F32 } else { Format::F16 };
        let bytes = parts.map(|(kind, shape)| random_numbers(format(kind), shape.iter().product(), &mut self.rng));
        let tensor = |index: usize| Tensor::packed(format(parts[index].0), &bytes[index], parts[index].1);
        let sinks = reference::row(&tensor(4)?, [0; 3]);
        let scoring = Scoring { scale: 0.9, soft_cap: 2.0, max_bias: 0.5, mask: tensor(3), sinks: Some(&sinks) };
        let fill = |scratch: &mut Scratch| -> Option<Vec<_>> {
            parts.iter().zip(&bytes).map(|(&(kind, shape), bytes)| scratch.filled(kind, shape, bytes, false)).collect()
        };
        let (api, Scoring { scale, soft_cap, max_bias, .. }) = (&self.cpu.api, scoring);

        let (mut scratch, queries) = (Scratch::new(self.cpu), tensor(0)?);
        let (it, expected) = (fill(&mut scratch)?, reference::attention(&queries, &tensor(1)?, &tensor(2)?, &scoring));
        // SAFETY: the shapes fit, and all are filled.
        unsafe {
            let node =
                (api.ggml_flash_attn_ext)(scratch.context, it[0], it[1], it[2], it[3], scale, max_bias, soft_cap);
            (api.ggml_flash_attn_ext_add_sinks)(node, it[4]);
            self.compare(scratch, node, &expected)?;
        }

        let of_row = |index| {
            let products: Vec<f64> = reference::row(&queries, index).into_iter().map(f64::from).collect();
            reference::softmax(&products, &Scoring { soft_cap: 0.0, ..scoring }, index, 2)
        };
        let mut scratch = Scratch::new(self.cpu);
        let (it, expected) = (fill(&mut scratch)?, [[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]].map(of_row).concat());
        // SAFETY: likewise.
        unsafe {
            let node = (api.ggml_soft_max_ext)(scratch.context, it[0], it[3], scale, max_bias);
            (api.ggml_soft_max_add_sinks)(node, it[4]);
            self.compare(scratch, node, &expected)
        }
    }

    /// # Safety
    /// As for [`Scratch::compute`], with a node that is as long as `expected`.
    unsafe fn compare(&mut self, mut scratch: Scratch, node: *mut RawTensor, expected: &[f64]) -> Option<()> {
        scratch.allocate(false).ok()?;
        for (is_on, error) in [(false, GGMLS_ERROR), (true, OUR_ERROR)] {
            // SAFETY: the pool is idle, and the caller vouches for the node.
            let (result, _) = unsafe {
                self.pool.switch(is_on);
                scratch.compute(node, expected.len(), &self.pool)?
            };
            is_close(&result, expected, error).then_some(())?;
        }
        Some(())
    }
}
