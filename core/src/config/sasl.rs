//! The settings of a SASL login.

use super::foreign::NO_KERBEROS;
use super::jaas::{self, Jaas};
use super::value::{self, Choice};
use super::{Builder, invalid};
use crate::Result;
use crate::sasl::{Account, Credentials, Extensions, Hash, Secret, TokenSource};

/// How a client proves who it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SaslMechanism {
    /// Sends the password as it is, so it belongs inside TLS.
    Plain,
    /// Proves the password without sending it, and makes the broker prove that it knows it too.
    ScramSha256,
    /// As [`Self::ScramSha256`], with a longer hash.
    ScramSha512,
    /// Sends a token from the [token callback](Builder::token_callback).
    OAuthBearer,
}

impl Choice for SaslMechanism {
    const NAMES: &[(&str, Self)] = &[
        ("PLAIN", Self::Plain),
        ("SCRAM-SHA-256", Self::ScramSha256),
        ("SCRAM-SHA-512", Self::ScramSha512),
        ("OAUTHBEARER", Self::OAuthBearer),
    ];
}

/// These stay text until SASL is known to be in use: files carry them along unused.
#[derive(Default)]
pub(super) struct SaslSettings {
    mechanism: String,
    username: String,
    password: String,
    jaas: String,
    extensions: String,
}

keys! {
    impl<T> Builder<T> => SaslSettings;

    /// `PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512` or `OAUTHBEARER`. It is never guessed, so a
    /// password meant for SCRAM is never sent as it is.
    sasl_mechanism(SaslMechanism): "sasl.mechanism" | "sasl.mechanisms" = "",
        |c, v| value::text(v, &mut c.mechanism);

    /// Who logs in with PLAIN or SCRAM. It overrides the one in `sasl.jaas.config`.
    sasl_username(&str): "sasl.username" = "",
        |c, v| value::text(v, &mut c.username);

    /// That user's password. It overrides the one in `sasl.jaas.config`.
    sasl_password(&str): "sasl.password" = "",
        |c, v| value::text(v, &mut c.password);

    /// Java's way to give `username`, `password` and `extension_NAME`, so that its files need no
    /// rewriting.
    sasl_jaas_config(&str): "sasl.jaas.config" = "",
        |c, v| value::text(v, &mut c.jaas);

    /// `name=value,...` to send with every token. Confluent Cloud refuses a token that comes without
    /// `logicalCluster` and `identityPoolId`.
    sasl_oauthbearer_extensions(&[&str]): "sasl.oauthbearer.extensions" = "",
        |c, v| value::text(v, &mut c.extensions);
}

impl SaslSettings {
    pub(super) fn resolve(self, tokens: Option<TokenSource>) -> Result<Credentials> {
        let jaas = value::optional(&self.jaas, jaas::parse);
        let jaas = jaas.map_err(|problem| invalid("sasl.jaas.config", problem))?;
        let jaas = jaas.unwrap_or_default();
        if jaas.module.ends_with("Krb5LoginModule") {
            return Err(invalid("sasl.jaas.config", NO_KERBEROS));
        }
        let mechanism = mechanism(&self.mechanism);
        Ok(
            match mechanism.map_err(|problem| invalid("sasl.mechanism", problem))? {
                SaslMechanism::Plain => Credentials::Plain(self.account(&jaas)?),
                SaslMechanism::ScramSha256 => {
                    Credentials::Scram(Hash::Sha256, self.account(&jaas)?)
                }
                SaslMechanism::ScramSha512 => {
                    Credentials::Scram(Hash::Sha512, self.account(&jaas)?)
                }
                SaslMechanism::OAuthBearer => {
                    let advice = "OAUTHBEARER needs a token_callback on the builder, since Klamm \
                        calls no token endpoint and loads no handler class";
                    let tokens = tokens.ok_or_else(|| invalid("sasl.mechanism", advice))?;
                    Credentials::Bearer(tokens, self.extensions(&jaas)?)
                }
            },
        )
    }

    fn account(&self, jaas: &Jaas) -> Result<Account> {
        let is_delegated = |flag: &String| flag.eq_ignore_ascii_case("true");
        if jaas.options.get("tokenauth").is_some_and(is_delegated) {
            let advice = "delegation tokens are not supported; log in as a SCRAM user";
            return Err(invalid("sasl.jaas.config", advice));
        }
        let part = |own: &str, option: &str| {
            let text = jaas.options.get(option).filter(|_| own.is_empty());
            let key = format!("sasl.{option}");
            match text.map_or(own, String::as_str) {
                "" => Err(invalid(&key, "is required, here or in sasl.jaas.config")),
                text if text.contains('\0') => Err(invalid(&key, "has a NUL character")),
                text => Ok(text.to_owned()),
            }
        };
        Ok(Account {
            username: Secret::new(part(&self.username, "username")?),
            password: Secret::new(part(&self.password, "password")?),
        })
    }

    fn extensions(&self, jaas: &Jaas) -> Result<Extensions> {
        let mut extensions = Extensions::default();
        for (option, value) in &jaas.options {
            if let Some(name) = option.strip_prefix("extension_") {
                let added = extensions.insert(name, value);
                added.map_err(|problem| invalid("sasl.jaas.config", problem))?;
            }
        }
        for pair in value::list(&self.extensions) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let added = extensions.insert(name.trim(), value.trim());
            added.map_err(|problem| invalid("sasl.oauthbearer.extensions", problem))?;
        }
        Ok(extensions)
    }
}

fn mechanism(name: &str) -> Result<SaslMechanism, String> {
    let choices = || value::names(SaslMechanism::NAMES);
    match &*name.to_ascii_uppercase() {
        "" => Err(format!("is required with SASL: one of {}", choices())),
        "GSSAPI" => Err(NO_KERBEROS.into()),
        "AWS_MSK_IAM" => Err(
            "AWS_MSK_IAM is not supported; use OAUTHBEARER on the same port, with a \
             token_callback that signs an IAM token"
                .into(),
        ),
        // The value is not quoted, as it may have been meant for a neighbouring key.
        _ => value::choice(name).map_err(|_| format!("is not one of {}", choices())),
    }
}
