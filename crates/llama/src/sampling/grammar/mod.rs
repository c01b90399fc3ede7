//! The stage that holds a text to a GBNF grammar.
//!
//! It is not llama.cpp's, whose parser, matcher and trigger patterns can each take time without end on a few bytes of
//! input, and cannot be stopped. Here every call is linear in its input or ends at a limit on its work.

mod matcher;
mod rules;
mod syntax;
mod trigger;

use std::sync::Arc;

use foretoken_core::Token;
use matcher::{Matcher, Position};
use rules::Rules;
pub use trigger::Triggers;
use trigger::{Progress, Watcher};

use super::Candidates;
use super::spec::{check_length, check_tokens};
use crate::{Error, Model, Result};

const LONGEST_GRAMMAR: usize = 1 << 18;

#[derive(Clone)]
pub struct Grammar {
    model: Arc<Model>,
    rules: Arc<Rules>,
    watcher: Option<Arc<Watcher>>,
    start: Arc<Position>,
    state: State,
    /// The tokens so far, while no trigger has come.
    waited: Vec<Token>,
}

#[derive(Clone)]
pub enum State {
    Waiting(Progress),
    Holding(Arc<Position>),
}

impl Grammar {
    /// With triggers, it holds only from the first of them on.
    pub fn new(model: Arc<Model>, text: &str, root: &str, triggers: Option<Triggers>) -> Result<Self> {
        check_length("grammar", text, LONGEST_GRAMMAR)?;
        let rules = syntax::parse(text, root, &|text| model.single_token(text)).map_err(Error::InvalidGrammar)?;
        check_tokens(triggers.iter().flat_map(|it| it.tokens.iter().copied()), model.vocabulary_size())?;
        let (start, watcher) =
            (Arc::new(Matcher::start(&rules)?), triggers.map(Watcher::new).transpose()?.map(Arc::new));
        let state = first_state(watcher.as_deref(), &start);
        Ok(Self { model, rules: Arc::new(rules), watcher, start, state, waited: Vec::new() })
    }

    pub fn reset(&mut self) {
        (self.state, self.waited) = (first_state(self.watcher.as_deref(), &self.start), Vec::new());
    }

    pub fn apply(&self, mut candidates: Candidates) -> Result<Candidates> {
        check_tokens(candidates.data().iter().map(|entry| entry.id as Token), self.model.vocabulary_size())?;
        if let State::Holding(position) = &self.state {
            let (mut matcher, here) = Matcher::resume(&self.rules, position);
            candidates.rule_out(|token| Ok(matcher.after(here, token, self.model.piece(token))?.is_none()))?;
        }
        candidates.check_possible().map(|()| candidates)
    }

    /// The state after `token`, for [`Self::accept`]. It fails if the grammar forbids the token.
    pub fn prepare(&self, token: Token) -> Result<State> {
        check_tokens([token], self.model.vocabulary_size())?;
        match (&self.state, &self.watcher) {
            (State::Waiting(_), Some(watcher)) if watcher.is_trigger(token) => self.hold(&self.start, [token], 0),
            (&State::Waiting(progress), Some(watcher)) => {
                let (progress, has_matched) = watcher.read(progress, self.model.piece(token).text);
                let tokens = || self.waited.iter().copied().chain([token]);
                let text = || tokens().flat_map(|token| self.model.piece(token).text).copied().collect::<Vec<_>>();
                match has_matched.then(|| watcher.start_of_match(&text())).flatten() {
                    Some(skipped) => self.hold(&self.start, tokens(), skipped),
                    None => Ok(State::Waiting(progress)),
                }
            }
            (State::Holding(position), _) => self.hold(position, [token], 0),
            (State::Waiting(_), None) => unreachable!("only a grammar with triggers waits"),
        }
    }

    pub fn accept(&mut self, token: Token, prepared: State) {
        match prepared {
            State::Waiting(_) => self.waited.push(token),
            State::Holding(_) => self.waited = Vec::new(),
        }
        self.state = prepared;
    }

    /// Goes on from a position with these tokens, less the first `skipped` bytes of their text.
    fn hold(&self, from: &Position, tokens: impl IntoIterator<Item = Token>, mut skipped: usize) -> Result<State> {
        let (mut matcher, mut here) = Matcher::resume(&self.rules, from);
        for token in tokens {
            let mut piece = self.model.piece(token);
            let cut = skipped.min(piece.text.len());
            if skipped == 0 || cut < piece.text.len() {
                piece.text = &piece.text[cut..];
                here = matcher.after(here, token, piece)?.ok_or(Error::ForbiddenToken(token))?;
            }
            skipped -= cut;
        }
        Ok(State::Holding(Arc::new(matcher.save(here))))
    }
}

fn first_state(watcher: Option<&Watcher>, start: &Arc<Position>) -> State {
    watcher.map_or_else(|| State::Holding(Arc::clone(start)), |watcher| State::Waiting(watcher.start()))
}
