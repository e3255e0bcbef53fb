//! What each refusal does to a member under the classic protocol.

use kafka_protocol::messages::{
    HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, SyncGroupResponse,
};
use klamm_core::assignor::Assignment;
use klamm_core::group::{Departure, GroupEvent};
use klamm_core::wire::Reply;
use klamm_core::{Api, MemberState};

use crate::member::Told::{Fatal, Find, Lost, Revoke, Surface};
use crate::member::{Member, Told, share};
use crate::support::*;

const GENERATION: i32 = 7;

/// What a member does next.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Next {
    Heartbeat,
    JoinWithId,
    JoinWithoutId,
    Nothing,
}
use Next::{Heartbeat, JoinWithId, JoinWithoutId, Nothing};

fn joined(generation: i32) -> JoinGroupResponse {
    JoinGroupResponse::default()
        .with_generation_id(generation)
        .with_protocol_name(Some("cooperative-sticky".into()))
        .with_leader("other".into())
        .with_member_id("me".into())
}

fn stable_with(settings: &[(&str, &str)]) -> Member {
    let cooperative = [("partition.assignment.strategy", "cooperative-sticky")];
    let mut member = Member::joining(&[&cooperative, settings].concat());
    let (partitions, user_data) = (share(), None);
    let assignment = Assignment {
        partitions,
        user_data,
    };
    member.answer(&joined(GENERATION));
    member.answer(&SyncGroupResponse::default().with_assignment(assignment.encode()));
    assert_eq!(member.events(), [GroupEvent::Assigned(share())]);
    member
}

/// A cooperative member, which keeps its share while it is about to send `api`.
fn about_to_send(api: Api) -> Member {
    let mut member = stable_with(&[]);
    if api != Api::Heartbeat {
        refuse(&mut member, Api::Heartbeat, Code::RebalanceInProgress);
    }
    if api == Api::SyncGroup {
        member.answer(&joined(GENERATION + 1));
    }
    member
}

fn refuse(member: &mut Member, api: Api, refusal: Code) {
    let code = refusal.code();
    let request = match api {
        Api::JoinGroup => member.answer(&JoinGroupResponse::default().with_error_code(code)),
        Api::SyncGroup => member.answer(&SyncGroupResponse::default().with_error_code(code)),
        _ => member.answer(&HeartbeatResponse::default().with_error_code(code)),
    };
    assert_eq!(request.api, api);
}

fn next(member: &mut Member) -> Next {
    if member.machine.state() == MemberState::Failed {
        member.assert_failed();
        return Nothing;
    }
    let request = member.request();
    if request.api == Api::Heartbeat {
        return Heartbeat;
    }
    assert_eq!(request.api, Api::JoinGroup);
    match decode::<JoinGroupRequest>(&request).member_id.as_str() {
        "me" => JoinWithId,
        "" => JoinWithoutId,
        other => panic!("it joins as {other}"),
    }
}

#[track_caller]
fn assert_table(api: Api, rows: &[(Code, &[Told], Next)]) {
    for &(refusal, told, expected) in rows {
        let mut member = about_to_send(api);
        refuse(&mut member, api, refusal);
        let seen = (member.told(refusal), next(&mut member));
        assert_eq!(seen, (told.to_vec(), expected), "{refusal}");
    }
}

#[test]
fn a_refused_join_is_retried_reported_or_fatal() {
    assert_table(
        Api::JoinGroup,
        &[
            (Code::NotCoordinator, &[Find], JoinWithId),
            (Code::CoordinatorNotAvailable, &[Find], JoinWithId),
            (Code::CoordinatorLoadInProgress, &[], JoinWithId),
            (Code::RebalanceInProgress, &[], JoinWithId),
            (Code::IllegalGeneration, &[Lost], JoinWithId),
            (Code::UnknownMemberId, &[Lost], JoinWithoutId),
            (Code::GroupAuthorizationFailed, &[Surface], JoinWithId),
            (Code::UnknownServerError, &[Surface], JoinWithId),
            (Code::FencedInstanceId, &[Lost, Fatal], Nothing),
            (Code::InconsistentGroupProtocol, &[Lost, Fatal], Nothing),
            (Code::InvalidSessionTimeout, &[Lost, Fatal], Nothing),
            (Code::InvalidGroupId, &[Lost, Fatal], Nothing),
            (Code::GroupMaxSizeReached, &[Lost, Fatal], Nothing),
            (Code::UnsupportedVersion, &[Lost, Fatal], Nothing),
        ],
    );
}

#[test]
fn a_refused_sync_leads_to_another_join() {
    assert_table(
        Api::SyncGroup,
        &[
            (Code::NotCoordinator, &[Find], JoinWithId),
            (Code::CoordinatorNotAvailable, &[Find], JoinWithId),
            (Code::CoordinatorLoadInProgress, &[], JoinWithId),
            (Code::RebalanceInProgress, &[], JoinWithId),
            (Code::IllegalGeneration, &[Lost], JoinWithId),
            (Code::UnknownMemberId, &[Lost], JoinWithoutId),
            (Code::GroupAuthorizationFailed, &[Surface], JoinWithId),
            (Code::UnknownServerError, &[Surface], JoinWithId),
            (Code::FencedInstanceId, &[Lost, Fatal], Nothing),
        ],
    );
}

#[test]
fn a_refused_heartbeat_costs_the_partitions_only_if_the_member_was_expelled() {
    assert_table(
        Api::Heartbeat,
        &[
            (Code::NotCoordinator, &[Find], Heartbeat),
            (Code::CoordinatorNotAvailable, &[Find], Heartbeat),
            (Code::CoordinatorLoadInProgress, &[], Heartbeat),
            (Code::RebalanceInProgress, &[], JoinWithId),
            (Code::IllegalGeneration, &[Lost], JoinWithId),
            (Code::UnknownMemberId, &[Lost], JoinWithoutId),
            (Code::GroupAuthorizationFailed, &[Surface], Heartbeat),
            (Code::UnknownServerError, &[Surface], Heartbeat),
            (Code::FencedInstanceId, &[Lost, Fatal], Nothing),
        ],
    );
}

#[test]
fn a_refused_commit_counts_only_for_the_current_generation_and_outside_a_join() {
    for (state, generation, refusal, told, expected) in [
        (
            Api::Heartbeat,
            GENERATION,
            Code::RebalanceInProgress,
            None,
            Heartbeat,
        ),
        (
            Api::Heartbeat,
            GENERATION,
            Code::IllegalGeneration,
            Some(Lost),
            JoinWithId,
        ),
        (
            Api::Heartbeat,
            GENERATION,
            Code::UnknownMemberId,
            Some(Lost),
            JoinWithoutId,
        ),
        (
            Api::Heartbeat,
            GENERATION - 1,
            Code::UnknownMemberId,
            None,
            Heartbeat,
        ),
        (
            Api::JoinGroup,
            GENERATION,
            Code::IllegalGeneration,
            None,
            JoinWithId,
        ),
    ] {
        let mut member = about_to_send(state);
        (member.machine).handle_fenced(member.now, generation, code(refusal));
        let seen = (member.told(refusal), next(&mut member));
        assert_eq!(seen, (Vec::from_iter(told), expected), "{refusal}");
    }
}

#[test]
fn the_id_that_a_first_join_is_given_is_used_at_once() {
    let mut member = Member::joining(&[]);
    let required = joined(-1).with_error_code(Code::MemberIdRequired.code());

    member.answer(&required);

    assert!(member.machine.has_request(member.now));
    assert_eq!(next(&mut member), JoinWithId);
}

#[test]
fn an_eager_member_heartbeats_until_it_has_released_everything() {
    let mut member = stable_with(&[("partition.assignment.strategy", "range")]);

    for told in [&[Revoke][..], &[], &[]] {
        refuse(&mut member, Api::Heartbeat, Code::RebalanceInProgress);
        assert_eq!(member.told(Code::RebalanceInProgress), told);
    }
    member.machine.released(member.now);

    assert_eq!(next(&mut member), JoinWithId);
}

#[test]
fn a_member_that_hears_nothing_for_a_session_drops_its_partitions() {
    let mut member = stable_with(&[("session.timeout.ms", "9000")]);
    let start = member.now;

    while member.request().api == Api::Heartbeat {
        member.machine.handle_reply(member.now, Reply::Lost);
    }

    assert_eq!(member.events(), [GroupEvent::Lost(share())]);
    assert!((ms(9000)..ms(9000) + REST).contains(&(member.now - start)));
}

#[test]
fn a_static_member_says_goodbye_only_when_it_leaves_for_good() {
    for (departure, farewell) in [
        (Departure::Temporary, None),
        (Departure::Permanent, Some(Api::LeaveGroup)),
    ] {
        let mut member = stable_with(&[("group.instance.id", "i")]);
        member.machine.leave(member.now, departure);
        member.machine.released(member.now);
        let request = member.machine.poll_request(member.now, &versions());
        assert_eq!(request.map(|request| request.api), farewell);
    }
}

#[test]
fn a_long_wait_that_ends_in_another_rebalance_does_not_count_against_the_session() {
    for api in [Api::JoinGroup, Api::SyncGroup] {
        let mut member = about_to_send(api);
        let request = member.request();
        let code = Code::RebalanceInProgress.code();
        let reply = match api {
            Api::JoinGroup => answer(
                &request,
                &JoinGroupResponse::default().with_error_code(code),
            ),
            _ => answer(
                &request,
                &SyncGroupResponse::default().with_error_code(code),
            ),
        };

        member.now = member.now + ms(100_000);
        member.machine.handle_reply(member.now, reply);
        assert_eq!(member.events(), [], "{api}");

        member.machine.handle_timeout(member.now + ms(45_000));
        assert_eq!(member.events(), [GroupEvent::Lost(share())], "{api}");
    }
}

#[test]
fn a_static_member_is_fenced_for_good_unless_its_id_may_never_have_been_stored() {
    let mut member = Member::joining(&[("group.instance.id", "a")]);
    member.answer(&joined(GENERATION));

    refuse(&mut member, Api::SyncGroup, Code::FencedInstanceId);
    assert_eq!(member.events(), []);

    // Only a rival can fence a join that names no id.
    let fenced = JoinGroupResponse::default().with_error_code(Code::FencedInstanceId.code());
    let join: JoinGroupRequest = decode(&member.answer(&fenced));
    assert_eq!(join.member_id.as_str(), "");
    member.assert_failed();
}

#[test]
fn an_assignment_that_may_have_lain_unread_is_asked_for_again() {
    let (partitions, user_data) = (share(), None);
    let assignment = Assignment {
        partitions,
        user_data,
    };
    let granted = SyncGroupResponse::default().with_assignment(assignment.encode());
    let evicted = SyncGroupResponse::default().with_error_code(Code::UnknownMemberId.code());

    for (second, events) in [
        (&granted, vec![GroupEvent::Assigned(share())]),
        (&evicted, vec![]),
    ] {
        let mut member = Member::joining(&[]);
        member.answer(&joined(GENERATION));
        let late = answer(&member.request(), &granted);
        member.now = member.now + ms(100_000);
        member.machine.handle_reply(member.now, late);
        assert_eq!(member.events(), []);

        assert_eq!(member.answer(second).api, Api::SyncGroup);
        assert_eq!(member.events(), events);
    }
}
