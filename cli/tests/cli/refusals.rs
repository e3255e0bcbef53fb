//! What `klamm consume` cannot do ends it with a message that names the cause.

use klamm_scenarios::{Scenario, World, numbered};
use klamm_testkit::Port;

use crate::support::*;

pub(crate) fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(a_bad_flag_is_a_usage_error).sim_only(),
        Scenario::new(a_bad_setting_is_named).sim_only(),
        Scenario::new(an_empty_group_is_no_group).sim_only(),
        Scenario::new(a_missing_topic_or_partition_does_not_pass_for_an_empty_one),
        Scenario::new(an_unreachable_broker_is_named).sim_only(),
        Scenario::new(a_corrupt_batch_stops_it_after_what_came_before).sim_only(),
    ]
}

fn a_bad_flag_is_a_usage_error(world: &World) {
    for (flags, cause) in [
        ("--no-such-flag", "--no-such-flag"),
        ("-o soon", "s@MILLIS"),
        ("-o s@-1", "s@MILLIS"),
        ("-o 9223372036854775808", "s@MILLIS"),
        ("-c many", "--count"),
        ("--partition=-1", "--partition"),
        ("-f %x", "%x is not one of"),
        ("-f %", "% is not one of"),
        ("-f %ä", "%ä is not one of"),
        ("-f %s --json", "cannot be used with"),
    ] {
        consume(world, "t", flags).assert_fails(2, cause);
    }
    klamm("consume").assert_fails(2, "--topic");
    klamm("").assert_fails(2, "Usage");
}

fn a_bad_setting_is_named(world: &World) {
    klamm("consume -t t").assert_fails(1, "bootstrap.servers");
    klamm("consume -t t -b 127.0.0.1:port").assert_fails(1, "bootstrap.servers");
    consume(world, "t", "-X grup.id=g").assert_fails(1, "grup.id");
    consume(world, "t", "-X max.poll.records=0").assert_fails(1, "max.poll.records");
    consume(world, "a/b", "-e").assert_fails(1, "a/b");

    let stderr = consume(world, "t", "-X hunter2").assert_fails(1, "KEY=VALUE");
    assert!(!stderr.contains("hunter2"));
}

fn an_empty_group_is_no_group(world: &World) {
    let topic = world.topic_with(1, 1);
    let flags = "-e -X group.id=g -X group.id=";
    assert_eq!(consume(world, &topic, flags).output(), "0\n");
}

fn a_missing_topic_or_partition_does_not_pass_for_an_empty_one(world: &World) {
    let topic = world.topic(2);
    let runs = [
        (
            consume(world, &topic, "missing -e"),
            "\"missing\" does not exist",
        ),
        (
            consume(world, "missing", &group(world)),
            "\"missing\" does not exist",
        ),
        (consume(world, &topic, "-e -p 2"), "the topic has 2"),
    ];
    for (klamm, cause) in runs {
        klamm.assert_fails(1, cause);
    }
}

fn an_unreachable_broker_is_named(_: &World) {
    let port = Port::reserve();
    let address = port.address();
    let klamm = klamm(&format!("consume -b {address} -t t -e"));
    klamm.assert_fails(1, &format!("cannot reach Kafka at {address}"));
}

fn a_corrupt_batch_stops_it_after_what_came_before(world: &World) {
    let topic = world.topic(1);
    (0..3).for_each(|number| world.produce(&topic, numbered(0, number..number + 1)));
    world.sim().cluster().corrupt((&topic, 0), 1).unwrap();

    let mut klamm = consume(world, &topic, &format!("-e {}", group(world)));

    assert_eq!(klamm.lines(1), ["0"]);
    klamm.assert_fails(1, "CRC");
    assert_eq!(world.committed(&topic), [Some(1)]);
    assert_eq!(consume(world, &topic, "-e -o 2").output(), "2\n");
}
