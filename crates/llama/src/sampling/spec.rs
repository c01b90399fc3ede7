//! The kinds of stage, and the checks on their parameters.

use std::ffi::CString;
use std::sync::Arc;

use foretoken_core::Token;
use llama_cpp_sys_2 as sys;

use crate::library::backend;
use crate::{Error, Model, Result};

/// The longest history of the penalty stages, which allocate it up front.
const LONGEST_HISTORY: u32 = 1 << 22;
/// Of trigger patterns, or of sequence breakers.
const MOST_TEXTS: usize = 16;
/// Of all breakers together. llama.cpp tokenizes the rest of a breaker for each token that ends with its start.
const MOST_BREAKER_BYTES: usize = 128;
/// Stands in for an infinite bias, with which probabilities would be NaN.
const OVERWHELMING_BIAS: f32 = 1e4;

pub enum StageSpec {
    Greedy,
    Distribution {
        seed: u32,
    },
    Mirostat1 {
        vocabulary_size: u32,
        seed: u32,
        tau: f32,
        eta: f32,
        m: u32,
    },
    Mirostat2 {
        seed: u32,
        tau: f32,
        eta: f32,
    },
    TopK {
        k: i32,
    },
    TopNSigma {
        n: f32,
    },
    TopP {
        p: f32,
        min_keep: usize,
    },
    MinP {
        p: f32,
        min_keep: usize,
    },
    Typical {
        p: f32,
        min_keep: usize,
    },
    Temperature {
        temperature: f32,
    },
    DynamicTemperature {
        temperature: f32,
        delta: f32,
        exponent: f32,
    },
    Xtc {
        probability: f32,
        threshold: f32,
        min_keep: usize,
        seed: u32,
    },
    Infill {
        model: Arc<Model>,
    },
    Penalties {
        last_tokens: u32,
        repeat: f32,
        frequency: f32,
        presence: f32,
    },
    /// `last_tokens` of 0 means the model's whole context.
    Dry {
        model: Arc<Model>,
        breakers: Vec<String>,
        multiplier: f32,
        base: f32,
        allowed_length: u32,
        last_tokens: u32,
    },
    LogitBias {
        vocabulary_size: u32,
        biases: Vec<(Token, f32)>,
    },
}

impl StageSpec {
    /// llama.cpp's name for the kind. Its own stages hide it when their parameters make them do nothing.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Greedy => "greedy",
            Self::Distribution { .. } => "dist",
            Self::Mirostat1 { .. } => "mirostat",
            Self::Mirostat2 { .. } => "mirostat-v2",
            Self::TopK { .. } => "top-k",
            Self::TopNSigma { .. } => "top-n-sigma",
            Self::TopP { .. } => "top-p",
            Self::MinP { .. } => "min-p",
            Self::Typical { .. } => "typical",
            Self::Temperature { .. } => "temp",
            Self::DynamicTemperature { .. } => "temp-ext",
            Self::Xtc { .. } => "xtc",
            Self::Infill { .. } => "infill",
            Self::Penalties { .. } => "penalties",
            Self::Dry { .. } => "dry",
            Self::LogitBias { .. } => "logit-bias",
        }
    }

    /// The model whose vocabulary the stage points into.
    pub(super) fn model(&self) -> Option<&Arc<Model>> {
        match self {
            Self::Infill { model } | Self::Dry { model, .. } => Some(model),
            _ => None,
        }
    }

    /// A new llama.cpp sampler, which the caller must free.
    pub(super) fn build(&self) -> Result<*mut sys::llama_sampler> {
        backend()?;
        // SAFETY: llama.cpp copies all that these take but the vocabulary, which the stage keeps alive by
        // keeping this spec. Sizes that it allocates and ids that it looks up are checked first.
        Ok(unsafe {
            match *self {
                Self::Greedy => sys::llama_sampler_init_greedy(),
                Self::Distribution { seed } => sys::llama_sampler_init_dist(seed),
                Self::Mirostat1 { vocabulary_size, seed, tau, eta, m } => {
                    sys::llama_sampler_init_mirostat(saturate(vocabulary_size), seed, tau, eta, saturate(m))
                }
                Self::Mirostat2 { seed, tau, eta } => sys::llama_sampler_init_mirostat_v2(seed, tau, eta),
                Self::TopK { k } => sys::llama_sampler_init_top_k(k),
                Self::TopNSigma { n } => sys::llama_sampler_init_top_n_sigma(n),
                Self::TopP { p, min_keep } => sys::llama_sampler_init_top_p(p, min_keep),
                Self::MinP { p, min_keep } => sys::llama_sampler_init_min_p(p, min_keep),
                Self::Typical { p, min_keep } => sys::llama_sampler_init_typical(p, min_keep),
                Self::Temperature { temperature } => sys::llama_sampler_init_temp(temperature),
                Self::DynamicTemperature { temperature, delta, exponent } => {
                    sys::llama_sampler_init_temp_ext(temperature, delta, exponent)
                }
                Self::Xtc { probability, threshold, min_keep, seed } => {
                    sys::llama_sampler_init_xtc(probability, threshold, min_keep, seed)
                }
                Self::Infill { ref model } => {
                    let vocabulary = model.vocabulary_ptr();
                    if sys::llama_vocab_eot(vocabulary) < 0 && sys::llama_vocab_eos(vocabulary) < 0 {
                        return Err(Error::argument("model", "a model with an end token", "one without"));
                    }
                    sys::llama_sampler_init_infill(vocabulary)
                }
                Self::Penalties { last_tokens, repeat, frequency, presence } => {
                    // The vocabulary size matters only to llama.cpp's GPU sampling.
                    sys::llama_sampler_init_penalties(0, history(last_tokens)?, repeat, frequency, presence)
                }
                Self::Dry { ref model, ref breakers, multiplier, base, allowed_length, last_tokens } => {
                    check_texts("sequenceBreakers", breakers, MOST_BREAKER_BYTES)?;
                    let breakers: Vec<_> = breakers.iter().flat_map(|text| CString::new(text.as_str())).collect();
                    let mut pointers: Vec<_> = breakers.iter().map(|breaker| breaker.as_ptr()).collect();
                    let last_tokens = history(if last_tokens == 0 { model.train_context_size() } else { last_tokens })?;
                    let (vocabulary, allowed) = (model.vocabulary_ptr(), saturate(allowed_length));
                    sys::llama_sampler_init_dry(
                        vocabulary,
                        multiplier,
                        base,
                        allowed,
                        last_tokens,
                        pointers.as_mut_ptr(),
                        pointers.len(),
                    )
                }
                Self::LogitBias { vocabulary_size, ref biases } => {
                    check_tokens(biases.iter().map(|&(token, _)| token), vocabulary_size)?;
                    let entry = |&(token, bias): &(Token, f32)| sys::llama_logit_bias {
                        token: token as i32,
                        bias: bias.min(OVERWHELMING_BIAS),
                    };
                    let entries: Vec<_> = biases.iter().map(entry).collect();
                    sys::llama_sampler_init_logit_bias(
                        saturate(vocabulary_size),
                        entries.len() as i32,
                        entries.as_ptr(),
                    )
                }
            }
        })
    }
}

pub(super) fn check_tokens(tokens: impl IntoIterator<Item = Token>, vocabulary_size: u32) -> Result<()> {
    match tokens.into_iter().find(|&token| token >= vocabulary_size) {
        Some(token) => Err(Error::argument("A token", format!("below the vocabulary size, {vocabulary_size}"), token)),
        None => Ok(()),
    }
}

fn saturate(value: u32) -> i32 {
    value.try_into().unwrap_or(i32::MAX)
}

fn history(tokens: u32) -> Result<i32> {
    if tokens > LONGEST_HISTORY {
        return Err(Error::argument("The number of tokens to look back", format!("at most {LONGEST_HISTORY}"), tokens));
    }
    Ok(tokens as i32)
}

pub(super) fn check_length(name: &'static str, text: &str, longest: usize) -> Result<()> {
    if text.len() > longest {
        return Err(Error::argument(
            name,
            format!("at most {longest} bytes long"),
            format!("{} bytes long", text.len()),
        ));
    }
    if text.contains('\0') { Err(Error::argument(name, "free of NUL characters", "not")) } else { Ok(()) }
}

pub(super) fn check_texts(name: &'static str, texts: &[String], most_bytes: usize) -> Result<()> {
    if texts.len() > MOST_TEXTS {
        return Err(Error::argument(name, format!("at most {MOST_TEXTS} texts"), texts.len()));
    }
    check_length(name, &texts.concat(), most_bytes)
}
