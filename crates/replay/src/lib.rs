//! Plays recorded answers through the real engine on a virtual clock, so that a change to the controller
//! can be judged in a second, without noise, and for hardware that is not at hand.

pub mod branches;
mod costs;
mod fit;
mod recording;
mod run;
mod simulation;
mod stopwatch;

pub use costs::Costs;
pub use fit::fit;
pub use recording::Recording;
pub use run::{Run, geometric_mean};
pub use simulation::{Context, Setup};
