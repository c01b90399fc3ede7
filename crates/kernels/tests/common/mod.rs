use foretoken_kernels::{InstructionSet, Operation, Team};
use proptest::test_runner::{Config, RngSeed};

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Config::default() }
}

/// The result on each instruction set that this CPU has. A team is used twice, as it is in a model.
pub fn on_each_set(threads: usize, operation: &impl Operation) -> Vec<Vec<f32>> {
    let compute = |instructions| {
        let mut team = Team::new(instructions, threads);
        let result = team.compute(operation);
        assert_eq!(bits(&team.compute(operation)), bits(&result));
        result
    };
    InstructionSet::available().map(compute).collect()
}

pub fn bits(numbers: &[f32]) -> &[u32] {
    bytemuck::cast_slice(numbers)
}
