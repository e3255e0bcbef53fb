use std::time::Duration;

use klamm_sim::{Api, Cluster, ClusterConfig, Server};
use klamm_smol::{Consumer, ConsumerConfig, Records};
use smol::Timer;
use smol::future::FutureExt;

/// For what must happen, on however busy a machine.
pub(crate) const DEADLINE: Duration = Duration::from_secs(60);

pub(crate) const PARTITION: (&str, i32) = ("orders", 0);

/// A cluster with one partition, which the group `billing` reads.
pub(crate) struct Fixture(pub(crate) Server);

impl Fixture {
    pub(crate) fn with_records(count: usize) -> Self {
        let fixture = Self(Server::start(ClusterConfig::default()).unwrap());
        fixture.0.cluster().create_topic(PARTITION.0, 1).unwrap();
        fixture.append(count);
        fixture
    }

    pub(crate) fn append(&self, count: usize) {
        let values = vec![b"value".to_vec(); count];
        self.0.cluster().append(PARTITION, values).unwrap();
    }

    pub(crate) fn config(&self, settings: &[(&str, &str)]) -> ConsumerConfig {
        let bootstrap = self.0.bootstrap_servers();
        let usual = [
            ("bootstrap.servers", bootstrap.as_str()),
            ("group.id", "billing"),
            ("heartbeat.interval.ms", "50"),
        ];
        ConsumerConfig::from_pairs(usual.iter().chain(settings).copied()).unwrap()
    }

    pub(crate) fn subscribed(&self, settings: &[(&str, &str)]) -> Consumer {
        let consumer = Consumer::new(self.config(settings)).unwrap();
        consumer.subscribe([PARTITION.0]).unwrap();
        consumer
    }

    pub(crate) fn committed(&self) -> Option<i64> {
        self.0.cluster().committed("billing", PARTITION)
    }

    /// Blocks the calling thread.
    #[track_caller]
    pub(crate) fn block_until(&self, condition: impl FnMut(&Cluster) -> bool) {
        assert!(self.0.wait_until(DEADLINE, condition), "it never happened");
    }

    /// Blocks the calling thread until `count` more heartbeats have come.
    #[track_caller]
    pub(crate) fn block_for_heartbeats(&self, count: u64) {
        let so_far = self.0.cluster().requests(Api::Heartbeat);
        self.block_until(|cluster| cluster.requests(Api::Heartbeat) >= so_far + count);
    }
}

pub(crate) fn members(cluster: &Cluster) -> usize {
    let group = cluster.group("billing");
    group.map_or(0, |group| group.members.len())
}

pub(crate) fn offsets(records: &Records) -> Vec<i64> {
    records.iter().map(|record| record.offset().get()).collect()
}

/// Fails at the deadline without polling `test` again, which would hide a lost wake-up.
pub(crate) fn run<T>(test: impl Future<Output = T>) -> T {
    let deadline = async {
        Timer::after(DEADLINE).await;
        panic!("the test hangs");
    };
    smol::block_on(deadline.or(test))
}

/// Gives up on `future` after `limit`.
pub(crate) async fn within<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
    let give_up = async {
        Timer::after(limit).await;
        None
    };
    async { Some(future.await) }.or(give_up).await
}
