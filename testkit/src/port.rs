//! Loopback ports that stay ours while nothing listens on them.

use std::env;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the ports that the OS hands to outgoing connections, one of which could otherwise take
/// the port of a stopped broker.
const RANGE: Range<u16> = 20_000..32_000;

/// A loopback port that no other test gets until this is dropped. Nothing listens on it, so it
/// also serves as the address of a dead broker.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _claim: File,
}

impl Port {
    /// Reserves any free port.
    #[track_caller]
    pub fn reserve() -> Self {
        crate::support::must(Self::any())
    }

    /// `127.0.0.1` and this port.
    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }

    pub(crate) fn any() -> Result<Self> {
        let attempt = || Self::exactly(fastrand::u16(RANGE));
        (0..100).fold(attempt(), |port, _| port.or_else(|_| attempt()))
    }

    pub(crate) fn exactly(number: u16) -> Result<Self> {
        let user = rustix::process::getuid().as_raw();
        let claims = env::temp_dir().join(format!("klamm-ports-{user}"));
        fs::create_dir_all(&claims)?;
        let claim = File::create(claims.join(number.to_string()))?;
        let in_use = || format!("port {number} is not free");
        claim.try_lock().with_context(in_use)?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, number)).with_context(in_use)?;
        Ok(Self {
            number,
            _claim: claim,
        })
    }
}
