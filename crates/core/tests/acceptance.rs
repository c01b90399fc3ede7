use foretoken_core::Guess;
use foretoken_core::estimate::Acceptance;

/// The chance that a token is accepted if the model is asked about a position with a weak hint.
fn outlook(acceptance: &Acceptance) -> f64 {
    acceptance.prospects(Some(0.2)).iter().map(|prospect| prospect.frequency * prospect.probability).sum()
}

#[test]
fn a_hard_stretch_lowers_the_outlook_for_other_positions_too_and_passes() {
    let (mut acceptance, no_hints) = (Acceptance::default(), Default::default());
    let usual = outlook(&acceptance);
    for actual in [1, 2, 2].repeat(4) {
        acceptance.observe_guess(&no_hints, Guess::new(1, 0.35), actual);
    }
    assert!(outlook(&acceptance) < usual - 0.1, "{} after {usual}", outlook(&acceptance));

    (0..200).for_each(|_| acceptance.observe_hints(&no_hints, 2));
    assert!(outlook(&acceptance) > usual - 0.03, "{} after {usual}", outlook(&acceptance));
}
