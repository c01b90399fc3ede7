//! Errors as JavaScript gets them: with a stable `code`.

pub type Result<T> = napi::Result<T, &'static str>;

pub fn coded(error: foretoken_llama::Error) -> napi::Error<&'static str> {
    napi::Error::new(error.code(), error)
}
