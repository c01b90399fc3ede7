//! Panics, injected into the model and into the engine.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use foretoken_core::vocabulary::{Mapping, TokenType, Vocabulary};
use foretoken_core::{Demand, Retrieval, Token};
use foretoken_llama::sampling::{Candidates, Outside};
use foretoken_llama::{Interrupt, Request};
use tokio::sync::oneshot;

use super::super::backend::Backend;
use super::*;

/// A model that always says 1, but panics the first time.
#[derive(Default)]
struct Flaky(AtomicBool);

impl Backend for Flaky {
    fn evaluate(&self, _: &[Request], _: u32, _: Interrupt) -> Result<(Vec<Vec<Candidates>>, usize)> {
        assert!(self.0.swap(true, Ordering::Relaxed), "injected");
        Ok((vec![vec![Candidates::from_logits(&[0.0, 9.0])?]], 1))
    }
}

impl Outside for Flaky {
    fn allowed(&self, _: &[Token], tokens: Vec<Token>) -> Result<Vec<Token>> {
        Ok(tokens)
    }

    fn custom(&self, _: usize, _: &[Token], candidates: Candidates) -> Result<Candidates> {
        Ok(candidates)
    }
}

impl Host for Flaky {
    fn shift(&self, _: Vec<Token>, _: usize) -> Result<Vec<Range<usize>>> {
        Ok(Vec::new())
    }
}

/// An engine with a model that sequence 0 drafts on, and a sequence 1 that drafts from text.
fn engine_with(backend: Flaky) -> Commands {
    let commands = spawn(Target::default);
    commands.send(|actor| {
        let vocabulary = Arc::new(Vocabulary::new("gpt2", [("a", TokenType::Normal), ("b", TokenType::Normal)]));
        let mapping = Arc::new(Mapping::between(vocabulary.clone(), vocabulary).expect("the same tokens"));
        actor.add_model(
            1,
            ModelTraits::default(),
            Arc::new(Worker { backend: Box::new(backend), mapping, capacity: 64 }),
        );
        for (id, retrieval) in [(0, Retrieval::Off), (1, Retrieval::Longest)] {
            let setup =
                SequenceSetup { host: Arc::<Flaky>::default(), users_chain: None, cancellation: Default::default() };
            actor.open(id, Config { max_tokens: 2, retrieval, ..Config::default() }, setup);
        }
        actor.set_model(0, Some(1), None);
        actor.tell(1, Event::PredictedOutput(vec![7, 8, 9]));
    });
    commands
}

/// The sequence's draft and fault. `after` runs while the call is waiting.
fn draft(commands: &Commands, id: SequenceId, after: fn()) -> (Vec<Token>, Option<String>) {
    let (sender, receiver) = oneshot::channel();
    commands.send(move |actor| {
        actor.predict(vec![Member::alone(id, Demand::Everything)], Box::new(|it| drop(sender.send(it))));
        after();
    });
    let reply = receiver.blocking_recv().expect("an answer").remove(0);
    (reply.tokens.iter().map(|drafted| drafted.token).collect(), reply.fault)
}

fn next_answer(commands: &Commands, id: SequenceId) -> (Vec<Token>, Option<String>) {
    commands.send(move |actor| actor.tell(id, Event::Reset { tokens: vec![0], cached: 0, is_repeatable: false }));
    draft(commands, id, || {})
}

#[test]
fn a_panic_in_the_model_costs_only_the_drafts_of_one_request() {
    let commands = engine_with(Flaky::default());
    assert_eq!(next_answer(&commands, 0), (vec![], Some("The draft model failed: panic: injected".into())));
    assert_eq!(next_answer(&commands, 0), (vec![1, 1], None));
}

#[test]
fn a_panic_in_the_engine_is_named_to_each_sequence_and_the_next_answer_has_its_model_and_its_texts() {
    let commands = engine_with(Flaky(true.into()));
    let working = [(vec![1, 1], None), (vec![7, 8], None)];
    let fault = "The drafting engine failed, and starts afresh with the next answer: panic: injected";
    for _ in 0..2 {
        assert_eq!([0, 1].map(|id| next_answer(&commands, id)), working);
        assert_eq!(draft(&commands, 0, || panic!("injected")), (vec![], Some(fault.into())));
        commands.send(|actor| actor.tell(1, Event::Push(vec![7])));
        assert_eq!(draft(&commands, 1, || {}), (vec![], Some(fault.into())));
    }
}
