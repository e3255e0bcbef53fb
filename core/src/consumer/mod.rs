//! The whole consumer as a plain value. It owns no protocol: it routes between those who do.

mod assignment;
mod buffer;
mod calls;
mod closing;
mod commits;
mod coordination;
mod event;
mod farewell;
mod handover;
mod liveness;
mod lookup;
mod outbox;
mod queries;
mod schedule;
mod start;
mod status;
mod subscription;
mod topics;

use self::assignment::Assignment;
pub(crate) use self::buffer::{Budget, Decode, Part, Ticket};
pub use self::closing::CloseOptions;
use self::closing::Life;
pub use self::commits::Committed;
use self::coordination::{Coordination, Stage};
pub use self::event::{CaughtUp, Gap, GapCause};
pub(crate) use self::lookup::Question;
use self::lookup::{Asker, Authority, LookupEvent};
use self::outbox::Outbox;
pub(crate) use self::outbox::{GuardId, News};
use self::queries::Queries;
pub(crate) use self::queries::{Answers, Query};
use self::schedule::Schedule;
pub use self::start::Seek;
pub use self::status::{Counters, GroupStatus, PartitionStatus, Status, Waiting};
pub(crate) use self::subscription::Subscription;
use self::topics::Topics;
use crate::client::{self, Client, OpId, Value, Work};
use crate::cluster::{Cluster, ClusterEvent, Lane};
use crate::fetch::LaneId;
use crate::record::Decoded;
use crate::sasl::{Errand, Fetched};
use crate::wire::{Api, Reply};
use crate::{ConnId, ConsumerConfig, Error, Input, Output, Result, Time};

/// Says whose request a reply answers.
#[derive(Clone, Copy, Debug)]
enum Tag {
    Group,
    Commit,
    Fetch(LaneId),
    Lookup(Authority),
    Farewell,
}

pub(crate) struct Consumer {
    life: Life,
    schedule: Schedule,
    cluster: Cluster<Tag>,
    topics: Topics,
    assignment: Assignment,
    /// `None` without a `group.id`.
    group: Option<Coordination>,
    queries: Queries,
    outbox: Outbox,
}

impl Consumer {
    pub(crate) fn new(config: ConsumerConfig, seed: [u8; 32]) -> Self {
        let mut rng = client::rng(seed);
        let assignment = Assignment::new(&config, &mut rng);
        let pool = assignment.reader.budget().frame_pool();
        let group_id = config.group.id.as_deref();
        Self {
            life: Life::Open,
            schedule: Schedule::new(),
            cluster: Cluster::new(&config.client, group_id, pool, &mut rng, seed),
            topics: Topics::new(&config),
            assignment,
            group: Coordination::new(&config, &mut rng),
            queries: Queries::new(config.client.api_timeout),
            outbox: Outbox::default(),
        }
    }

    pub(crate) fn finish_decoding(&mut self, (ticket, decoded): (Ticket, Decoded)) {
        self.assignment.reader.finish_job(ticket, decoded);
    }

    /// Threads may read the clock in one order and take the lock in another.
    fn set_time(&mut self, now: Time) {
        self.schedule.now = self.schedule.now.max(now);
        self.assignment.reader.set_time(self.schedule.now);
    }

    fn is_due(&self) -> bool {
        self.schedule.is_due() && !self.life.is_closed()
    }

    fn wake_driver_soon(&mut self) {
        let partitions = self.assignment.reader.table.len();
        self.schedule.wake_driver_soon(partitions);
    }

    fn has_records(&self) -> bool {
        !self.outbox.is_guarded() && self.assignment.reader.table.is_deliverable()
    }

    /// Runs `act` on the group, if there is one, with the rest of the consumer at hand.
    fn with_group<T>(
        &mut self,
        act: impl FnOnce(&mut Coordination, &mut Stage<'_>) -> T,
    ) -> Option<T> {
        let mut stage = Stage {
            now: self.schedule.now,
            cluster: &mut self.cluster,
            assignment: &mut self.assignment,
            outbox: &mut self.outbox,
        };
        self.group.as_mut().map(|group| act(group, &mut stage))
    }

    /// Acts on every timer that is due, and sends every request that can be sent.
    fn advance(&mut self) {
        let now = self.schedule.begin_round();
        self.cluster.handle_timeout(now);
        self.assignment.reader.table.handle_timeout();
        self.route_events();
        self.with_group(Coordination::handle_timeout);
        self.route_events();

        if std::mem::take(&mut self.assignment.topics_changed) {
            let group = self.group.as_ref();
            let interest = (self.topics).interest(&mut self.assignment, group, &self.queries);
            self.cluster.metadata.set_interest(interest);
        }
        if let Some(group) = &mut self.group {
            group.send_requests(now, &mut self.cluster);
        }
        let committer = self.group.as_ref().map(|group| &group.commits.committer);
        let is_committing = |partition: &_| committer.is_some_and(|c| c.is_committing(partition));
        self.assignment
            .send_requests(now, &mut self.cluster, is_committing);
        self.cluster.send_lookups(now);

        self.route_events();
        (self.queries).advance(now, &self.cluster, &mut self.assignment, &mut self.outbox);
        let remind_at = (self.outbox).remind(now, self.assignment.reader.table.stoppages());
        let close_by = self.advance_close();
        self.schedule.due_at = now.next_of([
            self.cluster.next_deadline(now),
            self.assignment.next_deadline(now),
            self.group
                .as_ref()
                .and_then(|group| group.next_deadline(now)),
            self.queries.next_deadline(now),
            Some(remind_at),
            close_by,
        ]);
        // Sending may itself have led to something that wants a request.
        if self.assignment.farewells.is_unsent() || self.assignment.topics_changed {
            self.schedule.make_due();
        }
    }

    fn route_events(&mut self) {
        loop {
            self.route_data_events();
            let recreated = std::mem::take(&mut self.assignment.recreated);
            self.with_group(|group, stage| {
                group.forget_commits(&recreated);
                group.route_events(stage);
            });
            if let Some(event) = self.assignment.lookups.poll_event() {
                self.handle_lookup_event(event);
            } else if let Some(event) = self.cluster.poll_event(self.schedule.now) {
                self.handle_cluster_event(event);
            } else {
                self.route_data_events();
                let started = std::mem::take(&mut self.assignment.starts.just_resolved);
                if let Some(group) = &mut self.group {
                    (group.commits)
                        .commit_automatically(&mut self.assignment.reader.table, &started);
                }
                return;
            }
        }
    }

    fn route_data_events(&mut self) -> bool {
        self.assignment
            .route_events(self.schedule.now, &mut self.cluster, &mut self.outbox)
    }

    fn handle_cluster_event(&mut self, event: ClusterEvent<Tag>) {
        match event {
            ClusterEvent::Reply(tag, reply) => self.handle_reply(tag, reply),
            ClusterEvent::MetadataUpdated => self.handle_metadata(),
            ClusterEvent::BrokerFailed { broker, .. } => {
                self.assignment
                    .reader
                    .fetcher
                    .handle_unreachable(self.schedule.now, broker);
            }
            ClusterEvent::Error(error) => self.handle_cluster_error(error),
        }
    }

    fn handle_cluster_error(&mut self, error: Error) {
        let is_shut_out = matches!(error, Error::Tls { .. } | Error::Authentication { .. });
        let is_kept_from_group =
            matches!(error, Error::Refused { api, .. } if api == Api::FindCoordinator);
        // Without a cluster, or a way into it, no question is going to be answered.
        let is_hopeless = is_shut_out || matches!(error, Error::Unreachable { .. });
        self.fail_queries(&error, |_, query| {
            is_hopeless || is_kept_from_group && query.needs_coordinator()
        });
        // A coordinator that is still known is not the broker that failed.
        if (is_shut_out || is_kept_from_group)
            && self.cluster.coordinator().is_none()
            && let Some(group) = &mut self.group
        {
            group.commits.committer.abandon(&error);
        }
        self.outbox.alert(self.schedule.now, error);
    }

    fn handle_reply(&mut self, tag: Tag, reply: Reply) {
        let now = self.schedule.now;
        match (tag, &mut self.group) {
            (Tag::Group, Some(group)) => group.membership.handle_reply(now, reply),
            (Tag::Commit, Some(group)) => group.commits.committer.handle_reply(now, reply),
            (Tag::Group | Tag::Commit, None) => {}
            (Tag::Fetch(lane), _) => self
                .assignment
                .reader
                .fetcher
                .handle_reply(now, lane, reply),
            (Tag::Lookup(authority), _) => {
                self.assignment.lookups.handle_reply(now, authority, reply)
            }
            (Tag::Farewell, _) => self.assignment.farewells.handle_reply(),
        }
    }

    fn handle_lookup_event(&mut self, event: LookupEvent) {
        match event {
            LookupEvent::Answer(key, found) => match key.asker {
                Asker::Call(op) => {
                    let (topic, metadata) = (&key.partition.topic, &self.cluster.metadata);
                    let found = found.filter(|found| !found.is_obsolete(topic, metadata));
                    self.queries.handle_answer(op, key, found);
                }
                Asker::Partition(purpose) => {
                    let asked = (purpose, key.question);
                    self.assignment.handle_answer(
                        self.schedule.now,
                        &key.partition,
                        asked,
                        found,
                        &self.cluster,
                    );
                }
            },
            LookupEvent::Refused(key, error) => match key.asker {
                Asker::Call(op) => self.fail_queries(&error, |id, _| id == op),
                Asker::Partition(_) => self.assignment.reader.table.report(&key.partition, error),
            },
            LookupEvent::StaleMetadata => self.cluster.metadata.refresh(),
            LookupEvent::CoordinatorMoved => self.cluster.coordinator_moved(),
            LookupEvent::Error(error) => self.outbox.alert(self.schedule.now, error),
        }
    }

    fn handle_metadata(&mut self) {
        self.assignment.handle_metadata(&mut self.cluster);
        self.update_membership();
        if let Some(group) = &mut self.group {
            group.handle_metadata(self.schedule.now, &self.cluster.metadata);
        }
        let now = self.schedule.now;
        let (metadata, outbox) = (&mut self.cluster.metadata, &mut self.outbox);
        outbox.retract_disproved(metadata);
        (self.topics).report_absent(
            now,
            metadata,
            &mut self.assignment,
            &mut self.queries,
            outbox,
        );
    }

    fn update_membership(&mut self) {
        let wanted = self.topics.wanted(&self.cluster.metadata);
        if let Some((group, wanted)) = self.group.as_mut().zip(wanted) {
            group.join(self.schedule.now, wanted);
        }
    }

    fn fail_queries(&mut self, error: &Error, is_hit: impl Fn(OpId, &Query) -> bool) {
        let cause = |op, query: &Query| is_hit(op, query).then(|| error.clone());
        (self.queries).fail(&mut self.assignment.lookups, &mut self.outbox, cause);
    }

    /// Returns when closing gives up, while it is under way.
    fn advance_close(&mut self) -> Option<Time> {
        let Life::Closing(closing) = &mut self.life else {
            return None;
        };
        let (op, deadline) = (
            closing.op,
            closing.deadline(self.schedule.now, self.cluster.down_since()),
        );
        let finished = self.group.as_ref().is_none_or(Coordination::is_finished);
        if !(finished && self.assignment.farewells.is_done()) && self.schedule.now < deadline {
            return Some(deadline);
        }
        self.end(&Error::Timeout {
            operation: "closing",
            cause: self.cluster.trouble(),
        });
        let failure = self
            .group
            .as_mut()
            .and_then(|group| group.commit_failure.take());
        self.outbox.finish(op, failure.map_or(Ok(()), Err));
        None
    }

    fn end(&mut self, cause: &Error) {
        self.life = Life::Closed;
        self.fail_queries(&Error::Closed, |_, _| true);
        self.with_group(|group, stage| {
            group.commits.committer.abandon(cause);
            group.route_events(stage);
        });
        self.cluster.shut_down();
    }
}

impl Client for Consumer {
    fn handle(&mut self, now: Time, input: Input) {
        if !self.life.is_closed() {
            self.set_time(now);
            self.cluster.handle(self.schedule.now, input);
            self.route_events();
            self.schedule.make_due();
        }
    }

    fn poll(&mut self, now: Time) -> Output {
        self.set_time(now);
        self.schedule.start_gathering();
        while self.is_due() {
            self.advance();
        }
        self.schedule.needs_driver = false;
        self.cluster.poll_output().unwrap_or(match self.life {
            Life::Closed => Output::Done,
            _ => Output::Sleep {
                until: self.schedule.due_at,
            },
        })
    }

    fn take_finished(&mut self) -> Option<(OpId, Result<Value>)> {
        self.outbox.finished.pop_front()
    }

    fn report(&mut self, error: Error) {
        self.outbox.alert(self.schedule.now, error);
    }

    fn trouble(&self) -> Option<String> {
        self.cluster.trouble()
    }

    fn take_needs_driver(&mut self) -> bool {
        if self.route_data_events() | self.assignment.reader.take_needs_driver() {
            self.schedule.wake_driver();
        } else if self.assignment.reader.has_stale_plan() {
            self.wake_driver_soon();
        }
        std::mem::take(&mut self.schedule.needs_driver)
    }

    fn has_news(&self) -> bool {
        self.outbox.has_news()
            || self.has_records()
            || self
                .group
                .as_ref()
                .is_some_and(|group| group.liveness.is_nudging())
            || self.life.check_open().is_err()
    }

    fn abandon(&mut self) {
        self.end(&Error::Closed);
    }

    fn take_errand(&mut self) -> Option<Errand> {
        self.cluster.take_errand(self.schedule.now)
    }

    fn finish_errand(&mut self, fetched: Fetched) {
        self.cluster.finish_errand(fetched);
        self.schedule.wake_driver();
    }

    fn has_job(&mut self) -> bool {
        self.assignment.reader.has_job()
    }

    fn take_job(&mut self, read_by: Option<ConnId>) -> Option<Box<dyn Work>> {
        let lane = match read_by.map(|conn| self.cluster.locate(conn)) {
            None => None,
            Some(Some((broker, Lane::Fetch(index)))) => Some(LaneId::new(broker, index)),
            Some(_) => return None,
        };
        Some(Box::new(self.assignment.reader.take_job(lane)?))
    }

    fn finish_job(&mut self, outcome: Value) {
        self.finish_decoding(client::downcast(outcome));
    }
}
