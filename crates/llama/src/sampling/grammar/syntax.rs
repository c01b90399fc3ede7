//! Reads GBNF, llama.cpp's notation for grammars.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use foretoken_core::Token;

use super::rules::{Element, Rules, deeper};

const LAST_CHARACTER: u32 = char::MAX as u32;

type Result<T> = std::result::Result<T, String>;

/// `token_of` finds the token that a text such as `<think>` is.
pub fn parse(text: &str, root: &str, token_of: &dyn Fn(&str) -> Option<Token>) -> Result<Rules> {
    let mut parser = Parser { text, rest: text, rules: Rules::default(), numbers: HashMap::new(), name: "", token_of };
    parser.skip_space(true);
    while !parser.rest.is_empty() {
        parser.rule()?;
    }
    let root = parser.number_of(root);
    parser.rules.check().map(|()| Rules { root, ..parser.rules })
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    rules: Rules,
    numbers: HashMap<&'a str, usize>,
    /// The rule that is being read.
    name: &'a str,
    token_of: &'a dyn Fn(&str) -> Option<Token>,
}

impl<'a> Parser<'a> {
    fn rule(&mut self) -> Result<()> {
        self.name = self.word().ok_or_else(|| self.expected("the name of a rule"))?;
        let number = self.number_of(self.name);
        self.skip_space(false);
        self.expect("::=")?;
        self.rules.rules[number].1 = self.alternatives(false)?;
        if !self.rest.is_empty() && !self.rest.starts_with(['\r', '\n']) {
            return Err(self.expected("the end of the line"));
        }
        self.skip_space(true);
        Ok(())
    }

    /// A line break ends them, unless they are in brackets.
    fn alternatives(&mut self, is_nested: bool) -> Result<Vec<usize>> {
        let mut starts = Vec::new();
        while starts.is_empty() || self.take("|") {
            self.skip_space(true);
            let mut sequence = Vec::new();
            while let Some(mut item) = self.item()? {
                self.skip_space(is_nested);
                while let Some((min, max)) = self.repetition(is_nested)? {
                    let starts = vec![self.store(item)];
                    item = vec![Element::Repeat { rule: self.add_rule(self.name, starts), min, max }];
                    self.skip_space(is_nested);
                }
                sequence.extend(item);
            }
            starts.push(self.store(sequence));
        }
        Ok(starts)
    }

    fn item(&mut self) -> Result<Option<Vec<Element>>> {
        let element = if self.take("\"") {
            let mut characters = Vec::new();
            while !self.take("\"") {
                characters.push(self.character().map(|it| Element::Characters(vec![it..=it]))?);
            }
            return Ok(Some(characters));
        } else if self.take("[") {
            Element::Characters(self.class()?)
        } else if self.take(".") {
            Element::Characters(vec![0..=LAST_CHARACTER])
        } else if self.take("(") {
            let starts = deeper(|| self.alternatives(true))?;
            self.expect(")")?;
            Element::Rule(self.add_rule(self.name, starts))
        } else if self.rest.starts_with(['<', '!']) {
            let is_negated = self.take("!");
            Element::Token { id: self.token()?, is_negated }
        } else if let Some(name) = self.word() {
            Element::Rule(self.number_of(name))
        } else {
            return Ok(None);
        };
        Ok(Some(vec![element]))
    }

    fn repetition(&mut self, is_nested: bool) -> Result<Option<(u32, Option<u32>)>> {
        for (sign, bounds) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.take(sign) {
                return Ok(Some(bounds));
            }
        }
        if !self.take("{") {
            return Ok(None);
        }
        let min = self.integer(is_nested)?.ok_or_else(|| self.expected("a number"))?;
        let max = if self.take(",") { self.integer(is_nested)? } else { Some(min) };
        if max.is_some_and(|max| max < min) {
            return Err(self.expected(&format!("a maximum of at least {min}")));
        }
        self.expect("}").map(|()| Some((min, max)))
    }

    fn class(&mut self) -> Result<Vec<RangeInclusive<u32>>> {
        let (is_negated, mut listed) = (self.take("^"), Vec::new());
        while !self.take("]") {
            let first = self.character()?;
            let last = if !self.rest.starts_with("-]") && self.take("-") { self.character()? } else { first };
            listed.push(first..=last);
        }
        // The gaps between ranges are in order and apart, and so are the gaps between those.
        listed.sort_by_key(|range| *range.start());
        Ok(if is_negated { gaps(&listed) } else { gaps(&gaps(&listed)) })
    }

    fn character(&mut self) -> Result<u32> {
        let mut characters = self.rest.chars();
        let (first, escaped) = (characters.next().ok_or_else(|| self.expected("a closing mark"))?, characters.next());
        let hex = |digits: usize| {
            let digits = self.rest.get(2..2 + digits).filter(|it| it.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
            Some((u32::from_str_radix(digits, 16).ok()?.min(LAST_CHARACTER), 2 + digits.len()))
        };
        let found = match (first, escaped) {
            ('\\', Some('x')) => hex(2),
            ('\\', Some('u')) => hex(4),
            ('\\', Some('U')) => hex(8),
            ('\\', Some('t')) => Some((9, 2)),
            ('\\', Some('n')) => Some((10, 2)),
            ('\\', Some('r')) => Some((13, 2)),
            ('\\', other) => other.filter(|&it| "\\\"[]-".contains(it)).map(|it| (it.into(), 2)),
            _ => Some((first.into(), first.len_utf8())),
        };
        let (value, length) = found.ok_or_else(|| self.expected("a known escape"))?;
        self.rest = &self.rest[length..];
        Ok(value)
    }

    /// `<[7]>` by its number, or `<think>` by its text.
    fn token(&mut self) -> Result<Token> {
        let text = self.rest.find('>').map(|end| &self.rest[..=end]).filter(|text| text.starts_with('<'));
        let id = text.and_then(|text| match text.strip_prefix("<[") {
            Some(number) => number.strip_suffix("]>")?.parse().ok(),
            None => (self.token_of)(text),
        });
        let id = id.ok_or_else(|| self.expected("one token of the vocabulary"))?;
        self.rest = &self.rest[text.map_or(0, str::len)..];
        Ok(id)
    }

    fn integer(&mut self, is_nested: bool) -> Result<Option<u32>> {
        self.skip_space(is_nested);
        let digits = self.take_while(|it| it.is_ascii_digit());
        self.skip_space(is_nested);
        (!digits.is_empty()).then(|| digits.parse()).transpose().map_err(|_| self.expected("a smaller number"))
    }

    fn word(&mut self) -> Option<&'a str> {
        Some(self.take_while(|it| it.is_ascii_alphanumeric() || it == '-')).filter(|word| !word.is_empty())
    }

    fn skip_space(&mut self, line_breaks: bool) {
        loop {
            self.take_while(|it| it == ' ' || it == '\t' || (line_breaks && (it == '\r' || it == '\n')));
            if !self.take("#") {
                return;
            }
            self.take_while(|it| it != '\r' && it != '\n');
        }
    }

    fn take_while(&mut self, is_wanted: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(|it| !is_wanted(it)).unwrap_or(self.rest.len()));
        taken
    }

    fn take(&mut self, sign: &str) -> bool {
        self.rest.strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, sign: &str) -> Result<()> {
        if self.take(sign) { Ok(()) } else { Err(self.expected(sign)) }
    }

    fn expected(&self, what: &str) -> String {
        let line = 1 + self.text[..self.text.len() - self.rest.len()].matches('\n').count();
        format!("line {line} needs {what} before {:?}", self.rest.chars().take(20).collect::<String>())
    }

    fn number_of(&mut self, name: &'a str) -> usize {
        let number = self.numbers.get(name).copied().unwrap_or_else(|| self.add_rule(name, Vec::new()));
        *self.numbers.entry(name).or_insert(number)
    }

    fn add_rule(&mut self, name: &str, starts: Vec<usize>) -> usize {
        // Only the start of a name is kept, because every group has a copy.
        self.rules.rules.push((name.chars().take(60).collect(), starts));
        self.rules.rules.len() - 1
    }

    /// Returns where the alternative starts.
    fn store(&mut self, sequence: Vec<Element>) -> usize {
        let start = self.rules.elements.len();
        self.rules.elements.extend(sequence.into_iter().chain([Element::End]));
        start
    }
}

/// The characters in none of the ranges, which are in the order of their starts.
fn gaps(ranges: &[RangeInclusive<u32>]) -> Vec<RangeInclusive<u32>> {
    let (mut gaps, mut next) = (Vec::new(), 0);
    for range in ranges.iter().filter(|range| !range.is_empty()) {
        gaps.extend((next < *range.start()).then(|| next..=range.start() - 1));
        next = next.max(range.end() + 1);
    }
    gaps.extend((next <= LAST_CHARACTER).then_some(next..=LAST_CHARACTER));
    gaps
}
