//! Reads one of ggml's operations as one of the kernels'.

use std::ffi::c_int;

use foretoken_kernels::{
    Attention, Foreign, Format, Member, Operation, Product, Scoring, Shared, Softmax, Team, Tensor,
};

use crate::abi::{ComputeParameters, F32, I32, RawTensor};
use crate::cpu::Cpu;
use crate::formats::Formats;

/// In the second parameter of a product. ggml computes such a one row by row, with a fast transform.
const HADAMARD_HINT: u32 = 1;

/// What one ggml calls the operations that depend on the batch or on the order of the cache's cells.
#[derive(Clone, Copy)]
pub struct OperationNumbers {
    pub product: c_int,
    pub expert_product: c_int,
    pub softmax: c_int,
    pub attention: c_int,
}

impl OperationNumbers {
    pub fn contains(&self, node: &RawTensor) -> bool {
        [self.product, self.expert_product, self.softmax, self.attention].contains(&node.operation)
    }
}

/// An operation that ggml is computing, so that all its tensors have their data.
pub struct Call<'a> {
    pub cpu: &'a Cpu,
    pub formats: &'a Formats,
    pub numbers: OperationNumbers,
    pub node: &'a RawTensor,
}

impl<'a> Call<'a> {
    /// The type of a product's weights, if the kernels cannot read them. ggml's fastest code should have those.
    pub fn unknown_weights(&self) -> Option<c_int> {
        let is_product = [self.numbers.product, self.numbers.expert_product].contains(&self.node.operation);
        let weights = self.source(0).filter(|_| is_product)?;
        self.formats.of(self.cpu, weights).is_none().then_some(weights.kind)
    }

    /// Does this thread's share, or returns false to leave that to ggml. All threads decide alike.
    ///
    /// # Safety
    /// All threads that `parameters` count must make this call, and no other use the team meanwhile.
    pub unsafe fn compute(&self, team: &Team, parameters: &mut ComputeParameters) -> bool {
        let (node, numbers) = (self.node, self.numbers);
        // SAFETY: the caller vouches for the other threads.
        let member = &unsafe { team.member(parameters.thread as usize, parameters.threads as usize) };
        let is_transform = node.operation == numbers.product && node.parameters[1] == HADAMARD_HINT;
        let is_done = match node.operation {
            _ if is_transform => false,
            it if it == numbers.product => self.run(self.product(), member),
            it if it == numbers.expert_product => self.run(self.expert_product(), member),
            it if it == numbers.softmax => self.run(self.softmax(), member),
            _ => self.run(self.attention(), member),
        };
        parameters.use_reference = !is_transform;
        is_done
    }

    fn run(&self, operation: Option<impl Operation>, member: &Member) -> bool {
        let Some(operation) = operation.filter(|it| packed_floats(self.node) == Some(it.output_length())) else {
            return false;
        };
        // SAFETY: the node's data has this many floats, and is this operation's to write.
        operation.run(member, &unsafe { Shared::from_raw(self.node.data.cast(), operation.output_length()) });
        true
    }

    fn product(&self) -> Option<Product<'a>> {
        let (weights, inputs) = (self.tensor(0)?, self.tensor(1)?);
        let weighs_values = self.source(1)?.operation == self.numbers.softmax;
        weighs_values.then(|| Product::orderless(weights, inputs)).flatten().or_else(|| Product::new(weights, inputs))
    }

    fn expert_product(&self) -> Option<Product<'a>> {
        let choices = self.source(2).filter(|choices| choices.kind == I32)?;
        Product::of_experts(self.tensor(0)?, self.tensor(1)?, view(choices, Format::F32)?)
    }

    fn softmax(&self) -> Option<Softmax<'a>> {
        let source = self.source(0).filter(|&source| packed_floats(source).is_some())?;
        let products = if source.data == self.node.data { None } else { Some(floats(source)?) };
        Softmax::new(products, source.shape, self.scoring(1, 0.0)?)
    }

    fn attention(&self) -> Option<Attention<'a>> {
        let scoring = self.scoring(3, f32::from_bits(self.node.parameters[2]))?;
        Attention::new(self.tensor(0)?, self.cache(1)?, self.cache(2)?, scoring)
    }

    /// The mask is this source and the sinks are the next. Any after those would be something that we do not know.
    fn scoring(&self, mask: usize, soft_cap: f32) -> Option<Scoring<'a>> {
        self.source(mask + 2).is_none().then_some(Scoring {
            scale: f32::from_bits(self.node.parameters[0]),
            max_bias: f32::from_bits(self.node.parameters[1]),
            soft_cap,
            mask: self.source(mask).map_or(Some(None), |_| self.tensor(mask).map(Some))?,
            sinks: self.source(mask + 1).map_or(Some(None), |sinks| floats(sinks).map(Some))?,
        })
    }

    fn source(&self, index: usize) -> Option<&'a RawTensor> {
        // SAFETY: a source is null or lives as long as its node.
        unsafe { self.node.sources[index].as_ref() }
    }

    fn tensor(&self, index: usize) -> Option<Tensor<'a>> {
        let source = self.source(index)?;
        let (format, codebook) = self.formats.of(self.cpu, source)?;
        Some(view(source, format)?.with_codebook(codebook))
    }

    /// ggml decodes the formats that attention does not.
    fn cache(&self, index: usize) -> Option<Tensor<'a>> {
        let source = self.source(index)?;
        if let Some((format, _)) = self.formats.of(self.cpu, source).filter(|(format, _)| format.is_for_caches()) {
            return view(source, format);
        }
        // SAFETY: the type is that of a live tensor, and `check_layout` has seen this table.
        let traits = unsafe { &*(self.cpu.api.ggml_get_type_traits)(source.kind) };
        // SAFETY: that is what ggml's decoders do.
        view(source, Format::Foreign(unsafe { Foreign::new(traits.block, traits.bytes, traits.decode?) }?))
    }
}

/// Only for the sources of a [`Call`] that are not also its output.
fn view(tensor: &RawTensor, format: Format) -> Option<Tensor<'_>> {
    let [item, strides @ ..] = tensor.strides;
    let length = Tensor::extent(format, tensor.shape, strides).filter(|_| item == format.block().bytes)?;
    // SAFETY: a tensor's data reaches to the end of its last row, and nothing writes to a source.
    Tensor::new(format, unsafe { std::slice::from_raw_parts(tensor.data, length) }, tensor.shape, strides)
}

/// Likewise.
fn floats(tensor: &RawTensor) -> Option<&[f32]> {
    // SAFETY: as in `view`.
    packed_floats(tensor).map(|count| unsafe { std::slice::from_raw_parts(tensor.data.cast(), count) })
}

/// The number of floats in a tensor that holds them without gaps.
fn packed_floats(tensor: &RawTensor) -> Option<usize> {
    let follows = |count: usize, (&length, stride)| (length == 1 || stride == 4 * count).then_some(count * length);
    let count = tensor.shape.iter().zip(tensor.strides).try_fold(1, follows)?;
    (tensor.kind == F32 && tensor.data.cast::<f32>().is_aligned()).then_some(count)
}
