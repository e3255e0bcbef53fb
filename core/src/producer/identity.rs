//! The producer id and epoch, by which a broker tells a retry from a new batch.
//!
//! Brokers keep them for each partition, so partitions move to a newer epoch one at a time.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use crate::backoff::Backoff;
use crate::record::BatchProducer;
use crate::wire::{Api, Reply, Request, Versions};
use crate::{Error, Result, Time};

pub(super) struct Identity {
    /// What the first batch of a new sequence is stamped with.
    fresh: Option<BatchProducer>,
    in_flight: bool,
    backoff: Backoff,
    pub(super) trouble: Option<Error>,
}

impl Identity {
    pub(super) fn new(backoff: Backoff) -> Self {
        Self {
            fresh: None,
            in_flight: false,
            backoff,
            trouble: None,
        }
    }

    pub(super) fn is_known(&self) -> bool {
        self.fresh.is_some()
    }

    /// The start of a sequence that shares nothing with `previous`. `None` while there is no id.
    pub(super) fn begin(&mut self, previous: Option<BatchProducer>) -> Option<BatchProducer> {
        let fresh = self.fresh?;
        if previous.is_some_and(|old| (old.id, old.epoch) == (fresh.id, fresh.epoch)) {
            self.retire_epoch();
        }
        self.fresh
    }

    /// Starts no more sequences in this epoch. After the last epoch comes a new id.
    pub(super) fn retire_epoch(&mut self) {
        self.fresh = self.fresh.and_then(|fresh| {
            let epoch = fresh.epoch.checked_add(1)?;
            Some(BatchProducer { epoch, ..fresh })
        });
    }

    pub(super) fn is_due(&self, now: Time) -> bool {
        !self.is_known() && !self.in_flight && self.backoff.is_over(now)
    }

    pub(super) fn retry_at(&self) -> Time {
        self.backoff.until()
    }

    pub(super) fn request(&mut self, versions: &Versions) -> Result<Request> {
        let request = versions.request(Api::InitProducerId, |_| {
            InitProducerIdRequest::default()
                .with_transactional_id(None)
                .with_transaction_timeout_ms(i32::MAX)
        });
        self.in_flight = request.is_ok();
        request.map_err(|_| Error::Unsupported {
            feature: "idempotent writes (InitProducerId); set enable.idempotence=false".into(),
        })
    }

    /// Fails when asking again is not going to help.
    pub(super) fn handle_reply(&mut self, now: Time, reply: Reply) -> Result<()> {
        self.in_flight = false;
        self.backoff.fail(now);
        let report = |error| self.trouble = Some(error);
        let Some(response) = reply.decode::<InitProducerIdResponse>(report) else {
            return Ok(());
        };
        if let Some(code) = ResponseError::try_from_code(response.error_code) {
            let advice = (code == ResponseError::ClusterAuthorizationFailed)
                .then_some("the user needs the Write permission on a topic");
            let error = Error::refused_with(Api::InitProducerId, "this producer", code, advice);
            self.trouble = Some(error.clone());
            let may_pass = code.is_retriable() || code == ResponseError::UnknownServerError;
            return if may_pass { Ok(()) } else { Err(error) };
        }
        let (id, epoch) = (response.producer_id.0, response.producer_epoch);
        if id < 0 || epoch < 0 {
            return Err(Error::malformed(
                "an InitProducerId response",
                "it has no id",
            ));
        }
        self.fresh = Some(BatchProducer {
            id,
            epoch,
            base_sequence: 0,
        });
        self.backoff.reset();
        self.trouble = None;
        Ok(())
    }
}
