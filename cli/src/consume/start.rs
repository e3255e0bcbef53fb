//! Where `-o` starts a partition.

use std::collections::BTreeSet;
use std::str::FromStr;

use klamm_std::{ConsumerHandle, Error, Position, Result, Seek, TopicPartition, Wait};

#[derive(Clone, Copy, Debug)]
pub(super) enum Start {
    /// The group's commit, or else `auto.offset.reset`.
    Stored,
    At(Seek),
    BeforeEnd(i64),
}

impl FromStr for Start {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let usage = "use beginning, end, stored, OFFSET, -COUNT or s@MILLIS";
        let number = |digits: &str| digits.parse::<i64>().ok().filter(|n| *n >= 0).ok_or(usage);
        Ok(
            match (text, text.strip_prefix("s@"), text.strip_prefix('-')) {
                ("stored", ..) => Self::Stored,
                ("beginning", ..) => Self::At(Seek::Beginning),
                ("end", ..) => Self::At(Seek::End),
                (_, Some(millis), _) => Self::At(Seek::Time(number(millis)?)),
                (_, _, Some(count)) => Self::BeforeEnd(number(count)?),
                _ => Self::At(Position::before(number(text)?).into()),
            },
        )
    }
}

impl Start {
    pub(super) fn apply(
        self,
        consumer: &ConsumerHandle,
        partitions: BTreeSet<TopicPartition>,
    ) -> Result<()> {
        let seeks: Vec<_> = match self {
            Self::Stored => return Ok(()),
            Self::At(seek) => partitions
                .into_iter()
                .map(|partition| (partition, seek))
                .collect(),
            Self::BeforeEnd(count) => (consumer.watermarks(partitions).wait()?.into_iter())
                .map(|(partition, log)| {
                    let offset = (log.end.offset().get() - count).max(log.start.offset().get());
                    (partition, Position::before(offset).into())
                })
                .collect(),
        };
        seeks
            .into_iter()
            .try_for_each(|(partition, seek)| match consumer.seek(partition, seek) {
                // The group has moved on already.
                Err(Error::NotAssigned { .. }) => Ok(()),
                outcome => outcome,
            })
    }
}
