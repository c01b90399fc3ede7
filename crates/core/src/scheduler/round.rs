//! The drafts of one pass, from the call that asks for them until they are ready.

use super::group::{Group, Participant};
use super::jobs::start;
use super::member::{Draft, Member, Scheduled, Sequences};
use crate::models::Models;
use crate::{Demand, Job, ModelId, SequenceId};

pub enum Progress {
    /// Jobs to start, for different models. With none, it waits for one that is out.
    Working(Vec<(ModelId, Job)>),
    Ready(Vec<Draft>),
}

pub struct Round {
    participants: Vec<Participant>,
}

impl Round {
    pub fn new(members: Vec<Member>) -> Self {
        Self { participants: members.into_iter().map(Participant::new).collect() }
    }

    /// The sequence gets no draft. A prompt is still read, unless `with_prompt` says otherwise.
    pub fn drop_out(&mut self, sequence: SequenceId, with_prompt: bool) {
        for Participant { member, .. } in
            self.participants.iter_mut().filter(|participant| participant.member.sequence == Some(sequence))
        {
            member.sequence.take_if(|_| with_prompt || !matches!(member.demand, Demand::Prompt { .. }));
        }
    }

    pub fn stop(&mut self, sequence: SequenceId) {
        self.participants
            .iter_mut()
            .for_each(|participant| participant.is_stopped |= participant.member.sequence == Some(sequence));
    }

    pub fn advance(&mut self, sequences: &mut Sequences, models: &mut Models) -> Progress {
        let is_alone = self.participants.len() == 1;
        let (mut wishes, mut drafts, mut expectations) = (Vec::new(), Vec::new(), Vec::new());
        let are_adjacent = |a: &Participant, b: &Participant| a.member.lane + 1 == b.member.lane;
        let is_interleaved = self.participants.chunk_by(are_adjacent).count() > 1;
        for participants in self.participants.chunk_by_mut(are_adjacent) {
            let mut group = Group { participants, sequences, models, is_alone, is_interleaved, wishes: &mut wishes };
            expectations.extend(group.plan(&mut drafts));
        }
        if !wishes.is_empty() {
            return Progress::Working(start(wishes, sequences, models));
        }

        for (participant, draft) in self.participants.iter().zip(&drafts) {
            let Some(Scheduled { sequence, .. }) = participant.member.sequence.and_then(|id| sequences.get_mut(&id))
            else {
                continue;
            };
            sequence.unjudged = draft.tokens().into();
        }
        for expected in expectations {
            expected.teach(sequences, (!is_alone).then_some(&mut models.shared_pace));
        }
        Progress::Ready(drafts)
    }
}
