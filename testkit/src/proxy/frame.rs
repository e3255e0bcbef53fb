//! The little that the proxy knows of Kafka's wire format.

/// The keys of the APIs that a consumer or a producer uses.
#[expect(missing_docs, reason = "the constants are the APIs' names")]
pub mod api {
    pub const PRODUCE: i16 = 0;
    pub const FETCH: i16 = 1;
    pub const LIST_OFFSETS: i16 = 2;
    pub const METADATA: i16 = 3;
    pub const OFFSET_COMMIT: i16 = 8;
    pub const OFFSET_FETCH: i16 = 9;
    pub const FIND_COORDINATOR: i16 = 10;
    pub const JOIN_GROUP: i16 = 11;
    pub const HEARTBEAT: i16 = 12;
    pub const LEAVE_GROUP: i16 = 13;
    pub const SYNC_GROUP: i16 = 14;
    pub const OFFSET_FOR_LEADER_EPOCH: i16 = 23;
    pub const CONSUMER_GROUP_HEARTBEAT: i16 = 68;
}

/// The start of every request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RequestHeader {
    /// Which [API](api) it calls.
    pub api_key: i16,
    /// The version of both request and response.
    pub api_version: i16,
    /// The number that the response repeats.
    pub correlation_id: i32,
    /// The sender's `client.id`, empty if null.
    pub client_id: String,
}

impl RequestHeader {
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let (api_key, rest) = bytes.split_first_chunk()?;
        let (api_version, rest) = rest.split_first_chunk()?;
        let (correlation_id, rest) = rest.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let length = usize::try_from(i16::from_be_bytes(*length)).unwrap_or(0);
        Some(Self {
            api_key: i16::from_be_bytes(*api_key),
            api_version: i16::from_be_bytes(*api_version),
            correlation_id: i32::from_be_bytes(*correlation_id),
            client_id: String::from_utf8_lossy(rest.get(..length)?).into_owned(),
        })
    }
}

/// A request or a response, as a hook sees it.
#[derive(Debug)]
pub struct Frame {
    /// Which connection it is on, counted from 1.
    pub connection: u64,
    /// The header of this request, or of the request that this answers.
    pub request: RequestHeader,
    /// All after the length prefix, which the proxy writes anew.
    pub bytes: Vec<u8>,
}

impl Frame {
    /// Replaces the first occurrence of `from`, and says whether there was one. Inside an
    /// uncompressed record, a replacement of equal length breaks the batch's CRC and nothing else.
    pub fn replace(&mut self, from: &[u8], to: &[u8]) -> bool {
        let mut windows = self.bytes.windows(from.len());
        let Some(start) = windows.position(|window| window == from) else {
            return false;
        };
        self.bytes
            .splice(start..start + from.len(), to.iter().copied());
        true
    }
}
