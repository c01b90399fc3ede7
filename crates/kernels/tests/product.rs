//! Products against the scalar reference, and against themselves in other batches.

mod common;

use std::sync::LazyLock;

use bytemuck::cast_slice;
use common::{bits, on_each_set, seeded};
use foretoken_kernels::reference::{self, is_close, random_codebook, random_inputs, random_numbers};
use foretoken_kernels::{Codebook, Format, Product, Tensor};
use proptest::prelude::*;

/// A format with columns and rows that it can hold, most of them no multiple of a tile, a panel or a vector.
fn matrices() -> impl Strategy<Value = (Format, usize, usize)> {
    (prop::sample::select(Format::WEIGHTS), 1..600usize, 1..80usize).prop_map(|(format, columns, rows)| {
        (format, columns.next_multiple_of(format.block().length), rows.next_multiple_of(format.block().rows))
    })
}

fn tensor(format: Format, bytes: &[u8], shape: [usize; 4]) -> Tensor<'_> {
    Tensor::packed(format, bytes, shape).expect("a tensor").with_codebook(codebook(format))
}

fn codebook(format: Format) -> &'static Codebook {
    static ALL: LazyLock<Vec<Codebook>> = LazyLock::new(|| {
        Format::WEIGHTS.iter().map(|&format| random_codebook(format, &mut fastrand::Rng::with_seed(0))).collect()
    });
    &ALL[Format::WEIGHTS.iter().position(|&it| it == format).expect("a format for weights")]
}

fn floats(numbers: &[f32], shape: [usize; 4]) -> Tensor<'_> {
    tensor(Format::F32, cast_slice(numbers), shape)
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn a_product_is_the_scalar_one(
        (format, columns, rows) in matrices(),
        (tokens, planes, sharing, gap) in (1..12usize, 1..3usize, 1..3usize, 0..3usize),
        (threads, seed) in (1..5usize, any::<u64>()),
    ) {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let spacing = if format.block().rows == 1 { 1 + gap } else { 1 };
        let bytes = random_numbers(format, columns * spacing * rows * planes * 2, rng);
        let stride = spacing * format.row_bytes(columns).expect("whole blocks");
        let strides = [stride, stride * rows, stride * rows * planes];
        let weights = Tensor::new(format, &bytes, [columns, rows, planes, 2], strides).expect("a tensor").with_codebook(codebook(format));
        let numbers = random_inputs(columns * tokens * planes * sharing * 2, rng);
        let inputs = floats(&numbers, [columns, tokens, planes * sharing, 2]);

        let expected = reference::product(&weights, &inputs);
        let products = [Product::new(weights, inputs), Product::orderless(weights, inputs)];
        prop_assert_eq!(products[1].is_some(), format.block().length == 1);
        for product in products.iter().flatten() {
            for result in on_each_set(threads, product) {
                prop_assert!(is_close(&result, &expected, 1e-5));
            }
        }
    }

    #[test]
    fn a_token_gives_the_same_bits_in_any_batch_on_any_threads(
        (format, columns, rows) in matrices(),
        tokens in prop_oneof![2..20usize, 90..210usize],
        (threads, seed) in (1..5usize, any::<u64>()),
    ) {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let bytes = random_numbers(format, columns * rows, rng);
        let weights = tensor(format, &bytes, [columns, rows, 1, 1]);
        let numbers: Vec<f32> = (0..columns * tokens).map(|_| (rng.f32() - 0.5).powi(3)).collect();
        let product = |numbers, count| Product::new(weights, floats(numbers, [columns, count, 1, 1])).expect("a product");

        let together = on_each_set(threads, &product(&numbers, tokens));
        for token in [rng.usize(..tokens), tokens - 1] {
            for (alone, together) in on_each_set(1, &product(&numbers[token * columns..], 1)).iter().zip(&together) {
                prop_assert_eq!(bits(alone), bits(&together[token * rows..][..rows]));
            }
        }
    }

    #[test]
    fn each_slot_gets_the_product_with_its_expert(
        (format, columns, rows) in matrices(),
        (experts, slots, tokens, has_own_inputs) in (1..6usize, 1..4usize, 1..9usize, any::<bool>()),
        (threads, seed) in (1..5usize, any::<u64>()),
    ) {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let bytes = random_numbers(format, columns * rows * experts, rng);
        let per_token = if has_own_inputs { slots } else { 1 };
        let numbers = random_inputs(columns * per_token * tokens, rng);
        let choices: Vec<i32> = (0..slots * tokens).map(|_| rng.i32(-1..experts as i32)).collect();
        let product = Product::of_experts(
            tensor(format, &bytes, [columns, rows, experts, 1]),
            floats(&numbers, [columns, per_token, tokens, 1]),
            floats(cast_slice(&choices), [slots, tokens, 1, 1]),
        );

        let of_slot = |(slot, &choice): (usize, &i32)| match usize::try_from(choice) {
            Ok(expert) => reference::product(
                &tensor(format, &bytes[expert * bytes.len() / experts..], [columns, rows, 1, 1]),
                &floats(&numbers[slot * per_token / slots * columns..], [columns, 1, 1, 1]),
            ),
            Err(_) => vec![0.0; rows],
        };
        let expected: Vec<f64> = choices.iter().enumerate().flat_map(of_slot).collect();
        for result in on_each_set(threads, &product.expect("a product")) {
            prop_assert!(is_close(&result, &expected, 1e-5));
        }
    }
}

#[test]
fn the_largest_weights_and_inputs_overflow_nothing() {
    for format in Format::WEIGHTS.iter().copied().filter(|format| format.block().length > 1) {
        // As F16 scales, the first two bytes are tiny, and the last is large.
        for (byte, input) in [0x80, 0x08, 0x77].into_iter().flat_map(|byte| [(byte, 1.0), (byte, -1.0)]) {
            let (bytes, numbers) = (vec![byte; 8 * 272], [input * 1e6; 256]);
            let (weights, inputs) = (tensor(format, &bytes, [256, 8, 1, 1]), floats(&numbers, [256, 1, 1, 1]));
            for result in on_each_set(1, &Product::new(weights, inputs).expect("a product")) {
                assert!(is_close(&result, &reference::product(&weights, &inputs), 1e-5), "{format:?} {byte}");
            }
        }
    }
}

#[test]
fn a_codebook_is_read_out_of_a_decoder_that_fits_the_format() {
    let rng = &mut fastrand::Rng::with_seed(1);
    for format in Format::WEIGHTS.iter().copied().filter(|format| format.codebook_entries() > 0) {
        let decode = |block: &[u8]| reference::row(&tensor(format, block, [256, 1, 1, 1]), [0; 3]);
        let learned = reference::learn(format, decode).expect("a codebook");
        let bytes = random_numbers(format, 1 << 16, rng);
        let weights = tensor(format, &bytes, [1 << 16, 1, 1, 1]);
        assert_eq!(reference::row(&weights.with_codebook(&learned), [0; 3]), reference::row(&weights, [0; 3]));
        assert!(reference::learn(format, |block| decode(block).iter().map(|it| 0.99 * it).collect()).is_none());
    }
}

#[test]
fn tensors_that_do_not_fit_are_refused() {
    let numbers = [0.0f32; 256];
    let bytes: &[u8] = cast_slice(&numbers);
    assert!(Tensor::packed(Format::F32, bytes, [257, 1, 1, 1]).is_none());
    assert!(Tensor::packed(Format::F32, &bytes[1..], [4, 1, 1, 1]).is_none());
    assert!(Tensor::packed(Format::F32, bytes, [4, 0, 1, 1]).is_none());
    assert!(Tensor::packed(Format::Q8_0, bytes, [33, 1, 1, 1]).is_none());
    assert!(Tensor::packed(Format::Q4_0_8x8, bytes, [32, 7, 1, 1]).is_none());
    assert!(Tensor::new(Format::F16, bytes, [4, 3, 1, 1], [usize::MAX, 0, 0]).is_none());
    assert!(Product::new(floats(&numbers, [4, 2, 1, 1]), floats(&numbers, [5, 2, 1, 1])).is_none());
    assert!(Product::new(floats(&numbers, [4, 2, 2, 1]), floats(&numbers, [4, 2, 3, 1])).is_none());
}
