//! Opens a memory's file, and does the few things to it that SQL cannot.
//!
//! Only SQLite may open the file. When a process closes any descriptor of a file, POSIX drops all its locks on that
//! file, also those of a change that another thread is making. SQLite knows this, and keeps its descriptors open for as
//! long as it holds a lock. So the file is read and cut through SQLite's own handle.

#![allow(unsafe_code, reason = "rusqlite has no safe way to SQLite's handle of a file")]

use std::ffi::c_int;
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, MAIN_DB, OpenFlags, ffi};

use crate::Error;
use crate::format::{APPLICATION_ID, check_version};

/// How long one attempt waits for another process's change.
const ATTEMPT: Duration = Duration::from_millis(250);

/// Creates the file if there is none, and opens it for reading alone if it cannot be written. `.cargo/config.toml`
/// has SQLite create it for its owner alone. Nothing is written to a file that is refused.
pub fn connect(path: &Path) -> Result<Connection, Error> {
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(Error::Foreign);
    }
    let connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE)?;
    check_header(&connection)?;
    connection.busy_timeout(ATTEMPT)?;
    connection.pragma_update(None, "secure_delete", true)?;
    Ok(connection)
}

/// SQLite would take any database, and may write to one at the first query.
fn check_header(connection: &Connection) -> Result<(), Error> {
    let mut header = [0u8; 100];
    let status = with_handle(connection, |file, methods| {
        // SAFETY: the handle is open, and the buffer has the stated length. SQLite fills a short read up with zeros.
        Some(unsafe { methods.xRead?(file, header.as_mut_ptr().cast(), header.len() as c_int, 0) })
    });
    if status == ffi::SQLITE_IOERR_SHORT_READ && header == [0; 100] {
        return Ok(());
    }
    if status != ffi::SQLITE_IOERR_SHORT_READ {
        succeeded(status)?;
    }
    let field = |at: usize| u32::from_be_bytes(std::array::from_fn(|index| header[at + index]));
    if !header.starts_with(b"SQLite format 3\0") || field(68) != APPLICATION_ID {
        return Err(Error::Foreign);
    }
    check_version(field(60))
}

/// Cuts the file to no bytes, which is an empty database. That is one step, needs no room and writes no journal.
/// The connection must hold the exclusive lock, and is of no use afterwards.
pub fn truncate(connection: &Connection) -> Result<(), Error> {
    // SAFETY: the handle is open.
    succeeded(with_handle(connection, |file, methods| Some(unsafe { methods.xTruncate?(file, 0) })))?;
    // SAFETY: likewise.
    succeeded(with_handle(connection, |file, methods| Some(unsafe { methods.xSync?(file, ffi::SQLITE_SYNC_NORMAL) })))
}

/// Takes the file from those who may only read it, as after a copy. One that a group may write to is shared on
/// purpose, and one that is read-only or another user's is not ours to change.
pub fn keep_private(connection: &Connection, path: &Path) {
    #[cfg(unix)]
    if let (Ok(false), Ok(found)) = (connection.is_readonly(MAIN_DB), path.metadata()) {
        use std::os::unix::fs::{MetadataExt, PermissionsExt};

        let mode = found.permissions().mode();
        let readers: u32 = [0o070, 0o007].into_iter().filter(|class| mode & class & 0o222 == 0).sum();
        // SAFETY: it takes no argument, and cannot fail.
        let is_own = found.uid() == unsafe { libc::geteuid() };
        if is_own && mode & 0o200 != 0 && mode & readers != 0 {
            drop(std::fs::set_permissions(path, PermissionsExt::from_mode(mode & !readers)));
        }
    }
    #[cfg(not(unix))]
    let _ = (connection, path);
}

/// Returns SQLite's status of the call.
fn with_handle(
    connection: &Connection,
    call: impl FnOnce(*mut ffi::sqlite3_file, &ffi::sqlite3_io_methods) -> Option<c_int>,
) -> c_int {
    let mut file = std::ptr::null_mut::<ffi::sqlite3_file>();
    let (name, request) = (MAIN_DB.as_ptr(), ffi::SQLITE_FCNTL_FILE_POINTER);
    // SAFETY: this request writes one pointer. The handle and its methods last as long as the borrowed connection.
    let methods = unsafe {
        ffi::sqlite3_file_control(connection.handle(), name, request, (&raw mut file).cast());
        file.as_ref().and_then(|file| file.pMethods.as_ref())
    };
    methods.and_then(|methods| call(file, methods)).unwrap_or(ffi::SQLITE_IOERR)
}

fn succeeded(status: c_int) -> Result<(), Error> {
    if status == ffi::SQLITE_OK { Ok(()) } else { Err(Error::Unusable(ffi::code_to_str(status).into())) }
}
