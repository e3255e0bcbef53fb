//! Reading what a group has yet to read, and then stopping.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use klamm_std::{Consumer, Event, Records};

/// Gives each delivery to `handle`, until every partition that is assigned has caught up.
pub(crate) fn read_backlog(
    consumer: &mut Consumer,
    mut handle: impl FnMut(Records) -> Result<()>,
) -> Result<()> {
    let mut caught_up = BTreeSet::new();
    while caught_up.is_empty() || !consumer.assignment().is_subset(&caught_up) {
        match consumer.poll_event(Duration::from_secs(1))? {
            Some(Event::Records(records)) => handle(records)?,
            Some(Event::CaughtUp(end)) => _ = caught_up.insert(end.partition),
            _ => {}
        }
    }
    Ok(())
}
