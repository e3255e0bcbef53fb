//! Ending a consumer within a deadline.

use std::time::Duration;

use crate::client::OpId;
use crate::group::Departure;
use crate::{Error, Result, Time};

/// With every broker down, waiting out the whole timeout would rarely help. This spans a restart
/// of a connection, not of a broker.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(1);

/// How a consumer closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CloseOptions {
    pub(crate) timeout: Duration,
    pub(super) departure: Departure,
}

impl Default for CloseOptions {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(10),
            departure: Departure::Temporary,
        }
    }
}

impl CloseOptions {
    /// How long commits and leaving may take. The default is ten seconds.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Makes a static member give up its place, where it would otherwise be expected back.
    #[must_use]
    pub fn leave_permanently(mut self) -> Self {
        self.departure = Departure::Permanent;
        self
    }
}

pub(super) enum Life {
    Open,
    Closing(Closing),
    Closed,
}

impl Life {
    pub(super) fn is_closed(&self) -> bool {
        matches!(self, Self::Closed)
    }

    pub(super) fn check_open(&self) -> Result<()> {
        match self {
            Self::Open => Ok(()),
            Self::Closing(_) | Self::Closed => Err(Error::Closed),
        }
    }
}

pub(super) struct Closing {
    pub(super) op: OpId,
    timeout: Duration,
    /// Set when the driver next tells the time.
    began: Option<Time>,
}

impl Closing {
    pub(super) fn new(op: OpId, options: CloseOptions) -> Self {
        Self {
            op,
            timeout: options.timeout,
            began: None,
        }
    }

    /// When to stop trying, given since when no broker can be reached.
    pub(super) fn deadline(&mut self, now: Time, down_since: Option<Time>) -> Time {
        let began = *self.began.get_or_insert(now);
        let hopeless = down_since.map(|since| since.max(began) + OUTAGE_PATIENCE);
        hopeless.map_or(began + self.timeout, |at| at.min(began + self.timeout))
    }
}
