use std::time::Duration;

use klamm_testkit::{shared, unique, wait_until};
use rusqlite::Connection;

use crate::program::{CLASSIC, CONSUMER, Program, wait_for_members};

const PARTITIONS: i32 = 4;
const PER_ROUND: u64 = 1000;

fn each_record_is_stored_once(protocol: &[&str]) {
    let kafka = shared();
    let (topic, group) = (kafka.create_topic(PARTITIONS), unique("group"));
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("sink.db");
    let db = Connection::open(&file).unwrap();
    db.busy_timeout(Duration::from_secs(60)).unwrap();
    // Or the sinks' writing would keep this reader out until they had nothing left to do.
    db.pragma_update(None, "journal_mode", "wal").unwrap();

    let start = || {
        let group = format!("group.id={group}");
        let own = [&topic, file.to_str().unwrap(), &group, "max.poll.records=7"];
        Program::start(
            env!("CARGO_BIN_EXE_sqlite_sink"),
            &[&own, protocol].concat(),
        )
    };
    // The table is missing until the first sink has started.
    let count = "SELECT count(*) FROM records";
    let stored = || db.query_row(count, [], |row| row.get(0)).unwrap_or(0_i64);
    let mut rounds = 0;
    let mut get_busy = || {
        let before = stored();
        let numbers = rounds * PER_ROUND..(rounds + 1) * PER_ROUND;
        kafka.produce_numbered(&topic, 0..PARTITIONS, numbers);
        rounds += 1;
        wait_until("rows are being written", || stored() > before);
    };

    let mut oldest = start();
    for _ in 0..2 {
        let next = start();
        get_busy();
        wait_for_members(&group, 2);
        get_busy();
        oldest.kill();
        oldest = next;
        wait_for_members(&group, 1);
    }
    get_busy();
    let numbers = 0..rounds * PER_ROUND;
    let expected: Vec<_> = numbers.map(|n| n.to_string().into_bytes()).collect();
    let total = expected.len() as i64 * i64::from(PARTITIONS);
    wait_until("all is stored", || stored() >= total);
    oldest.finish();

    let select = "SELECT value FROM records WHERE part = ? ORDER BY rowid";
    let mut select = db.prepare(select).unwrap();
    for partition in 0..PARTITIONS {
        let values = select.query_map([partition], |row| row.get::<_, Vec<u8>>(0));
        let values: Vec<_> = values.unwrap().map(Result::unwrap).collect();
        assert!(values == expected, "partition {partition} differs");
    }
    assert_eq!(kafka.committed(&group), []);
}

#[test]
#[ignore = "needs real Kafka"]
fn sinks_that_are_killed_and_rebalanced_store_each_record_once() {
    each_record_is_stored_once(CLASSIC);
}

mod kafka4 {
    use super::*;

    #[test]
    #[ignore = "needs real Kafka"]
    fn sinks_that_are_killed_and_rebalanced_store_each_record_once() {
        each_record_is_stored_once(CONSUMER);
    }
}
