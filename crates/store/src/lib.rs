//! The file of a draft memory: texts in an SQLite database, which makes each change whole and lets processes take turns.
//! When a memory opens, its texts come out of here. After that, each finished answer goes in, and pushes the oldest out.
//!
//! A [`Store`] connects anew for each change. Clearing cuts the file to nothing, which restarts the counter by which
//! SQLite notices other processes' changes, so a connection that lasted could take its old pages for the new ones.

mod error;
mod file;
mod format;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use error::Error;
use rusqlite::{Connection, MAIN_DB, TransactionBehavior};

/// The bytes that a memory keeps unless it has been given a size: a million tokens of four bytes.
pub const DEFAULT_CAPACITY: u32 = 4_000_000;
/// How long a change waits for other processes.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Store {
    path: PathBuf,
    /// The file's size when it was last seen, or the one that it is about to get.
    capacity: u32,
    /// Whether the file has yet to get the size that was asked for.
    must_resize: bool,
    /// Whether the latest change gave up on a lock. The next then tries only once, so that a queue of them ends soon.
    is_locked_out: bool,
    is_cancelled: Box<dyn Fn() -> bool + Send>,
}

impl Store {
    /// Opens or creates a file, and returns its texts, the oldest first. `path` must be absolute.
    ///
    /// The file keeps its latest bytes, as many as the last `capacity` that it was given. Once `is_cancelled` is true,
    /// no call waits for a lock for more than a moment.
    pub fn open(
        path: PathBuf,
        capacity: Option<u32>,
        is_cancelled: impl Fn() -> bool + Send + 'static,
    ) -> Result<(Self, Vec<String>), Error> {
        let is_cancelled = Box::new(is_cancelled);
        let mut store = Self { path, capacity: 0, must_resize: false, is_locked_out: false, is_cancelled };
        let (own, texts) = store.connected(|store, connection| {
            let reading = connection.transaction()?;
            let found = (format::capacity(&reading)?, format::texts(&reading)?);
            file::keep_private(&reading, &store.path);
            Ok(found)
        })?;
        store.capacity = capacity.or(own).unwrap_or(DEFAULT_CAPACITY);
        if capacity.is_some() && capacity != own {
            store.must_resize = true;
            store.save_size();
        }
        Ok((store, texts))
    }

    pub fn capacity(&self) -> u32 {
        self.capacity
    }

    /// Returns when the text is on the disk.
    pub fn add(&mut self, text: &str) -> Result<(), Error> {
        while !self.connected(|store, connection| store.change(connection, Some(text)))? {}
        Ok(())
    }

    /// Deletes all text and keeps the size. It needs no room on the disk.
    pub fn clear(&mut self) -> Result<(), Error> {
        self.connected(|store, connection| {
            if connection.is_readonly(MAIN_DB)? {
                return Err(Error::Unusable("it is read-only".into()));
            }
            // Locking an empty file would start a journal.
            connection.pragma_update(None, "journal_mode", "MEMORY")?;
            let lock = connection.transaction_with_behavior(TransactionBehavior::Exclusive)?;
            if let (false, Ok(Some(capacity))) = (store.must_resize, format::capacity(&lock)) {
                store.capacity = capacity;
            }
            file::truncate(&lock)
        })?;
        // SQLite then also deletes the journal of a process that was killed, which may hold text.
        self.must_resize = true;
        self.save_size();
        Ok(())
    }

    /// A file that cannot be written now is still good to draft from. The next `add` tries again, and reports why not.
    fn save_size(&mut self) {
        drop(self.connected(|store, connection| store.change(connection, None)));
    }

    /// Returns whether the text was added. A file without tables only gets those: SQLite may write a long text before
    /// the header, and a file without a header would be taken for another program's.
    fn change(&mut self, connection: &mut Connection, text: Option<&str>) -> Result<bool, Error> {
        let change = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let own = format::capacity(&change)?;
        let (capacity, text) = (own.filter(|_| !self.must_resize).unwrap_or(self.capacity), own.and(text));
        format::set_capacity(&change, capacity)?;
        if let Some(text) = text {
            format::append(&change, text)?;
        }
        format::trim(&change, capacity)?;
        change.commit()?;
        (self.capacity, self.must_resize) = (capacity, false);
        Ok(text.is_some())
    }

    /// Does `work` on a new connection, and again for as long as another process has the file locked.
    fn connected<T>(&mut self, work: impl Fn(&mut Self, &mut Connection) -> Result<T, Error>) -> Result<T, Error> {
        let deadline = Instant::now() + if self.is_locked_out { Duration::ZERO } else { PATIENCE };
        loop {
            let result = file::connect(&self.path).and_then(|mut connection| work(self, &mut connection));
            self.is_locked_out = matches!(result, Err(Error::Locked));
            if !self.is_locked_out || Instant::now() >= deadline || (self.is_cancelled)() {
                return result;
            }
        }
    }
}
