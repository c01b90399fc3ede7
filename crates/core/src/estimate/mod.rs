//! What the engine learns as it goes: what a pass costs, how often a proposal is accepted, how long answers are.

mod acceptance;
mod costs;
mod curve;
mod lengths;
mod logistic;
mod pace;
mod places;
mod shapes;
mod survey;
mod table;
mod trust;

pub use acceptance::Acceptance;
pub(crate) use acceptance::{OUTCOMES, Prospect};
pub(crate) use costs::{Costs, PassCosts, STEADY_STEP, Source, StepCosts};
pub(crate) use lengths::AnswerLengths;
pub(crate) use pace::Pace;
pub(crate) use places::{Claim, Places};
pub(crate) use shapes::Shapes;
pub use survey::Survey;
pub use table::{CostTable, Timings};

/// The longest draft that the scheduler chooses by itself.
pub(crate) const LONGEST_CHOICE: usize = curve::SIZES - 1;

/// What answers with one draft model, or with none, have taught. Each answer learns on a copy of its context's, and
/// hands that back when it ends, so that answers at the same time do not mislead each other.
#[derive(Clone, Default)]
pub(crate) struct Experience {
    pub acceptance: Acceptance,
    pub pace: Pace,
    pub places: Places,
}
