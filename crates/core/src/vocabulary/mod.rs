//! What a model's tokens spell, and how one model's tokens become another's.
//!
//! A [`Vocabulary`] turns tokens into bytes and back. A [`Mapping`] relates the target's to a draft model's: by a
//! table where they have nearly the same tokens, and otherwise through the text, which a [`Translation`] keeps.

mod mapping;
mod splitting;
mod tokens;
mod translation;

pub use mapping::{Fit, Mapping};
pub use tokens::{Rules, TokenType, Vocabulary};
pub use translation::{Row, Translated, Translation};
