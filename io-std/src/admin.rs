//! The blocking admin client.

use std::ops::Deref;

use klamm_core::AdminClient;

use crate::{AdminConfig, AdminHandle, Result, Wait, driver};

/// Manages topics and groups. Its calls are on [`AdminHandle`], to which this derefs, and which can
/// be cloned for other threads.
///
/// Dropping it never blocks: it closes in the background, once its calls have ended.
#[derive(Debug)]
pub struct Admin(AdminClient);

impl Admin {
    /// Creates an admin client, which connects at its first call.
    ///
    /// # Errors
    ///
    /// When the system gives no thread or no randomness.
    pub fn new(config: AdminConfig) -> Result<Self> {
        let (client, engine) = AdminClient::new(config, driver::seed()?);
        driver::start(engine)?;
        Ok(Self(client))
    }

    /// Gives the calls under way ten seconds to end, and closes the connections.
    ///
    /// # Errors
    ///
    /// As [`AdminClient::close`].
    pub fn close(mut self) -> Result<()> {
        self.0.close().wait()
    }
}

impl Deref for Admin {
    type Target = AdminHandle;

    fn deref(&self) -> &AdminHandle {
        &self.0
    }
}
