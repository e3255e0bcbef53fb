use std::net::TcpStream;

use klamm_testkit::proxy::{Action, api};
use klamm_testkit::{Broker, Cluster, Event, Member, unique, wait_until};

#[test]
#[ignore = "needs real Kafka"]
fn a_proxied_broker_keeps_its_ports_and_data_through_a_kill() {
    let mut broker = Broker::builder().proxied().start();
    let address = broker.bootstrap().to_owned();
    let topic = broker.create_topic(1);
    broker.produce_numbered(&topic, [0], 0..3);

    broker.node().kill();
    assert!(TcpStream::connect(&address).is_err());
    broker.node().restart();

    broker.proxy().on_response(api::FETCH, |_| Action::Hold);
    let mut member = Member::java(&broker, &unique("group"), &topic)
        .set("bootstrap.servers", broker.proxy().address())
        .start();
    wait_until("a fetch is held", || broker.proxy().held() == 1);
    assert_eq!(member.records(), []);
    broker.proxy().heal();
    wait_until("the records arrive", || member.records().len() == 3);
    member.stop();
    assert!(member.events().contains(&Event::ShutdownComplete));
    assert_eq!(broker.proxy().requests(api::LEAVE_GROUP), 1);

    drop(broker);
    assert!(TcpStream::connect(&address).is_err());
}

#[test]
#[ignore = "needs real Kafka"]
fn a_second_broker_is_refused_a_directory_in_use() {
    let data = tempfile::tempdir().unwrap();
    let _first = Broker::builder().data_dir(data.path()).start();

    let second = Broker::builder().data_dir(data.path()).try_start();

    let error = second.unwrap_err().to_string();
    assert!(error.contains("another broker is using"), "{error}");
}

mod full {
    use super::*;

    #[test]
    #[ignore = "needs real Kafka"]
    fn a_cluster_moves_leaders_and_the_coordinator_and_fails_over() {
        let mut cluster = Cluster::start();
        let topic = cluster.topic(&unique("topic"));
        let topic = topic.assignment(&[&[1, 2], &[1, 2]]).create();
        cluster.produce_numbered(&topic, 0..2, 0..3);
        let leaders = |cluster: &Cluster| -> Vec<_> {
            let partitions = cluster.partitions(&topic);
            partitions.iter().map(|state| state.leader).collect()
        };

        cluster.move_leader(&topic, 0, 2);
        cluster.move_leader(&topic, 1, 3);
        assert_eq!(leaders(&cluster), [Some(2), Some(3)]);
        for broker in [1, 3] {
            cluster.move_coordinator(broker);
            assert_eq!(cluster.coordinator(), Some(broker));
        }

        cluster.await_in_sync(&topic);
        cluster.node(2).kill();
        wait_until("broker 1 leads", || leaders(&cluster)[0] == Some(1));
        assert_eq!(cluster.read(&topic).len(), 6);
        cluster.node(2).restart();
        cluster.await_in_sync(&topic);
    }
}
