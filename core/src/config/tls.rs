//! The settings of TLS: whom to trust, and who we are.

use std::path::Path;

use super::source::Source;
use super::{Builder, files, invalid, pem, value};
use crate::Result;
use crate::tls::TlsConfig;

const NOT_PEM: &str = "is not PEM, and JKS and PKCS#12 stores are not supported; convert it with \
    `keytool -importkeystore -srckeystore STORE -destkeystore store.p12` (for JKS), then \
    `openssl pkcs12 -in store.p12 -nodes -out store.pem`";

/// Checked settings, with every certificate in DER.
#[cfg_attr(not(feature = "tls"), expect(dead_code))]
pub(crate) struct TlsOptions {
    /// `None` when any certificate will do.
    pub(crate) roots: Option<Found<Vec<Vec<u8>>>>,
    pub(crate) checks_name: bool,
    pub(crate) identity: Option<ClientIdentity>,
    pub(crate) tls12: bool,
    pub(crate) tls13: bool,
}

#[cfg_attr(not(feature = "tls"), expect(dead_code))]
pub(crate) struct ClientIdentity {
    pub(crate) chain: Vec<Vec<u8>>,
    pub(crate) key: Found<Vec<u8>>,
    /// Set if the key is encrypted.
    pub(crate) password: Option<String>,
}

/// A value, and the key to blame if it turns out wrong.
pub(crate) struct Found<T> {
    pub(crate) value: T,
    pub(crate) under: &'static str,
}

#[derive(Default)]
pub(super) struct TlsSettings {
    ca_path: String,
    ca_text: String,
    keystore_path: String,
    chain_path: String,
    chain_text: String,
    key_path: String,
    key_text: String,
    key_password: String,
    checks_name: bool,
    checks_chain: bool,
    versions: String,
}

keys! {
    impl<T> Builder<T> => TlsSettings;

    /// A PEM file, or a directory of them, with the CAs to trust in place of the system's. Without
    /// it, a broker with a private CA is refused.
    ssl_ca_location(&Path): "ssl.truststore.location" | "ssl.ca.location" = "",
        |c, v| value::text(v, &mut c.ca_path);

    /// The same as PEM text, for where there are no files.
    ssl_ca_pem(&str): "ssl.truststore.certificates" | "ssl.ca.pem" = "",
        |c, v| value::text(v, &mut c.ca_text);

    /// One PEM file with the client's key and certificate chain. Without them, a listener that
    /// requires a certificate hangs up.
    ssl_keystore_location(&Path): "ssl.keystore.location" = "",
        |c, v| value::text(v, &mut c.keystore_path);

    /// A PEM file with the client's certificate chain alone, its own certificate first.
    ssl_certificate_location(&Path): "ssl.certificate.location" = "",
        |c, v| value::text(v, &mut c.chain_path);

    /// That chain as PEM text.
    ssl_certificate_pem(&str): "ssl.keystore.certificate.chain" | "ssl.certificate.pem" = "",
        |c, v| value::text(v, &mut c.chain_text);

    /// A PEM file with the client's key alone: RSA, P-256, P-384 or Ed25519.
    ssl_key_location(&Path): "ssl.key.location" = "",
        |c, v| value::text(v, &mut c.key_path);

    /// That key as PEM text.
    ssl_key_pem(&str): "ssl.keystore.key" | "ssl.key.pem" = "",
        |c, v| value::text(v, &mut c.key_text);

    /// Opens an encrypted PKCS#8 key, so that the key need not lie on disk in the clear.
    ssl_key_password(&str): "ssl.key.password" = "",
        |c, v| value::text(v, &mut c.key_password);

    /// `https` checks each broker's name against its certificate. With `none` or an empty value,
    /// anyone who has a certificate from a trusted CA can pose as a broker.
    ssl_endpoint_identification_algorithm(&str): "ssl.endpoint.identification.algorithm" = "https",
        |c, v| checks_name(v).map(|v| c.checks_name = v);

    /// With `false`, anyone at all can pose as a broker and read the credentials.
    ssl_certificate_verification(bool): "enable.ssl.certificate.verification" = "true",
        |c, v| value::flag(v).map(|v| c.checks_chain = v);

    /// Leave one out to forbid it. Older versions may be listed, but are never offered.
    ssl_enabled_protocols(&[&str]): "ssl.enabled.protocols" = "TLSv1.2,TLSv1.3",
        |c, v| value::text(v, &mut c.versions);
}

impl TlsSettings {
    pub(super) fn resolve(self, source: &mut Source<'_>) -> Result<TlsConfig> {
        let offers = |name: &str| {
            self.versions.is_empty()
                || value::list(&self.versions).any(|version| version.eq_ignore_ascii_case(name))
        };
        let (tls12, tls13) = (offers("TLSv1.2"), offers("TLSv1.3"));
        if !(tls12 || tls13) {
            return Err(invalid("ssl.enabled.protocols", "needs TLSv1.2 or TLSv1.3"));
        }
        if !self.checks_chain {
            source.warn("certificates are not verified, so anyone can pose as a broker");
        } else if !self.checks_name {
            source.warn(
                "host names are not verified, so any trusted certificate passes as a broker's",
            );
        }
        TlsConfig::new(TlsOptions {
            identity: self.identity()?,
            roots: self.checks_chain.then(|| self.roots()).transpose()?,
            checks_name: self.checks_name,
            tls12,
            tls13,
        })
    }

    fn roots(&self) -> Result<Found<Vec<Vec<u8>>>> {
        let under = "ssl.truststore.location";
        // "probe" is librdkafka's word for the system's roots.
        let path = Some(&*self.ca_path).filter(|path| !["", "probe"].contains(path));
        let file = path.filter(|path| !files::is_directory(Path::new(path)));
        let text = ("ssl.truststore.certificates", &*self.ca_text);
        match first_given(text, &[(under, file.unwrap_or(""))])? {
            Some(pem) => pem.certificates(),
            None => match files::roots(path.map(Path::new)) {
                Ok(value) => Ok(Found { value, under }),
                Err(problem) => Err(invalid(under, problem)),
            },
        }
    }

    fn identity(&self) -> Result<Option<ClientIdentity>> {
        let keystore = ("ssl.keystore.location", &*self.keystore_path);
        let chain = first_given(
            ("ssl.keystore.certificate.chain", &self.chain_text),
            &[("ssl.certificate.location", &self.chain_path), keystore],
        )?;
        let key = first_given(
            ("ssl.keystore.key", &self.key_text),
            &[("ssl.key.location", &self.key_path), keystore],
        )?;
        let (chain, key) = match (chain, key) {
            (None, None) => return Ok(None),
            (Some(chain), Some(key)) => (chain.certificates()?.value, key),
            (Some(chain), None) => return Err(invalid(chain.under, "needs its key as well")),
            (None, Some(key)) => return Err(invalid(key.under, "needs its certificate as well")),
        };

        let (label, value) =
            (key.sections("private key", |l| l.ends_with("PRIVATE KEY")))?.remove(0);
        let is_encrypted = label.starts_with("ENCRYPTED");
        if is_encrypted && self.key_password.is_empty() {
            return Err(invalid(
                "ssl.key.password",
                "is needed: the key is encrypted",
            ));
        }
        let under = key.under;
        Ok(Some(ClientIdentity {
            chain,
            key: Found { value, under },
            password: is_encrypted.then(|| self.key_password.clone()),
        }))
    }
}

impl Found<String> {
    fn certificates(&self) -> Result<Found<Vec<Vec<u8>>>> {
        let sections = self.sections("certificate", |label| label == "CERTIFICATE")?;
        Ok(Found {
            value: sections.into_iter().map(|(_, der)| der).collect(),
            under: self.under,
        })
    }

    /// At least one section.
    fn sections(&self, what: &str, wanted: fn(&str) -> bool) -> Result<Vec<(&str, Vec<u8>)>> {
        match pem::sections(&self.value, wanted) {
            Ok(found) if found.is_empty() => Err(format!("has no {what} in PEM")),
            outcome => outcome,
        }
        .map_err(|problem| invalid(self.under, problem))
    }
}

/// The PEM that is given as `text`, or else in the first of `paths` that is set.
fn first_given(
    (under, text): (&'static str, &str),
    paths: &[(&'static str, &str)],
) -> Result<Option<Found<String>>> {
    if !text.is_empty() {
        let value = text.to_owned();
        return Ok(Some(Found { value, under }));
    }
    let Some(&(under, path)) = paths.iter().find(|(_, path)| !path.is_empty()) else {
        return Ok(None);
    };
    let value = read_pem(path).map_err(|problem| invalid(under, problem))?;
    Ok(Some(Found { value, under }))
}

fn read_pem(path: &str) -> Result<String, String> {
    if path.contains("-----") {
        return Err(
            "takes a path; PEM text goes in ssl.ca.pem, ssl.certificate.pem or ssl.key.pem".into(),
        );
    }
    let stores = [".jks", ".p12", ".pfx", ".pkcs12"];
    let is_store = stores
        .iter()
        .any(|end| path.to_ascii_lowercase().ends_with(end));
    let text =
        files::read(Path::new(path)).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    match text {
        Ok(text) if text.contains("-----BEGIN ") => Ok(text),
        Err(problem) if !is_store => Err(problem),
        _ => Err(format!("{} {NOT_PEM}", value::shown(path))),
    }
}

fn checks_name(algorithm: &str) -> Result<bool, String> {
    match algorithm {
        "" => Ok(false),
        _ => value::one_of(algorithm, &[("https", true), ("none", false)]),
    }
}
