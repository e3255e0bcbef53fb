//! The batch reader and writer, through their public interface.

mod chunks;
mod codecs;
mod corruption;
mod log;
mod properties;
mod support;
