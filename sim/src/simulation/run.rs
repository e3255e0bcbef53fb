//! Playing one scenario.

use std::time::Duration;

use klamm_core::TopicPartition;
use tracing::debug;

use super::app::{App, Stage};
use super::oracle::Oracle;
use super::producer::{LARGE_BYTES, Producer};
use super::setup::{GROUP, TOPICS};
use super::{Call, Finish, Report, Scenario, Step, Subscription, Trial};
use crate::violation::{Checked, ensure};
use crate::{
    Append, Cluster, ControlError, Injection, Invariant, Outcome, Release, World, timeline,
};

const SLOTS: usize = 4;
const MAX_PARTITIONS: usize = 10;

/// How long the group may take to catch up once the faults have ended.
const PATIENCE: Duration = Duration::from_secs(60);
const GLANCE: Duration = Duration::from_millis(100);

pub(super) struct Run<'a> {
    stage: Stage,
    apps: [Option<App>; SLOTS],
    starts: [u32; SLOTS],
    producer: Producer,
    trial: Option<&'a Trial>,
    isolated: Option<i32>,
}

impl<'a> Run<'a> {
    pub(super) fn play(scenario: &Scenario, trial: Option<&'a Trial>) -> Checked<Report> {
        let setup = scenario.setup;
        let mut run = Self {
            stage: Stage {
                setup,
                world: World::new(setup.cluster()),
                oracle: Oracle::new(setup, trial.is_some()),
                deliveries: 0,
            },
            apps: Default::default(),
            starts: [0; SLOTS],
            producer: Producer::new(trial.and_then(|trial| trial.new_message.clone())),
            trial,
            isolated: None,
        };
        for (topic, partitions) in TOPICS.into_iter().zip([setup.partitions.max(1), 1]) {
            run.cluster()
                .create_topic(topic, partitions.into())
                .expect("the cluster is new");
        }
        let starts = (0..setup.consumers).map(|consumer| Step::Start { consumer });
        starts
            .chain(scenario.steps.iter().copied())
            .try_for_each(|step| run.step(step))?;
        run.recover()?;
        Ok(Report {
            digest: run.stage.world.digest(),
            duration: run.stage.world.now(),
            deliveries: run.stage.deliveries,
            commits: run.cluster().commits(GROUP).len() as u64,
        })
    }

    fn step(&mut self, step: Step) -> Checked {
        timeline::focus(self.stage.world.now(), "step");
        debug!("{step:?}");
        self.stage.oracle.disturbed |= step.disturbs();
        match step {
            Step::Wait { micros } => {
                return self.pass(Duration::from_micros(micros.into()), |_| false);
            }
            Step::Await(api) => {
                let before = self.cluster().requests(api);
                return self.pass(Duration::from_secs(1), |cluster| {
                    cluster.requests(api) > before
                });
            }
            Step::Start { consumer } => self.start(usize::from(consumer) % SLOTS)?,
            _ => {
                // A control fails when it has nothing to act on, such as a broker that is stopped.
                let _ = self.change_cluster(step);
                self.change_app(step);
            }
        }
        self.stage.oracle.follow_logs(self.stage.world.cluster());
        self.pass(Duration::ZERO, |_| false)
    }

    /// Runs everything for `duration`, or until `stop`, and then checks what must hold at rest.
    fn pass(&mut self, duration: Duration, stop: impl Fn(&Cluster) -> bool) -> Checked {
        let deadline = self.stage.world.now() + duration;
        loop {
            while self.work()? {}
            if self.stage.world.now() >= deadline || stop(self.cluster()) {
                break;
            }
            // This doubles the work, so only some runs look for lost wake-ups at every moment.
            if self.stage.setup.seed.is_multiple_of(8) {
                self.check_at_rest()?;
            }
            let apps = self.apps.iter().flatten().filter_map(App::next_deadline);
            let next = apps
                .chain(self.stage.world.next_deadline())
                .fold(deadline, Duration::min);
            self.stage.world.advance(next);
        }
        self.check_at_rest()
    }

    fn check_at_rest(&mut self) -> Checked {
        self.stage.oracle.follow_members(self.stage.world.cluster());
        for app in self.apps.iter_mut().flatten() {
            app.probe(&mut self.stage)?;
            if self.stage.setup.small_memory && self.trial.is_none() {
                check_memory(app, &self.stage)?;
            }
        }
        self.stage.world.probe()
    }

    /// Applications go first: after a freeze, theirs may be the first thread to wake.
    fn work(&mut self) -> Checked<bool> {
        self.stage
            .oracle
            .follow_requests(self.stage.world.cluster())?;
        let mut worked = false;
        for slot in &mut self.apps {
            if let Some(app) = slot {
                worked |= app.work(&mut self.stage)?;
            }
            if let Some(closed) = slot.take_if(|app| app.closing && app.calls.is_empty()) {
                self.stage.oracle.end(&closed.name);
            }
        }
        worked |= self.stage.world.work()?;
        self.stage
            .oracle
            .follow_requests(self.stage.world.cluster())?;
        Ok(worked)
    }

    fn start(&mut self, slot: usize) -> Checked {
        if self.apps[slot].is_some() {
            return Ok(());
        }
        self.starts[slot] += 1;
        let name = format!("c{slot}.{}", self.starts[slot]);
        let Stage {
            setup,
            world,
            oracle,
            ..
        } = &mut self.stage;
        let consumer = world
            .consumer(setup.consumer(slot, &name))
            .map_err(|it| Invariant::Errors.broken(it))?;
        if setup.slow_decoding {
            world.set_job_time(&consumer, Duration::from_millis(3));
        }
        oracle.start(&name);
        let app = App::new(
            name,
            consumer,
            self.trial.map(|trial| (trial.new_handler)()),
        );
        timeline::focus(world.now(), &app.name);
        self.apps[slot]
            .insert(app)
            .subscribe(&mut self.stage, Subscription::Both)
    }

    fn change_cluster(&mut self, step: Step) -> Result<(), ControlError> {
        let (setup, cluster) = (self.stage.setup, self.stage.world.cluster());
        let partitions = cluster.partitions();
        let nth = |nth: u8| &partitions[usize::from(nth) % partitions.len()];
        let id = |broker: u8| i32::from(broker % setup.brokers.max(1)) + 1;
        let before_end = |cluster: &Cluster, partition: u8, back: u8| {
            cluster
                .partition(nth(partition))
                .map(|it| it.end - i64::from(back))
        };
        match step {
            Step::Append {
                partition,
                batches,
                records,
                large,
                codec,
                transaction,
            } => {
                for _ in 0..batches {
                    let messages = (0..records).map(|_| self.producer.next(large));
                    cluster.append_with(
                        nth(partition),
                        Append {
                            compression: codec,
                            transaction,
                        },
                        messages,
                    )?;
                }
            }
            Step::EndTransaction {
                partition,
                producer,
                outcome,
            } => cluster.end_transaction(nth(partition), producer, outcome)?,
            Step::Compact { partition } => cluster.compact(nth(partition))?,
            Step::Expire { partition, keep } => {
                cluster.expire(nth(partition), before_end(cluster, partition, keep)?)?
            }
            Step::Truncate { partition, lose } => {
                _ = cluster.truncate(nth(partition), before_end(cluster, partition, lose)?)?
            }
            Step::Corrupt { partition, back } => {
                _ = cluster.corrupt(nth(partition), before_end(cluster, partition, back)? - 1)?
            }
            Step::Grow { partition } if partitions.len() < MAX_PARTITIONS => {
                let topic = &nth(partition).topic;
                let count = partitions.iter().filter(|it| it.topic == *topic).count();
                cluster.grow_topic(topic, count as i32 + 1)?;
            }
            Step::Recreate { partition } if setup.release >= Release::V4_4 => {
                cluster.recreate_topic(&nth(partition).topic)?
            }
            Step::ToggleBroker { broker } if cluster.is_running(id(broker)) => {
                cluster.stop_broker(id(broker))?
            }
            Step::ToggleBroker { broker } => cluster.start_broker(id(broker))?,
            Step::MoveLeader { partition, broker } => {
                cluster.move_leader(nth(partition), id(broker))?
            }
            Step::MoveCoordinator { broker } => cluster.move_coordinator(id(broker))?,
            Step::StaleMetadata {
                broker,
                stale: true,
            } => cluster.freeze_metadata(id(broker))?,
            Step::StaleMetadata {
                broker,
                stale: false,
            } => cluster.thaw_metadata(id(broker))?,
            Step::StallFollower { partition, broker } => {
                cluster.stall_follower(nth(partition), id(broker))?
            }
            Step::EvictSessions { broker } => cluster.evict_fetch_sessions(id(broker))?,
            Step::PendingOffset { partition, pending } => {
                cluster.set_offset_pending(GROUP, nth(partition), pending)
            }
            Step::Inject { api, fault, times } => {
                cluster.inject(Injection::new(api, fault).times(times.into()))
            }
            Step::Isolate { broker } => self.isolate(Some(id(broker))),
            _ => {}
        }
        Ok(())
    }

    fn change_app(&mut self, step: Step) {
        let running: Vec<_> = (0..SLOTS)
            .filter(|&slot| self.apps[slot].is_some())
            .collect();
        let Some(nth) = step
            .consumer()
            .and_then(|nth| usize::from(nth).checked_rem(running.len()))
        else {
            return;
        };
        let (slot, stage) = (&mut self.apps[running[nth]], &mut self.stage);
        let Some(mut app) = slot.take() else {
            return;
        };
        let (now, time) = (stage.world.now(), |millis: u16| {
            Duration::from_millis(millis.into())
        });
        timeline::focus(now, &app.name);
        match step {
            Step::Crash { .. } => {
                debug!("crashes");
                stage.oracle.end(&app.name);
                return stage.world.crash(app.consumer);
            }
            Step::Panic { .. } => {
                debug!("panics");
                // Its successor may start while it is still closing.
                stage.oracle.disturbed |= stage.setup.static_members;
                return stage.oracle.end(&app.name);
            }
            Step::Latency { millis, .. } => stage.world.set_latency(&app.consumer, time(millis)),
            Step::SplitReplies { .. } => stage.world.split_replies(&app.consumer),
            Step::Cut { socket, .. } => stage.world.cut(&app.consumer, socket.into()),
            Step::Silence { socket, .. } => stage.world.silence(&app.consumer, socket.into()),
            Step::Block { broker, millis, .. } => {
                let broker = i32::from(broker % stage.setup.brokers.max(1)) + 1;
                stage.world.block(&app.consumer, broker, time(millis));
            }
            Step::Freeze { millis, .. } if now >= app.frozen_until => {
                stage.world.freeze(&app.consumer, time(millis));
                app.frozen_until = now + time(millis);
                app.busy_until = app.busy_until.max(app.frozen_until);
                app.calls.extend_deadlines(app.frozen_until);
            }
            Step::Stall { millis, .. } if now >= app.busy_until => {
                app.busy_until = now + time(millis)
            }
            Step::Slow { millis, .. } => app.work_time = time(millis),
            Step::Linger { millis, .. } => app.linger = time(millis),
            Step::Behave { habit, .. } => app.habit = habit,
            Step::Finish { delivery, how, .. } if now >= app.frozen_until => {
                _ = app.finish_held(stage, delivery.into(), how)
            }
            Step::Call { call, .. } => app.order(call),
            Step::FailStore { after, .. } => app.store.fail_after = Some(after),
            _ => {}
        }
        *slot = Some(app);
    }

    fn isolate(&mut self, broker: Option<i32>) {
        self.isolated = broker;
        self.stage.world.isolate(broker);
    }

    fn cluster(&mut self) -> &mut Cluster {
        self.stage.world.cluster()
    }
}

/// # The end of a scenario
impl Run<'_> {
    /// Ends the faults in two rounds, after each of which every reachable partition must catch up.
    fn recover(&mut self) -> Checked {
        timeline::focus(self.stage.world.now(), "step");
        debug!(
            "The steps are over. Pauses, silent sockets and stopped or isolated brokers remain."
        );
        self.mend_cluster()
            .map_err(|it| Invariant::Errors.broken(it))?;
        for app in self.apps.iter_mut().flatten() {
            app.behave_well();
            self.stage.world.set_latency(&app.consumer, Duration::ZERO);
        }
        self.catch_up()?;

        let partitions = self.cluster().partitions();
        if self.isolated.is_some() || partitions.iter().any(|it| self.stage.oracle.is_paused(it)) {
            debug!("Every partition is resumed, and every running broker can be reached.");
            self.isolate(None);
            for app in self.apps.iter_mut().flatten() {
                app.order(Call::ResumeAll);
            }
            self.catch_up()?;
        }

        let deadline = self.stage.world.now() + PATIENCE;
        self.apps
            .iter_mut()
            .flatten()
            .for_each(|app| app.order(Call::Close));
        while self.apps.iter().any(Option::is_some) {
            ensure!(
                self.stage.world.now() < deadline,
                Deadlines,
                "a consumer never closed"
            );
            self.pass(GLANCE / 10, |_| false)?;
        }
        Ok(())
    }

    fn mend_cluster(&mut self) -> Result<(), ControlError> {
        let (setup, isolated) = (self.stage.setup, self.isolated);
        let cluster = self.stage.world.cluster();
        cluster.clear_injections();
        if cluster.coordinator().is_none() {
            cluster.start_broker(1)?;
        }
        (1..=setup.brokers.into()).try_for_each(|broker| cluster.thaw_metadata(broker))?;
        for partition in cluster.partitions() {
            cluster.set_offset_pending(GROUP, &partition, false);
            for producer in cluster
                .log(&partition)
                .map_or_else(Vec::new, |log| log.open_producers())
            {
                let outcome = if producer == 0 {
                    Outcome::Abort
                } else {
                    Outcome::Commit
                };
                cluster.end_transaction(&partition, producer, outcome)?;
            }
        }
        // No client gets round a coordinator or a recommended follower that it cannot reach.
        if setup.racks || cluster.coordinator() == isolated {
            self.isolate(None);
        }
        Ok(())
    }

    /// Writes one more record to each partition, and waits until it is finished and committed.
    fn catch_up(&mut self) -> Checked {
        let deadline = self.stage.world.now() + PATIENCE;
        let mut behind: Vec<_> = self
            .cluster()
            .partitions()
            .into_iter()
            .map(|it| (it, 0))
            .collect();
        loop {
            // A record that a seek to the end has skipped proves nothing, so another is written.
            for (partition, end) in &mut behind {
                if self.stage.oracle.is_waived(partition, *end - 1) {
                    let message = self.producer.next(false);
                    let written = self.cluster().append(&*partition, [message]);
                    *end = written.map_err(|it| Invariant::Errors.broken(it))?.end;
                }
            }
            self.stage.oracle.follow_logs(self.stage.world.cluster());
            let now = self.stage.world.now();
            if self.apps.iter().all(Option::is_none) {
                self.start(0)?;
            }
            for app in self
                .apps
                .iter_mut()
                .flatten()
                .filter(|app| now >= app.busy_until)
            {
                while app.finish_held(&mut self.stage, usize::MAX, Finish::Ack) {}
                if self.stage.setup.manual_commits && app.calls.is_empty() && !app.closing {
                    app.calls.commit(now, app.consumer.commit_acknowledged());
                }
            }
            self.pass(GLANCE, |_| false)?;
            behind.retain(|(partition, end)| self.is_behind(partition, *end));
            let Some((partition, end)) = behind.first() else {
                return Ok(());
            };
            ensure!(
                now < deadline,
                Progress,
                "{partition} ends at {end}, is committed at {:?} and is unfinished from {:?}; {}",
                self.cluster().committed(GROUP, partition),
                self.stage.oracle.first_unfinished(partition),
                self.account_for(partition),
            );
        }
    }

    fn is_behind(&mut self, partition: &TopicPartition, end: i64) -> bool {
        let cluster = self.stage.world.cluster();
        let leader = cluster.partition(partition).ok().and_then(|it| it.leader);
        let reachable =
            leader.is_some() && leader != self.isolated && !self.stage.oracle.is_paused(partition);
        reachable
            && (cluster.committed(GROUP, partition) < Some(end)
                || self.stage.oracle.first_unfinished(partition).is_some())
    }

    /// What the consumers say of a partition that is stuck.
    fn account_for(&self, partition: &TopicPartition) -> String {
        let accounts = self.apps.iter().flatten().map(|app| {
            let status = app.consumer.status();
            match status.partitions.get(partition) {
                Some(it) => format!(
                    "{} waits for {:?} at {:?}",
                    app.name, it.waiting, it.position
                ),
                None => format!(
                    "{} is {:?} without it",
                    app.name,
                    status.group.map(|it| it.state)
                ),
            }
        });
        accounts.collect::<Vec<_>>().join(", ")
    }
}

/// Beyond the budget, each fetch may bring one batch that is too large, and the application may
/// keep copies of what it was given.
fn check_memory(app: &App, stage: &Stage) -> Checked {
    const LARGEST_BATCH: usize = 9 * LARGE_BYTES;
    let excess = 3 * LARGEST_BATCH + 2 * LARGE_BYTES * app.records_held(&stage.oracle);
    let (used, budget) = (app.consumer.status().memory_bytes, stage.setup.memory());
    ensure!(
        used <= budget + excess,
        Bounds,
        "{} buffers {used} bytes on a budget of {budget}",
        app.name
    );
    Ok(())
}
