//! The flags of every command that connects to a cluster.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use klamm_std::config::Builder;

#[derive(Args)]
pub(crate) struct Connection {
    /// Bootstrap servers, as HOST:PORT,...
    #[arg(short, long, value_name = "BROKERS")]
    brokers: Option<String>,
    /// A .properties file of the Java client or of kcat (repeatable)
    #[arg(short = 'F', long = "config", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A setting, under the Java client's key (repeatable)
    #[arg(short = 'X', long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
}

impl Connection {
    /// The files' settings, overridden by -X, overridden by -b.
    pub(crate) fn config<T>(&self, defaults: Builder<T>) -> Result<Builder<T>> {
        let mut config = self.files.iter().try_fold(defaults, Builder::file)?;
        for setting in &self.settings {
            // The text is not repeated in the error, because it may be a password.
            let (key, value) = setting.split_once('=').context("-X takes KEY=VALUE")?;
            config = config.set(key, value);
        }
        Ok(config.pairs(
            self.brokers
                .iter()
                .map(|brokers| ("bootstrap.servers", brokers)),
        ))
    }
}
