//! `klamm produce`.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use klamm_std::{Producer, ProducerConfig, ProducerHandle, ProducerRecord};

use crate::connection::Connection;
use crate::ending::{self, Ending};

const READ_SIZE: usize = 256 << 10;

/// How soon a record that has failed ends the command, even while stdin is silent.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub(crate) struct Produce {
    #[command(flatten)]
    connection: Connection,
    /// The topic to write to
    #[arg(short, long)]
    topic: String,
    /// Write to this partition, whatever the key
    #[arg(short, long, value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// What ends the key in a line, such as : or \t. A line without it has no key
    #[arg(short = 'K', long, value_name = "DELIMITER", value_parser = delimiter)]
    key_delimiter: Option<String>,
    /// Send an empty key or value of -K as null
    #[arg(short = 'Z', long, requires = "key_delimiter")]
    null_if_empty: bool,
    /// A header for every record (repeatable). Without = its value is null
    #[arg(short = 'H', long = "header", value_name = "KEY=VALUE")]
    headers: Vec<OsString>,
    /// How to compress batches
    #[arg(short = 'z', long, value_name = "CODEC", value_parser = ["none", "gzip", "snappy", "lz4", "zstd"])]
    compression: Option<String>,
}

impl Produce {
    pub(crate) fn run(self) -> Result<()> {
        let codec = self.compression.iter().map(|it| ("compression.type", it));
        let config = self.connection.config(ProducerConfig::builder())?;
        let config = config.pairs(codec).build()?;
        let longest = config.max_request_size();
        let producer = Producer::new(config)?;
        let (sender, handle) = (producer.clone(), ProducerHandle::clone(&producer));
        let taken = Arc::new(AtomicU64::new(0));
        let counter = taken.clone();
        let endings = ending::watch(move || self.send_lines(&sender, longest, &counter))?;

        let (read, is_signalled) = loop {
            match endings.recv_timeout(CHECK_INTERVAL) {
                Ok(Ending::Finished(outcome)) => break (outcome, false),
                Ok(Ending::Signal) if io::stdin().is_terminal() => break (Ok(()), true),
                Ok(Ending::Signal) => break (Err(anyhow!("interrupted")), true),
                Err(RecvTimeoutError::Timeout) if handle.status().records_failed == 0 => {}
                // Closing gives the reason.
                Err(_) => break (Ok(()), false),
            }
        };
        // The rest may take as long as `delivery.timeout.ms`, so a signal must still get through.
        let closed = ending::finish(endings, is_signalled, move || producer.close());
        let written = handle.status().records_written;
        let failures: Vec<_> = [read, closed].into_iter().filter_map(Result::err).collect();
        let reasons: Vec<_> = failures.iter().map(|it| format!("{it:#}")).collect();
        ensure!(
            reasons.is_empty(),
            "{} (records written: {written})",
            reasons.join("; ")
        );
        // Closing knows nothing of a line that `send` was still waiting with.
        ensure!(
            written == taken.load(Ordering::SeqCst),
            "interrupted before the last line was sent (records written: {written})"
        );
        Ok(())
    }

    /// As in kcat, only a line feed ends a line, the last needs none, and an empty one is no record.
    fn send_lines(&self, producer: &Producer, longest: usize, taken: &AtomicU64) -> Result<()> {
        let headers: Vec<_> = self.headers.iter().map(header).collect::<Result<_>>()?;
        let mut input = BufReader::with_capacity(READ_SIZE, io::stdin().lock());
        let mut buffer = Vec::new();
        for number in 1u64.. {
            buffer.clear();
            let mut bounded = input.by_ref().take(longest as u64 + 1);
            let count = bounded.read_until(b'\n', &mut buffer);
            if count.context("cannot read stdin")? == 0 {
                break;
            }
            let line = buffer.strip_suffix(b"\n").unwrap_or(&buffer);
            ensure!(
                line.len() <= longest,
                "line {number} is longer than max.request.size ({longest} bytes)"
            );
            if line.is_empty() {
                continue;
            }
            taken.fetch_add(1, Ordering::SeqCst);
            let (key, value) = self.split(line);
            let mut record = ProducerRecord::to(&self.topic).key(key).value(value);
            record.partition = self.partition;
            for &(key, value) in &headers {
                record.add_header(key, value);
            }
            let sent = producer.send(record);
            sent.with_context(|| format!("line {number}"))?.detach();
        }
        Ok(())
    }

    fn split<'a>(&self, line: &'a [u8]) -> (Option<&'a [u8]>, Option<&'a [u8]>) {
        let part = |bytes: &'a [u8]| (!(self.null_if_empty && bytes.is_empty())).then_some(bytes);
        let delimiter = self.key_delimiter.as_ref();
        match delimiter.and_then(|it| split_once(line, it.as_bytes())) {
            Some((key, value)) => (part(key), part(value)),
            None => (None, Some(line)),
        }
    }
}

fn split_once<'a>(bytes: &'a [u8], delimiter: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let mut windows = bytes.windows(delimiter.len());
    let at = windows.position(|it| it[0] == delimiter[0] && it == delimiter)?;
    Some((&bytes[..at], &bytes[at + delimiter.len()..]))
}

fn header(text: &OsString) -> Result<(&str, Option<&[u8]>)> {
    let bytes = text.as_encoded_bytes();
    let (key, value) = split_once(bytes, b"=").map_or((bytes, None), |(k, v)| (k, Some(v)));
    let key = str::from_utf8(key).context("a header's key must be UTF-8")?;
    Ok((key, value))
}

fn delimiter(text: &str) -> Result<String, &'static str> {
    let (mut chars, mut delimiter) = (text.chars(), String::new());
    while let Some(c) = chars.next() {
        let escaped = (c == '\\').then(|| match chars.next()? {
            't' => Some('\t'),
            'r' => Some('\r'),
            '\\' => Some('\\'),
            'x' => {
                let digits = String::from_iter([chars.next()?, chars.next()?]);
                let byte = u8::from_str_radix(&digits, 16).ok();
                byte.filter(u8::is_ascii).map(char::from)
            }
            _ => None,
        });
        delimiter.push(
            escaped
                .unwrap_or(Some(c))
                .ok_or(r"escapes are \t, \r, \\ and \x00 to \x7f")?,
        );
    }
    if delimiter.is_empty() || delimiter.contains('\n') {
        return Err("it cannot be empty, or have a line feed");
    }
    Ok(delimiter)
}
