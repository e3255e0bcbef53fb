//! Each test spoils a sound history in one way.

use std::collections::BTreeSet;
use std::ops::Range;

use super::Property::{self, Commits, Health, Processed, Repeats, Sends, Work};
use crate::history::{Commit, End, Group, Outcome, Send, Step, Tenure};
use crate::{History, Millis};

/// Six records. `a` finishes the first three, offset 1 last, and hands over. `b` does the rest.
fn sound() -> History {
    let acknowledged = |offset| Send {
        value: value(offset),
        outcome: Outcome::Acknowledged {
            partition: 0,
            offset: Some(offset),
        },
    };
    let mut first = tenure("a", 0..3, 100);
    first.finished[1].at = 150;
    let group = Group {
        commits: vec![commit(1, 130), commit(3, 160), commit(6, 260)],
        tenures: vec![first, tenure("b", 3..6, 200)],
    };
    History {
        log: [(0, (0..6).map(value).collect())].into(),
        sends: vec![(0..6).map(acknowledged).collect()],
        groups: [("group".to_owned(), group)].into(),
        troubles: Vec::new(),
    }
}

/// As [`sound`], but `a` never commits past offset 1, and `b` starts there.
fn with_repeats(end_of_first: End) -> History {
    let mut history = sound();
    let group = group(&mut history);
    group.commits.remove(1);
    group.tenures[0].end = end_of_first;
    group.tenures[1] = tenure("b", 1..6, 200);
    history
}

fn value(offset: i64) -> String {
    format!("value-{offset}")
}

fn commit(offset: i64, at: Millis) -> Commit {
    let partition = 0;
    Commit {
        partition,
        offset,
        at,
    }
}

fn tenure(member: &str, offsets: Range<i64>, from: Millis) -> Tenure {
    let steps = |at| {
        let step = |offset| Step {
            offset,
            value: value(offset),
            at,
        };
        offsets.clone().map(step).collect()
    };
    Tenure {
        member: member.to_owned(),
        partition: 0,
        not_before: from,
        assigned_at: from + 5,
        delivered: steps(from + 10),
        finished: steps(from + 20),
        end: End::Released,
    }
}

fn group(history: &mut History) -> &mut Group {
    history.groups.get_mut("group").unwrap()
}

fn also_send(history: &mut History, value: &str, outcome: Outcome) {
    let value = value.to_owned();
    history.sends[0].push(Send { value, outcome });
}

#[track_caller]
fn assert_breaks(history: &History, expected: &[Property]) {
    let verdict = history.check();
    let broken: BTreeSet<_> = verdict.violations.iter().map(|it| it.property).collect();
    assert_eq!(broken, expected.iter().copied().collect(), "{verdict}");
}

#[track_caller]
fn assert_spoils(spoil: impl FnOnce(&mut History), expected: &[Property]) {
    let mut history = sound();
    spoil(&mut history);
    assert_breaks(&history, expected);
}

#[test]
fn a_sound_history_passes() {
    assert_breaks(&sound(), &[]);
}

#[test]
fn a_run_that_did_nothing_fails() {
    assert_breaks(&History::default(), &[Work]);
}

#[test]
fn a_run_in_which_no_commit_could_have_gone_wrong_fails() {
    assert_spoils(|it| group(it).tenures[0].finished[1].at = 120, &[Work]);
}

#[test]
fn an_acknowledged_send_must_be_in_the_log() {
    let outcome = sound().sends[0][0].outcome;
    assert_spoils(|it| also_send(it, "lost", outcome), &[Sends]);
}

#[test]
fn a_send_must_not_be_there_twice() {
    let write_again = |history: &mut History| {
        history.log.insert(-1, vec![value(0)]);
    };
    assert_spoils(write_again, &[Sends, Processed]);
}

#[test]
fn sends_must_keep_their_order() {
    assert_spoils(|it| it.sends[0].swap(2, 3), &[Sends]);
}

#[test]
fn a_receipt_must_name_the_right_offset() {
    let misplace = |history: &mut History| {
        history.sends[0][2].outcome = history.sends[0][1].outcome;
    };
    assert_spoils(misplace, &[Sends]);
}

#[test]
fn a_send_that_was_not_written_must_be_absent() {
    assert_spoils(|it| it.sends[0][2].outcome = Outcome::NotWritten, &[Sends]);
    assert_spoils(|it| also_send(it, "absent", Outcome::NotWritten), &[]);
}

#[test]
fn a_doubtful_send_may_be_there_or_not() {
    assert_spoils(|it| it.sends[0][2].outcome = Outcome::MaybeWritten, &[]);
    assert_spoils(|it| also_send(it, "absent", Outcome::MaybeWritten), &[]);
}

#[test]
fn the_log_must_hold_only_what_was_sent() {
    assert_spoils(|it| drop(it.sends[0].pop()), &[Sends]);
}

#[test]
fn a_withheld_record_is_found() {
    assert_spoils(History::withhold_a_record, &[Processed, Commits]);
}

#[test]
fn a_record_must_be_what_the_log_has() {
    let garble = |it: &mut History| group(it).tenures[1].finished[0].value.push('!');
    assert_spoils(garble, &[Processed, Commits]);
}

#[test]
fn the_last_commit_must_reach_the_end() {
    assert_spoils(|it| group(it).commits[2].offset = 5, &[Processed]);
}

#[test]
fn a_commit_must_not_pass_a_record_that_is_finished_only_later() {
    assert_spoils(|it| group(it).commits.insert(1, commit(3, 149)), &[Commits]);
    assert_spoils(|it| group(it).commits.insert(1, commit(3, 150)), &[]);
}

#[test]
fn a_commit_must_not_pass_the_end_of_the_log() {
    assert_spoils(|it| group(it).commits.insert(2, commit(7, 250)), &[Commits]);
}

#[test]
fn only_a_killed_or_fenced_member_may_be_repeated() {
    assert_breaks(&with_repeats(End::Killed), &[]);
    assert_breaks(&with_repeats(End::Fenced), &[]);
    assert_breaks(&with_repeats(End::Released), &[Repeats]);
}

#[test]
fn repeats_must_not_reach_behind_the_last_commit() {
    let mut history = with_repeats(End::Killed);
    group(&mut history).tenures[1] = tenure("b", 0..6, 200);
    assert_breaks(&history, &[Repeats]);
}

#[test]
fn a_fenced_member_may_finish_what_it_held_after_its_successor_has() {
    let mut history = with_repeats(End::Fenced);
    group(&mut history).tenures[0].finished[1].at = 900;
    assert_breaks(&history, &[]);
}

#[test]
fn one_owner_must_get_each_record_once_and_in_order() {
    assert_spoils(|it| group(it).tenures[1].delivered.swap(1, 2), &[Repeats]);
    let repeat = |history: &mut History| {
        let delivered = &mut group(history).tenures[1].delivered;
        delivered.push(delivered[2].clone());
    };
    assert_spoils(repeat, &[Repeats]);
}

#[test]
fn a_failed_poll_fails_the_run() {
    assert_spoils(|it| it.troubles.push("a poll failed".into()), &[Health]);
}
