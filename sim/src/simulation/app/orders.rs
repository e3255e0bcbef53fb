//! The calls that a simulated application makes when a step tells it to.

use std::collections::BTreeSet;

use klamm_core::{CloseOptions, Position, Seek, TopicPartition};
use tracing::debug;

use super::{App, Stage};
use crate::cluster::Question;
use crate::simulation::oracle::Oracle;
use crate::simulation::setup::{API_TIMEOUT, TOPICS};
use crate::violation::Checked;
use crate::{Call, Invariant, Release, Setup, Subscription};

impl App {
    pub(super) fn call(&mut self, stage: &mut Stage, call: Call) -> Checked {
        let (name, now) = (self.name.clone(), stage.world.now());
        let owned = Vec::from_iter(stage.oracle.owned(&name));
        let partition = match call {
            Call::Commit => {
                self.calls.commit(now, self.consumer.commit_acknowledged());
                return Ok(());
            }
            Call::Subscribe(subscription) => return self.subscribe(stage, subscription),
            Call::ResumeAll => {
                let mut paused = self
                    .consumer
                    .paused()
                    .into_iter()
                    .filter(|it| owned.contains(it));
                return (paused.try_for_each(|it| self.toggle_pause(&mut stage.oracle, &it)))
                    .map_err(|it| Invariant::Ownership.broken(it));
            }
            Call::Close => {
                self.close(stage);
                return Ok(());
            }
            _ if owned.is_empty() => return Ok(()),
            Call::Seek { partition, .. }
            | Call::SeekToBeginning { partition }
            | Call::SeekToEnd { partition }
            | Call::SeekToTime { partition }
            | Call::TogglePause { partition }
            | Call::Position { partition }
            | Call::CommitOffset { partition, .. } => &owned[usize::from(partition) % owned.len()],
        };
        debug!("calls {call:?} on {partition}");
        let end = stage
            .world
            .cluster()
            .partition(partition)
            .map_or(0, |it| it.end);
        let before_end = |back: u8| (end - i64::from(back)).max(0);
        let second_ago = stage.world.cluster().timestamp() - 1000;
        let mut seek = |to: Seek, expected| {
            stage.oracle.sought(&name, partition, expected);
            self.consumer.seek(partition, to)
        };
        let result = match call {
            Call::Seek { back, .. } => seek(
                Position::before(before_end(back)).into(),
                Ok(before_end(back)),
            ),
            Call::SeekToBeginning { .. } => seek(Seek::Beginning, Err(Question::Earliest)),
            Call::SeekToEnd { .. } => seek(Seek::End, Err(Question::Later)),
            Call::SeekToTime { .. } => seek(Seek::Time(second_ago), Err(Question::Later)),
            Call::TogglePause { .. } => self.toggle_pause(&mut stage.oracle, partition),
            Call::CommitOffset { back, .. } => {
                stage
                    .oracle
                    .committed_explicitly(&name, partition, before_end(back));
                let commit = self
                    .consumer
                    .commit_offsets([(partition, Position::before(before_end(back)))]);
                self.calls.commit(now, commit);
                Ok(())
            }
            _ => {
                self.calls
                    .other("position", now, self.consumer.position(partition));
                Ok(())
            }
        };
        result.map_err(|error| {
            Invariant::Ownership.broken(format!("{name} has {partition}, but: {error}"))
        })
    }

    fn toggle_pause(
        &self,
        oracle: &mut Oracle,
        partition: &TopicPartition,
    ) -> klamm_core::Result<()> {
        if oracle.toggle_pause(&self.name, partition) {
            self.consumer.pause([partition])
        } else {
            self.consumer.resume([partition])
        }
    }

    pub(in crate::simulation) fn subscribe(
        &mut self,
        stage: &mut Stage,
        subscription: Subscription,
    ) -> Checked {
        debug!("subscribes to {subscription:?}");
        let Setup {
            assignor,
            release,
            static_members,
            ..
        } = stage.setup;
        let result = match subscription {
            _ if stage.setup.manual_assignment => return self.assign(stage, subscription),
            // Kafka does not rebalance when a static member comes back with other topics.
            _ if static_members => self.consumer.subscribe(TOPICS),
            Subscription::Both => self.consumer.subscribe(TOPICS),
            Subscription::One => self.consumer.subscribe([TOPICS[0]]),
            Subscription::Pattern if assignor.is_server_side() && release >= Release::V4_4 => {
                self.consumer.subscribe_broker_pattern(".*s")
            }
            Subscription::Pattern => self.consumer.subscribe_pattern(".*s"),
            Subscription::Nothing => {
                self.give_up(stage);
                self.consumer.unsubscribe()
            }
        };
        result.map_err(|error| {
            Invariant::Errors.broken(format!("{} cannot subscribe: {error}", self.name))
        })
    }

    fn assign(&mut self, stage: &mut Stage, subscription: Subscription) -> Checked {
        let mut wanted = BTreeSet::from_iter(stage.world.cluster().partitions());
        wanted.retain(|partition| match subscription {
            Subscription::Both | Subscription::Pattern => true,
            Subscription::One => partition.topic == TOPICS[0],
            Subscription::Nothing => false,
        });
        let owned = stage.oracle.owned(&self.name);
        self.commit_if_manual(stage);
        stage.oracle.released(&self.name, &(&owned - &wanted), true);
        stage.oracle.assigned(&self.name, &(&wanted - &owned))?;
        let assigned = self.consumer.assign(wanted);
        assigned.map_err(|error| Invariant::Errors.broken(error))
    }

    pub(super) fn close(&mut self, stage: &mut Stage) {
        debug!("closes");
        self.give_up(stage);
        self.closing = true;
        let closed = self
            .consumer
            .poller
            .close(CloseOptions::default().timeout(API_TIMEOUT));
        self.calls.other("close", stage.world.now(), closed);
    }

    fn give_up(&mut self, stage: &mut Stage) {
        self.commit_if_manual(stage);
        stage
            .oracle
            .released(&self.name, &stage.oracle.owned(&self.name), true);
    }

    pub(super) fn commit_if_manual(&mut self, stage: &Stage) {
        if stage.setup.manual_commits {
            self.calls
                .commit(stage.world.now(), self.consumer.commit_acknowledged());
        }
    }
}
