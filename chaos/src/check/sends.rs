//! The producers' outcomes against the log.

use std::collections::BTreeMap;

use super::{Property, Verdict};
use crate::History;
use crate::history::{Outcome, Send};

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    let mut breach = |detail| verdict.breach(Property::Sends, detail);
    let mut places = BTreeMap::<&str, (i32, i64)>::new();
    for (&partition, values) in &history.log {
        for (offset, value) in (0..).zip(values) {
            if let Some(first) = places.insert(value, (partition, offset)) {
                breach(format!(
                    "{value} is at {first:?} and ({partition}, {offset})"
                ));
            }
        }
    }

    let (mut acknowledged, mut refused, mut doubtful, mut written_anyway) = (0, 0, 0, 0);
    for sends in &history.sends {
        let mut last_offsets = BTreeMap::new();
        for Send { value, outcome } in sends {
            match (*outcome, places.remove(value.as_str())) {
                (Outcome::Acknowledged { partition, offset }, Some(place)) => {
                    acknowledged += 1;
                    if place != (partition, offset.unwrap_or(place.1)) {
                        breach(format!("{value} is at {place:?}, but was {outcome:?}"));
                    }
                    if last_offsets.insert(place.0, place.1) > Some(place.1) {
                        breach(format!("{value} at {place:?} overtook an earlier send"));
                    }
                }
                (Outcome::Acknowledged { .. }, None) => {
                    breach(format!("{value} is not in the log, but was {outcome:?}"));
                }
                (Outcome::NotWritten, Some(place)) => {
                    breach(format!("{value} is at {place:?}, but was {outcome:?}"));
                }
                (Outcome::NotWritten, None) => refused += 1,
                (Outcome::MaybeWritten, place) => {
                    doubtful += 1;
                    written_anyway += usize::from(place.is_some());
                }
            }
        }
    }
    for (value, place) in places {
        breach(format!("{value} is at {place:?}, and nobody sent it"));
    }
    verdict.count(
        "sends",
        &[("acknowledged", acknowledged)],
        &[
            ("failed, and not written", refused),
            ("failed, and perhaps written", doubtful),
            ("of those in the log", written_anyway),
        ],
    );
}
