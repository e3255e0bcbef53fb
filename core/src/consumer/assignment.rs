//! The partitions that are being read: routes between finding their positions and reading them.

use std::collections::BTreeSet;

use fastrand::Rng;
use tracing::warn;

use super::Tag;
use super::buffer::{self, Reader, ReaderEvent};
use super::farewell::Farewells;
use super::lookup::{Authority, Found, Lookups, Purpose, Question};
use super::outbox::{News, Outbox};
use super::start::{Scene, Seek, Starts};
use crate::cluster::{Cluster, Lane, Target};
use crate::fetch::{FetchEvent, Outcome};
use crate::{ConsumerConfig, Time, TopicPartition};

pub(super) struct Assignment {
    pub(super) reader: Reader,
    pub(super) lookups: Lookups,
    pub(super) starts: Starts,
    pub(super) farewells: Farewells,
    /// The topics that metadata should cover may have changed.
    pub(super) topics_changed: bool,
    /// Partitions whose topic has been replaced, and whose waiting commits are now meaningless.
    pub(super) recreated: Vec<TopicPartition>,
}

impl Assignment {
    pub(super) fn new(config: &ConsumerConfig, rng: &mut Rng) -> Self {
        Self {
            reader: Reader::new(config, rng.fork()),
            lookups: Lookups::new(config, rng.fork()),
            starts: Starts::new(config),
            farewells: Farewells::default(),
            topics_changed: false,
            recreated: Vec::new(),
        }
    }

    pub(super) fn add(
        &mut self,
        now: Time,
        partitions: &BTreeSet<TopicPartition>,
        cluster: &mut Cluster<Tag>,
    ) {
        self.topics_changed = true;
        for partition in partitions {
            self.reader.add(partition, &cluster.metadata);
            if cluster
                .metadata
                .leader(partition)
                .is_none_or(|leader| leader.broker.is_none())
            {
                cluster.metadata.refresh();
            }
            let (starts, mut scene) = self.scene(now, cluster);
            starts.assigned(&mut scene, partition);
        }
    }

    pub(super) fn remove(&mut self, partitions: &BTreeSet<TopicPartition>, outbox: &mut Outbox) {
        self.topics_changed = true;
        for partition in partitions {
            self.reader.remove(partition);
            self.lookups.cancel_for(partition);
        }
        outbox.retract(partitions);
    }

    pub(super) fn seek(
        &mut self,
        now: Time,
        partition: &TopicPartition,
        to: Seek,
        cluster: &Cluster<Tag>,
    ) {
        let (starts, mut scene) = self.scene(now, cluster);
        starts.seek(&mut scene, partition, to);
    }

    pub(super) fn handle_answer(
        &mut self,
        now: Time,
        partition: &TopicPartition,
        (purpose, question): (Purpose, Question),
        found: Option<Found>,
        cluster: &Cluster<Tag>,
    ) {
        let (starts, mut scene) = self.scene(now, cluster);
        match found {
            Some(old) if old.is_obsolete(&partition.topic, &cluster.metadata) => {
                starts.recreated(&mut scene, partition, Some(old.position));
            }
            _ => starts.handle_answer(&mut scene, partition, purpose, question, found),
        }
    }

    pub(super) fn handle_metadata(&mut self, cluster: &mut Cluster<Tag>) {
        self.starts.handle_metadata(&cluster.metadata);
        if !self.reader.handle_metadata(&cluster.metadata) {
            cluster.metadata.refresh();
        }
    }

    /// Acts on everything that the fetcher and the reader have to say. Says whether that has made
    /// work for the driver.
    pub(super) fn route_events(
        &mut self,
        now: Time,
        cluster: &mut Cluster<Tag>,
        outbox: &mut Outbox,
    ) -> bool {
        while let Some(event) = self.reader.fetcher.poll_event() {
            self.handle_fetch_event(now, event, cluster, outbox);
        }
        let mut made_work = false;
        while let Some(event) = self.reader.table.poll_event() {
            made_work |= !matches!(event, ReaderEvent::CaughtUp(_));
            let (starts, mut scene) = self.scene(now, cluster);
            match event {
                ReaderEvent::CaughtUp(caught_up) => outbox.push(News::CaughtUp(caught_up)),
                ReaderEvent::Gap(gap) => {
                    warn!("{gap}");
                    outbox.counters.gaps += 1;
                    outbox.push(News::Gap(gap));
                }
                ReaderEvent::OutOfRange(partition, at) => {
                    starts.out_of_range(&mut scene, &partition, at)
                }
                ReaderEvent::Truncated(partition, at, end) => {
                    starts.truncated(&mut scene, &partition, at, end)
                }
                ReaderEvent::Recreated(partition, at) => {
                    starts.recreated(&mut scene, &partition, at);
                    outbox.retract([&partition]);
                    self.recreated.push(partition);
                }
                ReaderEvent::Error(error) => outbox.alert(now, error),
            }
        }
        made_work
    }

    pub(super) fn send_requests(
        &mut self,
        now: Time,
        cluster: &mut Cluster<Tag>,
        is_committing: impl Fn(&TopicPartition) -> bool,
    ) {
        self.send_fetches(now, cluster);
        if self.reader.sweep() {
            self.send_fetches(now, cluster);
        }
        for (authority, keys) in self.lookups.due(now, &mut cluster.metadata, is_committing) {
            let target = match authority {
                Authority::Coordinator => Target::Coordinator(Lane::Offsets),
                Authority::Leader(broker) => Target::Broker(broker, Lane::Control),
            };
            cluster.try_send(now, target, |versions, metadata| {
                let request = self
                    .lookups
                    .request(now, authority, keys, versions, metadata)?;
                Some((request, Tag::Lookup(authority)))
            });
        }
        self.farewells.send(now, cluster);
    }

    pub(super) fn next_deadline(&self, now: Time) -> Option<Time> {
        now.next_of([
            self.reader.next_deadline(),
            self.lookups.next_deadline(now),
            self.farewells.next_deadline(now),
        ])
    }

    fn send_fetches(&mut self, now: Time, cluster: &mut Cluster<Tag>) {
        let mut lanes = self.reader.due_lanes();
        let unknown = lanes
            .iter()
            .map(|lane| lane.broker())
            .filter(|&broker| cluster.metadata.address(broker).is_none());
        let unknown: Vec<_> = unknown.collect();
        if !unknown.is_empty() {
            cluster.metadata.refresh();
            unknown
                .into_iter()
                .for_each(|broker| self.reader.fetcher.handle_unreachable(now, broker));
            // Only a plan that is up to date knows its next deadline.
            lanes = self.reader.due_lanes();
        }
        for lane in lanes {
            if let Some(round_trip) = cluster.round_trip(lane.broker()) {
                self.reader
                    .fetcher
                    .set_round_trip(lane.broker(), round_trip);
            }
            // Later lanes would take the room that this one is waiting for.
            let Some(room) = self.reader.room_for(lane) else {
                return;
            };
            let target = Target::Broker(lane.broker(), Lane::Fetch(lane.index()));
            cluster.try_send(now, target, |versions, _| {
                let request = self
                    .reader
                    .fetcher
                    .poll_request(now, lane, versions, room)?;
                Some((request, Tag::Fetch(lane)))
            });
        }
    }

    fn handle_fetch_event(
        &mut self,
        now: Time,
        event: FetchEvent,
        cluster: &mut Cluster<Tag>,
        outbox: &mut Outbox,
    ) {
        let metadata = &mut cluster.metadata;
        match event {
            FetchEvent::Partition(partition, Outcome::Moved(hint)) => {
                metadata.refresh();
                if hint.is_some_and(|hint| metadata.apply_hint(&partition, hint)) {
                    self.reader
                        .reroute(&partition, buffer::route(metadata, &partition));
                }
            }
            FetchEvent::Partition(partition, outcome) => {
                self.reader.handle_outcome(&partition, outcome)
            }
            FetchEvent::Broker(broker, address) => metadata.add_broker(broker, address),
            FetchEvent::Retired(lane, session) => {
                cluster.hang_up(Lane::Fetch(lane.index()), Some(lane.broker()));
                self.farewells
                    .extend(session.map(|session| (lane.broker(), session)));
                self.reader.trim();
            }
            FetchEvent::StaleMetadata => metadata.refresh(),
            FetchEvent::Outdated(broker) => {
                metadata.refresh();
                cluster.hang_up(Lane::Control, Some(broker));
            }
            FetchEvent::Error(error) => outbox.alert(now, error),
        }
    }

    fn scene(&mut self, now: Time, cluster: &Cluster<Tag>) -> (&mut Starts, Scene<'_>) {
        let scene = Scene {
            reader: &mut self.reader,
            lookups: &mut self.lookups,
            unix_millis: cluster.unix_millis(now),
        };
        (&mut self.starts, scene)
    }
}
