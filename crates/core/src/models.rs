//! The target and the draft models of one context, with what has been learned about them.

use std::collections::BTreeMap;

use crate::estimate::{AnswerLengths, CostTable, Costs, Experience, Pace, PassCosts, Source, StepCosts};
use crate::{Evaluation, Job, ModelId, ModelTraits, SequenceId, Target, Token};

pub struct Model {
    pub traits: ModelTraits,
    pub costs: StepCosts,
    pub experience: Experience,
    /// The sequences of the job that is out, if one is.
    pub running: Option<Vec<SequenceId>>,
    /// Slots that hold the text of a sequence that has ended.
    pub abandoned: Vec<usize>,
    /// The text in each slot that is there to be shared.
    pub shared: BTreeMap<usize, Vec<Token>>,
}

impl Model {
    pub fn new(traits: ModelTraits) -> Self {
        let (experience, running, abandoned, shared) = Default::default();
        Self { traits, costs: StepCosts::new(&traits), experience, running, abandoned, shared }
    }

    pub fn start(&mut self, job: &Job) {
        self.running = Some(job.sequences());
        let Job::Evaluate(evaluations) = job else { return };
        for Evaluation { slot, tokens, real, is_shared, .. } in evaluations {
            let text = self.shared.entry(*slot).or_default();
            tokens[..if *is_shared { *real } else { 0 }].clone_into(text);
        }
    }
}

pub struct Models {
    pub target: Target,
    pub passes: PassCosts,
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
        Self { passes: PassCosts::new(&target), target, drafts, experience, shared_pace, lengths }
    }

    pub fn experience(&mut self, model: Option<ModelId>) -> &mut Experience {
        model.and_then(|model| self.drafts.get_mut(&model)).map_or(&mut self.experience, |model| &mut model.experience)
    }

    /// The costs for `width` sequences with this model. The table counts if the plan must be repeatable, and where a
    /// change of shape is dear: there, a timing says more about the batches before it than about its size.
    pub fn costs<'a>(
        &'a self,
        table: Option<&'a CostTable>,
        model: Option<ModelId>,
        width: usize,
        is_repeatable: bool,
    ) -> Costs<'a> {
        let table = table.filter(|table| is_repeatable || table.is_change_dear());
        let model = model.and_then(|model| self.drafts.get(&model));
        let (model, head) = (model.map(|model| &model.costs), model.and_then(|model| model.traits.head));
        Costs {
            source: table.map_or(Source::Learned { target: &self.passes, model }, Source::Table),
            width,
            is_interleaved: false,
            snapshots: self.target.snapshots,
            head,
            lead: 0,
        }
    }

    pub fn is_busy(&self, model: ModelId) -> bool {
        self.drafts.get(&model).is_some_and(|model| model.running.is_some())
    }
}
