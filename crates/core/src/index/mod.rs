//! Finds where the end of a text has occurred before: among tokens, or among bytes.

pub mod suffix;
pub mod text;
