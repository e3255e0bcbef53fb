//! From passes to figures.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::client::{Client, Pass, Passes};
use super::workload::Workload;

/// One client on one workload.
#[derive(Debug, Serialize)]
pub(super) struct Measurement {
    workload: &'static str,
    client: &'static str,
    is_peer: bool,
    records_per_second: f64,
    cpu_nanos_per_record: f64,
    peak_rss_mib: f64,
    passes: Passes,
}

impl Measurement {
    /// Fails unless every pass found exactly the records that the producer wrote.
    pub(super) fn new(
        workload: &Workload,
        client: Client,
        checksum: u64,
        passes: Passes,
    ) -> Result<Self> {
        let records = workload.topic.records;
        for pass in &passes.whole_topic {
            ensure!(
                (pass.records, pass.checksum) == (records, checksum),
                "it read {} records with checksum {}, not {records} with checksum {checksum}",
                pass.records,
                pass.checksum,
            );
        }
        let net = |figure: fn(&Pass) -> f64| {
            median(&passes.whole_topic, figure) - median(&passes.one_record, figure)
        };
        let seconds = net(|pass| pass.seconds);
        ensure!(seconds > 0.0, "one record took as long as the whole topic");
        let peak_rss_kib = passes.whole_topic.iter().map(|pass| pass.peak_rss_kib);
        Ok(Self {
            workload: workload.name,
            client: client.name(),
            is_peer: client.is_peer(),
            records_per_second: records as f64 / seconds,
            cpu_nanos_per_record: net(|pass| pass.cpu_seconds) * 1e9 / records as f64,
            peak_rss_mib: peak_rss_kib.max().unwrap_or(0) as f64 / 1024.0,
            passes,
        })
    }
}

pub(super) const TABLE_HEAD: &str = "\
| Workload    | Client     | M records/s | / best peer | CPU ns/record | Peak RSS MiB |
|:------------|:-----------|------------:|------------:|--------------:|-------------:|
";

/// The table's rows for the measurements of one workload.
pub(super) fn rows(measurements: &[Measurement]) -> String {
    let peers = measurements.iter().filter(|m| m.is_peer);
    let best = peers.map(|m| m.records_per_second).max_by(f64::total_cmp);
    let row = |m: &Measurement| {
        let ratio = best.map(|best| format!("{:.2}", m.records_per_second / best));
        format!(
            "| {:11} | {:10} | {:>11} | {:>11} | {:>13} | {:12.0} |\n",
            m.workload,
            m.client,
            three_digits(m.records_per_second / 1e6),
            ratio.unwrap_or_default(),
            three_digits(m.cpu_nanos_per_record),
            m.peak_rss_mib,
        )
    };
    measurements.iter().map(row).collect()
}

fn three_digits(number: f64) -> String {
    let decimals = (2.0 - number.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{number:.decimals$}")
}

fn median(passes: &[Pass], figure: fn(&Pass) -> f64) -> f64 {
    let mut figures: Vec<_> = passes.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    figures[(figures.len() - 1) / 2].midpoint(figures[figures.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::workload;

    /// `tiny` has 48 million records. Starting up takes a second here, and CPU time is half.
    fn measure(client: Client, checksum: u64, seconds: &[f64]) -> Result<Measurement> {
        let pass = |seconds: &f64| Pass {
            records: 48_000_000,
            checksum,
            seconds: *seconds,
            cpu_seconds: seconds / 2.0,
            peak_rss_kib: 2048,
        };
        let passes = Passes {
            whole_topic: seconds.iter().map(pass).collect(),
            one_record: vec![pass(&1.0)],
        };
        Measurement::new(&workload::all()[0], client, 7, passes)
    }

    #[test]
    fn a_rate_is_the_median_less_start_up_and_is_compared_with_peers_only() {
        let measurements = [
            measure(Client::Klamm, 7, &[9.0, 1.5, 2.0]).unwrap(),
            measure(Client::Java, 7, &[5.0]).unwrap(),
            measure(Client::Barnabas, 7, &[7.0]).unwrap(),
        ];

        assert_eq!(
            rows(&measurements).replace(' ', ""),
            "|tiny|klamm|48.0|4.00|10.4|2|\n\
             |tiny|java|12.0|1.00|41.7|2|\n\
             |tiny|barnabas|8.00|0.67|62.5|2|\n"
        );
    }

    #[test]
    fn a_wrong_checksum_fails_the_run() {
        let error = measure(Client::Klamm, 8, &[2.0]).unwrap_err();

        assert!(error.to_string().contains("checksum 8"), "{error}");
    }
}
