//! One answer of a target model, as `bench/record.ts` writes it.

use foretoken_core::vocabulary::Vocabulary;
use foretoken_core::{Guess, Token};
use serde::Deserialize;

/// A refuted token, the top token after it, and that one's probability.
type RankedRow = (Token, Token, f64);

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Recording {
    pub id: String,
    pub category: String,
    pub prompt: Vec<Token>,
    pub answer: Vec<Token>,
    /// For each token of the answer, the draft model's top token and its probability, given the real
    /// tokens before it.
    pub guesses: Vec<(Token, f64)>,
    /// The same for its top three tokens, if they were recorded.
    #[serde(default)]
    pub choices: Vec<Vec<(Token, f64)>>,
    /// What the target ranked first after refuted tokens, each with the number of the answer's tokens before it.
    #[serde(default)]
    pub candidates: Vec<(usize, Vec<RankedRow>)>,
    /// The text that an edit changes.
    #[serde(default)]
    pub original: Vec<Token>,
}

impl Recording {
    pub(crate) fn answer_text(&self, vocabulary: &Vocabulary) -> String {
        String::from_utf8_lossy(&vocabulary.decode(&self.answer)).into_owned()
    }

    pub fn parse_lines(text: &str) -> serde_json::Result<Vec<Self>> {
        serde_json::Deserializer::from_str(text).into_iter().collect()
    }

    /// The model's guess after `answer`. What it would say after a wrong token was not recorded, and is
    /// taken to be as confident as after the right one: such a guess is never accepted either way.
    pub fn guess_after(&self, answer: &[Token]) -> Guess {
        let (token, confidence) = self.guesses[answer.len() % self.guesses.len()];
        Guess::new(token, confidence)
    }
}
