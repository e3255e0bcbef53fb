//! Sending from tasks.

use std::sync::mpsc;

use klamm_sim::{ClusterConfig, Server};
use klamm_smol::{Producer, ProducerConfig, ProducerRecord};
use smol::future::poll_once;

use crate::support::{DEADLINE, Fixture, PARTITION, run};

#[test]
fn a_full_buffer_suspends_a_task_and_a_cancelled_send_leaves_no_trace() {
    let server = Server::start(ClusterConfig::default()).unwrap();
    server.cluster().create_topic("orders", 1).unwrap();
    let config = ProducerConfig::builder().bootstrap_servers(&server.bootstrap_servers());
    let (producer, driver) =
        Producer::with_driver(config.buffer_memory(2000).build().unwrap()).unwrap();
    let record = || ProducerRecord::to("orders").value(&[0; 1000]);

    // One thread runs both, so the driver only gets on while the sender is suspended.
    let executor = smol::Executor::new();
    executor.spawn(driver).detach();
    let sender = executor.spawn(async move {
        producer.send(record()).await?.detach();
        assert!(poll_once(producer.send(record())).await.is_none());
        let receipt = producer.send(record()).await?.await?;
        producer.close().await.map(|()| receipt)
    });

    let receipt = smol::block_on(executor.run(sender)).unwrap();
    assert_eq!(receipt.offset().unwrap().get(), 1);
}

#[test]
fn a_send_from_a_callback_does_not_wait_for_the_callbacks_behind_it() {
    /// More than a producer lets pile up before it holds sends back.
    const CROWD: usize = 70_000;
    let kafka = Fixture::with_records(0);
    let config = ProducerConfig::builder().bootstrap_servers(&kafka.0.bootstrap_servers());
    let producer = Producer::new(config.build().unwrap()).unwrap();
    let record = || ProducerRecord::to(PARTITION.0);
    let mut sends: Vec<_> = (0..CROWD)
        .map(|_| run(producer.send(record())).unwrap())
        .collect();
    run(producer.flush()).unwrap();
    let (release, released) = mpsc::channel();
    let (report, reports) = mpsc::channel();

    let sender = producer.clone();
    sends.remove(0).then(move |_| {
        released.recv().unwrap();
        let at_once = smol::block_on(poll_once(sender.send(record())));
        report.send(matches!(at_once, Some(Ok(_)))).unwrap();
    });
    sends.into_iter().for_each(|send| send.then(drop));
    assert!(run(poll_once(producer.send(record()))).is_none());
    release.send(()).unwrap();

    assert_eq!(reports.recv_timeout(DEADLINE), Ok(true));
}
