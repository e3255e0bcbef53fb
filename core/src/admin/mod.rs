//! The admin client as a plain value: calls that run side by side, each to its own deadline.

mod call;
mod change;
mod describe;
mod groups;
mod offsets;
mod results;
mod settle;
mod task;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use tracing::warn;

pub(crate) use self::call::Call;
use self::call::Recipient;
pub use self::change::NewTopic;
pub(crate) use self::change::{Change, ChangeTopics};
pub(crate) use self::describe::DescribeTopics;
pub use self::describe::{PartitionDescription, TopicDescription};
pub(crate) use self::groups::{DescribeGroups, ListGroups};
pub use self::groups::{GroupDescription, GroupListing, MemberDescription};
pub(crate) use self::offsets::{ReadOffsets, SetOffsets};
pub use self::results::Results;
use self::task::Task;
use crate::client::{self, Client, OpId, Value};
use crate::cluster::{Cluster, ClusterEvent};
use crate::config::ClientConfig;
use crate::sasl::{Errand, Fetched};
use crate::{AdminConfig, Error, Input, Output, Pool, Result, Time};

/// How long closing waits for the calls that are under way.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// Says whose request a reply answers.
type Tag = (OpId, Recipient);

enum Life {
    Open,
    /// The deadline is set when the driver next tells the time.
    Closing(OpId, Option<Time>),
    Closed,
}

pub(crate) struct Admin {
    config: ClientConfig,
    life: Life,
    cluster: Cluster<Tag>,
    tasks: BTreeMap<OpId, Task>,
    finished: VecDeque<(OpId, Result<Value>)>,
    /// The first failure that nobody watched, for `close` to return.
    unwatched: Option<Error>,
    /// What `close` returns otherwise, if it had to end calls.
    cut_short: Option<Error>,
    rng: Rng,
    now: Time,
    /// When [`Self::advance`] is next due, unless something happens first.
    due_at: Option<Time>,
    needs_driver: bool,
}

impl Admin {
    pub(crate) fn new(config: AdminConfig, seed: [u8; 32]) -> Self {
        let mut rng = client::rng(seed);
        Self {
            cluster: Cluster::new(&config.client, None, Pool::new(0), &mut rng, seed),
            config: config.client,
            life: Life::Open,
            tasks: BTreeMap::new(),
            finished: VecDeque::new(),
            unwatched: None,
            cut_short: None,
            rng,
            now: Time::ZERO,
            due_at: None,
            needs_driver: false,
        }
    }

    pub(crate) fn start(&mut self, op: OpId, call: Box<dyn Call>) -> Result<()> {
        self.check_open()?;
        let metadata = &mut self.cluster.metadata;
        let census = call.needs_every_broker().then(|| metadata.refresh_now());
        let task = Task::new(op, call, census, &self.config, self.rng.fork());
        self.tasks.insert(op, task);
        self.wake_driver();
        Ok(())
    }

    pub(crate) fn close(&mut self, op: OpId) -> Result<()> {
        self.check_open()?;
        self.life = Life::Closing(op, None);
        self.wake_driver();
        Ok(())
    }

    /// How long the controller may work on a change: not so long that we give up on its connection.
    pub(crate) fn controller_timeout(&self) -> Duration {
        self.config.request_timeout / 2
    }

    fn check_open(&self) -> Result<()> {
        match self.life {
            Life::Open => Ok(()),
            _ => Err(Error::Closed),
        }
    }

    fn wake_driver(&mut self) {
        self.due_at = Some(Time::ZERO);
        self.needs_driver = true;
    }

    fn advance(&mut self) {
        let now = self.now;
        self.cluster.handle_timeout(now);
        self.route_events();
        loop {
            let cluster = &mut self.cluster;
            let mut ended = Vec::new();
            for (&op, task) in &mut self.tasks {
                ended.extend(task.advance(now, cluster).break_value().map(|c| (op, c)));
            }
            ended
                .into_iter()
                .for_each(|(op, cause)| self.end(op, cause));
            // A client with nothing to do sends nothing.
            if !self.tasks.is_empty() {
                self.cluster.send_lookups(now);
            }
            if !self.route_events() {
                break;
            }
        }
        let close_by = self.close_by();
        let tasks = self.tasks.values().map(|task| task.next_deadline(now));
        self.due_at = now.next_of(tasks.chain([self.cluster.next_deadline(now), close_by]));
        if close_by.is_some_and(|at| now >= at || self.tasks.is_empty()) {
            self.finish_closing();
        }
    }

    /// Says whether there were any.
    fn route_events(&mut self) -> bool {
        let mut any = false;
        while let Some(event) = self.cluster.poll_event(self.now) {
            any = true;
            match event {
                ClusterEvent::Reply((op, from), reply) => {
                    let metadata = &mut self.cluster.metadata;
                    if let Some(task) = self.tasks.get_mut(&op)
                        && let Err(error) = task.handle_reply(self.now, &from, reply, metadata)
                    {
                        self.end(op, Some(error));
                    }
                }
                ClusterEvent::BrokerFailed {
                    broker,
                    established,
                } => {
                    (self.tasks.values_mut())
                        .for_each(|task| task.handle_failure(broker, established));
                }
                // Each of these needs a person, who should not have to wait for a deadline.
                ClusterEvent::Error(error) => self.end_where(&error, |task| !task.is_decided()),
                ClusterEvent::MetadataUpdated => {}
            }
        }
        any
    }

    /// When closing gives up, while it is under way.
    fn close_by(&mut self) -> Option<Time> {
        match &mut self.life {
            Life::Closing(_, deadline) => Some(*deadline.get_or_insert(self.now + CLOSE_TIMEOUT)),
            _ => None,
        }
    }

    fn finish_closing(&mut self) {
        let Life::Closing(op, _) = self.life else {
            return;
        };
        self.cut_short = (!self.tasks.is_empty()).then(|| Error::Timeout {
            operation: "closing",
            cause: self.cluster.trouble(),
        });
        self.abandon();
        // Its failure is told by `take_reported`, once the handle has seen the last results.
        self.finished.push_back((op, Ok(Box::new(()))));
    }

    fn end(&mut self, op: OpId, cause: Option<Error>) {
        let result = self.tasks.remove(&op).map(|task| (op, task.finish(cause)));
        self.finished.extend(result);
    }

    fn end_where(&mut self, cause: &Error, is_struck: impl Fn(&Task) -> bool) {
        let struck = self.tasks.extract_if(.., |_, task| is_struck(task));
        let results = struck.map(|(op, task)| (op, task.finish(Some(cause.clone()))));
        self.finished.extend(results);
    }
}

impl Client for Admin {
    fn handle(&mut self, now: Time, input: Input) {
        if !matches!(self.life, Life::Closed) {
            self.now = self.now.max(now);
            self.cluster.handle(self.now, input);
            self.due_at = Some(Time::ZERO);
        }
    }

    fn poll(&mut self, now: Time) -> Output {
        self.now = self.now.max(now);
        self.needs_driver = false;
        if !matches!(self.life, Life::Closed) && self.due_at.is_some_and(|at| self.now >= at) {
            self.advance();
        }
        self.cluster.poll_output().unwrap_or(match self.life {
            Life::Closed => Output::Done,
            _ => Output::Sleep { until: self.due_at },
        })
    }

    fn take_finished(&mut self) -> Option<(OpId, Result<Value>)> {
        self.finished.pop_front()
    }

    fn report(&mut self, error: Error) {
        if error != Error::Closed {
            warn!(%error, "a call that nobody waits for has failed");
            self.unwatched.get_or_insert(error);
        }
    }

    fn take_reported(&mut self) -> Result<()> {
        let failure = self.unwatched.take().or(self.cut_short.take());
        failure.map_or(Ok(()), Err)
    }

    fn trouble(&self) -> Option<String> {
        self.cluster.trouble()
    }

    fn take_needs_driver(&mut self) -> bool {
        std::mem::take(&mut self.needs_driver)
    }

    fn abandon(&mut self) {
        self.life = Life::Closed;
        self.end_where(&Error::Closed, |_| true);
        self.cluster.shut_down();
    }

    fn take_errand(&mut self) -> Option<Errand> {
        self.cluster.take_errand(self.now)
    }

    fn finish_errand(&mut self, fetched: Fetched) {
        self.cluster.finish_errand(fetched);
        self.wake_driver();
    }
}
