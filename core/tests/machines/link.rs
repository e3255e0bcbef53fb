//! [`Link`]. The `framing` fuzz target covers how streams are cut.

use klamm_core::{CloseReason, Link, Pool};

fn feed(link: &mut Link, bytes: &[u8]) -> Result<(), CloseReason> {
    let mut buf = link.take_read_buf();
    buf[..bytes.len()].copy_from_slice(bytes);
    link.finish_read(buf, bytes.len())
}

#[test]
fn a_peer_that_is_not_kafka_is_named_by_its_first_bytes() {
    for (greeting, reason) in [
        (&b"HTTP/1.1 400"[..], r#"its answer begins "HTTP""#),
        (b"SSH-2.0", r#"its answer begins "SSH-""#),
        (b"\x15\x03\x03\x00\x02", "expects TLS"),
    ] {
        let error = feed(&mut Link::new(Pool::new(0), usize::MAX), greeting).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
}

#[test]
fn a_frame_over_the_limit_is_refused_before_memory_is_taken_and_earlier_frames_survive() {
    let pool = Pool::new(0);
    let mut link = Link::new(pool.clone(), 1 << 20);

    let error = feed(&mut link, b"\0\0\0\x02hi\0\x10\0\x01").unwrap_err();

    assert!(
        error
            .to_string()
            .contains("receive.message.max.bytes (1048576)")
    );
    assert_eq!(link.next_frame().unwrap(), "hi");
    assert_eq!(pool.lent(), 0);
    assert!(feed(&mut link, b"\0\0\0\0").is_err());
}

#[test]
fn a_large_frame_is_read_straight_into_its_own_memory() {
    let mut link = Link::new(Pool::new(0), 1 << 20);
    feed(&mut link, &100_000_u32.to_be_bytes()).unwrap();

    let buf = link.take_read_buf();
    let (address, len) = (buf.as_ptr(), buf.len());
    link.finish_read(buf, len).unwrap();

    let frame = link.next_frame().unwrap();
    assert_eq!((frame.as_ptr(), frame.len()), (address, 100_000));
}

#[test]
fn a_read_buffer_that_is_not_given_back_ends_the_link() {
    let mut link = Link::new(Pool::new(0), 1 << 20);
    feed(&mut link, &100_000_u32.to_be_bytes()).unwrap();

    drop(link.take_read_buf());

    assert!(feed(&mut link, b"\0\0\0\0").is_err());
    assert_eq!(link.next_frame(), None);
}

#[test]
fn what_a_short_write_leaves_goes_before_the_next_frame() {
    let mut link = Link::new(Pool::new(0), 1 << 20);
    link.send("first".into());
    let buf = link.take_write_buf().unwrap();
    link.send("second".into());

    link.finish_write(buf, 2);

    let rest: Vec<_> = std::iter::from_fn(|| link.take_write_buf()).collect();
    assert_eq!(rest.concat(), b"rstsecond");
}
