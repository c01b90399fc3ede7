//! A parsed grammar, and the check that matching it always makes progress.

use std::ops::RangeInclusive;

use foretoken_core::Token;

/// Runs `call` with enough stack for a few more levels: rules can be nested as deeply as a grammar is long.
pub fn deeper<T>(call: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(64 << 10, 1 << 20, call)
}

pub enum Element {
    /// Ranges of code points, in order and apart.
    Characters(Vec<RangeInclusive<u32>>),
    Token {
        id: Token,
        is_negated: bool,
    },
    Rule(usize),
    Repeat {
        rule: usize,
        min: u32,
        max: Option<u32>,
    },
    /// Ends each alternative.
    End,
}

#[derive(Default)]
pub struct Rules {
    pub elements: Vec<Element>,
    /// For each rule, its name and where each of its alternatives starts. Groups have the name of the rule around them.
    pub rules: Vec<(String, Vec<usize>)>,
    pub root: usize,
}

#[derive(Clone, Copy)]
enum Visit {
    Open,
    Done { can_be_empty: bool },
}

impl Rules {
    /// Refuses a rule that is missing, or that can come back to itself without reading any text.
    pub fn check(&self) -> Result<(), String> {
        let visits = &mut vec![None; self.rules.len()];
        (0..self.rules.len()).try_for_each(|rule| self.can_be_empty(rule, visits).map(drop))
    }

    fn can_be_empty(&self, rule: usize, visits: &mut [Option<Visit>]) -> Result<bool, String> {
        let (name, alternatives) = &self.rules[rule];
        match visits[rule].replace(Visit::Open) {
            Some(Visit::Open) => return Err(format!("the rule {name:?} is left-recursive")),
            None if alternatives.is_empty() => return Err(format!("it has no rule {name:?}")),
            Some(done @ Visit::Done { can_be_empty }) => {
                visits[rule] = Some(done);
                return Ok(can_be_empty);
            }
            None => {}
        }
        let mut can_be_empty = false;
        for &start in alternatives {
            for element in &self.elements[start..] {
                let goes_on = match *element {
                    Element::Rule(inner) => deeper(|| self.can_be_empty(inner, visits))?,
                    Element::Repeat { max: Some(0), .. } => true,
                    Element::Repeat { rule: inner, min, .. } => {
                        deeper(|| self.can_be_empty(inner, visits))? || min == 0
                    }
                    _ => false,
                };
                can_be_empty |= matches!(element, Element::End);
                if !goes_on {
                    break;
                }
            }
        }
        visits[rule] = Some(Visit::Done { can_be_empty });
        Ok(can_be_empty)
    }
}
