//! Avro, as a plain datum and in a schema registry's framing.

mod bounds;
mod resolve;

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::ResolvedSchema;
use apache_avro::writer::datum::GenericDatumWriter;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::resolve::Resolver;
use super::{Deserializer, FormatError, Serialized, Serializer};
use crate::{Error, Result};

/// What a framed datum starts with, before its schema's id.
const MAGIC: u8 = 0;

/// A `T` as one Avro datum, with no header. Writer and reader must have the same schema.
///
/// Bytes that are left over after the datum are refused, since they mean another schema.
pub struct Avro<T> {
    schema: Arc<Schema>,
    value: PhantomData<fn(T) -> T>,
}

impl<T> Avro<T> {
    /// The format for `schema`, which is in Avro's JSON notation.
    ///
    /// # Errors
    ///
    /// [`Error::Misuse`] if that is no schema.
    pub fn new(schema: &str) -> Result<Self> {
        let bad = |error| Error::Misuse(format!("bad Avro schema: {error}"));
        let schema = Schema::parse_str(schema).map_err(bad)?;
        ResolvedSchema::new(&schema).map_err(bad)?;
        Ok(Self {
            schema: Arc::new(schema),
            value: PhantomData,
        })
    }

    fn write(&self, value: &T, mut out: Vec<u8>) -> Result<Serialized<'static>, FormatError>
    where
        T: Serialize,
    {
        let writer = GenericDatumWriter::builder(&self.schema).build()?;
        writer.write_ser(&mut out, value)?;
        Ok(Some(out.into()))
    }

    /// A reader that can be trusted with `bytes`.
    fn reader_for(&self, bytes: &[u8]) -> Result<GenericDatumReader<'_>, FormatError> {
        let names = ResolvedSchema::new(&self.schema)?;
        bounds::check(&self.schema, &names, bytes)?;
        let reader = GenericDatumReader::builder(&self.schema);
        Ok(reader.resolved_writer_schemata(names).build()?)
    }

    /// A datum of this schema as one of `wanted`.
    fn translate(&self, mut bytes: &[u8], wanted: &Schema) -> Result<Vec<u8>, FormatError> {
        let value = self.reader_for(bytes)?.read_value(&mut bytes)?;
        let (old, new) = (
            ResolvedSchema::new(&self.schema)?,
            ResolvedSchema::new(wanted)?,
        );
        let resolver = Resolver {
            written: old.get_names(),
            wanted: new.get_names(),
        };
        let value = resolver.value(value, &self.schema, wanted)?;
        let writer = GenericDatumWriter::builder(wanted)
            .validate(false)
            .build()?;
        Ok(writer.write_value_to_vec(value)?)
    }
}

impl<T: Serialize> Serializer<T> for Avro<T> {
    fn serialize<'a>(&self, value: &'a T) -> Result<Serialized<'a>, FormatError> {
        self.write(value, Vec::new())
    }
}

impl<T: DeserializeOwned> Deserializer for Avro<T> {
    type Output<'a> = T;

    fn deserialize(&self, bytes: &[u8]) -> Result<T, FormatError> {
        // Only the first way reads tuples, newtypes and unit structs. Only the second reads a struct
        // that is not named as its record, or that leaves out a field which is an enum.
        let reader = self.reader_for(bytes)?;
        reader.read_deser(&mut &*bytes).or_else(|strict| {
            let value = reader.read_value(&mut &*bytes)?;
            apache_avro::from_value(&value)
                .map_err(|loose| format!("{loose} (and by the schema: {strict})").into())
        })
    }
}

/// A `T` as Confluent's serializers frame it: a zero, the schema's id in four bytes, and the datum.
///
/// No registry is contacted. The caller supplies each schema with its id.
pub struct RegistryAvro<T> {
    id: u32,
    own: Avro<T>,
    writers: BTreeMap<u32, Avro<T>>,
}

impl<T> RegistryAvro<T> {
    /// The format that writes with `schema`, and reads into it.
    ///
    /// # Errors
    ///
    /// [`Error::Misuse`] if that is no schema, or is just `"bytes"`, which has another framing.
    pub fn new(id: u32, schema: &str) -> Result<Self> {
        Ok(Self {
            id,
            own: Self::parse(schema)?,
            writers: BTreeMap::new(),
        })
    }

    /// Also reads what was written with an older or newer schema, by Avro's rules of resolution.
    ///
    /// # Errors
    ///
    /// As [`Self::new`], and if `id` has a schema already.
    pub fn also_reading(mut self, id: u32, schema: &str) -> Result<Self> {
        if id == self.id || self.writers.insert(id, Self::parse(schema)?).is_some() {
            return Err(Error::Misuse(format!("schema id {id} is given twice")));
        }
        Ok(self)
    }

    fn parse(schema: &str) -> Result<Avro<T>> {
        let format = Avro::new(schema)?;
        if matches!(*format.schema, Schema::Bytes) {
            let advice = "the schema \"bytes\" is framed without a length; use Raw";
            return Err(Error::Misuse(advice.into()));
        }
        Ok(format)
    }
}

impl<T: Serialize> Serializer<T> for RegistryAvro<T> {
    fn serialize<'a>(&self, value: &'a T) -> Result<Serialized<'a>, FormatError> {
        let header = [&[MAGIC][..], &self.id.to_be_bytes()].concat();
        self.own.write(value, header)
    }
}

impl<T: DeserializeOwned> Deserializer for RegistryAvro<T> {
    type Output<'a> = T;

    fn deserialize(&self, bytes: &[u8]) -> Result<T, FormatError> {
        let Some((&[MAGIC, id @ ..], datum)) = bytes.split_first_chunk::<5>() else {
            return Err("it does not start with a zero and a schema's id".into());
        };
        let id = u32::from_be_bytes(id);
        if id == self.id {
            return self.own.deserialize(datum);
        }
        let unknown = || format!("its schema has id {id}; supply that with also_reading");
        let writer = self.writers.get(&id).ok_or_else(unknown)?;
        self.own
            .deserialize(&writer.translate(datum, &self.own.schema)?)
    }
}

// Deriving these would ask the same of `T`.

impl<T> Clone for Avro<T> {
    fn clone(&self) -> Self {
        Self {
            schema: self.schema.clone(),
            value: PhantomData,
        }
    }
}

impl<T> Clone for RegistryAvro<T> {
    fn clone(&self) -> Self {
        Self {
            id: self.id,
            own: self.own.clone(),
            writers: self.writers.clone(),
        }
    }
}

impl<T> fmt::Debug for Avro<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Avro").field(&self.schema).finish()
    }
}

impl<T> fmt::Debug for RegistryAvro<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("RegistryAvro");
        fields.field("id", &self.id).finish_non_exhaustive()
    }
}
