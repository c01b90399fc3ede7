//! Watches a text for the pattern or the token from which a lazy grammar holds. It reads each byte once.

use foretoken_core::Token;
use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::nfa::thompson;
use regex_automata::util::primitives::StateID;
use regex_automata::util::{start, syntax};
use regex_automata::{MatchKind, meta};

use crate::sampling::spec::check_texts;
use crate::{Error, Result};

/// The most memory that the patterns may take in each of their compiled forms, which bounds the time to build those.
const MOST_BYTES: usize = 1 << 20;
const MOST_PATTERN_BYTES: usize = 1 << 13;

pub struct Triggers {
    pub patterns: Vec<String>,
    pub tokens: Vec<Token>,
}

pub type Progress = StateID;

pub struct Watcher {
    /// In order.
    tokens: Vec<Token>,
    /// Says that a pattern has matched. The patterns themselves then say where.
    automaton: dense::DFA<Vec<u32>>,
    start: Progress,
    patterns: Vec<meta::Regex>,
}

impl Watcher {
    pub fn new(Triggers { patterns, mut tokens }: Triggers) -> Result<Self> {
        check_texts("patterns", &patterns, MOST_PATTERN_BYTES)?;
        tokens.sort_unstable();
        // A token can end inside a character, so patterns match bytes.
        let syntax = syntax::Config::new().unicode(false).utf8(false);
        let compile = |pattern: &String| {
            let config = meta::Config::new().utf8_empty(false).nfa_size_limit(Some(MOST_BYTES));
            let built = meta::Builder::new().configure(config).syntax(syntax).build(pattern);
            built.map_err(|error| refusal(error.syntax_error().map_or(&error as &dyn ToString, |it| it)))
        };
        let compiled = patterns.iter().map(compile).collect::<Result<_>>()?;
        let config = dense::Config::new().match_kind(MatchKind::All).start_kind(StartKind::Unanchored);
        let automaton = dense::Builder::new()
            .configure(config.dfa_size_limit(Some(MOST_BYTES)).determinize_size_limit(Some(MOST_BYTES)))
            .thompson(thompson::Config::new().utf8(false).nfa_size_limit(Some(MOST_BYTES)))
            .syntax(syntax)
            .build_many(&patterns)
            .map_err(|_| refusal(&"it is too complex"))?;
        let start = automaton.start_state(&start::Config::new()).map_err(|error| refusal(&error))?;
        Ok(Self { tokens, automaton, start, patterns: compiled })
    }

    pub fn start(&self) -> Progress {
        self.start
    }

    pub fn is_trigger(&self, token: Token) -> bool {
        self.tokens.binary_search(&token).is_ok()
    }

    /// Reads on, and says whether a pattern has matched by the end of `text`.
    pub fn read(&self, mut state: Progress, text: &[u8]) -> (Progress, bool) {
        let mut has_matched = false;
        for &byte in text {
            state = self.automaton.next_state(state, byte);
            has_matched |= self.automaton.is_match_state(state);
        }
        (state, has_matched || self.automaton.is_match_state(self.automaton.next_eoi_state(state)))
    }

    /// Where the first pattern that matches has its first group that is not empty, or else its whole match.
    pub fn start_of_match(&self, text: &[u8]) -> Option<usize> {
        let captures = self.patterns.iter().find_map(|pattern| pattern.captures_iter(text).next())?;
        let group = captures.iter().skip(1).flatten().find(|span| !span.is_empty());
        group.or(captures.get_group(0)).map(|span| span.start)
    }
}

/// A syntax error ends with the line that names its cause.
fn refusal(cause: &dyn ToString) -> Error {
    let cause = cause.to_string();
    let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
    Error::InvalidGrammar(format!("a trigger pattern is refused: {cause}"))
}
