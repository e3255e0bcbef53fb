//! Keys and values as Rust types.
//!
//! A format is a [`Serializer`], a [`Deserializer`] or both, and [`Typed`] pairs one for keys with one
//! for values. Null is refused unless the format is [`Nullable`]. `Json` needs the feature `json`,
//! and `Avro` and `RegistryAvro` the feature `avro`.
//!
//! ```
//! use klamm_core::typed::{I64, Nullable, Text, Typed};
//! use klamm_core::{Error, Records};
//!
//! fn apply(records: Records) -> Result<(), Error> {
//!     Typed::new(Text, Nullable(I64)).process(records, |entry| {
//!         match entry.value {
//!             Some(balance) => println!("{} has {balance}", entry.key),
//!             None => println!("{} is gone", entry.key),
//!         }
//!         Ok(())
//!     })
//! }
//! ```

#[cfg(feature = "avro")]
mod avro;
mod basic;
#[cfg(feature = "json")]
mod json;

use std::borrow::Cow;

#[cfg(feature = "avro")]
pub use self::avro::{Avro, RegistryAvro};
pub use self::basic::{F32, F64, I16, I32, I64, Nullable, Raw, Text, UuidText};
#[cfg(feature = "json")]
pub use self::json::Json;
use crate::{Error, ProducerRecord, Record, RecordPart, Records, Result};

/// A parser may quote its input, which can be as long as a record.
const LONGEST_DETAIL: usize = 300;

/// Why a format refused a value or some bytes.
pub type FormatError = Box<dyn std::error::Error + Send + Sync>;

/// The bytes of a key or a value, or `None` for null.
pub type Serialized<'a> = Option<Cow<'a, [u8]>>;

/// Turns a `T` into a key or a value.
pub trait Serializer<T: ?Sized> {
    /// The bytes of `value`, which may borrow from it.
    ///
    /// # Errors
    ///
    /// When the format cannot express it.
    fn serialize<'a>(&self, value: &'a T) -> Result<Serialized<'a>, FormatError>;
}

/// Reads a key or a value.
pub trait Deserializer {
    /// What it gives, which may borrow from the record.
    type Output<'a>;

    /// Reads bytes that are not null, but may be empty.
    ///
    /// # Errors
    ///
    /// When they are not in this format. Anyone may have written them, so it must not panic.
    fn deserialize<'a>(&self, bytes: &'a [u8]) -> Result<Self::Output<'a>, FormatError>;

    /// What stands for null, if anything does.
    fn null<'a>(&self) -> Option<Self::Output<'a>> {
        None
    }
}

/// The formats of a topic's keys and of its values.
#[derive(Clone, Copy, Debug, Default)]
pub struct Typed<K, V> {
    key: K,
    value: V,
}

/// A record with its key and value decoded.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TypedRecord<'a, K, V> {
    /// The key.
    pub key: K,
    /// The value.
    pub value: V,
    /// Its topic, offset, headers and the rest.
    pub record: Record<'a>,
}

/// What the formats `K` and `V` make of a record.
pub type Decoded<'a, K, V> =
    TypedRecord<'a, <K as Deserializer>::Output<'a>, <V as Deserializer>::Output<'a>>;

impl<K, V> Typed<K, V> {
    /// Pairs two formats. For a part that does not matter, `Nullable(Raw)` takes anything.
    pub const fn new(key: K, value: V) -> Self {
        Self { key, value }
    }

    /// A record for `topic`, to which a partition, a timestamp and headers can be added.
    ///
    /// # Errors
    ///
    /// [`Error::Unencodable`].
    pub fn encode<'a, A: ?Sized, B: ?Sized>(
        &self,
        topic: &'a str,
        key: &'a A,
        value: &'a B,
    ) -> Result<ProducerRecord<'a>>
    where
        K: Serializer<A>,
        V: Serializer<B>,
    {
        let refusal = |part, error| Error::Unencodable {
            topic: topic.into(),
            part,
            detail: detail(&error),
        };
        let key = self
            .key
            .serialize(key)
            .map_err(|it| refusal(RecordPart::Key, it))?;
        let value = self
            .value
            .serialize(value)
            .map_err(|it| refusal(RecordPart::Value, it))?;
        Ok(ProducerRecord::to(topic).key(key).value(value))
    }
}

impl<K: Deserializer, V: Deserializer> Typed<K, V> {
    /// Decodes one record, and acknowledges nothing.
    ///
    /// # Errors
    ///
    /// [`Error::Undecodable`], with the record's topic, partition and offset.
    pub fn decode<'a>(&self, record: Record<'a>) -> Result<Decoded<'a, K, V>> {
        Ok(TypedRecord {
            key: read(&self.key, &record, RecordPart::Key, record.key())?,
            value: read(&self.value, &record, RecordPart::Value, record.value())?,
            record,
        })
    }

    /// As [`Records::process`], on decoded records.
    ///
    /// # Errors
    ///
    /// The handler's, or [`Error::Undecodable`]. Either way that record is not acknowledged, and
    /// comes again with those after it.
    pub fn process<E: From<Error>>(
        &self,
        records: Records,
        handler: impl for<'a> FnMut(Decoded<'a, K, V>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.process_or_skip(records, handler, |_, error| Err(error.into()))
    }

    /// As [`Self::process`], but a record that does not decode goes to `skip`, which may log it or
    /// keep it elsewhere. It is acknowledged if `skip` returns `Ok`.
    ///
    /// # Errors
    ///
    /// That of `handler` or of `skip`.
    pub fn process_or_skip<E>(
        &self,
        records: Records,
        mut handler: impl for<'a> FnMut(Decoded<'a, K, V>) -> Result<(), E>,
        mut skip: impl FnMut(Record<'_>, Error) -> Result<(), E>,
    ) -> Result<(), E> {
        records.process(|record| match self.decode(record) {
            Ok(decoded) => handler(decoded),
            Err(error) => skip(record, error),
        })
    }
}

fn read<'a, D: Deserializer>(
    format: &D,
    record: &Record<'_>,
    part: RecordPart,
    bytes: Option<&'a [u8]>,
) -> Result<D::Output<'a>> {
    let decoded = match bytes {
        Some(bytes) => format.deserialize(bytes),
        None => (format.null()).ok_or_else(|| "it is null, and its format is not Nullable".into()),
    };
    decoded.map_err(|error| Error::Undecodable {
        partition: record.topic_partition().clone(),
        offset: record.offset(),
        part,
        detail: detail(&error),
    })
}

/// Short, and without the control characters that a payload may have put there.
fn detail(error: &FormatError) -> String {
    let text = error.to_string();
    let visible = |c: char| {
        if c.is_control() {
            char::REPLACEMENT_CHARACTER
        } else {
            c
        }
    };
    let mut chars = text.chars().map(visible);
    let mut shown: String = chars.by_ref().take(LONGEST_DETAIL).collect();
    shown.extend(chars.next().map(|_| "..."));
    shown
}
