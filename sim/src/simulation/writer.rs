//! A simulated application that produces: one thread, which watches every send.

use std::cell::Cell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use klamm_core::{Pending, ProducerRecord, Receipt, Result, Time, TopicPartition};
use tracing::debug;

use super::app::Stage;
use super::oracle::Sends;
use super::setup::{DELIVERY_TIMEOUT, MAX_BLOCK};
use crate::violation::{Checked, ensure};
use crate::world::{Bell, poll_now};
use crate::{Invariant, ProducerSetup, SimProducer, timeline};

/// A call, the send that it is for or that it follows, and when it must have ended.
struct Due<F> {
    number: usize,
    deadline: Duration,
    future: F,
}

type Offer = Pin<Box<dyn Future<Output = Result<Pending<Receipt>>>>>;

pub(super) struct Writer {
    id: u32,
    name: String,
    setup: ProducerSetup,
    pub(super) producer: SimProducer,
    bell: Bell,
    /// Tells the time to the send that is being offered.
    clock: Rc<Cell<Duration>>,
    /// Sends that wait for the one before them to be taken.
    pub(super) planned: VecDeque<usize>,
    offered: Option<Due<Offer>>,
    taken: Vec<Due<Pending<Receipt>>>,
    flushes: Vec<Due<Pending<()>>>,
    frozen_until: Duration,
    pub(super) closing: bool,
}

impl Writer {
    pub(super) fn start(id: u32, setup: ProducerSetup, stage: &mut Stage) -> Checked<Self> {
        let name = format!("p{id}");
        let producer = stage.world.producer(stage.setup.producer(setup, &name));
        let producer = producer.map_err(|it| Invariant::Errors.broken(it))?;
        if stage.setup.slow_decoding {
            stage
                .world
                .set_job_time(&producer, Duration::from_millis(3));
        }
        Ok(Self {
            id,
            name,
            setup,
            producer,
            bell: Bell::new(),
            clock: Rc::default(),
            planned: VecDeque::new(),
            offered: None,
            taken: Vec::new(),
            flushes: Vec::new(),
            frozen_until: Duration::ZERO,
            closing: false,
        })
    }

    pub(super) fn send(
        &mut self,
        sends: &mut Sends,
        to: (TopicPartition, bool),
        bytes: usize,
    ) -> usize {
        let number = sends.plan(self.id, to, bytes);
        self.planned.push_back(number);
        self.bell.waker.wake_by_ref();
        number
    }

    pub(super) fn flush(&mut self, now: Duration) {
        self.follow(self.producer.flush(), now + DELIVERY_TIMEOUT);
    }

    pub(super) fn close(&mut self, now: Duration, timeout: Duration) {
        (self.closing, self.offered) = (true, None);
        self.planned.clear();
        self.follow(self.producer.sender.close(timeout), now + timeout);
    }

    /// Whether it can make a call.
    pub(super) fn is_awake(&self, now: Duration) -> bool {
        !self.closing && now >= self.frozen_until
    }

    pub(super) fn has_closed(&self) -> bool {
        self.closing && self.flushes.is_empty()
    }

    /// What falls due while the process is frozen ends when it thaws.
    pub(super) fn freeze(&mut self, until: Duration) {
        self.frozen_until = until;
        self.deadlines()
            .for_each(|deadline| *deadline = until.max(*deadline));
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.bell.has_rung().then_some(self.frozen_until)
    }

    /// Takes the results that have been announced, and sends on. Says whether it had been woken.
    pub(super) fn work(&mut self, now: Duration, sends: &mut Sends) -> Checked<bool> {
        if now < self.frozen_until || !self.bell.take() {
            return Ok(false);
        }
        timeline::focus(now, &self.name);
        self.check(now, sends)?;
        for (number, result) in ended(&mut self.taken, &self.bell) {
            end(sends, number, result)?;
        }
        for (number, result) in ended(&mut self.flushes, &self.bell) {
            result.map_err(|it| Invariant::Sends.broken(format!("a flush failed: {it}")))?;
            let unfinished = self.taken.first().map(|it| it.number);
            ensure!(
                unfinished.is_none_or(|it| it >= number),
                Sends,
                "a flush ended before send {unfinished:?}"
            );
        }
        self.clock.set(now);
        while let Some(mut offer) = self.offered.take().or_else(|| self.next_offer(now, sends)) {
            match poll_now(&mut offer.future, &self.bell) {
                Some(Ok(future)) => {
                    let (number, deadline) = (offer.number, now + DELIVERY_TIMEOUT);
                    self.taken.push(Due {
                        number,
                        deadline,
                        future,
                    });
                    self.bell.waker.wake_by_ref();
                }
                Some(Err(error)) => end(sends, offer.number, Err(error))?,
                None => {
                    self.offered = Some(offer);
                    break;
                }
            }
        }
        Ok(true)
    }

    /// Checks the deadlines and the memory.
    pub(super) fn check(&mut self, now: Duration, sends: &Sends) -> Checked {
        let missed = self
            .deadlines()
            .map(|it| *it)
            .find(|&deadline| now > deadline);
        ensure!(
            missed.is_none(),
            Deadlines,
            "a call of {} was to end by {missed:?}",
            self.name
        );
        // A codec may add to a batch, and splitting one makes more, each with an overhead.
        let each = if sends.limit.is_some() { 600 } else { 50 };
        let allowed =
            (self.setup.memory() + each * self.taken.len()) * usize::from(!self.taken.is_empty());
        let used = self.producer.status().buffered_bytes;
        ensure!(
            used <= allowed,
            Bounds,
            "{} buffers {used} bytes, not {allowed}",
            self.name
        );
        Ok(())
    }

    fn deadlines(&mut self) -> impl Iterator<Item = &mut Duration> {
        (self.taken.iter_mut().map(|it| &mut it.deadline))
            .chain(self.offered.iter_mut().map(|it| &mut it.deadline))
            .chain(self.flushes.iter_mut().map(|it| &mut it.deadline))
    }

    /// Notes a call that ends only after every send that has been taken.
    fn follow(&mut self, future: Pending<()>, deadline: Duration) {
        let number = self.taken.last().map_or(0, |it| it.number + 1);
        self.flushes.push(Due {
            number,
            deadline,
            future,
        });
        self.bell.waker.wake_by_ref();
    }

    fn next_offer(&mut self, now: Duration, sends: &Sends) -> Option<Due<Offer>> {
        let number = self.planned.pop_front()?;
        let send = sends.get(number);
        let (target, placed, message) = (send.target.clone(), send.placed, send.message.clone());
        let (sender, clock) = (self.producer.sender.clone(), self.clock.clone());
        let future = Box::pin(async move {
            let mut record = ProducerRecord::to(&*target.topic)
                .key(message.key.as_ref())
                .value(message.value.as_ref());
            record.partition = placed.then_some(target.partition);
            for (key, value) in &message.headers {
                record.add_header(key, value.as_ref());
            }
            let mut sending = sender.send(&mut record);
            poll_fn(|context| sending.poll(Time::new(clock.get()), context.waker())).await
        });
        let deadline = now + MAX_BLOCK;
        Some(Due {
            number,
            deadline,
            future,
        })
    }
}

fn ended<T: 'static>(calls: &mut Vec<Due<Pending<T>>>, bell: &Bell) -> Vec<(usize, Result<T>)> {
    let mut results = Vec::new();
    calls.retain_mut(|call| {
        let result = poll_now(&mut call.future, bell);
        result
            .map(|result| results.push((call.number, result)))
            .is_none()
    });
    results
}

fn end(sends: &mut Sends, number: usize, result: Result<Receipt>) -> Checked {
    match &result {
        Ok(receipt) => debug!(
            "send {number} is in {} at {:?}",
            receipt.topic_partition(),
            receipt.offset()
        ),
        Err(error) => debug!("send {number} fails: {error}"),
    }
    sends.ended(number, result)
}
