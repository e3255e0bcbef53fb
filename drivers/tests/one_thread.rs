//! The mio driver sharing its thread with the application. The scenarios that every driver must
//! pass run on real Kafka.

use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use klamm_core::{CloseOptions, ConsumerConfig, Poller, Time};
use klamm_drivers::on_mio::Driver;
use klamm_sim::{Api, ClusterConfig, Server};

const PARTITION: (&str, i32) = ("orders", 0);

fn start(settings: &[(&str, &str)]) -> (Server, Poller, Driver, impl Fn() -> Time + use<>) {
    let server = Server::start(ClusterConfig::default()).unwrap();
    server.cluster().create_topic(PARTITION.0, 1).unwrap();
    let bootstrap = server.bootstrap_servers().replace("127.0.0.1", "localhost");
    let usual = [("bootstrap.servers", &*bootstrap), ("group.id", "billing")];
    let config = ConsumerConfig::from_pairs(usual.iter().chain(settings).copied()).unwrap();
    let (consumer, engine) = Poller::new(config, [7; 32]);
    consumer.subscribe([PARTITION.0]).unwrap();
    let origin = Instant::now();
    let now = move || {
        assert!(origin.elapsed() < Duration::from_secs(60), "the test hangs");
        Time::new(origin.elapsed())
    };
    (server, consumer, Driver::new(engine, origin).unwrap(), now)
}

#[test]
fn an_application_reads_commits_and_closes_on_the_drivers_thread() {
    let (server, mut consumer, mut driver, now) = start(&[("max.poll.records", "7")]);
    // Larger than a socket's buffers, so that it takes many reads.
    let values = vec![vec![b'x'; 100 << 10]; 50];
    server.cluster().append(PARTITION, values).unwrap();
    let mut seen = Vec::new();

    let application = async {
        while seen.len() < 50 {
            let records = poll_fn(|cx| consumer.poll_records(now(), cx.waker())).await?;
            seen.extend(records.iter().map(|record| record.offset().get()));
            records.commit().await?;
        }
        consumer.close(CloseOptions::default()).await
    };
    driver.run_until(application).unwrap().unwrap().unwrap();

    assert_eq!(seen, Vec::from_iter(0..50));
    assert_eq!(server.cluster().committed("billing", PARTITION), Some(50));
}

#[test]
fn an_idle_loop_heartbeats_and_otherwise_sleeps() {
    let (server, mut consumer, mut driver, now) = start(&[("heartbeat.interval.ms", "100")]);
    let mut turns = 0;

    let application = poll_fn(|cx| {
        turns += 1;
        assert!(consumer.poll_records(now(), cx.waker()).is_pending());
        match server.cluster().requests(Api::Heartbeat) {
            10.. => Poll::Ready(()),
            _ => Poll::Pending,
        }
    });
    driver.run_until(application).unwrap().unwrap();

    assert!(turns < 1000, "it turned {turns} times");
}
