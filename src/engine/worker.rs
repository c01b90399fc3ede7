//! Does one model's evaluations, on a thread that may block: into the model's tokens, through its backend, back into
//! the target's tokens, and through each sequence's sampler.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use foretoken_core::estimate::Survey;
use foretoken_core::vocabulary::{Fit, Mapping, Row, Translated, Translation};
use foretoken_core::{Effort, Evaluation, Guess, Reply, SharedGrammar, Token};
use foretoken_llama::sampling::{Candidates, DraftSampler, Outside, Settings};
use foretoken_llama::{Request, Result};
use tokio_util::sync::CancellationToken;

use super::backend::Backend;
use crate::runtime::lock;

/// The user's say in a job.
pub trait Host: Outside + Send + Sync {
    /// The ranges to drop from a full context, which must lose `excess` tokens.
    fn shift(&self, tokens: Vec<Token>, excess: usize) -> Result<Vec<Range<usize>>>;
}

/// One sequence's part of a job.
#[derive(Clone)]
pub struct Client {
    pub host: Arc<dyn Host>,
    pub cancellation: CancellationToken,
    pub settings: Settings,
    pub priority: u32,
    /// These two last from job to job. A job keeps those that it started with when they are replaced.
    pub sampler: Arc<Mutex<DraftSampler>>,
    pub translation: Arc<Mutex<Option<Translation>>>,
    /// A copy of the target's grammar, and the real tokens since that was made.
    pub grammar: Option<(SharedGrammar, Vec<Token>)>,
}

/// JavaScript is asked about the grammar only where there is no copy of it.
impl Outside for Client {
    fn allowed(&self, drafted: &[Token], tokens: Vec<Token>) -> Result<Vec<Token>> {
        let Some((grammar, since)) = &self.grammar else { return self.host.allowed(drafted, tokens) };
        Ok(grammar.after(&[since, drafted].concat()).map_or_else(|| tokens.clone(), |it| it.allowed(&tokens)))
    }

    fn custom(&self, index: usize, answer: &[Token], candidates: Candidates) -> Result<Candidates> {
        self.host.custom(index, answer, candidates)
    }
}

pub struct Worker {
    pub backend: Box<dyn Backend>,
    pub mapping: Arc<Mapping>,
    /// In the model's own tokens.
    pub capacity: usize,
}

impl Worker {
    pub fn evaluate(&self, work: Vec<(Evaluation, Option<Client>)>) -> Result<(Vec<Result<Reply>>, Effort)> {
        let start = Instant::now();
        let requests: Vec<_> = work.iter().map(|(job, client)| self.request(job, client.as_ref())).collect();
        let clients = || work.iter().filter_map(|(_, client)| client.as_ref());
        let priority = clients().map(|client| client.priority).max().unwrap_or(0);
        let (rows, tokens) =
            self.backend.evaluate(&requests, priority, &|| clients().all(|it| it.cancellation.is_cancelled()))?;
        let replies = work.into_iter().zip(rows).map(|((job, client), rows)| match client {
            Some(client) if job.outputs > 0 => self.reply(job, &client, rows),
            _ => Ok(Reply::default()),
        });
        let replies = replies.collect();
        Ok((replies, Effort { tokens, ms: start.elapsed().as_secs_f64() * 1e3 }))
    }

    /// Times batches of up to `largest` made-up tokens in this slot, and leaves it empty.
    pub fn survey(&self, slot: usize, largest: usize, cancellation: &CancellationToken) -> Result<Survey> {
        let evaluate =
            |size| self.backend.evaluate(&[Request::made_up(slot, size)], 0, &|| cancellation.is_cancelled());
        let mut survey = Survey::of_draft(largest.min(self.capacity));
        while let Some(size) = survey.next_size() {
            let start = Instant::now();
            evaluate(size)?;
            survey.record(start.elapsed().as_secs_f64() * 1e3);
        }
        evaluate(0).map(|_| survey)
    }

    fn request(&self, job: &Evaluation, client: Option<&Client>) -> Request {
        let Some(client) = client else { return Request { slot: job.slot, ..Request::default() } };
        let mut sampler = lock(&client.sampler);
        sampler.configure(client.settings.clone());
        let common = Request {
            slot: job.slot,
            batch_size: job.batch_size,
            most_read: job.most_read,
            is_shared: job.is_shared,
            ..Request::default()
        };
        if self.mapping.fit != Fit::Text {
            return Request {
                tokens: job.tokens.iter().map(|&token| self.mapping.to_draft(token)).collect(),
                first_padding: Some(self.mapping.usable_tokens()),
                real: job.real,
                outputs: job.outputs,
                erased: job.erased.clone(),
                needs_all_logits: sampler.needs_all_logits(),
                adjusted: sampler.adjusted(job).into_iter().map(|token| self.mapping.to_draft(token)).collect(),
                ..common
            };
        }
        let mut translation = lock(&client.translation);
        let translation = translation.get_or_insert_with(|| Translation::new(self.mapping.clone()));
        let Evaluation { tokens, real, outputs, erased, .. } = translation.evaluation(job, self.capacity);
        Request { tokens, real, outputs, erased, batch_size: job.batch_size.filter(|_| outputs == 1), ..common }
    }

    fn reply(&self, job: Evaluation, client: &Client, mut candidates: Vec<Candidates>) -> Result<Reply> {
        let is_padding = |(token, _): (Token, f32)| token as usize >= self.mapping.usable_tokens();
        let mut grown = None;
        if let Some(translation) = &*lock(&client.translation) {
            let rows: Vec<Row> = candidates.iter().map(|row| row.pairs().collect()).collect();
            let translated: Translated = translation.guesses(&rows, job.outputs, job.real);
            candidates = translated
                .rows
                .into_iter()
                .map(|row| Candidates::from_pairs(row.into_iter()))
                .collect::<Result<_>>()?;
            grown = translated.grown;
        } else if self.mapping.fit == Fit::Near || candidates.iter().flat_map(Candidates::pairs).any(is_padding) {
            let mapped = |(token, logit)| Some((self.mapping.to_target(token)?, logit));
            candidates = candidates
                .iter()
                .map(|row| Candidates::from_pairs(row.pairs().filter_map(mapped)))
                .collect::<Result<_>>()?;
        }
        let mut guesses = lock(&client.sampler).guess(&job, candidates, client)?;
        let grown = grown.filter(|_| guesses.len() + 1 == job.outputs);
        guesses
            .extend(grown.map(|(token, probability)| Guess { replaces_last: true, ..Guess::new(token, probability) }));
        Ok(guesses)
    }
}
