//! The metadata at the start of a GGUF file. llama.cpp aborts if a value is asked for as another type than it has.

use std::ffi::{CStr, CString, c_char};
use std::path::Path;
use std::ptr::NonNull;

use foretoken_core::vocabulary::{Rules, TokenType, Vocabulary};
use llama_cpp_sys_2 as sys;

pub struct Header(NonNull<sys::gguf_context>);

impl Header {
    /// If it fails, llama.cpp logs why.
    pub fn read(path: &Path) -> Option<Self> {
        let (path, no_tensors) = (CString::new(path.to_str()?).ok()?, std::ptr::null_mut());
        let options = sys::gguf_init_params { no_alloc: true, ctx: no_tensors };
        // SAFETY: the path is terminated.
        NonNull::new(unsafe { sys::gguf_init_from_file(path.as_ptr(), options) }).map(Self)
    }

    pub fn tensor_count(&self) -> i64 {
        // SAFETY: the header is alive.
        unsafe { sys::gguf_get_n_tensors(self.0.as_ptr()) }
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        // SAFETY: the value is a string, which lives as long as the header.
        self.find(key, sys::GGUF_TYPE_STRING).map(|at| unsafe { text(sys::gguf_get_val_str(self.0.as_ptr(), at)) })
    }

    pub fn number(&self, key: &str) -> Option<u32> {
        if let Some(at) = self.find(key, sys::GGUF_TYPE_UINT16) {
            // SAFETY: the value has the type that it is asked for as.
            return Some(unsafe { sys::gguf_get_val_u16(self.0.as_ptr(), at) }.into());
        }
        // SAFETY: likewise.
        self.find(key, sys::GGUF_TYPE_UINT32).map(|at| unsafe { sys::gguf_get_val_u32(self.0.as_ptr(), at) })
    }

    pub fn vocabulary(&self) -> Vocabulary {
        let types = self.words("tokenizer.ggml.token_type", sys::GGUF_TYPE_INT32).iter();
        let types = types.map(|&word| TokenType::numbered(i32::from_ne_bytes(word) as u8));
        let tokens =
            self.texts("tokenizer.ggml.tokens").into_iter().zip(types.chain(std::iter::repeat(TokenType::Normal)));
        Vocabulary::new(self.text("tokenizer.ggml.model").unwrap_or_default(), tokens).with_rules(Rules {
            family: self.text("tokenizer.ggml.pre"),
            merges: self.texts("tokenizer.ggml.merges"),
            scores: self
                .words("tokenizer.ggml.scores", sys::GGUF_TYPE_FLOAT32)
                .iter()
                .copied()
                .map(f32::from_ne_bytes)
                .collect(),
        })
    }

    fn texts(&self, key: &str) -> Vec<&str> {
        let (at, length) = self.find_list(key, sys::GGUF_TYPE_STRING).unwrap_or_default();
        // SAFETY: it is a list of this many strings, which live as long as the header.
        (0..length).map(|index| unsafe { text(sys::gguf_get_arr_str(self.0.as_ptr(), at, index)) }).collect()
    }

    /// The items of a list whose type has four bytes.
    fn words(&self, key: &str, kind: sys::gguf_type) -> &[[u8; 4]] {
        let Some((at, length @ 1..)) = self.find_list(key, kind) else { return &[] };
        // SAFETY: it is a list of this many items, which live as long as the header.
        unsafe { std::slice::from_raw_parts(sys::gguf_get_arr_data(self.0.as_ptr(), at).cast(), length) }
    }

    /// The place and the length of a list with items of this type.
    fn find_list(&self, key: &str, kind: sys::gguf_type) -> Option<(i64, usize)> {
        let (header, at) = (self.0.as_ptr(), self.find(key, sys::GGUF_TYPE_ARRAY)?);
        // SAFETY: the value is a list.
        unsafe { (sys::gguf_get_arr_type(header, at) == kind).then(|| (at, sys::gguf_get_arr_n(header, at))) }
    }

    fn find(&self, key: &str, kind: sys::gguf_type) -> Option<i64> {
        let (header, key) = (self.0.as_ptr(), CString::new(key).ok()?);
        // SAFETY: the key is terminated, and only a place that was found is asked for its type.
        unsafe {
            Some(sys::gguf_find_key(header, key.as_ptr()))
                .filter(|&at| at >= 0 && sys::gguf_get_kv_type(header, at) == kind)
        }
    }
}

impl Drop for Header {
    fn drop(&mut self) {
        // SAFETY: nothing uses it after this.
        unsafe { sys::gguf_free(self.0.as_ptr()) }
    }
}

/// Empty if it is not UTF-8.
///
/// # Safety
/// It must be a terminated string that lives for `'a`.
unsafe fn text<'a>(string: *const c_char) -> &'a str {
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(string) }.to_str().unwrap_or_default()
}
