//! Gathering settings from code, pairs and files.

use std::fmt;
use std::marker::PhantomData;

use tracing::warn;

use super::ClientConfig;
use super::security::SecuritySettings;
use super::source::{Entry, Source};
use crate::Result;
use crate::producer::Hooks;
use crate::sasl::{Token, TokenError, TokenSource};
use crate::tls::TlsConfig;

/// Gathers the settings of a `T`. A later setting overrides an earlier one, however each was given
/// or spelled, and nothing is checked until `build`. A `Duration` is rounded up to whole milliseconds.
///
/// ```no_run
/// # use std::time::Duration;
/// # use klamm_core::ConsumerConfig;
/// let config = ConsumerConfig::builder()
///     .file("client.properties")?
///     .group_id("billing")
///     .max_poll_interval(Duration::from_secs(600))
///     .set("fetch.min.bytes", "1024")
///     .build()?;
/// # Ok::<(), klamm_core::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Builder<T> {
    pub(super) entries: Vec<Entry>,
    pub(crate) supplied: Supplied,
    pub(super) hooks: Hooks,
    target: PhantomData<T>,
}

/// The settings that only code can give.
#[derive(Clone, Default)]
pub(crate) struct Supplied {
    pub(super) tokens: Option<TokenSource>,
    pub(crate) tls: Option<TlsConfig>,
}

impl<T> Builder<T> {
    pub(super) fn new() -> Self {
        Self {
            entries: Vec::new(),
            supplied: Supplied::default(),
            hooks: Hooks::default(),
            target: PhantomData,
        }
    }

    /// Reads and checks one kind of client's own settings, and those that every client has. Also
    /// gives the warnings.
    pub(super) fn assemble<S>(
        self,
        read: impl FnOnce(&mut Source<'_>) -> Result<S>,
        check: impl FnOnce(&S) -> Result<()>,
    ) -> Result<(S, ClientConfig, Vec<String>)> {
        let mut source = Source::new(&self.entries);
        let mut client: ClientConfig = source.read()?;
        let own = read(&mut source)?;
        let security = SecuritySettings::read(&mut source)?;
        source.screen_the_rest()?;

        client.security = (client.check().and_then(|()| check(&own)))
            .and_then(|()| security.resolve(self.supplied, &mut source))
            .map_err(|error| source.locate(error))?;
        let warnings = source.into_warnings();
        warnings.iter().for_each(|warning| warn!("{warning}"));
        Ok((own, client, warnings))
    }

    /// Sets a key, as the Java client or librdkafka spells it.
    pub fn set(mut self, key: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        self.entries.push(Entry {
            key: key.as_ref().trim().to_owned(),
            value: value.as_ref().to_owned(),
            place: None,
        });
        self
    }

    /// [Sets](Self::set) each of `pairs`.
    pub fn pairs<K: AsRef<str>, V: AsRef<str>>(
        self,
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        let pairs = pairs.into_iter();
        pairs.fold(self, |builder, (key, value)| builder.set(key, value))
    }

    /// Gives the OAUTHBEARER mechanism its tokens.
    ///
    /// `fetch` is called before the first login, whenever four fifths of a token's life have
    /// passed, and after a broker has refused one. It runs apart from the other callbacks, one call
    /// at a time, and may block. After a failure it is called again, with a backoff.
    pub fn token_callback(
        mut self,
        fetch: impl Fn() -> Result<Token, TokenError> + Send + Sync + 'static,
    ) -> Self {
        self.supplied.tokens = Some(TokenSource::new(fetch));
        self
    }
}

/// Shows no value, since any of them may be a secret under a misspelled key.
impl<T> fmt::Debug for Builder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<_> = self.entries.iter().map(Entry::label).collect();
        f.debug_struct("Builder").field("keys", &keys).finish()
    }
}

/// The ways to make a kind of configuration, which has a `warnings` field and a builder's `build`.
macro_rules! constructors {
    ($config:ty) => {
        impl $config {
            /// Starts from the defaults, to add typed settings, pairs and files.
            pub fn builder() -> Builder<Self> {
                Builder::new()
            }

            /// Reads keys and values as the Java client or librdkafka spells them. A later pair overrides
            /// an earlier one.
            ///
            /// # Errors
            ///
            /// As the builder's `build`.
            pub fn from_pairs<K: AsRef<str>, V: AsRef<str>>(
                pairs: impl IntoIterator<Item = (K, V)>,
            ) -> Result<Self> {
                Self::builder().pairs(pairs).build()
            }

            /// Reads a `.properties` file of the Java client or of kcat.
            ///
            /// # Errors
            ///
            /// As the builder's `file` and `build`.
            #[cfg(feature = "files")]
            pub fn from_file(path: impl AsRef<std::path::Path>) -> Result<Self> {
                Self::builder().file(path)?.build()
            }

            /// The keys that were ignored, and the checks that were turned off. Each has been logged.
            pub fn warnings(&self) -> &[String] {
                &self.warnings
            }
        }
    };
}
