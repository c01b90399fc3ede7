//! How an answer spells the gaps of a text that it copies: its line breaks, its indentation and its escapes.
//!
//! A gap is all the white space and backslashes between two other bytes, with `\n`, `\r` and `\t` as a whole.

use std::cmp::Ordering;

/// The pairs of indentations that are remembered.
const INDENTS: usize = 8;
/// No indentation is guessed to be wider.
const WIDEST_INDENT: f64 = 256.0;
const ESCAPES: [(u8, u8); 4] = [(b'\n', b'n'), (b'\r', b'r'), (b'\t', b't'), (b'\\', b'\\')];

pub fn is_in_gap(byte: u8, previous: Option<u8>) -> bool {
    matches!((previous, byte), (_, b' ' | b'\t' | b'\r' | b'\n' | b'\\') | (Some(b'\\'), b'n' | b'r' | b't'))
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Escaping {
    #[default]
    Same,
    /// The answer is in a JSON string, and the source is not.
    Added,
    Removed,
}

#[derive(Clone, Default)]
pub struct Spelling {
    /// Whether any gap has differed from the source's.
    pub differs: bool,
    escaping: Escaping,
    uses_crlf: Option<bool>,
    indents_blank_lines: bool,
    /// Indentations of the source with those that the answer has for them, the latest first.
    indents: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Spelling {
    /// Learns from a gap of the source and the answer's gap in its place. `next` follows both.
    pub fn learn(&mut self, source: &[u8], answer: &[u8], next: u8) {
        if next == b'"' && !source.contains(&b'\n') && !answer.contains(&b'\n') {
            let backslashes = |gap: &[u8]| gap.iter().rev().take_while(|&&byte| byte == b'\\').count();
            self.set_escaping(backslashes(answer).cmp(&backslashes(source)));
        }
        let Some((source, answer)) = self.learn_line_break(source, answer) else { return };
        let (lines, source_lines) = (lines_of(&answer), lines_of(&source));
        if let ([_, blank, _, ..], [_, [], _, ..]) = (&lines[..], &source_lines[..]) {
            self.indents_blank_lines = !blank.is_empty();
        }
        if let (Some(&indent), Some(&own)) = (source_lines.last(), lines.last()) {
            self.differs |= indent != own;
            self.indents.retain(|known| known.0 != indent);
            self.indents.insert(0, (indent.into(), own.into()));
            self.indents.truncate(INDENTS);
        }
    }

    /// What the answer will write for a gap of the source, of which it has written `started`.
    pub fn finish(&mut self, source: &[u8], started: &[u8], next: u8) -> Vec<u8> {
        if let Some(rest) = self.spell(source, next).strip_prefix(started) {
            return rest.into();
        }
        // The gap has turned out differently, which is the first sign of another spelling.
        if started.contains(&b'\\') && !source.contains(&b'\\') && (next == b'"' || source.contains(&b'\n')) {
            self.set_escaping(Ordering::Greater);
        }
        if started.ends_with(b"\r") {
            (self.uses_crlf, self.differs) = (Some(true), true);
        }
        self.learn_line_break(source, started);
        if let Some(rest) = self.spell(source, next).strip_prefix(started) {
            return rest.into();
        }
        // Tokenizers leave the last space of an indentation to the word after it.
        let spaces = started.iter().rev().take_while(|&&byte| byte == b' ').count();
        let rest = &b" "[..spaces % 2];
        self.learn(source, &[started, rest].concat(), next);
        rest.into()
    }

    /// The answer's gap for one of the source.
    pub fn spell(&self, source: &[u8], next: u8) -> Vec<u8> {
        let mut gap = if self.escaping == Escaping::Removed { unescape(source) } else { source.into() };
        if let [first, blank @ .., last] = &lines_of(&gap)[..] {
            let line_break: &[u8] = if self.uses_crlf.unwrap_or(gap.contains(&b'\r')) { b"\r\n" } else { b"\n" };
            let blank = blank.iter().map(|&it| if self.indents_blank_lines { self.indent(it) } else { it.into() });
            let lines: Vec<_> = [first.to_vec()].into_iter().chain(blank).chain([self.indent(last)]).collect();
            gap = lines.join(line_break);
        }
        if self.escaping != Escaping::Added {
            return gap;
        }
        let escape = |&byte: &u8| ESCAPES.iter().find(|it| it.0 == byte).map_or(vec![byte], |it| vec![b'\\', it.1]);
        gap.iter().flat_map(escape).chain((next == b'"').then_some(b'\\')).collect()
    }

    /// Whether the answer has shown what it makes of this gap's indentation.
    pub fn has_shown(&self, source: &[u8]) -> bool {
        match lines_of(source)[..] {
            [_, .., last] if self.indents.iter().any(|(indent, own)| indent != own) => {
                self.indents.len() > 1 || self.indents[0].0 == last
            }
            _ => true,
        }
    }

    /// If both gaps have a line break, learns from that and returns them without escapes.
    fn learn_line_break(&mut self, source: &[u8], answer: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
        let is_escaped = [source, answer].map(|gap| !gap.contains(&b'\n'));
        let [source, answer] =
            [source, answer].map(|gap| if gap.contains(&b'\n') { gap.into() } else { unescape(gap) });
        if !(source.contains(&b'\n') && answer.contains(&b'\n')) || is_escaped == [true; 2] {
            return None;
        }
        self.set_escaping(is_escaped[1].cmp(&is_escaped[0]));
        self.uses_crlf = Some(answer.contains(&b'\r'));
        self.differs |= answer.contains(&b'\r') != source.contains(&b'\r');
        Some((source, answer))
    }

    fn set_escaping(&mut self, answer_to_source: Ordering) {
        self.escaping = [Escaping::Removed, Escaping::Same, Escaping::Added][(answer_to_source as i8 + 1) as usize];
        self.differs |= self.escaping != Escaping::Same;
    }

    /// An indentation that is new lies on the line through the latest two.
    fn indent(&self, source: &[u8]) -> Vec<u8> {
        if let Some(known) = self.indents.iter().find(|known| known.0 == source) {
            return known.1.clone();
        }
        let changed = self.indents.iter().find(|(indent, own)| indent != own);
        let Some((indent, own)) = changed.filter(|_| !source.contains(&b'\\')) else { return source.into() };
        let (x, y) = (indent.len() as f64, own.len() as f64);
        let slope = match self.indents.iter().find(|other| other.0.len() != indent.len()) {
            Some(other) => (other.1.len() as f64 - y) / (other.0.len() as f64 - x),
            None if x > 0.0 && y > 0.0 && indent.first() != own.first() => y / x,
            None => 1.0,
        };
        let width = (y + slope * (source.len() as f64 - x)).round().clamp(0.0, WIDEST_INDENT);
        vec![*own.first().or(source.first()).unwrap_or(&b' '); width as usize]
    }
}

fn lines_of(gap: &[u8]) -> Vec<&[u8]> {
    gap.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line)).collect()
}

/// A backslash that escapes the byte after the gap goes.
fn unescape(gap: &[u8]) -> Vec<u8> {
    let mut bytes = gap.iter().copied();
    let next = || match bytes.next()? {
        b'\\' => bytes.next().map(|letter| ESCAPES.iter().find(|it| it.1 == letter).map_or(letter, |it| it.0)),
        byte => Some(byte),
    };
    std::iter::from_fn(next).collect()
}
