use foretoken_core::Token;
use foretoken_core::index::suffix::SuffixIndex;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn index_of(tokens: impl IntoIterator<Item = Token>) -> SuffixIndex {
    let mut index = SuffixIndex::default();
    tokens.into_iter().for_each(|token| index.append(token));
    index
}

/// The length of the longest suffix of `query` that something follows in `text`, and all that does.
fn search(text: &[Token], query: &[Token]) -> (usize, Vec<Token>) {
    let matches = (0..=query.len()).rev().map(|length| {
        let windows = text.windows(length + 1).filter(|window| query.ends_with(&window[..length]));
        (length, windows.map(|window| window[length]).collect::<Vec<_>>())
    });
    matches.into_iter().find(|(_, followers)| !followers.is_empty()).unwrap_or_default()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn it_finds_the_longest_suffix_and_something_that_followed_it(
        text in prop::collection::vec(0..3u32, 1..30),
        drafted in prop::collection::vec(0..4u32, 0..6),
    ) {
        let index = index_of(text.clone());
        let matched = drafted.iter().fold(index.end(), |matched, &token| index.advance(matched, token));
        let found = index.continuation(matched).expect("something follows the empty suffix");
        let (length, followers) = search(&text, &[&text[..], &drafted].concat());
        prop_assert_eq!(found.match_length as usize, length);
        prop_assert!(followers.contains(&found.token));
        prop_assert_eq!(found.contested, followers.iter().any(|&token| token != found.token));
    }
}

#[test]
fn memory_is_linear_for_runs_periods_and_noise() {
    const LENGTH: u32 = 100_000;
    let patterns: [fn(u32) -> Token; 3] =
        [|_| 7, |at| at % 3, |at| at.wrapping_mul(at).wrapping_mul(2_654_435_761) >> 30];
    for pattern in patterns {
        assert!(index_of((0..LENGTH).map(pattern)).size() < 5 * LENGTH as usize);
    }
}

#[test]
fn work_is_linear_for_a_run_of_one_token() {
    let index = index_of(std::iter::repeat_n(7, 100_000).chain([8]).chain(std::iter::repeat_n(7, 100_000)));
    assert!(index.steps() < 16 * 200_000, "{} steps", index.steps());
}
