//! `cargo xtask bench`

mod chart;
mod client;
mod data;
mod measure;
mod report;
mod workload;

use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use klamm_testkit::{BOOTSTRAP_VAR, DEFAULT_VERSION, tools};
use lexopt::{Arg, Parser, ValueExt};

use self::client::Client;
use self::data::BenchBroker;
use self::measure::Stage;
use self::report::Measurement;
use self::workload::{Job, ONE_RECORD, Route, WARM_UP, Workload};
use crate::prerequisites::{self, JAVA, MAVEN, OPENSSL};
use crate::shell::{Interrupt, step};

/// The variables in which `serve` passes the delaying proxy's address, the TLS port's, and its CA.
const FAR_VAR: &str = "KLAMM_KAFKA_FAR";
const TLS_VAR: &str = "KLAMM_KAFKA_TLS";
const CA_VAR: &str = "KLAMM_KAFKA_CA";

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
        prerequisites::require(&[JAVA, MAVEN, OPENSSL])?;
        if matches!(self.mode, Mode::Build | Mode::BuildAndRun) {
            // These warm the broker and write the trickle for every other client.
            let helpers = [Client::Floor, Client::Klamm].into_iter();
            let missing = helpers.filter(|helper| helper.command("read").is_err());
            (self.clients.iter().copied().chain(missing)).try_for_each(Client::build)?;
        }
        match self.mode {
            Mode::Build => return Ok(()),
            // Says what is not built before any time is spent.
            Mode::Run => (self.clients.iter()).try_for_each(|it| it.command("read").map(drop))?,
            _ => {}
        }

        let interrupt = Interrupt::catch()?;
        let mut site = BenchBroker::start(self.port)?;
        site.load(&ONE_RECORD)?;
        let mut checksums = Vec::new();
        for Workload {
            job, data, route, ..
        } in &self.workloads
        {
            interrupt.check()?;
            let is_kept = matches!(job, Job::Read | Job::Commit) && *route != Route::ThreeBrokers;
            checksums.push(if is_kept { site.load(data)? } else { 0 });
        }
        if self.mode == Mode::Load {
            return site.load(&WARM_UP).map(drop);
        }
        site.warm_up()?;
        if self.mode == Mode::Serve {
            return self.serve(&mut site, &interrupt);
        }

        let (results, mut all) = (tools::repository().join("target/bench"), Vec::new());
        fs::create_dir_all(&results)?;
        for (workload, checksum) in self.workloads.iter().zip(checksums) {
            all.extend(self.measure(&site, workload, checksum, &interrupt)?);
            // Written as they grow, so that a failure costs only its own workload.
            let json = serde_json::json!({
                "kafka": DEFAULT_VERSION,
                "klamm_settings": self.klamm_settings,
                "measurements": all,
            });
            fs::write(results.join("results.json"), format!("{json:#}\n"))?;
            fs::write(results.join("results.md"), report::tables(&all))?;
            fs::write(results.join("performance.svg"), chart::svg(&all))?;
        }
        eprintln!(
            "The tables, the chart and every pass are in {}",
            results.display()
        );
        Ok(())
    }

    fn serve(&self, site: &mut BenchBroker, interrupt: &Interrupt) -> Result<()> {
        let addresses = [
            (BOOTSTRAP_VAR, site.broker.bootstrap().to_owned()),
            (FAR_VAR, site.broker.proxy().address()),
            (TLS_VAR, site.tls.address()),
            (CA_VAR, site.tls.ca_file()),
        ];
        if let Some((program, args)) = self.command.split_first() {
            return step(program, Command::new(program).args(args).envs(addresses));
        }
        for (variable, address) in addresses {
            println!("{variable}={address}");
        }
        crate::kafka::serve(&mut site.broker, interrupt)
    }

    fn measure(
        &self,
        site: &BenchBroker,
        workload: &Workload,
        checksum: u64,
        interrupt: &Interrupt,
    ) -> Result<Vec<Measurement>> {
        let mut stage = Stage {
            workload,
            kafka: &site.broker,
            bootstrap: site.broker.bootstrap().to_owned(),
            access: Vec::new(),
            checksum,
            passes: self.passes.get(),
            klamm_settings: &self.klamm_settings,
        };
        let cluster;
        match workload.route {
            Route::Near => {}
            Route::Far => stage.bootstrap = site.broker.proxy().address(),
            Route::Tls => {
                let ca = format!("ssl.ca.location={}", site.tls.ca_file());
                stage.access = vec!["security.protocol=SSL".to_owned(), ca];
                stage.bootstrap = site.tls.address();
            }
            Route::ThreeBrokers => {
                (cluster, stage.checksum) = data::three_brokers(&workload.data)?;
                (stage.kafka, stage.bootstrap) = (&cluster, cluster.bootstrap().to_owned());
            }
        }
        // The JIT has yet to compile these paths, and must not do so in the first client's time.
        let is_cold = (workload.job, workload.route) != (Job::Read, Route::Near);
        if is_cold && workload.job != Job::Idle && !workload.is_piped {
            stage.measure(Client::Klamm).context("warming up")?;
        }

        let measure = |&client: &Client| {
            interrupt.check()?;
            let what = || format!("{} on {}", client.name(), workload.name);
            let measurement = stage.measure(client).with_context(what)?;
            println!("{}", measurement.summary());
            Ok(measurement)
        };
        self.clients
            .iter()
            .filter(|it| it.takes(workload))
            .map(measure)
            .collect()
    }
}

/// Where the topics and the peers' programs are kept.
fn directory() -> PathBuf {
    tools::cache().join("bench")
}

/// Runs a class of `bench/java`.
fn java(class: &str) -> Result<Command> {
    let mut java = tools::java(DEFAULT_VERSION, &tools::repository().join("bench/java"))?;
    java.arg("-XX:+UseCompactObjectHeaders");
    java.args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=error", class]);
    Ok(java)
}
