//! What the clients do, and with which data.

use std::time::Duration;

use klamm_testkit::Codec;

/// One or more like topics, and how the Java producer fills them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Data {
    pub(super) name: &'static str,
    pub(super) topics: usize,
    /// Of each topic.
    pub(super) partitions: i32,
    /// That a reader is given, in all.
    pub(super) records: u64,
    /// 0 for a null key.
    pub(super) key_bytes: usize,
    pub(super) value: Value,
    pub(super) headers: usize,
    /// How many aborted records there are for each that is given.
    pub(super) aborted: u64,
    pub(super) codec: Codec,
    /// The producer's `batch.size`, which counts compressed bytes. 0 for one record a batch.
    pub(super) batch_bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Value {
    /// This many random bytes.
    Random(usize),
    /// A varied event of about 230 bytes.
    Json,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Job {
    Read,
    /// Reading, with a blocking commit after each record.
    Commit,
    /// Reading what arrives at 1,000 records a second.
    Listen,
    /// Being a member with nothing to read.
    Idle,
    Write,
}

/// The way to the data.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    Near,
    /// Through a proxy that holds each request for [`FAR_DELAY`].
    Far,
    Tls,
    ThreeBrokers,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Workload {
    pub(super) name: &'static str,
    pub(super) job: Job,
    pub(super) data: Data,
    pub(super) route: Route,
    /// Whether it is for command-line tools, and not for libraries.
    pub(super) is_piped: bool,
    /// Settings for every client, and for peers alone.
    pub(super) settings: &'static [&'static str],
    pub(super) tuning: &'static [&'static str],
}

pub(super) const FAR_DELAY: Duration = Duration::from_millis(10);

/// The time to read this topic is taken as a client's cost of starting up.
pub(super) const ONE_RECORD: Data = Data {
    partitions: 1,
    // Text, which the typed reader can decode too.
    value: Value::Json,
    ..plain("one", 1, 100, 0)
};

/// The floor, taking one record a partition at a time, reads this in 40,000 fetches.
pub(super) const WARM_UP: Data = plain("warm-up", 120_000, 100, 0);

const BATCH: u64 = 16 << 10;
const SMALL: Data = plain("small", 12_000_000, 100, BATCH);
const KIB: Data = plain("kib", 1_500_000, 1 << 10, BATCH);
const JSON_LZ4: Data = json("json-lz4", 6_000_000, Codec::Lz4);

impl Data {
    pub(super) fn topic_names(&self) -> Vec<String> {
        match self.topics {
            1 => vec![self.name.to_owned()],
            many => (0..many).map(|n| format!("{}.{n}", self.name)).collect(),
        }
    }
}

impl Value {
    /// As the Java programs take it.
    pub(super) fn argument(self) -> String {
        match self {
            Self::Random(bytes) => bytes.to_string(),
            Self::Json => "json".to_owned(),
        }
    }
}

impl Workload {
    fn new(name: &'static str, job: Job, data: Data) -> Self {
        Self {
            name,
            job,
            data,
            route: Route::Near,
            is_piped: false,
            settings: &[],
            tuning: &[],
        }
    }

    fn read(data: Data) -> Self {
        Self::new(data.name, Job::Read, data)
    }
}

pub(super) fn all() -> Vec<Workload> {
    [main(), shapes(), paces(), writes(), pipes()].concat()
}

fn main() -> Vec<Workload> {
    let near = [
        Data {
            key_bytes: 0,
            ..plain("tiny", 48_000_000, 10, BATCH)
        },
        SMALL,
        KIB,
        plain("large", 18_000, 100 << 10, 0),
        JSON_LZ4,
        json("json-snappy", 6_000_000, Codec::Snappy),
        json("json-zstd", 6_000_000, Codec::Zstd),
        json("json-gzip", 3_000_000, Codec::Gzip),
        Data {
            partitions: 1000,
            ..plain("wide", 10_000_000, 100, BATCH)
        },
        plain("unbatched", 1_500_000, 100, 0),
    ];
    let far = Workload {
        route: Route::Far,
        // At the usual 1 MiB, each mebibyte of a distant partition costs a round trip.
        tuning: &["max.partition.fetch.bytes=8388608"],
        ..Workload::new("far", Job::Read, KIB)
    };
    near.map(Workload::read).into_iter().chain([far]).collect()
}

fn shapes() -> Vec<Workload> {
    let like_small = |name, records| plain(name, records, 100, BATCH);
    vec![
        Workload {
            tuning: &["max.partition.fetch.bytes=4194304"],
            ..Workload::read(Data {
                partitions: 1,
                ..like_small("one-partition", 4_000_000)
            })
        },
        Workload::read(Data {
            topics: 200,
            partitions: 2,
            ..like_small("many-topics", 4_000_000)
        }),
        Workload::read(Data {
            headers: 10,
            ..like_small("headers", 1_500_000)
        }),
        Workload::read(Data {
            aborted: 9,
            ..like_small("aborted", 600_000)
        }),
        Workload {
            route: Route::Tls,
            ..Workload::read(like_small("tls", 4_200_000))
        },
        Workload {
            route: Route::ThreeBrokers,
            ..Workload::read(like_small("three-brokers", 4_200_000))
        },
    ]
}

fn paces() -> Vec<Workload> {
    let commits = Data {
        partitions: 1,
        ..plain("commits", 4000, 100, BATCH)
    };
    vec![
        Workload::new("commits", Job::Commit, commits),
        Workload::new("trickle", Job::Listen, plain("trickle", 8000, 16, 0)),
        Workload::new("idle", Job::Idle, ONE_RECORD),
    ]
}

fn writes() -> Vec<Workload> {
    let small = Data {
        records: 3_000_000,
        ..SMALL
    };
    let json = Data {
        records: 2_000_000,
        ..JSON_LZ4
    };
    vec![
        Workload {
            settings: &["batch.size=16384"],
            ..Workload::new("write-small", Job::Write, small)
        },
        Workload {
            settings: &["batch.size=65536", "compression.type=lz4"],
            ..Workload::new("write-lz4", Job::Write, json)
        },
        Workload {
            tuning: &["batch.size=500000"],
            ..Workload::new("write-tuned", Job::Write, small)
        },
    ]
}

fn pipes() -> Vec<Workload> {
    let lines = Data {
        partitions: 1,
        records: 2_000_000,
        key_bytes: 0,
        ..JSON_LZ4
    };
    vec![
        Workload {
            is_piped: true,
            tuning: &[
                "queued.min.messages=10000000",
                "queued.max.messages.kbytes=2097151",
            ],
            ..Workload::new("cli-consume", Job::Read, JSON_LZ4)
        },
        Workload {
            is_piped: true,
            ..Workload::new("cli-produce", Job::Write, lines)
        },
    ]
}

const fn plain(name: &'static str, records: u64, value_bytes: usize, batch_bytes: u64) -> Data {
    Data {
        name,
        topics: 1,
        partitions: 6,
        records,
        key_bytes: 8,
        value: Value::Random(value_bytes),
        headers: 0,
        aborted: 0,
        codec: Codec::None,
        batch_bytes,
    }
}

const fn json(name: &'static str, records: u64, codec: Codec) -> Data {
    Data {
        value: Value::Json,
        headers: 1,
        codec,
        ..plain(name, records, 0, 64 << 10)
    }
}
