//! `.properties` files, as the Java client and kcat read them.

use std::path::Path;

use encoding_rs::UTF_8;
use java_properties::{LineContent, PropertiesIter};

use super::source::Entry;
use super::{Builder, files, invalid};
use crate::Result;

/// Keys that Java lacks and whose values may hold a backslash, which to kcat is no escape.
const LITERAL: [&str; 5] = [
    "sasl.username",
    "sasl.password",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
];

impl<T> Builder<T> {
    /// Sets every key of a `.properties` file. Paths in it are relative to the working directory.
    ///
    /// # Errors
    ///
    /// When the file cannot be read, or a line of it is neither a comment nor UTF-8 in Java's syntax.
    pub fn file(self, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = files::read(path).map_err(|problem| invalid(WHOLE, problem))?;
        self.load(&bytes, &path.display().to_string())
    }

    /// As [`Self::file`], for the content of one.
    ///
    /// # Errors
    ///
    /// When a line is neither a comment nor UTF-8 in Java's syntax.
    pub fn properties(self, content: impl AsRef<[u8]>) -> Result<Self> {
        self.load(content.as_ref(), "the properties")
    }

    fn load(mut self, bytes: &[u8], name: &str) -> Result<Self> {
        let (text, _, is_damaged) = UTF_8.decode(bytes);
        let refuse = |line, problem| invalid(WHOLE, format!("line {line} of {name} {problem}"));
        let text = protect_backslashes(&text);
        for line in PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8) {
            let line = line.map_err(|error| {
                let problem = r"has a \u that is no character; write \\ for a backslash";
                refuse(error.line_number().unwrap_or(0), problem)
            })?;
            let number = line.line_number();
            let LineContent::KVPair(key, value) = line.consume_content() else {
                continue;
            };
            let is_garbled = |c| c == '\0' || is_damaged && c == char::REPLACEMENT_CHARACTER;
            if key.contains(is_garbled) || value.contains(is_garbled) {
                return Err(refuse(number, "is not UTF-8; save the file as UTF-8"));
            }
            self.entries.push(Entry {
                key: key.trim().to_owned(),
                value: value.trim().to_owned(),
                place: Some(format!("line {number} of {name}")),
            });
        }
        Ok(self)
    }
}

/// Stands for the key in an error about a whole file.
const WHOLE: &str = "properties";

/// Doubles the backslashes that are not escapes: those of [`LITERAL`] keys and of comments, where
/// the parser would trip over `C:\users`. Ends the last line too, or a continued one is lost.
fn protect_backslashes(text: &str) -> String {
    let mut protected = String::with_capacity(text.len() + 1);
    for line in text.split_inclusive(['\n', '\r']) {
        let start = line.trim_start();
        if start.starts_with(['#', '!']) || LITERAL.iter().any(|key| start.starts_with(key)) {
            protected.push_str(&line.replace('\\', r"\\"));
        } else {
            protected.push_str(line);
        }
    }
    protected + "\n"
}
