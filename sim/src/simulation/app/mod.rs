//! A simulated application: one consumer, and what is done with its events.

mod orders;

use std::collections::VecDeque;
use std::time::Duration;

use klamm_core::{Error, Event, OwnedRecord, Records};
use tracing::debug;

use super::calls::Calls;
use super::kit::Handler;
use super::oracle::{Oracle, Sends, Ticket};
use super::setup::GROUP;
use super::{Call, Finish, Habit, Setup, Store, Subscription};
use crate::violation::{Checked, ensure};
use crate::{SimConsumer, World, timeline};

/// What an application lives in.
pub(super) struct Stage {
    pub(super) setup: Setup,
    pub(super) world: World,
    pub(super) oracle: Oracle,
    pub(super) sends: Sends,
    pub(super) deliveries: u64,
    /// The broker that no client can reach.
    pub(super) isolated: Option<i32>,
}

impl Stage {
    pub(super) fn isolate(&mut self, broker: Option<i32>) {
        self.isolated = broker;
        self.world.isolate(broker);
    }
}

enum Delivery {
    Whole(Records),
    Single(OwnedRecord),
}

pub(super) struct App {
    pub(super) name: String,
    pub(super) consumer: SimConsumer,
    pub(super) habit: Habit,
    /// A user's handler, which replaces the habit.
    handler: Option<Handler>,
    pub(super) store: Store,
    pub(super) work_time: Duration,
    pub(super) linger: Duration,
    pub(super) busy_until: Duration,
    pub(super) frozen_until: Duration,
    /// Calls to make once the application has seen every event, so that it knows what it owns.
    orders: VecDeque<Call>,
    pub(super) calls: Calls,
    held: Vec<(Delivery, Vec<Ticket>)>,
    guards: VecDeque<(Duration, Event)>,
    has_forgotten: bool,
    pub(super) closing: bool,
}

impl App {
    pub(super) fn new(name: String, consumer: SimConsumer, handler: Option<Handler>) -> Self {
        Self {
            name,
            consumer,
            habit: Habit::Finish(Finish::Ack),
            has_forgotten: handler.is_some(),
            handler,
            store: Store::default(),
            work_time: Duration::ZERO,
            linger: Duration::ZERO,
            busy_until: Duration::ZERO,
            frozen_until: Duration::ZERO,
            orders: VecDeque::new(),
            calls: Calls::default(),
            held: Vec::new(),
            guards: VecDeque::new(),
            closing: false,
        }
    }

    pub(super) fn order(&mut self, call: Call) {
        // A handler's offsets are its own business.
        if self.handler.is_none() || matches!(call, Call::Close | Call::Subscribe(_)) {
            self.orders.push_back(call);
            self.consumer.bell.waker.wake_by_ref();
        }
    }

    /// Drops every quirk, and the calls that it has yet to make.
    pub(super) fn behave_well(&mut self) {
        self.habit = Habit::Finish(Finish::Ack);
        (self.work_time, self.linger) = (Duration::ZERO, Duration::ZERO);
        self.orders.clear();
        self.order(Call::Subscribe(Subscription::Both));
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        let polls = (self.consumer.bell.has_rung() && !self.closing).then_some(Duration::ZERO);
        let first = polls
            .into_iter()
            .chain(self.guards.front().map(|(until, _)| *until))
            .min()?;
        Some(first.max(self.busy_until))
    }

    /// Polls once, if it is free and has been woken. Says whether it did anything.
    pub(super) fn work(&mut self, stage: &mut Stage) -> Checked<bool> {
        let now = stage.world.now();
        if !self.calls.is_empty() {
            timeline::focus(now, &self.name);
            self.calls.check(&self.name, stage.world.cluster())?;
        }
        if self.next_deadline().is_none_or(|deadline| deadline > now) {
            return Ok(false);
        }
        timeline::focus(now, &self.name);
        if self
            .guards
            .pop_front_if(|(until, _)| *until <= now)
            .is_some()
        {
            return Ok(true);
        }
        self.consumer.bell.take();
        let event = stage.world.try_poll(&mut self.consumer);
        if event.is_some() {
            self.consumer.bell.waker.wake_by_ref();
        }
        match event {
            Some(Ok(Event::Records(records))) => self.receive(stage, records)?,
            Some(Ok(event)) => return self.handle_event(stage, event).map(|()| true),
            Some(Err(error)) => return self.handle_error(stage, error).map(|()| true),
            // As a poll with a timeout would, this lets a handler finish what it has kept.
            None => self.run_handler(stage, self.consumer.poller.no_records()),
        }
        if let Some(call) = self.orders.pop_front() {
            self.consumer.bell.waker.wake_by_ref();
            self.call(stage, call)?;
        }
        Ok(true)
    }

    /// Checks that an application which waits has nothing to get.
    pub(super) fn probe(&mut self, stage: &mut Stage) -> Checked {
        if !self.closing && !self.consumer.bell.has_rung() && self.busy_until <= stage.world.now() {
            let event = stage.world.try_poll(&mut self.consumer);
            ensure!(
                event.is_none(),
                Wakeups,
                "{} was not woken for {event:?}",
                self.name
            );
        }
        Ok(())
    }

    /// How many records the application, or its putting them back, keeps in memory.
    pub(super) fn records_held(&self, oracle: &Oracle) -> usize {
        let held: usize = self.held.iter().map(|(_, tickets)| tickets.len()).sum();
        held + oracle.unfinished(&self.name)
    }

    pub(super) fn finish_held(&mut self, stage: &mut Stage, nth: usize, how: Finish) -> bool {
        let Some(index) = nth.checked_rem(self.held.len()) else {
            return false;
        };
        let (delivery, tickets) = self.held.remove(index);
        self.finish(stage, delivery, &tickets, how);
        true
    }

    fn receive(&mut self, stage: &mut Stage, records: Records) -> Checked {
        let (name, now) = (&self.name, stage.world.now());
        debug!("gets {records:?}");
        let guarded = self
            .guards
            .iter()
            .any(|(_, event)| matches!(event, Event::Assigned(_)));
        ensure!(
            !guarded,
            Ownership,
            "{name} got records while it held an Assigned event"
        );
        ensure!(
            !records.is_empty(),
            Delivery,
            "{name} got an empty delivery"
        );
        let tickets = records
            .iter()
            .map(|record| stage.oracle.delivered(name, record, now));
        let tickets = tickets.collect::<Checked<Vec<_>>>()?;
        stage.deliveries += tickets.len() as u64;
        self.busy_until = now + self.work_time;
        match self.habit {
            _ if self.handler.is_some() => self.run_handler(stage, records),
            Habit::Finish(how) => self.finish(stage, Delivery::Whole(records), &tickets, how),
            Habit::Hold => {
                for (partition, share) in records.into_partitions() {
                    let own = tickets
                        .iter()
                        .filter(|ticket| ticket.partition == partition);
                    self.held
                        .push((Delivery::Whole(share), own.cloned().collect()));
                }
            }
            Habit::HoldEach => {
                let singles = records.into_owned().into_iter().map(Delivery::Single);
                self.held
                    .extend(singles.zip(tickets.into_iter().map(|ticket| vec![ticket])));
            }
        }
        Ok(())
    }

    fn run_handler(&mut self, stage: &mut Stage, records: Records) {
        let Some(handler) = &mut self.handler else {
            return;
        };
        if let Err(error) = handler(records, &mut self.store) {
            debug!("its handler fails: {error}");
        }
        for (partition, record) in self.store.take_stored() {
            stage.oracle.stored(&partition, &record);
        }
    }

    fn finish(&mut self, stage: &mut Stage, delivery: Delivery, tickets: &[Ticket], how: Finish) {
        let (done, put_back) = tickets.split_at(match how {
            Finish::Ack | Finish::Commit => tickets.len(),
            Finish::Half => tickets.len() / 2,
            Finish::Retry | Finish::Forget => 0,
        });
        done.iter()
            .for_each(|ticket| stage.oracle.finished(&self.name, ticket));
        put_back
            .iter()
            .for_each(|ticket| stage.oracle.put_back(&self.name, ticket));
        let now = stage.world.now();
        match (how, delivery) {
            (Finish::Ack, Delivery::Whole(records)) => records.ack(),
            (Finish::Ack, Delivery::Single(record)) => record.ack(),
            (Finish::Commit, Delivery::Whole(records)) => self.calls.commit(now, records.commit()),
            (Finish::Commit, Delivery::Single(record)) => self.calls.commit(now, record.commit()),
            (Finish::Half, Delivery::Whole(records)) => {
                let mut done = done.iter();
                let _ = records.process(|_| done.next().map(drop).ok_or(()));
            }
            (Finish::Retry, Delivery::Whole(records)) => records.retry(),
            (Finish::Half | Finish::Retry, Delivery::Single(record)) => record.retry(),
            (Finish::Forget, _) => self.has_forgotten = true,
        }
    }

    fn handle_event(&mut self, stage: &mut Stage, event: Event) -> Checked {
        let name = &self.name;
        match &event {
            Event::Assigned(assigned) => {
                debug!("gets Assigned {:?}", assigned.partitions());
                stage.oracle.assigned(name, assigned.partitions())?;
            }
            Event::Revoking(revoking) => {
                debug!("gets Revoking {:?}", revoking.partitions());
                stage.oracle.released(name, revoking.partitions(), true);
                self.commit_if_manual(stage);
            }
            Event::Lost(partitions) => {
                debug!("gets Lost {partitions:?}");
                ensure!(
                    stage.oracle.disturbed,
                    Handover,
                    "{name} lost {partitions:?} with nothing amiss"
                );
                stage.oracle.released(name, partitions, false);
                return Ok(());
            }
            Event::Gap(gap) => {
                debug!("gets a Gap: {gap}");
                return stage.oracle.gap(name, gap);
            }
            Event::CaughtUp(caught_up) => return stage.oracle.caught_up(name, caught_up),
            _ => return Ok(()),
        }
        if !self.linger.is_zero() {
            self.guards
                .push_back((stage.world.now() + self.linger, event));
        }
        Ok(())
    }

    fn handle_error(&mut self, stage: &mut Stage, error: Error) -> Checked {
        debug!("gets an error: {error}");
        let justified = match &error {
            Error::Unacknowledged { .. } => self.has_forgotten,
            Error::Unreachable { .. } => stage.oracle.disturbed,
            Error::UnknownPartition { .. } => {
                stage.setup.manual_assignment && stage.oracle.misinformed
            }
            // A handler may leave its commits to fail in the background.
            Error::Commit(_) => self.handler.is_some(),
            Error::Corrupt {
                partition,
                corruption,
                ..
            } => {
                let offsets = corruption.start().offset().get()..corruption.resume().offset().get();
                stage.oracle.is_corrupt(partition, offsets)
                    && self.consumer.skip_corrupt(partition).is_ok()
            }
            Error::Fatal(_) if stage.setup.static_members => {
                // Only a predecessor that the coordinator remembers may keep a static member out.
                let members = stage
                    .world
                    .cluster()
                    .group(GROUP)
                    .map_or_else(Vec::new, |it| it.members);
                self.close(stage);
                stage.oracle.disturbed && members.iter().all(|member| member.client_id != self.name)
            }
            _ => false,
        };
        ensure!(justified, Errors, "{}'s poll failed: {error}", self.name);
        Ok(())
    }
}
