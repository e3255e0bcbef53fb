//! The admin client.

mod calls;
mod groups;
mod topics;

use std::fmt::Debug;

use klamm_core::{AdminHandle, Error, NewTopic, Pending, Results, Topic};
use klamm_scenarios::{Scenario, Wait};

pub(crate) fn all() -> Vec<Scenario> {
    let files = [topics::all(), groups::all(), calls::all()];
    files.into_iter().flatten().collect()
}

/// The outcome for a call's only item.
#[track_caller]
fn only<K: Debug + 'static, V: Debug + 'static>(call: Pending<Results<K, V>>) -> Result<V, Error> {
    let results = call.wait().unwrap();
    assert_eq!(results.len(), 1, "{results:?}");
    results.into_iter().next().unwrap().1
}

fn create(admin: &AdminHandle, topic: &str, partitions: i32) -> Pending<Results<Topic>> {
    admin.create_topics([NewTopic::new(topic).partitions(partitions)])
}
