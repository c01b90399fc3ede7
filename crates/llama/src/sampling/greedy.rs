//! The token that node-llama-cpp's sampler would choose at temperature 0.
//!
//! That sampler makes a record for each token of the vocabulary and looks each up among the punished ones, which takes
//! 0.75 ms for 151,936 tokens. Only the highest logit and the adjusted ones can win, so only those are looked at here.

use foretoken_core::Token;

use super::candidates::near_top;

pub struct Greedy<'a> {
    /// Each is added to its token's logit, in order, before the penalties.
    pub biases: &'a [(Token, f32)],
    /// A token counts as often as it is in here.
    pub punished: &'a [Token],
    pub repeat: f32,
    pub frequency: f32,
    pub presence: f32,
}

impl Greedy<'_> {
    /// Of equal logits, the lowest id wins. A NaN never wins, unless it is token 0's, which nothing then beats.
    pub fn choose(&self, logits: &[f32]) -> Option<Token> {
        let mut punished = self.punished.to_vec();
        punished.sort_unstable();
        let adjusted: Vec<Token> = self.biases.iter().map(|bias| bias.0).chain(punished.clone()).chain([0]).collect();
        let mut entries = near_top(logits, 0.0, &adjusted);
        let mut adjust = |token: Token, change: &dyn Fn(f32) -> f32| {
            if let Ok(index) = entries.binary_search_by_key(&token, |entry| entry.id as Token) {
                entries[index].logit = change(entries[index].logit);
            }
        };
        self.biases.iter().for_each(|&(token, bias)| adjust(token, &|logit| logit + bias));
        for same in punished.chunk_by(|a, b| a == b) {
            let scaled = |logit: f32| if logit <= 0.0 { logit * self.repeat } else { logit / self.repeat };
            adjust(same[0], &|logit| scaled(logit) - (same.len() as f32 * self.frequency + self.presence));
        }
        let best = entries.into_iter().reduce(|best, entry| if entry.logit > best.logit { entry } else { best });
        best.map(|best| best.id as Token)
    }
}
