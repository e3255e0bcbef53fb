//! A private field can take these traits away, and break programs that depend on them.

use klamm_core::{Callback, Engine, Errand, Job, Link, ReadBuf, commit, fetch, group};
use klamm_std::*;

fn is_send<T: Send + 'static>() {}

fn is_send_and_sync<T: Send + Sync + Unpin + 'static>() {}

#[test]
fn what_an_application_holds_can_be_shared_between_threads() {
    is_send_and_sync::<(Consumer, Producer, Admin)>();
    is_send_and_sync::<(ConsumerHandle, ProducerHandle, AdminHandle)>();
    is_send_and_sync::<(ConsumerConfig, ProducerConfig, AdminConfig)>();
    is_send_and_sync::<config::Builder<ConsumerConfig>>();
    is_send_and_sync::<(Event, Records, OwnedRecord, Record<'_>, RecordsIter<'_>)>();
    is_send_and_sync::<(ProducerRecord<'_>, Pending<Receipt>, Status, Error)>();
}

#[test]
fn what_a_driver_holds_can_move_between_threads() {
    is_send_and_sync::<Engine>();
    is_send::<(Link, ReadBuf, Job, Callback, Errand)>();
    is_send::<(group::Membership, fetch::Fetcher, commit::Committer)>();
}
