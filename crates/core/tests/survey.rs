//! The survey, on made-up devices.

use foretoken_core::estimate::Survey;

/// Runs a survey on a device whose batches take `ms(size, batches of that size just before, batches so far)`.
fn survey(mut ms: impl FnMut(usize, usize, usize) -> f64) -> (Survey, usize) {
    let (mut survey, mut sizes) = (Survey::of_target(512), Vec::new());
    while let Some(size) = survey.next_size() {
        survey.record(ms(size, sizes.iter().rev().take_while(|&&earlier| earlier == size).count(), sizes.len()));
        sizes.push(size);
    }
    (survey, sizes.len())
}

#[test]
fn it_finds_the_price_of_a_change_in_about_thirty_passes() {
    let (survey, passes) = survey(|size, before, _| 4.0 + 0.25 * size as f64 + [2.0, 3.0].get(before).unwrap_or(&0.0));
    let timings = survey.timings();
    assert_eq!((timings.change, timings.ms(1), timings.ms(8), passes), ([2.0, 3.0], 4.25, 6.0, 29));
    assert!(survey.is_reliable());
}

#[test]
fn a_hiccup_at_any_moment_changes_nothing() {
    let (quiet, passes) = survey(|size, _, _| 50.0 + 20.0 * size as f64);
    assert_eq!((quiet.timings().change, passes), ([0.0; 2], 26));
    for moment in 0..passes {
        let (disturbed, _) =
            survey(|size, _, count| (50.0 + 20.0 * size as f64) * if count == moment { 3.0 } else { 1.0 });
        assert_eq!((disturbed.timings(), disturbed.is_reliable()), (quiet.timings(), true));
    }
}

#[test]
fn on_a_busy_machine_it_ends_and_is_not_to_be_kept() {
    let (survey, passes) = survey(|_, _, count| 50.0 * 1.3_f64.powi(count as i32));
    assert!(!survey.is_reliable() && passes <= 70, "{passes} passes");
}
