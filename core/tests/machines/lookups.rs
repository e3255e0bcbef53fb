//! What each refusal does to ListOffsets and OffsetFetch, which only a whole consumer sends.

use std::assert_matches;

use klamm_core::{Error, Pending, Poller, Position, Result};
use klamm_fuzz_checks::rig::{Rig, result};
use klamm_sim::{Api, ClusterConfig, Fault, Injection};

use crate::support::*;

fn finish<T: 'static>(rig: &mut Rig, mut call: Pending<T>) -> Result<T> {
    loop {
        match result(&mut call) {
            Some(result) => return result,
            None => rig.step(),
        }
    }
}

/// Makes a call whose first request is refused. Gives its result, and whether the consumer then
/// sent another request of the kind `remedy`.
fn refuse<T: 'static>(
    (api, refusal, remedy): (Api, Code, Api),
    call: impl Fn(&Poller) -> Pending<T>,
) -> (Result<T>, bool) {
    let mut rig = Rig::new(ClusterConfig::default());
    let consumer = rig.start(&[("group.id", "g")]).unwrap();
    consumer.assign([at(0)]).unwrap();
    let commit = consumer.commit_offsets([(at(0), Position::before(2))]);
    finish(&mut rig, commit).unwrap();
    (0..30).for_each(|_| rig.step());
    let before = rig.cluster.requests(remedy);

    (rig.cluster).inject(Injection::new(api, Fault::Error(refusal.code())));
    let call = call(&rig.members[0].consumer);
    let result = finish(&mut rig, call);
    (0..10).for_each(|_| rig.step());
    (result, rig.cluster.requests(remedy) > before)
}

/// The offset that was found for a time, and whether the metadata was refreshed.
fn list_offsets(refusal: Code) -> (Result<Option<i64>>, bool) {
    let (found, refreshed) = refuse((Api::ListOffsets, refusal, Api::Metadata), |consumer| {
        consumer.offsets_for_times([(at(0), 0)])
    });
    let offset = found.map(|found| Some(found.get(&at(0))?.position.offset().get()));
    (offset, refreshed)
}

/// The committed offset, and whether the coordinator was looked for again.
fn offset_fetch(refusal: Code) -> (Result<i64>, bool) {
    let case = (Api::OffsetFetch, refusal, Api::FindCoordinator);
    let (found, searched) = refuse(case, |consumer| consumer.committed([at(0)]));
    (
        found.map(|found| found[&at(0)].position.offset().get()),
        searched,
    )
}

#[test]
fn a_refused_offset_lookup_refreshes_the_metadata_and_is_retried() {
    for refusal in [
        Code::NotLeaderOrFollower,
        Code::FencedLeaderEpoch,
        Code::OffsetNotAvailable,
        Code::UnknownTopicOrPartition,
        Code::UnknownServerError,
    ] {
        assert_eq!(list_offsets(refusal), (Ok(Some(0)), true), "{refusal}");
    }
}

#[test]
fn a_log_too_old_for_timestamps_has_no_offset_for_a_time() {
    assert_eq!(
        list_offsets(Code::UnsupportedForMessageFormat),
        (Ok(None), false)
    );
}

#[test]
fn an_offset_lookup_without_permission_fails() {
    let refusal = Code::TopicAuthorizationFailed;
    assert!(reports(&list_offsets(refusal).0.unwrap_err(), refusal));
}

#[test]
fn a_refusal_to_give_commits_that_may_pass_is_retried() {
    for (refusal, searches) in [
        (Code::NotCoordinator, true),
        (Code::CoordinatorNotAvailable, true),
        (Code::CoordinatorLoadInProgress, false),
        (Code::UnstableOffsetCommit, false),
        (Code::RequestTimedOut, false),
        (Code::UnknownTopicOrPartition, false),
        (Code::UnknownTopicId, false),
    ] {
        assert_eq!(offset_fetch(refusal), (Ok(2), searches), "{refusal}");
    }
}

#[test]
fn any_other_refusal_to_give_commits_fails_the_call() {
    for refusal in [
        Code::GroupAuthorizationFailed,
        Code::TopicAuthorizationFailed,
        Code::UnknownMemberId,
    ] {
        assert!(reports(&offset_fetch(refusal).0.unwrap_err(), refusal));
    }
}

#[test]
fn a_partition_with_no_commit_is_left_out_and_a_missing_topic_is_an_error() {
    let mut rig = Rig::new(ClusterConfig::default());
    let consumer = rig.start(&[("group.id", "g")]).unwrap();
    let (none, missing) = (consumer.committed([at(0)]), consumer.committed([("u", 0)]));

    assert_eq!(finish(&mut rig, none), Ok([].into()));
    assert_matches!(finish(&mut rig, missing), Err(Error::UnknownTopic { .. }));
}
