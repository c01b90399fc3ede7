//! Finds the latest places at which the end of some bytes has occurred, by hash chains as a compressor does.
//!
//! A look-up visits a fixed number of places whatever the size. Memory is 13 bytes for each byte, and a table.

use std::collections::VecDeque;
use std::hash::Hasher;

use rustc_hash::FxHasher;

/// Stands between unrelated texts. It is in no UTF-8.
pub const SEPARATOR: u8 = 0xff;
/// Matches are measured up to this length.
pub const LONGEST_MATCH: usize = 96;

/// Each place is filed under its last bytes, once for each of these lengths.
const KEY_LENGTHS: [usize; 3] = [14, 5, 2];
/// The places that a look-up visits under each key.
const VISITS: usize = 32;
/// Beside a match of this length, those under shorter keys do not matter.
const DECISIVE_MATCH: usize = 24;
/// Places are numbered on from here, so that the 0 of an empty table is none of them.
const FIRST_PLACE: u32 = 1 << 30;

/// The text before `end` matches for `length` bytes if all digits count as one, and for `exact` bytes otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Occurrence {
    pub end: usize,
    pub length: usize,
    pub exact: usize,
}

pub struct TextIndex {
    /// Dropped bytes stay at its start until they are worth moving the rest for.
    bytes: Vec<u8>,
    /// For each byte that counts, the place before it with the same hash of each key.
    earlier: VecDeque<[u32; KEY_LENGTHS.len()]>,
    /// The latest place for each hash. The tables grow with the text, so that a small index takes little memory.
    latest: [Vec<u32>; KEY_LENGTHS.len()],
    /// The number of the place after the last byte. It wraps around, which is harmless: every match is compared.
    end: u32,
    capacity: usize,
}

impl TextIndex {
    /// It keeps the last `capacity` bytes, which must be fewer than 2³⁰.
    pub fn new(capacity: usize) -> Self {
        Self { bytes: Vec::new(), earlier: VecDeque::new(), latest: Default::default(), end: FIRST_PLACE, capacity }
    }

    pub fn text(&self) -> &[u8] {
        &self.bytes[self.bytes.len() - self.earlier.len()..]
    }

    pub fn append(&mut self, text: &[u8]) {
        let text = &text[text.len().saturating_sub(self.capacity)..];
        let (length, most_slots) = (self.earlier.len() + text.len(), (self.capacity / 2).next_power_of_two());
        if self.latest[0].len() < length.min(most_slots) {
            let (old, slots) = (self.text().to_vec(), (4 * length).next_power_of_two().min(most_slots));
            *self = Self { latest: KEY_LENGTHS.map(|_| vec![0; slots]), ..Self::new(self.capacity) };
            self.file(&old);
        }
        self.file(text);
    }

    fn file(&mut self, text: &[u8]) {
        for &byte in text {
            if self.earlier.len() == self.capacity {
                self.earlier.pop_front();
            }
            self.bytes.push(byte);
            self.end = self.end.wrapping_add(1);
            let earlier = std::array::from_fn(|key| {
                let slot = self.slot(key, &self.bytes);
                std::mem::replace(&mut self.latest[key][slot], self.end)
            });
            self.earlier.push_back(earlier);
        }
        let dropped = self.bytes.len() - self.earlier.len();
        if dropped > self.capacity / 4 {
            self.bytes.drain(..dropped);
        }
    }

    /// Places that match the end of `tail` for two bytes or more. Under each key, the latest come first.
    pub fn find(&self, tail: &[u8]) -> Vec<Occurrence> {
        let (text, mut found) = (self.text(), Vec::<Occurrence>::new());
        if text.is_empty() {
            return found;
        }
        for (key, &needed) in KEY_LENGTHS.iter().enumerate().filter(|&(_, &needed)| needed <= tail.len()) {
            let mut place = self.latest[key][self.slot(key, tail)];
            for _ in 0..VISITS {
                let age = self.end.wrapping_sub(place) as usize;
                let Some(end) = text.len().checked_sub(age).filter(|&end| end > 0) else { break };
                let pairs = text[..end].iter().rev().zip(tail.iter().rev()).take(LONGEST_MATCH);
                let length = pairs.clone().take_while(|&(&a, &b)| folded(a) == folded(b)).count();
                let occurrence = Occurrence { end, length, exact: pairs.take_while(|(a, b)| a == b).count() };
                if occurrence.length >= needed && !found.contains(&occurrence) {
                    found.push(occurrence);
                }
                place = self.earlier[end - 1][key];
            }
            if found.iter().any(|occurrence| occurrence.length >= DECISIVE_MATCH) {
                break;
            }
        }
        found
    }

    fn slot(&self, key: usize, text: &[u8]) -> usize {
        let mut hasher = FxHasher::default();
        text.iter().rev().take(KEY_LENGTHS[key]).for_each(|&byte| hasher.write_u8(folded(byte)));
        hasher.finish() as usize & (self.latest[key].len() - 1)
    }
}

fn folded(byte: u8) -> u8 {
    if byte.is_ascii_digit() { b'0' } else { byte }
}
