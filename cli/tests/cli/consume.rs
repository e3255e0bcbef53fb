//! What `klamm consume` reads and prints.

use std::time::UNIX_EPOCH;

use klamm_scenarios::{Scenario, World, numbered, wait_until};
use klamm_testkit::Record;
use serde_json::{Value, json};

use crate::support::*;

const KEEP_OLD_RECORDS: &[(&str, &str)] = &[("retention.ms", "-1")];

pub(crate) fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(it_prints_every_topic_and_exits_though_some_partitions_are_empty),
        Scenario::new(a_format_has_every_field_and_leaves_bytes_as_they_are),
        Scenario::new(json_keeps_text_as_text_and_loses_no_other_bytes),
        Scenario::new(it_starts_where_it_is_told),
        Scenario::new(from_the_end_it_prints_only_what_comes_later),
        Scenario::new(it_exits_after_a_log_that_ends_in_an_aborted_transaction),
        Scenario::new(one_partition_is_committed_without_joining_the_group),
        Scenario::in_group(a_count_commits_exactly_what_was_printed),
        Scenario::in_group(a_member_exits_once_caught_up_and_reads_nothing_the_next_time),
        Scenario::in_group(an_offset_overrides_the_commit_once_and_not_after_a_rebalance),
        Scenario::new(with_auto_commit_off_a_group_only_looks),
    ]
}

fn it_prints_every_topic_and_exits_though_some_partitions_are_empty(world: &World) {
    let (full, partly, empty) = (world.topic_with(2, 2), world.topic(3), world.topic(1));
    world.produce(&partly, numbered(1, 7..8));

    let ended = consume(world, &full, &format!("{partly} --topic {empty} --exit")).end();

    assert_eq!((ended.code, ended.stderr.as_str()), (Some(0), ""));
    assert_eq!(
        sorted(str::from_utf8(&ended.stdout).unwrap()),
        ["0", "0", "1", "1", "7"]
    );
    assert_eq!(consume(world, &empty, "-e").output(), "");
}

fn a_format_has_every_field_and_leaves_bytes_as_they_are(world: &World) {
    let topic = world.topic_set(2, KEEP_OLD_RECORDS);
    let full = Record::to(1).key([0xff]).value("%s\n").header("a", "1");
    world.produce(
        &topic,
        vec![
            full.null_header("a").timestamp(5),
            Record::to(1).timestamp(6),
        ],
    );

    let ended = consume(
        world,
        &topic,
        r"-e -f %t|%p|%o|%T|%k|%K|%s|%S|%h|%%\\ä\t\r\n",
    )
    .end();

    let line = |fields: &[u8]| [topic.as_bytes(), fields, "|%\\ä\t\r\n".as_bytes()].concat();
    let lines = [
        line(b"|1|0|5|\xff|1|%s\n|3|a=1,a=NULL"),
        line(b"|1|1|6||-1||-1|"),
    ];
    assert_eq!((ended.code, ended.stdout), (Some(0), lines.concat()));
}

fn json_keeps_text_as_text_and_loses_no_other_bytes(world: &World) {
    let topic = world.topic_set(1, KEEP_OLD_RECORDS);
    let text = "\"grüße\"\\\n\0\u{1b}";
    let records = [
        Record::to(0)
            .key("")
            .value(text)
            .header(text, "")
            .null_header("h"),
        Record::to(0).value([0xff, 0, 0xc3]).header("h", [0x80]),
    ];
    world.produce(&topic, records.map(|record| record.timestamp(9)).into());

    let output = consume(world, &topic, "-e --json").output();

    let object = |offset, key: Value, value: Value, headers: Value| {
        json!({
            "topic": topic, "partition": 0, "offset": offset,
            "timestamp": 9, "timestamp_type": "create",
            "key": key, "value": value, "headers": headers,
        })
    };
    let first = json!([{ "key": text, "value": "" }, { "key": "h", "value": null }]);
    let second = json!([{ "key": "h", "value": { "base64": "gA==" } }]);
    let objects = output
        .lines()
        .map(|line| serde_json::from_str(line).unwrap());
    assert_eq!(
        objects.collect::<Vec<Value>>(),
        [
            object(0, json!(""), json!(text), first),
            object(1, json!(null), json!({ "base64": "/wDD" }), second),
        ]
    );
}

fn it_starts_where_it_is_told(world: &World) {
    let topic = world.topic(1);
    // Kafka refuses times far ahead, and retention takes those far behind.
    let now = UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let time = |offset: i64| now + offset * 10;
    let records = (0..5).map(|offset| Record::to(0).timestamp(time(offset)));
    world.produce(&topic, records.collect());
    world.delete_records(&topic, 0, 1);

    for (start, offsets) in [
        ("beginning", "1234"),
        ("stored", "1234"),
        ("end", ""),
        ("3", "34"),
        ("5", ""),
        ("-2", "34"),
        ("-9", "1234"),
        (&format!("s@{}", time(2) - 1), "234"),
        (&format!("s@{}", time(5)), ""),
    ] {
        let output = consume(world, &topic, &format!("-e -f %o -o {start}")).output();
        assert_eq!(output, offsets, "-o {start}");
    }
    consume(world, &topic, "-e -o 6 -X auto.offset.reset=none").assert_fails(1, "offset 6");
}

fn from_the_end_it_prints_only_what_comes_later(world: &World) {
    let topic = world.topic_with(1, 3);
    let flags = format!(
        "-o end -c 1 -v {} -X auto.commit.interval.ms=50",
        group(world)
    );
    let klamm = consume(world, &topic, &flags);
    klamm.await_log("assigned");
    wait_until("it has found the end", || {
        world.committed(&topic) == [Some(3)]
    });

    world.produce(&topic, numbered(0, 3..5));

    assert_eq!(klamm.output(), "3\n");
}

fn it_exits_after_a_log_that_ends_in_an_aborted_transaction(world: &World) {
    let topic = world.topic_with(1, 1);
    let mut transaction = world.transaction();
    transaction.send(&topic, numbered(0, 1..2));
    transaction.abort();

    assert_eq!(consume(world, &topic, "-e").output(), "0\n");
    let uncommitted = "-e --set isolation.level=read_uncommitted";
    assert_eq!(consume(world, &topic, uncommitted).output(), "0\n1\n");
}

fn one_partition_is_committed_without_joining_the_group(world: &World) {
    let topic = world.topic_with(3, 2);

    let mut klamm = consume(world, &topic, &format!(r"-p 1 -f %p:%o\n {}", group(world)));

    assert_eq!(klamm.lines(2), ["1:0", "1:1"]);
    assert_eq!(world.describe_group(world.group()).members, []);
    klamm.signal("TERM");
    assert_eq!(klamm.output(), "");
    assert_eq!(world.committed(&topic), [None, Some(2), None]);
}

fn a_count_commits_exactly_what_was_printed(world: &World) {
    let topic = world.topic_with(2, 5);
    let mut printed = String::new();

    for count in [0, 3, 4, 3] {
        let flags = format!(r"-c {count} -f %p:%o\n {}", group(world));
        let output = consume(world, &topic, &flags).output();

        assert_eq!(output.lines().count(), count);
        printed += &output;
        for (partition, committed) in world.committed(&topic).into_iter().enumerate() {
            let printed = printed.matches(&format!("{partition}:")).count();
            assert_eq!(committed.unwrap_or(0), printed as i64);
        }
    }
    let all = (0..10).map(|index| format!("{}:{}", index / 5, index % 5));
    assert_eq!(sorted(&printed), all.collect::<Vec<_>>());
}

fn a_member_exits_once_caught_up_and_reads_nothing_the_next_time(world: &World) {
    let topic = world.topic(3);
    world.produce_numbered(&topic, 0..2, 0..1200);
    let run = || consume(world, &topic, &format!("-e {}", group(world))).output();

    assert_eq!(run().lines().count(), 2400);

    assert_eq!(world.committed(&topic)[..2], [Some(1200); 2]);
    assert_eq!(world.describe_group(world.group()).members, []);
    assert_eq!(run(), "");
}

fn an_offset_overrides_the_commit_once_and_not_after_a_rebalance(world: &World) {
    let topic = world.topic_with(2, 1);
    consume(world, &topic, &format!("-e {}", group(world))).output();

    let mut klamm = consume(
        world,
        &topic,
        &format!("-o beginning -c 4 {}", group(world)),
    );
    assert_eq!(klamm.lines(2), ["0", "0"]);
    let mut other = world.consumer().spawn([&topic]);
    world.await_stable(2);
    other.close().unwrap();
    world.produce_numbered(&topic, 0..2, 1..2);

    assert_eq!(klamm.output(), "1\n1\n");
}

fn with_auto_commit_off_a_group_only_looks(world: &World) {
    let topic = world.topic_with(1, 2);
    let flags = format!("-e -X enable.auto.commit=false {}", group(world));

    assert_eq!(consume(world, &topic, &flags).output(), "0\n1\n");

    assert_eq!(world.committed(&topic), [None]);
}
