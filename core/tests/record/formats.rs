//! The formats of keys and values.

use std::assert_matches;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Debug;

use klamm_core::typed::*;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    id: i64,
    note: Option<String>,
    paid: bool,
    price: f64,
    state: State,
    counts: BTreeMap<String, i32>,
    parts: Vec<Order>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum State {
    Open,
    Sent,
}

fn order(id: i64, note: Option<&str>, parts: Vec<Order>) -> Order {
    Order {
        id,
        note: note.map(str::to_owned),
        paid: true,
        price: 9.99,
        state: State::Sent,
        counts: [("a".into(), 300)].into(),
        parts,
    }
}

#[track_caller]
fn bytes<T: ?Sized>(format: &impl Serializer<T>, value: &T) -> Vec<u8> {
    format.serialize(value).unwrap().unwrap().into_owned()
}

#[track_caller]
fn assert_both_ways<'a, T, F>(format: &F, value: T, expected: &'a [u8])
where
    T: Debug + PartialEq,
    F: Serializer<T> + Deserializer<Output<'a> = T>,
{
    assert_eq!(bytes(format, &value), expected, "{value:?}");
    assert_eq!(format.deserialize(expected).unwrap(), value);
}

#[track_caller]
fn assert_refuses(format: &impl Deserializer, input: &[u8], cause: &str) {
    let error = format.deserialize(input).err().expect("it is refused");
    assert!(error.to_string().contains(cause), "{error}");
}

#[test]
#[ignore = "needs Java"]
fn the_bytes_are_those_of_javas_serializers() {
    let java = klamm_testkit::tools::java_formats().unwrap();

    assert_both_ways(&Text, "grüß 🦀\0", &java["text"]);
    assert_both_ways(&Nullable(Text), Some(""), &java["empty"]);
    assert_both_ways(&Raw, &[0, 255][..], &java["bytes"]);
    assert_both_ways(&I16, -2, &java["i16"]);
    assert_both_ways(&I32, -123_456_789, &java["i32"]);
    assert_both_ways(&I64, i64::MIN + 1, &java["i64"]);
    assert_both_ways(&F32, -1.5e-7, &java["f32"]);
    assert_both_ways(&F64, std::f64::consts::PI, &java["f64"]);
    assert!(F64.deserialize(&java["nan"]).unwrap().is_nan());
    assert_both_ways(
        &UuidText,
        0x0123456789abcdef_fedcba9876543210,
        &java["uuid"],
    );

    let schema = str::from_utf8(&java["schema"]).unwrap();
    let sample = || order(-1 << 40, Some("grüß"), vec![order(2, None, Vec::new())]);
    let avro = Avro::new(schema).unwrap();
    assert_both_ways(&avro, sample(), &java["avro"]);
    assert_ne!(java["avro-blocked"], java["avro"]);
    assert_eq!(avro.deserialize(&java["avro-blocked"]).unwrap(), sample());
    let framed = [&[0, 0, 0, 1, 2][..], &java["avro"]].concat();
    assert_both_ways(&RegistryAvro::new(258, schema).unwrap(), sample(), &framed);
}

#[test]
fn text_and_bytes_are_borrowed_both_ways() {
    let text = "hello";

    assert_eq!(
        Text.deserialize(text.as_bytes()).unwrap().as_ptr(),
        text.as_ptr()
    );
    assert_eq!(
        Raw.deserialize(text.as_bytes()).unwrap().as_ptr(),
        text.as_ptr()
    );
    assert_matches!(Text.serialize(text), Ok(Some(Cow::Borrowed(_))));
    assert_matches!(Raw.serialize(text), Ok(Some(Cow::Borrowed(_))));
}

#[test]
fn bytes_of_another_format_are_refused_with_the_reason() {
    assert_refuses(&Text, b"a\xff", "utf-8");
    assert_refuses(&I32, b"12345678", "an i32 has 4 bytes, not 8");
    assert_refuses(&Nullable(F64), b"", "an f64 has 8 bytes, not 0");
    assert_refuses(&UuidText, &[7; 16], "36 bytes, not 16");
    assert_refuses(&UuidText, &[0xff; 36], "not a UUID");
    assert_refuses(&Json::<Order>::new(), b"{}", "missing field");
    assert_refuses(&Json::<i32>::new(), b"1 2", "trailing");
    assert_refuses(&Json::<Value>::new(), &[b'['; 100_000], "recursion limit");
}

#[test]
fn json_null_is_not_a_tombstone() {
    assert_both_ways(&Json::new(), None::<i32>, b"null");
    assert_eq!(Json::<Option<i32>>::new().null(), None);
    assert_eq!(Nullable(Json::<i32>::new()).serialize(&None).unwrap(), None);
}

#[test]
fn an_avro_datum_cannot_ask_for_more_than_it_holds() {
    let avro = |schema| Avro::<Value>::new(schema).unwrap();
    let four_hundred_million = [0x80, 0x90, 0xbc, 0xfd, 0x02];
    let decimals = r#"{"type": "array", "items": {"type": "bytes", "logicalType": "big-decimal"}}"#;
    let chain =
        r#"{"type": "record", "name": "A", "fields": [{"name": "a", "type": ["null", "A"]}]}"#;

    for (schema, input, cause) in [
        (r#""string""#, &four_hundred_million[..], "cut short"),
        (
            r#"{"type": "array", "items": "int"}"#,
            &four_hundred_million,
            "cut short",
        ),
        (
            r#"{"type": "map", "values": "null"}"#,
            &four_hundred_million,
            "cut short",
        ),
        (
            r#"{"type": "array", "items": "null"}"#,
            &four_hundred_million,
            "take no bytes",
        ),
        (r#""bytes""#, &[1], "negative"),
        (
            decimals,
            b"\x02\x10\x02\x01\xff\xff\xff\xff\xff\x3f\0",
            "scales",
        ),
        // Two with a scale of 40,960.
        (
            decimals,
            b"\x04\x0a\x02\x01\x80\x80\x05\x0a\x02\x01\x80\x80\x05\0",
            "scales",
        ),
        (r#""long""#, &[0xff; 11], "damaged"),
        (r#""int""#, &[0, 0, 0, 0, 1, 2], "left over"),
        (chain, &[4], "no such branch"),
        (chain, &[2; 100_000], "nested too deeply"),
    ] {
        assert_refuses(&avro(schema), input, cause);
    }
}

#[test]
fn a_damaged_avro_datum_is_read_or_refused_but_never_panics() {
    let schema = r#"{"type": "array", "items": ["null", "boolean", "float", "string",
        {"type": "map", "values": {"type": "long", "logicalType": "timestamp-millis"}},
        {"type": "bytes", "logicalType": "big-decimal"},
        {"type": "fixed", "name": "F", "size": 2, "logicalType": "decimal", "precision": 4},
        {"type": "enum", "name": "E", "symbols": ["A", "B"]},
        {"type": "record", "name": "R", "fields": [{"name": "e", "type": "E"}]}
    ]}"#;
    let format = Avro::<Vec<serde::de::IgnoredAny>>::new(schema).unwrap();
    let mut rng = fastrand::Rng::with_seed(7);

    let accepted = (0..50_000).filter(|_| {
        let len = rng.usize(..8);
        let mut datum = vec![2];
        datum.extend((0..len).map(|_| rng.u8(..) >> rng.u8(..8)));
        datum.push(0);
        format.deserialize(&datum).is_ok()
    });

    assert!((500..40_000).contains(&accepted.count()));
}

#[test]
fn a_framed_datum_is_resolved_from_the_schema_that_wrote_it() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct User {
        id: i64,
        city: String,
    }
    let old = r#"{"type": "record", "name": "User", "fields": [
        {"name": "gone", "type": "boolean"}, {"name": "id", "type": "int"}]}"#;
    let new = r#"{"type": "record", "name": "User", "fields": [
        {"name": "id", "type": "long"}, {"name": "city", "type": "string", "default": "?"}]}"#;
    let users = RegistryAvro::<User>::new(2, new).unwrap();
    let written = [0, 0, 0, 0, 1, 1, 14];

    assert_refuses(&users, &written, "id 1");
    assert_refuses(&users, &[0, 0], "does not start with");
    assert_refuses(&users, b"{\"id\": 7}", "does not start with");
    let users = users.also_reading(1, old).unwrap();
    let (id, city) = (7, "?".into());
    assert_eq!(users.deserialize(&written).unwrap(), User { id, city });
    assert!(users.also_reading(2, old).is_err());
}

#[test]
fn a_bad_schema_or_a_value_that_does_not_fit_it_is_an_error() {
    let numbers = Typed::new(Text, Avro::new(r#""int""#).unwrap());

    let error = numbers
        .encode("sums", "key", &"seven")
        .unwrap_err()
        .to_string();

    assert!(
        error.contains("the value of a record for topic \"sums\""),
        "{error}"
    );
    assert!(Avro::<i32>::new("{").is_err());
    assert!(Avro::<i32>::new(r#""Missing""#).is_err());
}
