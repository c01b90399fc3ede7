//! Everything that can go wrong in this crate.

use std::path::PathBuf;

use foretoken_core::Token;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("This CPU lacks {0}, which foretoken's llama.cpp needs. Draft on a node-llama-cpp sequence instead.")]
    UnsupportedCpu(&'static str),
    /// The file is no model, for any version of llama.cpp.
    #[error(
        "Cannot load the model {path:?}: {cause}. Give the path of a complete GGUF file of a text generation model."
    )]
    BadModelFile { path: PathBuf, cause: String },
    /// A GGUF file that this version of llama.cpp refuses. A newer one may load it.
    #[error("Cannot load the model {path:?}: {cause}. {}", advice(cause))]
    UnsupportedModel { path: PathBuf, cause: String },
    #[error("Cannot create a draft context of {size} tokens: {cause}. Try a smaller contextSize.")]
    ContextCreation { size: u32, cause: String },
    #[error("The draft model failed: {0}")]
    Evaluation(String),
    #[error("The work was cancelled.")]
    Cancelled,
    #[error("{name} must be {expected}, but it is {actual}.")]
    InvalidArgument { name: &'static str, expected: String, actual: String },
    #[error("There is nothing to sample from: {0}.")]
    InvalidCandidates(String),
    #[error("The grammar cannot be used: {0}.")]
    InvalidGrammar(String),
    #[error("The grammar does not allow token {0} here. Accept only tokens that the chain would let through.")]
    ForbiddenToken(Token),
    #[error("No stage of the chain selected a token. End the chain with a greedy, distribution or Mirostat stage.")]
    NothingSelected,
    #[error("The {stage} stage failed: {cause}")]
    Sampler { stage: String, cause: String },
}

/// Whether llama.cpp's words say that the file has something that a later version may know.
pub(crate) fn may_be_newer(cause: &str) -> bool {
    ["unknown", "unsupported", "invalid ggml type", "only supports"].iter().any(|sign| cause.contains(sign))
}

fn advice(cause: &str) -> &'static str {
    if may_be_newer(cause) {
        "If your node-llama-cpp knows such models, give the file as draftModelPath, which then runs it there."
    } else {
        "The file may be damaged: download it again, or choose another draft model."
    }
}

impl Error {
    /// The stable `code` of the JavaScript error.
    pub fn code(&self) -> &'static str {
        match self {
            Self::UnsupportedCpu(_) => "ERR_UNSUPPORTED_CPU",
            Self::BadModelFile { .. } => "ERR_BAD_MODEL_FILE",
            Self::UnsupportedModel { .. } => "ERR_UNSUPPORTED_MODEL",
            Self::ContextCreation { .. } => "ERR_CONTEXT_CREATION",
            Self::Evaluation(_) => "ERR_DRAFT_FAILED",
            Self::Cancelled => "ERR_CANCELLED",
            Self::InvalidArgument { .. } => "ERR_INVALID_ARGUMENT",
            Self::InvalidCandidates(_) => "ERR_INVALID_CANDIDATES",
            Self::InvalidGrammar(_) => "ERR_INVALID_GRAMMAR",
            Self::ForbiddenToken(_) => "ERR_FORBIDDEN_TOKEN",
            Self::NothingSelected => "ERR_NOTHING_SELECTED",
            Self::Sampler { .. } => "ERR_SAMPLER_FAILED",
        }
    }

    pub(crate) fn damaged(path: PathBuf, cause: &str) -> Self {
        Self::BadModelFile { path, cause: format!("it is truncated or damaged ({cause})") }
    }

    pub(crate) fn argument(name: &'static str, expected: impl ToString, actual: impl ToString) -> Self {
        Self::InvalidArgument { name, expected: expected.to_string(), actual: actual.to_string() }
    }
}
