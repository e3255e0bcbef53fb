//! The topics that a consumer needs: keeping their metadata fresh, and noticing their absence.

use std::collections::BTreeSet;

use super::assignment::Assignment;
use super::coordination::Coordination;
use super::outbox::Outbox;
use super::queries::Queries;
use super::subscription::Subscription;
use crate::cluster::{Absences, Interest, Metadata, Need};
use crate::group::Wanted;
use crate::{ConsumerConfig, Time};

pub(super) struct Topics {
    pub(super) subscription: Subscription,
    absences: Absences,
    exclude_internal: bool,
}

impl Topics {
    pub(super) fn new(config: &ConsumerConfig) -> Self {
        Self {
            subscription: Subscription::Nothing,
            absences: Absences::default(),
            exclude_internal: config.delivery.exclude_internal_topics,
        }
    }

    /// What to ask of the group, once that is known.
    pub(super) fn wanted(&self, metadata: &Metadata) -> Option<Wanted> {
        self.subscription.wanted(metadata, self.exclude_internal)
    }

    /// What metadata has to cover. What is remembered of other topics is dropped.
    pub(super) fn interest(
        &self,
        assignment: &mut Assignment,
        group: Option<&Coordination>,
        queries: &Queries,
    ) -> Interest {
        let assigned = assignment.reader.table.partitions().map(|it| &it.topic);
        let read = self.subscription.named_topics().chain(assigned);
        let mut topics: BTreeSet<_> = read.cloned().collect();
        let all = self.subscription.needs_all_topics();
        (assignment.starts).retain(|topic| all || topics.contains(topic));

        let foreign = group.and_then(|group| group.membership.foreign_topics());
        topics.extend(foreign.into_iter().flatten().cloned());
        topics.extend(queries.needs().map(|need| need.topic));
        Interest { topics, all }
    }

    /// After a refresh, tells whoever needs something that is not going to turn up.
    pub(super) fn report_absent(
        &mut self,
        now: Time,
        metadata: &mut Metadata,
        assignment: &mut Assignment,
        queries: &mut Queries,
        outbox: &mut Outbox,
    ) {
        let assigned = assignment.reader.table.partitions();
        let read: BTreeSet<Need> = match &self.subscription {
            Subscription::Manual => assigned.map(Need::from).collect(),
            other => other.named_topics().map(Need::from).collect(),
        };
        let needs = read.iter().cloned().chain(queries.needs()).collect();
        let absent = self.absences.check(now, metadata, needs);
        if absent.is_empty() {
            return;
        }
        queries.fail(&mut assignment.lookups, outbox, |_, query| {
            let needs = query.needs();
            needs.iter().find_map(|need| absent.get(need).cloned())
        });
        for (need, error) in absent {
            if read.contains(&need) && !self.absences.was_seen(&need, &error) {
                outbox.alert(now, error);
            }
        }
    }
}
