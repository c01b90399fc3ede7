//! Proposes the text that the caller expects the answer to be, and finds its place again after a change.
//!
//! Expecting `a = 1 ; b = 1 ; c = 1 ;` and seeing `a = 1 ; b = 2 ;`, the hint is `c`: the `;` nearest
//! to where the answer left the text wins over the others, which retrieval cannot tell apart.

use rustc_hash::FxHashMap;

use super::interface::{Cursor, Kind, Proposal, Proposer, match_strength};
use crate::Token;

pub const KIND: Kind = Kind {
    name: "predictedOutput",
    create: |_, _| Some(Box::new(PredictedOutput::new(Vec::new()))),
    accuracy: 0.75,
    // From `foretoken-replay fit`, on the prompts that docs/contributing.md names.
    prior: (0.24, [1.1, -1.62, 0.0, 0.0, 0.69]),
};

/// The answer's last tokens that are compared when looking for the place.
const MEMORY: usize = 8;
/// Occurrences tried on each side of the last known place, for each key.
const NEIGHBOURS: usize = 8;
/// Tokens in a row that must match before the place counts as known.
const ANCHORING_RUN: u32 = 3;
/// Stands for the tokens before the start, and for the unused part of a key.
const NOTHING: Token = Token::MAX;

/// A place in the predicted output.
#[derive(Clone, Copy, Debug)]
struct Alignment {
    next: usize,
    /// Where the answer last followed the text for certain.
    anchor: usize,
    /// How many of the answer's last tokens match the text before `next`.
    run: u32,
    /// The answer's last tokens, the latest first.
    recent: [Token; MEMORY],
}

impl Alignment {
    /// The start of an answer is as good as a short match with the start of the text.
    const START: Self = Self { next: 0, anchor: 0, run: ANCHORING_RUN, recent: [NOTHING; MEMORY] };
}

struct PredictedOutput {
    tokens: Vec<Token>,
    /// The places after each token and after each three tokens, in order.
    places: FxHashMap<[Token; 3], Vec<u32>>,
    place: Alignment,
}

impl Proposer for PredictedOutput {
    fn reset(&mut self, _: &[Token], _: &[Token]) {
        self.place = Alignment::START;
    }

    fn push(&mut self, token: Token) {
        self.place = self.advance(self.place, token);
    }

    fn cursor(&self) -> Box<dyn Cursor + '_> {
        Box::new((self, self.place))
    }

    fn set_predicted_output(&mut self, output: &[Token]) {
        *self = Self::new(output.to_vec());
    }
}

impl Cursor for (&PredictedOutput, Alignment) {
    fn propose(&self) -> Option<Proposal> {
        let (output, Alignment { next, run, .. }) = *self;
        let evidence = [match_strength(run.into()), f64::from(run == 0), 0.0, 0.0];
        Some(Proposal { token: *output.tokens.get(next)?, evidence })
    }

    fn advance(&mut self, token: Token) {
        self.1 = self.0.advance(self.1, token);
    }
}

impl PredictedOutput {
    fn new(tokens: Vec<Token>) -> Self {
        let mut places = FxHashMap::<_, Vec<u32>>::default();
        for (index, &token) in tokens.iter().enumerate() {
            let next = index as u32 + 1;
            places.entry([token, NOTHING, NOTHING]).or_default().push(next);
            if index >= 2 {
                places.entry([token, tokens[index - 1], tokens[index - 2]]).or_default().push(next);
            }
        }
        Self { tokens, places, place: Alignment::START }
    }

    fn advance(&self, mut place: Alignment, token: Token) -> Alignment {
        place.recent.rotate_right(1);
        place.recent[0] = token;
        let is_expected = self.tokens.get(place.next) == Some(&token);
        if is_expected && place.run >= ANCHORING_RUN {
            (place.next, place.run) = (place.next + 1, place.run + 1);
        } else {
            // A token that is nowhere in the text most likely replaces the expected one.
            (place.next, place.run) = self.search(&place).unwrap_or((place.anchor + 1, 0));
        }
        if place.run >= ANCHORING_RUN {
            place.anchor = place.next;
        }
        place
    }

    /// The place that best explains the recent tokens: each matching token outweighs a distance
    /// eight times as great, and going back counts as farther than going on.
    fn search(&self, place: &Alignment) -> Option<(usize, u32)> {
        let [latest, second, third, ..] = place.recent;
        let lists = [[latest, NOTHING, NOTHING], [latest, second, third]].map(|key| self.places.get(&key));
        let nearby = lists.into_iter().flatten().flat_map(|list| {
            let middle = list.partition_point(|&next| next as usize <= place.anchor);
            &list[middle.saturating_sub(NEIGHBOURS)..list.len().min(middle + NEIGHBOURS)]
        });
        nearby
            .map(|&next| {
                let next = next as usize;
                let run = self.tokens[..next].iter().rev().zip(&place.recent).take_while(|(a, b)| a == b).count();
                let distance = if next > place.anchor { next - place.anchor } else { 16 * (place.anchor - next + 1) };
                (3.0 * run as f64 - (distance as f64).log2(), next, run as u32)
            })
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, next, run)| (next, run))
    }
}
