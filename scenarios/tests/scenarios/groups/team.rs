//! Members that come and go on one topic, and the checks on what they did together.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Instant;

use klamm_scenarios::{
    Entry, Member, Note, Place, Setup, World, assert_each_once, ms, numbered, places, wait_until,
};
use klamm_testkit::Codec;

use super::support::{Partitions, await_shares};

pub(super) const PARTITIONS: usize = 7;

pub(super) struct Team<'a> {
    world: &'a World,
    pub(super) topic: String,
    /// Those that run, oldest first.
    pub(super) members: Vec<Member>,
    /// Those that have closed, each with when it stopped polling.
    retired: Vec<(Member, Instant)>,
}

impl<'a> Team<'a> {
    pub(super) fn new(world: &'a World) -> Self {
        Self {
            world,
            topic: world.topic(PARTITIONS as i32),
            members: Vec::new(),
            retired: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, setup: &Setup) {
        self.members.push(setup.spawn([&self.topic]));
    }

    #[track_caller]
    pub(super) fn close_oldest(&mut self) {
        let mut member = self.members.remove(0);
        let consumer = member.stop();
        self.retired.push((member, Instant::now()));
        consumer.close().unwrap();
    }

    /// Waits until the members have even shares.
    #[track_caller]
    pub(super) fn settle(&self) -> Vec<Partitions> {
        let members: Vec<_> = self.members.iter().collect();
        await_shares(&members, &even_sizes(members.len()))
    }

    /// Waits until every member has been given more records.
    #[track_caller]
    pub(super) fn progress(&self) {
        let count = |member: &Member| member.status().counters.records;
        let before: Vec<_> = self.members.iter().map(count).collect();
        wait_until("every member reads", || {
            (self.members.iter().zip(&before)).all(|(member, &before)| count(member) > before)
        });
    }

    /// Runs `story` while a producer keeps writing to every partition.
    pub(super) fn under_traffic(&mut self, story: impl FnOnce(&mut Self)) {
        let (world, topic) = (self.world, self.topic.clone());
        thread::scope(|scope| {
            let (_running, stopped) = mpsc::channel::<()>();
            scope.spawn(move || {
                let mut writer = world.writer(Codec::None);
                while stopped.recv_timeout(ms(50)) == Err(RecvTimeoutError::Timeout) {
                    let batches = (0..PARTITIONS as i32).flat_map(|to| numbered(to, 0..2));
                    writer.send(&topic, batches.collect());
                }
            });
            story(self);
        });
    }

    /// Reads to the end and closes. Asserts that each record was handled once, by a member or as
    /// one of `elsewhere`, that all is committed, and that nothing else happened.
    #[track_caller]
    pub(super) fn finish(mut self, elsewhere: Vec<Place>) {
        let ends: Vec<_> = (self.world.end_offsets(&self.topic).into_iter().map(Some)).collect();
        wait_until("all is acknowledged", || {
            let all = self.members.iter().flat_map(|it| it.status().partitions);
            let all = BTreeMap::from_iter(all).into_values();
            (all.map(|it| Some(it.acknowledged?.offset().get()))).eq(ends.iter().copied())
        });
        while !self.members.is_empty() {
            self.close_oldest();
        }

        let members = || self.retired.iter().map(|(member, _)| member);
        for note in members().flat_map(Member::notes) {
            let is_trouble = matches!(note, Note::Lost(_) | Note::Gap(_) | Note::Error(_));
            assert!(!is_trouble, "{note:?}");
        }
        self.assert_one_owner_at_a_time();
        let handled = members().map(|member| places(&member.records()));
        assert_each_once(self.world, &self.topic, handled.chain([elsewhere]));
        assert_eq!(self.world.committed(&self.topic), ends);
    }

    fn assert_one_owner_at_a_time(&self) {
        let mut timeline = Vec::new();
        for (who, (member, stopped_at)) in self.retired.iter().enumerate() {
            let history = member.history().into_iter();
            timeline.extend(history.map(|Entry { at, note }| (at, who, Some(note))));
            timeline.push((*stopped_at, who, None));
        }
        timeline.sort_by_key(|&(at, ..)| at);

        let mut owners = BTreeMap::new();
        for (_, who, note) in timeline {
            match note {
                Some(Note::Assigned(added)) => added.into_iter().for_each(|partition| {
                    let other = owners.insert(partition.clone(), who);
                    assert_eq!(other, None, "member {who} was also given {partition}");
                }),
                Some(Note::Revoking(gone)) => (gone.iter())
                    .for_each(|partition| assert_eq!(owners.remove(partition), Some(who))),
                Some(Note::Records(records)) => (records.iter())
                    .for_each(|record| assert_eq!(owners.get(&record.at), Some(&who))),
                Some(_) => {}
                None => owners.retain(|_, owner| *owner != who),
            }
        }
    }
}

/// The sizes of even shares, in ascending order.
pub(super) fn even_sizes(members: usize) -> Vec<usize> {
    (0..members).map(|n| (PARTITIONS + n) / members).collect()
}
