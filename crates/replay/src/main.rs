//! `foretoken-replay run RECORDINGS COSTS...` prints speed-ups under each table of costs.
//! `foretoken-replay memory RECORDINGS VOCABULARY COSTS...` prints what a memory of the answers before each adds.
//! `foretoken-replay branches RECORDINGS COSTS...` prints what second and third choices in the same pass would add.
//! `foretoken-replay fit RECORDINGS [VOCABULARY]` prints starting values: for each proposer, then for `Acceptance`.

use std::error::Error;
use std::fs::read_to_string;
use std::sync::Arc;

use foretoken_core::vocabulary::{TokenType, Vocabulary};
use foretoken_replay::{Context, Costs, Recording, Setup, branches, fit, geometric_mean};

/// Each recording is run with this many seeds of the timing noise.
const SEEDS: u64 = 5;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [command, recordings, tables @ ..] = &arguments[..] else {
        return Err(
            "usage: run|branches RECORDINGS COSTS... | memory RECORDINGS VOCABULARY COSTS... | fit RECORDINGS [VOCABULARY]"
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
        "branches" => {
            for table in tables {
                let costs = serde_json::from_str(&read_to_string(table)?)?;
                let [with, without] = [true, false].map(|has_model| {
                    let general = recordings.iter().filter(|it| it.category != "edit");
                    let answers = Vec::from_iter(general.map(|it| (it, Setup::adaptive(has_model).run(it, &costs))));
                    branches::gain(&answers, &costs, has_model)
                });
                println!("{table}  with model {with:.3}  no model {without:.3}");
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
    let repeatable = |setup| Setup { is_repeatable: true, ..setup };
    let setups = [
        ("with model", Setup::adaptive(true)),
        ("no model", Setup::adaptive(false)),
        ("drop-in, first", Setup::drop_in()),
        ("drop-in, later", Setup { is_host_loop: false, ..Setup::drop_in() }),
    ];
    for (name, setup) in setups {
        for (costs_from, setup) in [("timings", setup.clone()), ("table", repeatable(setup))] {
            let results: Vec<_> = recordings.iter().map(|it| (speed_up(&setup, it, costs), it)).collect();
            let [general, edits] = [false, true].map(|edits| {
                geometric_mean(results.iter().filter(|(_, it)| (it.category == "edit") == edits).map(|it| it.0))
            });
            let Some((worst, recording)) = results.iter().min_by(|a, b| a.0.total_cmp(&b.0)) else { continue };
            let runs: Vec<_> = recordings.iter().map(|recording| setup.run(recording, costs)).collect();
            let rounds: usize = runs.iter().map(|run| run.drafts.len()).sum();
            let changes = [0, 1].map(|model| 100 * runs.iter().map(|run| run.changes[model]).sum::<usize>() / rounds);
            println!(
                "  {name:14} {costs_from:7}  general {general:.3}  edits {edits:.3}  worst {worst:.3} ({})  changes of shape in 100 rounds {changes:?}",
                recording.id
            );
        }
    }

    let general: Vec<_> = recordings.iter().filter(|recording| recording.category != "edit").collect();
    // Plain answers of one length end together. Drafts let some end sooner, which leaves gaps between the others' lanes.
    for (has_model, lengths) in
        [(true, "one length"), (false, "one length"), (true, "any length"), (false, "any length")]
    {
        let speed_ups = [2, 4, 8].map(|count| {
            let mut context = Context::new(Setup::adaptive(has_model), costs);
            geometric_mean((0..general.len()).map(|first| {
                let mut chats: Vec<Recording> =
                    general.iter().copied().cycle().skip(first).take(count).cloned().collect();
                for (chat, lane) in chats.iter_mut().zip(0..).filter(|_| lengths == "any length") {
                    chat.answer.truncate(96 - (37 * lane + 11 * first) % 60);
                }
                let chats: Vec<_> = chats.iter().collect();
                let ends = context.answer(&chats).into_iter().filter_map(|run| run.times.last().copied());
                costs.plain_seconds(&chats) / ends.fold(0.0, f64::max)
            }))
        });
        let name = if has_model { "with model" } else { "no model" };
        println!("  2, 4 and 8 chats of {lengths}, {name:10}  {speed_ups:.3?}");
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
    geometric_mean(
        (0..SEEDS).map(|seed| Setup { seed, survey_seed: seed, ..setup.clone() }.run(recording, costs).speed_up()),
    )
}
