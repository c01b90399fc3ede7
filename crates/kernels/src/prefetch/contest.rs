//! Finds the fastest hint from the times of real operations. It has no clock of its own.
//!
//! The hint in use is the champion, and each other hint challenges it in turn. A duel runs two operations of the same
//! shape, one with each hint, in random order. Only who was faster counts, so an operation that was interrupted costs
//! one duel and no more. A challenger that gets far enough ahead becomes the champion. When a champion has held off
//! all others, the contest rests, and then starts again in case it was misled or the machine's load has changed.
//!
//! A model has the same shapes in each layer, so a contest is over in one or two passes.

use std::time::Duration;

use super::Hint;

/// The lead in duels with which a challenger wins, and the one with which the champion holds it off. A hint that is
/// faster in a quarter of its duels wins one challenge in 700, and one that is faster in three quarters wins 99%.
const LEAD_TO_WIN: i32 = 6;
const LEAD_TO_HOLD: i32 = 4;
/// A duel is given up if its shape has not come again within this many operations.
const PATIENCE: u32 = 16;
/// The operations between two contests, doubled each time. A model of 24 layers has about 170 in a pass, so in the
/// end fewer than one operation in 300 runs with a slower hint.
const FIRST_REST: u32 = 1 << 10;
const LONGEST_REST: u32 = 1 << 15;

pub struct Contest<Shape> {
    champion: Hint,
    /// How many of the other hints the champion has held off.
    held_off: usize,
    /// The challenger's wins less its losses.
    lead: i32,
    phase: Phase<Shape>,
    next_rest: u32,
    rng: fastrand::Rng,
}

enum Phase<Shape> {
    Resting {
        left: u32,
    },
    /// The next operation opens a duel.
    Opening {
        hint: Hint,
    },
    /// The next operation of this shape has to beat this time.
    Answering {
        hint: Hint,
        shape: Shape,
        time: Duration,
        waited: u32,
    },
}

impl<Shape: PartialEq> Contest<Shape> {
    pub fn new(hint: Hint) -> Self {
        let (phase, rng) = (Phase::Opening { hint }, fastrand::Rng::with_seed(0));
        Self { champion: hint, held_off: 0, lead: 0, phase, next_rest: FIRST_REST, rng }
    }

    pub fn next_hint(&self) -> Hint {
        match self.phase {
            Phase::Resting { .. } => self.champion,
            Phase::Opening { hint } | Phase::Answering { hint, .. } => hint,
        }
    }

    /// Takes the time of an operation. Returns the winner if that has ended a contest.
    pub fn record(&mut self, shape: Shape, used: Hint, time: Duration) -> Option<Hint> {
        // An operation of another context may have started before the hint changed.
        if used != self.next_hint() {
            return None;
        }
        let challenger = self.challenger();
        match &mut self.phase {
            Phase::Resting { left: 0 } | Phase::Answering { waited: PATIENCE, .. } => self.open_duel(),
            Phase::Resting { left } => *left -= 1,
            Phase::Opening { .. } => {
                let hint = if used == challenger { self.champion } else { challenger };
                self.phase = Phase::Answering { hint, shape, time, waited: 0 };
            }
            Phase::Answering { shape: wanted, waited, .. } if *wanted != shape => *waited += 1,
            &mut Phase::Answering { time: to_beat, .. } => return self.score((time < to_beat) == (used == challenger)),
        }
        None
    }

    fn challenger(&self) -> Hint {
        Hint::ALL[(self.champion as usize + 1 + self.held_off) % Hint::ALL.len()]
    }

    fn open_duel(&mut self) {
        self.phase = Phase::Opening { hint: if self.rng.bool() { self.champion } else { self.challenger() } };
    }

    fn score(&mut self, has_challenger_won: bool) -> Option<Hint> {
        self.lead += if has_challenger_won { 1 } else { -1 };
        if self.lead == LEAD_TO_WIN {
            (self.champion, self.held_off, self.lead) = (self.challenger(), 0, 0);
        } else if self.lead == -LEAD_TO_HOLD {
            (self.held_off, self.lead) = (self.held_off + 1, 0);
        }
        if self.held_off < Hint::ALL.len() - 1 {
            self.open_duel();
            return None;
        }
        (self.held_off, self.phase) = (0, Phase::Resting { left: self.next_rest });
        self.next_rest = LONGEST_REST.min(2 * self.next_rest);
        Some(self.champion)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes of a layer's products, in the order of a pass of 24 layers.
    const LAYER: [u32; 7] = [4, 4, 4, 4, 16, 16, 17];
    const PASS: usize = 24 * LAYER.len();
    /// GB/s for one token of Q8_0 weights, measured on Zen 4, in the order of `Hint::ALL`. The last was not, and is
    /// taken to be as the first.
    const ZEN_4: [f64; 4] = [17.0, 26.0, 13.4, 17.0];

    /// Returns the winners, and the time over that with the best hint throughout. Times vary by a tenth, one in 20
    /// operations is interrupted, and the first of each layer is always slow.
    fn run(contest: &mut Contest<u32>, speeds: [f64; 4], passes: usize, seed: u64) -> (Vec<Hint>, f64) {
        let (mut rng, mut winners, mut total, mut least) = (fastrand::Rng::with_seed(seed), Vec::new(), 0.0, 0.0);
        for (place, size) in LAYER.into_iter().enumerate().cycle().take(passes * PASS) {
            let (hint, work) = (contest.next_hint(), f64::from(size));
            let noise = (1.0 + 0.1 * rng.f64()) * if place == 0 || rng.u8(..20) == 0 { 3.0 } else { 1.0 };
            winners.extend(contest.record(size, hint, Duration::from_secs_f64(noise * work / speeds[hint as usize])));
            total += work / speeds[hint as usize];
            least += work / speeds.into_iter().fold(0.0, f64::max);
        }
        (winners, total / least)
    }

    #[test]
    fn any_start_is_corrected_within_a_few_passes_whichever_hint_is_best() {
        for (turns, best) in [Hint::L2, Hint::Off, Hint::Twice, Hint::L1].into_iter().enumerate() {
            let mut speeds = ZEN_4;
            speeds.rotate_right(turns);
            for (start, seed) in Hint::ALL.into_iter().cycle().zip(0..60) {
                assert_eq!(run(&mut Contest::new(start), speeds, 4, seed).0, [best], "from {start:?}, seed {seed}");
            }
        }
    }

    #[test]
    fn trying_the_others_costs_less_than_a_hundredth_over_ten_answers() {
        let (_, cost) = run(&mut Contest::new(Hint::Off), ZEN_4, 1000, 0);
        assert!(cost < 1.01, "{cost}");
    }

    #[test]
    fn a_winner_that_is_no_longer_the_best_is_replaced() {
        let mut contest = Contest::new(Hint::L2);
        assert_eq!(run(&mut contest, ZEN_4, 1000, 0).0.last(), Some(&Hint::L2));
        assert_eq!(run(&mut contest, [26.0, 22.0, 13.0, 22.0], 200, 0).0, [Hint::L1]);
    }

    #[test]
    fn operations_of_different_shapes_are_never_compared() {
        let mut contest = Contest::new(Hint::L2);
        for shape in 0..10_000 {
            let time = Duration::from_secs(if contest.next_hint() == Hint::L2 { 9 } else { 1 });
            assert_eq!(contest.record(shape, contest.next_hint(), time), None);
        }
        assert_eq!(contest.champion, Hint::L2);
    }
}
