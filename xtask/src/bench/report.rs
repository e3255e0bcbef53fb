//! From passes to figures and tables.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::client::{Client, Pass};
use super::workload::{Job, Workload};

/// One client on one workload.
#[derive(Debug, Serialize)]
pub(super) struct Measurement {
    pub(super) workload: &'static str,
    pub(super) client: &'static str,
    pub(super) is_peer: bool,
    #[serde(skip)]
    pub(super) job: Job,
    pub(super) records_per_second: f64,
    cpu_nanos_per_record: f64,
    percent_of_a_core: f64,
    peak_rss_mib: f64,
    /// From creating the client until it has done one record.
    start_up_millis: f64,
    /// The median and the 99th percentile, when listening.
    delay_micros: Option<[u64; 2]>,
    whole: Vec<Pass>,
    one_record: Vec<Pass>,
}

impl Measurement {
    pub(super) fn new(
        workload: &Workload,
        client: Client,
        whole: Vec<Pass>,
        one_record: Vec<Pass>,
    ) -> Result<Self> {
        let records = workload.data.records as f64;
        let net = |figure: fn(&Pass) -> f64| median(&whole, figure) - median(&one_record, figure);
        let (seconds, cpu_seconds) = (net(|pass| pass.seconds), net(|pass| pass.cpu_seconds));
        ensure!(seconds > 0.0, "one record took as long as the whole topic");
        let peak_rss_kib = whole.iter().map(|pass| pass.peak_rss_kib).max();
        Ok(Self {
            workload: workload.name,
            client: client.name(),
            is_peer: client.is_peer(),
            job: workload.job,
            records_per_second: records / seconds,
            cpu_nanos_per_record: cpu_seconds * 1e9 / records,
            percent_of_a_core: 100.0 * cpu_seconds / seconds,
            peak_rss_mib: peak_rss_kib.unwrap_or(0) as f64 / 1024.0,
            start_up_millis: median(&one_record, |pass| pass.seconds) * 1e3,
            delay_micros: whole.first().and_then(|pass| percentiles(&pass.delays)),
            whole,
            one_record,
        })
    }

    fn rate(&self) -> String {
        three_digits(self.records_per_second / 1e6)
    }

    fn cost(&self) -> String {
        format!(
            "{:.0} / {:.0}",
            self.cpu_nanos_per_record, self.peak_rss_mib
        )
    }

    fn pace(&self) -> String {
        match (self.job, self.delay_micros) {
            (Job::Listen, Some([p50, p99])) => format!("{p50} / {p99}"),
            (Job::Idle, _) => format!("{:.2} / {:.0}", self.percent_of_a_core, self.peak_rss_mib),
            _ => format!("{:.0}", self.records_per_second),
        }
    }

    /// Whether what counts is how many records it gets through.
    pub(super) fn is_bulk(&self) -> bool {
        matches!(self.job, Job::Read | Job::Write)
    }

    /// One line, for while the run goes on.
    pub(super) fn summary(&self) -> String {
        let figures = match self.job {
            Job::Read | Job::Write => {
                format!("{:>7} M/s {:>12} ns / MiB", self.rate(), self.cost())
            }
            Job::Commit | Job::Listen | Job::Idle => self.pace(),
        };
        format!(
            "{:14} {:11} {figures}   start {:.1} ms",
            self.workload, self.client, self.start_up_millis
        )
    }
}

/// The fastest peer among the measurements of one workload.
pub(super) fn best_peer(row: &[Measurement]) -> Option<&Measurement> {
    let peers = row.iter().filter(|it| it.is_peer);
    peers.max_by(|a, b| a.records_per_second.total_cmp(&b.records_per_second))
}

pub(super) fn rows(all: &[Measurement]) -> impl Iterator<Item = &[Measurement]> {
    all.chunk_by(|a, b| a.workload == b.workload)
}

/// Every table, in Markdown.
pub(super) fn tables(all: &[Measurement]) -> String {
    let libraries = [
        "klamm",
        "klamm-smol",
        "java",
        "franz-go",
        "rdkafka",
        "barnabas",
        "floor",
    ];
    let (interfaces, tools) = (
        ["process", "owned", "typed", "stream"],
        ["klamm-cli", "kcat"],
    );
    let rate = |it: &Measurement| it.is_bulk().then(|| it.rate());
    let cost = |it: &Measurement| it.is_bulk().then(|| it.cost());
    let both = |it: &Measurement| Some(format!("{} ({})", it.rate(), it.cost()));
    let pace = |it: &Measurement| (!it.is_bulk()).then(|| it.pace());
    let start_up = |it: &Measurement| {
        let is_shown = ["small", "tls", "cli-consume", "cli-produce"].contains(&it.workload);
        is_shown.then(|| three_digits(it.start_up_millis))
    };
    [
        (
            "Millions of records a second",
            table(all, &libraries, rate, true),
        ),
        (
            "Nanoseconds of CPU a record / peak MiB",
            table(all, &libraries, cost, false),
        ),
        ("Other interfaces", table(all, &interfaces, both, false)),
        ("The command line", table(all, &tools, both, true)),
        (
            "Commits a second; delay in µs, p50 / p99; % of a core / MiB",
            table(all, &libraries[..6], pace, false),
        ),
        (
            "Milliseconds to the first record",
            table(all, &[&libraries[..6], &tools].concat(), start_up, false),
        ),
    ]
    .map(|(title, table)| format!("## {title}\n\n{table}"))
    .join("\n")
}

/// A column for each of `clients`, and perhaps one for the first one's rate over the best peer's.
fn table(
    all: &[Measurement],
    clients: &[&str],
    cell: impl Fn(&Measurement) -> Option<String>,
    with_ratio: bool,
) -> String {
    let heads: Vec<_> = (clients.iter().copied())
        .chain(with_ratio.then_some("Klamm / best peer"))
        .collect();
    let mut table = format!(
        "| Workload | {} |\n|---|{}\n",
        heads.join(" | "),
        "--:|".repeat(heads.len())
    );
    for row in rows(all) {
        let find = |client: &str| row.iter().find(|it| it.client == client);
        let mut cells: Vec<_> = clients.iter().map(|it| find(it).and_then(&cell)).collect();
        if cells.iter().all(Option::is_none) {
            continue;
        }
        if with_ratio {
            let ratio = |(ours, best): (&Measurement, &Measurement)| {
                format!(
                    "**{:.1}**",
                    ours.records_per_second / best.records_per_second
                )
            };
            cells.push(find(clients[0]).zip(best_peer(row)).map(ratio));
        }
        let cells: Vec<_> = cells.into_iter().map(Option::unwrap_or_default).collect();
        table += &format!("| `{}` | {} |\n", row[0].workload, cells.join(" | "));
    }
    table
}

fn three_digits(number: f64) -> String {
    let decimals = (2.0 - number.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{number:.decimals$}")
}

/// Zero for no passes.
fn median(passes: &[Pass], figure: fn(&Pass) -> f64) -> f64 {
    let mut figures: Vec<_> = passes.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    let upper = figures.get(figures.len() / 2);
    upper.map_or(0.0, |upper| {
        upper.midpoint(figures[(figures.len() - 1) / 2])
    })
}

/// The first half of the records warms the client up.
fn percentiles(delays: &[u64]) -> Option<[u64; 2]> {
    let mut warm = delays[delays.len() / 2..].to_vec();
    warm.sort_unstable();
    Some([*warm.get(warm.len() / 2)?, warm[warm.len() * 99 / 100]])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::workload;

    /// `tiny` has 48 million records. Starting up takes a second here, and CPU time is half.
    fn measure(client: Client, seconds: &[f64]) -> Measurement {
        let pass = |&seconds: &f64| Pass {
            seconds,
            cpu_seconds: seconds / 2.0,
            peak_rss_kib: 2048,
            ..Pass::default()
        };
        let whole = seconds.iter().map(pass).collect();
        Measurement::new(&workload::all()[0], client, whole, vec![pass(&1.0)]).unwrap()
    }

    #[test]
    fn a_rate_is_the_median_less_start_up_and_is_compared_with_peers_only() {
        let tables = tables(&[
            measure(Client::Klamm, &[9.0, 1.5, 2.0]),
            measure(Client::Java, &[5.0]),
            measure(Client::Barnabas, &[7.0]),
            measure(Client::Floor, &[1.5]),
        ]);

        let tables = tables.replace(' ', "");
        assert!(
            tables.contains("|`tiny`|48.0||12.0|||8.00|96.0|**4.0**|"),
            "{tables}"
        );
        assert!(tables.contains("|`tiny`|10/2||42/2|"), "{tables}");
    }
}
