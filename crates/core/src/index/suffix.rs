//! An incremental suffix automaton that also remembers what followed each substring.
//!
//! After `5 1 2 3 7 1 2`, the longest suffix seen before is `1 2`, and `3` followed it. Appending
//! takes amortized constant time, and there are fewer than two states and three edges per token.

use rustc_hash::FxHashMap;

use crate::Token;

/// Stands between unrelated texts. It is never proposed.
pub const SEPARATOR: Token = Token::MAX;

const ROOT: u32 = 0;
const NONE: u32 = u32::MAX;
/// How many shorter suffixes hear of a continuation they have seen before. Telling all would make
/// a run of one token quadratic.
const VOTING_SUFFIXES: usize = 8;
/// How many shorter suffixes a lookup tries before it starts afresh, for the same reason.
const FALLBACKS: usize = 32;

/// The substrings that end at the same places.
#[derive(Clone, Copy)]
struct State {
    longest: u32,
    /// The state of the next shorter suffix.
    link: u32,
    /// The head of this state's list in `edge_lists`.
    edges: u32,
    /// The continuation that leads a running majority vote; the latest wins a tie.
    favourite: Token,
    lead: u8,
    continuations: u8,
}

impl State {
    fn new(longest: u32) -> Self {
        Self { longest, link: NONE, edges: NONE, favourite: SEPARATOR, lead: 0, continuations: 0 }
    }

    fn vote(&mut self, token: Token, is_new: bool) {
        if token == SEPARATOR {
            return;
        }
        self.continuations = self.continuations.saturating_add(is_new.into());
        if token == self.favourite {
            self.lead = self.lead.saturating_add(1);
        } else if self.lead > 1 {
            self.lead -= 1;
        } else {
            (self.favourite, self.lead) = (token, 1);
        }
    }
}

/// A suffix of some text that occurs in the index. Valid until the next `append`.
#[derive(Clone, Copy, Debug)]
pub struct Match {
    state: u32,
    length: u32,
}

impl Match {
    /// Valid in every index.
    pub const EMPTY: Self = Self { state: ROOT, length: 0 };
}

/// What followed a match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Continuation {
    pub token: Token,
    pub match_length: u32,
    /// By how many occurrences it leads the other continuations.
    pub lead: u8,
    /// Whether any other token ever followed.
    pub contested: bool,
}

pub struct SuffixIndex {
    states: Vec<State>,
    edges: FxHashMap<(u32, Token), u32>,
    /// Linked lists of each state's edge labels, as `(label, next entry)`, for splitting a state.
    edge_lists: Vec<(Token, u32)>,
    last: u32,
    steps: u64,
}

impl Default for SuffixIndex {
    fn default() -> Self {
        Self { states: vec![State::new(0)], edges: FxHashMap::default(), edge_lists: Vec::new(), last: ROOT, steps: 0 }
    }
}

impl SuffixIndex {
    /// The number of tokens appended.
    pub fn token_count(&self) -> usize {
        self.state(self.last).longest as usize
    }

    /// The number of states and edges, to which memory is proportional.
    pub fn size(&self) -> usize {
        self.states.len() + self.edges.len()
    }

    /// The number of states and edges that appending has changed, to which time is proportional.
    pub fn steps(&self) -> u64 {
        self.steps + self.size() as u64
    }

    pub fn append(&mut self, token: Token) {
        let added = self.add_state(State::new(self.state(self.last).longest + 1));
        let mut suffix = std::mem::replace(&mut self.last, added);
        let known = loop {
            if suffix == NONE {
                self.states[added as usize].link = ROOT;
                return;
            }
            if let Some(&known) = self.edges.get(&(suffix, token)) {
                break known;
            }
            self.add_edge(suffix, token, added);
            self.states[suffix as usize].vote(token, true);
            suffix = self.state(suffix).link;
        };

        let mut voter = suffix;
        for _ in 0..VOTING_SUFFIXES {
            let Some(state) = self.states.get_mut(voter as usize) else { break };
            state.vote(token, false);
            voter = state.link;
            self.steps += 1;
        }

        let is_exact = self.state(known).longest == self.state(suffix).longest + 1;
        self.states[added as usize].link = if is_exact { known } else { self.split(known, suffix, token) };
    }

    /// The longest suffix of the indexed text that something has followed.
    pub fn end(&self) -> Match {
        self.shorten(Match { state: self.last, length: self.state(self.last).longest })
    }

    /// The match after `token` is added to the text of `matched`, without indexing it.
    pub fn advance(&self, mut matched: Match, token: Token) -> Match {
        for _ in 0..FALLBACKS {
            if let Some(&state) = self.edges.get(&(matched.state, token)) {
                return self.shorten(Match { state, length: matched.length + 1 });
            }
            if matched.state == ROOT {
                break;
            }
            matched = self.parent(matched);
        }
        Match::EMPTY
    }

    /// What followed the match. For an empty match, that is a frequent token.
    pub fn continuation(&self, matched: Match) -> Option<Continuation> {
        let state = self.state(matched.state);
        (state.continuations > 0).then_some(Continuation {
            token: state.favourite,
            match_length: matched.length,
            lead: state.lead,
            contested: state.continuations > 1,
        })
    }

    /// Backs off from suffixes that occur only at the end of a text.
    fn shorten(&self, mut matched: Match) -> Match {
        for _ in 0..FALLBACKS {
            if matched.state == ROOT || self.state(matched.state).continuations > 0 {
                break;
            }
            matched = self.parent(matched);
        }
        matched
    }

    fn parent(&self, matched: Match) -> Match {
        let state = self.state(matched.state).link;
        Match { state, length: self.state(state).longest }
    }

    /// Moves the shorter substrings of `known`, which now also end the text, to a state of their own.
    fn split(&mut self, known: u32, mut suffix: u32, token: Token) -> u32 {
        let original = *self.state(known);
        let copy = self.add_state(State { longest: self.state(suffix).longest + 1, edges: NONE, ..original });
        let mut entry = original.edges;
        while let Some(&(label, next)) = self.edge_lists.get(entry as usize) {
            self.add_edge(copy, label, self.edges[&(known, label)]);
            entry = next;
        }
        while let Some(edge) = self.edges.get_mut(&(suffix, token)).filter(|edge| **edge == known) {
            *edge = copy;
            self.steps += 1;
            suffix = self.state(suffix).link;
        }
        self.states[known as usize].link = copy;
        copy
    }

    fn state(&self, id: u32) -> &State {
        &self.states[id as usize]
    }

    fn add_state(&mut self, state: State) -> u32 {
        self.states.push(state);
        self.states.len() as u32 - 1
    }

    fn add_edge(&mut self, from: u32, label: Token, to: u32) {
        self.edges.insert((from, label), to);
        let head = &mut self.states[from as usize].edges;
        self.edge_lists.push((label, *head));
        *head = self.edge_lists.len() as u32 - 1;
    }
}
