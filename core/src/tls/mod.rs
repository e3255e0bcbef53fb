//! TLS, inside each [`Link`](crate::Link), so that no driver has to know of it.
//!
//! A session draws on the system's clock and randomness through rustls, so its bytes, unlike the
//! engine's frames, do not follow from the seed.

#[cfg(not(feature = "tls"))]
#[path = "absent.rs"]
mod session;
#[cfg(feature = "tls")]
mod session;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

#[cfg(feature = "tls")]
pub use self::session::rustls;
pub(crate) use self::session::{Session, TlsConfig};

/// Why TLS with a broker failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TlsFault {
    /// No trusted CA has signed the broker's certificate.
    #[error(
        "its certificate is not signed by a trusted CA; give the CA's PEM file as ssl.ca.location"
    )]
    UnknownCa,
    /// The broker's certificate is for other names, which are listed.
    #[error(
        "its certificate is not for this host name, but for [{}]; use a name from its \
         subjectAltName", .0.join(", ")
    )]
    WrongName(Vec<String>),
    /// The broker's certificate has expired.
    #[error("its certificate has expired; renew it, or check this machine's clock")]
    Expired,
    /// The broker's certificate is not valid yet.
    #[error("its certificate is not valid yet; check this machine's clock")]
    NotYetValid,
    /// The broker wants a client certificate, and none is configured.
    #[error("it requires a client certificate; set ssl.certificate.location and ssl.key.location")]
    ClientCertificateRequired,
    /// The broker does not accept our certificate.
    #[error(
        "it refused the client certificate, which may be expired or from a CA it does not trust"
    )]
    ClientCertificateRefused,
    /// We spoke plaintext, and the answer was TLS.
    #[error("the port expects TLS; set security.protocol to SSL or SASL_SSL")]
    Expected,
    /// We spoke TLS, and the peer hung up or answered something else.
    #[error(
        "the port does not answer in TLS, so it may be a plaintext one; check security.protocol"
    )]
    NotSpoken,
    /// Anything else.
    #[error("{0}")]
    Other(String),
}

/// How far a handshake got. A broker that objects often just hangs up, which the driver tells
/// the engine and not the link, so the engine reads the cause from this.
#[derive(Clone, Debug, Default)]
pub(crate) struct Progress(Arc<Milestones>);

#[derive(Debug, Default)]
struct Milestones {
    heard: AtomicBool,
    asked_for_certificate: AtomicBool,
    has_certificate: AtomicBool,
}

impl Progress {
    /// The likely reason for a peer to hang up before its first frame.
    pub(crate) fn explain_hang_up(&self) -> Option<TlsFault> {
        if !self.0.heard.load(Ordering::Relaxed) {
            return Some(TlsFault::NotSpoken);
        }
        self.certificate_fault()
    }

    fn certificate_fault(&self) -> Option<TlsFault> {
        let was_asked = self.0.asked_for_certificate.load(Ordering::Relaxed);
        was_asked.then(|| match self.0.has_certificate.load(Ordering::Relaxed) {
            true => TlsFault::ClientCertificateRefused,
            false => TlsFault::ClientCertificateRequired,
        })
    }
}
