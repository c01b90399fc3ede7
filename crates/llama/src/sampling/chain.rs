//! Stages in a row.
//!
//! It is a list of our own rather than llama.cpp's chain, so that the candidates are checked between
//! stages and a stage can be written in JavaScript. For such a stage the chain holds only the place.

use foretoken_core::Token;

use super::stage::Stage;
use super::{Candidates, Grammar, StageSpec};
use crate::{Error, Result};

#[derive(Clone, Default)]
pub struct Chain {
    stages: Vec<Link>,
}

#[derive(Clone)]
enum Link {
    Llama(Stage),
    Grammar(Grammar),
    /// The place of a custom stage.
    Custom,
}

impl Chain {
    pub fn of(specs: impl IntoIterator<Item = StageSpec>) -> Result<Self> {
        Ok(Self { stages: specs.into_iter().map(|spec| Stage::new(spec).map(Link::Llama)).collect::<Result<_>>()? })
    }

    /// A chain of one place for a custom stage.
    pub fn custom() -> Self {
        Self { stages: vec![Link::Custom] }
    }

    pub fn grammar(grammar: Grammar) -> Self {
        Self { stages: vec![Link::Grammar(grammar)] }
    }

    pub fn count(&self) -> usize {
        self.stages.len()
    }

    pub fn append(&mut self, other: Self) {
        self.stages.extend(other.stages);
    }

    /// A chain of one copy of a stage, in its present state.
    pub fn copy_of(&self, index: usize) -> Result<Self> {
        Ok(Self { stages: vec![self.stage(index)?.clone()] })
    }

    pub fn remove(&mut self, index: usize) -> Result<()> {
        self.stage(index)?;
        self.stages.remove(index);
        Ok(())
    }

    pub fn name(&self, index: usize) -> Result<&'static str> {
        Ok(match self.stage(index)? {
            Link::Llama(stage) => stage.name(),
            Link::Grammar(_) => "grammar",
            Link::Custom => "custom",
        })
    }

    /// The stage's seed, or llama.cpp's default seed if it has none.
    pub fn seed(&self, index: usize) -> Result<u32> {
        Ok(if let Link::Llama(stage) = self.stage(index)? { stage.seed() } else { u32::MAX })
    }

    /// Applies the stages from `start` up to the next custom one, and returns that one's index, or the count.
    pub fn apply_from(&mut self, start: usize, mut candidates: Candidates) -> Result<(Candidates, usize)> {
        candidates.check_possible()?;
        let mut index = start;
        while let Some(link) = self.stages.get_mut(index) {
            candidates = match link {
                Link::Llama(stage) => stage.apply(candidates)?,
                Link::Grammar(grammar) => grammar.apply(candidates)?,
                Link::Custom => break,
            };
            index += 1;
        }
        Ok((candidates, index))
    }

    /// The token that a chain without custom stages selects from the logits of a whole vocabulary.
    pub fn select(&mut self, logits: &[f32]) -> Result<Option<Token>> {
        let needed = match &self.stages[..] {
            [Link::Llama(first), rest @ ..] => first.needs(rest.is_empty()),
            _ => None,
        };
        let candidates =
            needed.map_or_else(|| Candidates::from_logits(logits), |it| Candidates::likeliest(logits, it))?;
        Ok(self.apply_from(0, candidates)?.0.selected_token())
    }

    /// Applies all stages, calling `custom` with the index of each custom one.
    pub fn apply(
        &mut self,
        candidates: Candidates,
        mut custom: impl FnMut(usize, Candidates) -> Result<Candidates>,
    ) -> Result<Candidates> {
        let (mut candidates, mut index) = self.apply_from(0, candidates)?;
        while index < self.count() {
            (candidates, index) = self.apply_from(index + 1, custom(index, candidates)?)?;
        }
        Ok(candidates)
    }

    /// Tells every stage which token was chosen, or none of them if one refuses it.
    pub fn accept(&mut self, token: Token) -> Result<()> {
        let prepare = |link: &Link| match link {
            Link::Llama(stage) => stage.check(token).map(|()| None),
            Link::Grammar(grammar) => grammar.prepare(token).map(Some),
            Link::Custom => Ok(None),
        };
        let prepared: Vec<_> = self.stages.iter().map(prepare).collect::<Result<_>>()?;
        for pair in self.stages.iter_mut().zip(prepared) {
            match pair {
                (Link::Llama(stage), _) => stage.accept(token)?,
                (Link::Grammar(grammar), Some(state)) => grammar.accept(token, state),
                _ => {}
            }
        }
        Ok(())
    }

    pub fn reset(&mut self) -> Result<()> {
        for link in &mut self.stages {
            match link {
                Link::Llama(stage) => stage.reset()?,
                Link::Grammar(grammar) => grammar.reset(),
                Link::Custom => {}
            }
        }
        Ok(())
    }

    fn stage(&self, index: usize) -> Result<&Link> {
        let stage = self.stages.get(index);
        stage.ok_or_else(|| Error::argument("index", format!("below the number of stages, {}", self.count()), index))
    }
}
