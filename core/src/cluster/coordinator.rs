//! Finding the broker that coordinates a group.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use tracing::debug;

use crate::backoff::Backoff;
use crate::wire::{self, Api, Request, Versions};
use crate::{Address, Error, Result, Time};

pub(super) struct Coordinator {
    group: String,
    state: State,
    backoff: Backoff,
}

enum State {
    /// Nobody has needed it since it was last known.
    Unknown,
    Wanted,
    Finding,
    Known(Address),
}

impl Coordinator {
    pub(super) fn new(group: String, backoff: Backoff) -> Self {
        Self {
            group,
            state: State::Unknown,
            backoff,
        }
    }

    pub(super) fn address(&self) -> Option<&Address> {
        match &self.state {
            State::Known(address) => Some(address),
            _ => None,
        }
    }

    pub(super) fn want(&mut self) {
        if matches!(self.state, State::Unknown) {
            self.state = State::Wanted;
        }
    }

    pub(super) fn forget(&mut self) {
        if self.address().is_some() {
            self.state = State::Unknown;
        }
    }

    pub(super) fn is_due(&self, now: Time) -> bool {
        matches!(self.state, State::Wanted) && self.backoff.is_over(now)
    }

    pub(super) fn retry_at(&self) -> Time {
        self.backoff.until()
    }

    pub(super) fn request(&mut self, now: Time, versions: &Versions) -> Result<Request> {
        let request = find_coordinator(&self.group, versions);
        match request {
            Ok(_) => self.state = State::Finding,
            Err(_) => self.backoff.fail(now),
        }
        request
    }

    pub(super) fn handle_response(
        &mut self,
        now: Time,
        response: Option<FindCoordinatorResponse>,
    ) -> Result<()> {
        self.state = State::Unknown;
        let found = response
            .as_ref()
            .filter(|response| response.error_code == 0);
        if let Some(address) = found.and_then(|found| Address::from_wire(&found.host, found.port)) {
            debug!(group = self.group, %address, "found the coordinator");
            self.state = State::Known(address);
            self.backoff.reset();
        }
        // Also after success: the answer may name a broker that is down, and be asked for again.
        self.backoff.fail(now);

        let Some(response) = response else {
            return Ok(());
        };
        match ResponseError::try_from_code(response.error_code) {
            Some(error) if !error.is_retriable() => {
                Err(coordinator_refusal(&self.group, error, &response))
            }
            _ => Ok(()),
        }
    }
}

pub(crate) fn find_coordinator(group: &str, versions: &Versions) -> Result<Request> {
    versions.request(Api::FindCoordinator, |_| {
        FindCoordinatorRequest::default().with_key(wire::text(group))
    })
}

pub(crate) fn coordinator_refusal(
    group: &str,
    error: ResponseError,
    response: &FindCoordinatorResponse,
) -> Error {
    let message = response.error_message.as_deref();
    Error::refused_with(
        Api::FindCoordinator,
        format_args!("group {group:?}"),
        error,
        message,
    )
}
