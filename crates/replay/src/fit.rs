//! Starting values for `Acceptance`, and for the priors of the proposers.

use std::sync::Arc;

use foretoken_core::estimate::Acceptance;
use foretoken_core::proposer::{Proposers, Ranked};
use foretoken_core::vocabulary::Vocabulary;
use foretoken_core::{Config, Memory, Target};

use crate::Recording;

const PASSES: usize = 40;

/// Lets one learner see every position in a shuffled order, and averages what it believes on the way. With a
/// vocabulary, each answer has those before it in its memory.
pub fn fit(recordings: &[Recording], vocabulary: Option<Arc<Vocabulary>>) -> Vec<Vec<f64>> {
    let memory = Memory::new(1 << 22);
    let config = Config { memory: Some(memory.clone()), ..Config::default() };
    let (target, mut lessons) = (Target { vocabulary, ..Target::default() }, Vec::new());
    for recording in recordings {
        let mut proposers = Proposers::new(&config, &target);
        proposers.reset(&[], &recording.prompt);
        proposers.each().for_each(|it| it.set_predicted_output(&recording.original));
        for (position, &token) in recording.answer.iter().enumerate() {
            for (_, rows) in recording.candidates.iter().filter(|(at, _)| *at == position) {
                let ranked = Vec::from_iter(rows.iter().map(|&(after, token, probability)| Ranked {
                    after,
                    token,
                    probability,
                }));
                proposers.each().for_each(|it| it.hear_candidates(&ranked));
            }
            lessons.push((proposers.push(token), recording.guess_after(&recording.answer[..position]), token));
        }
        target.vocabulary.iter().for_each(|it| memory.add(&recording.answer_text(it)));
    }

    let (mut acceptance, mut rng) = (Acceptance::default(), fastrand::Rng::with_seed(0));
    let mut means: Vec<Vec<f64>> = acceptance.coefficients().iter().map(|row| vec![0.0; row.len()]).collect();
    for _ in 0..PASSES {
        rng.shuffle(&mut lessons);
        for (hints, guess, token) in &lessons {
            acceptance.observe_guess(hints, *guess, *token);
            acceptance.observe_hints(hints, *token);
            for (mean, value) in means.iter_mut().flatten().zip(acceptance.coefficients().concat()) {
                *mean += value / (PASSES * lessons.len()) as f64;
            }
        }
    }
    // The last row is for positions without a hint, which with retrieval off are all of them.
    if let Some(row) = means.last_mut() {
        row.fill(0.0);
        lessons
            .iter()
            .for_each(|(_, guess, _)| row[Acceptance::confidence_class(*guess)] += 1.0 / lessons.len() as f64);
    }
    means
}
