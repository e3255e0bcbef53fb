//! The batch reader and writer, and the formats of keys and values, through their public interface.

mod chunks;
mod codecs;
mod corruption;
#[cfg(all(feature = "avro", feature = "json"))]
mod evolution;
#[cfg(all(feature = "avro", feature = "json"))]
mod formats;
mod log;
mod properties;
mod support;
