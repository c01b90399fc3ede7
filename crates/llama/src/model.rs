//! Loads model files, once each however many sequences use them.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, Weak};
use std::time::SystemTime;

use foretoken_core::Token;
use foretoken_core::vocabulary::Vocabulary;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::model::params::LlamaModelParams;
use llama_cpp_sys_2 as sys;

use crate::kind::check_kind;
use crate::library::{backend, lock, with_logged_error};
use crate::{Error, Result};

pub struct Model {
    inner: LlamaModel,
    path: PathBuf,
    /// Creating a context writes to the model.
    pub(crate) context_creation: Mutex<()>,
    /// Each token's text and whether it ends an answer, and the other way round. Grammars fill them on first use.
    pieces: OnceLock<Vec<(Box<[u8]>, bool)>>,
    ids: OnceLock<HashMap<Box<[u8]>, Token>>,
    vocabulary: Option<Arc<Vocabulary>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Piece<'a> {
    pub text: &'a [u8],
    /// Whether it ends an answer.
    pub is_end: bool,
}

/// A file that has been replaced is another model.
#[derive(PartialEq, Eq, Hash)]
struct Identity {
    path: PathBuf,
    length: u64,
    modified: Option<SystemTime>,
    has_weights: bool,
}

type Slot = Arc<Mutex<Weak<Model>>>;
static LOADED: LazyLock<Mutex<HashMap<Identity, Slot>>> = LazyLock::new(Mutex::default);

impl Model {
    /// `on_progress` gets numbers from 0 to 1, and cancels the load by returning false.
    pub fn load(path: &Path, on_progress: impl FnMut(f32) -> bool + 'static) -> Result<Arc<Self>> {
        let model = Self::share(path, true, |params| params.with_progress_callback(on_progress))?;
        if !model.generates_text() {
            return Err(model.not_generative());
        }
        Ok(model)
    }

    /// Loads no weights, which is all that samplers need.
    pub fn load_vocabulary(path: &Path) -> Result<Arc<Self>> {
        Self::share(path, false, |params| params.with_vocab_only(true))
    }

    pub fn parameter_count(&self) -> u64 {
        self.inner.n_params()
    }

    pub fn byte_count(&self) -> u64 {
        self.inner.size()
    }

    /// From the metadata, since llama.cpp's own figure is 0 when only the vocabulary is loaded.
    pub fn train_context_size(&self) -> u32 {
        self.setting("context_length").and_then(|size| size.parse().ok()).unwrap_or(0)
    }

    pub fn vocabulary_size(&self) -> u32 {
        self.inner.n_vocab() as u32
    }

    /// Absent if it was loaded without its weights.
    pub fn vocabulary(&self) -> Option<Arc<Vocabulary>> {
        self.vocabulary.clone()
    }

    /// What a token that is in range adds to a text.
    pub(crate) fn piece(&self, token: Token) -> Piece<'_> {
        let pieces =
            self.pieces.get_or_init(|| (0..self.vocabulary_size() as i32).map(|it| self.read_piece(it)).collect());
        let (text, is_end) = &pieces[token as usize];
        Piece { text, is_end: *is_end }
    }

    fn read_piece(&self, token: i32) -> (Box<[u8]>, bool) {
        let vocabulary = self.vocabulary_ptr();
        // SAFETY: the token is in range, and the buffer has the stated length. One that is too short gives the negated length.
        let write = |text: &mut [u8]| unsafe {
            sys::llama_token_to_piece(vocabulary, token, text.as_mut_ptr().cast(), text.len() as i32, 0, true)
        };
        let mut text = vec![0; write(&mut []).unsigned_abs() as usize];
        write(&mut text);
        // SAFETY: the token is in range.
        (text.into(), unsafe { sys::llama_vocab_is_eog(vocabulary, token) })
    }

    /// The token whose whole text this is.
    pub(crate) fn single_token(&self, text: &str) -> Option<Token> {
        let ids = self
            .ids
            .get_or_init(|| (0..self.vocabulary_size()).rev().map(|it| (self.piece(it).text.into(), it)).collect());
        ids.get(text.as_bytes()).copied()
    }

    pub(crate) fn as_ptr(&self) -> *mut sys::llama_model {
        // SAFETY: in the pinned llama-cpp-2, `LlamaModel` is a `repr(transparent)` pointer. The crate does
        // not lend it out, and its contexts take no thread pool or abort callback.
        unsafe { std::mem::transmute_copy(&self.inner) }
    }

    pub(crate) fn vocabulary_ptr(&self) -> *const sys::llama_vocab {
        // SAFETY: the model is loaded.
        unsafe { sys::llama_model_get_vocab(self.as_ptr()) }
    }

    pub(crate) fn not_generative(&self) -> Error {
        Error::BadModelFile { path: self.path.clone(), cause: "it is an embedding or encoder model".into() }
    }

    /// A metadata value that is filed under the model's architecture.
    fn setting(&self, name: &str) -> Option<String> {
        let architecture = self.inner.meta_val_str("general.architecture").ok()?;
        self.inner.meta_val_str(&format!("{architecture}.{name}")).ok()
    }

    fn generates_text(&self) -> bool {
        // 0 is none, and llama.cpp's own writer saves "unspecified" as -1.
        let pools = self.setting("pooling_type").and_then(|kind| kind.parse::<i32>().ok()).is_some_and(|kind| kind > 0);
        // SAFETY: the model is loaded.
        !pools && unsafe { sys::llama_model_has_decoder(self.as_ptr()) && !sys::llama_model_has_encoder(self.as_ptr()) }
    }

    fn share(
        path: &Path,
        has_weights: bool,
        configure: impl FnOnce(LlamaModelParams) -> LlamaModelParams,
    ) -> Result<Arc<Self>> {
        let identity = identify(path, has_weights).map_err(|cause| Error::BadModelFile { path: path.into(), cause })?;
        let slot = {
            let mut loaded = lock(&LOADED);
            loaded.retain(|_, slot| Arc::strong_count(slot) > 1 || lock(slot).strong_count() > 0);
            Arc::clone(loaded.entry(identity).or_default())
        };
        let mut slot = lock(&slot);
        if let Some(model) = slot.upgrade() {
            return Ok(model);
        }

        let backend = backend()?;
        let header = if has_weights { check_kind(path)? } else { None };
        let params = configure(LlamaModelParams::default().with_n_gpu_layers(0));
        let (inner, logged) = with_logged_error(|| LlamaModel::load_from_file(backend, path, &params));
        let inner = inner.map_err(|error| {
            let (path, cause) = (path.into(), logged.unwrap_or_else(|| error.to_string()));
            if ["within the file bounds", "failed to read"].iter().any(|sign| cause.contains(sign)) {
                Error::damaged(path, &cause)
            } else {
                Error::UnsupportedModel { path, cause }
            }
        })?;
        let (vocabulary, (context_creation, pieces, ids)) =
            (header.map(|it| Arc::new(it.vocabulary())), Default::default());
        let model = Arc::new(Self { inner, path: path.into(), context_creation, pieces, ids, vocabulary });
        *slot = Arc::downgrade(&model);
        Ok(model)
    }
}

fn identify(path: &Path, has_weights: bool) -> std::result::Result<Identity, String> {
    let metadata = path.metadata().map_err(|error| error.to_string())?;
    if !metadata.is_file() {
        return Err(if metadata.is_dir() { "it is a folder" } else { "it is not a regular file" }.into());
    }
    let mut magic = Vec::new();
    File::open(path).and_then(|file| file.take(4).read_to_end(&mut magic)).map_err(|error| error.to_string())?;
    if magic != b"GGUF" {
        return Err("it is not a GGUF file".into());
    }
    let path = path.canonicalize().map_err(|error| error.to_string())?;
    Ok(Identity { path, length: metadata.len(), modified: metadata.modified().ok(), has_weights })
}
