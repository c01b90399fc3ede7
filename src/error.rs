//! Errors as JavaScript gets them: with a stable `code`.

pub type Error = napi::Error<&'static str>;
pub type Result<T> = napi::Result<T, &'static str>;

pub fn coded(error: foretoken_llama::Error) -> Error {
    Error::new(error.code(), error)
}

pub fn cancelled() -> Error {
    coded(foretoken_llama::Error::Cancelled)
}
