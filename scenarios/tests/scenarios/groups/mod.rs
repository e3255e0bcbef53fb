//! Membership: subscriptions, assignors, handovers, and staying in the group through faults.

mod assignors;
mod closing;
mod failover;
mod handover;
mod liveness;
mod migration;
mod mixed;
mod patterns;
mod races;
mod statics;
mod subscription;
mod support;
mod team;

use klamm_scenarios::Scenario;

pub(crate) fn all() -> Vec<Scenario> {
    let files = [
        assignors::all(),
        closing::all(),
        failover::all(),
        handover::all(),
        liveness::all(),
        migration::all(),
        mixed::all(),
        patterns::all(),
        races::all(),
        statics::all(),
        subscription::all(),
    ];
    files.into_iter().flatten().collect()
}
