//! Why a memory's file cannot be used, each as the end of a sentence with a remedy.

use rusqlite::ErrorCode;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a draft memory. Choose another path")]
    Foreign,
    #[error("it has version {0}, from a newer foretoken. Upgrade foretoken, or choose another path")]
    Newer(u32),
    #[error("it is damaged ({0}). Delete it to start with an empty memory")]
    Damaged(String),
    #[error("another program keeps it locked. End that program's transaction, or close it")]
    Locked,
    #[error("{0}. Check that its folder exists and has room, and that this user may read and write both")]
    Unusable(String),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            // The last two are a table or a value of the wrong shape.
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) | None => {
                Self::Damaged(error.to_string())
            }
            Some(ErrorCode::DatabaseBusy) => Self::Locked,
            Some(_) => Self::Unusable(error.to_string()),
        }
    }
}
