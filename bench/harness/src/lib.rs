//! The command line and the output that every benchmark client shares, in any language.
//!
//! ```text
//! PROGRAM BOOTSTRAP TOPIC:RECORDS... [KEY=VALUE]...
//! ```
//!
//! Each `TOPIC:RECORDS` is one pass: a new consumer, in a new group, reads that many records and
//! prints one line of JSON. Each `KEY=VALUE` is a setting for the client.

use std::time::{Instant, SystemTime, UNIX_EPOCH};
use std::{env, fs};

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};

const USAGE: &str = "usage: BOOTSTRAP TOPIC:RECORDS... [KEY=VALUE]...";

/// One reading of one topic. Its clocks are running.
pub struct Pass<'a> {
    pub bootstrap: &'a str,
    pub topic: &'a str,
    pub group: String,
    pub records: u64,
    pub settings: &'a [(&'a str, &'a str)],
    started: Instant,
    cpu_at_start: f64,
}

impl Pass<'_> {
    /// The broker, the group and the settings, under Kafka's usual keys.
    pub fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        let required = [
            ("bootstrap.servers", self.bootstrap),
            ("group.id", self.group.as_str()),
        ];
        required.into_iter().chain(self.settings.iter().copied())
    }

    /// Stops the clocks and prints the result. Call it before closing the consumer.
    pub fn finish(&self, tally: Tally) -> Result<()> {
        let seconds = self.started.elapsed().as_secs_f64();
        let cpu_seconds = cpu_seconds() - self.cpu_at_start;
        let Tally { records, checksum } = tally;
        println!(
            "{{\"records\":{records},\"checksum\":{checksum},\"seconds\":{seconds:.6},\
             \"cpu_seconds\":{cpu_seconds:.6},\"peak_rss_kib\":{}}}",
            peak_rss_kib()?
        );
        Ok(())
    }
}

/// The application's work: it touches each record, and proves which records were read.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tally {
    pub records: u64,
    pub checksum: u64,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, offset: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
        let (key, value) = (key.unwrap_or_default(), value.unwrap_or_default());
        let byte = |byte: Option<&u8>| u64::from(byte.copied().unwrap_or(0));
        self.records += 1;
        self.checksum += offset as u64
            + (key.len() + value.len()) as u64
            + byte(value.first())
            + byte(value.last());
    }
}

/// Calls `read` for each pass on the command line.
pub fn run(mut read: impl FnMut(&Pass<'_>) -> Result<()>) -> Result<()> {
    let args: Vec<String> = env::args().skip(1).collect();
    let (bootstrap, args) = args.split_first().context(USAGE)?;
    let settings: Vec<_> = args.iter().filter_map(|arg| arg.split_once('=')).collect();
    for pass in args.iter().filter(|arg| !arg.contains('=')) {
        let (topic, records) = pass.split_once(':').context(USAGE)?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?;
        read(&Pass {
            bootstrap,
            topic,
            group: format!("bench-{}", now.as_nanos()),
            records: records.parse().context(USAGE)?,
            settings: &settings,
            cpu_at_start: cpu_seconds(),
            started: Instant::now(),
        })?;
    }
    Ok(())
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn peak_rss_kib() -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status").context("the benchmark needs Linux")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let line = line.context("the kernel reports no peak RSS")?;
    Ok(line.trim_end_matches("kB").trim().parse()?)
}
