//! The plain objects that the predictor takes and gives, and their twins in the crates.

use foretoken_core::{Candidate, Config, Device, ModelTraits, Retrieval, Source, Tally, Target};
use foretoken_llama::sampling::{Penalty, Settings};
use napi_derive::napi;

use super::actor::Report;

#[napi(object)]
pub struct EngineConfig {
    pub min_tokens: u32,
    pub max_tokens: u32,
    pub min_confidence: f64,
    pub retrieves: bool,
    /// Limits retrieval to matches of this length within the current state.
    pub ngram_size: Option<u32>,
}

impl From<EngineConfig> for Config {
    fn from(config: EngineConfig) -> Self {
        Self {
            min_tokens: config.min_tokens as usize,
            max_tokens: config.max_tokens as usize,
            min_confidence: config.min_confidence,
            retrieval: match config.ngram_size {
                _ if !config.retrieves => Retrieval::Off,
                Some(size) => Retrieval::Ngram(size as usize),
                None => Retrieval::Longest,
            },
        }
    }
}

#[napi(object)]
pub struct DeviceInfo {
    /// `gpu`, `host`, or the instruction set of our kernels.
    pub name: String,
    pub bytes_per_weight: f64,
}

impl From<DeviceInfo> for Device {
    fn from(DeviceInfo { name, bytes_per_weight }: DeviceInfo) -> Self {
        Self::named(&name, bytes_per_weight)
    }
}

#[napi(object)]
pub struct TargetInfo {
    pub vocabulary_size: u32,
    pub end_tokens: Vec<u32>,
    pub device: DeviceInfo,
    pub is_recurrent: bool,
}

impl From<TargetInfo> for Target {
    fn from(TargetInfo { vocabulary_size, end_tokens, device, is_recurrent }: TargetInfo) -> Self {
        Self { vocabulary_size, end_tokens, device: device.into(), is_recurrent }
    }
}

#[napi(object)]
pub struct ModelInfo {
    pub threads: u32,
    pub capacity: u32,
    pub batch_size: u32,
    pub size_ratio: f64,
    pub own_compute: bool,
    pub device: DeviceInfo,
}

impl From<ModelInfo> for ModelTraits {
    fn from(ModelInfo { capacity, batch_size, size_ratio, own_compute, device, .. }: ModelInfo) -> Self {
        Self {
            capacity: capacity.max(2) as usize,
            batch_size: batch_size.max(1) as usize,
            size_ratio,
            own_compute,
            device: device.into(),
        }
    }
}

#[napi(object)]
pub struct LoopDemand {
    pub room: u32,
    pub usable: u32,
}

#[napi(object)]
pub struct Sampling {
    pub temperature: f64,
    pub top_k: i32,
    pub top_p: f64,
    pub min_p: f64,
    pub seed: Option<u32>,
    pub biases: Vec<(u32, f64)>,
    pub penalty: Option<SamplingPenalty>,
    pub has_grammar: bool,
}

#[napi(object)]
pub struct SamplingPenalty {
    pub tokens: Vec<u32>,
    pub follows_answer: bool,
    pub last_tokens: u32,
    pub repeat: f64,
    pub frequency: f64,
    pub presence: f64,
}

impl From<Sampling> for Settings {
    fn from(sampling: Sampling) -> Self {
        Self {
            temperature: sampling.temperature as f32,
            top_k: sampling.top_k,
            top_p: sampling.top_p as f32,
            min_p: sampling.min_p as f32,
            seed: sampling.seed,
            biases: crate::chain::narrow(sampling.biases),
            penalty: sampling.penalty.map(|penalty| Penalty {
                tokens: penalty.tokens,
                follows_answer: penalty.follows_answer,
                last_tokens: penalty.last_tokens,
                repeat: penalty.repeat as f32,
                frequency: penalty.frequency as f32,
                presence: penalty.presence as f32,
            }),
            has_grammar: sampling.has_grammar,
        }
    }
}

#[napi(object, object_from_js = false)]
pub struct DraftedToken {
    pub token: u32,
    #[napi(ts_type = "'model' | 'retrieval' | 'predictedOutput'")]
    pub source: &'static str,
    pub probability: f64,
}

impl From<Candidate> for DraftedToken {
    fn from(Candidate { token, source, probability }: Candidate) -> Self {
        let source = match source {
            Source::Model => "model",
            Source::Retrieval => "retrieval",
            Source::PredictedOutput => "predictedOutput",
        };
        Self { token, source, probability }
    }
}

#[napi(object)]
pub struct Counts {
    pub drafted: f64,
    pub accepted: f64,
}

impl From<Tally> for Counts {
    fn from(tally: Tally) -> Self {
        Self { drafted: tally.drafted as f64, accepted: tally.accepted as f64 }
    }
}

#[napi(object)]
pub struct EngineReport {
    pub rounds: f64,
    pub empty_rounds: f64,
    pub total: Counts,
    pub by_position: Vec<Counts>,
    pub model: Counts,
    pub retrieval: Counts,
    pub predicted_output: Counts,
    pub drafting_ms: f64,
    pub verifying_ms: f64,
    pub fault: Option<String>,
}

impl From<&Report> for EngineReport {
    fn from(Report { stats, fault }: &Report) -> Self {
        let of = |source: Source| stats.by_source[source as usize].into();
        Self {
            rounds: stats.rounds as f64,
            empty_rounds: stats.empty_rounds as f64,
            total: stats.total().into(),
            by_position: stats.by_position.iter().map(|&tally| tally.into()).collect(),
            model: of(Source::Model),
            retrieval: of(Source::Retrieval),
            predicted_output: of(Source::PredictedOutput),
            drafting_ms: stats.drafting_ms,
            verifying_ms: stats.verifying_ms,
            fault: fault.clone(),
        }
    }
}
