//! `klamm produce`.

use klamm_scenarios::{Scenario, World, wait_until};
use klamm_sim::{Api, Fault, Injection};
use klamm_testkit::{Port, Record};

use crate::support::*;

pub(crate) fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(each_line_is_a_record_with_its_bytes_unchanged),
        Scenario::new(keys_headers_a_partition_and_a_codec_are_applied),
        Scenario::new(a_line_is_sent_while_stdin_stays_open).sim_only(),
        Scenario::new(a_line_that_is_too_long_ends_it_before_the_line_does).sim_only(),
        Scenario::new(a_refused_record_ends_it_while_stdin_stays_open).sim_only(),
        Scenario::new(a_signal_sends_what_was_taken_and_another_gives_up).sim_only(),
        Scenario::new(a_signal_after_the_end_of_stdin_still_sends_the_rest).sim_only(),
        #[cfg(target_os = "linux")]
        Scenario::new(ctrl_c_at_a_terminal_does_not_hide_a_line_that_was_not_sent).sim_only(),
        Scenario::new(what_it_cannot_do_is_named).sim_only(),
    ]
}

fn produce(world: &World, topic: &str, flags: &str) -> Klamm {
    klamm(&format!(
        "produce -b {} -t {topic} {flags}",
        world.bootstrap()
    ))
}

fn stored(world: &World, topic: &str) -> Vec<Record> {
    let untimed = |record| Record {
        timestamp: None,
        ..record
    };
    let records = world.read(topic).into_iter();
    records.map(|it| untimed(it.record)).collect()
}

fn each_line_is_a_record_with_its_bytes_unchanged(world: &World) {
    let topic = world.topic(1);
    let long = vec![b'x'; 600_000];
    let lines = [
        &b"\xef\xbb\xbfa:b"[..],
        b"crlf\r",
        b" ",
        b"\0\xff\x1b",
        &long,
        b"last",
    ];

    let printed = produce(world, &topic, "")
        .feed(&lines.join(&b"\n\n"[..]))
        .output();

    assert_eq!(printed, "");
    assert!(stored(world, &topic) == lines.map(|line| Record::to(0).value(line)));
    assert_eq!(produce(world, &topic, "").output(), "");
}

fn keys_headers_a_partition_and_a_codec_are_applied(world: &World) {
    let topic = world.topic(3);
    let flags = r"-p 1 -K \t -H a=1=2 -H b -H a= -z zstd";

    produce(world, &topic, flags)
        .feed(b"k\tv\tw\nno key\n\t\n")
        .output();
    produce(world, &topic, r"-p 2 -K :\x3a -Z")
        .feed(b"a:b::\n::v\n")
        .output();

    let headed = || (Record::to(1).header("a", "1=2").null_header("b")).header("a", "");
    let expected = [
        headed().key("k").value("v\tw"),
        headed().value("no key"),
        headed().key("").value(""),
        Record::to(2).key("a:b"),
        Record::to(2).value("v"),
    ];
    assert_eq!(stored(world, &topic), expected);
}

fn a_line_is_sent_while_stdin_stays_open(world: &World) {
    let topic = world.topic(1);

    let klamm = produce(world, &topic, "").feed(b"one\ntw");
    wait_until("it is written", || world.end_offsets(&topic) == [1]);
    klamm.feed(b"o\n").output();

    assert_eq!(stored(world, &topic)[1], Record::to(0).value("two"));
}

fn a_line_that_is_too_long_ends_it_before_the_line_does(world: &World) {
    let topic = world.topic(1);
    let klamm = produce(world, &topic, "-X max.request.size=2000");

    let mut klamm = klamm.feed(b"fits\n\n").feed(&[b'x'; 2001]);
    klamm.await_exit();

    let cause = "line 3 is longer than max.request.size (2000 bytes) (records written: 1)";
    klamm.assert_fails(1, cause);
    assert_eq!(stored(world, &topic), [Record::to(0).value("fits")]);
}

fn a_refused_record_ends_it_while_stdin_stays_open(world: &World) {
    const TOPIC_AUTHORIZATION_FAILED: i16 = 29;
    let topic = world.topic(1);
    let refusal = Injection::new(Api::Produce, Fault::Error(TOPIC_AUTHORIZATION_FAILED));
    world.sim().cluster().inject(refusal.times(2));

    let mut waiting = produce(world, &topic, "").feed(b"one\n");
    waiting.await_exit();
    let at_the_end = produce(world, &topic, "").feed(b"two");

    waiting.assert_fails(1, "TOPIC_AUTHORIZATION_FAILED");
    at_the_end.assert_fails(1, "TOPIC_AUTHORIZATION_FAILED");
}

fn a_signal_sends_what_was_taken_and_another_gives_up(world: &World) {
    const NOT_ENOUGH_REPLICAS: i16 = 19;
    let (topic, cluster) = (world.topic(1), || world.sim().cluster());
    let retrying = || {
        let refusal = Injection::new(Api::Produce, Fault::Error(NOT_ENOUGH_REPLICAS));
        cluster().inject(refusal.times(u64::MAX));
        let before = cluster().requests(Api::Produce);
        let klamm = produce(world, &topic, "").feed(b"one\n");
        wait_until("it tries", || cluster().requests(Api::Produce) > before);
        klamm
    };

    let mut patient = retrying();
    patient.signal("TERM");
    cluster().clear_injections();
    patient.await_exit();
    patient.assert_fails(1, "interrupted (records written: 1)");

    let impatient = retrying();
    wait_until("it gives up", || {
        impatient.signal("INT");
        impatient.has_logged("before every record was confirmed")
    });
    impatient.assert_fails(1, "records written: 0");
}

fn a_signal_after_the_end_of_stdin_still_sends_the_rest(world: &World) {
    const NOT_ENOUGH_REPLICAS: i16 = 19;
    let (topic, cluster) = (world.topic(1), || world.sim().cluster());
    let refusal = Injection::new(Api::Produce, Fault::Error(NOT_ENOUGH_REPLICAS));
    cluster().inject(refusal.times(u64::MAX));
    let mut klamm = produce(world, &topic, "-v").feed(b"one");
    klamm.close_stdin();
    wait_until("it tries again", || cluster().requests(Api::Produce) > 1);

    klamm.signal("TERM");
    klamm.await_log("until the next signal");
    cluster().clear_injections();
    klamm.await_exit();

    assert_eq!(world.end_offsets(&topic), [1]);
}

#[cfg(target_os = "linux")]
fn ctrl_c_at_a_terminal_does_not_hide_a_line_that_was_not_sent(world: &World) {
    use klamm_testkit::proxy::{Action, api};

    let relay = world.relay();
    relay.on_request(api::METADATA, |frame| {
        let is_for_a_send = frame.bytes.windows(7).any(|it| it == b"stalled");
        if is_for_a_send {
            Action::Hold
        } else {
            Action::Forward
        }
    });
    let klamm = on_a_terminal(&format!("produce -b {} -t stalled", relay.bootstrap()));
    let klamm = klamm.feed(b"one\n");
    wait_until("it asks about the topic", || relay.held() > 0);

    let mut klamm = klamm.feed(b"\x03");

    assert_eq!(klamm.await_exit(), Some(1));
    let shown = String::from_utf8(klamm.end().stdout).unwrap();
    assert!(shown.contains("before the last line was sent"), "{shown}");
}

fn what_it_cannot_do_is_named(world: &World) {
    let (topic, port) = (world.topic(2), Port::reserve());
    let nowhere = klamm(&format!("produce -b {} -t t", port.address()));
    for (klamm, code, cause) in [
        (
            produce(world, "missing", ""),
            1,
            "\"missing\" does not exist",
        ),
        (produce(world, &topic, "-p 2"), 1, "the topic has 2"),
        (produce(world, &topic, "-z brotli"), 2, "zstd"),
        (produce(world, &topic, r"-K \q"), 2, "escapes are"),
        (
            produce(world, &topic, "--key-delimiter="),
            2,
            "cannot be empty",
        ),
        (nowhere, 1, "cannot reach Kafka"),
    ] {
        klamm.feed(b"line\n").assert_fails(code, cause);
    }
    assert_eq!(world.end_offsets(&topic), [0, 0]);
}
