//! Logging in: the SASL mechanisms, as messages in and messages out.
//!
//! A client has one [`Login`], and each connection runs a [`Dialogue`] against it. What is slow
//! (stretching a password, fetching a token) leaves as an [`Errand`], to be run without the
//! engine's lock. Its result serves every connection.

mod bearer;
mod scram;

use std::fmt;
use std::sync::Arc;

use self::bearer::Tokens;
pub(crate) use self::bearer::{Extensions, TokenSource};
pub use self::bearer::{Token, TokenError};
pub(crate) use self::scram::Hash;
use self::scram::{Challenge, Salt, Scram};
use crate::Time;

/// Why a login failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AuthFault {
    /// The broker refused the credentials, in these words.
    #[error("it refused the credentials: {0}")]
    Refused(String),
    /// The listener has only these other mechanisms.
    #[error("it does not offer this sasl.mechanism, only [{}]", .0.join(", "))]
    WrongMechanism(Vec<String>),
    /// The listener wants a login with one of these mechanisms, and none is configured.
    #[error(
        "it requires a login with one of [{}]; set security.protocol to SASL_SSL or SASL_PLAINTEXT",
        .0.join(", ")
    )]
    Required(Vec<String>),
    /// A login is configured, and the listener takes none.
    #[error("the port does not use SASL; check it and security.protocol")]
    NotExpected,
    /// The broker broke the mechanism's rules, so it may not be who it claims to be.
    #[error("the broker cannot be trusted: {0}")]
    Untrusted(String),
    /// The token callback gave no usable token.
    #[error("the token callback failed: {0}")]
    TokenCallback(String),
    /// The driver dropped the [errand](crate::Errand) that was to stretch the password.
    #[error("the driver did not stretch the password, perhaps for want of a thread")]
    Interrupted,
}

/// Text that `Debug` does not show.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Secret(Arc<str>);

impl Secret {
    pub(crate) fn new(text: String) -> Self {
        Self(text.into())
    }

    fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

/// Some services put an API key in the user name, so that is hidden too.
#[derive(Clone, Debug)]
pub(crate) struct Account {
    pub(crate) username: Secret,
    pub(crate) password: Secret,
}

/// What the configuration gives to log in with.
#[derive(Clone, Debug)]
pub(crate) enum Credentials {
    Plain(Account),
    Scram(Hash, Account),
    Bearer(TokenSource, Extensions),
}

/// What a client's connections share of logging in.
pub(crate) enum Login {
    Plain(Account),
    Scram(Scram),
    Bearer(Tokens),
}

/// One connection's place in its mechanism.
pub(crate) enum Dialogue {
    Start,
    SentPassword,
    SentNonce(scram::Opening),
    Challenged(Challenge),
    SentProof {
        server_signature: Vec<u8>,
    },
    SentToken(Secret),
    /// The broker has objected to the token, and waits for a nod before it refuses it.
    TokenDoubted(Secret),
    Done,
}

/// Slow work, for a thread that holds no lock.
pub(crate) enum Errand {
    Stretch(Hash, Secret, Salt),
    FetchToken(TokenSource),
}

/// The result of an [`Errand`].
pub(crate) enum Fetched {
    Stretched(Salt, Vec<u8>),
    NotStretched(Salt),
    Token(Result<Token, String>),
}

impl Errand {
    pub(crate) fn run(self) -> Fetched {
        match self {
            Self::Stretch(hash, password, salt) => {
                let stretched = hash.stretch(&password, &salt);
                Fetched::Stretched(salt, stretched)
            }
            Self::FetchToken(source) => Fetched::Token(source.fetch()),
        }
    }

    /// The result if it is never run.
    pub(crate) fn if_dropped(&self) -> Fetched {
        match self {
            Self::Stretch(_, _, salt) => Fetched::NotStretched(salt.clone()),
            Self::FetchToken(_) => Fetched::Token(Err("the driver did not run it".into())),
        }
    }
}

impl Login {
    pub(crate) fn new(credentials: Credentials, seed: [u8; 32], jitter: u64) -> Self {
        match credentials {
            Credentials::Plain(account) => Self::Plain(account),
            Credentials::Scram(hash, account) => Self::Scram(Scram::new(hash, account, seed)),
            Credentials::Bearer(source, extensions) => {
                Self::Bearer(Tokens::new(source, extensions, jitter))
            }
        }
    }

    pub(crate) fn mechanism(&self) -> &'static str {
        match self {
            Self::Plain(_) => "PLAIN",
            Self::Scram(scram) => scram.mechanism(),
            Self::Bearer(_) => "OAUTHBEARER",
        }
    }

    /// The dialogue's next message, or `None` until an errand is back.
    pub(crate) fn speak(&mut self, now: Time, dialogue: &mut Dialogue) -> Option<String> {
        let (message, next) = match (self, &*dialogue) {
            (Self::Plain(Account { username, password }), Dialogue::Start) => {
                let message = format!("\0{}\0{}", username.expose(), password.expose());
                (message, Dialogue::SentPassword)
            }
            (Self::Scram(scram), Dialogue::Start) => {
                let opening = scram.open();
                (opening.message(), Dialogue::SentNonce(opening))
            }
            (Self::Scram(scram), Dialogue::Challenged(challenge)) => {
                let (message, server_signature) = scram.prove(challenge)?;
                (message, Dialogue::SentProof { server_signature })
            }
            (Self::Bearer(tokens), Dialogue::Start) => {
                let (message, token) = tokens.present(now)?;
                (message, Dialogue::SentToken(token))
            }
            (_, Dialogue::TokenDoubted(token)) => {
                ("\x01".into(), Dialogue::SentToken(token.clone()))
            }
            _ => return None,
        };
        *dialogue = next;
        Some(message)
    }

    /// Takes note that the broker refused `dialogue`, and makes its `words` safe to show.
    pub(crate) fn refused(&mut self, now: Time, dialogue: &Dialogue, words: &str) -> AuthFault {
        let sent = match (self, dialogue) {
            (Self::Bearer(tokens), Dialogue::SentToken(token)) => {
                tokens.discard(now, token);
                Some(token)
            }
            (Self::Plain(account), _) => Some(&account.password),
            _ => None,
        };
        // A broker's plugin may echo what it was sent. A secret as short as "password" would be
        // given away by the hole that it left in the usual words.
        let words = match sent.map(Secret::expose).filter(|secret| secret.len() > 8) {
            Some(secret) => words.replace(secret, "<hidden>"),
            None => words.to_owned(),
        };
        AuthFault::Refused(printable(&words))
    }

    pub(crate) fn take_errand(&mut self, now: Time) -> Option<Errand> {
        match self {
            Self::Plain(_) => None,
            Self::Scram(scram) => scram.take_errand(),
            Self::Bearer(tokens) => tokens.take_errand(now),
        }
    }

    /// An error means that the dialogues that wait cannot go on.
    pub(crate) fn finish_errand(&mut self, now: Time, fetched: Fetched) -> Result<(), AuthFault> {
        match (self, fetched) {
            (Self::Scram(scram), Fetched::Stretched(salt, key)) => scram.remember(&salt, key),
            (Self::Scram(scram), Fetched::NotStretched(salt)) => {
                scram.forget(&salt);
                return Err(AuthFault::Interrupted);
            }
            (Self::Bearer(tokens), Fetched::Token(token)) => tokens.receive(now, token)?,
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        match self {
            Self::Bearer(tokens) => tokens.fetch_at(),
            _ => None,
        }
    }
}

impl Dialogue {
    /// Takes the broker's answer to the last message.
    pub(crate) fn hear(&mut self, answer: &[u8]) -> Result<(), AuthFault> {
        *self = match std::mem::replace(self, Self::Start) {
            Self::SentPassword => Self::Done,
            Self::SentNonce(opening) => Self::Challenged(opening.challenge(answer)?),
            Self::SentProof { server_signature } => {
                scram::verify(&server_signature, answer)?;
                Self::Done
            }
            Self::SentToken(_) if answer.is_empty() => Self::Done,
            Self::SentToken(token) => Self::TokenDoubted(token),
            _ => return Err(AuthFault::Untrusted("it spoke out of turn".into())),
        };
        Ok(())
    }
}

/// A peer's words, fit for one line of a log.
pub(crate) fn printable(words: &str) -> String {
    let chars = words.chars().take(500);
    chars
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect()
}
