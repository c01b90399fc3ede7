//! Draft heads: small networks that guess the next tokens from the target's hidden rows.
//!
//! After each of the target's batches, a [`Tap`] copies its rows. When a [`Head`] is asked for a guess, it first reads
//! the tokens that it has not seen, each with the row of the position before. Say the target has evaluated `a b`, and has
//! chosen `c`. The head reads `b` with the row of `a` and `c` with the row of `b`, and guesses `d`. To guess on, it reads
//! `d` with a row of its own. If the target accepts `d`, the head reads it again, now with the target's row.
//!
//! A head that lacks rows, as after a loaded state, starts over with those that it has, or rests until there are some.

mod assistant;
mod dflash;
mod eagle3;
mod functions;
mod kind;
mod mtp;
mod rows;
mod runner;
mod tap;

use std::borrow::Cow;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};

pub use assistant::Assistant;
pub use dflash::DFlash;
pub use eagle3::Eagle3;
use foretoken_core::{Token, common_prefix};
pub use functions::Functions;
pub use kind::Kind;
pub use mtp::Mtp;
use rows::Rows;
use runner::{Content, Input, Process, Runner};
pub use tap::{Source, Tap};

use crate::api::{Api, Raw};
use crate::library::lock;
use crate::sampling::Candidates;
use crate::saved_state::best_source;
use crate::{Error, Limits, Request, Result};

/// The most guesses in a draft. The cache keeps as many places free.
const MOST_GUESSES: usize = 32;
/// The most memory that a sequence's unread rows take: 3,200 rows for the MTP head of a 27B, or 1,000 for its EAGLE-3.
const MOST_ROW_BYTES: usize = 64 << 20;

/// What the head has in its cache for one sequence.
#[derive(Default)]
struct Slot {
    /// The real tokens that it has read, or leapt over. The cache starts with the one at `first`.
    tokens: Vec<Token>,
    first: usize,
    /// The drafted tokens that it has read after them, and its own row for the next.
    drafted: Vec<Token>,
    own_row: Option<Vec<f32>>,
    /// For a head that guesses all at once: its guesses after `tokens`.
    block: Vec<Candidates>,
    /// Whether others may start from its tokens.
    is_shared: bool,
}

pub struct Head {
    kind: Box<dyn Kind>,
    runner: Runner,
    slots: Vec<Slot>,
    rows: Arc<Mutex<Vec<Rows>>>,
    row_width: usize,
    /// The real tokens that each slot's cache holds, and the most that it reads to catch up.
    capacity: usize,
    pub longest_backlog: usize,
}

// SAFETY: a llama.cpp context may move between threads, and every use here takes `&mut self`.
unsafe impl Send for Head {}

impl Head {
    /// `contexts` are the head's own and its target's. The tap is not switched on yet.
    ///
    /// # Safety
    /// Both must be contexts of the llama.cpp that the functions are from, with `limits.slots` sequences. The first must
    /// be of this kind, have these limits, and have been made for the second. Both must be alive and otherwise unused now
    /// and during each later call.
    pub unsafe fn new(
        (api, functions): (Api, Functions),
        contexts: [*mut c_void; 2],
        kind: Box<dyn Kind>,
        sources: &[Source],
        limits: Limits,
    ) -> (Self, Tap) {
        let (context, target) = (contexts[0].cast(), contexts[1].cast());
        // SAFETY: the caller vouches for both.
        let (raw, [layer_width, end_width]) = unsafe {
            // With rows for outputs alone, Qwen3.5's head gives the wrong one in a batch that has other inputs too.
            (functions.llama_set_embeddings_nextn)(context, kind.masks().is_empty(), !kind.mixes_outputs());
            (functions.llama_set_causal_attn)(context, kind.is_causal());
            let widths = [functions.llama_model_n_embd, functions.llama_model_n_embd_out];
            (Raw::new(api, context), widths.map(|width| width((api.llama_get_model)(target)) as usize))
        };
        let width_of = |source| if matches!(source, Source::End) { end_width } else { layer_width };
        let sources: Vec<_> = sources.iter().map(|&source| (source, width_of(source))).collect();
        let row_width: usize = sources.iter().map(|source| source.1).sum();
        let capacity = (limits.size as usize).saturating_sub(MOST_GUESSES).max(1);
        let most_rows = (MOST_ROW_BYTES / size_of::<f32>() / row_width.max(1)).min(capacity).max(2 * MOST_GUESSES);
        let rows = Arc::new(Mutex::new((0..limits.slots).map(|_| Rows::default()).collect()));
        let tap = Tap { functions, target, sources, is_for_outputs: !kind.has_cache(), most_rows, rows: rows.clone() };
        let head = Self {
            longest_backlog: if kind.has_cache() { most_rows.min(capacity) } else { 1 },
            kind,
            runner: Runner { raw, functions, batch_size: limits.batch_size as usize },
            slots: (0..limits.slots).map(|_| Slot::default()).collect(),
            rows,
            row_width,
            capacity,
        };
        (head, tap)
    }

    /// Serves requests for different slots together, with at most one output each. Returns their candidates, which are
    /// none where it has no guess, and how many tokens it has read.
    pub fn evaluate(&mut self, requests: &[Request]) -> Result<(Vec<Vec<Candidates>>, usize)> {
        let requests: Vec<_> = requests.iter().map(|request| self.lengthened(request)).collect();
        let mut requests: Vec<_> = requests.iter().map(Cow::as_ref).enumerate().collect();
        // llama.cpp shares a batch only among sequences that come in the order of their ids.
        requests.sort_by_key(|(_, request)| request.slot);
        let fits = |it: &Request| it.slot < self.slots.len() && it.outputs <= 1 && it.real <= it.tokens.len();
        if !requests.iter().all(|it| fits(it.1)) || requests.windows(2).any(|it| it[0].1.slot == it[1].1.slot) {
            return Err(Error::Evaluation("a request does not fit the head".into()));
        }
        let mut by_slot = vec![None; self.slots.len()];
        requests.iter().for_each(|&(_, request)| by_slot[request.slot] = Some(request));
        let mut guesses = vec![None; self.slots.len()];
        let read =
            self.guess(&by_slot, &mut guesses).inspect_err(|_| requests.iter().for_each(|it| self.clear(it.1.slot)))?;
        requests.sort_by_key(|&(index, _)| index);
        Ok((requests.iter().map(|(_, request)| Vec::from_iter(guesses[request.slot].take())).collect(), read))
    }

    /// A head with a lag has no input for the very first token, so a batch to be timed needs one more.
    fn lengthened<'a>(&self, request: &'a Request) -> Cow<'a, Request> {
        if !request.is_made_up || request.tokens.is_empty() {
            return Cow::Borrowed(request);
        }
        let tokens = [&vec![0; self.kind.lag()][..], &request.tokens].concat();
        Cow::Owned(Request { real: tokens.len(), tokens, ..request.clone() })
    }

    /// Both lists go by slot. Returns how many tokens it has read.
    fn guess(&mut self, requests: &[Option<&Request>], guesses: &mut [Option<Candidates>]) -> Result<usize> {
        let has_block = !self.kind.masks().is_empty();
        let mut inputs: Vec<Input> = requests.iter().flatten().flat_map(|request| self.catch_up(request)).collect();
        let mut read = inputs.len();
        let blocks: Vec<usize> = inputs.iter().filter(|it| has_block && it.is_output).map(|it| it.slot).collect();
        inputs.iter_mut().for_each(|input| input.is_output &= !has_block);
        if !self.kind.mixes_outputs() {
            inputs.sort_by_key(|input| input.is_output);
        }
        for batch in inputs.chunks_mut(self.runner.batch_size) {
            self.kind.encode(&mut self.runner, batch)?;
            let mixes = self.kind.mixes_outputs();
            for part in batch.chunk_by(|a, b| mixes || a.is_output == b.is_output) {
                self.step(part, requests, guesses)?;
            }
        }
        if has_block {
            return self.guess_blocks(&blocks, requests, guesses).map(|()| read);
        }
        loop {
            let inputs: Vec<Input> =
                requests.iter().flatten().filter_map(|request| self.next_drafted(request)).collect();
            if inputs.is_empty() {
                return Ok(read);
            }
            read += inputs.len();
            inputs.chunks(self.runner.batch_size).try_for_each(|batch| self.step(batch, requests, guesses))?;
        }
    }

    /// The inputs for the real tokens that it has to read, of which the last has an output if a guess is wanted.
    /// The cache is made ready for them.
    fn catch_up(&mut self, request: &Request) -> Vec<Input> {
        let (id, (real, drafted)) = (request.slot, request.tokens.split_at(request.real));
        if real.is_empty() || request.is_made_up {
            self.clear(id);
        }
        self.start_from_others(request);
        let slot = &self.slots[id];
        let goes_on =
            slot.own_row.is_some() && drafted.len() > slot.drafted.len() && drafted.starts_with(&slot.drafted);
        let has_guessed = !slot.block.is_empty() && !drafted.is_empty();
        if real.is_empty() || (slot.tokens == real && (goes_on || has_guessed)) {
            return Vec::new();
        }

        // The token at each position goes with the row of the position before.
        let kept = common_prefix(&slot.tokens, &real[..real.len() - request.outputs]);
        let most_read = self.longest_backlog.min(request.most_read.unwrap_or(usize::MAX));
        let oldest = kept.max(real.len().saturating_sub(most_read)).max(self.kind.lag());
        let rows = Arc::clone(&self.rows);
        let rows = &mut lock(&rows)[id];
        let wanted = oldest.saturating_sub(1)..real.len() - 1;
        let known = if request.is_made_up { wanted } else { rows.matching(real, wanted) };
        if known.is_empty() && !request.is_made_up {
            self.slots[id].own_row = None;
            self.slots[id].block.clear();
            return Vec::new();
        }
        // A single missing row, as for the very first token, is made up: a gap would cost the whole cache.
        let start = if known.start == oldest || request.is_made_up { oldest } else { known.start + 1 };
        self.make_room(id, if start == kept { kept } else { 0 }, start..real.len());
        let slot = &mut self.slots[id];
        *slot = Slot { tokens: real.to_vec(), first: slot.first, is_shared: request.is_shared, ..Slot::default() };

        let input = |position: usize| {
            let row = position.checked_sub(1).filter(|it| !request.is_made_up && known.contains(it));
            let row = row.and_then(|it| rows.get(it)).map_or_else(|| vec![0.0; self.row_width], <[f32]>::to_vec);
            self.input(id, position, real[position], row, request.outputs > 0 && position + 1 == real.len())
        };
        let inputs = (start..real.len()).map(input).filter(|it| it.is_output || self.kind.has_cache()).collect();
        rows.note_read(real.len());
        inputs
    }

    /// Copies the shared slot that has the most of the request's tokens. There are no rows for those: the target has not
    /// read them either.
    fn start_from_others(&mut self, &Request { slot: id, ref tokens, real, is_shared, .. }: &Request) {
        let shared =
            self.slots.iter().enumerate().filter(|(_, slot)| is_shared && slot.is_shared && self.kind.has_cache());
        let texts = shared.map(|(at, slot)| (at, &slot.tokens[..]));
        let Some(source) = best_source(texts, &self.slots[id].tokens, &tokens[..real]) else { return };
        self.clear(id);
        if self.runner.copy(source, id) {
            let Slot { ref tokens, first, .. } = self.slots[source];
            self.slots[id] = Slot { tokens: tokens.clone(), first, ..Slot::default() };
        }
    }

    /// Leaves a slot's cache with no more than its first `kept` tokens, and with room for those at these positions.
    fn make_room(&mut self, id: usize, kept: usize, positions: std::ops::Range<usize>) {
        let (lag, first) = (self.kind.lag(), self.slots[id].first);
        let oldest = positions.end.saturating_sub(self.capacity).max(first);
        let is_kept = self.kind.has_cache()
            && kept > oldest
            && self.runner.remove(id, kept - lag, -1)
            && (oldest == first || self.runner.remove(id, 0, (oldest - lag) as i32));
        if !is_kept {
            self.clear(id);
        }
        self.slots[id].first = if is_kept { oldest } else { positions.start };
    }

    /// The input for the next drafted token that it has not read, if there is one.
    fn next_drafted(&mut self, request: &Request) -> Option<Input> {
        let slot = &mut self.slots[request.slot];
        let position = request.real + slot.drafted.len();
        let token = *request.tokens.get(position).filter(|_| slot.drafted.len() + 1 < MOST_GUESSES)?;
        let row = slot.own_row.take()?;
        slot.drafted.push(token);
        Some(self.input(request.slot, position, token, row, true))
    }

    fn input(&self, slot: usize, position: usize, token: Token, row: Vec<f32>, is_output: bool) -> Input {
        let position = if self.kind.has_cache() { position - self.kind.lag() } else { self.runner.length_of(slot) };
        Input { slot, position, content: self.kind.content(token, row), is_output }
    }

    /// Runs one batch, and takes a guess from each output that ends its request.
    fn step(
        &mut self,
        inputs: &[Input],
        requests: &[Option<&Request>],
        guesses: &mut [Option<Candidates>],
    ) -> Result<()> {
        self.runner.run(Process::Decode, inputs)?;
        for (index, &Input { slot: id, .. }) in inputs.iter().enumerate().filter(|(_, input)| input.is_output) {
            let slot = &mut self.slots[id];
            slot.own_row = Some(self.runner.row(index)?);
            if let Some(request) = requests[id].filter(|it| it.tokens.len() == it.real + slot.drafted.len()) {
                guesses[id] = self.candidates(request, index)?;
            }
        }
        Ok(())
    }

    /// Runs a block for each of the slots `new`, and gives each request the guess at its place.
    fn guess_blocks(
        &mut self,
        new: &[usize],
        requests: &[Option<&Request>],
        guesses: &mut [Option<Candidates>],
    ) -> Result<()> {
        let size = 1 + self.kind.masks().len();
        let new: Vec<&Request> = new.iter().filter_map(|&slot| requests[slot]).collect();
        for batch in new.chunks((self.runner.batch_size / size).max(1)) {
            let block = |&&Request { slot, real, ref tokens, .. }: &&Request| {
                let tokens = std::iter::once(tokens[real - 1]).chain(self.kind.masks().iter().copied());
                tokens.zip(real - 1..).map(move |(it, position)| Input {
                    slot,
                    position,
                    content: Content::Token(it),
                    is_output: true,
                })
            };
            let inputs: Vec<Input> = batch.iter().flat_map(block).collect();
            self.runner.run(Process::Decode, &inputs)?;
            for (at, request) in batch.iter().enumerate() {
                let block = (1..size).filter_map(|place| self.candidates(request, at * size + place).transpose());
                self.slots[request.slot].block = block.collect::<Result<_>>()?;
            }
        }
        for request in requests.iter().flatten().filter(|request| request.outputs > 0) {
            guesses[request.slot] = self.slots[request.slot].block.get(request.tokens.len() - request.real).cloned();
        }
        Ok(())
    }

    /// Made-up rows can give logits that are no numbers.
    fn candidates(&self, request: &Request, index: usize) -> Result<Option<Candidates>> {
        let candidates = request.candidates(self.runner.logits(index)?);
        if request.is_made_up { Ok(candidates.ok()) } else { candidates.map(Some) }
    }

    fn clear(&mut self, id: usize) {
        if self.kind.has_cache() {
            self.runner.remove(id, 0, -1);
        }
        self.slots[id] = Slot::default();
    }
}
