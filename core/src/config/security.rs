//! `security.protocol`, which decides whether the TLS and SASL settings count.

use super::builder::Supplied;
use super::sasl::SaslSettings;
use super::source::Source;
use super::tls::TlsSettings;
use super::value::{self, Choice};
use super::{Builder, invalid};
use crate::Result;
use crate::sasl::Credentials;
use crate::tls::TlsConfig;

/// The starts of the keys that carry credentials or trust.
const SASL_KEYS: &[&str] = &["sasl."];
const TLS_KEYS: &[&str] = &["ssl.ca.", "ssl.certificate.", "ssl.key", "ssl.truststore."];

/// How connections are secured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SecurityProtocol {
    /// Not at all.
    Plaintext,
    /// With TLS, and perhaps a client certificate.
    Ssl,
    /// With a SASL login, and no encryption.
    SaslPlaintext,
    /// With a SASL login inside TLS.
    SaslSsl,
}

impl Choice for SecurityProtocol {
    const NAMES: &[(&str, Self)] = &[
        ("PLAINTEXT", Self::Plaintext),
        ("SSL", Self::Ssl),
        ("SASL_PLAINTEXT", Self::SaslPlaintext),
        ("SASL_SSL", Self::SaslSsl),
    ];
}

/// What each connection is secured with.
#[derive(Clone, Debug, Default)]
pub(crate) struct Security {
    pub(crate) tls: Option<TlsConfig>,
    pub(crate) sasl: Option<Credentials>,
}

#[derive(Default)]
pub(super) struct ProtocolSetting(Option<SecurityProtocol>);

keys! {
    impl<T> Builder<T> => ProtocolSetting;

    /// `PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`. Unset means `PLAINTEXT`, but is an error
    /// beside any credential, so that forgetting it never opens a plaintext connection.
    security_protocol(SecurityProtocol): "security.protocol" = "",
        |c, v| value::optional(v, value::choice).map(|v| c.0 = v);
}

pub(super) struct SecuritySettings {
    protocol: ProtocolSetting,
    tls: TlsSettings,
    sasl: SaslSettings,
}

impl SecuritySettings {
    pub(super) fn read(source: &mut Source<'_>) -> Result<Self> {
        Ok(Self {
            protocol: source.read()?,
            tls: source.read()?,
            sasl: source.read()?,
        })
    }

    /// Reads the files that the settings name, and checks that they fit together.
    pub(super) fn resolve(self, supplied: Supplied, source: &mut Source<'_>) -> Result<Security> {
        use SecurityProtocol::{SaslPlaintext, SaslSsl, Ssl};

        let for_tls = supplied.tls.as_ref().map(|_| "rustls_config");
        let for_tls = for_tls.or(source.find_set(TLS_KEYS));
        let for_sasl = supplied.tokens.as_ref().map(|_| "token_callback");
        let for_sasl = for_sasl.or(source.find_set(SASL_KEYS));
        let Some(protocol) = self.protocol.0 else {
            return match for_sasl.or(for_tls).or(secure_listener(source)) {
                Some(setting) => Err(invalid(
                    "security.protocol",
                    format!(
                        "is not set, so {setting} would go unused on a plaintext connection; set \
                         it to SASL_SSL, SSL or SASL_PLAINTEXT"
                    ),
                )),
                None => Ok(Security::default()),
            };
        };

        let mut security = Security::default();
        if matches!(protocol, SaslPlaintext | SaslSsl) {
            security.sasl = Some(self.sasl.resolve(supplied.tokens)?);
        } else if let Some(setting) = for_sasl {
            source.warn(format!(
                "{setting} is ignored: security.protocol has no SASL"
            ));
        }
        if !matches!(protocol, Ssl | SaslSsl) {
            if let Some(setting) = for_tls {
                source.warn(format!(
                    "{setting} is ignored: security.protocol has no SSL"
                ));
            }
        } else if let Some(tls) = supplied.tls {
            if let Some(setting) = source.find_set(&["ssl.", "enable.ssl."]) {
                source.warn(format!(
                    "{setting} is ignored: rustls_config takes its place"
                ));
            }
            security.tls = Some(tls);
        } else {
            security.tls = Some(self.tls.resolve(source)?);
        }
        Ok(security)
    }
}

/// An address such as `SASL_SSL://host:9093` names a listener, and sets no protocol.
fn secure_listener(source: &Source<'_>) -> Option<&'static str> {
    let servers = source.value("bootstrap.servers")?.to_ascii_uppercase();
    let mut schemes = ["SASL_SSL://", "SASL_PLAINTEXT://", "SSL://"].into_iter();
    schemes.find(|scheme| servers.contains(scheme))
}
