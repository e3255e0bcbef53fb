//! What the application has asked to read.

use std::collections::BTreeSet;

use regex_lite::Regex;

use crate::cluster::{Metadata, Refresh};
use crate::group::Wanted;
use crate::{Error, Result, Topic};

#[derive(Debug, Default)]
pub(crate) enum Subscription {
    #[default]
    Nothing,
    /// The application assigns partitions itself.
    Manual,
    Topics(BTreeSet<Topic>),
    /// Matched here, once a refresh that lists all topics has been seen.
    Pattern(Regex, Option<Refresh>),
    BrokerPattern(String),
}

impl Subscription {
    pub(crate) fn topics(topics: BTreeSet<Topic>) -> Result<Self> {
        topics.iter().try_for_each(Topic::check_name)?;
        Ok(if topics.is_empty() {
            Self::Nothing
        } else {
            Self::Topics(topics)
        })
    }

    /// As in Java, a pattern must match a whole name.
    pub(crate) fn pattern(pattern: &str) -> Result<Self> {
        Regex::new(pattern)
            .and_then(|_| Regex::new(&format!("^(?:{pattern})$")))
            .map(|regex| Self::Pattern(regex, None))
            .map_err(|error| Error::Misuse(format!("{pattern:?} is not a pattern: {error}")))
    }

    pub(super) fn is_grouped(&self) -> bool {
        !matches!(self, Self::Nothing | Self::Manual)
    }

    pub(super) fn needs_all_topics(&self) -> bool {
        matches!(self, Self::Pattern(..) | Self::BrokerPattern(_))
    }

    pub(super) fn named_topics(&self) -> impl Iterator<Item = &Topic> {
        let named = match self {
            Self::Topics(topics) => Some(topics),
            _ => None,
        };
        named.into_iter().flatten()
    }

    /// What to ask of the group, once that is known.
    pub(super) fn wanted(&self, metadata: &Metadata, exclude_internal: bool) -> Option<Wanted> {
        let mut wanted = Wanted::default();
        match self {
            Self::Nothing | Self::Manual => return None,
            Self::Topics(topics) => wanted.topics.clone_from(topics),
            Self::BrokerPattern(pattern) => wanted.pattern = Some(pattern.clone()),
            Self::Pattern(regex, listing) => {
                listing.filter(|&listing| metadata.has_seen(listing))?;
                let matches = metadata.topics().iter().filter(|(name, topic)| {
                    !(exclude_internal && topic.is_internal) && regex.is_match(name)
                });
                wanted.topics = matches.map(|(name, _)| name.clone()).collect();
            }
        }
        Some(wanted)
    }
}
