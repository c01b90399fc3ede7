//! Follows a text through a grammar.
//!
//! Each way to read the text so far is a stack of places in rules. Stacks share their lower frames, and sets of
//! stacks have numbers, so the step from a set by a character is worked out once for all candidates of a call.

use std::rc::Rc;

use foretoken_core::Token;
use rustc_hash::{FxHashMap, FxHashSet};

use super::rules::{Element, Rules};
use crate::model::Piece;
use crate::{Error, Result};

/// The most steps of one call, where a step looks at one stack: under a tenth of a second's worth.
const MOST_STEPS: usize = 2_000_000;
/// The stack of a reading that has reached the end of the grammar.
const FINISHED: usize = usize::MAX;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Frame {
    /// The next element, and for a repetition how often it has been entered.
    element: usize,
    count: u32,
    below: usize,
}

/// The first bytes of a character: its bits so far, and the number of bytes to come.
type Partial = (u32, u32);

/// Where a text stands, between calls.
pub struct Position {
    frames: Vec<Frame>,
    stacks: Vec<usize>,
    partial: Partial,
}

/// Where a text stands, within one matcher.
#[derive(Clone, Copy)]
pub struct Progress {
    set: usize,
    partial: Partial,
}

pub struct Matcher<'a> {
    rules: &'a Rules,
    frames: Vec<Frame>,
    frame_numbers: FxHashMap<Frame, usize>,
    /// Each stack in a set is finished, or has a character or a token on top.
    sets: Vec<Rc<[usize]>>,
    set_numbers: FxHashMap<Rc<[usize]>, usize>,
    transitions: FxHashMap<(usize, u32), usize>,
    /// The stacks of each set that wait for a whole token.
    for_tokens: Vec<Rc<[usize]>>,
    steps: usize,
}

impl<'a> Matcher<'a> {
    pub fn start(rules: &'a Rules) -> Result<Position> {
        let (mut matcher, _) =
            Self::resume(rules, &Position { frames: Vec::new(), stacks: Vec::new(), partial: (0, 0) });
        let seeds = rules.rules[rules.root].1.iter().map(|&start| matcher.stack(start, 0, FINISHED)).collect();
        let set = matcher.expand(seeds)?;
        Ok(matcher.save(Progress { set, partial: (0, 0) }))
    }

    pub fn resume(rules: &'a Rules, position: &Position) -> (Self, Progress) {
        let mut matcher = Self {
            rules,
            frames: position.frames.clone(),
            frame_numbers: position.frames.iter().copied().zip(0..).collect(),
            sets: Vec::new(),
            set_numbers: FxHashMap::default(),
            transitions: FxHashMap::default(),
            for_tokens: Vec::new(),
            steps: 0,
        };
        let set = matcher.set(position.stacks.clone());
        (matcher, Progress { set, partial: position.partial })
    }

    /// Keeps only the frames that the place needs. A frame's number is above that of the one below it.
    pub fn save(&self, Progress { set, partial }: Progress) -> Position {
        let mut is_needed = vec![false; self.frames.len()];
        for &(mut stack) in self.sets[set].iter() {
            while stack != FINISHED && !std::mem::replace(&mut is_needed[stack], true) {
                stack = self.frames[stack].below;
            }
        }
        let kept: Vec<usize> = (0..is_needed.len()).filter(|&frame| is_needed[frame]).collect();
        let renumbered = |frame: &usize| kept.binary_search(frame).unwrap_or(FINISHED);
        let frames =
            kept.iter().map(|&frame| self.frames[frame]).map(|it| Frame { below: renumbered(&it.below), ..it });
        Position { frames: frames.collect(), stacks: self.sets[set].iter().map(renumbered).collect(), partial }
    }

    /// The place after a token, if the grammar allows that.
    pub fn after(&mut self, place: Progress, token: Token, piece: Piece) -> Result<Option<Progress>> {
        if piece.is_end {
            return Ok((self.sets[place.set].last() == Some(&FINISHED) && place.partial.1 == 0).then_some(place));
        }
        if piece.text.first().is_none_or(|&byte| byte == 0) {
            return Ok(None);
        }
        let by_text = self.read(place, piece.text)?;
        let waiting = Rc::clone(&self.for_tokens[place.set]);
        if waiting.is_empty() || place.partial.1 > 0 {
            return Ok(by_text);
        }
        // Tokens that no rule names all take the same step.
        self.spend(waiting.len() / 16)?;
        let is_named =
            waiting.iter().any(|&stack| matches!(self.top(stack), Element::Token { id, .. } if *id == token));
        let key = char::MAX as u32 + 1 + if is_named { 1 + token } else { 0 };
        let set = self.step(
            place.set,
            key,
            |it| matches!(*it, Element::Token { id, is_negated } if (id == token) != is_negated),
        )?;
        Ok(match by_text {
            _ if self.sets[set].is_empty() => by_text,
            Some(Progress { set: other, partial: (_, 0) }) => {
                Some(Progress { set: self.union(set, other)?, partial: (0, 0) })
            }
            _ => Some(Progress { set, partial: (0, 0) }),
        })
    }

    fn read(
        &mut self,
        Progress { mut set, partial: (mut bits, mut left) }: Progress,
        text: &[u8],
    ) -> Result<Option<Progress>> {
        for &byte in text {
            (bits, left) = match (left, byte.leading_ones()) {
                (0, 0) => (byte.into(), 0),
                (0, length @ 2..=4) if byte >= 0xc2 => (u32::from(byte & 0x7f >> length), length - 1),
                (1.., 1) => (bits << 6 | u32::from(byte & 0x3f), left - 1),
                _ => return Ok(None),
            };
            if left == 0 {
                set = self.step(set, bits.min(char::MAX.into()), |element| has_any(element, bits, bits))?;
                if self.sets[set].is_empty() {
                    return Ok(None);
                }
            }
        }
        if left == 0 {
            return Ok(Some(Progress { set, partial: (0, 0) }));
        }
        // A character that a shorter form could hold is not written in a longer one.
        let (low, high) =
            ((bits << (6 * left)).max([0, 0, 0x800, 0x1_0000][left as usize]), ((bits + 1) << (6 * left)) - 1);
        self.spend(self.sets[set].len())?;
        let can_go_on = self.sets[set].iter().any(|&stack| has_any(self.top(stack), low, high));
        Ok(can_go_on.then_some(Progress { set, partial: (bits, left) }))
    }

    /// Moves past the top of each stack that `fits`, and drops the others. `key` stands for `fits`.
    fn step(&mut self, from: usize, key: u32, fits: impl Fn(&Element) -> bool) -> Result<usize> {
        if let Some(&set) = self.transitions.get(&(from, key)) {
            return Ok(set);
        }
        let (stacks, mut seeds) = (Rc::clone(&self.sets[from]), Vec::new());
        self.spend(stacks.len().div_ceil(16))?;
        for &stack in stacks.iter() {
            if fits(self.top(stack)) {
                let Frame { element, below, .. } = self.frames[stack];
                seeds.push(self.stack(element + 1, 0, below));
            }
        }
        let set = self.expand(seeds)?;
        self.transitions.insert((from, key), set);
        Ok(set)
    }

    /// Enters rules and repetitions until each stack has something to read on top.
    fn expand(&mut self, mut open: Vec<usize>) -> Result<usize> {
        let (rules, mut seen, mut ready) = (self.rules, FxHashSet::default(), Vec::new());
        while let Some(stack) = open.pop() {
            self.spend(4)?;
            if !seen.insert(stack) {
                continue;
            }
            let (rule, after) = match (self.top(stack), self.frames.get(stack).copied()) {
                (&Element::Rule(rule), Some(Frame { element, below, .. })) => (rule, self.stack(element + 1, 0, below)),
                (&Element::Repeat { rule, min, max }, Some(Frame { element, count, below })) => {
                    if count >= min {
                        open.push(self.stack(element + 1, 0, below));
                    }
                    if Some(count) == max {
                        continue;
                    }
                    (rule, self.stack(element, count.saturating_add(1).min(max.unwrap_or(min)), below))
                }
                _ => {
                    ready.push(stack);
                    continue;
                }
            };
            open.extend(rules.rules[rule].1.iter().map(|&start| self.stack(start, 0, after)));
        }
        Ok(self.set(ready))
    }

    fn union(&mut self, a: usize, b: usize) -> Result<usize> {
        let stacks = [&*self.sets[a], &*self.sets[b]].concat();
        self.spend(stacks.len() / 4).map(|()| self.set(stacks))
    }

    fn top(&self, stack: usize) -> &'a Element {
        self.frames.get(stack).map_or(&Element::End, |frame| &self.rules.elements[frame.element])
    }

    /// A finished alternative leaves no frame, so a rule that ends with itself takes no more room each time.
    fn stack(&mut self, element: usize, count: u32, below: usize) -> usize {
        if matches!(self.rules.elements[element], Element::End) {
            return below;
        }
        *self.frame_numbers.entry(Frame { element, count, below }).or_insert_with_key(|&frame| {
            self.frames.push(frame);
            self.frames.len() - 1
        })
    }

    fn set(&mut self, mut stacks: Vec<usize>) -> usize {
        stacks.sort_unstable();
        stacks.dedup();
        if let Some(&number) = self.set_numbers.get(&*stacks) {
            return number;
        }
        let waiting =
            stacks.iter().copied().filter(|&stack| matches!(self.top(stack), Element::Token { .. })).collect();
        let stacks: Rc<[usize]> = stacks.into();
        self.for_tokens.push(waiting);
        self.set_numbers.insert(Rc::clone(&stacks), self.sets.len());
        self.sets.push(stacks);
        self.sets.len() - 1
    }

    fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        if self.steps > MOST_STEPS {
            return Err(Error::InvalidGrammar(
                "it has too many ways to read one text. Take what alternatives start with out of them".into(),
            ));
        }
        Ok(())
    }
}

/// Whether the element takes any character from `low` to `high`.
fn has_any(element: &Element, low: u32, high: u32) -> bool {
    let Element::Characters(ranges) = element else { return false };
    let first = ranges.get(ranges.partition_point(|range| *range.end() < low));
    low <= high && first.is_some_and(|range| *range.start() <= high)
}
