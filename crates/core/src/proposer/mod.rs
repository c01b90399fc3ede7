//! Where drafts come from.
//!
//! A [`Proposer`] answers at once, from text that it knows. It hints at the next token of the state or of any draft on
//! top of it: take a [`Cursor`], read its proposal, and advance it by the token that is drafted. To add one, write a
//! file like `retrieval.rs` and list it in [`KINDS`].
//!
//! The [`draft_model`] is apart from these. Its guesses take time, so the scheduler decides on each of its steps.

mod candidates;
pub mod draft_model;
mod forced_text;
mod grammar;
mod interface;
mod memory;
mod predicted_output;
mod respelling;
mod retrieval;
mod spelling;

pub use interface::{Cursor, Kind, Proposal, Proposer, Ranked};

use crate::{Config, Target, Token};

pub const KINDS: [Kind; 6] =
    [retrieval::KIND, predicted_output::KIND, respelling::KIND, memory::KIND, candidates::KIND, grammar::KIND];

/// The weight of the latest token in a proposer's recent accuracy. The priors were fitted with this value.
const ACCURACY_RATE: f64 = 0.12;

/// A proposal with all its evidence. The last measure is how often its proposer was right lately.
#[derive(Clone, Copy, Debug)]
pub struct Hint {
    pub token: Token,
    pub evidence: [f64; 5],
}

/// What each of the [`KINDS`] proposes for one position.
pub type Hints = [Option<Hint>; KINDS.len()];

/// The proposers of one sequence.
pub struct Proposers {
    all: [Option<Box<dyn Proposer>>; KINDS.len()],
    accuracy: [f64; KINDS.len()],
}

impl Proposers {
    pub fn new(config: &Config, target: &Target) -> Self {
        Self { all: KINDS.map(|kind| (kind.create)(config, target)), accuracy: KINDS.map(|kind| kind.accuracy) }
    }

    pub fn each(&mut self) -> impl Iterator<Item = &mut Box<dyn Proposer>> {
        self.all.iter_mut().flatten()
    }

    /// Follows the state from `old` to `new`, at which an answer starts.
    pub fn reset(&mut self, old: &[Token], new: &[Token]) {
        self.each().for_each(|proposer| proposer.reset(old, new));
        self.accuracy = KINDS.map(|kind| kind.accuracy);
    }

    /// Follows a real token, and returns the hints that there were for it.
    pub fn push(&mut self, token: Token) -> Hints {
        let hints = self.walk().hints;
        judge(&mut self.accuracy, &hints, token);
        self.each().for_each(|proposer| proposer.push(token));
        hints
    }

    /// Starts at the end of the state.
    pub fn walk(&self) -> Walk<'_> {
        let cursors = self.all.each_ref().map(|proposer| proposer.as_ref().map(|proposer| proposer.cursor()));
        let mut walk = Walk { hints: Hints::default(), cursors, accuracy: self.accuracy };
        walk.look();
        walk
    }
}

/// All proposers on their way along a draft.
pub struct Walk<'a> {
    pub hints: Hints,
    cursors: [Option<Box<dyn Cursor + 'a>>; KINDS.len()],
    accuracy: [f64; KINDS.len()],
}

impl Walk<'_> {
    pub fn advance(&mut self, token: Token) {
        judge(&mut self.accuracy, &self.hints, token);
        self.cursors.iter_mut().flatten().for_each(|cursor| cursor.advance(token));
        self.look();
    }

    /// The source to name for a drafted token. A predicted output gets the credit for all that it has right, since its
    /// user wants to know how much of it has held.
    pub fn credit(&self, token: Token, source: &'static str) -> &'static str {
        let mut agreeing = KINDS.iter().zip(&self.hints).filter(|(_, hint)| hint.is_some_and(|it| it.token == token));
        agreeing.find(|(kind, _)| kind.name == predicted_output::KIND.name).map_or(source, |(kind, _)| kind.name)
    }

    fn look(&mut self) {
        self.hints = std::array::from_fn(|kind| {
            let Proposal { token, evidence: [a, b, c, d] } = self.cursors[kind].as_ref()?.propose()?;
            let is_allowed = self.cursors.iter().flatten().all(|cursor| cursor.allows(token));
            is_allowed.then_some(Hint { token, evidence: [a, b, c, d, 3.0 * self.accuracy[kind] - 1.0] })
        });
    }
}

fn judge(accuracy: &mut [f64], hints: &Hints, token: Token) {
    for (accuracy, hint) in accuracy.iter_mut().zip(hints) {
        if let Some(hint) = hint {
            *accuracy += ACCURACY_RATE * (f64::from(hint.token == token) - *accuracy);
        }
    }
}
