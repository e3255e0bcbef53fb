//! Records on their way to and from the Java client.

use serde::{Deserialize, Serialize};

/// A record's content. The default has partition 0 and a null key and value.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// The partition's index. With -1, Java's partitioner chooses.
    pub partition: i32,
    /// The key, where null differs from empty.
    #[serde(with = "nullable_bytes")]
    pub key: Option<Vec<u8>>,
    /// The value, where null differs from empty.
    #[serde(with = "nullable_bytes")]
    pub value: Option<Vec<u8>>,
    /// The headers in order. Keys may repeat.
    pub headers: Vec<Header>,
    /// Milliseconds since the Unix epoch. The producer fills in the present for `None`.
    pub timestamp: Option<i64>,
}

impl Record {
    /// A record for `partition` with a null key and value.
    pub fn to(partition: i32) -> Self {
        Self {
            partition,
            ..Self::default()
        }
    }

    /// Sets the key.
    #[must_use]
    pub fn key(mut self, key: impl Into<Vec<u8>>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Sets the value.
    #[must_use]
    pub fn value(mut self, value: impl Into<Vec<u8>>) -> Self {
        self.value = Some(value.into());
        self
    }

    /// Appends a header.
    #[must_use]
    pub fn header(self, key: &str, value: impl Into<Vec<u8>>) -> Self {
        self.push_header(key, Some(value.into()))
    }

    /// Appends a header whose value is null.
    #[must_use]
    pub fn null_header(self, key: &str) -> Self {
        self.push_header(key, None)
    }

    /// Sets the timestamp.
    #[must_use]
    pub fn timestamp(mut self, millis: i64) -> Self {
        self.timestamp = Some(millis);
        self
    }

    fn push_header(mut self, key: &str, value: Option<Vec<u8>>) -> Self {
        let key = key.to_owned();
        self.headers.push(Header { key, value });
        self
    }
}

/// A header of a [`Record`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    /// The key.
    pub key: String,
    /// The value, where null differs from empty.
    #[serde(with = "nullable_bytes")]
    pub value: Option<Vec<u8>>,
}

/// A record as the Java consumer read it.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct StoredRecord {
    /// Its offset.
    pub offset: i64,
    /// The epoch of the leader that appended it.
    pub leader_epoch: Option<i32>,
    /// Whether the timestamp is the broker's, not the producer's.
    pub log_append_time: bool,
    /// Its content, always with a timestamp.
    pub record: Record,
}

/// Base64, which is how Jackson spells a byte array.
mod nullable_bytes {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(super) fn serialize<S: Serializer>(
        bytes: &Option<Vec<u8>>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let text = bytes.as_ref().map(|bytes| BASE64_STANDARD.encode(bytes));
        text.serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Vec<u8>>, D::Error> {
        Option::<String>::deserialize(deserializer)?
            .map(|text| BASE64_STANDARD.decode(text).map_err(D::Error::custom))
            .transpose()
    }
}
