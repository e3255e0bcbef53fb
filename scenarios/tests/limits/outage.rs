//! With every broker down, a consumer waits quietly.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use klamm_scenarios::{Driver, PATIENCE, ms, unique};
use klamm_sim::{ClusterConfig, Server};
use klamm_testkit::Cluster;
use libtest_mimic::Trial;
use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

use crate::probe::{self, Args, Probe, report};
use crate::{adapters, test, usage};

pub(crate) const PROBE: Probe = Probe {
    name: "outage",
    body: sit_out,
};

pub(crate) fn all() -> Vec<Trial> {
    let name = "outage::a_consumer_neither_spins_nor_floods";
    let trials = |driver: Driver| {
        [
            test(format!("{name}::sim::{}", driver.name), move || {
                on_the_simulator(driver);
            }),
            test(format!("full::{name}::kafka::{}", driver.name), move || {
                on_kafka(driver);
            }),
        ]
    };
    adapters().flat_map(trials).collect()
}

/// Its stopped brokers accept connections and hang up, as a load balancer would.
fn on_the_simulator(driver: Driver) {
    let server = Server::start(ClusterConfig::default()).unwrap();
    server.cluster().create_topic("orders", 6).unwrap();
    server.cluster().append(("orders", 0), ["one"]).unwrap();
    assert_quiet(driver, &server.bootstrap_servers(), "orders", 5, || {
        (1..=3).for_each(|broker| server.cluster().stop_broker(broker).unwrap());
    });
}

/// It outlasts the session, and the commit's deadline.
fn on_kafka(driver: Driver) {
    let builder = Cluster::builder().set("broker.session.timeout.ms", 20_000);
    let mut cluster = builder.start();
    let topic = cluster.create_topic(6);
    cluster.produce_numbered(&topic, [0], 0..1);
    let bootstrap = cluster.bootstrap().to_owned();
    assert_quiet(driver, &bootstrap, &topic, 70, || {
        for broker in Cluster::BROKERS {
            cluster.node(broker).kill();
        }
    });
}

fn assert_quiet(driver: Driver, bootstrap: &str, topic: &str, seconds: u64, stop: impl FnMut()) {
    let args: &[(_, &dyn std::fmt::Display)] = &[
        ("driver", &driver.name),
        ("topic", &topic),
        ("seconds", &seconds),
        ("bootstrap.servers", &bootstrap),
        ("group.id", &unique("group")),
    ];
    let figures = PROBE.run_with(args, stop);
    eprintln!("{}, {seconds} s without brokers: {figures:?}", driver.name);
    assert!(figures["cpu ms"] <= 30 * seconds, "over 3% of a core");
    // Each broker is tried five times while the backoff grows, and then about once a second.
    assert!((3..=3 * (8 + 2 * seconds)).contains(&figures["dials"]));
    assert!((1..=6 + seconds / 5).contains(&figures["lines at info and above"]));
    assert!(figures["lines in all"] <= 20 * seconds + 50);
    assert!(figures["poll errors"] <= seconds);
}

fn sit_out(args: &Args) {
    let log = tracing_subscriber::fmt().with_max_level(Level::TRACE);
    log.with_writer(LineCounter).init();
    let mut consumer = args.consumer(&[]);
    consumer.subscribe([args.get::<String>("topic")]).unwrap();
    let records = consumer.poll(PATIENCE).unwrap();
    assert!(!records.is_empty(), "nothing came");

    let dials = consumer.status().traffic.connections;
    for counter in [&LINES, &LOUD_LINES] {
        counter.store(0, Ordering::Relaxed);
    }
    probe::pause();
    let (start, cpu) = (Instant::now(), usage::cpu());
    records.commit().detach();
    let mut errors = 0;
    while start.elapsed() < Duration::from_secs(args.get("seconds")) {
        errors += u32::from(consumer.poll(ms(1000)).is_err());
    }
    report("cpu ms", (usage::cpu() - cpu).as_millis());
    report("dials", consumer.status().traffic.connections - dials);
    report("poll errors", errors);
    report("lines in all", LINES.load(Ordering::Relaxed));
    let loud = LOUD_LINES.load(Ordering::Relaxed);
    report("lines at info and above", loud);
}

static LINES: AtomicU64 = AtomicU64::new(0);
static LOUD_LINES: AtomicU64 = AtomicU64::new(0);

struct LineCounter;

impl MakeWriter<'_> for LineCounter {
    type Writer = io::Sink;

    fn make_writer(&self) -> io::Sink {
        io::sink()
    }

    fn make_writer_for(&self, line: &Metadata<'_>) -> io::Sink {
        LINES.fetch_add(1, Ordering::Relaxed);
        LOUD_LINES.fetch_add((*line.level() <= Level::INFO).into(), Ordering::Relaxed);
        io::sink()
    }
}
