//! Learns how much less a head is to be believed at the later places of a draft.
//!
//! A head makes its first guess from the target's rows, and later ones from its own. It is right less often then, but
//! may seem just as sure. If its second guesses claim 0.9 and half of them hold, they count with about 0.5.

/// Later places count as the last of these.
const PLACES: usize = 8;
/// The guesses that a place is taken to have had right before any is seen, and the weight that each new guess takes from
/// the older ones. They are set by hand, so that about five wrong guesses halve a belief: no trained head was at hand.
const PRIOR: f64 = 4.0;
const FADING: f64 = 0.03;

/// What a head says of a guess at this place of a draft, counted from 0.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub place: usize,
    pub strength: f64,
}

#[derive(Clone, Default)]
pub struct Places {
    /// The guesses that were right lately, and as many as were claimed to be.
    right: [f64; PLACES],
    claimed: [f64; PLACES],
}

impl Places {
    /// The strength that a first guess would need to be as good.
    pub fn strength_of(&self, Claim { place, strength }: Claim) -> f64 {
        let kept = |place: usize| (self.right[place] + PRIOR) / (self.claimed[place] + PRIOR);
        strength * (kept(place.min(PLACES - 1)) / kept(0)).min(1.0)
    }

    pub fn observe(&mut self, Claim { place, strength }: Claim, is_right: bool) {
        let place = place.min(PLACES - 1);
        self.right[place] += f64::from(is_right) - FADING * self.right[place];
        self.claimed[place] += strength - FADING * self.claimed[place];
    }
}
