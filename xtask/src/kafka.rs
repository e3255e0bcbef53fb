//! `cargo xtask kafka`

use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use klamm_testkit::{Broker, DEFAULT_VERSION};
use lexopt::{Arg, Parser, ValueExt};

use crate::prerequisites::{self, JAVA, MAVEN};
use crate::shell::Interrupt;

pub(crate) fn run(mut args: Parser) -> Result<()> {
    let mut version = DEFAULT_VERSION.to_owned();
    let mut port = 9092;
    while let Some(arg) = args.next()? {
        match arg {
            Arg::Long("version") => version = args.value()?.string()?,
            Arg::Long("port") => port = args.value()?.parse()?,
            _ => return crate::other(arg),
        }
    }
    prerequisites::require(&[JAVA, MAVEN])?;

    let interrupt = Interrupt::catch()?;
    let mut broker = Broker::builder().version(&version).port(port).try_start()?;
    println!("Kafka {version} is listening on {}", broker.bootstrap());
    serve(&mut broker, &interrupt)
}

/// Keeps a broker running until Ctrl-C.
pub(crate) fn serve(broker: &mut Broker, interrupt: &Interrupt) -> Result<()> {
    let node = broker.node();
    println!("It logs to {}. Ctrl-C stops it.", node.log_file().display());
    while !interrupt.happened() {
        if !node.is_running() {
            node.keep_logs();
            bail!("Kafka exited");
        }
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}
