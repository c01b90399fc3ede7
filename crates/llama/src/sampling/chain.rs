//! Stages in a row.
//!
//! It is a list of our own rather than llama.cpp's chain, so that the candidates are checked between
//! stages and a stage can be written in JavaScript. For such a stage the chain holds only the place.

use foretoken_core::Token;

use super::stage::Stage;
use super::{Candidates, StageSpec};
use crate::{Error, Result};

#[derive(Clone, Default)]
pub struct Chain {
    /// `None` is the place of a custom stage.
    stages: Vec<Option<Stage>>,
}

impl Chain {
    pub fn of(specs: impl IntoIterator<Item = StageSpec>) -> Result<Self> {
        Ok(Self { stages: specs.into_iter().map(|spec| Stage::new(spec).map(Some)).collect::<Result<_>>()? })
    }

    /// A chain of one place for a custom stage.
    pub fn custom() -> Self {
        Self { stages: vec![None] }
    }

    pub fn count(&self) -> usize {
        self.stages.len()
    }

    pub fn append(&mut self, other: Self) {
        self.stages.extend(other.stages);
    }

    /// A chain of one copy of a stage, in its present state.
    pub fn copy_of(&self, index: usize) -> Result<Self> {
        Ok(Self { stages: vec![self.stage(index)?.cloned()] })
    }

    pub fn remove(&mut self, index: usize) -> Result<()> {
        self.stage(index)?;
        self.stages.remove(index);
        Ok(())
    }

    pub fn name(&self, index: usize) -> Result<&'static str> {
        Ok(self.stage(index)?.map_or("custom", Stage::name))
    }

    /// The stage's seed, or llama.cpp's default seed if it has none.
    pub fn seed(&self, index: usize) -> Result<u32> {
        Ok(self.stage(index)?.map_or(u32::MAX, Stage::seed))
    }

    /// Applies the stages from `start` up to the next custom one, and returns that one's index, or the count.
    pub fn apply_from(&mut self, start: usize, mut candidates: Candidates) -> Result<(Candidates, usize)> {
        candidates.check_possible()?;
        let mut index = start;
        while let Some(Some(stage)) = self.stages.get_mut(index) {
            candidates = stage.apply(candidates)?;
            index += 1;
        }
        Ok((candidates, index))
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
        let prepared: Vec<_> =
            self.stages.iter_mut().flatten().map(|stage| stage.prepare(token)).collect::<Result<_>>()?;
        self.stages.iter_mut().flatten().zip(prepared).try_for_each(|(stage, next)| stage.accept(token, next))
    }

    pub fn reset(&mut self) -> Result<()> {
        self.stages.iter_mut().flatten().try_for_each(Stage::reset)
    }

    fn stage(&self, index: usize) -> Result<Option<&Stage>> {
        let stage = self.stages.get(index).map(Option::as_ref);
        stage.ok_or_else(|| Error::argument("index", format!("below the number of stages, {}", self.count()), index))
    }
}
