//! Proposes the text that the target's grammar forces, such as the keys of a JSON schema, and strikes out the hints of
//! other proposers that the grammar forbids.
//!
//! A grammar forces bytes, not tokens. Where a small model writes `"`, `sent`, `iment` in place of the usual `"`,
//! `sentiment`, the proposer goes on from there, and splits the word that way the next time.

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::forced_text::{Alphabet, Byte, Habits};
use super::interface::{Cursor, Kind, Proposal, Proposer};
use crate::vocabulary::Vocabulary;
use crate::{Config, Grammar, Retrieval, SharedGrammar, Target, Token};

pub const KIND: Kind = Kind {
    name: "grammar",
    create,
    accuracy: 0.7,
    // A logistic fit to 840 proposals in the answers of three SmolLM2 sizes to the tuning cases of `bench/grammars.ts`.
    prior: (1.07, [-2.21, -0.96, 0.31, 1.69, -0.18]),
};

/// The bytes to look ahead. The end of a free value is only a guess, so there it is as many as make a token.
const LONGEST_TEXT: usize = 48;
const LONGEST_ENDING: usize = 4;
/// With fewer bytes left than this, a text that was cut short is looked up anew. Hardly any token is longer.
const LONGEST_TOKEN: usize = 16;

fn create(config: &Config, target: &Target) -> Option<Box<dyn Proposer>> {
    let vocabulary = target.vocabulary.clone().filter(|_| config.retrieval == Retrieval::Longest)?;
    let (alphabet, (habits, splits, spelled_out, last_byte, explored)) =
        (Alphabet::new(&vocabulary), Default::default());
    Some(Box::new(GrammarProposer { vocabulary, alphabet, habits, splits, spelled_out, last_byte, explored }))
}

struct GrammarProposer {
    vocabulary: Arc<Vocabulary>,
    alphabet: Alphabet,
    habits: Habits,
    /// The token that the target has chosen where another is usual.
    splits: FxHashMap<Token, Token>,
    /// The bytes that it has written one at a time where they repeat, such as the line breaks after a function call.
    spelled_out: FxHashSet<u8>,
    /// Of the state.
    last_byte: u8,
    /// Absent while the target is not bound by a grammar.
    explored: Option<RefCell<Explored>>,
}

/// What is known of the grammar after each path of tokens from `start`. A round walks the same paths many times, and a
/// copy of the grammar is dear.
struct Explored {
    start: SharedGrammar,
    /// The real tokens since then.
    real: Vec<Token>,
    /// The state after the path that was last asked about.
    latest: Option<(Vec<Token>, Box<dyn Grammar>)>,
    texts: FxHashMap<Vec<Token>, Text>,
    allowed: FxHashMap<Vec<Token>, bool>,
}

#[derive(Clone, Default)]
struct Text {
    bytes: Vec<Byte>,
    is_cut_short: bool,
}

impl Explored {
    fn state_after(&mut self, path: &[Token]) -> Option<&dyn Grammar> {
        let moved_on = self.latest.take().filter(|(known, _)| path.starts_with(known));
        let grammar = match moved_on {
            Some((known, mut grammar)) => path[known.len()..].iter().all(|&it| grammar.advance(it)).then_some(grammar),
            None => self.start.after(path),
        };
        Some(&*self.latest.insert((path.to_vec(), grammar?)).1)
    }
}

impl GrammarProposer {
    /// The text after a path: what is left of the one before its last token, if that has followed it.
    fn text_after(&self, explored: &mut Explored, path: &[Token]) -> Text {
        if let Some(text) = explored.texts.get(path) {
            return text.clone();
        }
        let last = path.split_last().map(|(&last, before)| (self.vocabulary.text(last), explored.texts.get(before)));
        let rest = last.and_then(|(written, text)| {
            let Text { bytes, is_cut_short } = text.filter(|text| starts_with(&text.bytes, written))?;
            Some(Text { bytes: bytes[written.len()..].to_vec(), is_cut_short: *is_cut_short })
        });
        let text = rest.filter(|rest| !rest.is_cut_short || rest.bytes.len() >= LONGEST_TOKEN).unwrap_or_else(|| {
            let before = path.last().and_then(|&it| self.vocabulary.text(it).last().copied()).unwrap_or(self.last_byte);
            let Some(grammar) = explored.state_after(path) else { return Text::default() };
            let look = |most: usize| self.alphabet.text_after(grammar.fork(), before, &self.habits, most);
            let start = look(LONGEST_ENDING);
            let is_short = start.len() < LONGEST_ENDING || start[0].ends_free_text();
            let (bytes, most) = if is_short { (start, LONGEST_ENDING) } else { (look(LONGEST_TEXT), LONGEST_TEXT) };
            Text { is_cut_short: bytes.len() == most, bytes }
        });
        explored.texts.insert(path.to_vec(), text.clone());
        text
    }

    /// The byte that a token repeats, if it has nothing else.
    fn repeated_byte(&self, token: Token) -> Option<u8> {
        let (first, rest) = self.vocabulary.text(token).split_first()?;
        (!rest.is_empty() && rest.iter().all(|byte| byte == first)).then_some(*first)
    }

    /// The token that the target is known to write in place of this one.
    fn split_of(&self, usual: Token) -> Option<Token> {
        let single = || self.repeated_byte(usual).filter(|byte| self.spelled_out.contains(byte));
        self.splits.get(&usual).copied().or_else(|| self.vocabulary.id_of(&[single()?]))
    }

    /// The usual first token of a text.
    fn first_token(&self, bytes: &[Byte]) -> Option<Token> {
        self.vocabulary.first_token(&bytes.iter().map(|byte| byte.value).collect::<Vec<_>>())
    }
}

impl Proposer for GrammarProposer {
    fn reset(&mut self, _: &[Token], new: &[Token]) {
        self.last_byte = new.last().and_then(|&last| self.vocabulary.text(last).last().copied()).unwrap_or(0);
        self.explored = None;
    }

    fn push(&mut self, token: Token) {
        let written = self.vocabulary.text(token);
        if let Some(explored) = &self.explored {
            let explored = &mut *explored.borrow_mut();
            let Text { bytes, .. } = self.text_after(explored, &explored.real.clone());
            explored.real.push(token);
            // Up to the first byte that differs, these were the target's choices.
            let followed = bytes.iter().zip(written).take_while(|(byte, value)| byte.value == **value).count();
            let choices =
                bytes.iter().zip(written).take(followed + 1).filter(|it| it.0.options > 1 && !it.0.ends_free_text());
            self.habits.extend(choices.map(|(byte, &value)| (byte.choice, value)));
            if let Some(usual) = self.first_token(&bytes).filter(|_| followed == written.len()) {
                self.splits.insert(usual, token);
                if let Some(byte) = self.repeated_byte(usual) {
                    _ = if written.len() == 1 { self.spelled_out.insert(byte) } else { self.spelled_out.remove(&byte) };
                }
            }
        }
        if self.explored.is_none() {
            self.last_byte = written.last().copied().unwrap_or(self.last_byte);
        }
    }

    fn cursor(&self) -> Box<dyn Cursor + '_> {
        Box::new((self, self.explored.as_ref().map(|explored| explored.borrow().real.clone()).unwrap_or_default()))
    }

    fn forget_past(&mut self, _: &[Token]) {
        (self.habits, self.splits, self.spelled_out) = Default::default();
    }

    fn set_grammar(&mut self, grammar: Option<&SharedGrammar>) {
        let last = self.explored.take().and_then(|explored| explored.into_inner().real.pop());
        self.last_byte = last.and_then(|last| self.vocabulary.text(last).last().copied()).unwrap_or(self.last_byte);
        self.explored = grammar.cloned().map(|start| {
            let (real, latest, texts, allowed) = Default::default();
            RefCell::new(Explored { start, real, latest, texts, allowed })
        });
    }
}

impl Cursor for (&GrammarProposer, Vec<Token>) {
    fn propose(&self) -> Option<Proposal> {
        let (proposer, path) = self;
        let Text { bytes, .. } = proposer.text_after(&mut proposer.explored.as_ref()?.borrow_mut(), path);
        let usual = proposer.first_token(&bytes)?;
        let learned = proposer.split_of(usual).filter(|&it| starts_with(&bytes, proposer.vocabulary.text(it)));
        let token = learned.unwrap_or(usual);
        let own = bytes.get(..proposer.vocabulary.text(token).len())?;
        let is_open = |byte: &&Byte| !byte.ends_free_text() && !proposer.habits.contains_key(&byte.choice);
        let doubt = own.iter().filter(is_open).map(|byte| (byte.options as f64).ln()).sum();
        let is_word = own.iter().any(|byte| byte.value.is_ascii_alphabetic());
        let evidence = [bytes[0].ends_free_text().into(), doubt, is_word.into(), learned.is_some().into()];
        Some(Proposal { token, evidence })
    }

    fn advance(&mut self, token: Token) {
        if self.0.explored.is_some() {
            self.1.push(token);
        }
    }

    fn allows(&self, token: Token) -> bool {
        let Some(explored) = &self.0.explored else { return true };
        let (explored, path) = (&mut *explored.borrow_mut(), [&self.1[..], &[token]].concat());
        let is_allowed = match explored.allowed.get(&path) {
            Some(&known) => known,
            // Past a token that it forbids, the grammar has most likely ended.
            None => explored.state_after(&self.1).is_none_or(|grammar| !grammar.allowed(&[token]).is_empty()),
        };
        explored.allowed.insert(path, is_allowed);
        is_allowed
    }
}

fn starts_with(bytes: &[Byte], start: &[u8]) -> bool {
    !start.is_empty() && bytes.iter().map(|byte| &byte.value).take(start.len()).eq(start)
}
