//! The tokens that are still in the running for one position.

use foretoken_core::Token;

pub use llama_cpp_sys_2::llama_token_data as TokenData;

use crate::{Error, Result};

/// Logits this far below the highest add less than rounding does to a sum of probabilities.
const NEGLIGIBLE: f32 = 16.0;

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
    pub fn near_top(logits: &[f32], margin: f32) -> Result<Self> {
        Self::above(logits, |highest| highest_of(highest, |&logit| logit) - margin)
    }

    /// At least the `count` likeliest, and as a rule not many more. Like `from_logits`, it refuses any bad logit.
    pub fn likeliest(logits: &[f32], count: usize) -> Result<Self> {
        if !logits.iter().fold(true, |is_valid, &logit| is_valid & (logit < f32::INFINITY)) {
            return Self::from_logits(logits);
        }
        Self::above(logits, |highest| {
            let mut falling = highest.to_vec();
            falling.sort_by(|a, b| b.total_cmp(a));
            falling.get(count - 1).copied().unwrap_or(f32::NEG_INFINITY)
        })
    }

    /// `least` gives the lowest logit to keep, from the highest of each chunk.
    fn above(logits: &[f32], least: impl Fn(&[f32]) -> f32) -> Result<Self> {
        const CHUNK: usize = 256;
        // The first pass notes each chunk's highest, so that the second reads few of them.
        let highest: Vec<f32> = logits.chunks(CHUNK).map(|chunk| highest_of(chunk, |&logit| logit)).collect();
        let (least, mut data) = (least(&highest), Vec::new());
        for (index, chunk) in logits.chunks(CHUNK).enumerate().filter(|&(index, _)| highest[index] >= least) {
            let entries =
                chunk.iter().zip((index * CHUNK) as i32..).map(|(&logit, id)| TokenData { id, logit, p: 0.0 });
            data.extend(entries.filter(|entry| entry.logit >= least));
        }
        Self::new(data, None, false)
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
