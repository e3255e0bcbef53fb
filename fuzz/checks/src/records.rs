use arbitrary::{Result, Unstructured};
use bytes::Bytes;
use klamm_core::record::{
    AbortedTransaction, BatchOptions, BatchProducer, BatchWriter, Chunk, Compression, Corruption,
    Limits, NewRecord, Rest, scan,
};
use klamm_core::{Header, Pool, Position, TopicPartition};

use crate::edit::{Edit, short};

// Where a batch's fields start.
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const RECORDS: usize = 61;

type Content = (i64, Option<Vec<u8>>, Option<Vec<u8>>, usize);

/// Any bytes decode to chunks that tile the log, or to a named corruption, in bounded memory.
/// What the writer wrote reads back the same.
pub fn records(data: &[u8]) -> Result<()> {
    let mut input = Unstructured::new(data);
    let mode = input.int_in_range(0..=3_u8)?;
    let codec = *input.choose(&Compression::ALL)?;
    let mut reader = Reader::new(&mut input)?;
    match mode {
        // A whole response.
        0 => {
            reader.limits.check_crcs = false;
            reader.read(input.take_rest().to_vec());
        }
        // The input of one codec.
        1 => {
            let mut writer = BatchWriter::new(BatchOptions::default());
            for _ in 0..input.arbitrary::<u8>()? {
                writer.append(&NewRecord::default()).unwrap();
            }
            let mut batch = [&writer.finish()[..RECORDS], input.take_rest()].concat();
            batch[ATTRIBUTES + 1] = codec as u8;
            reader.read(reseal(batch));
        }
        // Sound batches, each then damaged.
        2 => {
            let (mut response, mut offset) = (Vec::new(), 0);
            for _ in 0..input.int_in_range(1..=4)? {
                let options = BatchOptions {
                    transactional: input.arbitrary()?,
                    control: input.ratio(1, 8)?,
                    ..options(offset, *input.choose(&[codec, Compression::None])?)
                };
                let (mut batch, _) = write(&mut input, options, &mut offset)?;
                for _ in 0..input.int_in_range(0..=3)? {
                    Edit::read(&mut input)?.apply(&mut batch, 0);
                }
                response.extend(reseal(batch));
            }
            reader.read(response);
        }
        _ => {
            let (batch, mut written) = write(&mut input, options(0, codec), &mut 0)?;
            written.retain(|(offset, ..)| *offset >= reader.from.offset().get());
            reader.limits.max_batch = usize::MAX;
            assert_eq!(reader.read(batch), (written, None));
        }
    }
    Ok(())
}

fn options(base_offset: i64, compression: Compression) -> BatchOptions {
    BatchOptions {
        base_offset,
        compression,
        producer: Some(BatchProducer {
            id: 1,
            epoch: 0,
            base_sequence: 0,
        }),
        ..BatchOptions::default()
    }
}

fn write(
    input: &mut Unstructured<'_>,
    options: BatchOptions,
    offset: &mut i64,
) -> Result<(Vec<u8>, Vec<Content>)> {
    let mut writer = BatchWriter::new(options);
    let mut written = Vec::new();
    for _ in 0..input.int_in_range(1..=8)? {
        let hole = input.int_in_range(0..=2_u8)?;
        writer.skip_offsets(hole.into()).unwrap();
        let (key, value) = (field(input)?, field(input)?);
        let headers = vec![Header::new("h", key.as_deref()); input.int_in_range(0..=2)?];
        let record = NewRecord {
            timestamp: input.arbitrary::<i16>()?.into(),
            key: key.as_deref(),
            value: value.as_deref(),
            headers: &headers,
        };
        writer.append(&record).unwrap();
        let headers = headers.len();
        written.push((*offset + i64::from(hole), key, value, headers));
        *offset += i64::from(hole) + 1;
    }
    Ok((writer.finish().into(), written))
}

/// Repeats give the codecs matches to make, and more than one block.
fn field(input: &mut Unstructured<'_>) -> Result<Option<Vec<u8>>> {
    let repeats = *input.choose(&[None, Some(0), Some(1), Some(1), Some(5), Some(300)])?;
    (repeats.map(|repeats| Ok(short(input)?.repeat(repeats)))).transpose()
}

/// Makes the length and the CRC true again, or no damage would get past them.
fn reseal(mut batch: Vec<u8>) -> Vec<u8> {
    if batch.len() >= ATTRIBUTES {
        let length = (batch.len() - LEADER_EPOCH) as u32;
        let crc = crc_fast::crc32_iscsi(&batch[ATTRIBUTES..]);
        batch[LENGTH..LEADER_EPOCH].copy_from_slice(&length.to_be_bytes());
        batch[CRC..ATTRIBUTES].copy_from_slice(&crc.to_be_bytes());
    }
    batch
}

struct Reader {
    limits: Limits,
    from: Position,
    aborted: Vec<AbortedTransaction>,
}

impl Reader {
    fn new(input: &mut Unstructured<'_>) -> Result<Self> {
        let limits = Limits {
            check_crcs: true,
            max_records: *input.choose(&[500, 3, 1])?,
            output: *input.choose(&[256 << 10, 1])?,
            max_batch: *input.choose(&[1 << 20, 300])?,
        };
        let from = Position::before(input.int_in_range(0..=7_u8)?.into());
        let first_offset = input.int_in_range(0..=15_u8)?.checked_sub(1);
        let aborted = first_offset.map(|first_offset| AbortedTransaction {
            producer_id: 1,
            first_offset: first_offset.into(),
        });
        Ok(Self {
            limits,
            from,
            aborted: aborted.into_iter().collect(),
        })
    }

    fn read(self, response: Vec<u8>) -> (Vec<Content>, Option<Corruption>) {
        let pool = Pool::new(0);
        let scanned = scan(Bytes::from(response), self.from, self.aborted);
        let (mut at, mut contents, mut corrupt) = (self.from, Vec::new(), scanned.corrupt);
        'slices: for mut slice in scanned.slices {
            let end = slice.next();
            loop {
                assert_eq!(slice.from(), at);
                let size = slice.size();
                let decoded = slice.decode(&self.limits, &pool);
                // Plain batches among compressed ones are copied, whatever their size.
                let bound = (self.limits.max_batch).saturating_add(self.limits.output + size);
                assert!(pool.lent() / 2 <= bound.max(32 << 10), "{}", pool.lent());
                for chunk in decoded.chunks {
                    assert_eq!(chunk.from(), at);
                    assert!(chunk.len() <= self.limits.max_records);
                    contents.extend(check_chunk(&chunk));
                    at = chunk.next();
                }
                match decoded.rest {
                    Rest::Done => break,
                    Rest::More(rest) => slice = rest,
                    Rest::Corrupt(corruption) => {
                        corrupt = Some(corruption);
                        break 'slices;
                    }
                }
                assert!(slice.size() < size, "every call makes progress");
            }
            assert_eq!(at, end);
        }
        match &corrupt {
            Some(corruption) => {
                assert_eq!(corruption.start(), at);
                assert!(
                    corruption.resume().offset() > at.offset() || at.offset().get() == i64::MAX
                );
                assert!(!corruption.to_string().is_empty());
            }
            None => assert_eq!(at, scanned.next),
        }
        assert_eq!(pool.lent(), 0);
        (contents, corrupt)
    }
}

/// The chunk's records, which every way of reading it agrees on.
fn check_chunk(chunk: &Chunk) -> Vec<Content> {
    let all = contents(chunk);
    assert_eq!(all.len(), chunk.len());
    let range = chunk.from().offset().get()..chunk.next().offset().get();
    assert!(all.iter().all(|(offset, ..)| range.contains(offset)));
    assert!(all.is_sorted_by(|a, b| a.0 < b.0));

    let singles = chunk.singles().flat_map(|single| contents(&single));
    assert_eq!(singles.collect::<Vec<_>>(), all);
    if let later @ [(offset, ..), ..] = &all[all.len() / 2..] {
        assert_eq!(contents(&chunk.skip_to(Position::before(*offset))), later);
    }
    all
}

fn contents(chunk: &Chunk) -> Vec<Content> {
    let partition = TopicPartition::new("fuzz", 0);
    let contents = chunk.iter(&partition).map(|record| {
        assert_eq!(record.headers().count(), record.headers().len());
        assert!(record.next_position().offset() > record.offset());
        std::hint::black_box(record.timestamp());
        let (key, value) = (record.key().map(Vec::from), record.value().map(Vec::from));
        (record.offset().get(), key, value, record.headers().len())
    });
    contents.collect()
}
