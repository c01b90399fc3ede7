//! Tokens as bytes, and bytes as tokens.
//!
//! It needs only what every model file says about its tokenizer, so it also serves models that our llama.cpp cannot
//! load. Markers and added tokens are found first. The text between them is split into words, and each word's
//! neighbouring pieces are merged, the pair with the best rank first, until no pair is a token.

use aho_corasick::{AhoCorasick, MatchKind};
use rustc_hash::FxHashMap;

use super::splitting::Family;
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

/// What a GGUF file says about its tokenizer beside the tokens. Each part may be missing.
#[derive(Default)]
pub struct Rules<'a> {
    /// `tokenizer.ggml.pre`, which names the way in which words are split.
    pub family: Option<&'a str>,
    /// The pairs that are merged, the first first, each with a space between its halves.
    pub merges: Vec<&'a str>,
    /// In place of those, a score for each token. The highest is merged first.
    pub scores: Vec<f32>,
}

enum Splitting {
    /// A byte-level tokenizer's patterns.
    By(Family),
    /// SentencePiece has no words. But no token reaches over two bytes that are neighbours in none, so the text can
    /// be cut there. This says of each pair of bytes whether a token has it.
    BetweenStrangers(Box<[[bool; 256]]>),
}

pub struct Vocabulary {
    bytes: Vec<u8>,
    /// Where each token's text starts in `bytes`, and last where all end.
    starts: Vec<u32>,
    is_marker: Vec<bool>,
    ids: FxHashMap<Box<[u8]>, Token>,
    markers: FxHashMap<Box<[u8]>, Token>,
    /// Finds the markers and the added tokens in a text.
    special: Option<AhoCorasick>,
    /// The lower a token's rank, the sooner it is merged. An infinite one never is.
    ranks: Vec<f32>,
    splitting: Splitting,
}

impl Vocabulary {
    /// `kind` and the tokens are as in a GGUF file. Without [`Self::with_rules`], tokens are merged in the order of
    /// their ids, and the way to split words is guessed.
    pub fn new<'a>(kind: &str, tokens: impl IntoIterator<Item = (&'a str, TokenType)>) -> Self {
        let (mut bytes, mut starts, mut is_marker, mut special) = (Vec::new(), vec![0], Vec::new(), Vec::new());
        let (mut ids, mut markers) = (FxHashMap::default(), FxHashMap::default());
        for ((text, token_type), id) in tokens.into_iter().zip(0..) {
            let marks =
                token_type == TokenType::Control || (token_type == TokenType::Added && text.starts_with(['<', '[']));
            let spelled: Box<[u8]> = match token_type {
                _ if marks => text.as_bytes().into(),
                TokenType::Byte => {
                    text.get(3..5).and_then(|hex| u8::from_str_radix(hex, 16).ok()).into_iter().collect()
                }
                _ => spell(text, kind == "gpt2" && token_type == TokenType::Normal).into(),
            };
            bytes.extend(&spelled);
            starts.push(bytes.len() as u32);
            is_marker.push(marks);
            if (marks || token_type == TokenType::Added) && !spelled.is_empty() {
                special.push(spelled.clone());
            }
            let known = if marks { &mut markers } else { &mut ids }.entry(spelled).or_insert(id);
            // A byte token is for what no other token spells, whichever of them comes first.
            if token_type != TokenType::Byte {
                *known = id;
            }
        }
        let splitting = match kind {
            "gpt2" if ids.contains_key(&b".\n"[..]) => Splitting::By(Family::Llama3),
            "gpt2" => Splitting::By(Family::Gpt2),
            _ => {
                let mut are_neighbours = vec![[false; 256]; 256];
                let pairs = ids.keys().flat_map(|text| text.windows(2));
                pairs.for_each(|pair| are_neighbours[usize::from(pair[0])][usize::from(pair[1])] = true);
                Splitting::BetweenStrangers(are_neighbours.into())
            }
        };
        let special = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(special).ok();
        let ranks = (0..is_marker.len()).map(|id| id as f32).collect();
        Self { bytes, starts, is_marker, ids, markers, special, ranks, splitting }
    }

    pub fn with_rules(mut self, Rules { family, merges, scores }: Rules) -> Self {
        let is_byte_level = matches!(self.splitting, Splitting::By(_));
        if let Some(family) = Family::named(family.unwrap_or("default")).filter(|_| is_byte_level) {
            self.splitting = Splitting::By(family);
        }
        if !merges.is_empty() {
            self.ranks.fill(f32::INFINITY);
            for (rank, pair) in merges.into_iter().enumerate().rev() {
                if let Some(token) = self.id_of(&spell(&pair.replacen(' ', "", 1), is_byte_level)) {
                    self.ranks[token as usize] = rank as f32;
                }
            }
        } else if scores.len() == self.size() {
            self.ranks = scores.into_iter().map(|score| -score).collect();
        }
        self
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
        let text = match self.special.as_ref().and_then(|special| special.find(text)) {
            Some(found) if found.start() == 0 => {
                let word = &text[..found.end()];
                return (word.len(), self.marker(word).or_else(|| self.id_of(word)).into_iter().collect());
            }
            Some(found) => &text[..found.start()],
            None => text,
        };
        match &self.splitting {
            Splitting::By(family) => {
                let word = family.first_word(text);
                (word.len(), self.id_of(word).map_or_else(|| self.merge(word), |token| vec![token]))
            }
            Splitting::BetweenStrangers(are_neighbours) => {
                let goes_on = |&left: &u8, &right: &u8| are_neighbours[usize::from(left)][usize::from(right)];
                let word = text.chunk_by(goes_on).next().unwrap_or(text);
                (word.len(), self.merge(word))
            }
        }
    }

    fn merge(&self, word: &[u8]) -> Vec<Token> {
        // SentencePiece starts from the characters that it knows, and the others from bytes.
        let (mut bounds, has_characters) = (vec![0], matches!(self.splitting, Splitting::BetweenStrangers(_)));
        while let Some(&at) = bounds.last().filter(|&&at| at < word.len()) {
            let character = word.get(at..at + (word[at].leading_ones() as usize).max(1));
            bounds.push(at + character.filter(|it| has_characters && self.id_of(it).is_some()).map_or(1, <[u8]>::len));
        }
        // The rank of the token that the pieces before and after each bound would make.
        let rank_at = |bounds: &[usize], at: usize| {
            let joined = (at > 0 && at + 1 < bounds.len()).then(|| self.id_of(&word[bounds[at - 1]..bounds[at + 1]]));
            joined.flatten().map_or(f32::INFINITY, |token| self.ranks[token as usize])
        };
        let mut ranks: Vec<f32> = (0..bounds.len()).map(|at| rank_at(&bounds, at)).collect();
        while let Some(at) =
            (0..ranks.len()).filter(|&at| ranks[at] < f32::INFINITY).min_by(|&a, &b| ranks[a].total_cmp(&ranks[b]))
        {
            bounds.remove(at);
            ranks.remove(at);
            (ranks[at - 1], ranks[at]) = (rank_at(&bounds, at - 1), rank_at(&bounds, at));
        }
        bounds.windows(2).filter_map(|pair| self.id_of(&word[pair[0]..pair[1]])).collect()
    }
}

fn spell(text: &str, is_byte_level: bool) -> Vec<u8> {
    if is_byte_level { text.chars().filter_map(byte_shown_as).collect() } else { text.replace('▁', " ").into_bytes() }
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
