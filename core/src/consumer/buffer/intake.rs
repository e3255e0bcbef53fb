//! Letting data in as the budget allows: fetches, and decoding.

use std::time::Duration;

use tracing::warn;

use super::budget::Budget;
use super::jobs::{Decode, Ticket};
use super::queue::{SegmentId, Tail};
use super::table::Table;
use crate::fetch::{Fetcher, LaneId, Room};
use crate::record::{Chunk, Decoded, Decompressor, Limits};
use crate::{ConsumerConfig, Time, TopicPartition};

/// How long a held partition may keep its buffers while others wait for memory.
pub(super) const HOLD_LIMIT: Duration = Duration::from_millis(250);

/// A slow application fills the budget as a matter of course. Only a long stall is worth a word.
const STALL_WARNING: Duration = Duration::from_secs(5);

pub(super) struct Intake {
    pub(super) budget: Budget,
    limits: Limits,
    decompressing: usize,
    /// Those that jobs have brought back. Setting one up costs a tenth of a job.
    decompressors: Vec<Decompressor>,
    /// The memory that recent jobs have taken. One batch can be far above a job's usual output.
    recent_output: Option<usize>,
    /// The first lane that is due and has no room, and the room that was last found too little.
    pub(super) blocked_lane: Option<(LaneId, Room)>,
    /// A job was refused for want of room.
    blocked_job: bool,
    sweep_at: Option<Time>,
    /// Since when nothing could be delivered for want of memory, until that has been logged.
    stalled_since: Option<Time>,
}

impl Intake {
    pub(super) fn new(config: &ConsumerConfig) -> Self {
        let budget = Budget::new(config.fetch.memory);
        let delivery = &config.delivery;
        Self {
            limits: Limits {
                check_crcs: delivery.check_crcs,
                max_records: delivery.max_poll_records.min(delivery.max_unacknowledged),
                output: budget.job_output(),
                max_batch: config.client.max_frame,
            },
            budget,
            decompressing: 0,
            decompressors: Vec::new(),
            recent_output: None,
            blocked_lane: None,
            blocked_job: false,
            sweep_at: None,
            stalled_since: None,
        }
    }

    pub(super) fn room(&self, table: &Table) -> Room {
        Room {
            free: self.budget.free_for_fetching(),
            waiting: table.index.waiting_bytes,
        }
    }

    /// Whether the application has made room for something that was waiting.
    pub(super) fn take_unblocked(&mut self, table: &Table, fetcher: &Fetcher) -> bool {
        let room = self.room(table);
        let fetch = self.blocked_lane.take_if(|(lane, refused)| {
            std::mem::replace(refused, room) != room && fetcher.fits(*lane, room)
        });
        let job = self.blocked_job && self.may_decompress(table, fetcher, true);
        self.blocked_job &= !job;
        job || fetch.is_some()
    }

    /// The oldest segment that may be decoded now, of `only` one lane or of any.
    pub(super) fn next_job(
        &mut self,
        table: &mut Table,
        fetcher: &Fetcher,
        only: Option<LaneId>,
    ) -> Option<(LaneId, SegmentId)> {
        loop {
            let (lane, id, name) = table.index.backlog.oldest(only)?;
            let partition = table.get(name).filter(|partition| !partition.standing.held);
            let Some(slice) = partition.and_then(|partition| partition.queue.job_input(id)) else {
                table.index.backlog.remove(lane, id);
                continue;
            };
            // Only the oldest of all is sure to be at the front of its partition.
            if slice.is_compressed() && !self.may_decompress(table, fetcher, only.is_none()) {
                self.blocked_job = true;
                return None;
            }
            return Some((lane, id));
        }
    }

    pub(super) fn start_job(
        &mut self,
        table: &mut Table,
        name: TopicPartition,
        lane: LaneId,
        id: SegmentId,
    ) -> Option<Decode> {
        let slice = table.update(&name, |partition| partition.queue.start_decoding(id, lane))??;
        let decompressor = slice.is_compressed().then(|| {
            self.decompressing += 1;
            self.decompressors.pop().unwrap_or_default()
        });
        Some(Decode {
            ticket: Ticket {
                partition: name,
                segment: id,
                decompressor,
            },
            slice,
            limits: self.limits,
            pool: self.budget.decode_pool(),
        })
    }

    /// Returns the partition if the job found it corrupt.
    pub(super) fn finish_job(
        &mut self,
        table: &mut Table,
        ticket: Ticket,
        decoded: Decoded,
    ) -> Option<TopicPartition> {
        if let Some(decompressor) = ticket.decompressor {
            self.decompressors.push(decompressor);
            self.decompressing -= 1;
            // A buffer may be as little as half full.
            let output = 2 * decoded.chunks.iter().map(Chunk::size).sum::<usize>();
            let fading = self.recent_output.map_or(0, |recent| recent - recent / 8);
            self.recent_output = Some(output.max(fading).max(self.limits.output));
        }
        let (more, corrupt) = table.update(&ticket.partition, |partition| {
            match partition.queue.finish_decoding(ticket.segment, decoded) {
                Some(Tail::Raw(_, lane)) => (Some(*lane), false),
                tail => (None, matches!(tail, Some(Tail::Corrupt(_)))),
            }
        })?;
        if let Some(lane) = more {
            table
                .index
                .backlog
                .insert(lane, ticket.segment, &ticket.partition);
            // Whoever ran the job may not ask for another.
            self.blocked_job = true;
        }
        corrupt.then_some(ticket.partition)
    }

    /// Whether it is time for held partitions to give their buffers up.
    pub(super) fn should_sweep(&mut self, table: &Table, fetcher: &Fetcher) -> bool {
        let unhurried = Room {
            waiting: 0,
            ..self.room(table)
        };
        let short = self.blocked_job
            || self
                .blocked_lane
                .is_some_and(|(lane, _)| !fetcher.fits(lane, unhurried));
        if !short {
            (self.sweep_at, self.stalled_since) = (None, None);
            return false;
        }
        if table.now < *self.sweep_at.get_or_insert(table.now + HOLD_LIMIT) {
            return false;
        }
        self.sweep_at = Some(table.now + HOLD_LIMIT);
        self.watch_for_stall(table);
        true
    }

    /// Gives idle memory back to the system.
    pub(super) fn trim(&mut self) {
        self.budget.trim();
        self.decompressors.clear();
    }

    pub(super) fn sweep_at(&self) -> Option<Time> {
        self.sweep_at
    }

    fn watch_for_stall(&mut self, table: &Table) {
        let held = self.budget.held_by_application();
        if table.index.deliverable > 0 || held == 0 {
            self.stalled_since = None;
        } else if table.now - *self.stalled_since.get_or_insert(table.now) >= STALL_WARNING {
            warn!(
                held,
                "records that the application holds fill fetch.buffer.bytes; nothing more is read \
                 until some are finished"
            );
            self.stalled_since = Some(table.now + Duration::MAX);
        }
    }

    fn may_decompress(&self, table: &Table, fetcher: &Fetcher, is_oldest: bool) -> bool {
        let starving = is_oldest && table.index.deliverable == 0;
        let each = self.recent_output.unwrap_or(self.limits.output);
        (self.recent_output.is_some() || self.decompressing == 0)
            && self
                .budget
                .may_decompress(self.decompressing, each, fetcher.reserved(), starving)
    }
}
