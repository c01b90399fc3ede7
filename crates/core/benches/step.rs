//! The engine's own time for one round of retrieval, and for indexing a prompt, at long contexts, and a look-up
//! in the draft memory.

use std::sync::Arc;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use foretoken_core::proposer::Proposers;
use foretoken_core::vocabulary::{TokenType, Vocabulary};
use foretoken_core::{Config, Demand, Engine, Event, Member, Memory, Retrieval, Target, Token};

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
    let mut engine = Engine::new(Target::default());
    engine.open(0, Config::default());
    engine.tell(0, Event::Reset { tokens: tokens.to_vec(), cached: 0, is_repeatable: false });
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
                    engine.predict(0, vec![Member::alone(0, Demand::Loop { room: 64, usable: 64 })]);
                    std::hint::black_box(engine.poll());
                    engine.verified(vec![(0, 1)], 50.0);
                    engine.tell(0, Event::Push(vec![token]));
                }
            };
            bencher.iter_batched_ref(|| engine_with(prompt), rounds, criterion::BatchSize::PerIteration);
        });
    }
}

/// A memory of about so many tokens, and texts that it has not seen.
fn memory(criterion: &mut Criterion) {
    let word = |token: Token| {
        format!(
            " {}",
            String::from_iter(
                [1, 26, 676, 17_576]
                    .iter()
                    .filter(|&&it| it <= token)
                    .map(|it| char::from(b'a' + (token / it % 26) as u8))
            )
        )
    };
    let texts: Vec<String> = (0..50_000).map(word).collect();
    let vocabulary = Arc::new(Vocabulary::new("llama", texts.iter().map(|text| (text.as_str(), TokenType::Normal))));
    let target = Target { vocabulary: Some(vocabulary.clone()), ..Target::default() };
    for length in [1_100_000, 10_100_000] {
        let words: String = text(length).into_iter().map(word).collect();
        let (seen, unseen) = words.split_at(words.len() - 400_000);
        let memory = Memory::new(seen.len());
        memory.add(seen);
        let mut proposers =
            Proposers::new(&Config { memory: Some(memory), retrieval: Retrieval::Off, ..Config::default() }, &target);
        let mut tokens = vocabulary.encode(unseen.as_bytes()).into_iter().cycle();
        let name = format!("memory of {length} tokens/look-up");
        criterion.bench_function(&name, |bencher| bencher.iter(|| tokens.next().map(|token| proposers.push(token))));
    }
}

criterion_group!(benches, bench, memory);
criterion_main!(benches);
