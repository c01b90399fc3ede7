//! Plays recorded answers through the real engine on a virtual clock, so that a change to the scheduler
//! can be judged in a second, without noise, and for hardware that is not at hand.
//!
//! A [`Recording`] (a prompt, its answer and the draft model's guesses) and a table of [`Costs`] go in. A [`Context`] stands
//! in for the target and the draft model: it answers from the recording, and moves the clock on by the table. A [`Run`] comes
//! out, with the time of each token. [`fit`] turns recordings into the starting values of the core's estimates.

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
