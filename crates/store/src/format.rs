//! The tables of a memory's file, in each version. `docs/edits.md` describes them. Every later release must open
//! what this one writes.
//!
//! Version 1 has the table `texts`. Version 2 adds `settings`, with the memory's size. A file without tables is an
//! empty memory, and counts as version 0.

use rusqlite::{Connection, Transaction};

use crate::{DEFAULT_CAPACITY, Error};

pub const APPLICATION_ID: u32 = u32::from_be_bytes(*b"FTKM");
const VERSION: u32 = 2;
/// Twice the largest size that can be asked for, which is the most that a file of version 1 can hold.
const LARGEST_CAPACITY: u32 = 1 << 28;

pub fn check_version(version: u32) -> Result<(), Error> {
    match version {
        0 => Err(Error::Damaged("it has no version".into())),
        1..=VERSION => Ok(()),
        _ => Err(Error::Newer(version)),
    }
}

fn version(file: &Connection) -> Result<u32, Error> {
    let version = file.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if version == 0 { Ok(0) } else { check_version(version).map(|()| version) }
}

/// The bytes that the file keeps, unless it has no tables yet.
pub fn capacity(file: &Transaction) -> Result<Option<u32>, Error> {
    let number = |query| file.query_row(query, [], |row| row.get::<_, u32>(0));
    match version(file)? {
        0 => Ok(None),
        1 => {
            let held = number("SELECT coalesce(sum(octet_length(text) + 1), 0) FROM texts")?;
            Ok(Some(held.clamp(DEFAULT_CAPACITY, LARGEST_CAPACITY)))
        }
        _ => match number("SELECT capacity FROM settings WHERE capacity = ~complement")? {
            capacity @ 1..=LARGEST_CAPACITY => Ok(Some(capacity)),
            _ => Err(Error::Damaged("its size is out of range".into())),
        },
    }
}

/// Brings the file to the present version, with this size.
pub fn set_capacity(file: &Transaction, capacity: u32) -> Result<(), Error> {
    let version = version(file)?;
    if version < 1 {
        file.pragma_update(None, "application_id", APPLICATION_ID)?;
        file.execute_batch(
            "CREATE TABLE texts (position INTEGER PRIMARY KEY, text TEXT NOT NULL, crc32 INTEGER NOT NULL)",
        )?;
    }
    if version < 2 {
        file.pragma_update(None, "user_version", 2)?;
        file.execute_batch(
            "CREATE TABLE settings (capacity INTEGER NOT NULL, complement INTEGER NOT NULL);
             INSERT INTO settings VALUES (0, ~0)",
        )?;
    }
    file.execute("UPDATE settings SET capacity = ?1, complement = ~?1 WHERE capacity != ?1", [capacity])?;
    Ok(())
}

pub fn append(file: &Transaction, text: &str) -> Result<(), Error> {
    file.execute(
        "INSERT INTO texts SELECT coalesce(max(position), 0) + ?1, ?2, ?3 FROM texts",
        (text.len() as i64 + 1, text, crc32fast::hash(text.as_bytes())),
    )?;
    Ok(())
}

/// Deletes the texts of which no byte is among the latest `capacity`.
pub fn trim(file: &Transaction, capacity: u32) -> Result<(), Error> {
    file.execute("DELETE FROM texts WHERE position <= (SELECT max(position) FROM texts) - ?1", [capacity])?;
    Ok(())
}

/// All texts, the oldest first, if the whole file is sound.
pub fn texts(file: &Transaction) -> Result<Vec<String>, Error> {
    let verdict: String = file.pragma_query_value(None, "quick_check", |row| row.get(0))?;
    if verdict != "ok" {
        return Err(Error::Damaged("its pages do not fit together".into()));
    }
    if version(file)? == 0 {
        return Ok(Vec::new());
    }
    let rows: Vec<(String, u32)> = file
        .prepare("SELECT text, crc32 FROM texts ORDER BY position")?
        .query_map([], |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    if rows.iter().any(|(text, sum)| crc32fast::hash(text.as_bytes()) != *sum) {
        return Err(Error::Damaged("a text does not match its checksum".into()));
    }
    Ok(rows.into_iter().map(|row| row.0).collect())
}
