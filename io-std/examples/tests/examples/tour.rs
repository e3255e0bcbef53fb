use klamm_testkit::{Commit, Record, shared, unique, wait_until};

use crate::program::Program;

fn start(lesson: &str, topic: &str, group: &str, settings: &[&str]) -> Program {
    let group = format!("group.id={group}");
    let arguments = [&[lesson, topic, &group], settings].concat();
    Program::start(env!("CARGO_BIN_EXE_tour"), &arguments)
}

/// What a lesson that ends by itself prints.
#[track_caller]
fn run(lesson: &str, topic: &str, group: &str) -> Vec<String> {
    let mut program = start(lesson, topic, group, &[]);
    program.finish();
    program.lines()
}

#[track_caller]
fn await_line(program: &Program, line: &str) {
    wait_until(line, || program.lines().iter().any(|it| it == line));
}

fn topic_with(values: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> String {
    let topic = shared().create_topic(1);
    shared().produce(&topic, values.into_iter().map(|it| Record::to(0).value(it)));
    topic
}

#[test]
#[ignore = "needs real Kafka"]
fn lesson_1_puts_each_key_where_java_would() {
    let (kafka, prefix) = (shared(), unique("topic"));

    let mut told = run("produce", &prefix, "");

    let mut expected = Vec::new();
    for (number, count) in [(1, 1), (2, 2), (3, 2)] {
        let topic = format!("{prefix}{number}");
        let stored = kafka.read(&topic);
        assert_eq!((kafka.partitions(&topic).len(), stored.len()), (count, 7));
        for n in 0..7 {
            let partition = i32::from(count == 2 && [0, 3, 4].contains(&n));
            let (key, value) = (format!("key-{n}"), format!("value-{n}"));
            expected.push(format!("{key} is in {topic}-{partition}"));
            let sent = Record::to(partition).key(key).value(value);
            let untimed = |it: &Record| Record {
                timestamp: None,
                ..it.clone()
            };
            assert!(
                stored.iter().any(|it| untimed(&it.record) == sent),
                "{sent:?}"
            );
        }
    }
    told.sort();
    expected.sort();
    assert_eq!(told, expected);
}

#[test]
#[ignore = "needs real Kafka"]
fn lesson_2_reads_again_exactly_what_was_not_committed() {
    let prefix = unique("topic");
    run("produce", &prefix, "");

    let after = |lesson| {
        let group = unique("group");
        assert_eq!(run(lesson, &prefix, &group).len(), 21);
        run(lesson, &prefix, &group)
    };

    assert_eq!(after("commit-nothing").len(), 21);
    assert_eq!(after("commit-all").len(), 0);
    let rest = after("commit-ones");
    assert_eq!(rest.len(), 15);
    assert!(rest.iter().all(|line| line.contains("-0 key-")), "{rest:?}");
}

#[test]
#[ignore = "needs real Kafka"]
fn lesson_3_commits_by_itself_and_resets_to_the_earliest() {
    let (kafka, topic, group) = (shared(), topic_with(["a", "b"]), unique("group"));

    let mut new = start("auto-commit", &topic, &group, &[]);
    wait_until("the timer commits", || {
        kafka.committed_offsets(&group, &topic) == [Some(2)]
    });
    new.finish();
    kafka.produce_numbered(&topic, [0], 0..5);
    kafka.delete_records(&topic, 0, 5);
    let mut late = start("auto-commit", &topic, &group, &[]);
    await_line(&late, "read 6");
    late.finish();

    assert_eq!(new.lines(), ["read 0", "read 1"]);
    assert_eq!(late.lines(), ["missed 2 to 5", "read 5", "read 6"]);
}

#[test]
#[ignore = "needs real Kafka"]
fn lesson_4_commits_in_the_background_or_with_a_timeout() {
    let topic = topic_with(["0", "1"]);
    for lesson in ["background-commit", "timed-commit"] {
        let group = unique("group");

        let mut program = start(lesson, &topic, &group, &[]);
        await_line(&program, "committed");
        program.finish();

        assert_eq!(shared().committed_offsets(&group, &topic), [Some(2)]);
    }
}

#[test]
#[ignore = "needs real Kafka"]
fn lesson_4_goes_on_after_a_rebalance_has_overtaken_its_commit() {
    let (topic, group) = (topic_with(["3000"]), unique("group"));

    let mut program = start(
        "timed-commit",
        &topic,
        &group,
        &["max.poll.interval.ms=1000"],
    );
    await_line(&program, "overtaken by a rebalance");
    program.finish();

    assert_eq!(shared().committed(&group), []);
}

#[test]
#[ignore = "needs real Kafka"]
fn lesson_5_commits_each_record_with_metadata_and_repeats_none() {
    let (kafka, group) = (shared(), unique("group"));
    let topic = kafka.create_topic(1);

    run("avro-send", &topic, "");
    let (first, second) = (
        run("avro-read", &topic, &group),
        run("avro-read", &topic, &group),
    );

    let last = &kafka.read(&topic)[2].record;
    assert_eq!(last.key.as_deref(), Some(&[0, 0, 0, 2][..]));
    assert_eq!(last.value.as_deref(), Some(&b"\x0cuser-2\x40"[..]));
    let users = ["0: user-0 is 30", "1: user-1 is 31", "2: user-2 is 32"];
    assert_eq!(first, [&users[..], &["committed 3 (after 2)"]].concat());
    assert_eq!(second, ["committed 3 (after 2)"]);
    let Commit {
        offset, metadata, ..
    } = &kafka.committed(&group)[0];
    assert_eq!((*offset, metadata.as_str()), (3, "after 2"));
}

#[test]
#[ignore = "needs real Kafka"]
fn lesson_6_starts_at_offset_100_and_starts_over_after_an_error() {
    let topic = |at_100| topic_with(["5"].into_iter().chain(["+1"; 99]).chain([at_100, "+1"]));

    let (direct, again) = (run("seek", &topic("7"), ""), run("seek", &topic("+1"), ""));

    assert_eq!(direct, ["100: 7", "101: 8"]);
    assert_eq!(again[0], "cannot apply offset 100; starting over");
    let totals: Vec<_> = (0..102).map(|n| format!("{n}: {}", n + 5)).collect();
    assert_eq!(again[1..], totals);
}

#[test]
#[ignore = "needs real Kafka"]
fn lesson_7_places_stamps_and_counts_its_records() {
    let topic = shared().create_topic(3);

    let lines = run("hooks", &topic, "");

    let (normal, urgent) = ("normal is in partition 0", "urgent is in partition 2");
    assert_eq!(lines, [normal, urgent, normal, "3 were written"]);
    assert_eq!(shared().end_offsets(&topic), [2, 0, 1]);
    let stamp = Record::default().header("source", "tour").headers;
    assert!(
        shared()
            .read(&topic)
            .iter()
            .all(|it| it.record.headers == stamp)
    );
}
