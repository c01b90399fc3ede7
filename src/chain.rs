//! The sampler chain. JavaScript runs the custom stages itself, between calls of `applyFrom`.

use std::path::Path;
use std::sync::Arc;

use foretoken_llama::Model;
use foretoken_llama::sampling::{Chain, Grammar, StageSpec, Triggers};
use napi_derive::napi;

use crate::candidates::Columns;
use crate::error::{Result, coded};

/// A stage that needs no vocabulary.
#[napi(discriminant = "kind", object_to_js = false)]
pub enum PlainStage {
    Greedy {},
    Distribution { seed: u32 },
    Mirostat1 { vocabulary_size: u32, seed: u32, tau: f64, eta: f64, m: u32 },
    Mirostat2 { seed: u32, tau: f64, eta: f64 },
    TopK { k: i32 },
    TopNSigma { n: f64 },
    TopP { p: f64, min_keep: u32 },
    MinP { p: f64, min_keep: u32 },
    Typical { p: f64, min_keep: u32 },
    Temperature { temperature: f64 },
    DynamicTemperature { temperature: f64, delta: f64, exponent: f64 },
    Xtc { probability: f64, threshold: f64, min_keep: u32, seed: u32 },
    Penalties { last_tokens: u32, repeat: f64, frequency: f64, presence: f64 },
    LogitBias { vocabulary_size: u32, biases: Vec<(u32, f64)> },
}

#[napi(discriminant = "kind", object_to_js = false)]
pub enum VocabularyStage {
    Infill {},
    Grammar { text: String, root: String },
    LazyGrammar { text: String, root: String, patterns: Vec<String>, tokens: Vec<u32> },
    Dry { breakers: Vec<String>, multiplier: f64, base: f64, allowed_length: u32, last_tokens: u32 },
}

#[napi]
pub struct NativeVocabulary(Arc<Model>);

#[napi]
impl NativeVocabulary {
    #[napi(constructor)]
    pub fn new(path: String) -> Result<Self> {
        Model::load_vocabulary(Path::new(&path)).map(Self).map_err(coded)
    }
}

#[napi(object)]
pub struct Applied {
    pub columns: Columns,
    /// The index of the custom stage that is next, or the number of stages.
    pub next: u32,
}

#[napi]
#[derive(Default)]
pub struct NativeChain {
    pub(crate) chain: Chain,
}

#[napi]
impl NativeChain {
    #[napi(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    #[napi(catch_unwind)]
    pub fn add(&mut self, stage: PlainStage) -> Result<()> {
        self.add_spec(stage.into())
    }

    #[napi(catch_unwind)]
    pub fn add_with_vocabulary(&mut self, stage: VocabularyStage, vocabulary: &NativeVocabulary) -> Result<()> {
        let model = Arc::clone(&vocabulary.0);
        let (text, root, triggers) = match stage {
            VocabularyStage::Infill {} => return self.add_spec(StageSpec::Infill { model }),
            VocabularyStage::Dry { breakers, multiplier, base, allowed_length, last_tokens } => {
                let (multiplier, base) = (multiplier as f32, base as f32);
                return self.add_spec(StageSpec::Dry {
                    model,
                    breakers,
                    multiplier,
                    base,
                    allowed_length,
                    last_tokens,
                });
            }
            VocabularyStage::Grammar { text, root } => (text, root, None),
            VocabularyStage::LazyGrammar { text, root, patterns, tokens } => {
                (text, root, Some(Triggers { patterns, tokens }))
            }
        };
        self.chain.append(Chain::grammar(Grammar::new(model, &text, &root, triggers).map_err(coded)?));
        Ok(())
    }

    #[napi]
    pub fn add_custom(&mut self) {
        self.chain.append(Chain::custom());
    }

    /// A new chain with a copy of one stage. With `append`, it also copies within one chain.
    #[napi]
    pub fn copy_of(&self, index: u32) -> Result<Self> {
        Ok(Self { chain: self.chain.copy_of(index as usize).map_err(coded)? })
    }

    /// Moves all stages of another chain to the end of this one.
    #[napi]
    pub fn append(&mut self, other: &mut NativeChain) {
        self.chain.append(std::mem::take(&mut other.chain));
    }

    #[napi]
    pub fn remove(&mut self, index: u32) -> Result<()> {
        self.chain.remove(index as usize).map_err(coded)
    }

    #[napi]
    pub fn name(&self, index: u32) -> Result<&'static str> {
        self.chain.name(index as usize).map_err(coded)
    }

    #[napi]
    pub fn seed(&self, index: u32) -> Result<u32> {
        self.chain.seed(index as usize).map_err(coded)
    }

    #[napi(catch_unwind)]
    pub fn apply_from(&mut self, start: u32, columns: Columns) -> Result<Applied> {
        let applied = columns.try_into().and_then(|candidates| self.chain.apply_from(start as usize, candidates));
        applied.map(|(candidates, next)| Applied { columns: (&candidates).into(), next: next as u32 }).map_err(coded)
    }

    /// For a chain without custom stages. The logits are not copied.
    #[napi(catch_unwind)]
    pub fn select(&mut self, logits: &[f32]) -> Result<Option<u32>> {
        self.chain.select(logits).map_err(coded)
    }

    #[napi(catch_unwind)]
    pub fn accept(&mut self, token: u32) -> Result<()> {
        self.chain.accept(token).map_err(coded)
    }

    #[napi(catch_unwind)]
    pub fn reset(&mut self) -> Result<()> {
        self.chain.reset().map_err(coded)
    }

    #[napi]
    pub fn clear(&mut self) {
        self.chain = Chain::default();
    }

    fn add_spec(&mut self, spec: StageSpec) -> Result<()> {
        self.chain.append(Chain::of([spec]).map_err(coded)?);
        Ok(())
    }
}

impl From<PlainStage> for StageSpec {
    fn from(stage: PlainStage) -> Self {
        match stage {
            PlainStage::Greedy {} => Self::Greedy,
            PlainStage::Distribution { seed } => Self::Distribution { seed },
            PlainStage::Mirostat1 { vocabulary_size, seed, tau, eta, m } => {
                Self::Mirostat1 { vocabulary_size, seed, tau: tau as f32, eta: eta as f32, m }
            }
            PlainStage::Mirostat2 { seed, tau, eta } => Self::Mirostat2 { seed, tau: tau as f32, eta: eta as f32 },
            PlainStage::TopK { k } => Self::TopK { k },
            PlainStage::TopNSigma { n } => Self::TopNSigma { n: n as f32 },
            PlainStage::TopP { p, min_keep } => Self::TopP { p: p as f32, min_keep: min_keep as usize },
            PlainStage::MinP { p, min_keep } => Self::MinP { p: p as f32, min_keep: min_keep as usize },
            PlainStage::Typical { p, min_keep } => Self::Typical { p: p as f32, min_keep: min_keep as usize },
            PlainStage::Temperature { temperature } => Self::Temperature { temperature: temperature as f32 },
            PlainStage::DynamicTemperature { temperature, delta, exponent } => Self::DynamicTemperature {
                temperature: temperature as f32,
                delta: delta as f32,
                exponent: exponent as f32,
            },
            PlainStage::Xtc { probability, threshold, min_keep, seed } => Self::Xtc {
                probability: probability as f32,
                threshold: threshold as f32,
                min_keep: min_keep as usize,
                seed,
            },
            PlainStage::Penalties { last_tokens, repeat, frequency, presence } => Self::Penalties {
                last_tokens,
                repeat: repeat as f32,
                frequency: frequency as f32,
                presence: presence as f32,
            },
            PlainStage::LogitBias { vocabulary_size, biases } => {
                Self::LogitBias { vocabulary_size, biases: narrow(biases) }
            }
        }
    }
}

pub(crate) fn narrow(biases: Vec<(u32, f64)>) -> Vec<(u32, f32)> {
    biases.into_iter().map(|(token, bias)| (token, bias as f32)).collect()
}
