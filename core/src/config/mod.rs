//! Settings, under the Java client's keys.

mod client;
mod consumer;
mod value;

pub(crate) use self::client::ClientConfig;
pub use self::consumer::ConsumerConfig;
pub(crate) use self::consumer::{FetchSettings, GroupProtocol, GroupSettings, Reset};
use crate::{Error, Result};

/// One setting of a `T`.
struct Key<T> {
    /// Java's spelling, then any other.
    names: &'static [&'static str],
    default: &'static str,
    set: fn(&mut T, &str) -> Result<(), String>,
}

/// Settings that are read through a table of keys.
trait Settings: Default + 'static {
    const KEYS: &[Key<Self>];

    fn with_defaults() -> Result<Self> {
        let mut settings = Self::default();
        for key in Self::KEYS {
            settings.apply(key.names[0], key.default)?;
        }
        Ok(settings)
    }

    /// Says whether `name` is one of these keys.
    fn apply(&mut self, name: &str, value: &str) -> Result<bool> {
        let Some(key) = Self::KEYS.iter().find(|key| key.names.contains(&name)) else {
            return Ok(false);
        };
        (key.set)(self, value.trim()).map_err(|problem| invalid(name, problem))?;
        Ok(true)
    }
}

fn invalid(key: &str, problem: impl Into<String>) -> Error {
    Error::Config {
        key: key.to_owned(),
        problem: problem.into(),
    }
}
