//! Decides when the target's next pass starts, and which of a context's sequences are in it.
//!
//! Between two tokens a generation is away with its consumer, which may take any time or never come back. A pass waits
//! a little for those that are usually quick, since sharing it saves a whole pass. Like the engine, this is fed events
//! and times, all in milliseconds. A sequence is named by its lane.

use std::collections::BTreeMap;

use crate::Demand;

// These are set by hand, since they depend on how apps take their tokens, which no recording shows.

/// A pass waits for a consumer for this share of the time of the one before, and at least for this long.
const PATIENCE_SHARE: f64 = 0.15;
const LEAST_PATIENCE_MS: f64 = 5.0;
/// A generation that has been away for longer no longer counts as running.
const ABANDONED_MS: f64 = 1000.0;
/// The prompt tokens in a pass while answers are being written. They take about as long as five passes.
const PROMPT_PART_ON_CPU: usize = 64;
const PROMPT_PART_ON_GPU: usize = 256;
/// The weight of the latest token in a consumer's usual time.
const RATE: f64 = 0.3;

/// What a sequence wants evaluated.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// So many tokens, and the most of them for one pass.
    Prompt { size: usize, longest_part: usize },
    /// A short prompt, and the most tokens that may follow it if it has the pass to itself.
    Opening { size: usize, room: usize },
    /// One token, and the most that may follow it in a pass of its own and in a shared one.
    Token { room_alone: usize, room_shared: usize },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    /// Nobody waits for a pass.
    Idle,
    /// Ask again after this long, or after the next event.
    Wait(f64),
    /// The tickets and the lanes of the members, with what each can take, in the order of their lanes.
    Pass(Vec<(u32, u32, Demand)>),
}

#[derive(Default)]
struct Consumer {
    /// Whether a pass may wait for it, and whether it is waiting for the next one.
    is_running: bool,
    has_joined: bool,
    left_at: Option<f64>,
    /// Its time away since the latest pass, and for each token.
    away_ms: f64,
    usual_ms: f64,
}

impl Consumer {
    /// How long it has been away this time.
    fn absent_ms(&self, now: f64) -> f64 {
        self.left_at.map_or(0.0, |left_at| now - left_at)
    }
}

pub struct Gathering {
    batch_size: usize,
    prompt_part: usize,
    consumers: BTreeMap<u32, Consumer>,
    /// Tickets, lanes and work, in the order of their arrival.
    waiting: Vec<(u32, u32, Work)>,
    patience_ms: f64,
}

impl Gathering {
    pub fn new(batch_size: usize, uses_cpu: bool) -> Self {
        let prompt_part = batch_size.div_ceil(2).min(if uses_cpu { PROMPT_PART_ON_CPU } else { PROMPT_PART_ON_GPU });
        Self {
            batch_size,
            prompt_part,
            consumers: BTreeMap::new(),
            waiting: Vec::new(),
            patience_ms: LEAST_PATIENCE_MS,
        }
    }

    /// A new generation starts on this lane.
    pub fn begin(&mut self, lane: u32) {
        self.consumers.remove(&lane);
    }

    /// The generation is back from its consumer.
    pub fn enter(&mut self, lane: u32, now: f64) {
        let consumer = self.consumers.entry(lane).or_default();
        let absent_ms = consumer.absent_ms(now);
        consumer.away_ms += absent_ms;
        // One long pause should not count against it for long.
        consumer.usual_ms += RATE * (absent_ms.min(2.0 * self.patience_ms) - consumer.usual_ms);
        (consumer.is_running, consumer.left_at) = (true, None);
    }

    /// The generation hands a token to its consumer.
    pub fn leave(&mut self, lane: u32, now: f64) {
        self.consumers.entry(lane).and_modify(|consumer| consumer.left_at = Some(now));
    }

    /// No pass waits for the generation until it enters again.
    pub fn excuse(&mut self, lane: u32) {
        self.consumers.entry(lane).and_modify(|consumer| consumer.is_running = false);
    }

    /// The ticket is the caller's name for this wish.
    pub fn join(&mut self, ticket: u32, lane: u32, work: Work) {
        self.consumers.entry(lane).and_modify(|consumer| consumer.has_joined = true);
        self.waiting.push((ticket, lane, work));
    }

    /// Reports how long a pass without a prompt took.
    pub fn passed(&mut self, ms: f64) {
        self.patience_ms = LEAST_PATIENCE_MS.max(PATIENCE_SHARE * ms);
    }

    /// Whether no other generation is running.
    pub fn is_alone(&self, lane: u32, now: f64) -> bool {
        self.running(now).all(|(other, _)| other == lane)
    }

    /// A pass takes all that are generating, and prompts in turn as far as they fit. The rest waits.
    pub fn next(&mut self, now: f64) -> Next {
        let is_expected =
            |it: &Consumer| !it.has_joined && it.usual_ms.max(it.away_ms + it.absent_ms(now)) <= self.patience_ms;
        if self.waiting.is_empty() {
            return Next::Idle;
        } else if self.running(now).any(|(_, consumer)| is_expected(consumer)) {
            return Next::Wait(self.patience_ms / 2.0);
        }

        let reads = |lane| self.waiting.iter().any(|it| it.1 == lane && !matches!(it.2, Work::Token { .. }));
        let share = if self.running(now).all(|(lane, _)| reads(lane)) { self.batch_size } else { self.prompt_part };
        let (mut members, mut generating, mut taken) = (Vec::new(), Vec::new(), 0);
        let is_lone = self.waiting.len() == 1;
        for (ticket, lane, work) in std::mem::take(&mut self.waiting) {
            match work {
                Work::Opening { room, .. } if is_lone => members.push((ticket, lane, Demand::Opening { room })),
                Work::Opening { size, .. } => {
                    members.push((ticket, lane, Demand::Prompt { size, unread: 0 }));
                    taken += size;
                }
                Work::Token { room_alone, room_shared } => generating.push((ticket, lane, room_alone, room_shared)),
                Work::Prompt { .. } if taken >= share => self.waiting.push((ticket, lane, work)),
                Work::Prompt { size: left, longest_part } => {
                    let size = left.min(longest_part).min(share - taken);
                    members.push((ticket, lane, Demand::Prompt { size, unread: left - size }));
                    taken += size;
                }
            }
        }

        let has_company = members.len() + generating.len() > 1;
        let fitting = (self.batch_size.saturating_sub(taken) / generating.len().max(1)).saturating_sub(1);
        for (ticket, lane, room_alone, room_shared) in generating {
            let room = if has_company { room_shared.min(fitting) } else { room_alone };
            // A slow consumer's draft would be lost to the others' next pass.
            let usual_ms =
                self.consumers.get(&lane).filter(|_| !self.is_alone(lane, now)).map_or(0.0, |it| it.usual_ms);
            let usable = room.min(((self.patience_ms / usual_ms) as usize).saturating_sub(1));
            members.push((ticket, lane, Demand::Loop { room, usable }));
        }
        for (_, lane, _) in &members {
            self.consumers.entry(*lane).and_modify(|it| (it.has_joined, it.away_ms) = (false, 0.0));
        }
        members.sort_by_key(|member| member.1);
        Next::Pass(members)
    }

    fn running(&self, now: f64) -> impl Iterator<Item = (u32, &Consumer)> {
        let running = self.consumers.iter().filter(move |(_, it)| it.is_running && it.absent_ms(now) <= ABANDONED_MS);
        running.map(|(&lane, consumer)| (lane, consumer))
    }
}
