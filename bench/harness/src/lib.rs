//! The command line and the output that every benchmark client shares, in any language.
//!
//! ```text
//! PROGRAM JOB BOOTSTRAP TOPICS:RECORDS... [KEY=VALUE]...
//! ```
//!
//! Each `TOPICS:RECORDS` is one pass: a new client, in a new group, does the job for that many
//! records and prints one line of JSON. Each `KEY=VALUE` is a setting, under librdkafka's name.
//!
//! | Job | The client |
//! |---|---|
//! | `read` | Tallies each record |
//! | `commit` | Also commits after each, and waits for that |
//! | `listen` | Takes each value as its time of sending, in microseconds since 1970 |
//! | `write` | Sends the lines of the file `$BENCH_SAMPLE`, round and round, and waits for them all |

use std::time::{Instant, SystemTime};
use std::{env, fs};

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};

const USAGE: &str = "usage: JOB BOOTSTRAP TOPICS:RECORDS... [KEY=VALUE]...";

/// One job for one client. Its clocks are running.
pub struct Pass<'a> {
    pub job: &'a str,
    pub bootstrap: &'a str,
    pub topics: Vec<&'a str>,
    pub group: String,
    pub records: u64,
    pub settings: &'a [(&'a str, &'a str)],
    sample: &'a [Line<'a>],
    started: Instant,
    cpu_at_start: f64,
}

/// A record to write. In the sample, tabs separate its parts.
pub struct Line<'a> {
    pub key: &'a str,
    pub value: &'a str,
    /// The value of its `source` header, if it has one.
    pub source: Option<&'a str>,
}

impl Pass<'_> {
    /// The broker, the group and the settings, under Kafka's usual keys.
    pub fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        let group = (self.job != "write").then_some(("group.id", self.group.as_str()));
        let required = [("bootstrap.servers", self.bootstrap)].into_iter();
        required.chain(group).chain(self.settings.iter().copied())
    }

    /// What to write.
    pub fn lines(&self) -> impl Iterator<Item = &Line<'_>> {
        self.sample.iter().cycle().take(self.records as usize)
    }

    /// Starts the clocks again.
    pub fn restart(&mut self) {
        (self.cpu_at_start, self.started) = (cpu_seconds(), Instant::now());
    }

    /// Stops the clocks and prints the result. Call it before closing the client.
    pub fn finish(&self, tally: Tally) -> Result<()> {
        self.finish_with(tally, &[])
    }

    /// As [`Self::finish`], with each record's [`delay`].
    pub fn finish_with(&self, tally: Tally, delays: &[u64]) -> Result<()> {
        self.print(
            tally,
            cpu_seconds() - self.cpu_at_start,
            peak_rss_kib()?,
            delays,
        );
        Ok(())
    }

    /// As [`Self::finish_with`], for work that another process has done.
    pub fn print(&self, tally: Tally, cpu_seconds: f64, peak_rss_kib: u64, delays: &[u64]) {
        let seconds = self.started.elapsed().as_secs_f64();
        let Tally { records, checksum } = tally;
        println!(
            "{{\"records\":{records},\"checksum\":{checksum},\"seconds\":{seconds:.6},\
             \"cpu_seconds\":{cpu_seconds:.6},\"peak_rss_kib\":{peak_rss_kib},\"delays\":{delays:?}}}",
        );
    }
}

/// The application's work: it touches each record, and proves which records were read.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tally {
    pub records: u64,
    pub checksum: u64,
}

impl Tally {
    /// For a job whose work is checked in another way.
    pub fn count(records: u64) -> Self {
        let checksum = 0;
        Self { records, checksum }
    }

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

pub fn micros_since_1970() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |it| it.as_micros() as u64)
}

/// The microseconds since the time in `value`.
pub fn delay(value: Option<&[u8]>) -> Result<u64> {
    let sent: u64 = str::from_utf8(value.unwrap_or_default())?.parse()?;
    Ok(micros_since_1970() - sent)
}

/// Calls `work` for each pass on the command line.
pub fn run(mut work: impl FnMut(Pass<'_>) -> Result<()>) -> Result<()> {
    let args: Vec<String> = env::args().skip(1).collect();
    let ([job, bootstrap], args) = args.split_first_chunk().context(USAGE)?;
    let settings: Vec<_> = args.iter().filter_map(|arg| arg.split_once('=')).collect();
    let sample = env::var_os("BENCH_SAMPLE")
        .map(fs::read_to_string)
        .transpose()?;
    let sample: Vec<_> = sample
        .iter()
        .flat_map(|text| text.lines())
        .map(line)
        .collect();

    for pass in args.iter().filter(|arg| !arg.contains('=')) {
        let (topics, records) = pass.split_once(':').context(USAGE)?;
        work(Pass {
            job,
            bootstrap,
            topics: topics.split(',').collect(),
            group: format!("bench-{}", micros_since_1970()),
            records: records.parse().context(USAGE)?,
            settings: &settings,
            sample: &sample,
            cpu_at_start: cpu_seconds(),
            started: Instant::now(),
        })?;
    }
    Ok(())
}

fn line(text: &str) -> Line<'_> {
    let mut parts = text.split('\t');
    Line {
        key: parts.next().unwrap_or_default(),
        value: parts.next().unwrap_or_default(),
        source: parts.next(),
    }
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
