//! What a batch costs in each kernel, on more data than any cache holds: `cargo bench --bench batch [-- WORD...]`.
//! Only rows whose name has all the words are timed. With `--hints`, each is timed with every prefetch hint held fixed,
//! and with a tuner that starts from each.

use std::time::Instant;

use foretoken_kernels::reference::random_numbers;
use foretoken_kernels::{
    Attention, Format, Hint, InstructionSet, Member, Operation, Product, Scoring, Shared, Team, Tensor, Tuner,
};

const BYTES: usize = 600 << 20;
const SIZES: [usize; 9] = [1, 2, 3, 4, 6, 8, 12, 16, 96];
const REPEATS: usize = 5;
const WIDTH: usize = 2048;
const HEAD: usize = 64;
const CELLS: usize = 3072;

/// Operations one after the other, as in a pass of a model.
struct Pass<T>(Vec<T>);

impl<T: Operation> Operation for Pass<T> {
    fn output_length(&self) -> usize {
        self.0[0].output_length()
    }

    fn run(&self, member: &Member, output: &Shared<f32>) {
        for operation in &self.0 {
            operation.run(member, output);
            member.wait_for_all();
        }
    }
}

/// Prints each team's best time for each size, for a pass with one operation on each part. The teams take turns.
fn time<'a, T: Operation>(
    name: &str,
    teams: &mut [(String, Team)],
    parts: &[&'a [u8]],
    make: impl Fn(&'a [u8], usize) -> Option<T>,
) {
    let mut best = vec![[f64::INFINITY; SIZES.len()]; teams.len()];
    for (index, size) in SIZES.into_iter().enumerate().cycle().take(REPEATS * SIZES.len()) {
        let pass = Pass(parts.iter().map(|part| make(part, size).expect("fitting shapes")).collect());
        for ((_, team), best) in teams.iter_mut().zip(&mut best) {
            let start = Instant::now();
            team.compute(&pass);
            best[index] = best[index].min(start.elapsed().as_secs_f64() * 1e3);
        }
    }
    for ((label, _), best) in teams.iter().zip(best) {
        let rate = parts.iter().map(|part| part.len()).sum::<usize>() as f64 / best[0] / 1e6;
        println!("{name:28}{}{rate:7.1}  {label}", best.map(|ms| format!("{ms:7.1}")).concat());
    }
}

fn tuners() -> Vec<(String, Tuner)> {
    if !std::env::args().any(|word| word == "--hints") {
        return vec![(String::new(), Tuner::default())];
    }
    let fixed = Hint::ALL.map(|hint| (format!("always {}", hint.name()), Tuner::fixed(hint)));
    let tuned = Hint::ALL.map(|hint| (format!("tuned from {}", hint.name()), Tuner::starting_with(hint)));
    fixed.into_iter().chain(tuned).collect()
}

fn main() {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let rng = &mut fastrand::Rng::with_seed(0);
    let numbers = random_numbers(Format::F32, WIDTH * 96, rng);
    println!("{:28}{}   GB/s", "ms for a batch of", SIZES.map(|size| format!("{size:7}")).concat());

    for instructions in InstructionSet::available() {
        let products = Format::WEIGHTS.iter().map(|&format| ("product", format, WIDTH * WIDTH));
        let caches = [Format::F16, Format::Q8_0].map(|format| ("attention", format, 2 * CELLS * WIDTH));
        for (kind, format, count) in products.chain(caches) {
            let name = format!("{} {kind} {format:?}", instructions.name());
            if !words.iter().all(|word| name.split(' ').any(|part| part == word)) {
                continue;
            }
            let team_of = |(label, tuner): (String, Tuner)| (label, Team::new(instructions, tuner.into(), threads));
            let teams = &mut Vec::from_iter(tuners().into_iter().map(team_of));
            let part = random_numbers(format, count, rng);
            let data = part.repeat(BYTES / part.len());
            let parts: Vec<_> = data.chunks(part.len()).collect();
            if kind == "product" {
                time(&name, teams, &parts, |part, tokens| {
                    let inputs = Tensor::packed(Format::F32, &numbers, [WIDTH, tokens, 1, 1])?;
                    Product::new(Tensor::packed(format, part, [WIDTH, WIDTH, 1, 1])?, inputs)
                });
            } else {
                time(&name, teams, &parts, |part, tokens| {
                    let strides = [format.row_bytes(WIDTH)?, format.row_bytes(HEAD)?, 0];
                    let cache = |bytes| Tensor::new(format, bytes, [HEAD, CELLS, WIDTH / HEAD, 1], strides);
                    let queries = Tensor::packed(Format::F32, &numbers, [HEAD, tokens, WIDTH / HEAD, 1])?;
                    let scoring = Scoring { scale: 0.125, soft_cap: 0.0, mask: None, max_bias: 0.0, sinks: None };
                    Attention::new(queries, cache(part)?, cache(&part[part.len() / 2..])?, scoring)
                });
            }
        }
    }
}
