//! Playing one scenario.

mod changes;
mod producing;
mod recovery;

use std::time::Duration;

use tracing::debug;

use self::producing::Producing;
use super::app::{App, Stage};
use super::messages::{LARGE_BYTES, Messages};
use super::oracle::{Oracle, Sends};
use super::setup::{GROUP, TOPICS};
use super::writer::Writer;
use super::{Report, Scenario, Step, Subscription, Trial};
use crate::violation::{Checked, ensure};
use crate::{Api, Cluster, Fault, Injection, Invariant, World, timeline};

const SLOTS: usize = 4;

pub(super) struct Run<'a> {
    stage: Stage,
    apps: [Option<App>; SLOTS],
    starts: [u32; SLOTS],
    producing: Producing,
    messages: Messages,
    trial: Option<&'a Trial>,
}

impl<'a> Run<'a> {
    pub(super) fn play(scenario: &Scenario, trial: Option<&'a Trial>) -> Checked<Report> {
        let mut setup = scenario.setup;
        setup.producer.take_if(|_| trial.is_some());
        let producer = setup.producer.unwrap_or_default();
        let mut run = Self {
            stage: Stage {
                setup,
                world: World::new(setup.cluster()),
                oracle: Oracle::new(setup, trial.is_some()),
                sends: Sends::new(producer.guarantee),
                deliveries: 0,
                isolated: None,
            },
            apps: Default::default(),
            starts: [0; SLOTS],
            producing: Producing::new(),
            messages: Messages::new(trial.and_then(|trial| trial.new_message.clone())),
            trial,
        };
        for (topic, partitions) in TOPICS.into_iter().zip([setup.partitions.max(1), 1]) {
            run.cluster()
                .create_topic(topic, partitions.into())
                .expect("the cluster is new");
        }
        if producer.late_epoch {
            let late = Fault::ProducerEpoch(i16::MAX - 1);
            run.cluster()
                .inject(Injection::new(Api::InitProducerId, late));
        }
        let starts = (0..setup.consumers).map(|consumer| Step::Start { consumer });
        starts
            .chain(scenario.steps.iter().copied())
            .try_for_each(|step| run.step(step))?;
        recovery::recover(&mut run)?;
        let (receipts, failed_sends) = run.stage.sends.totals();
        Ok(Report {
            digest: run.stage.world.digest(),
            duration: run.stage.world.now(),
            deliveries: run.stage.deliveries,
            commits: run.cluster().commits(GROUP).len() as u64,
            receipts,
            failed_sends,
        })
    }

    fn step(&mut self, step: Step) -> Checked {
        timeline::focus(self.stage.world.now(), "step");
        debug!("{step:?}");
        self.stage.oracle.disturbed |= step.disturbs();
        self.stage.oracle.misinformed |= step.hides_partitions();
        self.stage.sends.hindered |= step.hinders_sends(self.stage.sends.guarantee);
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
            Step::Start { .. } if self.stage.setup.manual_assignment => self.start(0)?,
            Step::Start { consumer } => self.start(usize::from(consumer) % SLOTS)?,
            Step::Producer(step) => self.producing.change(&mut self.stage, step)?,
            _ => {
                // A control fails when it has nothing to act on, such as a broker that is stopped.
                let _ = changes::change_cluster(&mut self.stage, &mut self.messages, step);
                changes::change_app(&mut self.stage, &mut self.apps, step);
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
                .chain(
                    self.producing
                        .writer
                        .as_ref()
                        .and_then(Writer::next_deadline),
                )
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
                check_memory(app, &self.stage, self.producing.largest_batch)?;
            }
        }
        if let Some(writer) = &mut self.producing.writer {
            writer.check(self.stage.world.now(), &self.stage.sends)?;
        }
        self.stage.world.probe()
    }

    /// Applications go first: after a freeze, theirs may be the first thread to wake.
    fn work(&mut self) -> Checked<bool> {
        self.stage
            .oracle
            .follow_requests(self.stage.world.cluster())?;
        let mut worked = self.producing.work(&mut self.stage)?;
        for slot in &mut self.apps {
            if let Some(app) = slot {
                worked |= app.work(&mut self.stage)?;
            }
            if let Some(closed) = slot.take_if(|app| app.closing && app.calls.is_empty()) {
                self.stage.oracle.end(&closed.name);
            }
        }
        worked |= self.stage.world.work()?;
        self.producing.follow_produced(&mut self.stage)?;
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

    fn cluster(&mut self) -> &mut Cluster {
        self.stage.world.cluster()
    }
}

/// Beyond the budget, each fetch may bring one batch that is too large, and the application may
/// keep copies of what it was given.
fn check_memory(app: &App, stage: &Stage, largest_batch: usize) -> Checked {
    let excess = 3 * largest_batch + 2 * LARGE_BYTES * app.records_held(&stage.oracle);
    let (used, budget) = (app.consumer.status().memory_bytes, stage.setup.memory());
    ensure!(
        used <= budget + excess,
        Bounds,
        "{} buffers {used} bytes on a budget of {budget}",
        app.name
    );
    Ok(())
}
