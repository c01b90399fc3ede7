//! Names the GGUF files that people take for draft models, but that cannot generate text by themselves.

use std::path::Path;

use llama_cpp_2::gguf::GgufContext;
use llama_cpp_sys_2 as sys;

use crate::error::may_be_newer;
use crate::library::with_logged_error;
use crate::{Error, Result};

const HEAD: &str = "it is a prediction head, which runs only inside its own target model";

/// Refuses a file whose header is damaged, or says that it is no model. Loading finds all other flaws.
pub fn check_kind(path: &Path) -> Result<()> {
    match with_logged_error(|| GgufContext::from_file(path)) {
        (Some(header), _) => why_no_model(&header)
            .map_or(Ok(()), |cause| Err(Error::BadModelFile { path: path.into(), cause: cause.into() })),
        (None, Some(cause)) if !may_be_newer(&cause) => Err(Error::damaged(path.into(), &cause)),
        (None, _) => Ok(()),
    }
}

fn why_no_model(header: &GgufContext) -> Option<&'static str> {
    let find = |key: &str, kind| Some(header.find_key(key)).filter(|&at| at >= 0 && header.kv_type(at) == kind);
    let text = |key| find(key, sys::GGUF_TYPE_STRING).and_then(|at| header.val_str(at));
    let architecture = text("general.architecture").unwrap_or_default();
    let number = |name| find(&format!("{architecture}.{name}"), sys::GGUF_TYPE_UINT32).map(|at| header.val_u32(at));

    // A head's file has the number of blocks of its target, and the tensors of its own alone.
    let is_whole = || number("block_count").is_none_or(|blocks| header.n_tensors() >= 5 * i64::from(blocks));
    match (text("general.type"), architecture) {
        (Some("adapter"), _) => Some("it is a LoRA adapter, which needs its base model"),
        (Some("imatrix"), _) => Some("it is an importance matrix for quantizing"),
        (Some("mmproj"), _) | (_, "clip") => Some("it is the image or audio projector of a multimodal model"),
        (_, "controlvector") => Some("it is a control vector, which needs its base model"),
        (_, "eagle3" | "dflash" | "gemma4-assistant") => Some(HEAD),
        _ if header.find_key("split.count") >= 0 => None,
        _ if header.n_tensors() == 0 => Some("it holds no weights"),
        _ if number("nextn_predict_layers").is_some_and(|layers| layers > 0) && !is_whole() => Some(HEAD),
        _ => None,
    }
}
