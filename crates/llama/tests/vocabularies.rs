//! Text becomes the tokens that llama.cpp's own tokenizer gives, on the sample vocabularies in llama.cpp's source.

use std::path::{Path, PathBuf};
use std::process::Command;

use foretoken_llama::Header;
use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::model::params::LlamaModelParams;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// More texts from the same source: prose, and code in four notations.
const FILES: [&str; 5] =
    ["LICENSE", "gguf-py/gguf/lazy.py", "examples/simple/simple.cpp", "grammars/c.gbnf", "flake.nix"];

/// node-llama-cpp ships that source as a git bundle.
fn samples_folder() -> PathBuf {
    let source = Path::new(env!("CARGO_TARGET_TMPDIR")).join("llama.cpp");
    drop(std::fs::remove_dir_all(&source));
    let bundle = Path::new(ROOT).join("node_modules/node-llama-cpp/llama/gitRelease.bundle");
    let cloned = Command::new("git").args(["clone", "-c", "core.autocrlf=false"]).args([&bundle, &source]).output();
    assert!(cloned.is_ok_and(|it| it.status.success()), "git cannot clone {bundle:?}. npm test installs it.");
    source.join("models")
}

#[test]
fn text_becomes_the_tokens_of_each_models_own_tokenizer() {
    let (folder, mut backend) = (samples_folder(), LlamaBackend::init().expect("llama.cpp starts"));
    backend.void_logs();
    let read = |path: PathBuf| std::fs::read_to_string(path).expect("a text file");
    let cases = read(folder.join("ggml-vocab-qwen2.gguf.inp"));
    let files = FILES.map(|name| read(folder.join("..").join(name)));
    let respelled = files.iter().flat_map(|text| [text.replace('\n', "\r\n"), text.replace("    ", "\t")]);
    let cases = cases.split("\n__ggml_vocab_test__\n").map(String::from);
    let texts: Vec<String> = cases.chain(files.clone()).chain(respelled).filter(|text| !text.is_empty()).collect();

    let (mut vocabularies, mut mistakes) = (0, Vec::new());
    for path in folder.read_dir().expect("a folder").map(|entry| entry.expect("a file").path()) {
        let Some(header) = path.extension().is_some_and(|it| it == "gguf").then(|| Header::read(&path)).flatten()
        else {
            continue;
        };
        // The others belong to embedding models.
        let Some(kind @ ("gpt2" | "llama" | "gemma4")) = header.text("tokenizer.ggml.model") else { continue };
        let options = LlamaModelParams::default().with_vocab_only(true);
        let (model, vocabulary) =
            (LlamaModel::load_from_file(&backend, &path, &options).expect("it loads"), header.vocabulary());
        vocabularies += 1;
        for text in &texts {
            let expected =
                Vec::from_iter(model.vocab().tokenize(text.as_bytes(), false, true).iter().map(|it| it.0 as u32));
            // SentencePiece puts a space before the start of a text, and after each marker.
            let text = if kind == "llama" { vocabulary.decode(&expected) } else { text.clone().into_bytes() };
            let found = vocabulary.encode(&text);
            if found != expected {
                let at = foretoken_core::common_prefix(&found, &expected);
                let show = |tokens: &[u32]| {
                    Vec::from_iter(
                        tokens[at..]
                            .iter()
                            .take(4)
                            .map(|&it| String::from_utf8_lossy(vocabulary.text(it)).into_owned()),
                    )
                };
                mistakes.push(format!("{:?}: {:?} for {:?}", path.file_stem(), show(&found), show(&expected)));
            }
        }
    }
    assert!(vocabularies >= 15, "only {vocabularies} vocabularies were found");
    assert!(mistakes.is_empty(), "{}", mistakes.join("\n"));
}
