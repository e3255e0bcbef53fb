//! Checking a datum's lengths and counts before anything is allocated for them.
//!
//! apache-avro believes them up to half a gigabyte, which five bytes can ask for.

use apache_avro::Schema;
use apache_avro::schema::{InnerDecimalSchema, NamespaceRef, ResolvedSchema, UuidSchema};

use crate::record::varint;

/// Items such as nulls take no bytes, so the datum's size does not bound them.
const MAX_EMPTY_ITEMS: u32 = 1 << 16;

/// Printing a big-decimal takes a byte for each step of its scale. Up to this many are not counted.
const ORDINARY_SCALE: u64 = 64;
const MAX_EXCESS_SCALE: u64 = 1 << 16;

/// Keeps this walk within its stack. apache-avro has a limit of its own, which is lower by default.
const MAX_DEPTH: u32 = 256;

const TOO_SHORT: &str = "the Avro datum is cut short or damaged";

type Result<T = ()> = std::result::Result<T, &'static str>;

/// Checks that `bytes` have the shape of exactly one datum.
pub(super) fn check(schema: &Schema, names: &ResolvedSchema<'_>, bytes: &[u8]) -> Result {
    let mut walk = Walk {
        names,
        rest: bytes,
        empty_items: 0,
        excess_scale: 0,
    };
    walk.value(schema, None, 0)?;
    match walk.rest {
        [] => Ok(()),
        _ => Err("bytes are left over after the Avro datum, so it has another schema or a header"),
    }
}

struct Walk<'a> {
    names: &'a ResolvedSchema<'a>,
    rest: &'a [u8],
    empty_items: u32,
    excess_scale: u64,
}

impl Walk<'_> {
    fn value(&mut self, schema: &Schema, namespace: NamespaceRef<'_>, depth: u32) -> Result {
        if depth > MAX_DEPTH {
            return Err("the Avro datum is nested too deeply");
        }
        let depth = depth + 1;
        match schema {
            Schema::Null => Ok(()),
            Schema::Boolean => self.skip(1),
            Schema::Float => self.skip(4),
            Schema::Double => self.skip(8),
            Schema::Int
            | Schema::Long
            | Schema::Enum(_)
            | Schema::Date
            | Schema::TimeMillis
            | Schema::TimeMicros
            | Schema::TimestampMillis
            | Schema::TimestampMicros
            | Schema::TimestampNanos
            | Schema::LocalTimestampMillis
            | Schema::LocalTimestampMicros
            | Schema::LocalTimestampNanos => self.long().map(drop),
            Schema::Fixed(fixed)
            | Schema::Duration(fixed)
            | Schema::Uuid(UuidSchema::Fixed(fixed)) => self.skip(fixed.size),
            Schema::Bytes | Schema::String | Schema::Uuid(_) => self.bytes().map(drop),
            Schema::Decimal(decimal) => match &decimal.inner {
                InnerDecimalSchema::Fixed(fixed) => self.skip(fixed.size),
                InnerDecimalSchema::Bytes => self.bytes().map(drop),
            },
            Schema::BigDecimal => self.big_decimal(),
            Schema::Array(array) => self.items(|walk| walk.value(&array.items, namespace, depth)),
            Schema::Map(map) => self.items(|walk| {
                walk.bytes()?;
                walk.value(&map.types, namespace, depth)
            }),
            Schema::Union(union) => {
                let index = usize::try_from(self.long()?).ok();
                let variant = index.and_then(|index| union.variants().get(index));
                self.value(
                    variant.ok_or("an Avro union has no such branch")?,
                    namespace,
                    depth,
                )
            }
            Schema::Record(record) => {
                let name = record.name.fully_qualified_name(namespace);
                let mut fields = record.fields.iter();
                fields.try_for_each(|field| self.value(&field.schema, name.namespace(), depth))
            }
            Schema::Ref { name } => {
                let name = name.fully_qualified_name(namespace);
                let named = self.names.get_names().get(&*name);
                self.value(
                    named.ok_or("the Avro schema lacks a type")?,
                    name.namespace(),
                    depth,
                )
            }
        }
    }

    /// Its bytes hold the digits as bytes again, and then the scale.
    fn big_decimal(&mut self) -> Result {
        let mut inner = self.bytes()?;
        inner.bytes()?;
        self.excess_scale += inner.long()?.unsigned_abs().saturating_sub(ORDINARY_SCALE);
        if self.excess_scale > MAX_EXCESS_SCALE {
            return Err("the scales of the Avro datum's big-decimals are too large");
        }
        Ok(())
    }

    fn items(&mut self, mut item: impl FnMut(&mut Self) -> Result) -> Result {
        loop {
            let count = self.long()?;
            match count {
                0 => return Ok(()),
                // The block's size in bytes follows.
                ..0 => _ = self.long()?,
                _ => {}
            }
            for _ in 0..count.unsigned_abs() {
                let before = self.rest.len();
                item(self)?;
                self.empty_items += u32::from(self.rest.len() == before);
                if self.empty_items > MAX_EMPTY_ITEMS {
                    return Err("the Avro datum has more than 65,536 items that take no bytes");
                }
            }
        }
    }

    /// Steps over a length and its bytes, and gives a walk of those.
    fn bytes(&mut self) -> Result<Self> {
        let len = usize::try_from(self.long()?).map_err(|_| "an Avro length is negative")?;
        let start = self.rest;
        self.skip(len)?;
        Ok(Self {
            rest: &start[..len],
            ..*self
        })
    }

    fn long(&mut self) -> Result<i64> {
        varint::read(&mut self.rest).ok_or(TOO_SHORT)
    }

    fn skip(&mut self, len: usize) -> Result {
        self.rest = self.rest.get(len..).ok_or(TOO_SHORT)?;
        Ok(())
    }
}
