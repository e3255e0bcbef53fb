//! `klamm sim` and `klamm demo`, which bring their own cluster.

use klamm_scenarios::{Scenario, World};

use crate::support::*;

pub(crate) fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(sim_serves_its_topics_on_loopback_until_a_signal).sim_only(),
        Scenario::new(sim_refuses_a_bad_topic_and_a_port_in_use).sim_only(),
        Scenario::new(the_demo_reads_again_what_was_unfinished_and_fits_one_screen).sim_only(),
    ]
}

fn sim_serves_its_topics_on_loopback_until_a_signal(_: &World) {
    let sim = klamm("sim --port 0 --brokers 2 --topic three:3 --topic one");
    let brokers = sim.await_log(" at ");
    assert_eq!(brokers.matches("127.0.0.1:").count(), 2);
    let consume = |flags| klamm(&format!("consume -b {brokers} -e {flags}"));

    assert_eq!(consume("-t three one -G g").output(), "");
    consume("-t three -p 3").assert_fails(1, "the topic has 3");

    sim.signal("TERM");
    assert_eq!(sim.output(), "");
}

fn sim_refuses_a_bad_topic_and_a_port_in_use(world: &World) {
    klamm("sim --port 0 -t t:0").assert_fails(2, "NAME:PARTITIONS");
    klamm("sim --port 0 -t t:20000").assert_fails(1, "10,000");
    klamm("sim --port 0 -t a/b").assert_fails(1, "a/b");
    klamm("sim --port 0 -t t -t t").assert_fails(1, "exists already");
    let taken = world.addresses()[0];
    klamm(&format!("sim --port {}", taken.port())).assert_fails(1, &taken.to_string());
}

fn the_demo_reads_again_what_was_unfinished_and_fits_one_screen(_: &World) {
    let output = klamm("demo").output();

    let after_the_kill = output.split_once("B is killed").unwrap().1;
    assert!(
        after_the_kill.lines().next().unwrap().contains(" at 3"),
        "{output}"
    );
    assert!(after_the_kill.contains("offsets 3 to 5"), "{output}");
    assert!(
        output.ends_with("12 records: 3 read again, 0 finished twice, 0 lost.\n"),
        "{output}"
    );
    assert!(output.lines().count() <= 24, "{output}");
    assert!(output.lines().all(|line| line.len() <= 80), "{output}");
}
