//! The engine's own time for one round of retrieval, and for indexing a prompt, at long contexts.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use foretoken_core::{Config, Demand, Engine, Token};

/// Text-like tokens: frequent and rare ones, with a repeated passage now and then.
fn text(length: usize) -> Vec<Token> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut tokens = Vec::with_capacity(length);
    while tokens.len() < length {
        if tokens.len() > 64 && rng.u8(..20) == 0 {
            let start = rng.usize(..tokens.len() - 32);
            tokens.extend_from_within(start..start + rng.usize(2..32));
        } else {
            tokens.push(50_000f64.powf(rng.f64()) as Token);
        }
    }
    tokens
}

fn engine_with(tokens: &[Token]) -> Engine {
    let mut engine = Engine::new(Config::default());
    engine.reset(tokens.to_vec());
    engine
}

fn bench(criterion: &mut Criterion) {
    for length in [128_000, 1_000_000] {
        let tokens = text(length + 4096);
        let (prompt, answer) = (&tokens[..length], &tokens[length..length + 4096]);
        let mut group = criterion.benchmark_group(format!("{length} tokens"));
        group.sample_size(10).throughput(Throughput::Elements(length as u64));
        group.bench_function("index", |bencher| bencher.iter_with_large_drop(|| engine_with(prompt)));
        group.throughput(Throughput::Elements(answer.len() as u64));
        group.bench_function("4096 rounds", |bencher| {
            let rounds = |engine: &mut Engine| {
                for &token in answer {
                    engine.predict(0, Demand::Loop { room: 64, usable: 64 });
                    std::hint::black_box(engine.poll());
                    engine.verified(1, 50.0);
                    engine.push(&[token]);
                }
            };
            bencher.iter_batched_ref(|| engine_with(prompt), rounds, criterion::BatchSize::PerIteration);
        });
    }
}

criterion_group!(benches, bench);
criterion_main!(benches);
