//! One run, from starting the cluster to the verdict.

use std::fmt;
use std::fs::File;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use fastrand::Rng;
use klamm_testkit::{Cluster, GroupProtocol, Scratch};
use tracing::Level;

use crate::faults::{self, BROKER_SESSION_MS, ON_BROKERS, ON_MEMBERS, ON_THE_NETWORK, Tally};
use crate::history::{Group, History};
use crate::producer::Writer;
use crate::team::Team;
use crate::{SESSION_MS, TOPIC, Verdict, stored};

/// How long the groups get to catch up once the faults have ended.
const CATCH_UP: Duration = Duration::from_secs(180);

/// What to run.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Chooses the faults.
    pub seed: u64,
    /// How long faults are begun for. Each kind is injected at least once.
    pub length: Duration,
    /// The one protocol to run groups under, or `None` for both.
    pub protocol: Option<GroupProtocol>,
    /// Members acknowledge one record without processing it, so the run must fail.
    pub withhold: bool,
}

/// How a run went. It prints as its figures and its violations.
#[derive(Debug)]
pub struct Report {
    /// What happened.
    pub history: History,
    /// What the checker makes of that.
    pub verdict: Verdict,
    faults: Tally,
}

/// Runs on a cluster of its own, and keeps every log and journal if the run fails. The process's
/// `main` must call [`run_if_member`](crate::run_if_member).
///
/// # Errors
///
/// When the run could not be made or read back. What it found is in the report.
pub fn run(options: &Options) -> Result<Report> {
    let mut scratch = Scratch::new("chaos")?;
    let log = tracing_subscriber::fmt().with_writer(File::create(scratch.path().join("run.log"))?);
    let log = log.with_max_level(Level::DEBUG).with_thread_names(true);
    log.try_init().map_err(|error| anyhow!(error))?;

    let mut cluster = start_cluster();
    let report = run_on(&mut cluster, options, &scratch);
    if !report.as_ref().is_ok_and(|it| it.verdict.is_pass()) {
        scratch.keep();
        for broker in Cluster::BROKERS {
            cluster.node(broker).keep_logs();
        }
    }
    report
}

fn start_cluster() -> Cluster {
    let cluster = Cluster::builder()
        .proxied()
        .set("min.insync.replicas", 2)
        .set("broker.session.timeout.ms", BROKER_SESSION_MS)
        .set("broker.heartbeat.interval.ms", 1000)
        .set("replica.lag.time.max.ms", BROKER_SESSION_MS)
        .set("group.consumer.session.timeout.ms", SESSION_MS)
        .set("group.consumer.heartbeat.interval.ms", 500)
        .set("offsets.topic.segment.bytes", 1 << 30)
        .set("log.cleaner.backoff.ms", 15_000)
        .start();
    cluster.topic(TOPIC).partitions(6).replicas(3).create();
    cluster
}

fn run_on(cluster: &mut Cluster, options: &Options, scratch: &Scratch) -> Result<Report> {
    let mut history = History::default();
    let mut teams = Team::start_all(options, &cluster.proxy_bootstrap(), scratch.path())?;
    let faults = play(cluster, &mut teams, options, &mut history);

    // If they do not catch up, the checker says what is missing.
    let (deadline, ends) = (Instant::now() + CATCH_UP, cluster.end_offsets(TOPIC));
    let has_caught_up = |team: &Team| {
        let committed = cluster.committed_offsets(team.name, TOPIC).into_iter();
        committed.map(Option::unwrap_or_default).eq(ends.clone())
    };
    while !teams.iter().all(has_caught_up) && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(250));
    }
    for team in teams {
        let group = history.groups.entry(team.name.to_owned()).or_default();
        group.tenures = team.disband(&mut history.troubles)?;
    }

    history.log = stored::log(cluster)?;
    for (name, commit) in stored::commits(cluster)? {
        let group: &mut Group = history.groups.entry(name).or_default();
        group.commits.push(commit);
    }
    Ok(Report {
        verdict: history.check(),
        history,
        faults,
    })
}

/// Produces, and injects faults, until the time is up and every fault has been undone.
fn play(
    cluster: &mut Cluster,
    teams: &mut [Team],
    options: &Options,
    history: &mut History,
) -> Tally {
    let (bootstrap, mut proxies) = (&cluster.proxy_bootstrap(), cluster.proxies());
    let (tally, stop) = (Mutex::default(), &AtomicBool::new(false));
    let (mut rng, end) = (
        Rng::with_seed(options.seed),
        Instant::now() + options.length,
    );
    thread::scope(|scope| {
        let writers = Writer::ALL.map(|it| (it, scope.spawn(move || it.run(bootstrap, stop))));
        let (tally, for_brokers, for_network) = (&tally, rng.fork(), rng.fork());
        let mut injectors = vec![
            scope.spawn(move || faults::inject(cluster, ON_BROKERS, for_brokers, end, tally)),
            scope.spawn(move || {
                faults::inject(&mut proxies, ON_THE_NETWORK, for_network, end, tally)
            }),
        ];
        for team in teams {
            let rng = rng.fork();
            injectors.push(scope.spawn(move || faults::inject(team, ON_MEMBERS, rng, end, tally)));
        }

        let mut outcomes: Vec<_> = injectors.into_iter().map(join).collect();
        stop.store(true, Ordering::Relaxed);
        for (writer, thread) in writers {
            outcomes.push(join(thread).and_then(|sends| {
                let outcome = writer.check_patience(&sends);
                history.sends.push(sends);
                outcome
            }));
        }
        let errors = outcomes.into_iter().filter_map(Result::err);
        history.troubles.extend(errors.map(|it| format!("{it:#}")));
    });
    tally.into_inner().expect("no panic")
}

fn join<T>(thread: ScopedJoinHandle<'_, Result<T>>) -> Result<T> {
    let panicked = |_| Err(anyhow!("a thread panicked, as printed above"));
    thread.join().unwrap_or_else(panicked)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "faults")?;
        for (name, count) in &self.faults {
            writeln!(f, "{count:>9} {name}")?;
        }
        self.verdict.fmt(f)
    }
}
