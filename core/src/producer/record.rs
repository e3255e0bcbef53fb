//! What an application sends, and what it gets back.

use std::borrow::Cow;
use std::fmt;

use crate::{Header, Offset, TopicPartition};

/// A record with more headers than this allocates.
const INLINE_HEADERS: usize = 4;

/// The most that a record's length, attributes, deltas and counts take in a batch.
const FRAMING: usize = 36;

/// The most that a header's two lengths take.
const HEADER_FRAMING: usize = 10;

type Bytes<'a> = Cow<'a, [u8]>;

/// A header's key and value.
type Entry<'a> = (Bytes<'a>, Option<Bytes<'a>>);

/// A record to send. It borrows or owns its parts, and sending copies them.
///
/// Its `Debug` form shows no payload.
///
/// ```
/// # use klamm_core::ProducerRecord;
/// let order = ProducerRecord::to("orders")
///     .key("customer-7")
///     .value(&[1, 2, 3])
///     .header("source", "web");
/// let tombstone = ProducerRecord::to("customers").key(format!("customer-{}", 7));
/// ```
#[derive(Clone, PartialEq, Eq)]
#[must_use]
pub struct ProducerRecord<'a> {
    /// The topic.
    pub topic: Cow<'a, str>,
    /// The partition, or `None` to leave it to the partitioner.
    pub partition: Option<i32>,
    /// Milliseconds since 1970, or `None` for the time of sending.
    pub timestamp: Option<i64>,
    /// The key, or `None` for null.
    pub key: Option<Cow<'a, [u8]>>,
    /// The value, or `None` for a tombstone.
    pub value: Option<Cow<'a, [u8]>>,
    // A `SmallVec` would make the record invariant in its lifetime.
    first_headers: [Option<Entry<'a>>; INLINE_HEADERS],
    more_headers: Vec<Entry<'a>>,
}

impl<'a> ProducerRecord<'a> {
    /// A record for `topic`, with a null key and a null value.
    #[inline]
    pub fn to(topic: &'a (impl AsRef<str> + ?Sized)) -> Self {
        Self {
            topic: topic.as_ref().into(),
            partition: None,
            timestamp: None,
            key: None,
            value: None,
            first_headers: [const { None }; INLINE_HEADERS],
            more_headers: Vec::new(),
        }
    }

    /// Sets the key. Records with one key go to one partition, and so keep their order.
    #[inline]
    pub fn key(mut self, key: impl Into<Payload<'a>>) -> Self {
        self.key = key.into().0;
        self
    }

    /// Sets the value.
    #[inline]
    pub fn value(mut self, value: impl Into<Payload<'a>>) -> Self {
        self.value = value.into().0;
        self
    }

    /// Sends it to this partition, whatever its key.
    #[inline]
    pub fn partition(mut self, partition: i32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// Sets the timestamp, in milliseconds since 1970.
    #[inline]
    pub fn timestamp(mut self, millis: i64) -> Self {
        self.timestamp = Some(millis);
        self
    }

    /// Adds a header. Headers keep their order, and a key may repeat.
    #[inline]
    pub fn header(mut self, key: impl Into<Cow<'a, str>>, value: impl Into<Payload<'a>>) -> Self {
        self.add_header(key, value);
        self
    }

    /// Adds each of `headers`, such as those of a record that was consumed.
    pub fn headers(mut self, headers: impl IntoIterator<Item = Header<'a>>) -> Self {
        for header in headers {
            self.push((header.key_bytes().into(), header.value().map(Cow::from)));
        }
        self
    }

    /// As [`Self::header`], in place.
    #[inline]
    pub fn add_header(&mut self, key: impl Into<Cow<'a, str>>, value: impl Into<Payload<'a>>) {
        let key = match key.into() {
            Cow::Borrowed(key) => key.as_bytes().into(),
            Cow::Owned(key) => key.into_bytes().into(),
        };
        self.push((key, value.into().0));
    }

    /// Removes every header that has this key.
    pub fn remove_headers(&mut self, key: &str) {
        let first = std::mem::take(&mut self.first_headers)
            .into_iter()
            .flatten();
        let all = first.chain(std::mem::take(&mut self.more_headers));
        all.filter(|(name, _)| **name != *key.as_bytes())
            .for_each(|entry| self.push(entry));
    }

    /// The headers, in order.
    #[inline]
    pub fn iter_headers(&self) -> impl Iterator<Item = Header<'_>> + Clone {
        (0..).map_while(|index| {
            let (key, value) = match self.first_headers.get(index) {
                Some(slot) => slot.as_ref()?,
                None => self.more_headers.get(index - INLINE_HEADERS)?,
            };
            Some(Header::new(&**key, value.as_deref()))
        })
    }

    /// The most bytes that it takes in a batch.
    #[inline]
    pub(super) fn size(&self) -> usize {
        let len = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let bare = FRAMING + len(self.key.as_deref()) + len(self.value.as_deref());
        (self.iter_headers())
            .map(|header| HEADER_FRAMING + header.key_bytes().len() + len(header.value()))
            .fold(bare, usize::saturating_add)
    }

    #[inline]
    fn push(&mut self, entry: Entry<'a>) {
        match self.first_headers.iter_mut().find(|slot| slot.is_none()) {
            Some(slot) => *slot = Some(entry),
            None => self.more_headers.push(entry),
        }
    }
}

impl fmt::Debug for ProducerRecord<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProducerRecord")
            .field("topic", &self.topic)
            .field("partition", &self.partition)
            .field("timestamp", &self.timestamp)
            .finish_non_exhaustive()
    }
}

/// The bytes of a key, a value or a header, or null.
///
/// It comes from a reference to anything that is bytes or text, from a `Vec<u8>` or a `String`, or
/// from an `Option` of those.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Payload<'a>(Option<Bytes<'a>>);

impl Payload<'_> {
    /// Null, which differs from empty.
    pub const NULL: Self = Self(None);
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Payload<'a> {
    #[inline]
    fn from(bytes: &'a T) -> Self {
        Self(Some(bytes.as_ref().into()))
    }
}

impl<'a> From<Cow<'a, [u8]>> for Payload<'a> {
    #[inline]
    fn from(bytes: Cow<'a, [u8]>) -> Self {
        Self(Some(bytes))
    }
}

impl From<Vec<u8>> for Payload<'_> {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        Self(Some(bytes.into()))
    }
}

impl From<String> for Payload<'_> {
    #[inline]
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl<T: Into<Self>> From<Option<T>> for Payload<'_> {
    #[inline]
    fn from(bytes: Option<T>) -> Self {
        bytes.map_or(Self::NULL, T::into)
    }
}

impl fmt::Debug for Payload<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let len = self.0.as_deref().map(<[u8]>::len);
        f.debug_struct("Payload").field("len", &len).finish()
    }
}

/// Where a record was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub(super) partition: TopicPartition,
    pub(super) offset: Option<Offset>,
    pub(super) timestamp: i64,
}

impl Receipt {
    /// The topic.
    pub fn topic(&self) -> &str {
        &self.partition.topic
    }

    /// The partition's number.
    pub fn partition(&self) -> i32 {
        self.partition.partition
    }

    /// The topic and the partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The record's offset. There is none with `acks=0`, or from a service that recognises a retry
    /// without remembering where it wrote the original.
    pub fn offset(&self) -> Option<Offset> {
        self.offset
    }

    /// The record's timestamp in the log, which is the broker's if the topic uses `LogAppendTime`.
    pub fn timestamp(&self) -> i64 {
        self.timestamp
    }
}
