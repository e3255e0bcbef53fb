//! Configuration, and logins against a scripted broker.

mod files;
mod keys;
mod login;
mod producer;

use klamm_core::ConsumerConfig;
use klamm_core::config::Builder;

const SECRET: &str = "hunter2-hunter2";

fn base() -> Builder<ConsumerConfig> {
    ConsumerConfig::builder().bootstrap_servers("127.0.0.1:9092")
}

/// The text of the error, in which [`SECRET`] may not show.
#[track_caller]
fn refusal(config: Builder<ConsumerConfig>) -> String {
    let error = config.build().unwrap_err();
    assert!(!format!("{error:?}").contains(SECRET), "{error}");
    error.to_string()
}

/// Every setting that is not secret.
#[track_caller]
fn meaning(config: Builder<ConsumerConfig>) -> String {
    format!("{:?}", config.build().unwrap())
}
