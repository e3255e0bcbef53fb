use klamm_testkit::{
    Assignor, Event, GroupProtocol, Member, eventually, shared, unique, wait_until,
};

fn java_and_librdkafka_share_a_topic(protocol: GroupProtocol, assignor: Assignor) {
    let kafka = shared();
    let (topic, group) = (kafka.create_topic(2), unique("group"));
    let [mut java, mut librdkafka] = [
        Member::java(kafka, &group, &topic).set("client.id", "java"),
        Member::librdkafka(kafka, &group, &topic).set("client.id", "librdkafka"),
    ]
    .map(|member| member.protocol(protocol).assignor(assignor).start());

    wait_until("each owns a partition", || {
        java.assignment().len() == 1 && librdkafka.assignment().len() == 1
    });
    let described = eventually("the group is stable", || {
        kafka.describe_group(&group).filter(|g| g.is_stable_with(2))
    });
    assert_eq!(described.protocol, protocol);
    assert_eq!(described.assignor, assignor.name());
    let member = described.members.iter().find(|m| m.client_id == "java");
    let owned = member.unwrap().assignment.iter().map(|p| p.partition);
    assert_eq!(owned.collect::<Vec<_>>(), java.assignment());

    kafka.produce_numbered(&topic, 0..2, 0..5);
    wait_until("both have committed", || {
        kafka.committed_offsets(&group, &topic) == [Some(5), Some(5)]
    });
    java.kill();
    wait_until("the survivor owns both", || {
        librdkafka.assignment() == [0, 1]
    });
    librdkafka.stop();

    for member in [&java, &librdkafka] {
        let values = member.records().into_iter().flat_map(|r| r.value);
        assert_eq!(values.collect::<Vec<_>>(), ["0", "1", "2", "3", "4"]);
    }
    assert_eq!(librdkafka.events().last(), Some(&Event::ShutdownComplete));
}

#[test]
#[ignore = "needs real Kafka"]
fn other_clients_share_a_classic_group() {
    java_and_librdkafka_share_a_topic(GroupProtocol::Classic, Assignor::RoundRobin);
}

mod kafka4 {
    use super::*;

    #[test]
    #[ignore = "needs real Kafka"]
    fn other_clients_share_a_consumer_protocol_group() {
        java_and_librdkafka_share_a_topic(GroupProtocol::Consumer, Assignor::Uniform);
    }
}
