//! Tokens as bytes, and bytes as tokens.
//!
//! It needs only the texts of the tokens, which every model file has, so it also serves models that our llama.cpp
//! cannot load. Text is split into words, whose bytes are merged in the order of the ids. That is not quite every
//! tokenizer's rule, and need not be: a draft that is split wrongly is just refuted.

use std::sync::LazyLock;

use regex::bytes::Regex;
use rustc_hash::FxHashMap;

use crate::Token;

/// A longer word is cut, since merging takes time with the square of its length.
const LONGEST_WORD: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenType {
    Normal,
    /// A marker such as `<|im_end|>`, or padding.
    Control,
    /// Added by hand, so its text is not encoded.
    Added,
    /// Spelled like `<0x0A>`.
    Byte,
}

impl TokenType {
    /// From the number that GGUF has for it.
    pub fn numbered(number: u8) -> Self {
        match number {
            2 | 3 | 5 => Self::Control,
            4 => Self::Added,
            6 => Self::Byte,
            _ => Self::Normal,
        }
    }
}

/// How a family of tokenizers splits a text into words.
#[derive(Clone, Copy, PartialEq)]
enum Splitting {
    /// Letters, digits and signs apart. The last character of white space goes to the next word.
    Gpt2,
    /// The same, but line breaks end a word, and a sign may start a word of letters.
    Llama3,
    /// At spaces alone.
    SentencePiece,
}

static WORDS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    [
        r"'(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|PART|\s+",
        r"'(?:[stmd]|re|ve|ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|PART|\s*[\r\n]+|\s+",
        r" ?\S+|PART|[\r\n\t]+| +",
    ]
    // A text may start or end with a part of a character.
    .map(|words| format!("^(?:{})", words.replace("PART", r" ?(?-u:[\x80-\xff])+")))
    .map(|words| Regex::new(&words).expect("a valid pattern"))
});

pub struct Vocabulary {
    bytes: Vec<u8>,
    /// Where each token's text starts in `bytes`, and last where all end.
    starts: Vec<u32>,
    is_marker: Vec<bool>,
    ids: FxHashMap<Box<[u8]>, Token>,
    markers: FxHashMap<Box<[u8]>, Token>,
    splitting: Splitting,
}

impl Vocabulary {
    /// `kind` and the tokens are as in a GGUF file.
    pub fn new<'a>(kind: &str, tokens: impl IntoIterator<Item = (&'a str, TokenType)>) -> Self {
        let (bytes, is_marker, ids, markers) = Default::default();
        let mut this = Self { bytes, starts: vec![0], is_marker, ids, markers, splitting: Splitting::SentencePiece };
        for ((text, token_type), id) in tokens.into_iter().zip(0..) {
            let is_marker =
                token_type == TokenType::Control || (token_type == TokenType::Added && text.starts_with(['<', '[']));
            let spelled: Box<[u8]> = match token_type {
                _ if is_marker => text.as_bytes().into(),
                TokenType::Byte => {
                    text.get(3..5).and_then(|hex| u8::from_str_radix(hex, 16).ok()).into_iter().collect()
                }
                TokenType::Normal if kind == "gpt2" => text.chars().filter_map(byte_shown_as).collect(),
                _ => text.replace('▁', " ").into_bytes().into(),
            };
            this.bytes.extend(&spelled);
            this.starts.push(this.bytes.len() as u32);
            this.is_marker.push(is_marker);
            // A byte token comes before the normal one with its text, which is the one to use.
            if is_marker { &mut this.markers } else { &mut this.ids }.insert(spelled, id);
        }
        if kind == "gpt2" {
            this.splitting = if this.id_of(b".\n").is_some() { Splitting::Llama3 } else { Splitting::Gpt2 };
        }
        this
    }

    pub fn size(&self) -> usize {
        self.is_marker.len()
    }

    /// Empty for a token that it lacks.
    pub fn text(&self, token: Token) -> &[u8] {
        match self.starts.get(token as usize..) {
            Some(&[start, end, ..]) => &self.bytes[start as usize..end as usize],
            _ => &[],
        }
    }

    pub fn decode(&self, tokens: &[Token]) -> Vec<u8> {
        tokens.iter().flat_map(|&token| self.text(token)).copied().collect()
    }

    pub fn is_marker(&self, token: Token) -> bool {
        self.is_marker.get(token as usize).is_some_and(|&is_marker| is_marker)
    }

    /// The token, other than a marker, whose whole text this is.
    pub fn id_of(&self, text: &[u8]) -> Option<Token> {
        self.ids.get(text).copied()
    }

    pub fn marker(&self, text: &[u8]) -> Option<Token> {
        self.markers.get(text).copied()
    }

    pub fn encode(&self, mut text: &[u8]) -> Vec<Token> {
        let mut tokens = Vec::new();
        while !text.is_empty() {
            let (length, word) = self.first_word(text);
            tokens.extend(word);
            text = &text[length..];
        }
        tokens
    }

    pub fn first_token(&self, text: &[u8]) -> Option<Token> {
        self.first_word(text).1.first().copied()
    }

    /// The length of the first word and its tokens. A byte that no token spells is left out.
    pub(super) fn first_word(&self, text: &[u8]) -> (usize, Vec<Token>) {
        let text = &text[..text.len().min(LONGEST_WORD)];
        let word = match (0..text.len()).find_map(|at| Some((at, self.marker_at(&text[at..])?))) {
            Some((0, marker)) => return (self.text(marker).len(), vec![marker]),
            Some((at, _)) => self.split(&text[..at]),
            None => self.split(text),
        };
        (word.len(), self.id_of(word).map_or_else(|| self.merge(word), |token| vec![token]))
    }

    fn marker_at(&self, text: &[u8]) -> Option<Token> {
        let closing = match text[0] {
            b'<' => b'>',
            b'[' => b']',
            _ => return None,
        };
        self.marker(&text[..=text.iter().position(|&byte| byte == closing)?])
    }

    fn split<'a>(&self, text: &'a [u8]) -> &'a [u8] {
        let word = &text[..WORDS[self.splitting as usize].find(text).map_or(text.len(), |found| found.end())];
        let lends_its_end = match (word, text.get(word.len())) {
            ([] | [_], _) | (_, None) => false,
            _ if !word.iter().all(u8::is_ascii_whitespace) => false,
            // Where no token has a space before a digit, digits were split off first.
            (_, Some(b'0'..=b'9')) if self.splitting == Splitting::Gpt2 => self.id_of(b" 1").is_some(),
            ([.., b'\n' | b'\r'], _) => self.splitting == Splitting::Gpt2,
            ([.., b'\t'], _) => self.splitting != Splitting::SentencePiece,
            _ => true,
        };
        &word[..word.len() - usize::from(lends_its_end)]
    }

    fn merge(&self, word: &[u8]) -> Vec<Token> {
        // SentencePiece starts from the characters that it knows, and the others from bytes.
        let mut bounds = vec![0];
        while let Some(&at) = bounds.last().filter(|&&at| at < word.len()) {
            let character = word.get(at..at + (word[at].leading_ones() as usize).max(1));
            let known = character.filter(|it| self.splitting == Splitting::SentencePiece && self.id_of(it).is_some());
            bounds.push(at + known.map_or(1, <[u8]>::len));
        }
        let joined = |bounds: &[usize], at: usize| Some((self.id_of(&word[bounds[at - 1]..bounds[at + 1]])?, at));
        while let Some((_, at)) = (1..bounds.len() - 1).filter_map(|at| joined(&bounds, at)).min() {
            bounds.remove(at);
        }
        bounds.windows(2).filter_map(|pair| self.id_of(&word[pair[0]..pair[1]])).collect()
    }
}

/// A byte-level tokenizer shows each printable byte as itself, and the other 68 as the characters from U+0100 on.
fn byte_shown_as(character: char) -> Option<u8> {
    match character as u32 {
        code @ ..256 => Some(code as u8),
        code @ 256..=288 => Some((code - 256) as u8),
        code @ 289..=322 => Some((code - 162) as u8),
        323 => Some(173),
        _ => None,
    }
}
