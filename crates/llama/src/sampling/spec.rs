//! The kinds of stage, and the checks on their parameters.

use std::ffi::CString;
use std::sync::Arc;

use foretoken_core::Token;
use llama_cpp_sys_2 as sys;

use crate::library::{backend, with_logged_error};
use crate::{Error, Model, Result, guard};

/// The longest history of the penalty stages, which allocate it up front.
const LONGEST_HISTORY: u32 = 1 << 22;
const LONGEST_GRAMMAR: usize = 1 << 18;
const LONGEST_PATTERN: usize = 1 << 10;
/// llama.cpp parses grammars and patterns by recursion, a level per byte at worst.
const PARSER_STACK_PER_BYTE: usize = 2048;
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
    Grammar(GrammarSpec),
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

pub struct GrammarSpec {
    pub model: Arc<Model>,
    pub text: String,
    pub root: String,
    /// With triggers, the grammar holds only from the first of them on.
    pub triggers: Option<Triggers>,
}

pub struct Triggers {
    pub patterns: Vec<String>,
    pub tokens: Vec<Token>,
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
            Self::Grammar(_) => "grammar",
            Self::Penalties { .. } => "penalties",
            Self::Dry { .. } => "dry",
            Self::LogitBias { .. } => "logit-bias",
        }
    }

    /// The model whose vocabulary the stage points into.
    pub(super) fn model(&self) -> Option<&Arc<Model>> {
        match self {
            Self::Infill { model } | Self::Dry { model, .. } | Self::Grammar(GrammarSpec { model, .. }) => Some(model),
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
                Self::Grammar(ref grammar) => grammar.build()?,
                Self::Penalties { last_tokens, repeat, frequency, presence } => {
                    // The vocabulary size matters only to llama.cpp's GPU sampling.
                    sys::llama_sampler_init_penalties(0, history(last_tokens)?, repeat, frequency, presence)
                }
                Self::Dry { ref model, ref breakers, multiplier, base, allowed_length, last_tokens } => {
                    let breakers = c_strings("sequenceBreakers", breakers, LONGEST_PATTERN)?;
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

impl GrammarSpec {
    fn build(&self) -> Result<*mut sys::llama_sampler> {
        if self.text.trim().is_empty() {
            return Err(Error::InvalidGrammar("it is empty".into()));
        }
        let text = c_string("grammar", &self.text, LONGEST_GRAMMAR)?;
        let root = c_string("root", &self.root, LONGEST_GRAMMAR)?;
        let mut patterns = Vec::new();
        if let Some(triggers) = &self.triggers {
            check_tokens(triggers.tokens.iter().copied(), self.model.vocabulary_size())?;
            patterns = c_strings("patterns", &triggers.patterns, LONGEST_PATTERN)?;
        }
        let pointers: Vec<_> = patterns.iter().map(|pattern| pattern.as_ptr()).collect();
        let (vocabulary, text, root) = (self.model.vocabulary_ptr(), text.as_ptr(), root.as_ptr());

        // SAFETY: the strings are terminated, the lists have the stated lengths, and the tokens are in range.
        let parse = || unsafe {
            match &self.triggers {
                None => guard::llama_sampler_init_grammar(vocabulary, text, root),
                Some(Triggers { tokens, .. }) => guard::llama_sampler_init_grammar_lazy_patterns(
                    vocabulary,
                    text,
                    root,
                    pointers.as_ptr(),
                    pointers.len(),
                    tokens.as_ptr().cast(),
                    tokens.len(),
                ),
            }
        };
        let stack = PARSER_STACK_PER_BYTE * (self.text.len() + LONGEST_PATTERN);
        match with_logged_error(|| stacker::grow(stack, || guard::catch(parse))) {
            (Ok(sampler), _) if !sampler.is_null() => Ok(sampler),
            (Ok(_), logged) => Err(Error::InvalidGrammar(logged.unwrap_or_else(|| "it is not valid GBNF".into()))),
            (Err(cause), _) => {
                Err(Error::InvalidGrammar(format!("a trigger pattern is no regular expression ({cause})")))
            }
        }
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

fn c_string(name: &'static str, text: &str, longest: usize) -> Result<CString> {
    if text.len() > longest {
        return Err(Error::argument(
            name,
            format!("at most {longest} bytes long"),
            format!("{} bytes long", text.len()),
        ));
    }
    CString::new(text).map_err(|_| Error::argument(name, "free of NUL characters", "not"))
}

fn c_strings(name: &'static str, texts: &[String], longest: usize) -> Result<Vec<CString>> {
    texts.iter().map(|text| c_string(name, text, longest)).collect()
}
