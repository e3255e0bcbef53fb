//! Settings, under the Java client's keys.
//!
//! Typed calls, key-value pairs and `.properties` files all go into a [`Builder`], and through one
//! table of keys. [`reference()`] prints that table.

#[macro_use]
mod table;
#[macro_use]
mod builder;

mod admin;
mod client;
mod consumer;
mod files;
mod foreign;
mod jaas;
mod pem;
mod producer;
#[cfg(feature = "files")]
mod properties;
mod reference;
mod sasl;
mod security;
mod source;
mod tls;
mod value;

#[cfg(feature = "tls")]
pub use crate::tls::rustls;

pub use self::admin::AdminConfig;
pub use self::builder::Builder;
pub(crate) use self::client::ClientConfig;
pub use self::consumer::{ConsumerConfig, GroupProtocol, IsolationLevel, Reset};
pub(crate) use self::consumer::{FetchSettings, GroupSettings};
pub(crate) use self::producer::ProduceSettings;
pub use self::producer::{Acks, Partitioning, ProducerConfig};
pub use self::reference::reference;
pub use self::sasl::SaslMechanism;
pub use self::security::SecurityProtocol;
#[cfg(feature = "tls")]
pub(crate) use self::tls::ClientIdentity;
pub(crate) use self::tls::TlsOptions;
use crate::Error;

pub(crate) fn invalid(key: &str, problem: impl Into<String>) -> Error {
    Error::Config {
        key: key.to_owned(),
        problem: problem.into(),
    }
}
