//! `cargo xtask chaos`

use std::hash::{BuildHasher, RandomState};

use anyhow::{Result, ensure};
use lexopt::{Arg, Parser, ValueExt};

use crate::prerequisites::{self, C_TOOLCHAIN, JAVA, MAVEN};
use crate::shell::{WITH_SQLITE, cargo, step};

const PROTOCOLS: [&str; 3] = ["classic", "consumer", "both"];

pub(crate) fn run(mut args: Parser) -> Result<()> {
    let mut seed = RandomState::new().hash_one(()) % 1_000_000;
    let mut minutes: u32 = 1;
    let mut protocol = "both".to_owned();
    let mut withhold = false;
    while let Some(arg) = args.next()? {
        match arg {
            Arg::Long("seed") => seed = args.value()?.parse()?,
            Arg::Long("minutes") => minutes = args.value()?.parse()?,
            Arg::Long("protocol") => protocol = args.value()?.string()?,
            Arg::Long("withhold") => withhold = true,
            _ => return crate::other(arg),
        }
    }
    ensure!(
        PROTOCOLS.contains(&protocol.as_str()),
        "--protocol takes one of {PROTOCOLS:?}, not {protocol:?}"
    );
    prerequisites::require(&[JAVA, MAVEN, C_TOOLCHAIN])?;

    // As a test of the whole workspace, it shares every build with `cargo xtask test`.
    let mut chaos = cargo(&["test", "--workspace", WITH_SQLITE, "--test", "chaos", "--"]);
    chaos.args(["--run", &seed.to_string(), &minutes.to_string()]);
    chaos.args([protocol, withhold.to_string()]);
    step(&format!("Chaos from seed {seed}"), &mut chaos)
}
