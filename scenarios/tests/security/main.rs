//! TLS, SASL and ACLs on one real broker, through every driver.
//!
//! Everything is logged at the trace level, and each test ends by searching that log for secrets.

mod login;
mod site;
mod tls;

use std::any::type_name;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use klamm_scenarios::{Driver, arguments};
use libtest_mimic::Trial;

use self::site::{Log, Site};

struct Case {
    name: &'static str,
    backend: &'static str,
    body: Arc<dyn Fn(&Site<'_>) + Send + Sync>,
}

fn case<F: Fn(&Site<'_>) + Send + Sync + 'static>(body: F) -> Case {
    Case {
        name: type_name::<F>(),
        backend: "kafka",
        body: Arc::new(body),
    }
}

impl Case {
    /// Leaves out Kafka 3, whose early releases have no SCRAM without ZooKeeper.
    fn kafka4(self) -> Self {
        let backend = "kafka4";
        Self { backend, ..self }
    }
}

fn main() -> ExitCode {
    let log = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    log.with_writer(|| Log).init();

    let broker = Arc::new(OnceLock::new());
    let mut trials = Vec::new();
    for case in tls::all().into_iter().chain(login::all()) {
        for &driver in Driver::ALL {
            let name = format!("{}::{}::{}", case.name, case.backend, driver.name);
            let (broker, body) = (broker.clone(), case.body.clone());
            let trial = Trial::test(name, move || {
                let (broker, topic) = broker.get_or_init(site::start);
                body(&Site {
                    broker,
                    topic,
                    driver,
                });
                Log::assert_has_no_secret();
                Ok(())
            });
            trials.push(trial.with_ignored_flag(true));
        }
    }
    libtest_mimic::run(&arguments(), trials).exit_code()
}
