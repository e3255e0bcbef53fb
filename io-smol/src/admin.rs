//! The awaited admin client.

use std::ops::Deref;

use klamm_core::AdminClient;

use crate::clock::Clock;
use crate::{AdminConfig, AdminHandle, Driver, Pending, Result, driver};

/// Manages topics and groups. It derefs to an [`AdminHandle`], which has its calls and can be cloned
/// for other tasks.
///
/// Dropping it starts a close, which the driver finishes. Await [`Self::close`] to see it through.
#[derive(Debug)]
pub struct Admin(AdminClient);

impl Admin {
    /// Creates an admin client whose driver has a thread of its own. It connects at its first call.
    ///
    /// # Errors
    ///
    /// When the system gives no thread or no randomness.
    pub fn new(config: AdminConfig) -> Result<Self> {
        let (admin, driver) = Self::with_driver(config)?;
        driver.run_on_own_thread()?;
        Ok(admin)
    }

    /// Creates an admin client, and leaves it to the caller to run its [`Driver`].
    ///
    /// # Errors
    ///
    /// When the system gives no randomness.
    pub fn with_driver(config: AdminConfig) -> Result<(Self, Driver)> {
        let (client, engine) = AdminClient::new(config, driver::seed()?);
        Ok((Self(client), Driver::new(engine, Clock::start())))
    }

    /// Closes as [`AdminClient::close`] describes.
    ///
    /// # Cancel safety
    ///
    /// The close has started, and goes on whether or not it is awaited.
    pub fn close(mut self) -> Pending<()> {
        self.0.close()
    }
}

impl Deref for Admin {
    type Target = AdminHandle;

    fn deref(&self) -> &AdminHandle {
        &self.0
    }
}
