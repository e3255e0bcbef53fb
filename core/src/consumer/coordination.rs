//! A consumer's dealings with its group: membership and commits, tied together by the handover.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use tracing::{info, warn};

use super::Tag;
use super::assignment::Assignment;
use super::commits::Commits;
use super::handover::Handover;
use super::liveness::Liveness;
use super::outbox::{GuardId, News, Outbox};
use super::status::GroupStatus;
use crate::cluster::{Cluster, Lane, Metadata, Refresh, Target};
use crate::commit::CommitEvent;
use crate::config::{GroupProtocol, GroupSettings};
use crate::group::{Departure, GroupEvent, MemberState, Membership, TopicShape, Wanted};
use crate::{ConsumerConfig, Error, Time, TopicPartition};

pub(super) struct Coordination {
    settings: GroupSettings,
    pub(super) membership: Membership,
    pub(super) commits: Commits,
    pub(super) liveness: Liveness,
    /// What to join with while the application is present.
    wanted: Option<Wanted>,
    handover: Option<Handover>,
    last_guard: GuardId,
    /// The membership is not shown metadata from before it asked for some.
    awaited_topics: Refresh,
    /// The latest commit that failed, for `close` to report.
    pub(super) commit_failure: Option<Error>,
}

/// The parts of the consumer that the group acts on.
pub(super) struct Stage<'a> {
    pub(super) now: Time,
    pub(super) cluster: &'a mut Cluster<Tag>,
    pub(super) assignment: &'a mut Assignment,
    pub(super) outbox: &'a mut Outbox,
}

impl Coordination {
    pub(super) fn new(config: &ConsumerConfig, rng: &mut Rng) -> Option<Self> {
        Some(Self {
            settings: config.group.clone(),
            membership: Membership::new(config, rng.u64(..))?,
            commits: Commits::new(config, rng.u64(..))?,
            liveness: Liveness::new(config.group.max_poll_interval),
            wanted: None,
            handover: None,
            last_guard: GuardId::default(),
            awaited_topics: Refresh::default(),
            commit_failure: None,
        })
    }

    pub(super) fn is_classic(&self) -> bool {
        self.settings.protocol == GroupProtocol::Classic
    }

    /// Joins at the next poll, so that a consumer which is not reading yet holds up nobody.
    pub(super) fn join(&mut self, now: Time, wanted: Wanted) {
        if self.liveness.is_present() {
            self.membership.join(now, wanted.clone());
        }
        self.wanted = Some(wanted);
    }

    /// Gives everything up without waiting for the application, commits, and leaves.
    pub(super) fn leave(&mut self, stage: &mut Stage<'_>, departure: Departure) {
        self.wanted = None;
        self.depart(stage, departure);
    }

    /// Says whether the poll has given the driver something to do.
    pub(super) fn note_poll(&mut self, now: Time) -> bool {
        let arrived = self.liveness.note_poll(now);
        if let Some(wanted) = self.wanted.as_ref().filter(|_| arrived) {
            self.membership.join(now, wanted.clone());
        }
        arrived
    }

    pub(super) fn is_handing_over(&self) -> bool {
        self.handover.is_some()
    }

    pub(super) fn drop_guard(&mut self, guard: GuardId) {
        if let Some(handover) = &mut self.handover {
            handover.guards.remove(&guard);
        }
    }

    pub(super) fn is_finished(&self) -> bool {
        let gone = matches!(
            self.membership.state(),
            MemberState::Outside | MemberState::Failed
        );
        gone && self.commits.committer.is_idle()
    }

    pub(super) fn handle_metadata(&mut self, now: Time, metadata: &Metadata) {
        self.commits.committer.set_cluster_id(metadata.cluster_id());
        if metadata.has_seen(self.awaited_topics) {
            let topics = metadata.topics().iter().map(|(name, info)| {
                let (id, partitions) = (info.id, info.partition_count());
                (name.clone(), TopicShape { id, partitions })
            });
            self.membership
                .handle_topics(now, &topics.collect::<BTreeMap<_, _>>());
        }
    }

    pub(super) fn handle_timeout(&mut self, stage: &mut Stage<'_>) {
        if self.liveness.handle_timeout(stage.now) && self.wanted.is_some() {
            warn!(
                interval = ?self.settings.max_poll_interval,
                "no poll within max.poll.interval.ms; leaving the group until the next one"
            );
            let owned: BTreeSet<_> = stage
                .assignment
                .reader
                .table
                .partitions()
                .cloned()
                .collect();
            self.depart(stage, Departure::Temporary);
            announce_loss(stage.outbox, owned);
        }
        self.membership.handle_timeout(stage.now);
        // A member that has just expired must not commit.
        self.route_events(stage);
        self.commits
            .handle_timeout(stage.now, &mut stage.assignment.reader.table);
        if self.commits.committer.has_request(stage.now) {
            let metadata = &stage.cluster.metadata;
            self.commits
                .committer
                .forget_topics(|topic, id| metadata.is_gone(topic, id));
        }
    }

    /// Acts on everything that the two machines have to say, until they have nothing more.
    pub(super) fn route_events(&mut self, stage: &mut Stage<'_>) {
        loop {
            if let Some(event) = self.membership.poll_event() {
                self.handle_group_event(stage, event);
            } else if let Some(event) = self.commits.committer.poll_event() {
                self.handle_commit_event(stage, event);
            } else if !self.advance_handover(stage) {
                return;
            }
        }
    }

    pub(super) fn send_requests(&mut self, now: Time, cluster: &mut Cluster<Tag>) {
        let (membership, committer) = (&mut self.membership, &mut self.commits.committer);
        // A commit from before the subscription must not be retried with a member's authority.
        let is_joining = membership.state() == MemberState::Joining;
        let must_wait = is_joining && !committer.is_idle() && membership.identity().is_none();
        if membership.has_request(now) && !must_wait {
            cluster.try_send(now, Target::Coordinator(Lane::Group), |versions, _| {
                Some((membership.poll_request(now, versions)?, Tag::Group))
            });
            if is_joining {
                // Committed offsets will be needed the moment that partitions are assigned.
                cluster.prepare(now, Target::Coordinator(Lane::Offsets));
            }
        }
        if committer.has_request(now) {
            cluster.try_send(now, Target::Coordinator(Lane::Offsets), |versions, _| {
                let identity = membership.identity();
                Some((
                    committer.poll_request(now, versions, identity.as_ref())?,
                    Tag::Commit,
                ))
            });
        }
    }

    pub(super) fn next_deadline(&self, now: Time) -> Option<Time> {
        now.next_of([
            self.membership.next_deadline(now),
            self.commits.next_deadline(now),
            self.liveness.next_deadline(now),
            self.handover
                .as_ref()
                .and_then(|handover| handover.next_deadline(now)),
        ])
    }

    pub(super) fn status(&self, cluster: &Cluster<Tag>) -> GroupStatus {
        GroupStatus {
            state: self.membership.state(),
            identity: self.membership.identity(),
            is_leader: self.membership.foreign_topics().is_some(),
            coordinator: cluster.coordinator().cloned(),
        }
    }

    /// Commits what is finished of `partitions`, and stops reading them.
    pub(super) fn give_up(&mut self, stage: &mut Stage<'_>, partitions: &BTreeSet<TopicPartition>) {
        self.commits
            .commit_automatically(&mut stage.assignment.reader.table, partitions);
        stage.assignment.remove(partitions, stage.outbox);
    }

    fn depart(&mut self, stage: &mut Stage<'_>, departure: Departure) {
        self.route_events(stage);
        let owned = self.membership.owned().clone();
        self.give_up(stage, &owned);
        self.membership.leave(stage.now, departure);
        self.route_events(stage);
    }

    fn handle_group_event(&mut self, stage: &mut Stage<'_>, event: GroupEvent) {
        match event {
            GroupEvent::Assigned(partitions) => {
                info!(?partitions, "assigned");
                stage.outbox.counters.rebalances += 1;
                stage.assignment.add(stage.now, &partitions, stage.cluster);
                stage.outbox.push(News::Assigned(partitions));
            }
            GroupEvent::Revoke(partitions) => self.start_handover(stage, partitions),
            GroupEvent::Lost(mut partitions) => {
                self.handover.take_if(|handover| {
                    handover.draining.retain(|it| !partitions.contains(it));
                    handover.committing.retain(|it| !partitions.contains(it));
                    handover.draining.is_empty() && handover.committing.is_empty()
                });
                self.forget_commits(&partitions);
                // After leaving, what is being read has been assigned by the application.
                partitions.retain(|it| {
                    self.wanted.is_some() && stage.assignment.reader.table.contains(it)
                });
                stage.assignment.remove(&partitions, stage.outbox);
                announce_loss(stage.outbox, partitions);
            }
            GroupEvent::NeedTopics => {
                stage.assignment.topics_changed = true;
                // A leader holds up the whole group. Anyone else is waiting for metadata to spread.
                if self.membership.foreign_topics().is_some() {
                    self.awaited_topics = stage.cluster.metadata.refresh_now();
                } else {
                    stage.cluster.metadata.refresh();
                }
            }
            GroupEvent::CoordinatorMoved => stage.cluster.coordinator_moved(),
            GroupEvent::HangUp => stage.cluster.hang_up(Lane::Group, None),
            GroupEvent::Error(error) => stage.outbox.alert(stage.now, error),
        }
    }

    fn handle_commit_event(&mut self, stage: &mut Stage<'_>, event: CommitEvent) {
        match event {
            CommitEvent::Finished { id, results } => {
                let table = &mut stage.assignment.reader.table;
                let failure = self
                    .commits
                    .finish(stage.now, id, results, table, stage.outbox);
                self.commit_failure = failure.or(self.commit_failure.take());
            }
            CommitEvent::Fenced { generation, code } => {
                self.membership.handle_fenced(stage.now, generation, code);
            }
            CommitEvent::UnknownPartition(partition) => {
                stage.cluster.metadata.refresh();
                if stage.cluster.metadata.leader(&partition).is_none() {
                    let topic = partition.topic.clone();
                    self.commits
                        .committer
                        .forget(&partition, &Error::UnknownTopic { topic });
                }
            }
            CommitEvent::CoordinatorMoved => stage.cluster.coordinator_moved(),
        }
    }

    fn start_handover(&mut self, stage: &mut Stage<'_>, partitions: BTreeSet<TopicPartition>) {
        info!(?partitions, "revoking");
        let handover = self
            .handover
            .get_or_insert_with(|| Handover::new(stage.now, &self.settings));
        // Those that we are leaving of our own accord are gone already.
        let table = &mut stage.assignment.reader.table;
        let (read, gone): (BTreeSet<_>, _) =
            partitions.into_iter().partition(|p| table.contains(p));
        handover.committing.extend(gone);
        if !read.is_empty() {
            read.iter()
                .for_each(|partition| table.start_revoking(partition));
            handover.drain(&read);
            self.last_guard.0 += 1;
            handover.guards.insert(self.last_guard);
            stage.outbox.push(News::Revoking(read, self.last_guard));
        }
    }

    /// Says whether anything happened.
    fn advance_handover(&mut self, stage: &mut Stage<'_>) -> bool {
        let Some(handover) = &mut self.handover else {
            return false;
        };
        let table = &stage.assignment.reader.table;
        if let Some(first) = handover.draining.first() {
            let given_up = !table.contains(first);
            if !given_up && !handover.is_drained(stage.now, |p| table.has_outstanding(p)) {
                return false;
            }
            let drained = std::mem::take(&mut handover.draining);
            handover.committing.extend(drained.iter().cloned());
            if !given_up {
                self.give_up(stage, &drained);
            }
            return true;
        }

        let committer = &self.commits.committer;
        let unsettled = handover
            .committing
            .iter()
            .any(|p| committer.is_committing(p));
        if unsettled && !handover.is_overdue(stage.now) {
            return false;
        }
        let released = std::mem::take(&mut handover.committing);
        self.handover = None;
        self.forget_commits(&released);
        self.membership.released(stage.now);
        true
    }

    pub(super) fn forget_commits<'a>(
        &mut self,
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
    ) {
        for partition in partitions {
            self.commits
                .committer
                .forget(partition, &Error::rebalanced(partition));
        }
    }
}

fn announce_loss(outbox: &mut Outbox, partitions: BTreeSet<TopicPartition>) {
    if !partitions.is_empty() {
        outbox.counters.losses += 1;
        outbox.push(News::Lost(partitions));
    }
}
