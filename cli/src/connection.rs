//! The flags of every command that connects to a cluster.

use anyhow::{Context, Result};
use clap::Args;

#[derive(Args)]
pub(crate) struct Connection {
    /// Bootstrap servers, as HOST:PORT,...
    #[arg(short, long, value_name = "BROKERS")]
    brokers: Option<String>,
    /// A setting, under the Java client's key (repeatable)
    #[arg(short = 'X', long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
}

impl Connection {
    /// The settings, of which later ones override earlier ones.
    pub(crate) fn pairs(&self) -> Result<Vec<(&str, &str)>> {
        // The text is not repeated in the error, because it may be a password.
        let settings = self
            .settings
            .iter()
            .map(|s| s.split_once('=').context("-X takes KEY=VALUE"));
        let brokers = self
            .brokers
            .iter()
            .map(|brokers| Ok(("bootstrap.servers", brokers.as_str())));
        settings.chain(brokers).collect()
    }
}
