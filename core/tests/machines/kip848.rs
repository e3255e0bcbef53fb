//! What each refusal does to a member under the consumer protocol.

use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest as Heartbeat, ConsumerGroupHeartbeatResponse as Response,
};
use klamm_core::group::{Departure, GroupEvent, TopicShape};
use klamm_core::wire::Reply;
use klamm_core::{MemberState, TopicId};
use uuid::Uuid;

use crate::member::Told::{Fatal, Find, Lost, Surface};
use crate::member::{Member, share};
use crate::support::*;

const EPOCH: i32 = 7;
const TOPIC_ID: [u8; 16] = [9; 16];

fn accepted() -> Response {
    Response::default()
        .with_member_epoch(EPOCH)
        .with_heartbeat_interval_ms(1000)
}

fn refused(refusal: Code) -> Response {
    Response::default().with_error_code(refusal.code())
}

/// A member that has been given its share, by the id of a topic that it does not know yet.
fn assigned(settings: &[(&str, &str)]) -> Member {
    let mut member = Member::joining(&[&[("group.protocol", "consumer")], settings].concat());
    let topic = TopicPartitions::default()
        .with_topic_id(Uuid::from_bytes(TOPIC_ID))
        .with_partitions(vec![0]);
    let assignment = Assignment::default().with_topic_partitions(vec![topic]);
    member.answer(&accepted().with_assignment(Some(assignment)));
    member
}

fn name_the_topic(member: &mut Member) {
    let (id, partitions) = (TopicId::new(TOPIC_ID), 1);
    let topics = [("t".into(), TopicShape { id, partitions })].into();
    member.machine.handle_topics(member.now, &topics);
}

fn stable(settings: &[(&str, &str)]) -> Member {
    let mut member = assigned(settings);
    name_the_topic(&mut member);
    member.answer(&accepted());
    member.events();
    member
}

/// The next heartbeat's epoch and number of held topics. It must carry every field.
#[track_caller]
fn next_in_full(member: &mut Member) -> (i32, usize) {
    let heartbeat: Heartbeat = decode(&member.request());
    assert!(heartbeat.subscribed_topic_names.is_some() && heartbeat.rebalance_timeout_ms > 0);
    (
        heartbeat.member_epoch,
        heartbeat.topic_partitions.unwrap().len(),
    )
}

#[test]
fn a_steady_heartbeat_repeats_nothing_until_a_reply_is_lost() {
    let mut member = stable(&[]);

    let steady: Heartbeat = decode(&member.request());
    member.machine.handle_reply(member.now, Reply::Lost);

    assert_eq!(
        (steady.subscribed_topic_names, steady.topic_partitions),
        (None, None)
    );
    assert_eq!(member.events(), []);
    assert_eq!(next_in_full(&mut member), (EPOCH, 1));
}

#[test]
fn a_refusal_that_may_pass_keeps_the_assignment() {
    for (refusal, told) in [
        (Code::NotCoordinator, Some(Find)),
        (Code::CoordinatorNotAvailable, Some(Find)),
        (Code::CoordinatorLoadInProgress, None),
        (Code::TopicAuthorizationFailed, Some(Surface)),
        // The Java client gives up on these two. An ACL may yet be granted, or a broker recover.
        (Code::GroupAuthorizationFailed, Some(Surface)),
        (Code::UnknownServerError, Some(Surface)),
    ] {
        let mut member = stable(&[]);
        member.answer(&refused(refusal));

        assert_eq!(member.told(refusal), Vec::from_iter(told), "{refusal}");
        assert!(!member.machine.has_request(member.now), "{refusal}");
        assert_eq!(next_in_full(&mut member), (EPOCH, 1), "{refusal}");
    }
}

#[test]
fn a_fenced_member_loses_its_partitions_and_rejoins_under_the_same_id() {
    for refusal in [
        Code::FencedMemberEpoch,
        Code::UnknownMemberId,
        Code::GroupIdNotFound,
    ] {
        let mut member = stable(&[]);
        let before: Heartbeat = decode(&member.answer(&refused(refusal)));

        assert_eq!(member.told(refusal), [Lost]);
        let after = member.machine.clone().poll_request(member.now, &versions());
        assert_eq!(
            decode::<Heartbeat>(&after.unwrap()).member_id,
            before.member_id
        );
        assert_eq!(next_in_full(&mut member), (0, 0));
    }
}

#[test]
fn a_refusal_that_no_retry_can_mend_is_fatal() {
    for refusal in [
        Code::InvalidRequest,
        Code::GroupMaxSizeReached,
        Code::UnsupportedAssignor,
        Code::UnsupportedVersion,
        Code::FencedInstanceId,
        Code::InvalidRegularExpression,
    ] {
        let mut member = stable(&[]);
        member.answer(&refused(refusal));

        assert_eq!(member.told(refusal), [Lost, Fatal], "{refusal}");
        member.assert_failed();
    }
}

#[test]
fn an_instance_id_that_another_member_holds_or_a_group_of_another_kind_is_fatal() {
    for refusal in [Code::UnreleasedInstanceId, Code::GroupIdNotFound] {
        let settings = [("group.protocol", "consumer"), ("group.instance.id", "i")];
        let mut member = Member::joining(&settings);

        member.answer(&refused(refusal));

        assert_eq!(member.told(refusal), [Fatal]);
        member.assert_failed();
    }
}

#[test]
fn a_static_member_whose_first_reply_was_lost_vacates_its_own_place_and_joins() {
    let settings = [("group.protocol", "consumer"), ("group.instance.id", "i")];
    let mut member = Member::joining(&settings);
    member.request();
    member.machine.handle_reply(member.now, Reply::Lost);

    member.answer(&refused(Code::UnreleasedInstanceId));
    let vacate: Heartbeat = decode(&member.answer(&Response::default()));

    assert_eq!((vacate.member_epoch, member.events()), (-2, vec![]));
    assert_eq!(next_in_full(&mut member), (0, 0));
}

#[test]
fn a_farewell_has_the_epoch_of_its_kind_and_its_refusal_is_ignored() {
    for (instance_id, departure, epoch) in [
        ("", Departure::Temporary, -1),
        ("i", Departure::Permanent, -1),
        ("i", Departure::Temporary, -2),
    ] {
        let mut member = stable(&[("group.instance.id", instance_id)]);
        member.machine.leave(member.now, departure);
        member.machine.released(member.now);

        let farewell: Heartbeat = decode(&member.answer(&refused(Code::GroupIdNotFound)));

        assert_eq!(farewell.member_epoch, epoch);
        assert_eq!(member.events(), [GroupEvent::Revoke(share())]);
        assert_eq!(member.machine.state(), MemberState::Outside);
    }
}

#[test]
fn a_commit_with_a_stale_epoch_is_no_fence_but_one_from_an_unknown_member_is() {
    for (refusal, told) in [
        (Code::StaleMemberEpoch, None),
        (Code::UnknownMemberId, Some(Lost)),
    ] {
        let mut member = stable(&[]);
        member
            .machine
            .handle_fenced(member.now, EPOCH, code(refusal));
        assert_eq!(member.told(refusal), Vec::from_iter(told));
    }
}

#[test]
fn a_topic_that_is_assigned_before_it_is_known_is_taken_once_it_is() {
    let mut member = assigned(&[]);
    assert!(member.events().contains(&GroupEvent::NeedTopics));
    assert!(member.machine.owned().is_empty());

    name_the_topic(&mut member);

    assert_eq!(member.events(), [GroupEvent::Assigned(share())]);
}

fn assigned_nothing() -> Response {
    accepted().with_assignment(Some(Assignment::default()))
}

#[test]
fn a_partition_that_is_taken_back_before_it_was_held_is_reported_as_released() {
    let mut member = assigned(&[]);
    member.answer(&accepted());
    assert!(!member.machine.has_request(member.now));

    member.answer(&assigned_nothing());

    assert!(member.machine.has_request(member.now));
    let next: Heartbeat = decode(&member.request());
    assert_eq!(next.topic_partitions, Some(Vec::new()));
    name_the_topic(&mut member);
    assert!(member.machine.owned().is_empty());
}

#[test]
fn a_member_that_is_fenced_while_revoking_forgets_that_work_and_its_target() {
    let mut member = stable(&[]);
    member.answer(&assigned_nothing());
    assert_eq!(member.events(), [GroupEvent::Revoke(share())]);

    member.answer(&refused(Code::FencedMemberEpoch));
    member.machine.released(member.now);

    assert_eq!(member.events(), [GroupEvent::Lost(share())]);
    assert_eq!(member.machine.state(), MemberState::Joining);
    assert_eq!(next_in_full(&mut member), (0, 0));
}

#[test]
fn a_member_that_is_leaving_does_not_wait_out_an_unanswered_heartbeat() {
    let mut member = Member::joining(&[("group.protocol", "consumer")]);
    let first: Heartbeat = decode(&member.request());

    member.machine.leave(member.now, Departure::Permanent);
    assert_eq!(member.events(), []);
    member.now = member.machine.next_deadline(member.now).unwrap();
    member.machine.handle_timeout(member.now);

    assert_eq!(
        (member.now.elapsed(), member.events()),
        (ms(2000), vec![GroupEvent::HangUp])
    );
    member.machine.handle_reply(member.now, Reply::Lost);
    let farewell: Heartbeat = decode(&member.request());
    assert_eq!(
        (farewell.member_id, farewell.member_epoch),
        (first.member_id, -1)
    );
}
