//! The one file that knows rustls.

use std::fmt;
use std::io::{BufRead, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
/// The version of rustls that [`Builder::rustls_config`] takes.
pub use rustls;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, Resumption, verify_server_cert_signed_by_trust_anchor};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct,
    InconsistentKeys, RootCertStore, SignatureScheme, version,
};

use super::{Progress, TlsFault};
use crate::config::{Builder, ClientIdentity, TlsOptions, invalid};
use crate::sasl::printable;
use crate::{CloseReason, Result};

impl<T> Builder<T> {
    /// Uses `config` in place of every `ssl.*` key: for another crypto provider, revocation lists
    /// or certificates that rotate. `security.protocol` must still ask for TLS.
    pub fn rustls_config(mut self, config: impl Into<Arc<ClientConfig>>) -> Self {
        self.supplied.tls = Some(TlsConfig(config.into()));
        self
    }
}

/// What all of a client's sessions start from.
#[derive(Clone)]
pub(crate) struct TlsConfig(Arc<ClientConfig>);

impl TlsConfig {
    pub(crate) fn new(options: TlsOptions) -> Result<Self> {
        let provider = provider()?;
        let versions = [
            options.tls13.then_some(&version::TLS13),
            options.tls12.then_some(&version::TLS12),
        ];
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions.into_iter().flatten().collect::<Vec<_>>())
            .map_err(|error| invalid("ssl.enabled.protocols", error.to_string()))?;

        let roots = options.roots.map(|found| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(found.value.into_iter().map(CertificateDer::from));
            if roots.is_empty() {
                return Err(invalid(found.under, "has no certificate that can be read"));
            }
            Ok(roots)
        });
        let builder = match roots.transpose()? {
            Some(roots) if options.checks_name => builder.with_root_certificates(roots),
            roots => {
                let algorithms = provider.signature_verification_algorithms;
                let lenient = Arc::new(Lenient { roots, algorithms });
                builder
                    .dangerous()
                    .with_custom_certificate_verifier(lenient)
            }
        };
        let mut config = match options.identity {
            Some(identity) => {
                let key = SingleCertAndKey::from(certified_key(identity, &provider)?);
                builder.with_client_cert_resolver(Arc::new(key))
            }
            None => builder.with_no_client_auth(),
        };
        // Connections are few and last long, and each should check the certificate of today.
        config.resumption = Resumption::disabled();
        Ok(Self(Arc::new(config)))
    }

    /// A session that accepts only a certificate for `host`.
    pub(crate) fn open(&self, host: &str) -> Result<(Session, Progress), TlsFault> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| TlsFault::Other("no certificate can be for such a host name".into()))?;
        let progress = Progress::default();
        let mut config = ClientConfig::clone(&self.0);
        config.client_auth_cert_resolver = Arc::new(Witness {
            resolver: config.client_auth_cert_resolver,
            progress: progress.clone(),
        });
        let mut connection = ClientConnection::new(Arc::new(config), name)
            .map_err(|error| TlsFault::Other(error.to_string()))?;
        // The engine bounds what is sent, and a frame must never be taken in part.
        connection.set_buffer_limit(None);
        let session = Session {
            connection,
            progress: progress.clone(),
            is_answered: false,
        };
        Ok((session, progress))
    }
}

impl fmt::Debug for TlsConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsConfig").finish_non_exhaustive()
    }
}

/// TLS on one socket.
pub(crate) struct Session {
    connection: ClientConnection,
    progress: Progress,
    /// Under TLS 1.3, only an answer shows that the broker has accepted the handshake.
    is_answered: bool,
}

impl Session {
    /// Takes bytes from the socket, and gives `deliver` the plaintext in them.
    pub(crate) fn decrypt(
        &mut self,
        mut input: &[u8],
        mut deliver: impl FnMut(&[u8]) -> Result<(), CloseReason>,
    ) -> Result<(), CloseReason> {
        while !input.is_empty() {
            let was_heard = self.progress.0.heard.swap(true, Ordering::Relaxed);
            // A server opens with a handshake record or with an alert.
            if !was_heard && !matches!(input[0], 0x15 | 0x16) {
                return Err(CloseReason::Tls(TlsFault::NotSpoken));
            }
            self.connection.read_tls(&mut input)?;
            let state = self.connection.process_new_packets();
            let mut reader = self.connection.reader();
            while let Ok(plaintext @ [_, ..]) = reader.fill_buf() {
                let count = plaintext.len();
                self.is_answered = true;
                deliver(plaintext)?;
                reader.consume(count);
            }
            match state {
                Ok(state) if state.peer_has_closed() => return Err(CloseReason::Eof),
                Ok(_) => {}
                Err(error) => return Err(self.explain(error)),
            }
        }
        Ok(())
    }

    /// What is given before the handshake has ended waits for it.
    pub(crate) fn encrypt(&mut self, plaintext: &[u8]) {
        let queued = self.connection.writer().write_all(plaintext);
        queued.expect("the buffer has no limit");
    }

    /// Bytes for the socket.
    pub(crate) fn take_output(&mut self) -> Option<Bytes> {
        let mut output = Vec::new();
        while self.connection.wants_write() {
            let written = self.connection.write_tls(&mut output);
            written.expect("a vector takes all that it is given");
        }
        (!output.is_empty()).then(|| output.into())
    }

    fn explain(&self, error: rustls::Error) -> CloseReason {
        use AlertDescription as Alert;
        use CertificateError as Bad;

        CloseReason::Tls(match error {
            // Trouble in mid-stream is the network's, and a new connection cures it.
            other if self.is_answered => return CloseReason::Io(format!("TLS: {other}").into()),
            rustls::Error::InvalidCertificate(bad) => match bad {
                // A signature is bad when a trusted CA only shares its name with the real one.
                Bad::UnknownIssuer | Bad::BadSignature => TlsFault::UnknownCa,
                Bad::Expired | Bad::ExpiredContext { .. } => TlsFault::Expired,
                Bad::NotValidYet | Bad::NotValidYetContext { .. } => TlsFault::NotYetValid,
                Bad::NotValidForName => TlsFault::WrongName(Vec::new()),
                Bad::NotValidForNameContext { presented, .. } => {
                    TlsFault::WrongName(presented.iter().map(|name| bare(name)).collect())
                }
                other => TlsFault::Other(format!(
                    "its certificate cannot be used ({other}); it must be X.509 v3, have a \
                     subjectAltName and not be a CA's own"
                )),
            },
            // Java says these as it shuts down.
            rustls::Error::AlertReceived(Alert::UserCanceled | Alert::InternalError) => {
                return CloseReason::Eof;
            }
            rustls::Error::AlertReceived(alert) => {
                let fault = self.progress.certificate_fault();
                fault.unwrap_or_else(|| {
                    TlsFault::Other(format!(
                        "it ended the handshake with {alert:?}; it may share no version or cipher \
                         suite with us"
                    ))
                })
            }
            other => TlsFault::Other(other.to_string()),
        })
    }
}

/// rustls lists a certificate's names as `DnsName("a")` and `IpAddress(b)`.
fn bare(name: &str) -> String {
    let inner = name.split_once('(').map_or(name, |(_, inner)| inner);
    printable(inner.trim_matches(['"', ')']))
}

/// The process's default provider if the application has installed one, or else Graviola.
fn provider() -> Result<Arc<CryptoProvider>> {
    let installed = CryptoProvider::get_default().cloned();
    installed
        .or_else(|| graviola().map(Arc::new))
        .ok_or_else(|| {
            invalid(
                "security.protocol",
                "the built-in TLS needs x86-64 with AES, AVX2, BMI1 and ADX, or aarch64 with AES, \
             PMULL and SHA-2; install another rustls CryptoProvider as the process's default",
            )
        })
}

/// Graviola panics on a CPU that lacks any of these.
#[cfg(target_arch = "x86_64")]
fn graviola() -> Option<CryptoProvider> {
    use std::arch::is_x86_feature_detected as has;
    let has_crypto = has!("aes") && has!("pclmulqdq");
    let has_arithmetic = has!("bmi1") && has!("adx") && has!("avx") && has!("avx2");
    (has_crypto && has_arithmetic).then(rustls_graviola::default_provider)
}

#[cfg(target_arch = "aarch64")]
fn graviola() -> Option<CryptoProvider> {
    use std::arch::is_aarch64_feature_detected as has;
    let is_supported = has!("neon") && has!("aes") && has!("pmull") && has!("sha2");
    is_supported.then(rustls_graviola::default_provider)
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn graviola() -> Option<CryptoProvider> {
    None
}

fn certified_key(identity: ClientIdentity, provider: &CryptoProvider) -> Result<CertifiedKey> {
    let (mut der, under) = (identity.key.value, identity.key.under);
    if let Some(password) = identity.password {
        let advice = "is encrypted in a way that is not supported; convert it with \
            `openssl pkcs8 -topk8 -v2 aes256 -in OLD -out NEW`";
        let encrypted = pkcs8::EncryptedPrivateKeyInfoRef::try_from(&der[..]);
        let opened = encrypted
            .map_err(|_| invalid(under, advice))?
            .decrypt(password);
        let wrong = "does not open the key, or the key is not encrypted with AES and SHA-2";
        let opened = opened.map_err(|_| invalid("ssl.key.password", wrong))?;
        der = opened.as_bytes().to_vec();
    }
    let key = PrivateKeyDer::try_from(der).ok();
    let key = key.and_then(|key| provider.key_provider.load_private_key(key).ok());
    let unusable = "is not an RSA key of 2048 bits or more, or a P-256, P-384 or Ed25519 key";
    let key = key.ok_or_else(|| invalid(under, unusable))?;

    let chain = identity.chain.into_iter().map(CertificateDer::from);
    let certified = CertifiedKey::new(chain.collect(), key);
    // Any other objection is for the broker to make: it takes v1 certificates, for one.
    if certified.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err(invalid(under, "is not the key of the client's certificate"));
    }
    Ok(certified)
}

/// Notes that the broker asked for a certificate.
#[derive(Debug)]
struct Witness {
    resolver: Arc<dyn ResolvesClientCert>,
    progress: Progress,
}

impl ResolvesClientCert for Witness {
    fn resolve(&self, issuers: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let key = self.resolver.resolve(issuers, schemes);
        let milestones = &self.progress.0;
        milestones
            .has_certificate
            .store(key.is_some(), Ordering::Relaxed);
        milestones
            .asked_for_certificate
            .store(true, Ordering::Relaxed);
        key
    }

    fn only_raw_public_keys(&self) -> bool {
        self.resolver.only_raw_public_keys()
    }

    fn has_certs(&self) -> bool {
        self.resolver.has_certs()
    }
}

/// Leaves the name unchecked and, without `roots`, the chain too. Only an explicit setting gets it.
#[derive(Debug)]
struct Lenient {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Lenient {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
