//! Telling an outage, which passes, from a wrong address or credential, which needs a person.

use std::collections::BTreeMap;
use std::time::Duration;

use super::metadata::Metadata;
use super::peers::Peers;
use crate::config::ClientConfig;
use crate::{Address, CloseReason, Error, Time, TlsFault};

/// How long the only way in may be a bootstrap address. The usual cause is a container's name in
/// `advertised.listeners`.
const NONE_REACHED: Duration = Duration::from_secs(2);

/// Longer than a cluster takes to stop listing a broker that has died.
const ONE_NEVER_REACHED: Duration = Duration::from_secs(15);

/// The error for a failure of TLS or of a login, which no retry is likely to mend.
pub(super) fn shut_out(address: &Address, reason: &CloseReason) -> Option<Error> {
    let address = address.clone();
    match reason.clone() {
        // A load balancer with nothing behind it looks the same, so other addresses get their turn.
        CloseReason::Tls(TlsFault::NotSpoken) => None,
        CloseReason::Tls(fault) => Some(Error::Tls { address, fault }),
        CloseReason::Authentication(fault) => Some(Error::Authentication { address, fault }),
        _ => None,
    }
}

/// Watches for addresses that have never worked. Losing one that has is only logged.
pub(super) struct Suspects {
    /// An address that is being retried fails again within this.
    retry_period: Duration,
    /// When each began to fail while the cluster listed it, and when it last did.
    failing: BTreeMap<Address, (Time, Time)>,
}

impl Suspects {
    pub(super) fn new(config: &ClientConfig) -> Self {
        let longest_wait = config.reconnect.longest.saturating_mul(2);
        Self {
            retry_period: config.setup_timeout.saturating_add(longest_wait),
            failing: BTreeMap::new(),
        }
    }

    /// The error to report, if any, now that `at` has failed.
    pub(super) fn handle_failure(
        &mut self,
        now: Time,
        at: &Address,
        peers: &Peers,
        metadata: &Metadata,
        bootstrap: &[Address],
    ) -> Option<Error> {
        let failure = |address: &Address| {
            let outage = peers
                .outage(address)
                .filter(|_| !peers.was_reached(address))?;
            Some((address.clone(), outage.reason.clone()))
        };
        let Some(confirmed_at) = metadata.updated_at() else {
            let failures = bootstrap.iter().map(failure).collect::<Option<_>>()?;
            return unreachable(failures, "bootstrap.servers");
        };

        // A broker that was restarting when it was last tried may have been back for long.
        let advertised = || metadata.brokers().map(|(_, address)| address);
        self.failing
            .retain(|_, (_, last)| now - *last <= self.retry_period);
        self.failing.entry(at.clone()).or_insert((now, now)).1 = now;
        self.failing
            .retain(|address, _| advertised().any(|it| it == address));

        let patience = if advertised().any(|address| peers.was_reached(address)) {
            ONE_NEVER_REACHED
        } else {
            NONE_REACHED
        };
        let is_lasting = |address: &&Address| {
            let failing = self.failing.get(address);
            failing.is_some_and(|&(since, last)| confirmed_at.min(last) - since >= patience)
        };
        let failures = advertised().filter(is_lasting).filter_map(failure);
        unreachable(failures.collect(), "the brokers' advertised.listeners")
    }
}

fn unreachable(failures: Vec<(Address, CloseReason)>, setting: &'static str) -> Option<Error> {
    let fault = TlsFault::NotSpoken;
    let is_plaintext = |reason: &CloseReason| matches!(reason, CloseReason::Tls(f) if *f == fault);
    if let Some((address, _)) = failures.iter().find(|(_, reason)| is_plaintext(reason)) {
        let address = address.clone();
        return Some(Error::Tls { address, fault });
    }
    (!failures.is_empty()).then_some(Error::Unreachable { failures, setting })
}
