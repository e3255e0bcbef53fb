//! Sending the batches that are due, under an identity, and routing the replies.

use std::time::Duration;

use super::accumulator::Accumulator;
use super::identity::Identity;
use super::request::{self, Flight};
use crate::backoff::Backoff;
use crate::cluster::{Cluster, Lane, Target};
use crate::wire::{BrokerId, Reply};
use crate::{ProducerConfig, Time};

/// Says whose request a reply answers.
pub(super) enum Tag {
    Identity,
    Produce(Flight),
}

pub(super) struct Dispatch {
    /// `None` without idempotence.
    pub(super) identity: Option<Identity>,
    request_timeout: Duration,
    /// What a request's batches may take.
    request_room: usize,
}

impl Dispatch {
    pub(super) fn new(config: &ProducerConfig, seed: u64) -> Self {
        let (client, settings) = (&config.client, &config.produce);
        let backoff = Backoff::new(client.retry, seed);
        let framing = request::framing(client.client_id.as_deref());
        Self {
            identity: settings.is_idempotent().then(|| Identity::new(backoff)),
            request_timeout: client.request_timeout,
            request_room: settings.full_request().saturating_sub(framing),
        }
    }

    /// Sends every request that can be sent. `in_a_hurry`, batches do not linger.
    pub(super) fn send_requests(
        &mut self,
        cluster: &mut Cluster<Tag>,
        accumulator: &mut Accumulator,
        in_a_hurry: bool,
    ) {
        self.request_identity(cluster, accumulator);
        let desk = &accumulator.desk;
        let (now, max_in_flight) = (desk.now, desk.settings.max_in_flight());
        let brokers: Vec<_> = desk.schedule.open_outlets(max_in_flight).collect();
        for (broker, _) in brokers {
            loop {
                let outlet = accumulator.desk.schedule.outlet(broker);
                let is_due = outlet.due_at().is_some_and(|at| in_a_hurry || now >= at);
                let has_identity = self.identity.as_ref().is_none_or(Identity::is_known);
                if !(is_due && has_identity && outlet.in_flight < max_in_flight) {
                    break cluster.prepare(now, target(broker));
                }
                if !self.send_batches(broker, cluster, accumulator) {
                    break;
                }
            }
        }
        // The last epoch may just have been used up.
        self.request_identity(cluster, accumulator);
    }

    pub(super) fn handle_reply(
        &mut self,
        now: Time,
        (tag, reply): (Tag, Reply),
        cluster: &mut Cluster<Tag>,
        accumulator: &mut Accumulator,
    ) {
        match (tag, &mut self.identity) {
            (Tag::Produce(flight), _) => {
                let target = target(flight.broker);
                let throttle = flight.land(reply, accumulator, &mut cluster.metadata);
                cluster.throttle(now, target, throttle);
            }
            (Tag::Identity, Some(identity)) => {
                if let Err(error) = identity.handle_reply(now, reply) {
                    accumulator.fail_unsent(&error, |_| true);
                }
            }
            (Tag::Identity, None) => {}
        }
    }

    fn request_identity(&mut self, cluster: &mut Cluster<Tag>, accumulator: &mut Accumulator) {
        let now = accumulator.desk.now;
        let is_due = |identity: &&mut Identity| identity.is_due(now) && !accumulator.is_empty();
        let Some(identity) = self.identity.as_mut().filter(is_due) else {
            return;
        };
        let mut outcome = Ok(());
        cluster.try_send(now, Target::Any, |versions, _| {
            let request = identity.request(versions).map_err(|e| outcome = Err(e));
            Some((request.ok()?, Tag::Identity))
        });
        outcome.unwrap_or_else(|error| accumulator.fail_unsent(&error, |_| true));
    }

    /// Says whether a request has left.
    fn send_batches(
        &mut self,
        broker: BrokerId,
        cluster: &mut Cluster<Tag>,
        accumulator: &mut Accumulator,
    ) -> bool {
        let mut outcome = Ok(false);
        cluster.try_send(accumulator.desk.now, target(broker), |versions, _| {
            let settings = &accumulator.desk.settings;
            let terms = (settings.acks, self.request_timeout);
            outcome = request::check_version(versions, settings).map(|()| false);
            outcome.as_ref().ok()?;
            let identity = self.identity.as_mut();
            let (flight, bodies) =
                Flight::gather(broker, self.request_room, accumulator, identity)?;
            outcome = Ok(true);
            let request = flight.request(bodies, versions, terms);
            Some((request, Tag::Produce(flight)))
        });
        outcome.unwrap_or_else(|error| {
            accumulator.fail_unsent(&error, |leader| leader == Some(broker));
            false
        })
    }
}

fn target(broker: BrokerId) -> Target {
    Target::Broker(broker, Lane::Produce)
}
