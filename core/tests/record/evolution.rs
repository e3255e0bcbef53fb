//! Avro that was written with another schema.

use klamm_core::typed::{Deserializer, FormatError, RegistryAvro, Serializer};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

fn read<T: DeserializeOwned>(old: &Value, new: &Value, datum: &[u8]) -> Result<T, FormatError> {
    let format = RegistryAvro::<T>::new(2, &new.to_string()).unwrap();
    let format = format.also_reading(1, &old.to_string()).unwrap();
    format.deserialize(&[&[0, 0, 0, 0, 1], datum].concat())
}

fn record(name: &str, fields: Value) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

fn event(name: &str) -> Value {
    record(name, json!([{"name": "id", "type": "long"}]))
}

#[test]
fn a_branch_is_chosen_by_its_name_or_alias_and_not_by_its_shape() {
    #[derive(Debug, PartialEq, Deserialize)]
    enum Event {
        Created { id: i64 },
        Deleted { id: i64 },
    }
    let old = json!([event("Deleted"), event("Removed"), event("Paid")]);
    let mut new = json!([event("Created"), event("Deleted")]);
    new[1]["aliases"] = json!(["Removed"]);
    let branch = |index: u8| read::<Event>(&old, &new, &[index * 2, 14]);

    assert_eq!(branch(0).unwrap(), Event::Deleted { id: 7 });
    assert_eq!(branch(1).unwrap(), Event::Deleted { id: 7 });
    assert!(branch(2).unwrap_err().to_string().contains("Paid"));
    assert!(read::<Value>(&old, &event("Created"), &[0, 14]).is_err());
}

#[test]
fn a_field_is_found_by_its_alias_before_it_takes_its_default() {
    let old = record("User", json!([{"name": "town", "type": "string"}]));
    let fields = json!([
        {"name": "city", "aliases": ["town"], "type": "string", "default": "?"},
        {"name": "age", "type": ["long", "null"], "default": 3},
        {"name": "note", "type": ["null", "string"], "default": null},
    ]);

    let user: Value = read(&old, &record("User", fields), b"\x06Ulm").unwrap();
    let lacking = read::<Value>(&old, &event("User"), b"\x06Ulm").unwrap_err();

    assert_eq!(user, json!({"city": "Ulm", "age": 3, "note": null}));
    assert!(lacking.to_string().contains("field id is missing"));
}

#[test]
fn numbers_are_widened_inside_collections_and_never_rounded_or_rescaled() {
    let nested = |it: Value| json!({"type": "array", "items": {"type": "map", "values": it}});
    let (old, new) = (
        nested(json!("int")),
        nested(json!(["null", "string", "long"])),
    );
    let decimal =
        |it: u8| json!({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": it});

    let widened: Value = read(&old, &new, b"\x02\x02\x02a\x0e\0\0").unwrap();

    assert_eq!(widened, json!([{"a": 7}]));
    assert!(read::<f32>(&json!("double"), &json!("float"), &[1; 8]).is_err());
    let rescaled = read::<Value>(&decimal(1), &decimal(2), &[2, 1]).unwrap_err();
    assert!(rescaled.to_string().contains("does not match"));
}

#[test]
fn a_recursive_type_is_resolved_at_every_level() {
    let next = json!({"name": "next", "type": ["null", "Link"]});
    let added = json!({"name": "id", "type": "int", "default": 1});
    let (old, new) = (
        record("Link", json!([next])),
        record("Link", json!([next, added])),
    );

    let chain: Value = read(&old, &new, &[2, 2, 2, 2, 2, 2, 2, 2, 2, 0]).unwrap();

    let link = |next, _| json!({"next": next, "id": 1});
    assert_eq!(chain, (0..10).fold(Value::Null, link));
}

#[test]
fn tuples_newtypes_and_unit_structs_are_read_under_either_schema() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Id(i64);
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Mark;
    let mark = record("Mark", json!([]));
    let fields = json!([{"name": "a", "type": event("Id")}, {"name": "b", "type": mark}]);
    let schema = record("Pair", fields);
    let format = RegistryAvro::new(2, &schema.to_string()).unwrap();
    let pair = (Id(7), Mark);

    let bytes = format.serialize(&pair).unwrap().unwrap();

    assert_eq!(format.deserialize(&bytes).unwrap(), pair);
    assert_eq!(
        read::<(Id, Mark)>(&schema, &schema, &bytes[5..]).unwrap(),
        pair
    );
}

#[test]
fn a_struct_need_not_be_named_as_its_record() {
    #[derive(Deserialize)]
    struct Mine {
        id: i64,
    }

    assert_eq!(read::<Mine>(&event("A"), &event("A"), &[14]).unwrap().id, 7);
}
