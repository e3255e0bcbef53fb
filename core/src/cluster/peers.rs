//! How each address has been doing, and when it may be dialled again.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use tracing::{info, warn};

use crate::backoff::{Backoff, BackoffConfig};
use crate::{Address, AuthFault, CloseReason, Time};

pub(super) struct Peers {
    reconnect: BackoffConfig,
    rng: Rng,
    all: BTreeMap<Address, Peer>,
}

struct Peer {
    backoff: Backoff,
    ever_reached: bool,
    ever_served: bool,
    /// It has shaken hands and hung up on every request, as a SASL port does without a login.
    may_want_login: bool,
    outage: Option<Outage>,
    /// Its quickest response, which the round trip cannot exceed.
    round_trip: Option<Duration>,
}

pub(super) struct Outage {
    pub(super) since: Time,
    pub(super) reason: CloseReason,
}

impl Peers {
    pub(super) fn new(reconnect: BackoffConfig, rng: Rng) -> Self {
        Self {
            reconnect,
            rng,
            all: BTreeMap::new(),
        }
    }

    pub(super) fn is_rested(&self, now: Time, address: &Address) -> bool {
        let peer = self.all.get(address);
        peer.is_none_or(|peer| peer.backoff.is_over(now))
    }

    pub(super) fn was_reached(&self, address: &Address) -> bool {
        self.all.get(address).is_some_and(|peer| peer.ever_reached)
    }

    pub(super) fn may_want_login(&self, address: &Address) -> bool {
        let peer = self.all.get(address);
        peer.is_some_and(|peer| peer.may_want_login)
    }

    pub(super) fn round_trip(&self, address: &Address) -> Option<Duration> {
        self.all.get(address)?.round_trip
    }

    pub(super) fn outage(&self, address: &Address) -> Option<&Outage> {
        self.all.get(address)?.outage.as_ref()
    }

    pub(super) fn latest_outage(&self) -> Option<(&Address, &Outage)> {
        let outages = self
            .all
            .keys()
            .filter_map(|at| Some((at, self.outage(at)?)));
        outages.max_by_key(|(_, outage)| outage.since)
    }

    pub(super) fn next_deadline(&self, now: Time) -> Option<Time> {
        now.next_of(self.all.values().map(|peer| Some(peer.backoff.until())))
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&Address) -> bool) {
        self.all.retain(|address, _| keep(address));
    }

    pub(super) fn note_reached(&mut self, address: &Address) {
        let peer = self.entry(address);
        peer.ever_reached = true;
        if peer.outage.take().is_some() {
            info!(%address, "the broker answers again");
        }
    }

    /// Only real work ends the backoff: a broker may shake hands and then drop every request.
    pub(super) fn note_served(&mut self, address: &Address, took: Duration) {
        let peer = self.entry(address);
        peer.round_trip = Some(peer.round_trip.map_or(took, |least| least.min(took)));
        peer.backoff.reset();
        (peer.ever_served, peer.may_want_login) = (true, false);
    }

    /// `established` says that the connection had got through its handshake.
    pub(super) fn blame(
        &mut self,
        now: Time,
        address: &Address,
        reason: CloseReason,
        established: bool,
    ) {
        self.rest(now, address);
        let peer = self.entry(address);
        peer.may_want_login = match &reason {
            CloseReason::Eof | CloseReason::Io(_) => established && !peer.ever_served,
            other => matches!(other, CloseReason::Authentication(AuthFault::Required(_))),
        };
        if peer.outage.is_none() {
            warn!(%address, %reason, "the connection failed; retrying");
        }
        let since = peer.outage.as_ref().map_or(now, |outage| outage.since);
        peer.outage = Some(Outage { since, reason });
    }

    /// Several lanes that fail together count as one failure.
    pub(super) fn rest(&mut self, now: Time, address: &Address) {
        let backoff = &mut self.entry(address).backoff;
        if backoff.is_over(now) {
            backoff.fail(now);
        }
    }

    fn entry(&mut self, address: &Address) -> &mut Peer {
        self.all.entry(address.clone()).or_insert_with(|| Peer {
            backoff: Backoff::new(self.reconnect, self.rng.u64(..)),
            ever_reached: false,
            ever_served: false,
            may_want_login: false,
            outage: None,
            round_trip: None,
        })
    }
}
