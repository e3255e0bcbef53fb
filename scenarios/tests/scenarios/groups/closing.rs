//! Leaving at awkward moments.

use std::assert_matches;
use std::sync::mpsc;
use std::time::Instant;

use klamm_core::{CloseOptions, Error, MemberState};
use klamm_scenarios::GroupProtocol::Classic;
use klamm_scenarios::{Consumer, PATIENCE, Relay, Scenario, World, ms, wait_until};
use klamm_testkit::proxy::{Action, api};

use super::support::{
    await_shares, incremental, next_assigned, next_revoking, once, standing, without_timer,
};

pub(super) fn all() -> Vec<Scenario> {
    vec![
        Scenario::in_group(closing_is_bounded_when_no_broker_takes_a_connection),
        Scenario::in_group(closing_is_bounded_when_no_broker_answers),
        Scenario::in_group(closing_does_not_wait_for_a_rebalance),
        Scenario::in_group(closing_under_a_guard_commits_and_lets_the_partitions_go),
        Scenario::in_group(closing_before_the_first_reply_leaves_no_member_behind),
        Scenario::in_group(closing_leaves_although_the_first_reply_never_comes).one_driver(),
        Scenario::in_group(closing_leaves_although_its_connections_have_fallen_silent).one_driver(),
        Scenario::in_group(
            dropping_gives_each_pending_commit_a_result_with_the_coordinator_up_or_down,
        ),
        Scenario::in_group(a_farewell_that_is_lost_is_repeated),
        Scenario::in_group(leaving_as_a_generation_begins_still_commits).only(Classic),
    ]
}

fn member_count(world: &World) -> usize {
    world.describe_group(world.group()).members.len()
}

/// Asserts that a close with something to commit fails within `limit`, once `fault` has struck.
fn assert_close_gives_up(world: &World, fault: fn(&Relay), timeout: u64, limit: u64) {
    let (topic, relay) = (world.topic_with(1, 3), world.relay());
    let setup = without_timer(world.consumer()).via(&relay);
    let mut consumer = setup.subscribe([&topic]);
    consumer.read(3);
    fault(&relay);

    let began = Instant::now();
    let outcome = consumer.close_with(CloseOptions::default().timeout(ms(timeout)));

    assert!(began.elapsed() < ms(limit), "{:?}", began.elapsed());
    assert_matches!(outcome, Err(Error::Commit(_)));
    assert_eq!(world.committed(&topic), [None]);
}

fn closing_is_bounded_when_no_broker_takes_a_connection(world: &World) {
    assert_close_gives_up(world, |relay| relay.cut_all(), 40_000, 15_000);
}

fn closing_is_bounded_when_no_broker_answers(world: &World) {
    assert_close_gives_up(world, |relay| relay.silence_all(), 500, 8000);
}

fn closing_does_not_wait_for_a_rebalance(world: &World) {
    let topic = world.topic(2);
    let mut slow = world.consumer().subscribe([&topic]);
    next_assigned(&mut slow);
    let mut newcomer = world.consumer().spawn([&topic]);
    let _holds_up_the_group = next_revoking(&mut slow);

    let began = Instant::now();
    let patient = CloseOptions::default().timeout(ms(40_000));
    newcomer.stop().close_with(patient).unwrap();

    assert!(began.elapsed() < ms(15_000), "{:?}", began.elapsed());
    assert_eq!(member_count(world), 1);
}

fn closing_under_a_guard_commits_and_lets_the_partitions_go(world: &World) {
    let topic = world.topic_with(2, 3);
    let mut first = without_timer(incremental(world)).subscribe([&topic]);
    first.read(6);
    let second = incremental(world).manual_commit().spawn([&topic]);
    let _guard = next_revoking(&mut first);

    first.close().unwrap();

    assert_eq!(world.committed(&topic), [Some(3); 2]);
    await_shares(&[&second], &[2]);
}

fn closing_before_the_first_reply_leaves_no_member_behind(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    for join in [api::SYNC_GROUP, api::CONSUMER_GROUP_HEARTBEAT] {
        relay.on_response(join, once(Action::Hold));
    }
    let mut consumer = world.consumer().via(&relay).subscribe([&topic]);
    consumer.idle_until("the reply is held", |_| relay.held() == 1);

    consumer.unsubscribe().unwrap();
    relay.cut();
    consumer.close().unwrap();

    assert_eq!(member_count(world), 0);
}

/// Well below the time after which a heartbeat is given up by itself.
fn close_promptly(consumer: Consumer) {
    let options = CloseOptions::default().timeout(ms(20_000));
    consumer.close_with(options).unwrap();
}

fn closing_leaves_although_the_first_reply_never_comes(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    // The coordinator is loaded by now, so the reply is one that admitted the member.
    assert_eq!(world.committed(&topic), [None]);
    for join in [api::SYNC_GROUP, api::CONSUMER_GROUP_HEARTBEAT] {
        relay.on_response(join, once(Action::Silence));
    }
    let mut consumer = world.consumer().via(&relay).subscribe([&topic]);
    let joins = || relay.requests(api::SYNC_GROUP) + relay.requests(api::CONSUMER_GROUP_HEARTBEAT);
    consumer.idle_until("it is admitted", |_| {
        joins() > 0 && member_count(world) == 1
    });

    close_promptly(consumer);

    assert_eq!(member_count(world), 0);
}

fn closing_leaves_although_its_connections_have_fallen_silent(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    let mut consumer = world
        .consumer()
        .manual_commit()
        .via(&relay)
        .subscribe([&topic]);
    consumer.catch_up(1);

    relay.silence();
    close_promptly(consumer);

    assert_eq!(member_count(world), 0);
}

fn dropping_gives_each_pending_commit_a_result_with_the_coordinator_up_or_down(world: &World) {
    for is_up in [true, false] {
        let (topic, relay) = (world.topic_with(1, 3), world.relay());
        let mut consumer = world
            .consumer()
            .manual_commit()
            .via(&relay)
            .subscribe([&topic]);
        consumer.read(3);
        relay.delay_requests(ms(100));
        if !is_up {
            relay.cut_all();
        }
        let (sender, result) = mpsc::channel();
        (consumer.commit_acknowledged()).then(move |it| sender.send(it.is_ok()).unwrap());

        let began = Instant::now();
        drop(consumer);

        assert!(began.elapsed() < ms(15_000), "{:?}", began.elapsed());
        assert_eq!(result.recv_timeout(PATIENCE), Ok(is_up));
        assert_eq!(world.committed(&topic), [is_up.then_some(3)]);
        wait_until("it has left", || !is_up || member_count(world) == 0);
    }
}

fn a_farewell_that_is_lost_is_repeated(world: &World) {
    let (topic, relay) = (world.topic(1), world.relay());
    let mut consumer = world.consumer().via(&relay).subscribe([&topic]);
    next_assigned(&mut consumer);
    relay.on_request(api::LEAVE_GROUP, once(Action::Cut));
    let mut cut = once(Action::Cut);
    let id = standing(&consumer).identity.unwrap().member_id;
    let farewell = [id.as_bytes(), &(-1_i32).to_be_bytes()].concat();
    relay.on_request(api::CONSUMER_GROUP_HEARTBEAT, move |frame| {
        let is_farewell = frame.bytes.windows(farewell.len()).any(|it| it == farewell);
        if is_farewell {
            cut(frame)
        } else {
            Action::Forward
        }
    });

    consumer.close().unwrap();

    assert_eq!(member_count(world), 0);
}

/// The coordinator takes no commit between two generations, so the member must see the join through.
fn leaving_as_a_generation_begins_still_commits(world: &World) {
    let (topic, relay) = (world.topic_with(2, 3), world.relay());
    let setup = without_timer(incremental(world)).via(&relay);
    let mut leader = setup.subscribe([&topic]);
    leader.read(6);
    relay.on_response(api::JOIN_GROUP, once(Action::Hold));
    let other = incremental(world).manual_commit().spawn([&topic]);
    wait_until("the new generation is held", || relay.held() == 1);

    leader.unsubscribe().unwrap();
    wait_until("it has tried", || relay.requests(api::OFFSET_COMMIT) > 0);
    relay.heal();
    leader.idle_until("it is out", |it| standing(it).state == MemberState::Outside);

    assert_eq!(world.committed(&topic), [Some(3); 2]);
    await_shares(&[&other], &[2]);
}
