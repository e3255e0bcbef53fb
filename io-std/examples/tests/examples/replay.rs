use klamm_testkit::{Commit, Record, shared, unique};

use crate::program::Program;

#[test]
#[ignore = "needs real Kafka"]
fn a_replay_starts_at_its_time_and_commits_nothing() {
    let kafka = shared();
    let (topic, group) = (kafka.create_topic(4), unique("group"));
    // Partition 0 straddles the time, 1 is newer, 2 is older, and 3 is empty.
    let times = [(0, 1000), (0, 2000), (0, 3000), (1, 2500), (2, 1999)];
    let record = |(p, time): (i32, i64)| Record::to(p).timestamp(time).value(format!("t{time}"));
    kafka.produce(&topic, times.map(record));
    let commits = [Commit::new(&topic, 0, 2)];
    kafka.set_committed(&group, &commits);

    let arguments = [&topic, "2000", &format!("group.id={group}")];
    let mut replay = Program::start(env!("CARGO_BIN_EXE_replay"), &arguments);
    replay.finish();

    let mut lines = replay.lines();
    lines.sort();
    assert_eq!(lines, ["0 1 t2000", "0 2 t3000", "1 0 t2500"]);
    assert_eq!(kafka.committed(&group), commits);
}
