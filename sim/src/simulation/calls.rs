//! The calls that an application has under way.

use std::pin::Pin;
use std::time::Duration;

use klamm_core::{Committed, Pending, Result};
use tracing::debug;

use super::setup::{API_TIMEOUT, GROUP};
use crate::Cluster;
use crate::violation::{Checked, ensure};
use crate::world::{Bell, poll_if_rung};

struct Waiting {
    what: &'static str,
    began: Duration,
    deadline: Duration,
    future: Pin<Box<dyn Future<Output = Result<Committed>>>>,
    bell: Bell,
}

#[derive(Default)]
pub(super) struct Calls(Vec<Waiting>);

impl Calls {
    pub(super) fn commit(&mut self, now: Duration, pending: Pending<Committed>) {
        self.add("commit", now, Box::pin(pending));
    }

    pub(super) fn other<T: 'static>(
        &mut self,
        what: &'static str,
        now: Duration,
        pending: Pending<T>,
    ) {
        self.add(
            what,
            now,
            Box::pin(async { pending.await.map(|_| Committed::new()) }),
        );
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// No call can end while its process is frozen, nor start its clock.
    pub(super) fn extend_deadlines(&mut self, thaw: Duration) {
        for call in &mut self.0 {
            call.deadline = call.deadline.max(thaw + API_TIMEOUT);
        }
    }

    /// Takes the results that have been announced, and checks them and the deadlines.
    pub(super) fn check(&mut self, who: &str, cluster: &Cluster) -> Checked {
        let mut index = 0;
        while let Some(call) = self.0.get_mut(index) {
            let Waiting { what, began, .. } = *call;
            ensure!(
                cluster.now() <= call.deadline,
                Deadlines,
                "{who}'s {what} from {began:?} has not ended"
            );
            let Some(result) = poll_if_rung(&mut call.future, &call.bell) else {
                index += 1;
                continue;
            };
            self.0.remove(index);
            match &result {
                Ok(stored) if what == "commit" && stored.is_empty() => {}
                Ok(_) => debug!("{what} ends"),
                Err(error) => debug!("{what} fails: {error}"),
            }
            for partition in result.unwrap_or_default().into_keys() {
                // A newer commit may have gone in its place.
                let mut since = cluster
                    .commits(GROUP)
                    .iter()
                    .rev()
                    .take_while(|it| it.at >= began);
                let stored = since.any(|it| it.client_id == who && it.partition == partition);
                ensure!(
                    stored,
                    Deadlines,
                    "{who}'s commit of {partition} succeeded, and was never stored"
                );
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        what: &'static str,
        now: Duration,
        future: Pin<Box<dyn Future<Output = Result<Committed>>>>,
    ) {
        self.0.push(Waiting {
            what,
            began: now,
            deadline: now + API_TIMEOUT,
            future,
            bell: Bell::new(),
        });
    }
}
