//! Attention: whole, or the softmax alone for a caller that does the two products apart.
//!
//! A query's result depends only on the keys and values that it may see, not on the cells that hold them: a
//! score belongs to one cell, a maximum has no order, and the sums are those of [`crate::sum`].

mod math;
mod softmax;
mod task;

use std::ops::Range;

pub use softmax::{Scoring, Softmax};
use task::Task;

use crate::prefetch::Workload;
use crate::{Format, Member, Operation, Shared, Tensor};

/// The most queries of a task. Their scores for all cells are kept at once.
const MOST_QUERIES: usize = 64;

pub struct Attention<'a> {
    queries: Tensor<'a>,
    keys: Tensor<'a>,
    values: Tensor<'a>,
    scoring: Scoring<'a>,
}

impl<'a> Attention<'a> {
    /// `F32` queries of `[size, tokens, heads, streams]`, with keys and values of `[size, cells, groups, streams]`,
    /// give `[size of a value, heads, tokens, streams]`. Neighbouring heads share a group. `None` if the tensors do
    /// not fit that.
    pub fn new(queries: Tensor<'a>, keys: Tensor<'a>, values: Tensor<'a>, scoring: Scoring<'a>) -> Option<Self> {
        let (q, k) = (queries.shape, keys.shape);
        let are_known = queries.format == Format::F32 && keys.format.is_for_caches() && values.format.is_for_caches();
        let fits =
            q[0] == k[0] && k[1..] == values.shape[1..] && q[2].is_multiple_of(k[2]) && [1, q[3]].contains(&k[3]);
        (are_known && fits && scoring.fits([k[1], q[1], q[2]])).then_some(Self { queries, keys, values, scoring })
    }

    /// The heads of a group.
    fn group_size(&self) -> usize {
        self.queries.shape[2] / self.keys.shape[2]
    }
}

impl Operation for Attention<'_> {
    fn output_length(&self) -> usize {
        self.values.shape[0] * self.queries.row_count()
    }

    /// A task takes all queries of its groups if it can, so that the cache is read once, and as many groups as it
    /// can, because they are neighbours in memory. It takes less only to leave no thread idle.
    fn run(&self, member: &Member, output: &Shared<f32>) {
        let ([_, tokens, _, streams], groups) = (self.queries.shape, self.keys.shape[2]);
        let queries = tokens * self.group_size();
        let threads = member.count.div_ceil(streams);
        let group_parts = groups.div_ceil((MOST_QUERIES / queries).max(1)).next_multiple_of(threads).min(groups);
        let query_parts = queries.div_ceil(MOST_QUERIES).max(threads / group_parts).min(queries);
        let part = |count: usize, parts: usize, index: usize| -> Range<usize> {
            count * index / parts..count * (index + 1) / parts
        };

        let row_bytes = self.keys.format.row_bytes(self.keys.shape[0]).unwrap_or_default();
        let attempt =
            member.attempt(Workload { weights: None, tokens, bytes: self.keys.row_count() * row_bytes, row_bytes });
        let scratch = &mut *member.scratch();
        for task in member.tasks(streams * group_parts * query_parts) {
            member.instructions().run(Task {
                attention: self,
                stream: task / query_parts / group_parts,
                groups: part(groups, group_parts, task / query_parts % group_parts),
                queries: part(queries, query_parts, task % query_parts),
                hint: attempt.hint,
                scratch,
                output,
            });
        }
    }
}
