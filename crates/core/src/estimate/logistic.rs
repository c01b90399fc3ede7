//! Online logistic regression with a Gaussian belief about each weight, so that it learns fast while
//! unsure and settles afterwards.

/// How much of its certainty a weight loses with each observation, because texts change. It is set by hand, to forget
/// over about two answers.
const FORGETTING: f64 = 0.005;

#[derive(Clone, Debug)]
pub struct Logistic<const N: usize> {
    bias: Weight,
    weights: [Weight; N],
}

#[derive(Clone, Copy, Debug)]
struct Weight {
    mean: f64,
    variance: f64,
    first_variance: f64,
}

impl Weight {
    fn new(mean: f64, deviation: f64) -> Self {
        Self { mean, variance: deviation * deviation, first_variance: deviation * deviation }
    }
}

impl<const N: usize> Logistic<N> {
    /// With wider first beliefs, a few unlucky tokens would turn a good source off.
    pub fn new(bias: f64, weights: [f64; N]) -> Self {
        Self { bias: Weight::new(bias, 0.17), weights: weights.map(|mean| Weight::new(mean, 0.12)) }
    }

    pub fn probability(&self, features: [f64; N]) -> f64 {
        let sum = self.bias.mean + self.weights.iter().zip(features).map(|(weight, x)| weight.mean * x).sum::<f64>();
        logistic(sum)
    }

    pub fn observe(&mut self, features: [f64; N], outcome: bool) {
        let expected = self.probability(features);
        let curvature = expected * (1.0 - expected);
        let spread =
            self.bias.variance + self.weights.iter().zip(features).map(|(w, x)| w.variance * x * x).sum::<f64>();
        let damping = 1.0 + curvature * spread;
        for (weight, x) in self.weights.iter_mut().zip(features).chain([(&mut self.bias, 1.0)]) {
            let gain = weight.variance * x / damping;
            weight.mean += gain * (f64::from(outcome) - expected);
            weight.variance -= gain * curvature * weight.variance * x;
            weight.variance += FORGETTING * (weight.first_variance - weight.variance);
        }
    }

    /// The bias, then the weights.
    pub fn coefficients(&self) -> Vec<f64> {
        std::iter::once(&self.bias).chain(&self.weights).map(|weight| weight.mean).collect()
    }
}

/// The probability that has these log-odds.
pub fn logistic(log_odds: f64) -> f64 {
    1.0 / (1.0 + (-log_odds).exp())
}

/// The inverse of the logistic function, bounded so that 0 and 1 are ordinary inputs.
pub fn logit(probability: f64) -> f64 {
    let bounded = probability.clamp(0.005, 0.998);
    (bounded / (1.0 - bounded)).ln()
}
