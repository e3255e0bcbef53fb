//! Sending from tasks.

use klamm_sim::{ClusterConfig, Server};
use klamm_smol::{Producer, ProducerConfig, ProducerRecord};
use smol::future::poll_once;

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
