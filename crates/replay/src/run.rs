//! What came of one replayed answer.

use foretoken_core::{Draft, Token};

pub struct Run {
    /// When each token of the answer came, in seconds after the first.
    pub times: Vec<f64>,
    /// The length of each round's draft.
    pub drafts: Vec<usize>,
    /// Its tokens, each with its estimated chance.
    pub(crate) chains: Vec<Vec<(Token, f64)>>,
    /// How often the target's batches and the draft model's changed their shape, after the prompt.
    pub changes: [usize; 2],
    /// The seconds per token of plain decoding.
    plain: f64,
    /// The seconds that the target and the draft model took for the prompt.
    prefill: f64,
    delay: f64,
}

impl Run {
    pub(crate) fn new(plain: f64, prefill: f64, delay: f64) -> Self {
        Self { times: vec![0.0], drafts: Vec::new(), chains: Vec::new(), changes: [0; 2], plain, prefill, delay }
    }

    pub(crate) fn record(&mut self, draft: &Draft, gained: usize, time: f64) {
        self.drafts.push(draft.candidates.len());
        self.chains.push(draft.candidates.iter().map(|it| (it.token, it.probability)).collect());
        self.times.extend(std::iter::repeat_n(time, gained));
    }

    pub fn drafted(&self) -> usize {
        self.drafts.iter().sum()
    }

    pub fn accepted(&self) -> usize {
        self.times.len() - 1 - self.drafts.len()
    }

    /// Tokens per second after the first token, over plain decoding's.
    pub fn speed_up(&self) -> f64 {
        self.speed_up_after(0)
    }

    /// The same, for the tokens after this one.
    pub fn speed_up_after(&self, index: usize) -> f64 {
        let last = self.times.len() - 1;
        (last - index) as f64 * self.plain / (self.times[last] - self.times[index])
    }

    /// The time of the whole request, over plain decoding's.
    pub fn request_ratio(&self) -> f64 {
        let last = self.times.len() - 1;
        (self.prefill + self.delay + self.times[last]) / (self.prefill + last as f64 * self.plain)
    }

    /// The longest wait for a token after the first, over plain decoding's.
    pub fn longest_pause(&self) -> f64 {
        self.times.windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max) / self.plain
    }
}

/// The mean of ratios, such as speed-ups.
pub fn geometric_mean(values: impl Iterator<Item = f64>) -> f64 {
    let logarithms: Vec<f64> = values.map(f64::ln).collect();
    (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp()
}
