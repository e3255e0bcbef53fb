//! The producers, which write at a steady rate for as long as the faults last.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Result, ensure};
use klamm_scenarios::ms;
use klamm_std::{Pending, ProducerConfig, ProducerRecord, Receipt, Wait};
use tracing::info;

use crate::TOPIC;
use crate::history::{Outcome, Send};

const BURST: usize = 8;
const BURST_INTERVAL_MS: u64 = 250;

/// One producer.
#[derive(Clone, Copy)]
pub(crate) struct Writer {
    name: &'static str,
    on_smol: bool,
    /// It gives up within the length of a fault, so that sends fail in both ways.
    is_impatient: bool,
    codec: &'static str,
}

impl Writer {
    pub(crate) const ALL: [Self; 3] = [
        Self::new("std", false, false, "none"),
        Self::new("smol", true, false, "lz4"),
        Self::new("impatient", false, true, "none"),
    ];

    const fn new(
        name: &'static str,
        on_smol: bool,
        is_impatient: bool,
        codec: &'static str,
    ) -> Self {
        Self {
            name,
            on_smol,
            is_impatient,
            codec,
        }
    }

    /// Sends until `stop` is set, closes, and gives the outcome of every send.
    pub(crate) fn run(self, bootstrap: &str, stop: &AtomicBool) -> Result<Vec<Send>> {
        let (request, delivery) = match self.is_impatient {
            true => ("1000", "2000"),
            false => ("5000", "120000"),
        };
        let config = ProducerConfig::from_pairs([
            ("bootstrap.servers", bootstrap),
            ("client.id", self.name),
            ("compression.type", self.codec),
            ("request.timeout.ms", request),
            ("delivery.timeout.ms", delivery),
            ("metadata.max.age.ms", "3000"),
        ])?;
        if self.on_smol {
            let producer = klamm_smol::Producer::new(config)?;
            let sends = self.send_all(stop, |record| smol::block_on(producer.send(record)));
            smol::block_on(producer.close())?;
            Ok(sends)
        } else {
            let producer = klamm_std::Producer::new(config)?;
            let sends = self.send_all(stop, |record| producer.send(record));
            producer.close()?;
            Ok(sends)
        }
    }

    fn send_all(
        self,
        stop: &AtomicBool,
        send: impl Fn(ProducerRecord<'_>) -> klamm_std::Result<Pending<Receipt>>,
    ) -> Vec<Send> {
        let mut started = Vec::new();
        while !stop.load(Ordering::Relaxed) {
            for _ in 0..BURST {
                let value = value(self.name, started.len());
                let record = ProducerRecord::to(TOPIC).key(&value).value(&value);
                let pending = send(record);
                started.push((value, pending));
            }
            thread::sleep(ms(BURST_INTERVAL_MS));
        }
        let conclude = |(value, started): (String, klamm_std::Result<Pending<Receipt>>)| {
            let outcome = match started.map(Wait::wait) {
                Ok(Ok(receipt)) => Outcome::Acknowledged {
                    partition: receipt.partition(),
                    offset: receipt.offset().map(|offset| offset.get()),
                },
                Ok(Err(error)) if error.may_be_written() => Outcome::MaybeWritten,
                Ok(Err(error)) | Err(error) => {
                    info!(value, %error, "not written");
                    Outcome::NotWritten
                }
            };
            Send { value, outcome }
        };
        started.into_iter().map(conclude).collect()
    }

    /// No fault lasts as long as a patient producer waits.
    pub(crate) fn check_patience(self, sends: &[Send]) -> Result<()> {
        let has_failed = |send: &&Send| !matches!(send.outcome, Outcome::Acknowledged { .. });
        let (name, failed) = (self.name, sends.iter().filter(has_failed).count());
        ensure!(
            self.is_impatient || failed == 0,
            "{failed} sends of the producer {name:?} failed"
        );
        Ok(())
    }
}

pub(crate) fn value(producer: &str, number: usize) -> String {
    format!("{producer}-{number}")
}
