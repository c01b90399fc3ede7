//! Attention against the scalar reference, and against itself in other batches and with the cells in another order.

mod common;

use bytemuck::cast_slice;
use common::{bits, on_each_set, seeded};
use foretoken_kernels::reference::{self, is_close, random_numbers};
use foretoken_kernels::{Attention, Format, Product, Scoring, Softmax, Tensor};
use half::f16;
use half::slice::HalfFloatSliceExt;
use proptest::prelude::*;

/// The cache of each stream has a row for each cell, with all groups in it, as llama.cpp lays it out.
#[derive(Clone, Debug)]
struct Case {
    formats: [Format; 2],
    sizes: [usize; 2],
    cells: usize,
    tokens: usize,
    groups: usize,
    heads: usize,
    streams: usize,
    /// Which of a mask, a soft cap, ALiBi and sinks it has.
    extras: [bool; 4],
    seed: u64,
}

struct Data {
    queries: Vec<u8>,
    caches: [Vec<u8>; 2],
    mask: Vec<f16>,
    sinks: Vec<f32>,
}

fn cases() -> impl Strategy<Value = Case> {
    let format = prop::sample::select(&[Format::F16, Format::F16, Format::Q8_0, Format::F32, Format::Bf16]);
    let cache = (format, 1..140usize).prop_map(|(format, size)| (format, size.next_multiple_of(format.block().length)));
    let counts = (1..200usize, prop_oneof![1..10usize, 20..40usize], 1..4usize, 1..5usize, 1..3usize);
    let extras = (prop::bool::weighted(0.9), any::<[bool; 3]>());
    (cache.clone(), cache, counts, extras, any::<u64>()).prop_map(
        |(keys, values, (cells, tokens, groups, sharing, streams), (mask, [a, b, c]), seed)| Case {
            formats: [keys.0, values.0],
            sizes: [keys.1, values.1],
            cells,
            tokens,
            groups,
            heads: groups * sharing,
            streams,
            extras: [mask, a, b, c],
            seed,
        },
    )
}

impl Case {
    /// Each token sees a window of cells, which may be empty, with some bias.
    fn data(&self) -> Data {
        let rng = &mut fastrand::Rng::with_seed(self.seed);
        let mut mask = Vec::new();
        for _ in 0..self.tokens * self.streams {
            let start = rng.usize(..self.cells);
            let window = start..rng.usize(start..=self.cells);
            let entry = |cell| if window.contains(&cell) { -rng.f32() } else { f32::NEG_INFINITY };
            mask.extend((0..self.cells).map(entry).map(f16::from_f32));
        }
        let rows = self.groups * self.cells * self.streams;
        Data {
            queries: random_numbers(Format::F32, self.sizes[0] * self.tokens * self.heads * self.streams, rng),
            caches: [0, 1].map(|which| random_numbers(self.formats[which], self.sizes[which] * rows, rng)),
            mask,
            sinks: (0..self.heads).map(|_| 4.0 * rng.f32()).collect(),
        }
    }

    /// The queries, keys, values and scoring for `count` tokens from `first` on.
    fn parts<'a>(&self, data: &'a Data, first: usize, count: usize) -> ([Tensor<'a>; 3], Scoring<'a>) {
        let &Self { cells, tokens, groups, heads, streams, extras, .. } = self;
        let view = |format: Format, bytes, shape: [usize; 4], rows: usize| {
            let row = format.row_bytes(shape[0]).expect("whole blocks");
            Tensor::new(format, bytes, shape, [row * shape[2], row, row * shape[2] * rows]).expect("a tensor")
        };
        let queries = &data.queries[4 * first * heads * self.sizes[0]..];
        let queries = view(Format::F32, queries, [self.sizes[0], count, heads, streams], tokens);
        let cache =
            |at: usize| view(self.formats[at], &data.caches[at], [self.sizes[at], cells, groups, streams], cells);
        let mask = cast_slice(data.mask[first * cells..].reinterpret_cast());
        let scoring = Scoring {
            scale: 0.7,
            mask: extras[0].then(|| view(Format::F16, mask, [cells, count, 1, streams], tokens)),
            soft_cap: if extras[1] { 3.0 } else { 0.0 },
            max_bias: if extras[2] { 8.0 } else { 0.0 },
            sinks: extras[3].then_some(&data.sinks),
        };
        ([queries, cache(0), cache(1)], scoring)
    }

    fn compute(&self, data: &Data, first: usize, count: usize, threads: usize) -> Vec<Vec<f32>> {
        let ([queries, keys, values], scoring) = self.parts(data, first, count);
        on_each_set(threads, &Attention::new(queries, keys, values, scoring).expect("attention"))
    }
}

/// Puts the parts of each row of `order.len()` equal parts into that order.
fn reorder<T: Copy>(items: &[T], part: usize, order: &[usize]) -> Vec<T> {
    let rows = items.chunks(part * order.len());
    rows.flat_map(|row| order.iter().flat_map(move |&at| &row[at * part..][..part])).copied().collect()
}

fn shuffled(count: usize, seed: u64) -> Vec<usize> {
    let mut order: Vec<usize> = (0..count).collect();
    fastrand::Rng::with_seed(seed).shuffle(&mut order);
    order
}

proptest! {
    #![proptest_config(seeded(120))]

    #[test]
    fn attention_is_the_scalar_one(case in cases(), threads in 1..6usize) {
        let data = case.data();
        let ([queries, keys, values], scoring) = case.parts(&data, 0, case.tokens);
        let expected = reference::attention(&queries, &keys, &values, &scoring);
        for result in case.compute(&data, 0, case.tokens, threads) {
            prop_assert!(is_close(&result, &expected, 1e-5));
        }
    }

    #[test]
    fn a_token_gives_the_same_bits_in_any_batch_on_any_threads(case in cases(), threads in 1..6usize) {
        let (data, token, length) = (case.data(), case.seed as usize % case.tokens, case.sizes[1] * case.heads);
        let together = case.compute(&data, 0, case.tokens, threads);
        for (alone, together) in case.compute(&data, token, 1, 1).iter().zip(&together) {
            for (stream, alone) in alone.chunks(length).enumerate() {
                prop_assert_eq!(bits(alone), bits(&together[(stream * case.tokens + token) * length..][..length]));
            }
        }
    }

    #[test]
    fn the_order_of_the_cells_changes_no_bit(case in cases()) {
        let (data, order) = (case.data(), shuffled(case.cells, case.seed));
        let caches = data.caches.each_ref().map(|cache| reorder(cache, cache.len() / case.cells / case.streams, &order));
        let moved = Data { caches, mask: reorder(&data.mask, 1, &order), ..case.data() };
        for (a, b) in case.compute(&data, 0, case.tokens, 2).iter().zip(case.compute(&moved, 0, case.tokens, 2)) {
            prop_assert_eq!(bits(a), bits(&b));
        }
    }

    #[test]
    fn what_a_hidden_cell_holds_changes_no_bit(case in cases()) {
        let case = Case { extras: [true, case.extras[1], case.extras[2], case.extras[3]], ..case };
        let (mut data, cell) = (case.data(), case.seed as usize % case.cells);
        data.mask.iter_mut().skip(cell).step_by(case.cells).for_each(|entry| *entry = f16::NEG_INFINITY);
        let clean = case.compute(&data, 0, case.tokens, 1);
        for cache in &mut data.caches {
            let row = cache.len() / case.cells / case.streams;
            // These bytes are NaN in every format.
            cache[cell * row..][..row].fill(0xff);
        }
        for (a, b) in clean.iter().zip(case.compute(&data, 0, case.tokens, 1)) {
            prop_assert_eq!(bits(a), bits(&b));
        }
    }

    #[test]
    fn a_key_that_is_not_a_number_shows_in_the_result(case in cases()) {
        let case = Case { extras: [false, case.extras[1], false, case.extras[3]], ..case };
        let mut data = case.data();
        data.caches[0][..case.formats[0].block().bytes].fill(0xff);
        prop_assert!(case.compute(&data, 0, 1, 1).iter().all(|result| result[0].is_nan()));
    }

    #[test]
    fn the_softmax_alone_is_the_scalar_one_in_any_order(case in cases(), threads in 1..4usize) {
        let (data, order) = (case.data(), shuffled(case.cells, case.seed));
        let shape @ [cells, tokens, heads, _] = [case.cells, case.tokens, case.heads, case.streams];
        let rng = &mut fastrand::Rng::with_seed(case.seed);
        let products: Vec<f32> = (0..shape.iter().product()).map(|_| 60.0 * (rng.f32() - 0.5)).collect();
        let compute = |products: &[f32], data: &Data| {
            on_each_set(threads, &Softmax::new(Some(products), shape, case.parts(data, 0, tokens).1).expect("a softmax"))
        };

        let of_row = |(number, row): (usize, &[f32])| {
            let (row, index): (Vec<f64>, _) =
                (row.iter().map(|&it| it.into()).collect(), [number % tokens, number / tokens % heads, number / tokens / heads]);
            reference::softmax(&row, &case.parts(&data, 0, tokens).1, index, heads)
        };
        let expected: Vec<f64> = products.chunks(cells).enumerate().flat_map(of_row).collect();
        let moved = compute(&reorder(&products, 1, &order), &Data { mask: reorder(&data.mask, 1, &order), ..case.data() });
        for (result, moved) in compute(&products, &data).iter().zip(moved) {
            prop_assert!(is_close(result, &expected, 1e-5));
            prop_assert_eq!(reorder(bits(result), 1, &order), bits(&moved));
        }
    }

    /// Probabilities and values with few bits are the ones whose products fall halfway between two sums.
    #[test]
    fn an_orderless_product_gives_the_same_bits_in_any_order(cells in 1..400usize, seed: u64) {
        let (rng, order) = (&mut fastrand::Rng::with_seed(seed), shuffled(cells, seed));
        let values: Vec<f32> = (0..cells * 5).map(|_| f32::from(rng.i8(-3..4)) * 2f32.powi(-rng.i32(12..20))).collect();
        let probabilities: Vec<f32> = (0..cells * 3).map(|_| 2f32.powi(-rng.i32(12..20))).collect();
        let compute = |values: &[f32], probabilities: &[f32]| {
            let [values, probabilities] = [(values, 5), (probabilities, 3)]
                .map(|(numbers, rows)| Tensor::packed(Format::F32, cast_slice(numbers), [cells, rows, 1, 1]).expect("a tensor"));
            on_each_set(1, &Product::orderless(values, probabilities).expect("a product")).concat()
        };
        let moved = compute(&reorder(&values, 1, &order), &reorder(&probabilities, 1, &order));
        prop_assert_eq!(compute(&values, &probabilities), moved);
    }
}
