//! The programs that tasks need and cannot fetch.

use std::process::Command;

use anyhow::{Result, ensure};

pub(crate) struct Prerequisite {
    name: &'static str,
    /// A command that succeeds only if it is installed and recent enough.
    probe: &'static [&'static str],
    remedy: &'static str,
}

pub(crate) const JAVA: Prerequisite = Prerequisite {
    name: "a JDK, 25 or later",
    probe: &["javac", "--release", "25", "--version"],
    remedy: "see https://adoptium.net, or brew install openjdk",
};

pub(crate) const MAVEN: Prerequisite = Prerequisite {
    name: "Maven 3.10 or later",
    probe: &[
        "sh",
        "-c",
        "mvn --version | grep -Eq 'Maven (3[.][1-9][0-9]|[4-9])'",
    ],
    remedy: "see https://maven.apache.org/install.html, or brew install maven",
};

pub(crate) const OPENSSL: Prerequisite = Prerequisite {
    name: "the openssl command, to make certificates",
    probe: &["openssl", "version"],
    remedy: "apt install openssl, or brew install openssl",
};

pub(crate) const PYTHON: Prerequisite = Prerequisite {
    name: "Python 3.15 or later, with venv",
    probe: &[
        "python3",
        "-c",
        "import ensurepip, sys, venv; sys.exit(sys.version_info < (3, 15))",
    ],
    remedy: "see https://www.python.org/downloads, or brew install python",
};

pub(crate) const KCAT: Prerequisite = Prerequisite {
    name: "kcat",
    probe: &["kcat", "-V"],
    remedy: "apt install kcat",
};

pub(crate) const RUSTFMT: Prerequisite = Prerequisite {
    name: "rustfmt",
    probe: &["cargo", "fmt", "--version"],
    remedy: "rustup component add rustfmt",
};

pub(crate) const CLIPPY: Prerequisite = Prerequisite {
    name: "clippy",
    probe: &["cargo", "clippy", "--version"],
    remedy: "rustup component add clippy",
};

pub(crate) const CARGO_FUZZ: Prerequisite = Prerequisite {
    name: "cargo-fuzz",
    probe: &["cargo", "fuzz", "--version"],
    remedy: "cargo install cargo-fuzz",
};

pub(crate) const GO: Prerequisite = Prerequisite {
    name: "Go 1.27 or later",
    probe: &["go", "version"],
    remedy: "see https://go.dev/doc/install",
};

pub(crate) const C_TOOLCHAIN: Prerequisite = Prerequisite {
    name: "a C compiler",
    probe: &["cc", "--version"],
    remedy: "apt install build-essential",
};

/// Fails with all that is missing, and how to get each.
pub(crate) fn require(prerequisites: &[Prerequisite]) -> Result<()> {
    let missing: String = prerequisites
        .iter()
        .filter(|prerequisite| !prerequisite.is_met())
        .map(|missing| format!("\n  {}: {}", missing.name, missing.remedy))
        .collect();
    ensure!(missing.is_empty(), "please install{missing}");
    Ok(())
}

impl Prerequisite {
    fn is_met(&self) -> bool {
        let output = Command::new(self.probe[0]).args(&self.probe[1..]).output();
        output.is_ok_and(|output| output.status.success())
    }
}
