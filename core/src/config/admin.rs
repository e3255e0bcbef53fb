//! The settings of an admin client.

use super::{Builder, ClientConfig};
use crate::Result;

/// An admin client's checked settings: how to connect and log in. A consumer's and a producer's keys
/// are accepted, so one file can serve all three.
///
/// ```
/// # use klamm_core::AdminConfig;
/// let config = AdminConfig::from_pairs([("bootstrap.servers", "localhost:9092")])?;
/// # Ok::<(), klamm_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct AdminConfig {
    pub(crate) client: ClientConfig,
    warnings: Vec<String>,
}

constructors!(AdminConfig);

impl Builder<AdminConfig> {
    /// Checks the settings, and reads the certificates that they name.
    ///
    /// # Errors
    ///
    /// [`Error::Config`](crate::Error::Config) names a key that is missing, wrong or misspelled.
    pub fn build(self) -> Result<AdminConfig> {
        let ((), client, warnings) = self.assemble(|_| Ok(()), |()| Ok(()))?;
        Ok(AdminConfig { client, warnings })
    }
}
