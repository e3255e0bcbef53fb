//! The end of a scenario: the faults stop, and everything must catch up.

use std::time::Duration;

use klamm_core::TopicPartition;
use tracing::debug;

use super::Run;
use crate::simulation::setup::GROUP;
use crate::violation::{Checked, ensure};
use crate::{Call, ControlError, Finish, Invariant, Outcome, timeline};

/// How long the group may take to catch up once the faults have ended.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);
pub(super) const GLANCE: Duration = Duration::from_millis(100);

impl Run<'_> {
    /// Ends the faults in two rounds, after each of which every reachable partition must catch up.
    pub(super) fn recover(&mut self) -> Checked {
        timeline::focus(self.stage.world.now(), "step");
        debug!("The steps are over. Pauses, silent sockets and missing leaders or brokers remain.");
        self.mend_cluster()
            .map_err(|it| Invariant::Errors.broken(it))?;
        for app in self.apps.iter_mut().flatten() {
            app.behave_well();
            self.stage.world.set_latency(&app.consumer, Duration::ZERO);
        }
        self.stage.oracle.follow_logs(self.stage.world.cluster());
        self.recover_writer()?;
        self.catch_up()?;

        let partitions = self.cluster().partitions();
        let paused = partitions.iter().any(|it| self.stage.oracle.is_paused(it));
        let elected = self
            .elect_leaders()
            .map_err(|it| Invariant::Errors.broken(it))?;
        if self.isolated.is_some() || paused || elected {
            debug!("Every partition is resumed and led, and every running broker can be reached.");
            self.isolate(None);
            for app in self.apps.iter_mut().flatten() {
                app.order(Call::ResumeAll);
            }
            self.catch_up()?;
        }

        let deadline = self.stage.world.now() + PATIENCE;
        self.apps
            .iter_mut()
            .flatten()
            .for_each(|app| app.order(Call::Close));
        while self.apps.iter().any(Option::is_some) {
            ensure!(
                self.stage.world.now() < deadline,
                Deadlines,
                "a consumer never closed"
            );
            self.pass(GLANCE / 10, |_| false)?;
        }
        Ok(())
    }

    fn mend_cluster(&mut self) -> Result<(), ControlError> {
        let (setup, isolated) = (self.stage.setup, self.isolated);
        let cluster = self.stage.world.cluster();
        cluster.clear_injections();
        if cluster.coordinator().is_none() {
            cluster.start_broker(1)?;
        }
        (1..=setup.brokers.into()).try_for_each(|broker| cluster.thaw_metadata(broker))?;
        for partition in cluster.partitions() {
            cluster.set_offset_pending(GROUP, &partition, false);
            for producer in cluster
                .log(&partition)
                .map_or_else(Vec::new, |log| log.open_producers())
            {
                let outcome = if producer == 0 {
                    Outcome::Abort
                } else {
                    Outcome::Commit
                };
                cluster.end_transaction(&partition, producer, outcome)?;
            }
        }
        // No client gets round a coordinator or a recommended follower that it cannot reach.
        if setup.racks || cluster.coordinator() == isolated {
            self.isolate(None);
        }
        Ok(())
    }

    /// Says whether any partition lacked a leader.
    fn elect_leaders(&mut self) -> Result<bool, ControlError> {
        let cluster = self.cluster();
        let mut elected = false;
        for partition in cluster.partitions() {
            if let (None, Some(running)) =
                (cluster.partition(&partition)?.leader, cluster.coordinator())
            {
                cluster.move_leader(partition, running)?;
                elected = true;
            }
        }
        Ok(elected)
    }

    /// Writes one more record to each partition, and waits until it is finished and committed.
    fn catch_up(&mut self) -> Checked {
        let deadline = self.stage.world.now() + PATIENCE;
        let mut behind: Vec<_> = self
            .cluster()
            .partitions()
            .into_iter()
            .map(|it| (it, 0))
            .collect();
        loop {
            // A record that a seek to the end has skipped proves nothing, so another is written.
            for (partition, end) in &mut behind {
                if self.stage.oracle.is_waived(partition, *end - 1) {
                    let message = self.messages.next(false);
                    let written = self.cluster().append(&*partition, [message]);
                    *end = written.map_err(|it| Invariant::Errors.broken(it))?.end;
                }
            }
            self.stage.oracle.follow_logs(self.stage.world.cluster());
            let now = self.stage.world.now();
            if self.apps.iter().all(Option::is_none) {
                self.start(0)?;
            }
            for app in self
                .apps
                .iter_mut()
                .flatten()
                .filter(|app| now >= app.busy_until)
            {
                while app.finish_held(&mut self.stage, usize::MAX, Finish::Ack) {}
                if self.stage.setup.manual_commits && app.calls.is_empty() && !app.closing {
                    app.calls.commit(now, app.consumer.commit_acknowledged());
                }
            }
            self.pass(GLANCE, |_| false)?;
            behind.retain(|(partition, end)| self.is_behind(partition, *end, deadline - PATIENCE));
            let Some((partition, end)) = behind.first() else {
                return Ok(());
            };
            ensure!(
                now < deadline,
                Progress,
                "{partition} ends at {end}, is committed at {:?} and is unfinished from {:?}; {}",
                self.cluster().committed(GROUP, partition),
                self.stage.oracle.first_unfinished(partition),
                self.account_for(partition),
            );
        }
    }

    pub(super) fn is_reachable(&mut self, partition: &TopicPartition) -> bool {
        let leader = self
            .cluster()
            .partition(partition)
            .ok()
            .and_then(|it| it.leader);
        leader.is_some() && leader != self.isolated
    }

    fn is_behind(&mut self, partition: &TopicPartition, end: i64, began: Duration) -> bool {
        let is_manual = self.stage.setup.manual_assignment;
        let cluster = self.cluster();
        // Without a generation, a predecessor's late commit may replace the one that counts.
        let mut since = (cluster.commits(GROUP).iter().rev()).take_while(|it| it.at >= began);
        let is_committed = cluster.committed(GROUP, partition) >= Some(end)
            || is_manual && since.any(|it| it.partition == *partition && it.offset >= end);
        self.is_reachable(partition)
            && !self.stage.oracle.is_paused(partition)
            && (!is_committed || self.stage.oracle.first_unfinished(partition).is_some())
    }

    /// What the consumers say of a partition that is stuck.
    fn account_for(&self, partition: &TopicPartition) -> String {
        let accounts = self.apps.iter().flatten().map(|app| {
            let status = app.consumer.status();
            match status.partitions.get(partition) {
                Some(it) => format!(
                    "{} waits for {:?} at {:?}",
                    app.name, it.waiting, it.position
                ),
                None => format!(
                    "{} is {:?} without it",
                    app.name,
                    status.group.map(|it| it.state)
                ),
            }
        });
        accounts.collect::<Vec<_>>().join(", ")
    }
}
