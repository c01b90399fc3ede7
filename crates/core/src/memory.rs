//! The text that sequences share when they are given a memory.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use crate::index::text::{SEPARATOR, TextIndex};

/// A clone is the same memory.
#[derive(Clone)]
pub struct Memory {
    index: Arc<RwLock<TextIndex>>,
    capacity: usize,
}

impl Memory {
    /// It keeps the latest `capacity` bytes, which must be fewer than 2³⁰.
    pub fn new(capacity: usize) -> Self {
        Self { index: Arc::new(RwLock::new(TextIndex::new(capacity))), capacity }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn add(&self, text: &str) {
        let mut index = self.index.write().unwrap_or_else(PoisonError::into_inner);
        index.append(text.as_bytes());
        index.append(&[SEPARATOR]);
    }

    pub fn clear(&self) {
        *self.index.write().unwrap_or_else(PoisonError::into_inner) = TextIndex::new(self.capacity);
    }

    /// A round does without the memory rather than wait for a long text to be added.
    pub(crate) fn unless_busy(&self) -> Option<RwLockReadGuard<'_, TextIndex>> {
        self.index.try_read().ok()
    }
}
