//! Telling the application what became of its records.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tracing::warn;

use super::batch::{Batch, RecordId, State, Written};
use super::hooks::Hooks;
use crate::client::{Call, OpId, Value};
use crate::{Error, Offset, Receipt, Result, TopicPartition};

/// Most sends are disowned at once, and are found among the last few without ever being filed.
const RECENT: usize = 64;

pub(super) struct Outcomes {
    /// `None` without interceptors.
    hooks: Option<Arc<Hooks>>,
    recent: Vec<(RecordId, Watch)>,
    filed: BTreeMap<RecordId, Watch>,
    /// Each waits for the batches up to a serial.
    flushes: VecDeque<(u64, OpId)>,
    finished: VecDeque<(OpId, Result<Value>)>,
    calls: VecDeque<(Call, u64)>,
    unwatched: Option<Unwatched>,
    pub(super) written: u64,
    pub(super) failed: u64,
}

/// A record that somebody wants to hear of.
struct Watch {
    /// `None` when only interceptors do.
    op: Option<OpId>,
    timestamp: i64,
}

struct Unwatched {
    count: u64,
    in_doubt: u64,
    first: Error,
}

impl Outcomes {
    pub(super) fn new(hooks: &Arc<Hooks>) -> Self {
        Self {
            hooks: (!hooks.interceptors.is_empty()).then(|| hooks.clone()),
            recent: Vec::with_capacity(RECENT),
            filed: BTreeMap::new(),
            flushes: VecDeque::new(),
            finished: VecDeque::new(),
            calls: VecDeque::new(),
            unwatched: None,
            written: 0,
            failed: 0,
        }
    }

    #[inline]
    pub(super) fn watch(&mut self, record: RecordId, op: OpId, timestamp: i64) {
        if self.recent.len() == RECENT {
            self.filed.extend(self.recent.drain(..));
        }
        let op = Some(op);
        self.recent.push((record, Watch { op, timestamp }));
    }

    /// Says whether `op` was found, and so will not be finished.
    #[inline]
    pub(super) fn disown(&mut self, op: OpId) -> bool {
        let Some(at) = self.recent.iter().rposition(|(_, w)| w.op == Some(op)) else {
            return false;
        };
        if self.hooks.is_some() {
            self.recent[at].1.op = None;
        } else {
            self.recent.swap_remove(at);
        }
        true
    }

    pub(super) fn settle(&mut self, partition: &TopicPartition, batch: Batch) {
        let State::Settled(outcome) = batch.state else {
            unreachable!("only a settled batch leaves its partition");
        };
        self.filed.extend(self.recent.drain(..));
        let watches = (self.filed).extract_if(batch.id..batch.id.plus(batch.count), |_, _| true);
        let (mut heard, mut unwatched) = (Vec::new(), u64::from(batch.count));
        for (id, watch) in watches {
            let result = match &outcome {
                Ok(written) => Ok(receipt(
                    partition,
                    written,
                    id.index - batch.id.index,
                    &watch,
                )),
                Err(error) => Err(Error::clone(error)),
            };
            if self.hooks.is_some() {
                heard.push(result.clone());
            }
            if let Some(op) = watch.op {
                unwatched -= 1;
                let result = result.map(|receipt| Box::new(receipt) as Value);
                self.finished.push_back((op, result));
            }
        }
        if let Some(hooks) = self.hooks.clone() {
            let topic = partition.topic.clone();
            let tell = move |result: &Result<Receipt>| hooks.acknowledge(&topic, result.as_ref());
            self.calls.push_back((
                Box::new(move || heard.iter().for_each(tell)),
                batch.count.into(),
            ));
        }
        match outcome {
            Ok(_) => self.written += u64::from(batch.count),
            Err(error) => {
                self.failed += u64::from(batch.count);
                self.note_unwatched(*error, unwatched);
            }
        }
    }

    pub(super) fn note_unwatched(&mut self, error: Error, records: u64) {
        let (count, in_doubt, first) = match error {
            // A flush's result that nobody took is owed to the next.
            Error::Unwatched {
                count,
                in_doubt,
                first,
            } => (count, in_doubt, *first),
            error if error.may_be_written() => (records, records, error),
            error => (records, 0, error),
        };
        match &mut self.unwatched {
            _ if count == 0 => {}
            Some(sum) => (sum.count, sum.in_doubt) = (sum.count + count, sum.in_doubt + in_doubt),
            None => {
                warn!(error = %first, "a send that nobody watches failed; flush or close reports it");
                self.unwatched = Some(Unwatched {
                    count,
                    in_doubt,
                    first,
                });
            }
        }
    }

    pub(super) fn flush(&mut self, op: OpId, through: u64) {
        self.flushes.push_back((through, op));
    }

    /// Ends the flushes that wait for nothing from the `oldest` batch on.
    pub(super) fn end_flushes(&mut self, oldest: Option<u64>) {
        let is_done = |&mut (through, _): &mut _| oldest.is_none_or(|oldest| oldest > through);
        while let Some((_, op)) = self.flushes.pop_front_if(is_done) {
            self.finish(op, Ok(()));
        }
    }

    pub(super) fn finish(&mut self, op: OpId, result: Result<()>) {
        let result = result.map(|()| Box::new(()) as Value);
        self.finished.push_back((op, result));
    }

    #[inline]
    pub(super) fn take_finished(&mut self) -> Option<(OpId, Result<Value>)> {
        self.finished.pop_front()
    }

    #[inline]
    pub(super) fn take_call(&mut self) -> Option<(Call, u64)> {
        self.calls.pop_front()
    }

    pub(super) fn take_unwatched(&mut self) -> Result<()> {
        self.unwatched.take().map_or(Ok(()), |sum| {
            Err(Error::Unwatched {
                count: sum.count,
                in_doubt: sum.in_doubt,
                first: sum.first.into(),
            })
        })
    }
}

fn receipt(partition: &TopicPartition, written: &Written, index: u32, watch: &Watch) -> Receipt {
    let offset = |base: Offset| Offset::new(base.get().saturating_add(index.into()));
    Receipt {
        partition: partition.clone(),
        offset: written.base_offset.map(offset),
        timestamp: written.log_append_time.unwrap_or(watch.timestamp),
    }
}
