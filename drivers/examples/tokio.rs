//! Consumes on Tokio: `cargo run --example tokio -- BROKERS GROUP TOPIC COUNT`

mod app;

use std::time::Instant;

use anyhow::Result;
use klamm_drivers::on_tokio::drive;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let origin = Instant::now();
    let (engine, application) = app::from_args(origin)?;
    tokio::spawn(drive(engine, origin));
    application.await
}
