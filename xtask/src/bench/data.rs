//! The benchmark's broker, whose topics stay on disk between runs.

use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use klamm_testkit::{Broker, Codec, DEFAULT_VERSION};

use super::client::Client;
use super::workload::{FAR_DELAY, Topic, Value, WARM_UP};
use super::{directory, java};
use crate::shell::read;

/// Shuts down in order on drop, or the next start would check gigabytes of log.
pub(super) struct BenchBroker(pub(super) Broker);

impl BenchBroker {
    pub(super) fn start(port: Option<u16>) -> Result<Self> {
        eprintln!("==> Start Kafka {DEFAULT_VERSION}");
        let mut builder = Broker::builder()
            .version(DEFAULT_VERSION)
            .data_dir(data())
            .proxied()
            .set("log.cleaner.backoff.ms", 15_000)
            .jvm_flags(&[
                "-Xms1g",
                "-Xmx1g",
                "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            ]);
        if let Some(port) = port {
            builder = builder.port(port);
        }
        let broker = builder.try_start()?;
        broker.proxy().delay_requests(FAR_DELAY);
        Ok(Self(broker))
    }

    pub(super) fn address(&self, far: bool) -> String {
        if far {
            self.0.proxy().address()
        } else {
            self.0.bootstrap().to_owned()
        }
    }

    /// Writes the topic unless it is on disk already, and gives the checksum of what was written.
    pub(super) fn load(&self, topic: &Topic) -> Result<u64> {
        // A receipt holds the topic's description too, so a changed workload is written anew.
        let receipt = directory().join(format!("{}.loaded", topic.name));
        let description = format!("{topic:?}\n");
        let on_disk = first_partition(topic).exists();
        let text = fs::read_to_string(&receipt).unwrap_or_default();
        let checksum = match text.strip_prefix(&description) {
            Some(checksum) if on_disk => checksum.to_owned(),
            _ => {
                fs::write(&receipt, "")?;
                if on_disk {
                    self.0.delete_topic(topic.name);
                }
                let checksum = self.write(topic)?;
                check_batches(topic)?;
                fs::write(&receipt, description + &checksum)?;
                checksum
            }
        };

        // This also waits until the broker leads every partition.
        let stored: i64 = self.0.end_offsets(topic.name).iter().sum();
        ensure!(
            stored as u64 == topic.records,
            "{} holds {stored} records, not {}: delete {}",
            topic.name,
            topic.records,
            receipt.display()
        );
        Ok(checksum.trim().parse()?)
    }

    /// Makes enough fetches for the JIT to compile the broker's path. A client's own warm-up makes
    /// only hundreds, so whoever ran first would meet a broker at half its speed.
    pub(super) fn warm_up(&self) -> Result<()> {
        self.load(&WARM_UP)?;
        eprintln!("==> Warm up the broker");
        let pass = format!("{}:{}", WARM_UP.name, WARM_UP.records);
        let one_record = "max.partition.fetch.bytes=200";
        let mut floor = Client::Floor.command()?;
        read(floor.args([self.0.bootstrap(), &pass, one_record]))?;
        // The compiler's queue is still full, and would take a core from the first client.
        thread::sleep(Duration::from_secs(2));
        Ok(())
    }

    fn write(&self, topic: &Topic) -> Result<String> {
        eprintln!("==> Write {}", topic.name);
        let builder = self.0.topic(topic.name);
        builder.partitions(topic.partitions).create();
        read(java("Load")?.args([
            self.0.bootstrap(),
            topic.name,
            &topic.partitions.to_string(),
            &topic.records.to_string(),
            &topic.key_bytes.to_string(),
            &match topic.value {
                Value::Random(bytes) => bytes.to_string(),
                Value::Json => "json".to_owned(),
            },
            topic.codec.name(),
            &topic.batch_bytes.to_string(),
        ]))
    }
}

impl Drop for BenchBroker {
    fn drop(&mut self) {
        if self.0.node().is_running() {
            self.0.node().stop();
        }
    }
}

fn data() -> PathBuf {
    directory().join("data")
}

fn first_partition(topic: &Topic) -> PathBuf {
    data().join(format!("{}-0", topic.name))
}

/// A producer's settings only suggest a batch size, so this reads what reached the first log.
fn check_batches(topic: &Topic) -> Result<()> {
    let segment = first_partition(topic).join("00000000000000000000.log");
    let mut log = BufReader::new(File::open(segment)?);
    let mut header = [0; 61];
    let mut batches = Vec::new();
    while log.read_exact(&mut header).is_ok() {
        let word = |at: usize| u32::from_be_bytes(std::array::from_fn(|i| header[at + i]));
        let (bytes, records) = (u64::from(word(8)) + 12, word(57));
        let codec = Codec::ALL.get(usize::from(header[22] & 7));
        ensure!(codec == Some(&topic.codec), "a batch has codec {codec:?}");
        batches.push((bytes, records));
        log.seek_relative(bytes as i64 - header.len() as i64)?;
    }

    batches.sort_unstable();
    let (bytes, records) = *batches.get(batches.len() / 2).context("an empty log")?;
    eprintln!("    its median batch has {records} records in {bytes} bytes");
    let as_described = match topic.batch_bytes {
        0 => batches.iter().all(|(_, records)| *records == 1),
        target => (target * 85 / 100..=target).contains(&bytes),
    };
    ensure!(as_described, "the batches do not match {topic:?}");
    Ok(())
}
