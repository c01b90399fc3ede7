//! The sources that need no model. Each hints at the next token of the state or of any draft on top
//! of it: take a [`Cursor`], read its [`Hints`], and advance it by the token that is drafted.

mod predicted_output;
mod retrieval;
pub mod suffix_index;

use predicted_output::{Place, PredictedOutput};
use retrieval::{Matches, Retriever};

use crate::{Retrieval, Source, Token};

/// The number of measures that describe a hint.
pub const EVIDENCE: usize = 5;

/// A source's proposal for one position.
#[derive(Clone, Copy, Debug)]
pub struct Hint {
    pub token: Token,
    pub source: Source,
    /// Measures of its strength, each of the order of 1, which the controller learns to weigh.
    pub evidence: [f64; EVIDENCE],
}

/// Retrieval's hint and the predicted output's.
pub type Hints = [Option<Hint>; 2];

/// Where each source stands after some tokens. Valid until the sources change.
#[derive(Clone, Copy, Debug)]
pub struct Cursor {
    matched: Matches,
    place: Place,
    /// How often each source was right lately, from 0 to 1.
    form: [f64; 2],
}

pub struct Sources {
    retriever: Retriever,
    predicted: PredictedOutput,
    place: Place,
    form: [f64; 2],
}

const STARTING_FORM: [f64; 2] = [0.25, 0.75];

impl Sources {
    pub fn new(retrieval: Retrieval) -> Self {
        Self {
            retriever: Retriever::new(retrieval),
            predicted: PredictedOutput::default(),
            place: Place::START,
            form: STARTING_FORM,
        }
    }

    /// Follows the state from `old` to `new`.
    pub fn reset(&mut self, old: &[Token], new: &[Token]) {
        let kept = crate::common_prefix(old, new);
        self.retriever.reset(new, kept, kept < old.len());
        (self.place, self.form) = (Place::START, STARTING_FORM);
    }

    /// Forgets the text that has left `state`.
    pub fn forget_past(&mut self, state: &[Token]) {
        self.retriever.forget_past(state);
    }

    pub fn set_input(&mut self, tokens: &[Token], state: &[Token]) {
        self.retriever.set_input(tokens, state);
    }

    pub fn set_predicted_output(&mut self, tokens: Vec<Token>) {
        (self.predicted, self.place) = (PredictedOutput::new(tokens), Place::START);
    }

    pub fn push(&mut self, token: Token) {
        Cursor { place: self.place, form: self.form, .. } = self.advance(self.cursor(), token);
        self.retriever.push(token);
    }

    /// The cursor at the end of the state.
    pub fn cursor(&self) -> Cursor {
        Cursor { matched: self.retriever.cursor(), place: self.place, form: self.form }
    }

    pub fn advance(&self, cursor: Cursor, token: Token) -> Cursor {
        let proposed =
            [self.retriever.propose(cursor.matched).map(|found| found.token), self.predicted.propose(&cursor.place)];
        Cursor {
            matched: self.retriever.advance(cursor.matched, token),
            place: self.predicted.advance(cursor.place, token),
            form: [0, 1].map(|source| 0.88 * cursor.form[source] + 0.12 * f64::from(proposed[source] == Some(token))),
        }
    }

    pub fn hints(&self, cursor: &Cursor) -> Hints {
        let scaled = |length: u32| f64::from(1 + length.min(48)).ln() - 1.0;
        let retrieved = self.retriever.propose(cursor.matched).map(|found| Hint {
            token: found.token,
            source: Source::Retrieval,
            evidence: [
                scaled(found.match_length),
                f64::from(found.match_length == 0),
                f64::from(found.contested),
                f64::from(found.lead.min(8)).ln(),
                3.0 * cursor.form[0] - 1.0,
            ],
        });
        let predicted = self.predicted.propose(&cursor.place).map(|token| {
            let seconded = retrieved.is_some_and(|hint| hint.token == token);
            Hint {
                token,
                source: Source::PredictedOutput,
                evidence: [
                    scaled(cursor.place.run),
                    f64::from(cursor.place.run == 0),
                    f64::from(seconded),
                    retrieved.filter(|_| !seconded).map_or(0.0, |rival| rival.evidence[0].max(0.0)),
                    3.0 * cursor.form[1] - 1.0,
                ],
            }
        });
        [retrieved, predicted]
    }
}
