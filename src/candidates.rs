//! Candidates as they cross to and from JavaScript: three typed arrays, not an object per token.

use foretoken_llama::sampling::{Candidates, TokenData};
use napi::bindgen_prelude::{Float32Array, Int32Array};
use napi_derive::napi;

#[napi(object)]
pub struct Columns {
    pub ids: Int32Array,
    pub logits: Float32Array,
    pub probabilities: Float32Array,
    pub selected: Option<u32>,
    pub sorted: bool,
}

impl From<&Candidates> for Columns {
    fn from(candidates: &Candidates) -> Self {
        let data = candidates.data();
        Self {
            ids: Int32Array::new(data.iter().map(|entry| entry.id).collect()),
            logits: Float32Array::new(data.iter().map(|entry| entry.logit).collect()),
            probabilities: Float32Array::new(data.iter().map(|entry| entry.p).collect()),
            selected: candidates.selected().map(|index| index as u32),
            sorted: candidates.is_sorted(),
        }
    }
}

impl TryFrom<Columns> for Candidates {
    type Error = foretoken_llama::Error;

    fn try_from(columns: Columns) -> Result<Self, Self::Error> {
        let rows = columns.ids.iter().zip(columns.logits.iter()).zip(columns.probabilities.iter());
        let data = rows.map(|((&id, &logit), &p)| TokenData { id, logit, p }).collect();
        Self::new(data, columns.selected.map(|index| index as usize), columns.sorted)
    }
}
