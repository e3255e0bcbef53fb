//! What the machine allows: not a client, for it has no group, no commits and no error handling.
//!
//! Each of two threads reads a response, sends the next Fetch, and then checks CRCs, decompresses
//! and walks the records while the broker works.

mod batch;
mod wire;

use std::thread;

use anyhow::{Result, bail};
use bench_harness::{Pass, Tally};

use crate::batch::Decoder;
use crate::wire::{Connection, Position};

const CONNECTIONS: usize = 2;

/// A Fetch names only this many partitions, which keeps a response near the size of the caches
/// and spares the broker a walk over all the rest.
const PARTITIONS_PER_FETCH: usize = 3;

fn main() -> Result<()> {
    bench_harness::run(|pass| read(&pass))
}

fn read(pass: &Pass<'_>) -> Result<()> {
    let partition_bytes = match pass.settings {
        [] => 1 << 20,
        [("max.partition.fetch.bytes", bytes)] => bytes.parse()?,
        _ => bail!("the floor's one setting is max.partition.fetch.bytes"),
    };
    let partitions = Connection::open(pass.bootstrap)?.count_partitions(pass.topics[0])?;
    let mut total = Tally::default();
    thread::scope(|scope| {
        let threads: [_; CONNECTIONS] = std::array::from_fn(|first| {
            let share = (0..partitions).skip(first).step_by(CONNECTIONS);
            scope.spawn(move || read_share(pass, share, partition_bytes))
        });
        for thread in threads {
            let tally = thread.join().expect("a reader panicked")?;
            total.records += tally.records;
            total.checksum += tally.checksum;
        }
        pass.finish(total)
    })
}

fn read_share(
    pass: &Pass<'_>,
    partitions: impl Iterator<Item = i32>,
    partition_bytes: i32,
) -> Result<Tally> {
    let mut unread = partitions.map(|partition| Position {
        partition,
        offset: 0,
    });
    let mut connection = Connection::open(pass.bootstrap)?;
    let mut decoder = Decoder::new()?;
    let mut buffer = Vec::new();
    let mut tally = Tally::default();

    let mut next: Vec<_> = unread.by_ref().take(PARTITIONS_PER_FETCH).collect();
    if !next.is_empty() {
        connection.send_fetch(pass.topics[0], &next, partition_bytes)?;
    }
    while !next.is_empty() {
        let fetched = connection.receive_fetch(&mut buffer)?;
        for (position, data) in next.iter_mut().zip(&fetched) {
            if let Some(last) = batch::split(data.records).last() {
                position.offset = batch::next_offset(last);
            }
        }
        let mut ends = fetched.iter().map(|data| data.high_watermark);
        next.retain(|position| Some(position.offset) < ends.next());
        next.extend(unread.by_ref().take(PARTITIONS_PER_FETCH - next.len()));
        if !next.is_empty() {
            connection.send_fetch(pass.topics[0], &next, partition_bytes)?;
        }

        for batch in fetched.iter().flat_map(|data| batch::split(data.records)) {
            decoder.walk(batch, &mut tally)?;
        }
    }
    Ok(tally)
}
