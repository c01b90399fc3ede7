//! The target and the draft models of one context, with what has been learned about them.

use std::collections::BTreeMap;

use crate::estimate::{AnswerLengths, Costs, Experience, Pace, PassCosts, StepCosts};
use crate::{ModelId, ModelTraits, SequenceId, Target};

pub struct Model {
    pub traits: ModelTraits,
    pub costs: StepCosts,
    fixed_costs: StepCosts,
    pub experience: Experience,
    /// The sequences of the job that is out, if one is.
    pub running: Option<Vec<SequenceId>>,
    /// Slots that hold the text of a sequence that has ended.
    pub abandoned: Vec<usize>,
}

impl Model {
    pub fn new(traits: ModelTraits) -> Self {
        let (experience, running, abandoned) = Default::default();
        let (costs, fixed_costs) = (StepCosts::new(&traits), StepCosts::fixed(&traits));
        Self { traits, costs, fixed_costs, experience, running, abandoned }
    }
}

pub struct Models {
    pub target: Target,
    pub passes: PassCosts,
    fixed_passes: PassCosts,
    pub drafts: BTreeMap<ModelId, Model>,
    /// That of answers without a draft model.
    experience: Experience,
    /// That of passes with several sequences.
    pub shared_pace: Pace,
    pub lengths: AnswerLengths,
}

impl Models {
    pub fn new(target: Target) -> Self {
        let (drafts, experience, shared_pace, lengths) = Default::default();
        let (passes, fixed_passes) = (PassCosts::new(&target), PassCosts::fixed(&target));
        Self { target, passes, fixed_passes, drafts, experience, shared_pace, lengths }
    }

    pub fn experience(&mut self, model: Option<ModelId>) -> &mut Experience {
        model.and_then(|model| self.drafts.get_mut(&model)).map_or(&mut self.experience, |model| &mut model.experience)
    }

    /// `is_fixed` leaves all timings out.
    pub fn costs(&self, model: Option<ModelId>, width: usize, is_fixed: bool) -> Costs<'_> {
        let model = model.and_then(|model| self.drafts.get(&model));
        let model = model.map(|model| if is_fixed { &model.fixed_costs } else { &model.costs });
        Costs { target: if is_fixed { &self.fixed_passes } else { &self.passes }, model, width }
    }

    pub fn is_busy(&self, model: ModelId) -> bool {
        self.drafts.get(&model).is_some_and(|model| model.running.is_some())
    }

    pub fn clearly_loses(&self, model: ModelId) -> bool {
        self.drafts.get(&model).is_some_and(|model| model.costs.fastest.loses_to(&self.passes.fastest))
    }
}
