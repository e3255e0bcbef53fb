//! Subscriptions and assignments as bytes.

use bytes::Bytes;
use klamm_core::group::assignor::{Assignment, Subscription};

use crate::support::*;

const TOPICS: &[u8] = b"\0\0\0\x02\0\x01a\0\x01b";
const USER_DATA: &[u8] = b"\0\0\0\x02hi";
const PARTITIONS: &[u8] = b"\0\0\0\x01\0\x01a\0\0\0\x02\0\0\0\x00\0\0\0\x03";
const GENERATION: &[u8] = b"\0\0\0\x07";
const RACK: &[u8] = b"\0\x04east";
const FUTURE_FIELD: &[u8] = b"more";

fn message(version: i16, fields: &[&[u8]]) -> Bytes {
    [&version.to_be_bytes(), &fields.concat()[..]]
        .concat()
        .into()
}

#[test]
fn each_version_of_a_subscription_adds_a_field_and_later_ones_are_read_as_ours() {
    let fields = [
        TOPICS,
        USER_DATA,
        PARTITIONS,
        GENERATION,
        RACK,
        FUTURE_FIELD,
    ];
    let read = |version| Subscription::decode(message(version, &fields[..version as usize + 2]));

    let mut expected = member("x", "a b").subscription;
    expected.user_data = Some("hi".into());
    assert_eq!(read(0).unwrap(), expected);
    expected.owned = partitions("a0 a3");
    assert_eq!(read(1).unwrap(), expected);
    expected.generation = Some(7);
    assert_eq!(read(2).unwrap(), expected);
    expected.rack = Some("east".to_owned());
    assert_eq!(read(3).unwrap(), expected);
    assert_eq!(read(4).unwrap(), expected);
    assert_eq!(expected.encode(), message(3, &fields[..5]));
}

#[test]
fn an_assignment_reads_the_same_in_every_version() {
    let expected = Assignment {
        partitions: partitions("a0 a3"),
        user_data: Some("hi".into()),
    };
    for version in 0..5 {
        let bytes = message(version, &[PARTITIONS, USER_DATA]);
        assert_eq!(Assignment::decode(bytes).unwrap(), expected);
    }
    assert_eq!(expected.encode(), message(3, &[PARTITIONS, USER_DATA]));
}

#[test]
fn no_bytes_mean_that_nothing_is_assigned() {
    assert_eq!(Assignment::decode(Bytes::new()), Ok(Assignment::default()));
}

#[test]
fn data_that_is_cut_short_or_overstated_is_refused() {
    let whole = message(3, &[TOPICS, USER_DATA, PARTITIONS, GENERATION, RACK]);
    let cuts = (0..whole.len()).map(|len| whole.slice(..len));
    let negative_version = message(-1, &[TOPICS, USER_DATA]);
    let huge_count = message(3, &[b"\x7f\xff\xff\xff", RACK]);
    for bytes in cuts.chain([negative_version, huge_count.clone()]) {
        let error = Subscription::decode(bytes).unwrap_err();
        assert!(error.to_string().starts_with("the subscription is not"));
    }
    Assignment::decode(huge_count).unwrap_err();
}

#[test]
fn a_name_too_long_for_the_protocol_is_left_out() {
    let mut subscription = member("x", &format!("a {}", "b".repeat(40_000))).subscription;
    subscription.rack = Some("r".repeat(40_000));
    let read = Subscription::decode(subscription.encode()).unwrap();
    assert_eq!(read, member("x", "a").subscription);
}
