//! OAUTHBEARER (RFC 7628): keeping a valid token at hand, whether or not a connection needs one.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use tracing::{debug, warn};

use super::{AuthFault, Errand, Secret, printable};
use crate::Time;
use crate::backoff::{Backoff, BackoffConfig};

/// Spares the identity provider. The longest wait is within a connection's usual time to set up.
const BETWEEN_CALLS: BackoffConfig = BackoffConfig {
    first: Duration::from_millis(100),
    longest: Duration::from_secs(5),
};

/// Why a token callback failed. Its text goes into logs and errors, so keep secrets out of it.
pub type TokenError = Box<dyn std::error::Error + Send + Sync>;

/// A bearer token, as the [token callback](crate::config::Builder::token_callback) returns it.
#[derive(Clone, Debug)]
pub struct Token {
    value: Secret,
    lifetime: Duration,
    extensions: Vec<(String, Secret)>,
}

impl Token {
    /// A token that is valid for `lifetime` from now, which OAuth calls `expires_in`.
    pub fn new(value: impl Into<String>, lifetime: Duration) -> Self {
        Self {
            value: Secret::new(value.into()),
            lifetime,
            extensions: Vec::new(),
        }
    }

    /// Adds a SASL extension (KIP-342), which overrides a configured one of that name.
    #[must_use]
    pub fn with_extension(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.extensions
            .push((name.into(), Secret::new(value.into())));
        self
    }
}

/// The application's callback.
#[derive(Clone)]
pub(crate) struct TokenSource(Arc<dyn Fn() -> Result<Token, TokenError> + Send + Sync>);

impl TokenSource {
    pub(crate) fn new(
        fetch: impl Fn() -> Result<Token, TokenError> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(fetch))
    }

    /// Always returns, or no token would ever be asked for again.
    pub(super) fn fetch(&self) -> Result<Token, String> {
        match catch_unwind(AssertUnwindSafe(&*self.0)) {
            Ok(outcome) => outcome.map_err(|error| printable(&error.to_string())),
            Err(_) => Err("it panicked".into()),
        }
    }
}

impl fmt::Debug for TokenSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokenSource").finish_non_exhaustive()
    }
}

/// Names and values that cannot break out of their place in the message.
#[derive(Clone, Debug, Default)]
pub(crate) struct Extensions(BTreeMap<String, Secret>);

impl Extensions {
    pub(crate) fn insert(&mut self, name: &str, value: &str) -> Result<(), String> {
        if name.is_empty() || name == "auth" || !name.chars().all(|c| c.is_ascii_alphabetic()) {
            return Err("an extension's name must be letters only, and not \"auth\"".into());
        }
        let is_allowed = |c: char| c.is_ascii_graphic() || " \t\r\n".contains(c);
        if value.is_empty() || !value.chars().all(is_allowed) {
            return Err("an extension needs a value, in printable ASCII".into());
        }
        self.0
            .insert(name.to_owned(), Secret::new(value.to_owned()));
        Ok(())
    }
}

pub(crate) struct Tokens {
    source: TokenSource,
    extensions: Extensions,
    current: Option<Current>,
    /// `None` while the callback runs.
    fetch_at: Option<Time>,
    failures: Backoff,
    /// Apart from `failures`, since a callback may go on giving tokens that are refused.
    refusals: Backoff,
}

struct Current {
    token: Secret,
    extensions: Extensions,
    expires_at: Time,
}

impl Tokens {
    pub(super) fn new(source: TokenSource, extensions: Extensions, jitter: u64) -> Self {
        Self {
            source,
            extensions,
            current: None,
            fetch_at: Some(Time::ZERO),
            failures: Backoff::new(BETWEEN_CALLS, jitter),
            refusals: Backoff::new(BETWEEN_CALLS, !jitter),
        }
    }

    /// The client's first message and the token in it, if there is a valid one.
    pub(super) fn present(&self, now: Time) -> Option<(String, Secret)> {
        let current = self.valid(now)?;
        let mut message = format!("n,,\x01auth=Bearer {}\x01", current.token.expose());
        for (name, value) in &current.extensions.0 {
            message += &format!("{name}={}\x01", value.expose());
        }
        Some((message + "\x01", current.token.clone()))
    }

    /// A token that has been refused may have been revoked, so its life is not waited out.
    pub(super) fn discard(&mut self, now: Time, token: &Secret) {
        if self
            .current
            .take_if(|current| current.token == *token)
            .is_some()
        {
            self.refusals.fail(now);
            self.fetch_at = self.fetch_at.map(|_| self.refusals.until());
        }
    }

    pub(super) fn fetch_at(&self) -> Option<Time> {
        self.fetch_at
    }

    pub(super) fn take_errand(&mut self, now: Time) -> Option<Errand> {
        self.fetch_at.take_if(|at| now >= *at)?;
        // A token that has lasted until its renewal ends a run of refusals.
        if self.current.is_some() {
            self.refusals.reset();
        }
        Some(Errand::FetchToken(self.source.clone()))
    }

    /// Fails only if that leaves no valid token.
    pub(super) fn receive(
        &mut self,
        now: Time,
        token: Result<Token, String>,
    ) -> Result<(), AuthFault> {
        match token.and_then(|token| self.check(now, token)) {
            Ok(current) => {
                let lifetime = current.expires_at - now;
                debug!(?lifetime, "the token callback gave a token");
                self.fetch_at = Some(now + (lifetime / 5 * 4).max(BETWEEN_CALLS.first));
                self.current = Some(current);
                self.failures.reset();
                Ok(())
            }
            Err(problem) => {
                warn!(%problem, "the token callback failed; retrying");
                self.failures.fail(now);
                self.fetch_at = Some(self.failures.until());
                let valid = self.valid(now);
                valid.map(drop).ok_or(AuthFault::TokenCallback(problem))
            }
        }
    }

    fn valid(&self, now: Time) -> Option<&Current> {
        self.current
            .as_ref()
            .filter(|current| now < current.expires_at)
    }

    fn check(&self, now: Time, token: Token) -> Result<Current, String> {
        // A token that was read from a file or a command ends in a line break.
        let value = token.value.expose().trim();
        if value.is_empty() || !value.chars().all(|c| c.is_ascii_graphic()) {
            return Err("its token is empty, or has a space or a character beyond ASCII".into());
        }
        if token.lifetime.is_zero() {
            return Err("its token has already expired".into());
        }
        let mut extensions = self.extensions.clone();
        for (name, value) in &token.extensions {
            extensions.insert(name, value.expose())?;
        }
        Ok(Current {
            token: Secret::new(value.to_owned()),
            extensions,
            expires_at: now + token.lifetime,
        })
    }
}
