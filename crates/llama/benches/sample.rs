//! One draft-side sample, from raw logits to a guess.

use criterion::{Criterion, criterion_group, criterion_main};
use foretoken_core::{Evaluation, Token};
use foretoken_llama::Result;
use foretoken_llama::sampling::{Candidates, DraftSampler, Outside, Penalty, Settings};

struct NoHost;

impl Outside for NoHost {
    fn allowed(&self, _: &[Token], tokens: Vec<Token>) -> Result<Vec<Token>> {
        Ok(tokens)
    }

    fn custom(&self, _: usize, _: &[Token], candidates: Candidates) -> Result<Candidates> {
        Ok(candidates)
    }
}

/// Shaped like a model's: a bell of deviation 3 around 0, and a few tokens far above it.
fn logits(count: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut logits: Vec<f32> = (0..count).map(|_| 3.0 * ((0..12).map(|_| rng.f32()).sum::<f32>() - 6.0)).collect();
    (0..20).for_each(|rank| logits[rng.usize(..count)] = 20.0 - 0.5 * rank as f32);
    logits
}

fn bench(criterion: &mut Criterion) {
    let warm = Settings { temperature: 0.8, top_k: 40, top_p: 0.95, ..Settings::default() };
    let penalty = Penalty {
        tokens: (0..64).collect(),
        follows_answer: true,
        last_tokens: 64,
        repeat: 1.1,
        frequency: 0.0,
        presence: 0.0,
    };
    let cases = [
        ("greedy", Settings::default()),
        ("temperature", warm.clone()),
        ("temperature and penalty", Settings { penalty: Some(penalty), ..warm }),
    ];
    let job = Evaluation { tokens: vec![0], outputs: 1, ..Evaluation::default() };
    for count in [49_152, 151_936] {
        let logits = logits(count);
        for (name, settings) in &cases {
            let mut sampler = DraftSampler::new(None);
            sampler.configure(settings.clone());
            criterion.bench_function(&format!("{count} tokens, {name}"), |bencher| {
                bencher.iter(|| {
                    Candidates::from_logits(&logits)
                        .and_then(|row| sampler.guess(&job, vec![row], &NoHost))
                        .expect("a guess")
                });
            });
        }
    }
}

criterion_group!(benches, bench);
criterion_main!(benches);
