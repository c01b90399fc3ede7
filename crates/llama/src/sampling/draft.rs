//! Turns a draft model's logits into guesses.
//!
//! Options become two chains, in node-llama-cpp's order: bias and penalties, which are built anew for each
//! position, then truncation, temperature and the choice. A user's chain replaces both. The second chain
//! has a memory, so it is saved at each position, and a refuted draft goes back to the last save that holds.

use foretoken_core::{Evaluation, Guess, Token, common_prefix};

use super::{Candidates, Chain, StageSpec};
use crate::{Error, Result};

/// How many of the likeliest candidates the target's grammar is asked about.
const GRAMMAR_CANDIDATES: i32 = 24;

/// The options of one generation, as they stand in one round.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub temperature: f32,
    pub top_k: i32,
    pub top_p: f32,
    pub min_p: f32,
    /// With a seed the token is drawn; without, it is the likeliest.
    pub seed: Option<u32>,
    pub biases: Vec<(Token, f32)>,
    pub penalty: Option<Penalty>,
    /// Whether the target is bound by a grammar.
    pub has_grammar: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Penalty {
    pub tokens: Vec<Token>,
    /// Whether `tokens` follows the answer, so that drafted tokens will be among them.
    pub follows_answer: bool,
    pub last_tokens: u32,
    pub repeat: f32,
    pub frequency: f32,
    pub presence: f32,
}

/// What only JavaScript can answer.
pub trait Outside {
    /// Those of `tokens` that the target's grammar allows after `drafted`.
    fn allowed(&self, drafted: &[Token], tokens: Vec<Token>) -> Result<Vec<Token>>;
    /// Applies the user's custom stage at `index`, for the position after `answer`.
    fn custom(&self, index: usize, answer: &[Token], candidates: Candidates) -> Result<Candidates>;
}

/// Serves one answer.
#[derive(Default)]
pub struct DraftSampler {
    settings: Settings,
    users_chain: Option<Chain>,
    /// The chain just after it sampled each of these positions of `answer`, in order.
    saves: Vec<(usize, Chain)>,
    answer: Vec<Token>,
}

impl DraftSampler {
    pub fn new(users_chain: Option<Chain>) -> Self {
        Self { users_chain, ..Self::default() }
    }

    pub fn configure(&mut self, settings: Settings) {
        let second_chain = |it: &Settings| (it.temperature, it.top_k, it.top_p, it.min_p, it.seed);
        if self.users_chain.is_none() && second_chain(&settings) != second_chain(&self.settings) {
            self.saves.clear();
        }
        self.settings = settings;
    }

    /// Whether any token far below the top can matter to it.
    pub fn needs_all_logits(&self) -> bool {
        let Settings { temperature, seed, has_grammar, .. } = self.settings;
        self.users_chain.is_some() || seed.is_some() || temperature > 1.5 || has_grammar
    }

    /// The tokens whose logits it may change in this job.
    pub fn adjusted(&self, job: &Evaluation) -> Vec<Token> {
        let Settings { biases, penalty, .. } = &self.settings;
        let punished = penalty.iter().flat_map(|penalty| penalty.tokens.iter().chain(&job.answer[job.settled..]));
        biases.iter().map(|bias| bias.0).chain(punished.copied()).collect()
    }

    /// A guess for each row of a job, up to the first position at which no token is possible.
    pub fn guess(&mut self, job: &Evaluation, rows: Vec<Candidates>, outside: &dyn Outside) -> Result<Vec<Guess>> {
        let first = job.answer.len() + 1 - job.outputs;
        let mut guesses = Vec::with_capacity(rows.len());
        for (position, row) in (first..).zip(rows) {
            match self.guess_after(&job.answer[..position], job.settled.min(position), row, outside) {
                Ok(guess) => guesses.push(guess),
                Err(Error::InvalidCandidates(_) | Error::ForbiddenToken(_)) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(guesses)
    }

    fn guess_after(
        &mut self,
        answer: &[Token],
        settled: usize,
        row: Candidates,
        outside: &dyn Outside,
    ) -> Result<Guess> {
        let drafted = &answer[settled..];
        let mut candidates = self.adjustments(drafted)?.apply_from(0, row)?.0;
        if self.settings.has_grammar {
            candidates = Chain::of([StageSpec::TopK { k: GRAMMAR_CANDIDATES }])?.apply_from(0, candidates)?.0;
            let allowed =
                outside.allowed(drafted, candidates.data().iter().map(|entry| entry.id as Token).collect())?;
            candidates.retain(|entry| allowed.contains(&(entry.id as Token)));
            candidates.check_possible()?;
        }
        let top_probability = (f64::from(candidates.highest_logit()) - candidates.log_total()).exp();

        let mut chain = self.restore(answer, settled)?;
        let candidates = chain.apply(candidates, |index, candidates| outside.custom(index, answer, candidates))?;
        self.saves.push((answer.len(), chain));

        let chosen = candidates.selected().map(|index| &candidates.data()[index]).or_else(|| candidates.best());
        let chosen = chosen.ok_or(Error::NothingSelected)?;
        let is_untouched = self.users_chain.is_none() && self.settings.temperature <= 0.0;
        let confidence =
            if is_untouched { top_probability } else { (f64::from(chosen.logit) - candidates.log_total()).exp() };
        Ok(Guess {
            token: chosen.id as Token,
            confidence,
            strength: confidence.min(top_probability),
            replaces_last: false,
        })
    }

    /// The second chain, ready to sample the position after `answer`.
    fn restore(&mut self, answer: &[Token], settled: usize) -> Result<Chain> {
        let unchanged = common_prefix(&self.answer, answer);
        self.saves.retain(|&(position, _)| position <= unchanged && position < answer.len());
        let obsolete = self.saves.partition_point(|&(position, _)| position < settled).saturating_sub(1);
        self.saves.drain(..obsolete);
        answer.clone_into(&mut self.answer);

        let (position, mut chain) = match (self.saves.last(), &self.users_chain) {
            (Some(save), _) => save.clone(),
            (None, Some(chain)) => (0, chain.clone()),
            (None, None) => (answer.len(), self.choice()?),
        };
        answer[position..].iter().try_for_each(|&token| chain.accept(token))?;
        Ok(chain)
    }

    fn adjustments(&self, drafted: &[Token]) -> Result<Chain> {
        let Settings { biases, penalty, .. } = &self.settings;
        if self.users_chain.is_some() {
            return Ok(Chain::default());
        }
        let bias = StageSpec::LogitBias { vocabulary_size: i32::MAX as u32, biases: biases.clone() };
        let mut chain = Chain::of((!biases.is_empty()).then_some(bias))?;
        if let Some(Penalty { ref tokens, follows_answer, last_tokens, repeat, frequency, presence }) = *penalty {
            chain.append(Chain::of([StageSpec::Penalties { last_tokens, repeat, frequency, presence }])?);
            let drafted = if follows_answer { drafted } else { &[] };
            tokens.iter().chain(drafted).try_for_each(|&token| chain.accept(token))?;
        }
        Ok(chain)
    }

    fn choice(&self) -> Result<Chain> {
        let Settings { temperature, top_k, top_p, min_p, seed, .. } = self.settings;
        if temperature <= 0.0 {
            return Chain::of([StageSpec::Greedy]);
        }
        Chain::of([
            StageSpec::TopK { k: top_k },
            StageSpec::TopP { p: top_p, min_keep: 1 },
            StageSpec::MinP { p: min_p, min_keep: 1 },
            StageSpec::Temperature { temperature },
            seed.map_or(StageSpec::Greedy, |seed| StageSpec::Distribution { seed }),
        ])
    }
}
