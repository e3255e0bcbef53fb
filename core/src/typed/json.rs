//! JSON, through serde.

use std::fmt;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Deserializer, FormatError, Serialized, Serializer};

/// A `T` as JSON, nested at most 128 deep. JSON's `null` is four bytes, and no tombstone.
pub struct Json<T>(PhantomData<fn(T) -> T>);

impl<T> Json<T> {
    /// The format.
    pub const fn new() -> Self {
        Self(PhantomData)
    }
}

impl<T: Serialize> Serializer<T> for Json<T> {
    fn serialize<'a>(&self, value: &'a T) -> Result<Serialized<'a>, FormatError> {
        Ok(Some(serde_json::to_vec(value)?.into()))
    }
}

impl<T: DeserializeOwned> Deserializer for Json<T> {
    type Output<'a> = T;

    fn deserialize(&self, bytes: &[u8]) -> Result<T, FormatError> {
        Ok(serde_json::from_slice(bytes)?)
    }
}

// Deriving these would ask the same of `T`.

impl<T> Default for Json<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Clone for Json<T> {
    fn clone(&self) -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for Json<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Json")
    }
}
