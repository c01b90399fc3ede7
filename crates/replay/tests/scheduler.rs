//! The scheduler's choices, on a virtual clock.

use foretoken_core::Token;
use foretoken_core::vocabulary::{TokenType, Vocabulary};
use foretoken_replay::{Context, Costs, Recording, Setup, geometric_mean};

const LENGTH: usize = 96;
const KERNELS: [&str; 5] = ["avx512-q8", "avx512-q4", "avx-vnni-q8", "avx2-q8", "avx2-q4"];

fn costs(name: &str) -> Costs {
    let path = format!("{}/../../bench/costs/{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_str(&std::fs::read_to_string(path).expect("a cost table")).expect("valid costs")
}

/// Answers that nothing is tuned on.
fn recordings() -> Vec<Recording> {
    Recording::parse_lines(include_str!("../../../bench/held-out.jsonl")).expect("valid recordings")
}

/// A text without repetition, which a confident model guesses where `is_right` says.
fn novel_text(length: usize, is_right: impl Fn(usize) -> bool) -> Recording {
    let answer: Vec<Token> = (1000..).take(length).collect();
    let guesses = answer.iter().enumerate().map(|(at, &token)| (if is_right(at) { token } else { 1 }, 0.9)).collect();
    Recording { prompt: (10..60).collect(), answer, guesses, ..Recording::default() }
}

fn mean_speed_up(setup: &Setup, costs: &Costs, edits: bool) -> f64 {
    let chosen = recordings().into_iter().filter(|recording| (recording.category == "edit") == edits);
    geometric_mean(chosen.map(|recording| setup.run(&recording, costs).speed_up()))
}

#[track_caller]
fn assert_above(value: f64, floor: f64) {
    assert!(value >= floor, "{value:.3} is below {floor}");
}

#[test]
fn no_recorded_answers_median_gets_slower() {
    // Under the steep costs a single drafted token never pays, and finding that out has a price.
    for name in KERNELS.into_iter().chain(["cpu", "cpu-many-cores", "h100-8b", "h100-32b", "cpu-steep"]) {
        let floor = if name == "cpu-steep" { 0.95 } else { 0.97 };
        for setup in [Setup::adaptive(true), Setup::adaptive(false), Setup::drop_in()] {
            for recording in recordings() {
                let mut runs = [0, 1, 2, 3, 4]
                    .map(|seed| Setup { seed, ..setup.clone() }.run(&recording, &costs(name)).speed_up());
                runs.sort_by(f64::total_cmp);
                assert_above(runs[2], floor);
            }
        }
    }
}

#[test]
fn first_answers_gain_on_a_cpu_and_on_a_gpu() {
    for (name, general, edits) in [
        ("cpu", 1.2, 1.7),
        ("avx512-q8", 2.3, 4.7),
        ("avx2-q4", 1.28, 1.78),
        ("h100-8b", 1.3, 2.5),
        ("h100-32b", 1.9, 3.6),
    ] {
        assert_above(mean_speed_up(&Setup::adaptive(true), &costs(name), false), general);
        assert_above(mean_speed_up(&Setup::adaptive(true), &costs(name), true), edits);
    }
}

#[test]
fn a_wrong_model_costs_next_to_nothing_whether_it_is_sure_or_not() {
    for confidence in [0.9, 0.1] {
        let recording = Recording { guesses: vec![(1, confidence); LENGTH], ..novel_text(LENGTH, |_| false) };
        for setup in [Setup::adaptive(true), Setup::drop_in()] {
            assert_above(setup.run(&recording, &costs("cpu")).speed_up(), 0.97);
            assert_above(setup.run(&recording, &costs("h100-32b")).speed_up(), 0.97);
        }
    }
}

#[test]
fn drafting_returns_when_the_text_gets_easy() {
    for (setup, floor) in [(Setup::adaptive(true), 1.6), (Setup::drop_in(), 1.15)] {
        let run = setup.run(&novel_text(700, |at| at >= 200), &costs("cpu"));
        assert_above(run.speed_up_after(450), floor);
    }
}

#[test]
fn one_confident_miss_does_not_end_a_good_models_turn() {
    let with_miss_at = |miss: usize| {
        let mut recording = novel_text(LENGTH, |at| at != miss);
        recording.guesses[miss].1 = 0.99;
        // The answer starts by copying its prompt, so that the model has only agreed with hints so far.
        recording.prompt.extend(&recording.answer[..12]);
        Setup::adaptive(true).run(&recording, &costs("cpu")).speed_up()
    };
    assert_above(with_miss_at(12), 0.95 * with_miss_at(60));
}

#[test]
fn the_model_saves_the_target_from_hints_that_lead_astray() {
    // An edit that changes every fiftieth token: between the changes, hints alone look certain.
    let mut recording = novel_text(300, |_| true);
    recording.guesses.iter_mut().for_each(|guess| guess.1 = 0.99);
    recording.prompt.extend(recording.answer.iter().map(|&token| if token % 50 == 49 { token + 500 } else { token }));
    let runs = [0, 1, 2, 3, 4].map(|seed| Setup { seed, ..Setup::adaptive(true) }.run(&recording, &costs("cpu")));
    assert_above(runs.iter().map(|run| run.accepted() as f64 / run.drafted() as f64).sum::<f64>() / 5.0, 0.92);
}

#[test]
fn a_model_that_cannot_see_the_predicted_output_does_not_talk_it_down() {
    let speed_up =
        |has_model| mean_speed_up(&Setup { knows_answer: true, ..Setup::adaptive(has_model) }, &costs("cpu"), false);
    assert_above(speed_up(true), 0.85 * speed_up(false));
}

fn after_long_prompt(length: usize) -> Recording {
    Recording { prompt: (10_000..13_000).collect(), ..novel_text(length, |at| at % 12 != 0) }
}

#[test]
fn a_short_answer_to_a_long_prompt_does_not_wait_for_the_model() {
    for length in [10, LENGTH] {
        let ratio = Setup::adaptive(true).run(&after_long_prompt(length), &costs("cpu")).request_ratio();
        assert_above(1.005, ratio);
    }
}

#[test]
fn a_long_answer_to_a_long_prompt_brings_the_model_in_without_standing_still() {
    let run = Setup::adaptive(true).run(&after_long_prompt(1000), &costs("cpu"));
    assert_above(run.speed_up_after(700), 1.2);
    assert_above(8.0, run.longest_pause());
}

#[test]
fn a_right_model_as_slow_as_the_target_is_left_alone_whatever_its_size_says() {
    for size_ratio in [1.0, 0.08] {
        let slow = Costs { draft: costs("cpu").target, size_ratio, ..costs("cpu") };
        let run = Setup::adaptive(true).run(&novel_text(LENGTH, |_| true), &slow);
        assert_above(run.speed_up(), 0.97);
        assert!(run.drafted() < 8);
    }
}

#[test]
fn a_repeatable_answer_has_the_same_drafts_under_any_timings_and_after_any_request() {
    let all = recordings();
    for costs in ["cpu", "h100-8b"].map(costs) {
        let setup = |seed| Setup { seed, is_repeatable: true, ..Setup::adaptive(true) };
        let mut used = Context::new(setup(1), &costs);
        for recording in &all {
            let fresh = Context::new(setup(2), &costs).answer(&[recording]).remove(0);
            assert!(fresh.drafted() > 0);
            assert_eq!(used.answer(&[recording])[0].drafts, fresh.drafts);
        }
    }
}

#[test]
fn no_repeatable_answers_median_gets_slower_on_a_table_that_was_timed_with_noise() {
    let adopted = Setup { is_host_loop: false, ..Setup::drop_in() };
    for name in KERNELS.into_iter().chain(["cpu", "cpu-many-cores", "cpu-steep", "h100-8b", "h100-32b"]) {
        for setup in [Setup::adaptive(true), Setup::adaptive(false), Setup::drop_in(), adopted.clone()] {
            for recording in recordings() {
                let run = |survey_seed| Setup { survey_seed, is_repeatable: true, ..setup.clone() };
                let mut runs = [0, 1, 2, 3, 4].map(|seed| run(seed).run(&recording, &costs(name)).speed_up());
                runs.sort_by(f64::total_cmp);
                // Under the steep costs, one long draft that is refuted takes 3% of an answer's time.
                assert!(
                    runs[2] >= if name == "cpu-steep" { 0.96 } else { 0.97 },
                    "{} under {name}: {runs:.3?}",
                    recording.id
                );
            }
        }
    }
}

#[test]
fn in_a_repeatable_answer_a_model_that_is_timed_as_slow_never_runs() {
    let slow = Costs { draft: costs("cpu").target, ..costs("cpu") };
    let run = Setup { is_repeatable: true, ..Setup::adaptive(true) }.run(&novel_text(400, |_| true), &slow);
    assert_eq!(run.drafted(), 0);
    assert_above(1.0001, run.request_ratio());
}

#[test]
fn where_a_change_of_shape_is_dear_both_models_keep_theirs_for_long_stretches() {
    let changes_in_100_rounds = |costs: &Costs| {
        let runs: Vec<_> = recordings().iter().map(|recording| Setup::adaptive(true).run(recording, costs)).collect();
        let rounds: usize = runs.iter().map(|run| run.drafts.len()).sum();
        [0, 1].map(|model| 100 * runs.iter().map(|run| run.changes[model]).sum::<usize>() / rounds)
    };
    let free = Costs { target_change: [0.0; 2], draft_change: [0.0; 2], ..costs("h100-8b") };
    let (dear, free) = (changes_in_100_rounds(&costs("h100-8b")), changes_in_100_rounds(&free));
    assert!(dear[0] <= 15 && dear[1] <= 10 && free.iter().all(|&changes| changes > 50), "{dear:?} {free:?}");
}

#[test]
fn a_slow_consumer_holds_no_other_answer_up() {
    let (recording, costs) = (novel_text(LENGTH, |_| true), costs("avx512-q8"));
    let alone = Setup::adaptive(true).run(&recording, &costs).speed_up();
    let beside = |seconds| {
        let setup = Setup { consumers: vec![0.0, seconds], ..Setup::adaptive(true) };
        Context::new(setup, &costs).answer(&[&recording, &recording])
    };
    assert_above(beside(0.5)[0].speed_up(), 0.85 * alone);
    // One that is quick is waited for, so the two share their passes.
    let quick = beside(0.0001);
    assert_eq!(quick[0].times.last(), quick[1].times.last());
}

#[test]
fn the_users_bounds_hold_against_the_controller() {
    let mut setup = Setup::drop_in();
    (setup.is_host_loop, setup.config.min_tokens, setup.config.max_tokens) = (false, 2, 5);
    let wrong = setup.run(&novel_text(LENGTH, |_| false), &costs("cpu"));
    assert!(wrong.drafts.iter().all(|&length| length >= 2));
    assert_eq!(setup.run(&novel_text(LENGTH, |_| true), &costs("h100-32b")).drafts.iter().max(), Some(&5));

    (setup.config.min_confidence, setup.config.fills_with_doubtful) = (0.95, false);
    assert_eq!(setup.run(&novel_text(LENGTH, |_| true), &costs("h100-32b")).drafted(), 0);
}

#[test]
fn chats_that_draft_together_gain_while_a_batch_has_room() {
    // Over the same kernels without drafts, where these answers of one length all end together and leave no gaps.
    let all = recordings();
    for (name, floors) in [("avx512-q8", [1.5, 1.2, 0.95]), ("avx2-q4", [0.95; 3]), ("h100-32b", [1.2, 1.1, 0.95])] {
        let costs = costs(name);
        for (count, floor) in [2, 4, 8].into_iter().zip(floors) {
            let chats: Vec<_> = all.iter().filter(|it| it.category != "edit").cycle().take(count).collect();
            let runs = Context::new(Setup::adaptive(true), &costs).answer(&chats);
            let end = runs.iter().filter_map(|run| run.times.last().copied()).fold(0.0, f64::max);
            assert_above(costs.plain_seconds(&chats) / end, floor);
        }
    }
}

#[test]
fn an_edit_beside_a_hard_text_gets_longer_drafts_than_that() {
    let (mut edit, hard, costs) = (novel_text(LENGTH, |_| true), novel_text(LENGTH, |_| false), costs("avx512-q8"));
    edit.prompt.extend(&edit.answer);
    let runs = Context::new(Setup::adaptive(false), &costs).answer(&[&edit, &hard]);
    assert!(runs[0].drafts.len() <= 12, "{:?}", runs[0].drafts);
    assert!(runs[1].drafts.iter().all(|&length| length < 12), "{:?}", runs[1].drafts);
}

#[test]
fn after_a_few_short_requests_a_model_that_does_not_pay_costs_next_to_nothing() {
    // One is often wrong, and one is slower than its size says.
    for (name, is_slow) in KERNELS.into_iter().flat_map(|name| [(name, false), (name, true)]) {
        let mut costs = costs(name);
        if is_slow {
            costs.draft = costs.target.iter().map(|(&size, cost)| (size, 0.8 * cost)).collect();
        }
        let recording = novel_text(28, |at| if is_slow { at % 3 > 0 } else { at % 14 == 0 });
        let mut context = Context::new(Setup::adaptive(true), &costs);
        let ratios: Vec<f64> = (0..20).map(|_| context.answer(&[&recording])[0].request_ratio()).collect();
        assert_above(1.04, ratios[4..].iter().sum::<f64>() / 16.0);
    }
}

#[test]
fn once_answers_have_been_cut_at_one_length_no_draft_goes_beyond_it() {
    let (mut recording, costs) = (novel_text(60, |_| true), costs("avx512-q8"));
    recording.prompt.extend(&recording.answer);
    recording.answer.truncate(40);
    let mut context = Context::new(Setup::adaptive(false), &costs);
    let last_drafts = [(); 5].map(|()| {
        let run = context.answer(&[&recording]).remove(0);
        let last_pass = run.times.iter().filter(|&time| Some(time) == run.times.last()).count();
        run.drafts[run.drafts.len() - 1] + 1 - last_pass
    });
    assert!(last_drafts[0] > 0 && last_drafts[3..] == [0, 0], "{last_drafts:?}");
}

#[test]
fn a_memory_adds_to_what_a_draft_model_gains() {
    // Recordings have no texts, so each token is a word of four letters.
    let letter = |token: u32, place| char::from(b'a' + (token / 26_u32.pow(place) % 26) as u8);
    let word = |token| "Ġ".chars().chain((0..4).map(|place| letter(token, place))).collect();
    let words: Vec<String> = (0..49_152).map(word).collect();
    let vocabulary = Vocabulary::new("gpt2", words.iter().map(|word| (word.as_str(), TokenType::numbered(1))));
    let (setup, costs) = (Setup { vocabulary: Some(vocabulary.into()), ..Setup::adaptive(true) }, costs("avx512-q8"));

    let agent = Recording::parse_lines(include_str!("../../../bench/agent-recordings.jsonl")).expect("recordings");
    for (recordings, floor) in [(agent, 1.05), (recordings(), 0.99)] {
        let runs = recordings.iter().zip(setup.run_remembering(&recordings, &costs));
        let gains = runs.map(|(recording, run)| run.speed_up() / setup.run(recording, &costs).speed_up());
        assert_above(geometric_mean(gains), floor);
    }
}
