//! `klamm topics`, `klamm offsets`, and the progress bar.

use klamm_scenarios::{Scenario, Wait, World, unique};
use klamm_sim::{Api, Append, Fault, Injection};
use klamm_std::Position;
use serde_json::{Value, json};

use crate::support::*;

pub(crate) fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(a_topic_is_created_listed_grown_and_deleted),
        Scenario::new(tables_are_aligned).sim_only(),
        Scenario::new(one_bad_topic_fails_the_command_but_not_the_others).sim_only(),
        Scenario::new(a_flag_of_another_action_is_a_usage_error).sim_only(),
        Scenario::in_group(offsets_show_the_lag_and_escape_what_the_cluster_says),
        Scenario::new(the_lag_counts_an_open_transaction_unless_told_otherwise).sim_only(),
        Scenario::new(offsets_are_shown_when_their_owners_cannot_be).sim_only(),
        #[cfg(target_os = "linux")]
        Scenario::new(a_bar_shows_only_on_a_terminal_that_the_records_bypass).sim_only(),
    ]
}

fn run(world: &World, command: &str, flags: &str) -> Klamm {
    klamm(&format!("{command} -b {} {flags}", world.bootstrap()))
}

fn objects(klamm: Klamm) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap();
    klamm.output().lines().map(parse).collect()
}

fn a_topic_is_created_listed_grown_and_deleted(world: &World) {
    let topic = unique("topic");
    let topics = |flags: &str| objects(run(world, "topics", &format!("{flags} {topic} --json")));
    let listed = || {
        let all = objects(run(world, "topics", "list -J"));
        all.into_iter().find(|it| it["topic"] == *topic)
    };

    let created = topics("create --partitions 2 --replication-factor 1 --with retention.ms=600000");
    assert_eq!(created, [json!({"topic": topic, "result": "created"})]);
    assert_eq!(world.end_offsets(&topic), [0, 0]);
    let summary = listed().unwrap();
    assert!(summary["partitions"] == 2 && summary["replication_factor"] == 1);

    topics("grow --partitions 3");
    let described = topics("describe");
    assert_eq!(
        (described.len(), &described[2]["partition"]),
        (3, &json!(2))
    );
    assert_eq!(described[2]["in_sync"], json!([described[2]["leader"]]));

    topics("delete");
    assert_eq!(listed(), None);
}

fn tables_are_aligned(world: &World) {
    world.topic_named("a", 12);
    world.topic_named("a-longer-name", 1);

    assert_eq!(
        run(world, "topics", "list").output(),
        "TOPIC          PARTITIONS  REPLICAS\n\
         a              12          1\n\
         a-longer-name  1           1\n"
    );
    assert_eq!(
        run(world, "topics", "describe a-longer-name").output(),
        "TOPIC          PARTITION  LEADER  REPLICAS  IN-SYNC\n\
         a-longer-name  0          1       1         1\n"
    );
}

fn one_bad_topic_fails_the_command_but_not_the_others(world: &World) {
    world.topic_named("old", 1);

    let ended = run(world, "topics", "create old new a/b").end();

    assert_eq!(ended.code, Some(1));
    assert_eq!(ended.stdout, b"TOPIC  RESULT\nnew    created\n");
    assert!(ended.stderr.contains("\"old\" exists already"), "{ended:?}");
    assert!(ended.stderr.contains("\"a/b\" is not a topic name"));
    let bad_setting = run(world, "topics", "create t --with max.message.bytes=much");
    bad_setting.assert_fails(1, "INVALID_CONFIG");
    run(world, "topics", "delete missing").assert_fails(1, "does not exist");
    run(world, "offsets", "-G missing").assert_fails(1, "group \"missing\" does not exist");
}

fn a_flag_of_another_action_is_a_usage_error(world: &World) {
    world.topic_named("kept", 2);
    for (flags, cause) in [
        ("delete kept --partitions 1", "only for create and grow"),
        ("grow kept --partitions 3 --with a=b", "only for create"),
        ("grow kept", "--partitions"),
        ("delete", "<TOPIC>"),
        ("create t --partitions 0", "--partitions"),
    ] {
        run(world, "topics", flags).assert_fails(2, cause);
    }
    assert_eq!(world.end_offsets("kept").len(), 2);
}

fn offsets_show_the_lag_and_escape_what_the_cluster_says(world: &World) {
    let (topic, name) = (world.topic(2), "a\x1b[2J\tb\nü");
    world.produce_numbered(&topic, 0..1, 0..4);
    let setup = world.consumer().manual_commit().set("client.id", name);
    let mut member = setup.subscribe([&topic]);
    member.read(4);
    member.commit_partitions([(&topic, 0)]).wait().unwrap();
    world.produce_numbered(&topic, 0..2, 0..3);
    let offsets = |flags| run(world, "offsets", &format!("-G {} {flags}", world.group()));

    let table = offsets("").output();
    let first = objects(offsets("--json")).remove(0);
    member.close().unwrap();
    let idle = objects(offsets("--json"));

    let cells: Vec<Vec<_>> = (table.lines().map(|it| it.split_whitespace().collect())).collect();
    let escaped = r"a\u{1b}[2J\tb\nü";
    let expected = [
        ["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "CLIENT"],
        [&topic, "0", "4", "7", "3", escaped],
        [&topic, "1", "-", "3", "-", escaped],
    ];
    assert_eq!(cells, expected);
    assert!(first["client_id"] == name && first["lag"] == 3, "{first}");
    let unread = json!({
        "topic": topic, "partition": 1, "committed": null, "end": 3, "lag": null,
        "client_id": null, "metadata": null,
    });
    assert_eq!(idle[1], unread);
}

/// Makes the group `billing` commit `offset` in partition 0.
fn commit(world: &World, topic: &str, offset: i64) {
    let offsets = [((topic, 0), Position::before(offset))];
    let admin = world.reader().admin();
    admin
        .set_group_offsets("billing", offsets)
        .wait()
        .unwrap()
        .all()
        .unwrap();
}

fn the_lag_counts_an_open_transaction_unless_told_otherwise(world: &World) {
    let topic = world.topic(1);
    let open = Append {
        transaction: Some(1),
        ..Append::default()
    };
    world
        .sim()
        .cluster()
        .append_with((&topic, 0), open, ["a", "b", "c"])
        .unwrap();
    commit(world, &topic, 2);
    let row = |flags| objects(run(world, "offsets", &format!("-G billing -J {flags}"))).remove(0);

    assert_eq!(row("")["lag"], 1);
    assert_eq!(row("-X isolation.level=read_committed")["end"], 0);
}

fn offsets_are_shown_when_their_owners_cannot_be(world: &World) {
    const GROUP_AUTHORIZATION_FAILED: i16 = 30;
    commit(world, &world.topic_with(1, 5), 2);
    let refusal = Fault::Error(GROUP_AUTHORIZATION_FAILED);
    world
        .sim()
        .cluster()
        .inject(Injection::new(Api::DescribeGroups, refusal));

    let ended = run(world, "offsets", "-G billing -J").end();

    assert_eq!(ended.code, Some(1), "{ended:?}");
    assert!(ended.stderr.contains("GROUP_AUTHORIZATION_FAILED"));
    let row: Value = serde_json::from_slice(&ended.stdout).unwrap();
    assert_eq!(row["lag"], 3);
}

#[cfg(target_os = "linux")]
fn a_bar_shows_only_on_a_terminal_that_the_records_bypass(world: &World) {
    let topic = world.topic_with(1, 1200);
    let consuming = format!("consume -b {} -t {topic}", world.bootstrap());
    let on_a_terminal = |rest| on_a_terminal(&format!("{consuming} {rest}")).output();

    let shown = on_a_terminal("-e > /dev/null");

    assert!(shown.contains("/1,200 records"), "{shown:?}");
    assert!(shown.ends_with("\x1b[2K"), "it is not cleared: {shown:?}");
    assert!(!on_a_terminal("-e").contains("records"));
    assert_eq!(on_a_terminal("-c 1200 > /dev/null"), "");
    assert_eq!(consume(world, &topic, "-e").end().stderr, "");
}
