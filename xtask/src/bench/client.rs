//! Building and running the programs in `bench/`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use klamm_testkit::tools;
use serde::{Deserialize, Serialize};

use super::workload::{Job, Route, Workload};
use super::{directory, java};
use crate::prerequisites::{self, C_TOOLCHAIN, GO, KCAT};
use crate::shell::{cargo, read, step};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Client {
    Klamm,
    KlammSmol,
    /// `klamm-std` through `process`, owned records or typed records, or `klamm-smol`'s stream.
    Interface(&'static str),
    KlammCli,
    Java,
    FranzGo,
    Rdkafka,
    Barnabas,
    Kcat,
    Floor,
}

/// What a client prints after one pass.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Pass {
    pub(super) records: u64,
    pub(super) checksum: u64,
    pub(super) seconds: f64,
    pub(super) cpu_seconds: f64,
    pub(super) peak_rss_kib: u64,
    /// Microseconds from each record's sending, when listening.
    #[serde(skip_serializing)]
    pub(super) delays: Vec<u64>,
}

impl Client {
    pub(super) const ALL: [Self; 13] = [
        Self::Klamm,
        Self::KlammSmol,
        Self::Interface("process"),
        Self::Interface("owned"),
        Self::Interface("typed"),
        Self::Interface("stream"),
        Self::KlammCli,
        Self::Java,
        Self::FranzGo,
        Self::Rdkafka,
        Self::Barnabas,
        Self::Kcat,
        Self::Floor,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Klamm => "klamm",
            Self::KlammSmol => "klamm-smol",
            Self::Interface(name) => name,
            Self::KlammCli => "klamm-cli",
            Self::Java => "java",
            Self::FranzGo => "franz-go",
            Self::Rdkafka => "rdkafka",
            Self::Barnabas => "barnabas",
            Self::Kcat => "kcat",
            Self::Floor => "floor",
        }
    }

    pub(super) fn is_peer(self) -> bool {
        matches!(
            self,
            Self::Java | Self::FranzGo | Self::Rdkafka | Self::Barnabas | Self::Kcat
        )
    }

    pub(super) fn takes(self, workload: &Workload) -> bool {
        let Workload {
            job, data, route, ..
        } = *workload;
        match self {
            Self::KlammCli | Self::Kcat => workload.is_piped,
            _ if workload.is_piped => false,
            Self::Klamm | Self::KlammSmol => true,
            Self::Interface("typed") => workload.name == "json-lz4",
            Self::Interface(_) => ["small", "kib", "json-lz4"].contains(&workload.name),
            Self::Java | Self::FranzGo | Self::Rdkafka => job != Job::Idle,
            Self::Barnabas => matches!(job, Job::Read | Job::Listen),
            Self::Floor => {
                let is_simple = data.topics == 1 && data.aborted == 0;
                job == Job::Read && is_simple && matches!(route, Route::Near | Route::Far)
            }
        }
    }

    pub(super) fn build(self) -> Result<()> {
        let title = format!("Build {}", self.name());
        fs::create_dir_all(directory().join("bin"))?;
        match self {
            Self::Java => return java("Consume").map(drop),
            Self::FranzGo => {
                prerequisites::require(&[GO])?;
                let mut go = Command::new("go");
                go.current_dir(tools::repository().join("bench/franz-go"));
                return step(&title, go.args(["build", "-o"]).arg(self.program()));
            }
            Self::KlammCli => step(
                &title,
                &mut cargo(&["build", "--release", "--package=klamm-cli"]),
            )?,
            Self::Kcat => prerequisites::require(&[KCAT])?,
            Self::Rdkafka | Self::Barnabas | Self::Floor => prerequisites::require(&[C_TOOLCHAIN])?,
            Self::Klamm | Self::KlammSmol | Self::Interface(_) => {}
        }
        let mut build = cargo(&["build", "--release", "--manifest-path=bench/Cargo.toml"]);
        let package = format!("bench-{}", self.program_name());
        if package.starts_with("bench-klamm") {
            // Apart, they would each compile the core with features of their own.
            build.args(["--package=bench-klamm", "--package=bench-klamm-smol"]);
        }
        step(
            &title,
            build.args(["--target-dir=bench/target", "--package", &package]),
        )?;
        fs::copy(
            tools::repository()
                .join("bench/target/release")
                .join(package),
            self.program(),
        )?;
        Ok(())
    }

    /// The client's program, up to the broker's address.
    pub(super) fn command(self, job: &str) -> Result<Command> {
        let name = self.name();
        let mut command = match self {
            Self::Java => java(if job == "write" { "Produce" } else { "Consume" })?,
            _ => {
                let hint = format!("run `cargo xtask bench build --clients {name}`");
                ensure!(self.program().exists(), "{name} is not built: {hint}");
                Command::new(self.program())
            }
        };
        match self {
            Self::Interface(interface) => command.arg(interface),
            Self::KlammCli => command.arg(job).env(
                "BENCH_TOOL",
                tools::repository().join("target/release/klamm"),
            ),
            Self::Kcat => command.arg(job).env("BENCH_TOOL", "kcat"),
            _ => command.arg(job),
        };
        Ok(command)
    }

    fn program_name(self) -> &'static str {
        match self {
            Self::Interface("stream") => Self::KlammSmol.name(),
            Self::Interface(_) => Self::Klamm.name(),
            Self::KlammCli | Self::Kcat => "pipe",
            _ => self.name(),
        }
    }

    fn program(self) -> PathBuf {
        directory().join("bin").join(self.program_name())
    }
}

/// Runs a client's command, which has `expected` passes.
pub(super) fn passes(command: &mut Command, expected: usize) -> Result<Vec<Pass>> {
    let parse = |line| serde_json::from_str(line).with_context(|| format!("bad line {line:?}"));
    let passes: Vec<Pass> = read(command)?.lines().map(parse).collect::<Result<_>>()?;
    ensure!(passes.len() == expected, "a pass printed no result");
    Ok(passes)
}
