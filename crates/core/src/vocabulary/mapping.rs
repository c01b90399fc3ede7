//! Whether and how the target's tokens become a draft model's. A draft never chooses a token, so no mapping can make
//! an answer wrong.

use std::sync::Arc;

use super::tokens::Vocabulary;
use crate::Token;

/// The share of each vocabulary's ordinary tokens that the other must have for a table to do.
const NEARLY_ALL: f64 = 0.97;
/// A vocabulary that cannot spell this is of a kind whose texts we cannot read.
const SAMPLE: &[u8] = b"The quick brown fox, 42";

/// What chat formats put before and after a turn. A model has at most one of each in use, and the rarer come first.
const TURN_MARKERS: [&[&str]; 2] = [
    &["<|start_header_id|>", "<start_of_turn>", "<|turn>", "<|start_of_role|>", "<|im_start|>", "<|start|>"],
    &["<|eot_id|>", "<end_of_turn>", "<turn|>", "<|im_end|>", "<|end|>"],
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// Every id that both have spells the same.
    Same,
    /// Nearly all texts are in both, so tokens are mapped one to one.
    Near,
    /// Another tokenizer, so tokens are mapped through the text.
    Text,
}

pub struct Mapping {
    pub fit: Fit,
    pub(super) target: Arc<Vocabulary>,
    pub(super) draft: Arc<Vocabulary>,
    to_draft: Vec<Option<Token>>,
    to_target: Vec<Option<Token>>,
}

impl Mapping {
    /// Fails with `"target"` or `"draft"`: the one whose tokens spell no text.
    pub fn between(target: Arc<Vocabulary>, draft: Arc<Vocabulary>) -> Result<Self, &'static str> {
        let (mut to_draft, mut to_target) = (by_text(&target, &draft), by_text(&draft, &target));
        let fit = if share(&target, &to_draft).min(share(&draft, &to_target)) < NEARLY_ALL {
            Fit::Text
        } else if to_draft.iter().zip(0..draft.size() as Token).all(|(&other, token)| other == Some(token)) {
            Fit::Same
        } else {
            Fit::Near
        };
        if fit == Fit::Text {
            let is_unreadable = |it: &Vocabulary| it.decode(&it.encode(SAMPLE)) != SAMPLE;
            if let Some((_, name)) = [(&target, "target"), (&draft, "draft")].iter().find(|it| is_unreadable(it.0)) {
                return Err(name);
            }
        } else {
            // Two tokens that share an id and nothing else have been renamed.
            for ((forth, back), token) in to_draft.iter_mut().zip(&mut to_target).zip(0..) {
                if forth.is_none() && back.is_none() {
                    (*forth, *back) = (Some(token), Some(token));
                }
            }
        }
        fill_in(&target, &draft, &mut to_draft);
        fill_in(&draft, &target, &mut to_target);
        Ok(Self { fit, target, draft, to_draft, to_target })
    }

    /// The nearest token of the draft model, or a line break.
    pub fn to_draft(&self, token: Token) -> Token {
        self.to_draft.get(token as usize).copied().flatten().or_else(|| self.draft.id_of(b"\n")).unwrap_or(0)
    }

    /// How many of the draft model's first tokens hold all that the target has a use for. The rest is padding.
    pub fn usable_tokens(&self) -> usize {
        if self.fit == Fit::Same { self.target.size().min(self.draft.size()) } else { self.draft.size() }
    }

    pub fn to_target(&self, token: Token) -> Option<Token> {
        self.to_target.get(token as usize).copied().flatten()
    }
}

fn by_text(from: &Vocabulary, to: &Vocabulary) -> Vec<Option<Token>> {
    let find = |token| match from.text(token) {
        text if text == to.text(token) && (token as usize) < to.size() => Some(token),
        text if from.is_marker(token) => to.marker(text),
        text => to.id_of(text),
    };
    (0..from.size() as Token).map(find).collect()
}

fn share(from: &Vocabulary, table: &[Option<Token>]) -> f64 {
    let ordinary = || table.iter().zip(0..).filter(|&(_, token)| !from.is_marker(token));
    ordinary().filter(|(other, _)| other.is_some()).count() as f64 / ordinary().count().max(1) as f64
}

/// A turn's marker becomes the other model's, and an ordinary token the first of those that spell it.
fn fill_in(from: &Vocabulary, to: &Vocabulary, table: &mut [Option<Token>]) {
    for (other, token) in table.iter_mut().zip(0..).filter(|(other, _)| other.is_none()) {
        let text = from.text(token);
        *other = if from.is_marker(token) {
            let role = TURN_MARKERS.iter().find(|names| names.iter().any(|name| name.as_bytes() == text));
            role.and_then(|names| names.iter().find_map(|name| to.marker(name.as_bytes())))
        } else {
            to.first_token(text)
        };
    }
}
