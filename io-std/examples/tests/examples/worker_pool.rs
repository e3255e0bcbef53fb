use std::collections::BTreeSet;

use klamm_testkit::{Record, shared, unique, wait_until};

use crate::program::{CLASSIC, CONSUMER, Program, wait_for_members};

const PARTITIONS: i32 = 4;
const JOBS_PER_ROUND: i64 = 50;
const AN_HOUR: i64 = 3_600_000;

struct Pools {
    topic: String,
    group: String,
    protocol: &'static [&'static str],
    programs: Vec<Program>,
}

impl Pools {
    fn new(protocol: &'static [&'static str]) -> Self {
        Self {
            topic: shared().create_topic(PARTITIONS),
            group: unique("group"),
            protocol,
            programs: Vec::new(),
        }
    }

    fn start_one(&mut self) {
        let group = format!("group.id={}", self.group);
        let quick = ["auto.commit.interval.ms=10", "handover.grace.ms=200"];
        let arguments = [&[self.topic.as_str(), &group], &quick, self.protocol].concat();
        let program = Program::start(env!("CARGO_BIN_EXE_worker_pool"), &arguments);
        self.programs.push(program);
    }

    /// Adds jobs of uneven lengths to every partition.
    fn add_round(&self) {
        let job = |partition, n: i64| Record::to(partition).value((n * 7 % 40).to_string());
        let jobs = (0..PARTITIONS).flat_map(|p| (0..JOBS_PER_ROUND).map(move |n| job(p, n)));
        shared().produce(&self.topic, jobs);
    }

    /// The offsets of the jobs of `partition` that have reached `stage`, pool by pool.
    fn jobs(&self, stage: &str, partition: i32) -> Vec<i64> {
        let prefix = format!("{stage} {partition} ");
        let lines = self.programs.iter().flat_map(Program::lines);
        let offsets = lines.filter_map(|line| line.strip_prefix(&prefix)?.parse().ok());
        offsets.collect()
    }

    /// Waits for `condition`, checking all the while that no commit has passed unfinished work.
    #[track_caller]
    fn wait_until(&self, what: &str, condition: impl Fn(&[Option<i64>]) -> bool) {
        wait_until(what, || {
            let committed = shared().committed_offsets(&self.group, &self.topic);
            for (partition, committed) in (0..).zip(&committed) {
                let finished = BTreeSet::from_iter(self.jobs("finished", partition));
                let skipped = (0..committed.unwrap_or(0)).find(|job| !finished.contains(job));
                assert_eq!(skipped, None, "partition {partition} is at {committed:?}");
            }
            condition(&committed)
        });
    }

    /// Adds a round of jobs, and waits until some of them are done.
    #[track_caller]
    fn get_busy(&self) {
        let start = shared().end_offsets(&self.topic)[0];
        self.add_round();
        self.wait_until("the round is under way", |_| {
            (0..PARTITIONS).any(|p| self.jobs("finished", p).iter().any(|&job| job > start))
        });
    }
}

fn kills_and_rebalances_skip_no_job(protocol: &'static [&'static str]) {
    let mut pools = Pools::new(protocol);
    pools.start_one();
    pools.get_busy();

    pools.start_one();
    pools.get_busy();
    wait_for_members(&pools.group, 2);
    pools.get_busy();
    pools.programs[0].kill();

    pools.start_one();
    pools.get_busy();
    let end = [Some(4 * JOBS_PER_ROUND); PARTITIONS as usize];
    pools.wait_until("all is committed", |committed| committed == end);
    pools.programs[1..].iter_mut().for_each(Program::finish);

    let first_finishes = &pools.jobs("finished", 0)[..JOBS_PER_ROUND as usize];
    assert!(!first_finishes.is_sorted(), "jobs finished in order");
}

fn a_stuck_job_holds_back_its_partition_alone(protocol: &'static [&'static str]) {
    let mut pools = Pools::new(protocol);
    pools.add_round();
    let stuck = shared().produce(&pools.topic, [Record::to(0).value(AN_HOUR.to_string())])[0];
    pools.add_round();
    let held_back = |committed: &[Option<i64>]| {
        committed[0] == Some(stuck) && committed[1..] == [Some(2 * JOBS_PER_ROUND); 3]
    };

    pools.start_one();
    pools.wait_until("the rest is done", |committed| {
        held_back(committed) && pools.jobs("finished", 0).len() as i64 >= 2 * JOBS_PER_ROUND
    });
    pools.start_one();
    wait_for_members(&pools.group, 2);
    pools.programs[0].kill();

    let started = format!("started 0 {stuck}");
    pools.wait_until("the survivor has the stuck job", |committed| {
        held_back(committed) && pools.programs[1].lines().contains(&started)
    });
}

#[test]
#[ignore = "needs real Kafka"]
fn a_pool_that_is_killed_and_rebalanced_skips_no_job() {
    kills_and_rebalances_skip_no_job(CLASSIC);
}

#[test]
#[ignore = "needs real Kafka"]
fn a_stuck_job_goes_to_the_next_owner() {
    a_stuck_job_holds_back_its_partition_alone(CLASSIC);
}

mod kafka4 {
    use super::*;

    #[test]
    #[ignore = "needs real Kafka"]
    fn a_pool_that_is_killed_and_rebalanced_skips_no_job() {
        kills_and_rebalances_skip_no_job(CONSUMER);
    }

    #[test]
    #[ignore = "needs real Kafka"]
    fn a_stuck_job_goes_to_the_next_owner() {
        a_stuck_job_holds_back_its_partition_alone(CONSUMER);
    }
}
