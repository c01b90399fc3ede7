//! `foretoken-replay run RECORDINGS COSTS...` prints speed-ups under each table of costs.
//! `foretoken-replay fit RECORDINGS` prints starting values for `Acceptance`.

use std::error::Error;
use std::fs::read_to_string;

use foretoken_core::Retrieval;
use foretoken_core::control::Acceptance;
use foretoken_core::sources::Sources;
use foretoken_replay::{Costs, Recording, Setup};

/// Each recording is run with this many seeds of the timing noise.
const SEEDS: u64 = 5;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [command, recordings, tables @ ..] = &arguments[..] else {
        return Err("usage: run RECORDINGS COSTS... | fit RECORDINGS".into());
    };
    let recordings = Recording::parse_lines(&read_to_string(recordings)?)?;
    match command.as_str() {
        "fit" => fit(&recordings),
        "run" => {
            for table in tables {
                println!("{table}");
                compare(&recordings, &serde_json::from_str(&read_to_string(table)?)?);
            }
        }
        _ => return Err(format!("unknown command {command:?}").into()),
    }
    Ok(())
}

fn compare(recordings: &[Recording], costs: &Costs) {
    let setups = [
        ("with model", Setup::adaptive(true)),
        ("no model", Setup::adaptive(false)),
        ("drop-in", Setup::drop_in()),
        ("repeatable", Setup { is_repeatable: true, ..Setup::adaptive(true) }),
    ];
    for (name, setup) in setups {
        let speed_up = |recording| {
            geometric_mean((0..SEEDS).map(|seed| Setup { seed, ..setup.clone() }.run(recording, costs).speed_up()))
        };
        let results: Vec<_> = recordings.iter().map(|recording| (speed_up(recording), recording)).collect();
        let of = |edits| {
            geometric_mean(results.iter().filter(|(_, it)| (it.category == "edit") == edits).map(|(value, _)| *value))
        };
        if let Some((worst, recording)) = results.iter().min_by(|a, b| a.0.total_cmp(&b.0)) {
            println!(
                "  {name:10}  general {:.3}  edits {:.3}  worst {worst:.3} ({})",
                of(false),
                of(true),
                recording.id
            );
        }
    }
}

/// Lets one learner see every position in a shuffled order, and averages what it believes on the way.
fn fit(recordings: &[Recording]) {
    let mut lessons = Vec::new();
    for recording in recordings {
        let mut sources = Sources::new(Retrieval::Longest);
        sources.reset(&[], &recording.prompt);
        for (position, &token) in recording.answer.iter().enumerate() {
            lessons.push((
                sources.hints(&sources.cursor()),
                recording.guess_after(&recording.answer[..position]),
                token,
            ));
            sources.push(token);
        }
    }

    const PASSES: usize = 40;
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
    means.iter().for_each(|row| println!("{row:.2?}"));
}

fn geometric_mean(values: impl Iterator<Item = f64>) -> f64 {
    let logarithms: Vec<f64> = values.map(f64::ln).collect();
    (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp()
}
