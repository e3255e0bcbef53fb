//! The assignors and the consumer protocol, through their public interface.

mod properties;
mod protocol;
mod scenarios;
mod support;
