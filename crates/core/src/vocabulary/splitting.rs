//! How tokenizers split a text into words. No token reaches over the end of a word.
//!
//! A tokenizer has one pattern or several. The first cuts the text at both ends of each match, the next cuts those
//! pieces again, and so on. A model's file names its tokenizer's family in `tokenizer.ggml.pre`.

use std::sync::OnceLock;

use regex_automata::meta::Regex;
use regex_automata::util::syntax;

const SUFFIX: &str = "'(?:[stmd]|re|ve|ll)";
const ANY_CASE_SUFFIX: &str = "'(?i-u:[stmd]|re|ve|ll)";
/// One character that may stand before the letters of a word, such as a space or a bracket.
const LEAD: &str = r"[^\r\n\p{L}\p{N}]?";
/// Letters that stay together until a small one is followed by a capital, as in `camelCase`.
const HUMP: &str = r"(?:[\p{L}\p{M}--a-z]*[\p{L}\p{M}--A-Z]+|[\p{L}\p{M}--a-z]+)";
const SIGNS: &str = r" ?[^\s\p{L}\p{N}]+";
const LINE_BREAKS: &str = r"\s*[\r\n]+";
const EAST_ASIAN: &str = r"[\u{800}-\u{9fa5}\u{ac00}-\u{d7ff}]+";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Gpt2,
    /// The same after each digit has been set apart.
    StarCoder,
    Falcon,
    /// Line breaks end a word, a sign may start a word of letters, and digits go in threes.
    Llama3,
    /// The same with single digits.
    Qwen2,
    /// The same, and accents count as letters.
    Qwen35,
    /// Words end where the case changes.
    Gpt4o,
    Tekken,
    DeepSeek,
    DeepSeekCoder,
    DeepSeek3,
    /// For a file that names none.
    Unnamed,
}

enum Step {
    Apart(String),
    /// The same, and what else is white space is a word too. That leaves its last character to the next word.
    Words(String),
}

impl Family {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "gpt-2" | "phi-2" | "mpt" | "olmo" | "jais" | "exaone4" | "mellum" => Self::Gpt2,
            "starcoder" | "refact" | "command-r" | "smollm" | "codeshell" | "exaone" | "mellum2" => Self::StarCoder,
            "falcon" => Self::Falcon,
            "llama3" | "llama-v3" | "llama-bpe" | "falcon3" | "falcon-h1" | "lfm2" | "dbrx" | "smaug-bpe" => {
                Self::Llama3
            }
            "glm4" | "glm5" | "chatglm-bpe" => Self::Llama3,
            "qwen2" | "deepseek-r1-qwen" | "stablelm2" | "hunyuan" | "solar-open" | "grok-2" => Self::Qwen2,
            "qwen35" => Self::Qwen35,
            "gpt-4o" | "llama4" | "minimax-m2" => Self::Gpt4o,
            "tekken" | "pixtral" => Self::Tekken,
            "deepseek-llm" => Self::DeepSeek,
            "deepseek-coder" => Self::DeepSeekCoder,
            "deepseek-v3" | "hunyuan-dense" => Self::DeepSeek3,
            "default" => Self::Unnamed,
            _ => return None,
        })
    }

    fn steps(self) -> Vec<Step> {
        let apart = |pattern: &str| Step::Apart(pattern.into());
        let gpt2 = Step::Words(format!(r"{SUFFIX}| ?\p{{L}}+| ?\p{{N}}+|{SIGNS}"));
        let llama = |letters: &str, digits: &str| {
            Step::Words(format!(
                r"{ANY_CASE_SUFFIX}|{LEAD}[{letters}]+|{digits}| ?[^\s{letters}\p{{N}}]+[\r\n]*|{LINE_BREAKS}"
            ))
        };
        let humps = |suffix: &str, digits: &str| {
            Step::Words(format!(r"{LEAD}{HUMP}(?:{suffix})?|{digits}|{SIGNS}[\r\n/]*|{LINE_BREAKS}"))
        };
        match self {
            Self::Gpt2 => vec![gpt2],
            Self::StarCoder => vec![apart(r"\p{N}"), gpt2],
            Self::Falcon => vec![apart(r"[\p{P}$+<=>^~|`]+"), gpt2, apart("[0-9]{3}")],
            Self::Unnamed => vec![apart(r"[\p{P}$+<=>^~|]+"), gpt2, apart(r"\p{N}+"), apart("[0-9]{3}")],
            Self::Llama3 => vec![llama(r"\p{L}", r"\p{N}{1,3}")],
            Self::Qwen2 => vec![llama(r"\p{L}", r"\p{N}")],
            Self::Qwen35 => vec![llama(r"\p{L}\p{M}", r"\p{N}")],
            Self::Gpt4o => vec![humps(ANY_CASE_SUFFIX, r"\p{N}{1,3}")],
            Self::Tekken => vec![humps("", r"\p{N}")],
            Self::DeepSeek => {
                let signs = r"\s?[!-/:-~！-／：-～‘-‟\u{3000}-。]+";
                [r"[\r\n]", r"\s?[\p{Lu}\p{Ll}\p{Lt}]+", signs, r"\s+$", EAST_ASIAN, r"\p{N}+"].map(apart).into()
            }
            Self::DeepSeekCoder => [r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", EAST_ASIAN, r"\p{N}"].map(apart).into(),
            Self::DeepSeek3 => {
                let letters = r"[[:punct:]][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+";
                let words = Step::Words(format!(r"{letters}| ?[\p{{P}}\p{{S}}]+[\r\n]*|{LINE_BREAKS}"));
                vec![apart(r"\p{N}{1,3}"), apart(r"[\u{4e00}-\u{9fa5}\u{3040}-\u{30ff}]+"), words]
            }
        }
    }

    /// The first word of a text that is not empty.
    pub fn first_word(self, mut text: &[u8]) -> &[u8] {
        const FAMILIES: usize = Family::Unnamed as usize + 1;
        static COMPILED: [OnceLock<Vec<Regex>>; FAMILIES] = [const { OnceLock::new() }; FAMILIES];
        for step in COMPILED[self as usize].get_or_init(|| self.steps().into_iter().map(Step::compile).collect()) {
            let end = match step.find(text) {
                None => text.len(),
                Some(found) if found.start() > 0 => found.start(),
                Some(found) if found.pattern().as_usize() == 0 || found.end() == text.len() => found.end(),
                // White space that has a word after it.
                Some(found) => (1..found.end()).rfind(|&at| text[at].leading_ones() != 1).unwrap_or(found.end()),
            };
            text = &text[..end];
        }
        text
    }
}

impl Step {
    fn compile(self) -> Regex {
        let patterns = match self {
            Self::Apart(pattern) => vec![pattern],
            // A text may start or end with a part of a character.
            Self::Words(pattern) => vec![format!(r"{pattern}| ?(?-u:[\x80-\xff])+$"), r"\s+".into()],
        };
        Regex::builder().syntax(syntax::Config::new().utf8(false)).build_many(&patterns).expect("valid patterns")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(name: &str, mut text: &str) -> String {
        let (family, mut words) = (Family::named(name).expect("a known name"), Vec::new());
        while !text.is_empty() {
            let word;
            (word, text) = text.split_at(family.first_word(text.as_bytes()).len());
            words.push(word);
        }
        words.join("|")
    }

    /// `crates/llama/tests/vocabularies.rs` has the families of which llama.cpp's source has a vocabulary.
    #[test]
    fn the_families_without_a_sample_vocabulary_split_by_their_rules() {
        let text = "It's getHTMLPage(12345);\n//  x";
        assert_eq!(words("gpt-4o", text), "It's| get|HTMLPage|(|123|45|);\n//| | x");
        assert_eq!(words("tekken", text), "It|'s| get|HTMLPage|(|1|2|3|4|5|);\n//| | x");
        assert_eq!(words("deepseek-v3", text), "It|'s| getHTMLPage|(|123|45|);\n|//| | x");
    }
}
