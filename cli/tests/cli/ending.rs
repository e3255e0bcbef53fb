//! How `klamm consume` ends: it commits what it has written, and nothing else.

use klamm_scenarios::{Scenario, World, numbered, wait_until};
use klamm_testkit::Port;

use crate::support::*;

/// Together far more than a pipe holds.
const RECORDS: u64 = 2000;
const SIZE: usize = 1000;

pub(crate) fn all() -> Vec<Scenario> {
    vec![
        Scenario::in_group(a_signal_commits_and_leaves),
        Scenario::new(a_signal_commits_and_leaves_while_the_pipe_is_full),
        Scenario::new(a_closed_pipe_ends_it_quietly_and_the_rest_is_not_committed),
        Scenario::new(a_signal_ends_the_wait_for_a_broker).sim_only(),
        Scenario::new(a_last_commit_that_fails_is_an_error).sim_only(),
        #[cfg(target_os = "linux")]
        Scenario::new(a_full_disk_is_an_error_and_commits_nothing).sim_only(),
    ]
}

/// Only the last commit can then store anything.
fn member(world: &World) -> String {
    format!("{} -X auto.commit.interval.ms=3600000", group(world))
}

fn a_signal_commits_and_leaves(world: &World) {
    let topic = world.topic(1);
    for (number, signal) in (0..).zip(["INT", "TERM"]) {
        world.produce(&topic, numbered(0, number..number + 1));
        let mut klamm = consume(world, &topic, &member(world));
        assert_eq!(klamm.lines(1), [number.to_string()]);

        klamm.signal(signal);

        assert_eq!(klamm.output(), "");
        assert_eq!(world.committed(&topic), [Some(number as i64 + 1)]);
        assert_eq!(world.describe_group(world.group()).members, []);
    }
}

fn a_signal_commits_and_leaves_while_the_pipe_is_full(world: &World) {
    let topic = world.topic(1);
    world.produce_padded(&topic, 0..1, 0..RECORDS, SIZE);
    let mut klamm = consume(world, &topic, &member(world));
    // The first delivery has at most 500 records. The second has begun, and cannot fit.
    klamm.lines(501);

    klamm.signal("TERM");

    assert_eq!(klamm.await_exit(), Some(0));
    let written = 501 + klamm.output().matches('\n').count() as i64;
    let committed = world.committed(&topic)[0].unwrap();
    assert!(written < RECORDS as i64);
    assert!(
        (1..=written).contains(&committed),
        "{committed} of {written}"
    );
    assert_eq!(world.describe_group(world.group()).members, []);
}

fn a_closed_pipe_ends_it_quietly_and_the_rest_is_not_committed(world: &World) {
    let topic = world.topic_with(1, 2);
    let mut klamm = consume(world, &topic, &member(world));
    klamm.lines(2);

    klamm.close_stdout();
    world.produce_padded(&topic, 0..1, 2..RECORDS, SIZE);

    let ended = klamm.end();
    assert_eq!((ended.code, ended.stderr.as_str()), (Some(0), ""));
    assert_eq!(world.committed(&topic), [Some(2)]);
    assert_eq!(world.describe_group(world.group()).members, []);
}

fn a_signal_ends_the_wait_for_a_broker(_: &World) {
    let port = Port::reserve();
    let klamm = klamm(&format!("consume -b {} -t t -G g", port.address()));
    klamm.await_log("the connection failed");

    klamm.signal("INT");

    let ended = klamm.end();
    // It may have given up by itself just before.
    assert!(ended.code == Some(0) || ended.stderr.contains("cannot reach Kafka"));
}

fn a_last_commit_that_fails_is_an_error(world: &World) {
    let topic = world.topic_with(1, 1);
    let mut klamm = consume(world, &topic, &member(world));
    klamm.lines(1);
    world.kill_broker(1);
    wait_until("it is cut off", || world.sim().cluster().connections() == 0);

    klamm.signal("INT");

    klamm.assert_fails(1, "may be read again");
}

#[cfg(target_os = "linux")]
fn a_full_disk_is_an_error_and_commits_nothing(world: &World) {
    let topic = world.topic_with(1, 2);
    let full = std::fs::File::options().write(true).open("/dev/full");
    let arguments = format!(
        "consume -b {} -t {topic} {}",
        world.bootstrap(),
        group(world)
    );

    Klamm::start(&arguments, full.unwrap().into()).assert_fails(1, "cannot write to stdout");

    assert_eq!(world.committed(&topic)[0].unwrap_or(0), 0);
}
