//! What stands in for rustls without the `tls` feature: types that have no values.

use bytes::Bytes;

use super::{Progress, TlsFault};
use crate::config::{TlsOptions, invalid};
use crate::{CloseReason, Result};

#[derive(Clone, Debug)]
pub(crate) enum TlsConfig {}

pub(crate) enum Session {}

impl TlsConfig {
    pub(crate) fn new(_: TlsOptions) -> Result<Self> {
        Err(invalid(
            "security.protocol",
            "needs the `tls` feature, which this build lacks",
        ))
    }

    pub(crate) fn open(&self, _: &str) -> Result<(Session, Progress), TlsFault> {
        match *self {}
    }
}

impl Session {
    pub(crate) fn decrypt(
        &mut self,
        _: &[u8],
        _: impl FnMut(&[u8]) -> Result<(), CloseReason>,
    ) -> Result<(), CloseReason> {
        match *self {}
    }

    pub(crate) fn encrypt(&mut self, _: &[u8]) {
        match *self {}
    }

    pub(crate) fn take_output(&mut self) -> Option<Bytes> {
        match *self {}
    }
}
