//! Names the GGUF files that people take for draft models, but that cannot generate text by themselves.

use std::path::Path;

use crate::error::may_be_newer;
use crate::library::{backend, with_logged_error};
use crate::{Error, Header, Result};

const HEAD: &str = "it is a draft head, which runs only beside its own target, as the draftModelPath of createSpeculativeSequence or enableSpeculation";
const LATER_PART: &str =
    "it is a later part of a split model. Name the first part, which has -00001-of- in its name, and the rest is found";

/// Refuses a file whose header is damaged, or says that it is no model. Loading finds all other flaws, a header that
/// is too new to read among them.
pub fn check_kind(path: &Path) -> Result<Option<Header>> {
    match with_logged_error(|| Header::read(path)) {
        (Some(header), _) => match why_no_model(&header) {
            Some(cause) => Err(Error::BadModelFile { path: path.into(), cause: cause.into() }),
            None => Ok(Some(header)),
        },
        (None, Some(cause)) if !may_be_newer(&cause) => Err(Error::damaged(path.into(), &cause)),
        (None, _) => Ok(None),
    }
}

/// False if the file is sure to hold no head. That is quick to tell here, and spares JavaScript reading its header.
pub fn may_have_head(path: &Path) -> bool {
    if backend().is_err() {
        return true;
    }
    match with_logged_error(|| Header::read(path)) {
        (Some(header), _) => {
            let architecture = header.text("general.architecture").unwrap_or_default();
            let mtp_layers = header.number(&format!("{architecture}.nextn_predict_layers"));
            why_no_model(&header) == Some(HEAD) || mtp_layers.is_some_and(|layers| layers > 0)
        }
        (None, cause) => cause.is_some_and(|cause| may_be_newer(&cause)),
    }
}

fn why_no_model(header: &Header) -> Option<&'static str> {
    let architecture = header.text("general.architecture").unwrap_or_default();
    let number = |name| header.number(&format!("{architecture}.{name}"));

    // A head's file has the number of blocks of its target, and the tensors of its own alone.
    let is_whole = || number("block_count").is_none_or(|blocks| header.tensor_count() >= 5 * i64::from(blocks));
    match (header.text("general.type"), architecture) {
        (Some("adapter"), _) => Some("it is a LoRA adapter, which needs its base model"),
        (Some("imatrix"), _) => Some("it is an importance matrix for quantizing"),
        (Some("mmproj"), _) | (_, "clip") => Some("it is the image or audio projector of a multimodal model"),
        (_, "controlvector") => Some("it is a control vector, which needs its base model"),
        (_, "eagle3" | "dflash" | "gemma4-assistant") => Some(HEAD),
        _ if header.number("split.no").is_some_and(|part| part > 0) => Some(LATER_PART),
        _ if header.number("split.count").is_some() => None,
        _ if header.tensor_count() == 0 => Some("it holds no weights"),
        _ if number("nextn_predict_layers").is_some_and(|layers| layers > 0) && !is_whole() => Some(HEAD),
        _ => None,
    }
}
