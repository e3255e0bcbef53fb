//! Telling an outage, which passes, from a wrong address or credential, which needs a person.

use std::time::Duration;

use super::metadata::Metadata;
use super::network::{Network, Peer};
use crate::{Address, CloseReason, Error, TlsFault};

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

/// The error for addresses that have never worked. Losing one that has is only logged.
pub(super) fn never_reached<T>(
    network: &Network<T>,
    metadata: &Metadata,
    bootstrap: &[Address],
) -> Option<Error> {
    let failure = |address: &Address, peer: &Peer| {
        let outage = peer.outage.as_ref().filter(|_| !peer.ever_reached)?;
        Some((outage.since, (address.clone(), outage.reason.clone())))
    };
    let failure = |address| failure(address, network.peer(address)?);

    let Some(confirmed_at) = metadata.updated_at() else {
        let failures = bootstrap.iter().map(|address| Some(failure(address)?.1));
        return unreachable(failures.collect::<Option<_>>()?, "bootstrap.servers");
    };

    let advertised = || metadata.brokers().map(|(_, address)| address);
    let reached = |address| network.peer(address).is_some_and(|peer| peer.ever_reached);
    let patience = if advertised().any(reached) {
        ONE_NEVER_REACHED
    } else {
        NONE_REACHED
    };
    let failures: Vec<_> = (advertised().filter_map(failure))
        .filter(|(since, _)| confirmed_at - *since >= patience)
        .map(|(_, failure)| failure)
        .collect();
    unreachable(failures, "the brokers' advertised.listeners")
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
