//! The checker: a pure function of a [`History`].

mod groups;
mod sends;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;

use crate::History;

/// How many violations of one property are printed.
const SHOWN: usize = 10;

/// What a run must show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Property {
    /// An acknowledged send is in the log once, in order, and where its receipt says. One that was
    /// reported as not written is absent, and no send is there twice.
    Sends,
    /// Each group processed every record of the log, and committed to its end.
    Processed,
    /// A new owner starts at the last commit and gets each record from there once, in order. It
    /// repeats only what a killed or fenced member had done.
    Repeats,
    /// No commit passed a record that was unfinished at the time.
    Commits,
    /// No poll or close failed, no position jumped, and no process died by itself.
    Health,
    /// There was something to check.
    Work,
}

/// One breach of a [`Property`].
#[derive(Clone, Debug)]
pub struct Violation {
    /// Which.
    pub property: Property,
    /// Where and how.
    pub detail: String,
}

/// What the checker counted, and what it found.
#[derive(Debug, Default)]
pub struct Verdict {
    /// None if the run passed.
    pub violations: Vec<Violation>,
    /// Named counts, under headings.
    figures: Vec<(String, Vec<(&'static str, usize)>)>,
}

impl History {
    /// Checks every [`Property`].
    pub fn check(&self) -> Verdict {
        let mut verdict = Verdict::default();
        sends::check(self, &mut verdict);
        for (name, group) in &self.groups {
            groups::check(name, group, &self.log, &mut verdict);
        }
        if self.groups.is_empty() {
            verdict.breach(Property::Work, "there was no group".to_owned());
        }
        for trouble in &self.troubles {
            verdict.breach(Property::Health, trouble.clone());
        }
        verdict
    }
}

impl Verdict {
    /// Whether every property holds.
    pub fn is_pass(&self) -> bool {
        self.violations.is_empty()
    }

    fn breach(&mut self, property: Property, detail: String) {
        self.violations.push(Violation { property, detail });
    }

    /// Notes figures, of which none in `required` may be zero.
    fn count(
        &mut self,
        heading: &str,
        required: &[(&'static str, usize)],
        others: &[(&'static str, usize)],
    ) {
        for (name, _) in required.iter().filter(|(_, count)| *count == 0) {
            self.breach(Property::Work, format!("{heading}: 0 {name}"));
        }
        let figures = [required, others].concat();
        self.figures.push((heading.to_owned(), figures));
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (heading, figures) in &self.figures {
            writeln!(f, "{heading}")?;
            for (name, count) in figures {
                writeln!(f, "{count:>9} {name}")?;
            }
        }
        let mut by_property = BTreeMap::<_, Vec<_>>::new();
        for Violation { property, detail } in &self.violations {
            by_property.entry(property).or_default().push(detail);
        }
        for (property, details) in by_property {
            writeln!(f, "VIOLATED: {property:?}, {} times", details.len())?;
            for detail in details.iter().take(SHOWN) {
                writeln!(f, "    {detail}")?;
            }
        }
        if self.is_pass() {
            writeln!(f, "every property holds")?;
        }
        Ok(())
    }
}
