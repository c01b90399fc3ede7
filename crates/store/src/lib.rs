//! The file of a draft memory: texts in an SQLite database, which makes each change whole and lets processes take
//! turns. `docs/edits.md` describes the format. Every later release must open what this one writes.

use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

const APPLICATION_ID: [u8; 4] = *b"FTKM";
const VERSION: u32 = 1;
/// How long a change waits for another process's.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a draft memory. Choose another path")]
    Foreign,
    #[error("it has version {0}, from a newer foretoken. Upgrade foretoken, or choose another path")]
    Newer(u32),
    #[error("it is damaged ({0}). Delete it to start with an empty memory")]
    Damaged(String),
    #[error("{0}. Check that its folder exists, can be written to and has room")]
    Unusable(String),
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Unusable(error.to_string())
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            // The last two are a table or a value of the wrong shape.
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) | None => {
                Self::Damaged(error.to_string())
            }
            Some(_) => Self::Unusable(error.to_string()),
        }
    }
}

pub struct Store {
    connection: Connection,
    capacity: i64,
}

impl Store {
    /// Opens or creates a file that keeps the latest `capacity` bytes, and returns its texts, the oldest first.
    /// Nothing is written to a file that it refuses. `path` must be absolute.
    pub fn open(path: &Path, capacity: usize) -> Result<(Self, Vec<String>), Error> {
        check_header(path)?;
        let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.busy_timeout(PATIENCE)?;
        let mut store = Self { connection, capacity: capacity as i64 };
        let texts = store.read()?;
        store.connection.pragma_update(None, "secure_delete", true)?;
        #[cfg(unix)]
        std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
        Ok((store, texts))
    }

    /// Returns when the text is on the disk.
    pub fn add(&mut self, text: &str) -> Result<(), Error> {
        let change = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        change.execute(
            "INSERT INTO texts SELECT coalesce(max(position), 0) + ?1, ?2, ?3 FROM texts",
            (text.len() as i64 + 1, text, crc32fast::hash(text.as_bytes())),
        )?;
        change.execute("DELETE FROM texts WHERE position <= ?1", [change.last_insert_rowid() - self.capacity])?;
        Ok(change.commit()?)
    }

    pub fn clear(&mut self) -> Result<(), Error> {
        Ok(self.connection.execute_batch("DELETE FROM texts; VACUUM")?)
    }

    fn read(&mut self) -> Result<Vec<String>, Error> {
        let change = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if change.pragma_query_value(None, "application_id", |row| row.get::<_, i32>(0))? == 0 {
            change.pragma_update(None, "application_id", i32::from_be_bytes(APPLICATION_ID))?;
            change.pragma_update(None, "user_version", VERSION)?;
            change.execute_batch(
                "CREATE TABLE texts (position INTEGER PRIMARY KEY, text TEXT NOT NULL, crc32 INTEGER NOT NULL)",
            )?;
        }
        let verdict: String = change.pragma_query_value(None, "quick_check", |row| row.get(0))?;
        if verdict != "ok" {
            return Err(Error::Damaged("its pages do not fit together".into()));
        }
        let rows: Vec<(String, u32)> = change
            .prepare("SELECT text, crc32 FROM texts ORDER BY position")?
            .query_map([], |row| row.try_into())?
            .collect::<Result<_, _>>()?;
        if rows.iter().any(|(text, sum)| crc32fast::hash(text.as_bytes()) != *sum) {
            return Err(Error::Damaged("a text does not match its checksum".into()));
        }
        change.commit()?;
        Ok(rows.into_iter().map(|row| row.0).collect())
    }
}

/// Creates the file if there is none. SQLite would take any database, and may write to one just by opening it.
fn check_header(path: &Path) -> Result<(), Error> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        created => return Ok(created.map(drop)?),
    }
    if !path.metadata()?.is_file() {
        return Err(Error::Foreign);
    }
    let mut header = Vec::new();
    File::open(path)?.take(100).read_to_end(&mut header)?;
    if header.is_empty() {
        return Ok(());
    }
    let field = |at: usize| header.get(at..)?.first_chunk::<4>().copied();
    match field(60).map(u32::from_be_bytes) {
        _ if !header.starts_with(b"SQLite format 3\0") || field(68) != Some(APPLICATION_ID) => Err(Error::Foreign),
        Some(VERSION) => Ok(()),
        Some(version @ VERSION..) => Err(Error::Newer(version)),
        _ => Err(Error::Damaged("it has no version".into())),
    }
}
