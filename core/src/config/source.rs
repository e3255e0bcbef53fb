//! What the user wrote: matching it to the table, and pointing back at it in errors.

use std::collections::BTreeMap;

use super::foreign::{self, Treatment};
use super::invalid;
use super::table::Settings;
use crate::{Error, Result};

/// One key and its value.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) key: String,
    pub(super) value: String,
    /// The line and the file, if it came from one.
    pub(super) place: Option<String>,
}

impl Entry {
    /// The key, unless it could be a stray line of a password or of a private key.
    pub(super) fn label(&self) -> &str {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let has_value = !self.value.trim_matches('=').is_empty();
        if self.key.chars().all(is_plain) && self.key.len() <= 100 && has_value {
            &self.key
        } else {
            "an entry that is not key=value"
        }
    }

    fn placed(&self, text: &str) -> String {
        match &self.place {
            Some(place) => format!("{text} ({place})"),
            None => text.to_owned(),
        }
    }

    fn error(&self, problem: &str) -> Error {
        invalid(&self.key, self.placed(problem))
    }
}

/// The entries of one configuration, while it is being read.
pub(super) struct Source<'a> {
    entries: &'a [Entry],
    /// Every spelling of the keys read so far.
    known: Vec<&'static str>,
    /// The entry that counts for each key, by the key's first name.
    chosen: BTreeMap<&'static str, &'a Entry>,
    warnings: Vec<String>,
}

impl<'a> Source<'a> {
    pub(super) fn new(entries: &'a [Entry]) -> Self {
        Self {
            entries,
            known: Vec::new(),
            chosen: BTreeMap::new(),
            warnings: Vec::new(),
        }
    }

    /// Only the last entry for a key is looked at, so an override also mends a bad value.
    pub(super) fn read<S: Settings>(&mut self) -> Result<S> {
        let mut settings = S::default();
        for key in S::KEYS {
            let names = key.spec.names;
            let entry = self.entries.iter().rfind(|e| names.contains(&&*e.key));
            self.known.extend(names);
            self.chosen.extend(entry.map(|entry| (names[0], entry)));

            let value = entry.map_or(key.spec.default, |entry| &entry.value);
            // Spaces are a slip anywhere but in a password.
            let is_password = names[0].ends_with(".password");
            let value = if is_password { value } else { value.trim() };
            (key.set)(&mut settings, value)
                .map_err(|problem| self.locate(invalid(names[0], problem)))?;
        }
        Ok(settings)
    }

    /// Deals with the entries that no table has taken. Call it after the last [`Self::read`].
    pub(super) fn screen_the_rest(&mut self) -> Result<()> {
        let rest = self.entries.iter();
        let rest = rest.filter(|entry| !self.known.contains(&&*entry.key));
        let last_of_each: BTreeMap<_, _> = rest.map(|entry| (&entry.key, entry)).collect();
        for entry in last_of_each.into_values() {
            let reason = match foreign::treatment(&entry.key, entry.value.trim(), &self.known) {
                Some(Treatment::Accepted(_)) => continue,
                Some(Treatment::Ignored(reason)) => reason,
                Some(Treatment::Refused(advice)) => return Err(entry.error(advice)),
                None => match foreign::near_miss(&entry.key, &self.known) {
                    Some(name) => {
                        return Err(entry.error(&format!("is not a key; did you mean {name}?")));
                    }
                    None => "it has no meaning here",
                },
            };
            let warning = format!("{} is ignored: {reason}", entry.label());
            self.warnings.push(entry.placed(&warning));
        }
        Ok(())
    }

    /// A key that starts with one of `prefixes`, and whose last value is not empty.
    pub(super) fn find_set(&self, prefixes: &[&str]) -> Option<&'a str> {
        let last_of_each: BTreeMap<_, _> = (self.entries.iter())
            .filter(|entry| prefixes.iter().any(|prefix| entry.key.starts_with(prefix)))
            .map(|entry| (&entry.key, entry))
            .collect();
        let mut entries = last_of_each.into_values();
        entries.find(|e| !e.value.is_empty()).map(Entry::label)
    }

    pub(super) fn value(&self, key: &str) -> Option<&'a str> {
        self.chosen.get(key).map(|entry| &*entry.value)
    }

    /// Puts an error about a key in the user's spelling, with its line.
    pub(super) fn locate(&self, error: Error) -> Error {
        match &error {
            Error::Config { key, problem } => self.chosen.get(&**key).map(|e| e.error(problem)),
            _ => None,
        }
        .unwrap_or(error)
    }

    pub(super) fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }

    pub(super) fn into_warnings(self) -> Vec<String> {
        self.warnings
    }
}
