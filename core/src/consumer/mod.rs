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
mod start;
mod status;
mod subscription;

use std::collections::BTreeSet;
use std::time::Duration;

use self::assignment::Assignment;
pub(crate) use self::buffer::{Budget, Decode, Part, Ticket};
pub use self::closing::CloseOptions;
use self::closing::Closing;
pub use self::commits::Committed;
use self::coordination::{Coordination, Stage};
pub use self::event::{CaughtUp, Gap, GapCause};
pub(crate) use self::lookup::Question;
use self::lookup::{Asker, Authority, LookupEvent};
pub(crate) use self::outbox::{GuardId, News};
use self::outbox::{Outbox, REMINDER};
use self::queries::Queries;
pub(crate) use self::queries::{Answers, Query};
pub use self::start::Seek;
pub use self::status::{Counters, GroupStatus, PartitionStatus, Status, Waiting};
pub(crate) use self::subscription::Subscription;
use crate::client::{self, Client, OpId, Value, Work};
use crate::cluster::{Absences, Cluster, ClusterEvent, Interest, Lane, Need};
use crate::fetch::LaneId;
use crate::record::Decoded;
use crate::sasl::{Errand, Fetched};
use crate::wire::{Api, Reply};
use crate::{ConnId, ConsumerConfig, Error, Input, Output, Result, Time, TlsFault};

/// With fewer, planning afresh after each change costs too little to be worth a timer.
const MANY_PARTITIONS: usize = 100;

/// How long changes gather, for each partition: several times what planning takes.
const GATHERING_TIME: Duration = Duration::from_micros(1);

/// Says whose request a reply answers.
#[derive(Clone, Copy, Debug)]
enum Tag {
    Group,
    Commit,
    Fetch(LaneId),
    Lookup(Authority),
    Farewell,
}

/// Whether changes are waiting to be acted on together.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Gathering {
    No,
    /// The wait starts when the driver next tells the time.
    Asked,
    Started,
}

enum Life {
    Open,
    Closing(Closing),
    Closed,
}

pub(crate) struct Consumer {
    config: ConsumerConfig,
    life: Life,
    cluster: Cluster<Tag>,
    subscription: Subscription,
    absences: Absences,
    assignment: Assignment,
    /// `None` without a `group.id`.
    group: Option<Coordination>,
    queries: Queries,
    outbox: Outbox,
    /// Nothing is delivered while the application holds an `Assigned` event.
    assigned_guards: usize,
    /// The latest time that anyone has told. The application's calls come without one.
    now: Time,
    /// When [`Self::advance`] is next due, unless something happens first.
    due_at: Option<Time>,
    gathering: Gathering,
    remind_at: Option<Time>,
    needs_driver: bool,
}

impl Consumer {
    pub(crate) fn new(config: ConsumerConfig, seed: [u8; 32]) -> Self {
        let mut rng = client::rng(seed);
        let assignment = Assignment::new(&config, &mut rng);
        let pool = assignment.reader.budget().frame_pool();
        Self {
            life: Life::Open,
            cluster: Cluster::new(
                &config.client,
                config.group.id.as_deref(),
                pool,
                &mut rng,
                seed,
            ),
            subscription: Subscription::Nothing,
            absences: Absences::default(),
            assignment,
            group: Coordination::new(&config, &mut rng),
            queries: Queries::new(config.client.api_timeout),
            outbox: Outbox::default(),
            assigned_guards: 0,
            now: Time::ZERO,
            due_at: Some(Time::ZERO),
            gathering: Gathering::No,
            remind_at: None,
            needs_driver: false,
            config,
        }
    }

    pub(crate) fn finish_decoding(&mut self, (ticket, decoded): (Ticket, Decoded)) {
        self.assignment.reader.finish_job(ticket, decoded);
    }

    /// Threads may read the clock in one order and take the lock in another.
    fn set_time(&mut self, now: Time) {
        self.now = self.now.max(now);
        self.assignment.reader.set_time(self.now);
    }

    fn is_due(&self) -> bool {
        self.due_at.is_some_and(|at| self.now >= at) && !matches!(self.life, Life::Closed)
    }

    fn make_due(&mut self) {
        self.due_at = Some(Time::ZERO);
    }

    /// Runs `act` on the group, if there is one, with the rest of the consumer at hand.
    fn with_group<T>(
        &mut self,
        act: impl FnOnce(&mut Coordination, &mut Stage<'_>) -> T,
    ) -> Option<T> {
        let mut stage = Stage {
            now: self.now,
            cluster: &mut self.cluster,
            assignment: &mut self.assignment,
            outbox: &mut self.outbox,
        };
        self.group.as_mut().map(|group| act(group, &mut stage))
    }

    /// Acts on every timer that is due, and sends every request that can be sent.
    fn advance(&mut self) {
        let now = self.now;
        self.gathering = Gathering::No;
        self.cluster.handle_timeout(now);
        self.assignment.reader.table.handle_timeout();
        self.route_events();
        self.with_group(Coordination::handle_timeout);
        self.route_events();

        self.update_interest();
        if let Some(group) = &mut self.group {
            group.send_requests(now, &mut self.cluster);
        }
        let committer = self.group.as_ref().map(|group| &group.commits.committer);
        let is_committing = |partition: &_| committer.is_some_and(|c| c.is_committing(partition));
        self.assignment
            .send_requests(now, &mut self.cluster, is_committing);
        self.cluster.send_lookups(now);

        self.route_events();
        self.advance_queries();
        self.remind();
        let close_by = self.advance_close();
        self.due_at = now.next_of([
            self.cluster.next_deadline(now),
            self.assignment.next_deadline(now),
            self.group
                .as_ref()
                .and_then(|group| group.next_deadline(now)),
            self.queries.next_deadline(now),
            self.remind_at,
            close_by,
        ]);
        // Sending may itself have led to something that wants a request.
        if self.assignment.farewells.is_unsent() || self.assignment.topics_changed {
            self.make_due();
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
            } else if let Some(event) = self.cluster.poll_event(self.now) {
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
            .route_events(self.now, &mut self.cluster, &mut self.outbox)
    }

    fn handle_cluster_event(&mut self, event: ClusterEvent<Tag>) {
        match event {
            ClusterEvent::Reply(tag, reply) => self.handle_reply(tag, reply),
            ClusterEvent::MetadataUpdated => self.handle_metadata(),
            ClusterEvent::BrokerFailed { broker, .. } => {
                self.assignment
                    .reader
                    .fetcher
                    .handle_unreachable(self.now, broker);
            }
            ClusterEvent::Error(error) => {
                // Without a cluster, or a way into it, no question is going to be answered.
                let is_shut_out = matches!(error, Error::Tls { .. } | Error::Authentication { .. });
                if is_shut_out || matches!(error, Error::Unreachable { .. }) {
                    self.fail_queries(|_, _, _| Some(error.clone()));
                }
                let is_kept_from_group = matches!(
                    error,
                    Error::Refused {
                        api: Api::FindCoordinator,
                        ..
                    }
                );
                if is_kept_from_group {
                    self.fail_queries(|_, query, _| {
                        query.needs_coordinator().then(|| error.clone())
                    });
                }
                // A coordinator that is still known is not the broker that failed.
                if (is_shut_out || is_kept_from_group)
                    && self.cluster.coordinator().is_none()
                    && let Some(group) = &mut self.group
                {
                    group.commits.committer.abandon(&error);
                }
                self.outbox.alert(self.now, error);
            }
        }
    }

    fn handle_reply(&mut self, tag: Tag, reply: Reply) {
        let now = self.now;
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
                        self.now,
                        &key.partition,
                        asked,
                        found,
                        &self.cluster,
                    );
                }
            },
            LookupEvent::Refused(key, error) => match key.asker {
                Asker::Call(op) => self.fail_queries(|id, _, _| (id == op).then(|| error.clone())),
                Asker::Partition(_) => self.assignment.reader.table.report(&key.partition, error),
            },
            LookupEvent::StaleMetadata => self.cluster.metadata.refresh(),
            LookupEvent::CoordinatorMoved => self.cluster.coordinator_moved(),
            LookupEvent::Error(error) => self.outbox.alert(self.now, error),
        }
    }

    fn handle_metadata(&mut self) {
        self.assignment.handle_metadata(&mut self.cluster);
        self.update_membership();
        if let Some(group) = &mut self.group {
            group.handle_metadata(self.now, &self.cluster.metadata);
        }

        let read: BTreeSet<Need> = match &self.subscription {
            Subscription::Manual => self
                .assignment
                .reader
                .table
                .partitions()
                .map(Need::from)
                .collect(),
            other => other.named_topics().map(Need::from).collect(),
        };
        let needs = read.iter().cloned().chain(self.queries.needs()).collect();
        let absent = self
            .absences
            .check(self.now, &mut self.cluster.metadata, needs);
        let topics = self.cluster.metadata.topics();
        self.outbox.retract_errors(|error| match error {
            Error::Unreachable { setting, .. } => *setting == "bootstrap.servers",
            Error::Tls { fault, .. } => *fault == TlsFault::NotSpoken,
            Error::UnknownTopic { topic } => topics.contains_key(topic),
            _ => false,
        });
        if absent.is_empty() {
            return;
        }
        self.fail_queries(|_, query, _| {
            query
                .needs()
                .iter()
                .find_map(|need| absent.get(need).cloned())
        });
        for (need, error) in absent {
            if read.contains(&need) && !self.absences.was_seen(&need, &error) {
                self.outbox.alert(self.now, error);
            }
        }
    }

    fn update_membership(&mut self) {
        let exclude_internal = self.config.delivery.exclude_internal_topics;
        let wanted = self
            .subscription
            .wanted(&self.cluster.metadata, exclude_internal);
        if let Some((group, wanted)) = self.group.as_mut().zip(wanted) {
            group.join(self.now, wanted);
        }
    }

    fn update_interest(&mut self) {
        if !std::mem::take(&mut self.assignment.topics_changed) {
            return;
        }
        let assigned = self
            .assignment
            .reader
            .table
            .partitions()
            .map(|partition| &partition.topic);
        let mut topics: BTreeSet<_> = self
            .subscription
            .named_topics()
            .chain(assigned)
            .cloned()
            .collect();
        let all = self.subscription.needs_all_topics();
        self.assignment
            .starts
            .retain(|topic| all || topics.contains(topic));

        let foreign = self
            .group
            .as_ref()
            .and_then(|group| group.membership.foreign_topics());
        topics.extend(foreign.into_iter().flatten().cloned());
        topics.extend(self.queries.needs().map(|need| need.topic));
        self.cluster.metadata.set_interest(Interest { topics, all });
    }

    fn fail_queries(&mut self, cause: impl Fn(OpId, &Query, Option<Time>) -> Option<Error>) {
        self.queries
            .fail(&mut self.assignment.lookups, &mut self.outbox, cause);
    }

    fn advance_queries(&mut self) {
        if self.queries.is_empty() {
            return;
        }
        let (now, cause) = (self.now, self.cluster.trouble());
        self.queries.advance(
            now,
            &self.assignment.reader.table,
            &self.cluster.metadata,
            &mut self.outbox,
        );
        self.fail_queries(|_, _, deadline| {
            deadline.filter(|&at| now >= at).map(|_| Error::Timeout {
                operation: "the lookup",
                cause: cause.clone(),
            })
        });
    }

    /// Repeats the errors of stopped partitions, which would otherwise look merely idle.
    fn remind(&mut self) {
        if self.remind_at.is_some_and(|at| self.now < at) {
            return;
        }
        for error in self.assignment.reader.table.stoppages() {
            self.outbox.alert(self.now, error.clone());
        }
        self.remind_at = Some(self.now + REMINDER);
    }

    /// Returns when closing gives up, while it is under way.
    fn advance_close(&mut self) -> Option<Time> {
        let Life::Closing(closing) = &mut self.life else {
            return None;
        };
        let (op, deadline) = (
            closing.op,
            closing.deadline(self.now, self.cluster.down_since()),
        );
        let finished = self.group.as_ref().is_none_or(Coordination::is_finished);
        if !(finished && self.assignment.farewells.is_done()) && self.now < deadline {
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
        self.fail_queries(|_, _, _| Some(Error::Closed));
        self.with_group(|group, stage| {
            group.commits.committer.abandon(cause);
            group.route_events(stage);
        });
        self.cluster.shut_down();
    }
}

impl Client for Consumer {
    fn handle(&mut self, now: Time, input: Input) {
        if !matches!(self.life, Life::Closed) {
            self.set_time(now);
            self.cluster.handle(self.now, input);
            self.route_events();
            self.make_due();
        }
    }

    fn poll(&mut self, now: Time) -> Output {
        self.set_time(now);
        if self.gathering == Gathering::Asked {
            self.gathering = Gathering::Started;
            let until = self.now + GATHERING_TIME * self.assignment.reader.table.len() as u32;
            self.due_at = Some(self.due_at.map_or(until, |at| at.min(until)));
        }
        while self.is_due() {
            self.advance();
        }
        self.needs_driver = false;
        self.cluster.poll_output().unwrap_or(match self.life {
            Life::Closed => Output::Done,
            _ => Output::Sleep { until: self.due_at },
        })
    }

    fn take_finished(&mut self) -> Option<(OpId, Result<Value>)> {
        self.outbox.finished.pop_front()
    }

    fn report(&mut self, error: Error) {
        self.outbox.alert(self.now, error);
    }

    fn trouble(&self) -> Option<String> {
        self.cluster.trouble()
    }

    fn take_needs_driver(&mut self) -> bool {
        if self.route_data_events() | self.assignment.reader.take_needs_driver() {
            self.wake_driver();
        } else if self.assignment.reader.has_stale_plan() {
            self.wake_driver_soon();
        }
        std::mem::take(&mut self.needs_driver)
    }

    fn has_news(&self) -> bool {
        self.outbox.has_news()
            || self.assigned_guards == 0 && self.assignment.reader.table.is_deliverable()
            || self
                .group
                .as_ref()
                .is_some_and(|group| group.liveness.is_nudging())
            || !matches!(self.life, Life::Open)
    }

    fn abandon(&mut self) {
        self.end(&Error::Closed);
    }

    fn take_errand(&mut self) -> Option<Errand> {
        self.cluster.take_errand(self.now)
    }

    fn finish_errand(&mut self, fetched: Fetched) {
        self.cluster.finish_errand(fetched);
        self.wake_driver();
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
