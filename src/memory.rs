//! A draft memory and its file. `lib/memory.ts` makes one call at a time.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use foretoken_core::Memory;
use foretoken_store::Store;
use napi::Env;
use napi::bindgen_prelude::Object;
use napi_derive::napi;

use crate::error::Error;
use crate::promise::in_background;

#[napi]
pub struct NativeMemory {
    pub(crate) memory: Memory,
    capacity: usize,
    path: Option<String>,
    store: Arc<Mutex<Option<Store>>>,
}

#[napi]
impl NativeMemory {
    #[napi(constructor)]
    pub fn new(bytes: u32, path: Option<String>) -> Self {
        Self { memory: Memory::new(bytes as usize), capacity: bytes as usize, path, store: Arc::default() }
    }

    #[napi(ts_return_type = "Promise<void>")]
    pub fn open<'env>(&self, env: &'env Env) -> napi::Result<Object<'env>> {
        let (path, capacity) = (self.path.clone(), self.capacity);
        self.work(env, move |memory, store| {
            let Some(path) = path else { return Ok(()) };
            let (opened, texts) = Store::open(Path::new(&path), capacity)?;
            texts.iter().for_each(|text| memory.add(text));
            *store = Some(opened);
            Ok(())
        })
    }

    #[napi(ts_return_type = "Promise<void>")]
    pub fn add<'env>(&self, env: &'env Env, text: String) -> napi::Result<Object<'env>> {
        let start = (text.len().saturating_sub(self.capacity)..).find(|&at| text.is_char_boundary(at)).unwrap_or(0);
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
        let (memory, store, path) = (self.memory.clone(), self.store.clone(), self.path.clone().unwrap_or_default());
        in_background(env, move || {
            let done = work(&memory, &mut store.lock().unwrap_or_else(PoisonError::into_inner));
            done.map_err(|cause| {
                Error::new("ERR_MEMORY_FILE", format!("Cannot use the draft memory {path:?}: {cause}."))
            })
        })
    }
}
