//! What a proposer implements.

use crate::{Config, SharedGrammar, Target, Token};

/// A kind of proposer.
#[derive(Clone, Copy)]
pub struct Kind {
    /// What `stats` calls it.
    pub name: &'static str,
    /// Gives none if the sequence has no use for it.
    pub create: fn(&Config, &Target) -> Option<Box<dyn Proposer>>,
    /// How often it is taken to be right when an answer starts.
    pub accuracy: f64,
    /// The first belief about the log-odds that a proposal is right: a bias, and a weight for each measure of its
    /// evidence and for the proposer's recent accuracy. `foretoken-replay fit` prints them.
    pub prior: (f64, [f64; 5]),
}

/// Follows one sequence. It ignores the news that it has no use for.
pub trait Proposer: Send {
    /// Follows the state from `old` to `new`, at which an answer starts.
    fn reset(&mut self, old: &[Token], new: &[Token]);
    /// Follows a real token.
    fn push(&mut self, token: Token);
    /// Stands at the end of the state.
    fn cursor(&self) -> Box<dyn Cursor + '_>;

    /// Forgets all that it has learned from text that has left the state.
    fn forget_past(&mut self, _state: &[Token]) {}
    /// A text that the caller has named beside the state, such as the user's message.
    fn set_input(&mut self, _input: &[Token], _state: &[Token]) {}
    fn set_predicted_output(&mut self, _output: &[Token]) {}
    /// What the target ranked first after the refuted tokens of a draft. The token that refuted them is the latest.
    fn hear_candidates(&mut self, _ranked: &[Ranked]) {}
    /// The grammar that binds the target's next token, if one does.
    fn set_grammar(&mut self, _grammar: Option<&SharedGrammar>) {}
}

/// A place after the state and some drafted tokens.
pub trait Cursor {
    fn propose(&self) -> Option<Proposal>;
    /// Moves past a drafted token, which may be another than it proposed.
    fn advance(&mut self, token: Token);
    /// False if it knows that the target cannot choose this token here.
    fn allows(&self, _token: Token) -> bool {
        true
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Proposal {
    pub token: Token,
    /// Measures of its strength, each of the order of 1, which the engine learns to weigh.
    pub evidence: [f64; 4],
}

/// The target's top token after a drafted one.
#[derive(Clone, Copy, Debug)]
pub struct Ranked {
    pub after: Token,
    pub token: Token,
    pub probability: f64,
}

/// The evidence of a match of this many tokens.
pub(super) fn match_strength(tokens: f64) -> f64 {
    (1.0 + tokens.min(48.0)).ln() - 1.0
}
