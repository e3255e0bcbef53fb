//! `cargo xtask bench`

mod client;
mod data;
mod report;
mod workload;

use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use klamm_testkit::{BOOTSTRAP_VAR, DEFAULT_VERSION, tools};
use lexopt::{Arg, Parser, ValueExt};

use self::client::{Client, Run};
use self::data::BenchBroker;
use self::report::Measurement;
use self::workload::{ONE_RECORD, WARM_UP, Workload};
use crate::prerequisites::{self, JAVA, MAVEN};
use crate::shell::{Interrupt, step};

/// The variable in which `serve` passes the address of the delaying proxy.
const FAR_VAR: &str = "KLAMM_KAFKA_FAR";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mode {
    BuildAndRun,
    Build,
    Load,
    Run,
    Serve,
}

struct Options {
    mode: Mode,
    workloads: Vec<Workload>,
    clients: Vec<Client>,
    passes: NonZeroUsize,
    klamm_settings: Vec<String>,
    port: Option<u16>,
    command: Vec<String>,
}

pub(crate) fn run(mut args: Parser) -> Result<()> {
    let mut options = Options {
        mode: Mode::BuildAndRun,
        workloads: workload::all(),
        clients: Client::ALL.into(),
        passes: NonZeroUsize::new(3).expect("3 is not 0"),
        klamm_settings: Vec::new(),
        port: None,
        command: Vec::new(),
    };
    while let Some(arg) = args.next()? {
        match arg {
            Arg::Value(word) if options.mode == Mode::Serve => options.command.push(word.string()?),
            Arg::Value(word) if word == "build" => options.mode = Mode::Build,
            Arg::Value(word) if word == "load" => options.mode = Mode::Load,
            Arg::Value(word) if word == "run" => options.mode = Mode::Run,
            Arg::Value(word) if word == "serve" => options.mode = Mode::Serve,
            Arg::Short('w') | Arg::Long("workloads") => {
                options.workloads = choose(&mut args, &workload::all(), |w| w.name)?;
            }
            Arg::Short('c') | Arg::Long("clients") => {
                options.clients = choose(&mut args, &Client::ALL, Client::name)?;
            }
            Arg::Long("passes") => options.passes = args.value()?.parse()?,
            Arg::Long("port") => options.port = Some(args.value()?.parse()?),
            Arg::Short('X') => {
                let setting = args.value()?.string()?;
                ensure!(setting.contains('='), "-X takes KEY=VALUE, not {setting}");
                options.klamm_settings.push(setting);
            }
            _ => return crate::other(arg),
        }
    }
    options.execute()
}

/// Reads a list of names, separated by commas.
fn choose<T: Copy>(args: &mut Parser, all: &[T], name: fn(T) -> &'static str) -> Result<Vec<T>> {
    let find = |wanted: &str| {
        let found = all.iter().copied().find(|item| name(*item) == wanted);
        found.with_context(|| {
            let names: Vec<_> = all.iter().copied().map(name).collect();
            format!("{wanted:?} is none of {}", names.join(", "))
        })
    };
    args.value()?.string()?.split(',').map(find).collect()
}

impl Options {
    fn execute(&self) -> Result<()> {
        prerequisites::require(&[JAVA, MAVEN])?;
        if matches!(self.mode, Mode::Build | Mode::BuildAndRun) {
            self.clients.iter().try_for_each(|client| client.build())?;
            // It warms the broker for every other client.
            if Client::Floor.command().is_err() {
                Client::Floor.build()?;
            }
        }
        match self.mode {
            Mode::Build => return Ok(()),
            // Says what is not built before any time is spent.
            Mode::Run => self
                .clients
                .iter()
                .try_for_each(|c| c.command().map(drop))?,
            _ => {}
        }

        let interrupt = Interrupt::catch()?;
        let mut broker = BenchBroker::start(self.port)?;
        broker.load(&ONE_RECORD)?;
        let mut checksums = Vec::new();
        for workload in &self.workloads {
            interrupt.check()?;
            checksums.push(broker.load(&workload.topic)?);
        }
        if self.mode == Mode::Load {
            return broker.load(&WARM_UP).map(drop);
        }
        broker.warm_up()?;
        match self.mode {
            Mode::Serve => self.serve(&mut broker, &interrupt),
            _ => self.measure(&broker, &checksums, &interrupt),
        }
    }

    fn serve(&self, broker: &mut BenchBroker, interrupt: &Interrupt) -> Result<()> {
        let addresses = [
            (BOOTSTRAP_VAR, broker.address(false)),
            (FAR_VAR, broker.address(true)),
        ];
        if let Some((program, args)) = self.command.split_first() {
            return step(program, Command::new(program).args(args).envs(addresses));
        }
        for (variable, address) in addresses {
            println!("{variable}={address}");
        }
        crate::kafka::serve(&mut broker.0, interrupt)
    }

    fn measure(&self, broker: &BenchBroker, sums: &[u64], interrupt: &Interrupt) -> Result<()> {
        let run = |client: Client, workload: &Workload| {
            interrupt.check()?;
            client.run(&Run {
                bootstrap: &broker.address(workload.far),
                workload,
                passes: self.passes.get(),
                klamm_settings: &self.klamm_settings,
            })
        };

        let results = tools::repository().join("target/bench");
        fs::create_dir_all(&results)?;
        let mut table = report::TABLE_HEAD.to_owned();
        let mut all = Vec::new();
        print!("{table}");
        for (workload, checksum) in self.workloads.iter().zip(sums) {
            let measure = |&client: &Client| {
                run(client, workload)
                    .and_then(|passes| Measurement::new(workload, client, *checksum, passes))
                    .with_context(|| format!("{} on {}", client.name(), workload.name))
            };
            let measurements = self.clients.iter().map(measure);
            let measurements = measurements.collect::<Result<Vec<_>>>()?;
            let rows = report::rows(&measurements);
            print!("{rows}");

            // Written as it grows, so that a failure costs only its own workload.
            table += &rows;
            all.extend(measurements);
            let json = serde_json::json!({
                "kafka": DEFAULT_VERSION,
                "klamm_settings": self.klamm_settings,
                "measurements": all,
            });
            fs::write(results.join("results.md"), &table)?;
            fs::write(results.join("results.json"), format!("{json:#}\n"))?;
        }
        eprintln!("results.md and results.json are in {}", results.display());
        Ok(())
    }
}

/// Where the topics and the peers' programs are kept.
fn directory() -> PathBuf {
    tools::cache().join("bench")
}

/// Runs a class of `bench/java`.
fn java(class: &str) -> Result<Command> {
    let mut java = tools::java(DEFAULT_VERSION, &tools::repository().join("bench/java"))?;
    java.args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=error", class]);
    Ok(java)
}
