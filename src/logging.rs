//! Hands `tracing` events, llama.cpp's logs among them, to JavaScript.

use std::fmt::{Debug, Write};
use std::sync::{Mutex, Once};
use std::thread::{self, ThreadId};

use napi::Status;
use napi::bindgen_prelude::FnArgs;
use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode};
use napi_derive::napi;
use tracing::field::Field;
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

type LogArguments = FnArgs<(String, String)>;
/// Weak, so that it does not keep the process alive.
type Listener = ThreadsafeFunction<LogArguments, (), LogArguments, Status, false, true>;

/// llama.cpp's log is one for the process, so each JavaScript thread that listens hears all of it.
static LISTENERS: Mutex<Vec<(ThreadId, Listener)>> = Mutex::new(Vec::new());

#[napi(ts_args_type = "listener: (level: 'error' | 'warn' | 'debug', message: string) => void")]
pub fn start_logging(listener: Listener) {
    static SUBSCRIBE: Once = Once::new();
    SUBSCRIBE.call_once(|| drop(tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Forward))));
    stop_logging();
    if let Ok(mut listeners) = LISTENERS.lock() {
        listeners.push((thread::current().id(), listener));
    }
}

#[napi]
pub fn stop_logging() {
    if let Ok(mut listeners) = LISTENERS.lock() {
        listeners.retain(|(owner, _)| *owner != thread::current().id());
    }
}

struct Forward;

impl<S: Subscriber> Layer<S> for Forward {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut message = String::new();
        event.record(&mut |_: &Field, value: &dyn Debug| write!(message, "{value:?}").unwrap_or_default());
        let level = event.metadata().level().as_str().to_lowercase();
        for (_, listener) in LISTENERS.lock().iter().flat_map(|listeners| listeners.iter()) {
            listener.call((level.clone(), message.clone()).into(), ThreadsafeFunctionCallMode::NonBlocking);
        }
    }
}
