//! A draft memory and its file. `lib/memory.ts` makes one call at a time.

use std::sync::{Arc, Mutex, PoisonError};

use foretoken_core::Memory;
use foretoken_store::{DEFAULT_CAPACITY, Store};
use napi::Env;
use napi::bindgen_prelude::Object;
use napi_derive::napi;

use crate::error::Error;
use crate::promise::in_background;
use crate::runtime::Scope;

#[napi]
#[derive(Clone)]
pub struct NativeMemory {
    pub(crate) memory: Memory,
    path: Option<String>,
    store: Arc<Mutex<Option<Store>>>,
}

/// Without `bytes`, a file keeps its own size.
#[napi(ts_return_type = "Promise<NativeMemory>")]
pub fn open_memory(env: &Env, path: Option<String>, bytes: Option<u32>) -> napi::Result<Object<'_>> {
    let cancellation = Scope::nested().cancellation;
    in_background(env, move || {
        let watcher = cancellation.clone();
        let opened = path.as_ref().map(|path| Store::open(path.into(), bytes, move || watcher.is_cancelled()));
        let (store, texts) = opened.transpose().map_err(|cause| coded(&path, &cause))?.unzip();
        let memory = Memory::new(store.as_ref().map(Store::capacity).or(bytes).unwrap_or(DEFAULT_CAPACITY) as usize);
        texts.iter().flatten().take_while(|_| !cancellation.is_cancelled()).for_each(|text| memory.add(text));
        Ok(NativeMemory { memory, path, store: Arc::new(Mutex::new(store)) })
    })
}

#[napi]
impl NativeMemory {
    /// The bytes that it keeps.
    #[napi(getter)]
    pub fn capacity(&self) -> u32 {
        self.memory.capacity() as u32
    }

    #[napi(ts_return_type = "Promise<void>")]
    pub fn add<'env>(&self, env: &'env Env, text: String) -> napi::Result<Object<'env>> {
        let excess = text.len().saturating_sub(self.memory.capacity());
        let start = (excess..).find(|&at| text.is_char_boundary(at)).unwrap_or(0);
        self.work(env, move |memory, store| {
            memory.add(&text[start..]);
            store.as_mut().map_or(Ok(()), |store| store.add(&text[start..]))
        })
    }

    #[napi(ts_return_type = "Promise<void>")]
    pub fn clear<'env>(&self, env: &'env Env) -> napi::Result<Object<'env>> {
        self.work(env, |memory, store| {
            memory.clear();
            store.as_mut().map_or(Ok(()), Store::clear)
        })
    }

    #[napi(ts_return_type = "Promise<void>")]
    pub fn close<'env>(&self, env: &'env Env) -> napi::Result<Object<'env>> {
        self.work(env, |memory, store| {
            memory.clear();
            *store = None;
            Ok(())
        })
    }

    fn work<'env>(
        &self,
        env: &'env Env,
        work: impl FnOnce(&Memory, &mut Option<Store>) -> Result<(), foretoken_store::Error> + Send + 'static,
    ) -> napi::Result<Object<'env>> {
        let Self { memory, path, store } = self.clone();
        in_background(env, move || {
            let done = work(&memory, &mut store.lock().unwrap_or_else(PoisonError::into_inner));
            done.map_err(|cause| coded(&path, &cause))
        })
    }
}

fn coded(path: &Option<String>, cause: &foretoken_store::Error) -> Error {
    let path = path.as_deref().unwrap_or_default();
    Error::new("ERR_MEMORY_FILE", format!("Cannot use the draft memory {path:?}: {cause}."))
}
