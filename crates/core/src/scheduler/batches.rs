//! How llama.cpp splits a pass when each sequence has its own cache. It reads the weights once for each batch, and a
//! batch holds equally many tokens of sequences with adjacent ids.

/// The sizes of the batches for sequences with these ids and numbers of tokens, in the order of their ids.
///
/// ```
/// use foretoken_core::batches_of;
///
/// assert_eq!(batches_of(vec![(0, 2), (1, 2), (2, 2), (3, 2)]), [8]);
/// assert_eq!(batches_of(vec![(0, 1), (1, 3), (2, 1), (3, 3)]), [4, 2, 2]);
/// assert_eq!(batches_of(vec![(0, 4), (2, 4)]), [4, 4]);
/// ```
pub fn batches_of(mut sequences: Vec<(u32, usize)>) -> Vec<usize> {
    let mut sizes = Vec::new();
    while let Some(adjacent) = sequences.chunk_by_mut(|a, b| a.0 + 1 == b.0).next() {
        let each = adjacent.iter().map(|sequence| sequence.1).min().unwrap_or(0);
        adjacent.iter_mut().for_each(|sequence| sequence.1 -= each);
        sizes.push(each * adjacent.len());
        sequences.retain(|sequence| sequence.1 > 0);
    }
    sizes
}
