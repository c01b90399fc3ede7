use foretoken_kernels::{Hint, InstructionSet, Operation, Team, Tuner};
use proptest::test_runner::{Config, RngSeed};

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Config::default() }
}

/// The result on each instruction set that this CPU has. A team is used twice, as it is in a model, and every
/// prefetch hint must give the same bits.
pub fn on_each_set(threads: usize, operation: &impl Operation) -> Vec<Vec<f32>> {
    let compute = |instructions| {
        let mut teams = Hint::ALL.map(|hint| Team::new(instructions, Tuner::fixed(hint).into(), threads));
        let result = teams[0].compute(operation);
        for team in &mut teams {
            assert_eq!(bits(&team.compute(operation)), bits(&result));
        }
        result
    };
    InstructionSet::available().map(compute).collect()
}

pub fn bits(numbers: &[f32]) -> &[u32] {
    bytemuck::cast_slice(numbers)
}
