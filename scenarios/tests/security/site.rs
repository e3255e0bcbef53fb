//! What the security tests share.

use std::io::{self, Write};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use klamm_core::config::Builder;
use klamm_core::{ConsumerConfig, Error, Position, TopicPartition};
use klamm_scenarios::{Consumer, Driver, Wait, unique};
use klamm_testkit::{Listener, Record, SecureBroker};

pub(crate) type Config = Builder<ConsumerConfig>;

pub(crate) const WRONG_PASSWORD: &str = "wrong-horse-staple";

/// How every token of these tests begins: `{"alg":"none"}`.
const TOKEN_HEADER: &str = "eyJhbGciOiJub25lIn0";

/// Below `socket.connection.setup.timeout.ms` as set here, so no timeout passes for an answer.
const PROMPT: Duration = Duration::from_secs(30);

/// The shared topic's values. The larger ones span many TLS records, and many reads.
fn values() -> Vec<Vec<u8>> {
    let sizes = [0, 1, 100, 16_384, 900_000, 7];
    let value = |size| (0..size).map(|at| (at % 251) as u8).collect();
    sizes.map(value).into()
}

pub(crate) fn start() -> (SecureBroker, String) {
    let broker = SecureBroker::start();
    let topic = broker.create_topic(1);
    broker.produce(
        &topic,
        values().into_iter().map(|value| Record::to(0).value(value)),
    );
    (broker, topic)
}

pub(crate) struct Site<'a> {
    pub(crate) broker: &'a SecureBroker,
    pub(crate) topic: &'a str,
    pub(crate) driver: Driver,
}

impl Site<'_> {
    /// Settings for a new group at `address`.
    pub(crate) fn at(&self, address: &str, protocol: &str) -> Config {
        ConsumerConfig::builder()
            .bootstrap_servers(address)
            .set("security.protocol", protocol)
            .group_id(&unique("group"))
            .connection_setup_timeout(2 * PROMPT)
    }

    /// The same at a listener, trusting the broker's CA if `protocol` has TLS.
    pub(crate) fn config(&self, listener: Listener, protocol: &str) -> Config {
        let config = self.at(&self.broker.address(listener), protocol);
        match protocol {
            "SSL" | "SASL_SSL" => config.set("ssl.ca.location", self.broker.file("ca.crt")),
            _ => config,
        }
    }

    pub(crate) fn open(&self, config: Config) -> Consumer {
        tracing::trace!(?config);
        let config = config.build().unwrap();
        tracing::trace!(?config);
        Consumer::new((self.driver.open)(config).unwrap())
    }

    /// Joins a group, reads the shared topic and commits, as the Java client then confirms.
    #[track_caller]
    pub(crate) fn assert_works(&self, config: Config) {
        let group = unique("group");
        let mut consumer = self.open(config.group_id(&group));
        consumer.subscribe([self.topic]).unwrap();
        let seen = consumer.read(values().len());
        consumer.close().unwrap();

        let read: Vec<_> = seen
            .iter()
            .flat_map(|seen| seen.record.value.clone())
            .collect();
        assert!(read == values(), "the values differ");
        let end = values().len() as i64;
        assert_eq!(
            self.broker.committed_offsets(&group, self.topic),
            [Some(end)]
        );
    }

    /// The error that a poll, a lookup and a commit each give, promptly.
    #[track_caller]
    pub(crate) fn refusal(&self, config: Config) -> Error {
        let start = Instant::now();
        let mut consumer = self.open(config);
        let partition = TopicPartition::new(self.topic, 0);
        consumer.assign([&partition]).unwrap();

        let error = consumer.next_error();
        tracing::trace!(%error, ?error, status = ?consumer.status(), "after {:?}", start.elapsed());
        assert_eq!(consumer.partitions(self.topic).wait(), Err(error.clone()));
        let commit = consumer.commit_offsets([(partition, Position::before(1))]);
        let Err(Error::Commit(commit)) = commit.wait() else {
            panic!("the commit did not fail");
        };
        assert_eq!(commit.failures().next().unwrap().1, &error);
        assert!(
            start.elapsed() < PROMPT,
            "{error} took {:?}",
            start.elapsed()
        );
        error
    }
}

/// What has been logged.
pub(crate) struct Log;

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());
static CAPTURES: OnceLock<bool> = OnceLock::new();

impl Log {
    /// Searches what has been logged since any test last did.
    pub(crate) fn assert_has_no_secret() {
        tracing::trace!("the test has ended");
        let mut unsearched = LOG.lock().unwrap();
        let log = String::from_utf8_lossy(&std::mem::take(&mut *unsearched)).into_owned();
        let captures = CAPTURES.get_or_init(|| log.contains("TRACE"));
        drop(unsearched);
        assert!(captures, "nothing was captured");
        let password_bytes = format!("{:?}", SecureBroker::PASSWORD.as_bytes());
        let secrets = [
            SecureBroker::PASSWORD,
            password_bytes.trim_matches(['[', ']']),
            WRONG_PASSWORD,
            TOKEN_HEADER,
            "PRIVATE KEY",
        ];
        for secret in secrets {
            assert_eq!(log.lines().find(|line| line.contains(secret)), None);
        }
    }
}

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if std::env::var_os("KLAMM_LOG").is_some() {
            io::stderr().write_all(bytes)?;
        }
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
