//! Avro's rules for reading a value under another schema than the one that wrote it.
//!
//! apache-avro's `resolve` never sees the writer's schema. It takes the first branch of a union that
//! has the right shape, by trying each, and knows no aliases. So it gets only leaves and defaults.

use std::collections::BTreeMap;

use apache_avro::Schema;
use apache_avro::schema::{NamesRef, RecordField, RecordSchema, SchemaKind};
use apache_avro::types::Value;

use crate::typed::FormatError;

type Result<T = Value> = std::result::Result<T, FormatError>;

/// The named types of both schemas.
pub(super) struct Resolver<'a> {
    pub(super) written: &'a NamesRef<'a>,
    pub(super) wanted: &'a NamesRef<'a>,
}

/// How a reader's type suits a writer's, best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Same,
    Renamed,
    /// If the value allows it.
    Converted,
}

impl Resolver<'_> {
    /// What `value`, which was decoded with `writer`, is under `reader`.
    pub(super) fn value(&self, value: Value, writer: &Schema, reader: &Schema) -> Result {
        let (writer, reader) = (follow(writer, self.written), follow(reader, self.wanted));
        match (value, writer, reader) {
            (Value::Union(index, value), Schema::Union(union), _) => {
                self.value(*value, &union.variants()[index as usize], reader)
            }
            (value, _, Schema::Union(union)) => {
                let branches = union.variants();
                let index = self.branch(&value, writer, branches);
                let index = index.ok_or_else(|| mismatch(writer, reader))?;
                let value = self.value(value, writer, &branches[index as usize])?;
                Ok(Value::Union(index, value.into()))
            }
            _ if fit(writer, reader).is_none() => Err(mismatch(writer, reader)),
            (Value::Record(values), Schema::Record(writer), Schema::Record(reader)) => {
                self.record(values, writer, reader)
            }
            (Value::Array(items), Schema::Array(writer), Schema::Array(reader)) => {
                let item = |item| self.value(item, &writer.items, &reader.items);
                let items: Result<_> = items.into_iter().map(item).collect();
                items.map(Value::Array)
            }
            (Value::Map(entries), Schema::Map(writer), Schema::Map(reader)) => {
                let entry = |(key, it)| Ok((key, self.value(it, &writer.types, &reader.types)?));
                let entries: Result<_> = entries.into_iter().map(entry).collect();
                entries.map(Value::Map)
            }
            (leaf, ..) => Ok(leaf.resolve(reader)?),
        }
    }

    fn branch(&self, value: &Value, writer: &Schema, branches: &[Schema]) -> Option<u32> {
        let fits = branches.iter().zip(0..).filter_map(|(branch, index)| {
            let branch = follow(branch, self.wanted);
            let fit = fit(writer, branch)?;
            let takes_it = fit != Fit::Converted || value.clone().resolve(branch).is_ok();
            takes_it.then_some((fit, index))
        });
        fits.min().map(|(_, index)| index)
    }

    fn record(
        &self,
        values: Vec<(String, Value)>,
        writer: &RecordSchema,
        reader: &RecordSchema,
    ) -> Result {
        let mut written: BTreeMap<_, _> = (values.into_iter().zip(&writer.fields))
            .map(|((name, value), field)| (name, (value, &field.schema)))
            .collect();
        // Every name has its turn before any alias.
        let by_name = reader.fields.iter().map(|it| written.remove(&it.name));
        let by_name: Vec<_> = by_name.collect();
        let fields = reader.fields.iter().zip(by_name).map(|(field, found)| {
            let found = found.or_else(|| field.aliases.iter().find_map(|it| written.remove(it)));
            let value = match found {
                Some((value, writer)) => self.value(value, writer, &field.schema)?,
                None => self.default_of(field)?,
            };
            Ok((field.name.clone(), value))
        });
        fields.collect::<Result<_>>().map(Value::Record)
    }

    fn default_of(&self, field: &RecordField) -> Result {
        let missing = || {
            format!(
                "the Avro field {} is missing and has no default",
                field.name
            )
        };
        let default = Value::try_from(field.default.clone().ok_or_else(missing)?)?;
        let under = |schema: &Schema| default.clone().resolve_with_names(schema, self.wanted);
        let Schema::Union(union) = &field.schema else {
            return Ok(under(&field.schema)?);
        };
        let mut branches = union.variants().iter().zip(0..);
        let first = branches.find_map(|(it, at)| Some(Value::Union(at, under(it).ok()?.into())));
        Ok(first.ok_or_else(missing)?)
    }
}

fn follow<'a>(schema: &'a Schema, names: &NamesRef<'a>) -> &'a Schema {
    match schema {
        Schema::Ref { name } => names.get(name).copied().unwrap_or(schema),
        _ => schema,
    }
}

/// Looks at neither's contents.
fn fit(writer: &Schema, reader: &Schema) -> Option<Fit> {
    let is_same_kind = SchemaKind::from(writer) == SchemaKind::from(reader);
    let is_nested =
        |it: &Schema| matches!(it, Schema::Record(_) | Schema::Array(_) | Schema::Map(_));
    match (writer, reader) {
        // apache-avro would change these numbers, or believe lengths that nobody has checked.
        (Schema::Decimal(old), Schema::Decimal(new)) if old.scale != new.scale => return None,
        (Schema::Double, Schema::Float) | (Schema::Bytes, Schema::BigDecimal) => return None,
        _ if !is_same_kind && (is_nested(writer) || is_nested(reader)) => return None,
        _ => {}
    }
    match (writer.name(), reader.name()) {
        (None, None) if is_same_kind => Some(Fit::Same),
        (None, None) => Some(Fit::Converted),
        (Some(old), Some(new)) if old == new => Some(Fit::Same),
        (Some(old), Some(new)) => {
            let mut aliases = reader.aliases().into_iter().flatten();
            let is_known = old.name() == new.name() || aliases.any(|it| it.name() == old.name());
            is_known.then_some(Fit::Renamed)
        }
        _ => None,
    }
}

fn mismatch(writer: &Schema, reader: &Schema) -> FormatError {
    let [written, wanted] = [writer, reader].map(|schema| match schema.name() {
        Some(name) => name.to_string(),
        None => format!("{:?}", SchemaKind::from(schema)).to_lowercase(),
    });
    format!("the writer's Avro type {written} does not match the reader's {wanted}").into()
}
