//! The benchmark's broker, whose topics stay on disk between runs.

use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use klamm_testkit::{Broker, Cluster, Codec, DEFAULT_VERSION, Kafka, TlsListener};

use super::client::Client;
use super::measure::target;
use super::workload::{Data, FAR_DELAY, ONE_RECORD, WARM_UP};
use super::{directory, java};
use crate::shell::read;

const JVM: &[&str] = &[
    "-Xms1g",
    "-Xmx1g",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
];

/// Shuts down in order on drop, or the next start would check gigabytes of log.
pub(super) struct BenchBroker {
    pub(super) broker: Broker,
    pub(super) tls: TlsListener,
}

impl BenchBroker {
    pub(super) fn start(port: Option<u16>) -> Result<Self> {
        eprintln!("==> Start Kafka {DEFAULT_VERSION}");
        let mut builder = Broker::builder()
            .version(DEFAULT_VERSION)
            .data_dir(logs())
            .proxied()
            .set("log.cleaner.backoff.ms", 15_000)
            .set("log.segment.delete.delay.ms", 100)
            .set("log.retention.ms", -1)
            .jvm_flags(JVM);
        if let Some(port) = port {
            builder = builder.port(port);
        }
        let (builder, tls) = TlsListener::add_to(builder)?;
        let broker = builder.try_start()?;
        broker.proxy().delay_requests(FAR_DELAY);
        Ok(Self { broker, tls })
    }

    /// Writes the data unless it is on disk already, and gives the checksum of what was written.
    pub(super) fn load(&self, data: &Data) -> Result<u64> {
        // A receipt holds the description too, so a changed workload is written anew.
        let receipt = directory().join(format!("{}.loaded", data.name));
        let description = format!("{} {}\n", data.topics, load_arguments(data).join(" "));
        let on_disk = first_partition(data).exists();
        let text = fs::read_to_string(&receipt).unwrap_or_default();
        if let Some(checksum) = text.strip_prefix(&description).filter(|_| on_disk) {
            // This waits until the broker leads every partition.
            let ends = data
                .topic_names()
                .into_iter()
                .flat_map(|it| self.broker.end_offsets(&it));
            let stored = ends.sum::<i64>() as u64;
            ensure!(
                stored >= data.records,
                "records are missing: delete {}",
                receipt.display()
            );
            return Ok(checksum.parse()?);
        }
        fs::write(&receipt, "")?;
        if on_disk {
            (data.topic_names().iter()).for_each(|topic| self.broker.delete_topic(topic));
        }
        let checksum = write(&self.broker, data)?;
        check_batches(data)?;
        fs::write(&receipt, format!("{description}{checksum}"))?;
        Ok(checksum)
    }

    /// Makes enough fetches for the JIT to compile the broker's path. A client's own warm-up makes
    /// only hundreds, so whoever ran first would meet a broker at half its speed.
    pub(super) fn warm_up(&self) -> Result<()> {
        self.load(&WARM_UP)?;
        eprintln!("==> Warm up the broker");
        let one_record = "max.partition.fetch.bytes=200";
        let mut floor = Client::Floor.command("read")?;
        read(floor.args([self.broker.bootstrap(), &target(&WARM_UP), one_record]))?;
        // The compiler's queue is still full, and would take a core from the first client.
        thread::sleep(Duration::from_secs(2));
        Ok(())
    }
}

impl Drop for BenchBroker {
    fn drop(&mut self) {
        if self.broker.node().is_running() {
            self.broker.node().stop();
        }
    }
}

/// Three brokers that hold `data`, each partition on one of them, and its checksum.
pub(super) fn three_brokers(data: &Data) -> Result<(Cluster, u64)> {
    eprintln!("==> Start three brokers");
    let builder = Cluster::builder().jvm_flags(JVM);
    let cluster = builder.set("broker.session.timeout.ms", 30_000).start();
    write(&cluster, &ONE_RECORD)?;
    let checksum = write(&cluster, data)?;
    Ok((cluster, checksum))
}

fn write(kafka: &Kafka, data: &Data) -> Result<u64> {
    eprintln!("==> Write {}", data.name);
    let topics = data.topic_names();
    for topic in &topics {
        kafka.topic(topic).partitions(data.partitions).create();
    }
    let mut load = java("Load")?;
    load.args([kafka.bootstrap(), &topics.join(",")]);
    Ok(read(load.args(load_arguments(data)))?.trim().parse()?)
}

fn load_arguments(data: &Data) -> [String; 8] {
    [
        data.partitions.to_string(),
        data.records.to_string(),
        data.key_bytes.to_string(),
        data.value.argument(),
        data.headers.to_string(),
        data.aborted.to_string(),
        data.codec.name().to_owned(),
        data.batch_bytes.to_string(),
    ]
}

fn logs() -> PathBuf {
    directory().join("data")
}

fn first_partition(data: &Data) -> PathBuf {
    logs().join(format!("{}-0", data.topic_names()[0]))
}

/// A producer's settings only suggest a batch size, so this reads what reached the first log.
fn check_batches(data: &Data) -> Result<()> {
    let segment = first_partition(data).join("00000000000000000000.log");
    let mut log = BufReader::new(File::open(segment)?);
    let mut header = [0; 61];
    let mut batches = Vec::new();
    while log.read_exact(&mut header).is_ok() {
        let word = |at: usize| u32::from_be_bytes(std::array::from_fn(|i| header[at + i]));
        let (bytes, records) = (u64::from(word(8)) + 12, word(57));
        let codec = Codec::ALL.get(usize::from(header[22] & 7));
        ensure!(codec == Some(&data.codec), "a batch has codec {codec:?}");
        batches.push((bytes, records));
        log.seek_relative(bytes as i64 - header.len() as i64)?;
    }

    batches.sort_unstable();
    let (bytes, records) = *batches.get(batches.len() / 2).context("an empty log")?;
    eprintln!("    its median batch has {records} records in {bytes} bytes");
    let as_described = match data.batch_bytes {
        0 => batches.iter().all(|(_, records)| *records == 1),
        target => (target * 85 / 100..=target).contains(&bytes),
    };
    ensure!(as_described, "the batches do not match {data:?}");
    Ok(())
}
