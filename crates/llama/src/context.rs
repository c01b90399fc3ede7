//! A draft model's llama.cpp context, our own or one of node-llama-cpp's, with a cache for each of its slots.
//!
//! Each evaluation names the whole context that it wants, and only what differs from the cache is
//! computed. The cache is therefore right whoever used it last, and after a failure too.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;

use foretoken_core::Token;
use llama_cpp_sys_2 as sys;

use crate::api::{Api, Raw};
use crate::cache::{Cache, Usage};
use crate::library::with_logged_error;
use crate::own::OwnContext;
use crate::sampling::Candidates;
use crate::saved_state::best_source;
use crate::{Checkpoint, Error, Model, Result, guard, threads};

/// Polled from the compute threads; true ends the evaluation early.
pub type Interrupt<'a> = &'a (dyn Fn() -> bool + Sync);

/// The most positions that one batch gives logits for: for each slot, and in all.
const MOST_OUTPUTS: [u32; 2] = [16, 48];
/// Together, the logits further below the highest have less than 1% of the probability.
const MARGIN: f32 = 12.0;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub slots: u32,
    /// The tokens of each slot.
    pub size: u32,
    pub batch_size: u32,
    /// Whether to move tokens in the cache. On some models llama.cpp says that it can, and then aborts.
    pub can_shift: bool,
}

impl Limits {
    pub(crate) fn most_outputs(&self) -> u32 {
        (MOST_OUTPUTS[0] * self.slots).min(MOST_OUTPUTS[1]).max(self.slots)
    }
}

/// Brings a slot's cache to `tokens`, after cutting `erased` out of it, and asks for the candidates after each of the
/// last `outputs` of them. It is a [`foretoken_core::Evaluation`] in the model's own tokens.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub slot: usize,
    pub tokens: Vec<Token>,
    pub real: usize,
    pub outputs: usize,
    pub erased: Vec<Range<usize>>,
    pub batch_size: Option<usize>,
    pub most_read: Option<usize>,
    pub is_shared: bool,
    /// Whether all tokens far below the top are wanted too, and otherwise which of them.
    pub needs_all_logits: bool,
    pub adjusted: Vec<Token>,
    /// The ids from this one on are not wanted.
    pub first_padding: Option<usize>,
    /// Whether it is only there to be timed. A head then makes up the target's rows too.
    pub is_made_up: bool,
}

impl Request {
    /// A batch of this size in an emptied slot, to be timed.
    pub fn made_up(slot: usize, size: usize) -> Self {
        let (tokens, erased) = ((0..size as Token).collect(), std::iter::once(0..usize::MAX).collect());
        Self { slot, tokens, real: size, outputs: size.min(1), erased, is_made_up: true, ..Self::default() }
    }

    pub(crate) fn candidates(&self, logits: &[f32]) -> Result<Candidates> {
        let logits = self.first_padding.and_then(|end| logits.get(..end)).unwrap_or(logits);
        match self.needs_all_logits {
            true => Candidates::from_logits(logits),
            false => Candidates::near_top(logits, MARGIN, &self.adjusted),
        }
    }
}

/// A token of a batch.
struct BatchToken {
    request: usize,
    slot: usize,
    token: Token,
    /// Whether its logits are wanted, and whether they are computed: a steady shape has an output in each batch.
    is_wanted: bool,
    is_output: bool,
}

pub struct Context {
    raw: Raw,
    /// Absent if the context is borrowed, and runs on the threads that its owner has given it.
    own: Option<OwnContext>,
    limits: Limits,
    caches: Vec<Cache>,
    /// Among contexts that wait for the compute threads, the highest goes first.
    pub priority: u32,
    /// Starts as 1, since the limit is not known before there is a target.
    pub threads: u32,
}

// SAFETY: a llama.cpp context may move between threads, and every use here takes `&mut self`.
unsafe impl Send for Context {}

impl Context {
    /// Makes a context in our own llama.cpp.
    pub fn new(model: Arc<Model>, mut limits: Limits) -> Result<Self> {
        if limits.size < 2 {
            return Err(Error::argument("contextSize", "at least 2", limits.size));
        }
        limits.batch_size = limits.batch_size.max(limits.most_outputs());
        let own = OwnContext::new(model, limits)?;
        // SAFETY: the context is our llama.cpp's and has these limits, and it lives as long as the result.
        let context = unsafe { Self::borrow(Api::linked(), own.raw.as_ptr().cast(), limits) };
        let mut context = context.map_err(|_| own.model.not_generative())?;
        context.own = Some(own);
        // The first batch pages the weights in, and would pass for the cost of a step.
        context.evaluate(&[Request { tokens: vec![0], real: 1, outputs: 1, ..Request::default() }], &|| false)?;
        Ok(context)
    }

    /// Takes all of a context's sequences to be empty and ours, until [`Self::adopt`] says otherwise.
    ///
    /// # Safety
    /// It must be a live `llama_context` of the llama.cpp that the functions are from, with this many sequences of this
    /// size. It must be alive and otherwise unused during each later call.
    pub unsafe fn borrow(api: Api, context: *mut c_void, mut limits: Limits) -> Result<Self> {
        // SAFETY: the caller vouches for the context.
        let (raw, memory) = unsafe { (Raw::new(api, context.cast()), (api.llama_get_memory)(context.cast())) };
        if memory.is_null() {
            return Err(Error::Evaluation("it does not generate text".into()));
        }
        // SAFETY: the context is alive, and has a memory.
        unsafe {
            limits.can_shift &= !raw.is_recurrent && (api.llama_memory_can_shift)(memory);
            limits.batch_size = limits.batch_size.min((api.llama_n_batch)(raw.context));
        }
        // SAFETY: the context has a memory and these sequences, and the caches are used only in our calls.
        let caches = (0..limits.slots).map(|slot| unsafe { Cache::new(raw, slot) }).collect();
        Ok(Self { raw, own: None, limits, caches, priority: 0, threads: 1 })
    }

    /// Absent if it is borrowed.
    pub fn model(&self) -> Option<&Model> {
        self.own.as_ref().map(|own| &*own.model)
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Has a recurrent model keep each slot's latest checkpoint on its device.
    ///
    /// # Safety
    /// As for [`Checkpoint::on_device`].
    pub unsafe fn keep_checkpoints_on_device(&mut self) {
        for (cache, slot) in self.caches.iter_mut().zip(0..) {
            // SAFETY: the caller vouches for the device, and the caches are used only in our calls.
            cache.on_device = Some(unsafe { Checkpoint::on_device(self.raw.api, self.raw.context.cast(), slot) });
        }
    }

    /// Only these slots may be used from now on, and their owner has left these tokens in them.
    pub fn adopt(&mut self, slots: Vec<(usize, Vec<Token>)>) {
        self.caches.iter_mut().for_each(|cache| cache.is_usable = false);
        for (slot, tokens) in slots {
            let Some(cache) = self.caches.get_mut(slot) else { continue };
            cache.is_usable = true;
            cache.adopt(tokens);
        }
    }

    /// The tokens in a slot, and what it has evaluated since the last such call.
    pub fn report(&mut self, slot: usize) -> Option<(&[Token], Usage)> {
        let cache = self.caches.get_mut(slot)?;
        let usage = std::mem::take(&mut cache.usage);
        Some((cache.tokens(), usage))
    }

    /// Serves requests for different slots together. Returns their candidates, and how many tokens it evaluated.
    pub fn evaluate(&mut self, requests: &[Request], interrupt: Interrupt) -> Result<(Vec<Vec<Candidates>>, usize)> {
        for (index, Request { slot, tokens, outputs, erased, is_shared, .. }) in requests.iter().enumerate() {
            let is_alone = requests[..index].iter().all(|other| other.slot != *slot);
            let fits = is_alone && tokens.len() <= self.limits.size as usize && *outputs <= tokens.len();
            let Some(cache) = self.caches.get_mut(*slot).filter(|_| fits) else {
                return Err(Error::Evaluation(format!("{outputs} outputs of {} tokens do not fit", tokens.len())));
            };
            if cache.is_usable {
                erased.iter().for_each(|range| cache.erase(range.clone(), self.limits.can_shift));
                cache.is_shared = *is_shared;
                self.start_from_others(*slot, &tokens[..tokens.len() - outputs]);
                self.caches[*slot].keep_start_of(&tokens[..tokens.len() - outputs]);
            } else if !tokens.is_empty() {
                return Err(Error::Evaluation("its sequence is disposed".into()));
            }
        }
        let steady_size = self.make_steady(requests);

        let (mut rows, mut evaluated) = (vec![Vec::new(); requests.len()], 0);
        loop {
            let batch = self.next_batch(requests, steady_size);
            if batch.is_empty() {
                return Ok((rows, evaluated));
            }
            self.decode(&batch, interrupt).inspect_err(|_| batch.iter().for_each(|it| self.caches[it.slot].clear()))?;
            batch.iter().for_each(|entry| self.caches[entry.slot].push(entry.token, entry.is_output));
            evaluated += batch.len();
            for (index, entry) in batch.iter().enumerate().filter(|(_, entry)| entry.is_wanted) {
                // SAFETY: the context is ours for this call.
                let logits = unsafe { self.raw.logits(index) }.ok_or_else(|| self.lack_of_logits())?;
                rows[entry.request].push(requests[entry.request].candidates(logits)?);
            }
        }
    }

    /// Copies the shared slot that has the most of these tokens, if that saves reading them.
    fn start_from_others(&mut self, slot: usize, tokens: &[Token]) {
        let shared = self.caches.iter().enumerate().filter(|(_, cache)| cache.is_shared && self.caches[slot].is_shared);
        let source = best_source(shared.map(|(at, cache)| (at, cache.tokens())), self.caches[slot].tokens(), tokens);
        if let Some(Ok([source, own])) = source.map(|source| self.caches.get_disjoint_mut([source, slot])) {
            own.copy(source);
        }
    }

    /// If all requests want batches of one size, takes cached tokens back until they fill equally many of those.
    fn make_steady(&mut self, requests: &[Request]) -> Option<usize> {
        let size = requests.iter().map(|request| request.batch_size).reduce(|a, b| a.filter(|_| a == b))??;
        let new_tokens =
            requests.iter().map(|it| it.tokens.len().saturating_sub(self.caches[it.slot].length())).max()?;
        if self.raw.is_recurrent || size == 0 {
            return None;
        }
        for Request { slot, tokens, .. } in requests.iter().filter(|request| !request.tokens.is_empty()) {
            self.caches[*slot].keep_start_of(&tokens[..tokens.len().saturating_sub(new_tokens.next_multiple_of(size))]);
        }
        Some(size)
    }

    /// A recurrent model stops after the real tokens, and is saved there before it takes in drafted ones.
    fn next_batch(&mut self, requests: &[Request], steady_size: Option<usize>) -> Vec<BatchToken> {
        let (mut batch, mut outputs) = (Vec::new(), 0);
        let mut in_order: Vec<_> = requests.iter().enumerate().collect();
        // llama.cpp shares a batch only among sequences that come in the order of their ids.
        in_order.sort_by_key(|(_, request)| request.slot);
        for (index, request) in in_order {
            let (cache, mut end) = (&mut self.caches[request.slot], request.tokens.len());
            if self.raw.is_recurrent && request.real < end {
                if cache.length() < request.real {
                    end = request.real;
                } else if cache.length() == request.real {
                    cache.save();
                }
            }
            end = steady_size.map_or(end, |size| end.min(cache.length() + size));
            for position in cache.length()..end {
                let is_wanted = position >= request.tokens.len() - request.outputs;
                let is_output = is_wanted || (steady_size.is_some() && position + 1 == end);
                outputs += u32::from(is_output);
                if batch.len() == self.limits.batch_size as usize || outputs > self.limits.most_outputs() {
                    return batch;
                }
                let token = request.tokens[position];
                batch.push(BatchToken { request: index, slot: request.slot, token, is_wanted, is_output });
            }
        }
        batch
    }

    fn decode(&mut self, entries: &[BatchToken], mut interrupt: Interrupt) -> Result<()> {
        unsafe extern "C" fn is_interrupted(data: *mut c_void) -> bool {
            // SAFETY: `data` is the address of `interrupt`, and the callback is removed before that ends.
            unsafe { (*data.cast::<Interrupt>())() }
        }

        let Raw { api, context, vocabulary_size, .. } = self.raw;
        let known = |entry: &BatchToken| if (entry.token as usize) < vocabulary_size { entry.token as i32 } else { 0 };
        let mut ids: Vec<i32> = entries.iter().map(known).collect();
        let mut logits: Vec<i8> = entries.iter().map(|entry| entry.is_output.into()).collect();
        let mut slots: Vec<i32> = entries.iter().map(|entry| entry.slot as i32).collect();
        let mut slot_lists: Vec<*mut i32> = slots.iter_mut().map(std::ptr::from_mut).collect();
        let mut list_lengths = vec![1; entries.len()];
        let batch = sys::llama_batch {
            n_tokens: ids.len() as i32,
            token: ids.as_mut_ptr(),
            embd: null_mut(),
            pos: null_mut(),
            n_seq_id: list_lengths.as_mut_ptr(),
            seq_id: slot_lists.as_mut_ptr(),
            logits: logits.as_mut_ptr(),
        };
        // SAFETY: the batch is within `n_batch`, its ids and slots are in range, and llama.cpp numbers it on from the
        // caches, which have room. It runs in its turn.
        let decode = || unsafe {
            self.own.iter().for_each(|own| own.use_threads(self.threads));
            (api.llama_set_abort_callback)(context, Some(is_interrupted), (&raw mut interrupt).cast());
            let status = guard::catch(|| (api.llama_decode)(context, batch));
            let waited = guard::catch(|| (api.llama_synchronize)(context));
            (api.llama_set_abort_callback)(context, None, null_mut());
            waited.and(status)
        };
        let (status, logged) = with_logged_error(|| threads::in_turn(self.priority, decode));
        match status.map_err(Error::Evaluation)? {
            0 => Ok(()),
            2 => Err(Error::Cancelled),
            code => Err(Error::Evaluation(logged.unwrap_or_else(|| format!("llama_decode returned {code}")))),
        }
    }

    fn lack_of_logits(&self) -> Error {
        self.model().map_or(Error::Evaluation("it gives no logits".into()), Model::not_generative)
    }
}
