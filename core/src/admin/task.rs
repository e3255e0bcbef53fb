//! Running one call: routing, backoff and the deadline.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::messages::FindCoordinatorResponse;

use super::Tag;
use super::call::{Call, Recipient, Setback, Step, decode};
use crate::backoff::{Backoff, BackoffConfig};
use crate::client::{OpId, Value};
use crate::cluster::{self, Cluster, Lane, Metadata, Refresh, Target};
use crate::config::ClientConfig;
use crate::wire::{BrokerId, Reply};
use crate::{Address, Error, Result, Time};

pub(super) struct Task {
    op: OpId,
    call: Box<dyn Call>,
    /// The list of brokers that the call waits for.
    census: Option<Refresh>,
    timeout: Duration,
    /// Set when the driver next tells the time.
    deadline: Option<Time>,
    lines: BTreeMap<Recipient, Line>,
    retry: BackoffConfig,
    rng: Rng,
    /// Why the last attempt has to be repeated.
    setback: Option<String>,
}

/// The exchange with one recipient.
struct Line {
    in_flight: Option<Asking>,
    coordinator: Option<BrokerId>,
    backoff: Backoff,
}

enum Asking {
    ForTheCoordinator,
    ForTheCall,
}

impl Task {
    pub(super) fn new(
        op: OpId,
        call: Box<dyn Call>,
        census: Option<Refresh>,
        config: &ClientConfig,
        rng: Rng,
    ) -> Self {
        Self {
            op,
            call,
            census,
            timeout: config.api_timeout,
            deadline: None,
            lines: BTreeMap::new(),
            retry: config.retry,
            rng,
            setback: None,
        }
    }

    /// Sends what can be sent. It breaks when the call is over, with the cause if it is incomplete.
    pub(super) fn advance(
        &mut self,
        now: Time,
        cluster: &mut Cluster<Tag>,
    ) -> ControlFlow<Option<Error>> {
        let is_late = now >= *self.deadline.get_or_insert(now + self.timeout);
        let may_start = self.census.is_none_or(|it| cluster.metadata.has_seen(it));
        loop {
            let recipients = may_start.then(|| self.call.recipients(&cluster.metadata));
            if recipients.as_ref().is_some_and(Vec::is_empty) {
                return ControlFlow::Break(None);
            }
            if is_late {
                return ControlFlow::Break(Some(Error::Timeout {
                    operation: self.call.operation(),
                    cause: self.setback.take().or_else(|| cluster.trouble()),
                }));
            }
            let recipients = recipients.unwrap_or_default();
            self.lines
                .retain(|to, line| line.in_flight.is_some() || recipients.contains(to));
            let fails = |to| Some((self.send(now, &to, cluster).err()?, to));
            let Some((error, to)) = recipients.into_iter().find_map(fails) else {
                return ControlFlow::Continue(());
            };
            // Giving up on one recipient may make room for the next.
            if let Err(error) = self.call.give_up_on(&to, error) {
                return ControlFlow::Break(Some(error));
            }
        }
    }

    /// An error ends the call.
    pub(super) fn handle_reply(
        &mut self,
        now: Time,
        from: &Recipient,
        reply: Reply,
        metadata: &mut Metadata,
    ) -> Result<()> {
        let Some(line) = self.lines.get_mut(from) else {
            return Ok(());
        };
        let step = match (line.in_flight.take(), from) {
            (Some(Asking::ForTheCoordinator), Recipient::Coordinator(group)) => {
                read_coordinator(group, reply, metadata).map(|id| line.coordinator = Some(id))
            }
            _ => self.call.read(from, reply),
        };
        match step {
            Ok(()) => Ok(()),
            Err(Setback::Final(error)) => self.call.give_up_on(from, error),
            Err(Setback::Retry(reason)) => {
                if *from == Recipient::Controller {
                    metadata.refresh();
                }
                line.coordinator = None;
                line.backoff.fail(now);
                self.setback = Some(reason);
                Ok(())
            }
        }
    }

    pub(super) fn handle_failure(&mut self, broker: BrokerId, established: bool) {
        for line in self.lines.values_mut() {
            line.coordinator.take_if(|id| *id == broker);
        }
        if !established {
            self.call.handle_unreachable(broker);
        }
    }

    pub(super) fn is_decided(&self) -> bool {
        self.call.is_decided()
    }

    pub(super) fn next_deadline(&self, now: Time) -> Option<Time> {
        let retries = self.lines.values().map(|line| Some(line.backoff.until()));
        now.next_of(retries.chain([self.deadline]))
    }

    pub(super) fn finish(self, cause: Option<Error>) -> Result<Value> {
        self.call.finish(cause)
    }

    fn send(&mut self, now: Time, to: &Recipient, cluster: &mut Cluster<Tag>) -> Result<()> {
        let line = self.lines.entry(to.clone()).or_insert_with(|| Line {
            in_flight: None,
            coordinator: None,
            backoff: Backoff::new(self.retry, self.rng.u64(..)),
        });
        if line.in_flight.is_some() || !line.backoff.is_over(now) {
            return Ok(());
        }
        let metadata = &mut cluster.metadata;
        if (line
            .coordinator
            .take_if(|id| metadata.address(*id).is_none()))
        .is_some()
        {
            // It has left the cluster, and the next answer may well name it again.
            line.backoff.fail(now);
            return Ok(());
        }
        let broker = match to {
            Recipient::Any => None,
            Recipient::Broker(broker) => Some(*broker),
            Recipient::Coordinator(_) => line.coordinator,
            Recipient::Controller if metadata.controller().is_none() => {
                metadata.refresh();
                return Ok(());
            }
            Recipient::Controller => metadata.controller(),
        };
        let target = broker.map_or(Target::Any, |id| Target::Broker(id, Lane::Control));
        let mut outcome = Ok(());
        cluster.try_send(now, target, |versions, _| {
            let (request, asking) = match (to, broker) {
                (Recipient::Coordinator(group), None) => (
                    cluster::find_coordinator(group, versions),
                    Asking::ForTheCoordinator,
                ),
                _ => (self.call.request(to, versions), Asking::ForTheCall),
            };
            let request = request.map_err(|error| outcome = Err(error)).ok()?;
            line.in_flight = Some(asking);
            Some((request, (self.op, to.clone())))
        });
        outcome
    }
}

fn read_coordinator(group: &str, reply: Reply, metadata: &mut Metadata) -> Step<BrokerId> {
    let response: FindCoordinatorResponse = decode(reply)?;
    Setback::check(response.error_code, |error| {
        cluster::coordinator_refusal(group, error, &response)
    })?;
    let address = Address::from_wire(&response.host, response.port);
    let Some((broker, address)) = BrokerId::new(response.node_id.0).zip(address) else {
        return Err(Setback::Retry("the group has no coordinator".into()));
    };
    metadata.add_broker(broker, address);
    Ok(broker)
}
