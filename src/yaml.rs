//! The one place that reads users' YAML files.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_saphyr::{MessageFormatter, Options, Spanned, UserMessageFormatter};

use crate::cli::BadInput;

/// The largest file that is read. The parser also refuses nesting past 64 levels and aliases that blow up.
const MAX_BYTES: u64 = 4 << 20;

/// A file's bytes, and its name for messages.
pub struct Source {
    name: String,
    bytes: Vec<u8>,
}

impl Source {
    pub fn new(name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Source {
        Source { name: name.into(), bytes: bytes.into() }
    }

    /// Reads a file, or standard input if the path is `-`.
    pub fn open(path: &Path) -> Result<Source, BadInput> {
        let mut source = Source::new(path.display().to_string(), []);
        let read = if path == Path::new("-") {
            source.name = "standard input".to_owned();
            std::io::stdin().take(MAX_BYTES + 1).read_to_end(&mut source.bytes)
        } else {
            File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut source.bytes))
        };
        match read {
            Ok(size) if size as u64 > MAX_BYTES => Err(source.error(0, format!("larger than {} MiB", MAX_BYTES >> 20))),
            Ok(_) => Ok(source),
            Err(error) => Err(source.error(0, error)),
        }
    }

    /// Every document that is not empty. Only `true` and `false` are booleans, so a zone may be called `no`.
    ///
    /// Wrap a field in [`Spanned`] to learn its line for [`Source::error`].
    pub fn documents<T: DeserializeOwned>(&self) -> Result<Vec<T>, BadInput> {
        self.parse(serde_saphyr::options! { strict_booleans: true, with_snippet: false })
    }

    /// The same in YAML 1.1, which kubectl reads: `no` is a boolean, and `0644` is octal.
    pub fn kubernetes_documents<T: DeserializeOwned>(&self) -> Result<Vec<T>, BadInput> {
        self.parse(serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false })
    }

    fn parse<T: DeserializeOwned>(&self, options: Options) -> Result<Vec<T>, BadInput> {
        let mut bytes = self.bytes.as_slice();
        serde_saphyr::read_with_options(&mut bytes, options).collect::<Result<_, _>>().map_err(|error| {
            self.error(error.location().map_or(0, |place| place.line()), UserMessageFormatter.format_message(&error))
        })
    }

    /// The file's only document. `what` names it in a message: "scenario".
    pub fn document<T: DeserializeOwned>(&self, what: &str) -> Result<T, BadInput> {
        let mut documents = self.documents::<Spanned<T>>()?.into_iter();
        match (documents.next(), documents.next()) {
            (Some(only), None) => Ok(only.value),
            (None, _) => Err(self.error(0, format!("holds no {what}"))),
            (_, Some(second)) => Err(self.error(line(&second), format!("a second document; a file holds one {what}"))),
        }
    }

    /// `FILE:LINE: CAUSE`. Line 0 stands for the whole file.
    pub fn error(&self, line: u64, cause: impl std::fmt::Display) -> BadInput {
        BadInput(match line {
            0 => format!("{}: {cause}", self.name),
            line => format!("{}:{line}: {cause}", self.name),
        })
    }
}

/// The line on which a value starts.
pub fn line<T>(value: &Spanned<T>) -> u64 {
    value.referenced.line()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::{Value, json};

    use super::*;

    fn read(bytes: impl Into<Vec<u8>>) -> Result<Value, String> {
        Source::new("f.yaml", bytes).document("thing").map_err(|error| error.0)
    }

    #[test]
    fn reads_files_as_people_save_them() {
        let text = "\u{feff}---\r\n# note\r\nzone: no\r\npaused: true\r\n---\r\n";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16] {
            assert_eq!(read(bytes), Ok(json!({"zone": "no", "paused": true})));
        }
    }

    #[test]
    fn errors_name_the_file_and_line() {
        assert_eq!(read("# nothing\n"), Err("f.yaml: holds no thing".to_owned()));
        assert_eq!(read("a: 1\n---\nb: 2\n"), Err("f.yaml:3: a second document; a file holds one thing".to_owned()));
        assert!(read("a: 1\na: 2\n").unwrap_err().starts_with("f.yaml:2: duplicate"));
        let typed = Source::new("f.yaml", "a: true\nb: yes\n").documents::<BTreeMap<String, bool>>();
        assert!(typed.unwrap_err().0.starts_with("f.yaml:2: "));
    }

    #[test]
    fn refuses_what_is_too_deep_or_too_large() {
        assert!(read("[".repeat(100_000)).unwrap_err().starts_with("f.yaml:1: "));
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(MAX_BYTES + 1).unwrap();
        assert!(Source::open(file.path()).err().unwrap().0.ends_with("larger than 4 MiB"));
    }
}
