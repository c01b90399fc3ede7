//! The plain objects that the engine takes and gives, and their twins in the crates.

use foretoken_core::vocabulary::Fit;
use foretoken_core::{Candidate, Config, Demand, HeadTraits, Member, ModelTraits, Placement, Retrieval, Target};
use foretoken_llama::sampling::{Penalty, Settings};
use napi_derive::napi;

use crate::token_texts::TokenTexts;

#[napi(object)]
pub struct EngineConfig {
    pub min_tokens: u32,
    pub max_tokens: u32,
    pub min_confidence: f64,
    pub fills_with_doubtful: Option<bool>,
    pub retrieves: bool,
    /// Limits retrieval to matches of this length within the current state.
    pub ngram_size: Option<u32>,
    pub shares_prompts: Option<bool>,
}

impl From<EngineConfig> for Config {
    fn from(config: EngineConfig) -> Self {
        Self {
            min_tokens: config.min_tokens as usize,
            max_tokens: config.max_tokens as usize,
            min_confidence: config.min_confidence,
            fills_with_doubtful: config.fills_with_doubtful.unwrap_or(false),
            retrieval: match config.ngram_size {
                _ if !config.retrieves => Retrieval::Off,
                Some(size) => Retrieval::Ngram(size as usize),
                None => Retrieval::Longest,
            },
            memory: None,
            shares_prompts: config.shares_prompts.unwrap_or(false),
        }
    }
}

#[napi(object)]
#[derive(Clone)]
pub struct PlacementInfo {
    pub uses_cpu: bool,
    pub uses_gpu: bool,
    /// The instruction set of our kernels, or `host`.
    pub kernels: String,
    pub threads: u32,
    pub parameters: f64,
    pub bytes: f64,
}

impl From<&PlacementInfo> for Placement {
    fn from(info: &PlacementInfo) -> Self {
        let PlacementInfo { uses_cpu, uses_gpu, kernels, threads, parameters, bytes } = info.clone();
        Self { uses_cpu, uses_gpu, kernels, threads: threads as usize, parameters, bytes }
    }
}

#[napi(object)]
#[derive(Clone)]
pub struct TargetInfo {
    pub placement: PlacementInfo,
    /// The cores that are worth computing on.
    pub cores: u32,
    pub end_tokens: Vec<u32>,
    pub is_recurrent: bool,
    pub snapshots: u32,
}

impl TargetInfo {
    pub(super) fn with(self, texts: &TokenTexts) -> Target {
        let (vocabulary, device) = (Some(texts.vocabulary()), Placement::from(&self.placement).device());
        let Self { end_tokens, is_recurrent, snapshots, .. } = self;
        Target { vocabulary, end_tokens, device, is_recurrent, snapshots: snapshots as usize }
    }
}

#[napi(object)]
pub struct ModelInfo {
    pub placement: PlacementInfo,
    pub slots: u32,
    pub capacity: u32,
    pub batch_size: u32,
    pub can_shift: bool,
    /// Whether its caches are ours, and not the user's.
    pub is_private: bool,
    pub head: Option<HeadInfo>,
}

#[napi(object)]
pub struct HeadInfo {
    pub longest_backlog: u32,
    pub guesses_at_once: bool,
    pub layer_share: f64,
}

impl ModelInfo {
    pub(super) fn traits(&self, target: &TargetInfo, fit: Fit) -> ModelTraits {
        let (own, targets) = (Placement::from(&self.placement), Placement::from(&target.placement));
        let traits = ModelTraits {
            slots: self.slots as usize,
            capacity: self.capacity.max(2) as usize,
            batch_size: self.batch_size.max(1) as usize,
            size_ratio: own.size_ratio(&targets),
            own_compute: self.head.is_none() && own.runs_beside(&targets, target.cores as usize),
            device: own.device(),
            can_shift: self.can_shift,
            is_private: self.is_private,
            head: self.head.as_ref().map(|head| HeadTraits {
                longest_backlog: head.longest_backlog as usize,
                guesses_at_once: head.guesses_at_once,
                layer_share: head.layer_share.clamp(0.0, 1.0),
            }),
        };
        traits.through(fit)
    }
}

#[napi(discriminant = "kind")]
pub enum PassDemand {
    Everything {},
    Loop { room: u32, usable: u32 },
    Opening { room: u32 },
    HostLoop { room: u32 },
    Prompt { size: u32, unread: u32 },
}

impl From<Demand> for PassDemand {
    fn from(demand: Demand) -> Self {
        match demand {
            Demand::Everything => Self::Everything {},
            Demand::Loop { room, usable } => Self::Loop { room: room as u32, usable: usable as u32 },
            Demand::Opening { room } => Self::Opening { room: room as u32 },
            Demand::HostLoop { room } => Self::HostLoop { room: room as u32 },
            Demand::Prompt { size, unread } => Self::Prompt { size: size as u32, unread: unread as u32 },
        }
    }
}

#[napi(object, object_to_js = false)]
pub struct PassMember {
    pub sequence: Option<u32>,
    pub lane: u32,
    pub demand: PassDemand,
}

impl From<PassMember> for Member {
    fn from(PassMember { sequence, lane, demand }: PassMember) -> Self {
        let demand = match demand {
            PassDemand::Everything {} => Demand::Everything,
            PassDemand::Loop { room, usable } => Demand::Loop { room: room as usize, usable: usable as usize },
            PassDemand::Opening { room } => Demand::Opening { room: room as usize },
            PassDemand::HostLoop { room } => Demand::HostLoop { room: room as usize },
            PassDemand::Prompt { size, unread } => Demand::Prompt { size: size as usize, unread: unread as usize },
        };
        Self { sequence, lane, demand }
    }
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
    pub source: &'static str,
    pub probability: f64,
}

impl From<Candidate> for DraftedToken {
    fn from(Candidate { token, source, probability }: Candidate) -> Self {
        Self { token, source, probability }
    }
}

#[napi(object, object_from_js = false)]
pub struct DraftReply {
    pub tokens: Vec<DraftedToken>,
    /// The length to fill the draft up to, so that it neither splits a batch nor changes its size.
    pub padded: u32,
    /// Whether the tokens that fill it up need outputs too.
    pub keeps_shape: bool,
    /// Whether the rest of the answer gets no drafts.
    pub is_last: bool,
    /// How many more tokens the pass could take for little.
    pub spare: u32,
    /// The draft model's work since the sequence's latest reply.
    pub drafting_ms: f64,
    pub draft_model_tokens: f64,
    /// Why its model is out of use until the next reset.
    pub fault: Option<String>,
}
