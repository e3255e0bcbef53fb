//! Building and running the programs in `bench/`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use klamm_testkit::tools;
use serde::{Deserialize, Serialize};

use super::workload::{ONE_RECORD, Workload};
use super::{directory, java};
use crate::prerequisites::{self, C_TOOLCHAIN, GO};
use crate::shell::{cargo, read, step};

/// At the usual 1 MiB, each mebibyte of a distant partition costs a round trip.
const FAR_TUNING: &str = "max.partition.fetch.bytes=8388608";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Client {
    Floor,
    Klamm,
    KlammSmol,
    Java,
    FranzGo,
    Barnabas,
}

/// What a client prints after one pass.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Pass {
    pub(super) records: u64,
    pub(super) checksum: u64,
    pub(super) seconds: f64,
    pub(super) cpu_seconds: f64,
    pub(super) peak_rss_kib: u64,
}

/// The timed passes of one client over one workload.
#[derive(Debug, Serialize)]
pub(super) struct Passes {
    pub(super) whole_topic: Vec<Pass>,
    pub(super) one_record: Vec<Pass>,
}

/// One process of one client.
pub(super) struct Run<'a> {
    pub(super) bootstrap: &'a str,
    pub(super) workload: &'a Workload,
    pub(super) passes: usize,
    pub(super) klamm_settings: &'a [String],
}

impl Client {
    pub(super) const ALL: [Self; 6] = [
        Self::Floor,
        Self::Klamm,
        Self::KlammSmol,
        Self::Java,
        Self::FranzGo,
        Self::Barnabas,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Floor => "floor",
            Self::Klamm => "klamm",
            Self::KlammSmol => "klamm-smol",
            Self::Java => "java",
            Self::FranzGo => "franz-go",
            Self::Barnabas => "barnabas",
        }
    }

    pub(super) fn is_peer(self) -> bool {
        !matches!(self, Self::Floor | Self::Klamm | Self::KlammSmol)
    }

    pub(super) fn build(self) -> Result<()> {
        let title = format!("Build {}", self.name());
        fs::create_dir_all(directory().join("bin"))?;
        match self {
            Self::Java => self.command().map(drop),
            Self::FranzGo => {
                prerequisites::require(&[GO])?;
                let mut go = Command::new("go");
                go.current_dir(tools::repository().join("bench/franz-go"));
                step(&title, go.args(["build", "-o"]).arg(self.program()))
            }
            Self::Klamm | Self::KlammSmol => step(&title, &mut self.cargo_build()),
            Self::Floor | Self::Barnabas => {
                prerequisites::require(&[C_TOOLCHAIN])?;
                step(&title, &mut self.cargo_build())?;
                fs::copy(self.cargo_output(), self.program())?;
                Ok(())
            }
        }
    }

    /// The client's program, without arguments.
    pub(super) fn command(self) -> Result<Command> {
        if self == Self::Java {
            return java("Consume");
        }
        let name = self.name();
        ensure!(
            self.program().exists(),
            "{name} is not built: run `cargo xtask bench build --clients {name}`"
        );
        Ok(Command::new(self.program()))
    }

    /// Warms up, then reads the one-record topic and the workload's in turn.
    pub(super) fn run(self, run: &Run<'_>) -> Result<Passes> {
        let warm_ups = if self == Self::Java { 2 } else { 1 };
        let mut command = self.command()?;
        command.arg(run.bootstrap);
        for _ in 0..warm_ups + run.passes {
            for topic in [ONE_RECORD, run.workload.topic] {
                command.arg(format!("{}:{}", topic.name, topic.records));
            }
        }
        match self {
            Self::Klamm | Self::KlammSmol => command.args(run.klamm_settings),
            // It asks for 10 MiB a partition anyway.
            Self::Barnabas => &mut command,
            _ => command.args(run.workload.far.then_some(FAR_TUNING)),
        };

        let lines = read(&mut command)?;
        let parse = |line| serde_json::from_str(line).with_context(|| format!("bad line {line:?}"));
        let passes: Vec<Pass> = lines.lines().map(parse).collect::<Result<_>>()?;
        ensure!(
            passes.len() == 2 * (warm_ups + run.passes),
            "a pass printed no result"
        );
        let pairs = passes.chunks(2).skip(warm_ups);
        let (one_record, whole_topic) = pairs.map(|pair| (pair[0], pair[1])).unzip();
        Ok(Passes {
            whole_topic,
            one_record,
        })
    }

    /// Klamm is run from this checkout. The others are cached, for checkouts to share.
    fn program(self) -> PathBuf {
        match self {
            Self::Klamm | Self::KlammSmol => self.cargo_output(),
            _ => directory().join("bin").join(self.name()),
        }
    }

    fn cargo_build(self) -> Command {
        let mut build = cargo(&["build", "--release", "--manifest-path=bench/Cargo.toml"]);
        build.arg("--target-dir=bench/target");
        build.arg(format!("--package=bench-{}", self.name()));
        build
    }

    fn cargo_output(self) -> PathBuf {
        tools::repository().join(format!("bench/target/release/bench-{}", self.name()))
    }
}
