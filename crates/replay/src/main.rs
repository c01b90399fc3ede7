//! `foretoken-replay run RECORDINGS COSTS...` prints speed-ups under each table of costs.
//! `foretoken-replay memory RECORDINGS VOCABULARY COSTS...` prints what a memory of the answers before each adds.
//! `foretoken-replay fit RECORDINGS [VOCABULARY]` prints starting values: for each proposer, then for `Acceptance`.

use std::error::Error;
use std::fs::read_to_string;
use std::sync::Arc;

use foretoken_core::vocabulary::{TokenType, Vocabulary};
use foretoken_replay::{Context, Costs, Recording, Setup, fit, geometric_mean};

/// Each recording is run with this many seeds of the timing noise.
const SEEDS: u64 = 5;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [command, recordings, tables @ ..] = &arguments[..] else {
        return Err(
            "usage: run RECORDINGS COSTS... | memory RECORDINGS VOCABULARY COSTS... | fit RECORDINGS [VOCABULARY]"
                .into(),
        );
    };
    let recordings = Recording::parse_lines(&read_to_string(recordings)?)?;
    match command.as_str() {
        "fit" => {
            let vocabulary = tables.first().map(|path| read_vocabulary(path)).transpose()?;
            fit(&recordings, vocabulary.map(Into::into)).iter().for_each(|row| println!("{row:.2?}"));
        }
        "run" => {
            for table in tables {
                println!("{table}");
                compare(&recordings, &serde_json::from_str(&read_to_string(table)?)?);
            }
        }
        "memory" => {
            let (vocabulary, tables) = tables.split_first().ok_or("name the vocabulary")?;
            let vocabulary = Arc::new(read_vocabulary(vocabulary)?);
            for table in tables {
                println!("{table}");
                compare_memory(&recordings, &vocabulary, &serde_json::from_str(&read_to_string(table)?)?);
            }
        }
        _ => return Err(format!("unknown command {command:?}").into()),
    }
    Ok(())
}

/// As `bench/record.ts` writes it.
fn read_vocabulary(path: &str) -> Result<Vocabulary, Box<dyn Error>> {
    let (kind, texts, types): (String, Vec<String>, Vec<u8>) = serde_json::from_str(&read_to_string(path)?)?;
    Ok(Vocabulary::new(&kind, texts.iter().map(String::as_str).zip(types.into_iter().map(TokenType::numbered))))
}

fn compare(recordings: &[Recording], costs: &Costs) {
    let setups = [
        ("with model", Setup::adaptive(true)),
        ("no model", Setup::adaptive(false)),
        ("drop-in", Setup::drop_in()),
        ("repeatable", Setup { is_repeatable: true, ..Setup::adaptive(true) }),
    ];
    for (name, setup) in setups {
        let results: Vec<_> = recordings.iter().map(|it| (speed_up(&setup, it, costs), it)).collect();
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

    let general: Vec<_> = recordings.iter().filter(|recording| recording.category != "edit").collect();
    for has_model in [true, false] {
        let speed_ups = [2, 4, 8].map(|count| {
            let mut context = Context::new(Setup::adaptive(has_model), costs);
            geometric_mean((0..general.len()).map(|first| {
                let chats: Vec<_> = general.iter().copied().cycle().skip(first).take(count).collect();
                let ends = context.answer(&chats).into_iter().filter_map(|run| run.times.last().copied());
                costs.plain_seconds(&chats) / ends.fold(0.0, f64::max)
            }))
        });
        println!("  2, 4 and 8 chats, {:10}  {speed_ups:.3?}", if has_model { "with model" } else { "no model" });
    }
}

fn compare_memory(recordings: &[Recording], vocabulary: &Arc<Vocabulary>, costs: &Costs) {
    for (name, has_model) in [("with model", true), ("no model", false)] {
        let setup = Setup { vocabulary: Some(vocabulary.clone()), ..Setup::adaptive(has_model) };
        let alone = geometric_mean(recordings.iter().map(|recording| speed_up(&setup, recording, costs)));
        let runs = (0..SEEDS).flat_map(|seed| Setup { seed, ..setup.clone() }.run_remembering(recordings, costs));
        let remembering = geometric_mean(runs.map(|run| run.speed_up()));
        println!("  {name:10}  no memory {alone:.3}  memory {remembering:.3}");
    }
}

fn speed_up(setup: &Setup, recording: &Recording, costs: &Costs) -> f64 {
    geometric_mean((0..SEEDS).map(|seed| Setup { seed, ..setup.clone() }.run(recording, costs).speed_up()))
}
