//! Finds the text that a grammar forces, or nearly, by asking it about one byte after another.
//!
//! Under a JSON schema, `{` may be followed by a line break, a space or a quote. That is a choice of three. After the
//! quote, only the letters of the first key are allowed, one by one. After `": "`, any byte is, and the text ends.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::vocabulary::Vocabulary;
use crate::{Grammar, Token};

/// With more bytes than this to choose from, the text is free, as in a string or a number.
const FEW: usize = 8;
/// What ends a free value, the likeliest first.
const ENDINGS: [u8; 5] = *b"\",\n}]";

/// A byte of the text.
#[derive(Clone, Copy, Debug)]
pub struct Byte {
    pub value: u8,
    /// How many were allowed in its place.
    pub options: usize,
    /// Stands for those and for the byte before, so that the same choice is recognized elsewhere.
    pub choice: u64,
}

impl Byte {
    pub fn ends_free_text(&self) -> bool {
        self.options > FEW
    }
}

/// The byte that the target has taken at each choice.
pub type Habits = FxHashMap<u64, u8>;

pub struct Alphabet {
    /// The tokens for single bytes of ASCII text.
    tokens: Vec<Token>,
    bytes: FxHashMap<Token, u8>,
}

impl Alphabet {
    pub fn new(vocabulary: &Vocabulary) -> Self {
        let text = (0..127).filter(|byte: &u8| byte.is_ascii_whitespace() || byte.is_ascii_graphic());
        let pairs: Vec<_> = text.filter_map(|byte| Some((vocabulary.id_of(&[byte])?, byte))).collect();
        Self { tokens: pairs.iter().map(|pair| pair.0).collect(), bytes: pairs.into_iter().collect() }
    }

    /// Up to `most` bytes that are likely to follow the byte `before`. It stops at free text, unless that is where it
    /// starts: then it guesses that this ends at once.
    pub fn text_after(&self, mut grammar: Box<dyn Grammar>, mut before: u8, habits: &Habits, most: usize) -> Vec<Byte> {
        let mut text = Vec::new();
        while text.len() < most {
            let allowed = grammar.allowed(&self.tokens);
            let options: Vec<u8> = allowed.iter().map(|token| self.bytes[token]).collect();
            let choice = FxBuildHasher.hash_one((
                &options,
                before.is_ascii_alphanumeric() || before == b'"',
                before.is_ascii_whitespace(),
                before == b',',
            ));
            let value = match options.len() {
                ..=FEW => habits
                    .get(&choice)
                    .copied()
                    .filter(|it| options.contains(it))
                    .or_else(|| usual(&options, before, habits)),
                _ if text.is_empty() => ENDINGS.into_iter().find(|ending| options.contains(ending)),
                _ => None,
            };
            let Some(at) = options.iter().position(|&option| Some(option) == value) else { break };
            text.push(Byte { value: options[at], options: options.len(), choice });
            before = options[at];
            if !grammar.advance(allowed[at]) {
                break;
            }
        }
        // An ending that leads to more free text was none.
        if text.len() == 1 && text[0].ends_free_text() && most > 1 { Vec::new() } else { text }
    }
}

/// What models write where they have the choice: indented lines, and a space after a comma or a colon. One
/// that has made choices and never taken a line break stays on one line.
fn usual(options: &[u8], before: u8, habits: &Habits) -> Option<u8> {
    let breaks_lines = habits.is_empty() || habits.values().any(|&byte| byte == b'\n');
    let is_spaced = b",:\n".contains(&before);
    let liked = [(breaks_lines && before != b':').then_some(b'\n'), is_spaced.then_some(b' '), Some(b'"'), Some(b',')];
    let is_plain = |byte: &u8| !byte.is_ascii_whitespace();
    let first = || options.iter().copied().find(is_plain).or(options.first().copied());
    liked.into_iter().flatten().find(|byte| options.contains(byte)).or_else(first)
}
