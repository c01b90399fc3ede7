//! The tokens that are still in the running for one position.

use foretoken_core::Token;

pub use llama_cpp_sys_2::llama_token_data as TokenData;

use crate::{Error, Result};

/// Logits this far below the highest add less than rounding does to a sum of probabilities.
const NEGLIGIBLE: f32 = 16.0;
const CHUNK: usize = 256;

/// No logit is NaN or +∞, no id is negative, `selected` is an index of `data`, and `sorted` is no lie.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidates {
    data: Vec<TokenData>,
    selected: Option<usize>,
    sorted: bool,
}

impl Candidates {
    /// `sorted` claims falling logits, and is dropped if they are not.
    pub fn new(data: Vec<TokenData>, selected: Option<usize>, sorted: bool) -> Result<Self> {
        let is_bad = |entry: &TokenData| {
            (entry.id < 0) | entry.logit.is_nan() | (entry.logit == f32::INFINITY) | entry.p.is_nan()
        };
        if let Some(TokenData { id, logit, p }) = data.iter().find(|entry| is_bad(entry)) {
            return Err(Error::InvalidCandidates(format!(
                "token {id} has the logit {logit} and the probability {p}; ids must not be negative, and logits must be finite or -Infinity"
            )));
        }
        if let Some(index) = selected.filter(|&index| index >= data.len()) {
            return Err(Error::argument("selected", format!("an index below {}", data.len()), index));
        }
        let sorted = sorted && data.is_sorted_by(|a, b| a.logit >= b.logit);
        Ok(Self { data, selected, sorted })
    }

    /// One candidate per logit, with its index as its id.
    pub fn from_logits(logits: &[f32]) -> Result<Self> {
        let entries = logits.iter().enumerate().map(|(id, &logit)| TokenData { id: id as i32, logit, p: 0.0 });
        Self::new(entries.collect(), None, false)
    }

    /// Only the candidates whose logits are within `margin` of the highest, which is several times faster.
    ///
    /// A bias or a penalty may move the `adjusted` tokens anywhere, so they are all kept, and do not count as the highest.
    pub fn near_top(logits: &[f32], margin: f32, adjusted: &[Token]) -> Result<Self> {
        Self::new(near_top(logits, margin, adjusted), None, false)
    }

    /// At least the `count` likeliest, and as a rule not many more. Like `from_logits`, it refuses any bad logit.
    pub fn likeliest(logits: &[f32], count: usize) -> Result<Self> {
        if !logits.iter().fold(true, |is_valid, &logit| is_valid & (logit < f32::INFINITY)) {
            return Self::from_logits(logits);
        }
        let highest = highest_by_chunk(logits);
        let mut falling = highest.clone();
        falling.sort_by(|a, b| b.total_cmp(a));
        Self::new(above(logits, &highest, falling.get(count - 1).copied().unwrap_or(f32::NEG_INFINITY)), None, false)
    }

    /// Ids with their logits.
    pub fn from_pairs(pairs: impl Iterator<Item = (Token, f32)>) -> Result<Self> {
        Self::new(pairs.map(|(id, logit)| TokenData { id: id as i32, logit, p: 0.0 }).collect(), None, false)
    }

    pub fn pairs(&self) -> impl Iterator<Item = (Token, f32)> {
        self.data.iter().map(|entry| (entry.id as Token, entry.logit))
    }

    /// The likeliest token and its probability.
    pub fn top(&self) -> Option<(Token, f64)> {
        self.best().map(|best| (best.id as Token, (f64::from(best.logit) - self.log_total()).exp()))
    }

    pub fn data(&self) -> &[TokenData] {
        &self.data
    }

    pub fn into_data(self) -> Vec<TokenData> {
        self.data
    }

    pub fn selected(&self) -> Option<usize> {
        self.selected
    }

    pub fn is_sorted(&self) -> bool {
        self.sorted
    }

    pub fn selected_token(&self) -> Option<Token> {
        self.selected.map(|index| self.data[index].id as Token)
    }

    /// The first candidate with the highest logit, if any is possible.
    pub(super) fn best(&self) -> Option<&TokenData> {
        let highest = self.highest_logit();
        self.data.iter().find(|entry| entry.logit == highest && highest.is_finite())
    }

    /// The logarithm of the sum of e^logit: a candidate's probability is e^(logit - this).
    ///
    /// llama.cpp's softmax is private to its stages and takes an exponential of every logit, which is
    /// most of the cost of a sample.
    pub(super) fn log_total(&self) -> f64 {
        let highest = self.highest_logit();
        let gaps = self.data.iter().map(|entry| entry.logit - highest).filter(|&gap| gap > -NEGLIGIBLE);
        f64::from(highest) + gaps.map(|gap| f64::from(gap.exp())).sum::<f64>().ln()
    }

    pub(super) fn highest_logit(&self) -> f32 {
        highest_of(&self.data, |entry| entry.logit)
    }

    pub(super) fn retain(&mut self, keep: impl FnMut(&TokenData) -> bool) {
        let selected = self.selected_token();
        self.data.retain(keep);
        self.select(selected);
    }

    /// Gives -∞ to each token for which `is_forbidden` says so.
    pub(super) fn rule_out(&mut self, mut is_forbidden: impl FnMut(Token) -> Result<bool>) -> Result<()> {
        for entry in self.data.iter_mut().filter(|entry| entry.logit.is_finite()) {
            if is_forbidden(entry.id as Token)? {
                entry.logit = f32::NEG_INFINITY;
            }
        }
        self.sorted &= self.data.is_sorted_by(|a, b| a.logit >= b.logit);
        self.select(self.selected_token());
        Ok(())
    }

    /// Selects this token if it is among the candidates and possible, and nothing otherwise.
    pub(super) fn select(&mut self, token: Option<Token>) {
        let position = |token| self.data.iter().position(|entry| entry.id as Token == token && entry.logit.is_finite());
        self.selected = token.and_then(position);
    }

    pub(super) fn check_possible(&self) -> Result<()> {
        if self.data.is_empty() {
            Err(Error::InvalidCandidates("the array is empty".into()))
        } else if self.data.iter().all(|entry| entry.logit == f32::NEG_INFINITY) {
            Err(Error::InvalidCandidates("every logit is -Infinity".into()))
        } else {
            Ok(())
        }
    }
}

/// The entries for [`Candidates::near_top`], in the order of their ids. They are not checked.
pub(super) fn near_top(logits: &[f32], margin: f32, adjusted: &[Token]) -> Vec<TokenData> {
    let mut adjusted: Vec<usize> = adjusted.iter().map(|&it| it as usize).filter(|&it| it < logits.len()).collect();
    adjusted.sort_unstable();
    let mut highest = highest_by_chunk(logits);
    for in_chunk in adjusted.chunk_by(|a, b| a / CHUNK == b / CHUNK) {
        let (index, mut copy) = (in_chunk[0] / CHUNK, [f32::NEG_INFINITY; CHUNK]);
        copy.iter_mut().zip(&logits[index * CHUNK..]).for_each(|(copy, &logit)| *copy = logit);
        in_chunk.iter().for_each(|id| copy[id % CHUNK] = f32::NEG_INFINITY);
        highest[index] = highest_of(&copy, |&logit| logit);
    }
    let mut data = above(logits, &highest, highest_of(&highest, |&logit| logit) - margin);
    data.extend(adjusted.into_iter().map(|id| TokenData { id: id as i32, logit: logits[id], p: 0.0 }));
    data.sort_by_key(|entry| entry.id);
    data.dedup_by_key(|entry| entry.id);
    data
}

/// A first pass notes each chunk's highest logit, so that the second reads few of them.
fn highest_by_chunk(logits: &[f32]) -> Vec<f32> {
    logits.chunks(CHUNK).map(|chunk| highest_of(chunk, |&logit| logit)).collect()
}

fn above(logits: &[f32], highest: &[f32], least: f32) -> Vec<TokenData> {
    let mut data = Vec::new();
    for (index, chunk) in logits.chunks(CHUNK).enumerate().filter(|&(index, _)| highest[index] >= least) {
        let entries = chunk.iter().zip((index * CHUNK) as i32..).map(|(&logit, id)| TokenData { id, logit, p: 0.0 });
        data.extend(entries.filter(|entry| entry.logit >= least));
    }
    data
}

fn highest_of<T>(items: &[T], logit_of: impl Fn(&T) -> f32) -> f32 {
    // Several running maxima, so that each comparison need not wait for the one before.
    let (mut highest, (chunks, rest)) = ([f32::NEG_INFINITY; 16], items.as_chunks::<16>());
    for chunk in chunks {
        for (highest, logit) in highest.iter_mut().zip(chunk.iter().map(&logit_of)) {
            *highest = if logit > *highest { logit } else { *highest };
        }
    }
    highest.into_iter().chain(rest.iter().map(logit_of)).fold(f32::NEG_INFINITY, f32::max)
}
