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
    let on_every_driver = [closing::all(), liveness::all()];
    // The rest are decisions of the core, and too slow to repeat for each driver.
    let on_one = [
        assignors::all(),
        failover::all(),
        handover::all(),
        migration::all(),
        mixed::all(),
        patterns::all(),
        races::all(),
        statics::all(),
        subscription::all(),
    ];
    let on_one = on_one.into_iter().flatten().map(Scenario::one_driver);
    (on_every_driver.into_iter().flatten().chain(on_one)).collect()
}
