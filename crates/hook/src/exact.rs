//! Which of the operations that the kernels leave to ggml give a token the same bits in any batch.
//!
//! A newer llama.cpp may compute an architecture with other operations than the one that was tested. So the hook looks
//! at each, and a context that meets one which is not listed here no longer claims to be exact.

use std::sync::OnceLock;

use crate::abi::RawTensor;
use crate::cpu::Cpu;

/// ggml has about a hundred operations.
const MOST_OPERATIONS: usize = 256;

#[rustfmt::skip]
const NAMES: &[&str] = &[
    // These only name, move or make numbers.
    "NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE", "DUP", "CPY", "CONT", "CONCAT", "GET_ROWS", "SET_ROWS", "SET",
    "REPEAT", "PAD", "FILL", "ARANGE",
    // These work on each number, or on each row, by itself.
    "ADD", "ADD_ID", "SUB", "MUL", "DIV", "SQR", "SQRT", "LOG", "SCALE", "CLAMP", "UNARY", "GLU", "ROPE", "NORM",
    "RMS_NORM", "L2_NORM", "SUM_ROWS", "MEAN", "ARGSORT", "ARGMAX", "POOL_1D", "DSV4_HC_PRE",
    // These take a recurrent state through a batch one token after the other.
    "SSM_CONV", "SSM_SCAN", "GATED_DELTA_NET", "RWKV_WKV6",
];

/// By their numbers, which differ between versions. Each is looked up when it is first met.
pub struct ExactOperations([OnceLock<bool>; MOST_OPERATIONS]);

impl Default for ExactOperations {
    fn default() -> Self {
        Self([const { OnceLock::new() }; MOST_OPERATIONS])
    }
}

impl ExactOperations {
    pub fn contains(&self, cpu: &Cpu, node: &RawTensor) -> bool {
        self.0
            .get(node.operation as usize)
            .is_some_and(|known| *known.get_or_init(|| NAMES.contains(&cpu.name_of(node))))
    }
}
