use arbitrary::{Result, Unstructured};
use bytes::Bytes;
use klamm_core::{CloseReason, Link, Pool};

/// A peer's first frame has this limit of its own.
const FIRST_FRAME_LIMIT: usize = 1 << 20;

/// However a stream is cut into reads and writes, a [`Link`] gives the same frames and bytes.
pub fn framing(data: &[u8]) -> Result<()> {
    let mut input = Unstructured::new(data);
    let max_frame = *input.choose(&[16, 1 << 10, 64 << 10, 2 << 20])?;
    let cuts: [u8; 4] = input.arbitrary()?;
    // Padding lets a short input fill a frame that is read straight into pooled memory.
    let padding = usize::from(input.arbitrary::<u8>()?) << 8;
    let mut stream = input.take_rest().to_vec();
    stream.extend((0..padding).map(|at| (at % 251) as u8));
    // The last size is never zero, so the stream always ends.
    let sizes = cuts.map(|cut| usize::from(cut).pow(2));
    let mut sizes = sizes.into_iter().chain([3]).cycle();

    let pool = Pool::new(1 << 20);
    let mut link = Link::new(pool.clone(), max_frame);
    let (mut unread, mut outcome) = (&stream[..], Ok(()));
    while !unread.is_empty() && outcome.is_ok() {
        let mut buf = link.take_read_buf();
        assert!(!buf.is_empty());
        let count = sizes.next().unwrap().min(buf.len()).min(unread.len());
        buf[..count].copy_from_slice(unread.split_off(..count).unwrap());
        outcome = link.finish_read(buf, count);
    }
    let frames: Vec<Bytes> = std::iter::from_fn(|| link.next_frame()).collect();

    let (expected, is_refused) = split(&stream, max_frame);
    assert_eq!(frames, expected);
    match outcome {
        Ok(()) => assert!(!is_refused),
        Err(CloseReason::Protocol(_) | CloseReason::Tls(_)) => assert!(is_refused),
        Err(other) => panic!("{other}"),
    }

    let mut written = Vec::new();
    frames.into_iter().for_each(|frame| link.send(frame));
    while let Some(buf) = link.take_write_buf() {
        let count = sizes.next().unwrap().min(buf.len());
        written.extend_from_slice(&buf[..count]);
        link.finish_write(buf, count);
    }
    assert_eq!(written, expected.concat());

    drop(link);
    assert_eq!(pool.lent(), 0);
    Ok(())
}

/// The whole frames, and whether a length over the limit follows them.
fn split(mut stream: &[u8], max_frame: usize) -> (Vec<&[u8]>, bool) {
    let mut frames = Vec::new();
    let mut limit = max_frame.min(FIRST_FRAME_LIMIT);
    while let Some((length, rest)) = stream.split_first_chunk() {
        let length = u32::from_be_bytes(*length) as usize;
        if length > limit {
            return (frames, true);
        }
        let Some((frame, rest)) = rest.split_at_checked(length) else {
            break;
        };
        frames.push(frame);
        (stream, limit) = (rest, max_frame);
    }
    (frames, false)
}
