//! A draft head beside its target. `lib/head` is the only caller, and keeps the promises that are made here.

#![allow(unsafe_code, reason = "it hands the host's contexts to llama.cpp")]

use foretoken_llama::Limits;
use foretoken_llama::head::{Assistant, DFlash, Eagle3, Functions, Head, Kind, Mtp, Source, Tap};
use napi::Env;
use napi::bindgen_prelude::{Object, Uint32Array};
use napi_derive::napi;

use crate::door::NativeDoor;
use crate::draft_context::{Drafting, NativeDraftContext};
use crate::promise::in_background;

/// False if the file is sure to hold no head.
#[napi(ts_return_type = "Promise<boolean>")]
pub fn may_have_head(env: &Env, path: String) -> napi::Result<Object<'_>> {
    in_background(env, move || Ok(foretoken_llama::may_have_head(path.as_ref())))
}

#[napi(discriminant = "name", discriminant_case = "lowercase", object_to_js = false)]
pub enum HeadKind {
    Mtp {},
    Assistant {},
    Eagle3 {},
    Dflash { mask: u32, guesses: u32, is_causal: bool },
}

#[napi(object, object_to_js = false)]
pub struct HeadSetup {
    pub kind: HeadKind,
    /// The target's layers whose inputs it reads. -1 is the output of the last.
    pub layers: Vec<i32>,
    /// Those of the head's context, with `size` tokens for each slot.
    pub slots: u32,
    pub size: u32,
    pub batch_size: u32,
}

#[napi]
pub struct NativeHead {
    head: Option<Head>,
    tap: Tap,
    /// The most tokens that it reads to catch up.
    #[napi(readonly)]
    pub longest_backlog: u32,
}

#[napi]
impl NativeHead {
    /// Takes the confirmed doors of a head's context and of the target that it was made for. Throws the reason if the
    /// host lacks a function.
    #[napi(constructor)]
    pub fn new(own: &NativeDoor, target: &NativeDoor, setup: HeadSetup) -> napi::Result<Self> {
        let HeadSetup { kind, layers, slots, size, batch_size } = setup;
        let kind: Box<dyn Kind> = match kind {
            HeadKind::Mtp {} => Box::new(Mtp),
            HeadKind::Assistant {} => Box::new(Assistant),
            HeadKind::Eagle3 {} => Box::new(Eagle3),
            HeadKind::Dflash { mask, guesses, is_causal } => {
                Box::new(DFlash { masks: vec![mask; guesses as usize], is_causal })
            }
        };
        let sources = Vec::from_iter(layers.into_iter().map(|it| u32::try_from(it).map_or(Source::End, Source::Layer)));
        let (contexts, limits) =
            ([own.door.context, target.door.context], Limits { slots, size, batch_size, can_shift: false });
        // SAFETY: the door's libraries are the host's llama.cpp, and are never unloaded.
        let functions =
            unsafe { Functions::find_mangled(&|it| own.door.symbol(it)) }.map_err(napi::Error::from_reason)?;
        // SAFETY: the caller has made the context so. It holds the target's lock and disposal guard now and for each loan,
        // and `ContextBackend` evaluates only under one.
        let (head, tap) = unsafe { Head::new((own.api, functions), contexts, kind, &sources, limits) };
        Ok(Self { longest_backlog: head.longest_backlog as u32, head: Some(head), tap })
    }

    /// The head as a context to draft on. It can be taken once.
    #[napi]
    pub fn take_context(&mut self) -> NativeDraftContext {
        self.head.take().map(|head| NativeDraftContext::borrowed(Drafting::Head(head))).unwrap_or_default()
    }

    /// Has the target put out the rows, or no more. Only between its batches, and after a trial of the pair.
    #[napi]
    pub fn switch_tap(&self, is_on: bool) {
        // SAFETY: the caller vouches for both.
        unsafe { self.tap.switch(is_on) };
    }

    /// Copies the rows of one sequence's part, which begins at the index `first` of the batch that the target has just
    /// decoded with the tap switched on.
    #[napi]
    pub fn record(&self, lane: u32, start: u32, first: u32, tokens: Uint32Array, outputs: Uint32Array) {
        // SAFETY: the host holds the context's lock and its disposal guard until it has sampled.
        unsafe { self.tap.record(lane as usize, start as usize, first as usize, &tokens, &outputs) };
    }
}
