//! All that works on text, on small vocabularies: tokens, their mapping and translation, the index and the proposers.

use std::sync::Arc;

use foretoken_core::index::text::{LONGEST_MATCH, TextIndex};
use foretoken_core::proposer::Proposers;
use foretoken_core::vocabulary::{Fit, Mapping, TokenType, Translation, Vocabulary};
use foretoken_core::{Config, Evaluation, Memory, Target, Token};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Every byte, then these words in the order of their merges, then these markers.
fn vocabulary(kind: &str, words: &[&str], markers: &[&str]) -> Arc<Vocabulary> {
    let bytes = (0..=255).map(|byte| (format!("<0x{byte:02X}>"), TokenType::Byte));
    let space = if kind == "gpt2" { "Ġ" } else { "▁" };
    let spell = |word: &&str| word.replace(' ', space).replace('\n', if kind == "gpt2" { "Ċ" } else { "\n" });
    let words = words.iter().map(|word| (spell(word), TokenType::Normal));
    let all: Vec<_> = bytes.chain(words).chain(markers.iter().map(|&it| (it.into(), TokenType::Control))).collect();
    Arc::new(Vocabulary::new(kind, all.iter().map(|(text, token_type)| (text.as_str(), *token_type))))
}

fn pieces(vocabulary: &Vocabulary, text: &str) -> String {
    let tokens = vocabulary.encode(text.as_bytes());
    tokens.iter().map(|&it| String::from_utf8_lossy(vocabulary.text(it))).collect::<Vec<_>>().join("|")
}

/// The first has longer tokens for some texts, and the second for others.
fn pair() -> (Arc<Vocabulary>, Arc<Vocabulary>) {
    let many: Vec<String> = (0..40).map(|number| format!("z{number}")).collect();
    let words = ["ab", " a", " ab", "abc", "  ", "\n "].into_iter().chain(many.iter().map(String::as_str));
    let target = vocabulary("gpt2", &words.collect::<Vec<_>>(), &["<|im_start|>", "<|im_end|>", "<tool>"]);
    (target, vocabulary("llama", &["bc", "12", " a", "é", "123"], &["<start_of_turn>", "<end_of_turn>"]))
}

#[test]
fn each_family_splits_white_space_in_its_own_way() {
    let words = ["  ", "   ", "\n ", "\n  ", " a"];
    assert_eq!(pieces(&vocabulary("gpt2", &["\n ", "\n  ", " a"], &["<s>"]), "b\n   a <s>"), "b|\n  | a| |<s>");
    assert_eq!(pieces(&vocabulary("gpt2", &[&words[..], &[".\n"]].concat(), &[]), "b.\n   a"), "b|.\n|  | a");
    assert_eq!(pieces(&vocabulary("llama", &["  ", " a", "é", "éb"], &[]), "éb\n   a"), "éb|\n|  | a");
}

#[test]
fn the_markers_around_a_turn_become_the_draft_models_own() {
    let (target, draft) = pair();
    let mapping = Arc::new(Mapping::between(target.clone(), draft.clone()).expect("two readable vocabularies"));
    assert_eq!(mapping.fit, Fit::Text);
    let job = Evaluation { tokens: target.encode(b"<|im_start|>abc<tool>123<|im_end|>"), ..Evaluation::default() };
    let tokens = Translation::new(mapping).evaluation(&job, 100).tokens;
    assert_eq!(draft.decode(&tokens), b"<start_of_turn>abc\n123<end_of_turn>");
    assert_eq!(tokens.len(), 6);
}

#[test]
fn a_token_that_straddles_the_boundary_is_finished_from_either_side() {
    let (target, draft) = pair();
    let mapping = Arc::new(Mapping::between(target.clone(), draft.clone()).expect("two readable vocabularies"));
    let guess = |text: &str, drafted: usize, rows: [&str; 2]| {
        let (mut translation, tokens) = (Translation::new(mapping.clone()), target.encode(text.as_bytes()));
        let real = tokens.len() - drafted;
        translation.evaluation(&Evaluation { tokens, real, outputs: 1, ..Evaluation::default() }, 100);
        translation.guesses(&rows.map(|text| vec![(draft.encode(text.as_bytes())[0], 0.0)]), 1, real)
    };
    let token = |text: &str| target.encode(text.as_bytes())[0];
    // After `1` the draft model would have written `123`.
    assert_eq!(guess("x1", 0, ["123", "y"]).rows[0][0].0, token("2"));
    // It writes `a` and then `bc`, where the target has `abc`. A real `a` stays as it is.
    assert_eq!(guess("1a", 1, ["a", "bc"]).grown.map(|grown| grown.0), Some(token("abc")));
    assert_eq!(guess("1a", 0, ["a", "bc"]).rows, [[]]);
}

fn text(most: usize) -> impl Strategy<Value = Vec<u8>> {
    let parts =
        ["a", "b", "c", " ", " ", "\n", "\r\n", "\t", "\\", "\\n", "\"", "1", "23", "é", "<|im_end|>", "abcabc1"];
    let part = prop_oneof![20 => prop::sample::select(parts.to_vec()).prop_map(Vec::from), 1 => any::<u8>().prop_map(|it| vec![it])];
    prop::collection::vec(part, 0..most).prop_map(|parts| parts.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_bytes_come_back_from_their_tokens(text in text(120)) {
        for vocabulary in <[_; 2]>::from(pair()) {
            prop_assert_eq!(vocabulary.decode(&vocabulary.encode(&text)), &text[..]);
        }
    }

    #[test]
    fn a_translation_that_follows_edits_equals_a_new_one(edits in prop::collection::vec((0..60usize, text(12), 0..4usize), 1..8), capacity in 2..80usize) {
        let (target, draft) = pair();
        let mapping = Arc::new(Mapping::between(target.clone(), draft).expect("two readable vocabularies"));
        let (mut translation, mut tokens) = (Translation::new(mapping.clone()), Vec::<Token>::new());
        for (kept, added, outputs) in edits {
            tokens.truncate(kept);
            tokens.extend(target.encode(&added));
            let job = Evaluation { tokens: tokens.clone(), real: kept.min(tokens.len()), outputs: outputs.min(tokens.len()), ..Default::default() };
            let request = translation.evaluation(&job, capacity);
            prop_assert_eq!(&request, &Translation::new(mapping.clone()).evaluation(&job, capacity));
            prop_assert!(request.outputs.max(request.real) <= request.tokens.len() && request.tokens.len() <= capacity);
            let rows = vec![(0..262).map(|token| (token, 0.0)).collect(); request.outputs];
            prop_assert!(translation.guesses(&rows, job.outputs, job.real).rows.len() <= job.outputs);
        }
    }

    #[test]
    fn the_index_finds_true_matches_in_the_text_that_it_keeps(texts in prop::collection::vec(text(40), 1..6), capacity in 1..200usize, tail in text(6)) {
        let mut index = TextIndex::new(capacity);
        texts.iter().for_each(|text| index.append(text));
        let all = texts.concat();
        let kept = &all[all.len().saturating_sub(capacity)..];
        prop_assert_eq!(index.text(), kept);
        let length_at = |end: usize, tail: &[u8]| kept[..end].iter().rev().zip(tail.iter().rev()).take(LONGEST_MATCH).take_while(|(a, b)| a == b).count();
        prop_assert!(index.find(&tail).iter().all(|found| found.exact == length_at(found.end, &tail)));
        prop_assert!(kept.len() < 2 || index.find(kept).iter().any(|found| found.end == kept.len()));
    }

    #[test]
    fn the_proposers_follow_any_answer_to_any_text(source in text(80), swaps in prop::collection::vec((0..200usize, text(3)), 0..12)) {
        let (vocabulary, memory) = (pair().0, Memory::new(100));
        memory.add(&String::from_utf8_lossy(&source));
        let target = Target { vocabulary: Some(vocabulary.clone()), ..Target::default() };
        let mut proposers = Proposers::new(&Config { memory: Some(memory), ..Config::default() }, &target);
        proposers.reset(&[], &vocabulary.encode(&source));
        let mut answer = source;
        for (at, text) in swaps {
            answer.splice(at.min(answer.len())..(at + 1).min(answer.len()), text);
        }
        for token in vocabulary.encode(&answer) {
            let mut walk = proposers.walk();
            for _ in 0..8 {
                let Some(hint) = walk.hints.into_iter().flatten().last() else { break };
                prop_assert!((hint.token as usize) < vocabulary.size() && hint.evidence.iter().all(|it| it.is_finite()));
                walk.advance(hint.token);
            }
            drop(walk);
            proposers.push(token);
        }
    }
}
