//! Consumes on one thread: `cargo run --example mio -- BROKERS GROUP TOPIC COUNT`

mod app;

use std::time::Instant;

use anyhow::{Context, Result};
use klamm_drivers::on_mio::Driver;

fn main() -> Result<()> {
    let origin = Instant::now();
    let (engine, application) = app::from_args(origin)?;
    let outcome = Driver::new(engine, origin)?.run_until(application)?;
    outcome.context("the client closed before the application had finished")?
}
