//! Compressing and splitting batches, as jobs that run outside the lock.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::batch::RecordId;
use crate::client::{Value, Work};
use crate::record::{self, BatchWriter};
use crate::{Error, TopicPartition};

pub(super) struct Job {
    pub(super) partition: TopicPartition,
    pub(super) batch: RecordId,
    pub(super) task: Task,
}

pub(super) enum Task {
    Seal(BatchWriter),
    Split(Bytes, Vec<Piece>),
    /// What either of the others leaves: the batches that take this one's place.
    Done(Vec<Product>),
}

/// A run of a batch's records.
pub(super) struct Piece {
    count: u32,
    /// Why the broker will not have it.
    refusal: Option<Error>,
}

pub(super) struct Product {
    pub(super) count: u32,
    pub(super) plain_size: usize,
    pub(super) bytes: Result<Bytes, Error>,
}

impl Piece {
    pub(super) fn halves(count: u32) -> Option<Vec<Self>> {
        (count > 1).then(|| vec![Self::sound(count / 2), Self::sound(count - count / 2)])
    }

    /// `None` unless there are both culprits and others.
    pub(super) fn around(count: u32, mut culprits: BTreeMap<u32, Error>) -> Option<Vec<Self>> {
        culprits.retain(|&index, _| index < count);
        if culprits.is_empty() || culprits.len() == count as usize {
            return None;
        }
        let (mut pieces, mut next) = (Vec::new(), 0);
        for (index, error) in culprits {
            let refusal = Some(error);
            pieces.extend([Self::sound(index - next), Self { count: 1, refusal }]);
            next = index + 1;
        }
        pieces.push(Self::sound(count - next));
        pieces.retain(|piece| piece.count > 0);
        Some(pieces)
    }

    fn sound(count: u32) -> Self {
        let refusal = None;
        Self { count, refusal }
    }
}

impl Product {
    pub(super) fn of(writer: BatchWriter) -> Self {
        Self {
            count: writer.len() as u32,
            plain_size: writer.size(),
            bytes: Ok(writer.finish()),
        }
    }
}

impl Work for Job {
    fn run(mut self: Box<Self>) -> Value {
        self.task = Task::Done(match self.task {
            Task::Seal(writer) => vec![Product::of(writer)],
            Task::Split(bytes, pieces) => split(bytes, pieces),
            Task::Done(products) => products,
        });
        self
    }

    fn decline(self: Box<Self>) -> Value {
        self
    }
}

fn split(batch: Bytes, pieces: Vec<Piece>) -> Vec<Product> {
    let writers = record::split(batch, pieces.iter().map(|piece| piece.count as usize));
    let product = |(writer, piece): (BatchWriter, Piece)| match piece.refusal {
        None => Product::of(writer),
        Some(error) => Product {
            count: piece.count,
            plain_size: 0,
            bytes: Err(error),
        },
    };
    writers.into_iter().zip(pieces).map(product).collect()
}
