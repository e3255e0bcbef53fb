//! `cargo xtask lint`

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use anyhow::{Result, ensure};
use klamm_testkit::tools;
use lexopt::Parser;
use serde::Deserialize;

use crate::prerequisites::{self, C_TOOLCHAIN, CLIPPY, JAVA, MAVEN, PYTHON, RUSTFMT};
use crate::shell::{WITH_SQLITE, cargo, read, step};

pub(crate) fn run(mut args: Parser) -> Result<()> {
    if let Some(arg) = args.next()? {
        return crate::other(arg);
    }
    prerequisites::require(&[JAVA, MAVEN, PYTHON, C_TOOLCHAIN, RUSTFMT, CLIPPY])?;
    step("rustfmt", &mut cargo(&["fmt", "--all", "--check"]))?;
    step(
        "clippy",
        cargo(&["clippy", "--workspace", "--all-targets"]).args([
            WITH_SQLITE,
            "--",
            "-D",
            "warnings",
        ]),
    )?;
    step(
        "rustdoc",
        cargo(&["doc", "--workspace", "--no-deps", "--lib"]).env("RUSTDOCFLAGS", "-D warnings"),
    )?;
    let published = published()?;
    step(
        "Published crates need no C compiler",
        &mut without_c(&published),
    )?;
    each_feature_alone(&published)?;
    crate::fuzz::lint()?;

    // The benchmark's Rust clients are too slow to build for more than this.
    let mut format_bench = cargo(&["fmt", "--check"]);
    format_bench.current_dir(tools::repository().join("bench"));
    step("rustfmt in bench/", &mut format_bench)?;
    eprintln!("==> javac, with every lint");
    for sources in ["testkit/java", "bench/java"] {
        tools::java_classes(&tools::repository().join(sources))?;
    }

    // One set of rules for all of it, wherever it is.
    let rules = "--config=testkit/python/ruff.toml";
    step(
        "ruff format",
        &mut python(&["ruff", "format", "--check", rules])?,
    )?;
    step("ruff check", &mut python(&["ruff", "check", rules])?)?;
    step("mypy", &mut python(&["mypy", "--strict"])?)
}

/// C is compiled by build scripts, which `cargo check` runs too. A cached success cannot hide one,
/// because the `cc` crate has cargo run its script again whenever `CC` changes.
fn without_c(published: &[Package]) -> Command {
    let mut check = cargo(&["check"]);
    for package in published {
        check.args(["--package", &package.name]);
    }
    check.env("CC", "false").env("CXX", "false");
    check
}

/// Cargo merges the features of all that one command builds, so each command has only the crates
/// that declare its feature.
fn each_feature_alone(published: &[Package]) -> Result<()> {
    let features = published.iter().flat_map(|package| package.features.keys());
    let features: BTreeSet<_> = features.filter(|name| *name != "default").collect();
    for feature in features {
        let mut clippy = cargo(&["clippy", "--no-default-features", "--features", feature]);
        for package in published {
            if package.features.contains_key(feature) {
                clippy.args(["--package", &package.name]);
            }
        }
        let title = format!("clippy, with the feature {feature} alone");
        step(&title, clippy.args(["--", "-D", "warnings"]))?;
    }
    let mut test = cargo(&["test", "--package=klamm-std", "--no-default-features"]);
    step("Tests with no feature", test.arg("--test=without_codecs"))
}

#[derive(Deserialize)]
struct Package {
    name: String,
    features: BTreeMap<String, Vec<String>>,
    /// The registries that it may go to: any if absent, none for `publish = false`.
    publish: Option<Vec<String>>,
}

fn published() -> Result<Vec<Package>> {
    #[derive(Deserialize)]
    struct Workspace {
        packages: Vec<Package>,
    }

    let json = read(&mut cargo(&["metadata", "--no-deps", "--format-version=1"]))?;
    let mut packages = serde_json::from_str::<Workspace>(&json)?.packages;
    packages.retain(|package| package.publish != Some(Vec::new()));
    ensure!(!packages.is_empty(), "the workspace publishes no crate");
    Ok(packages)
}

fn python(module_and_args: &[&str]) -> Result<Command> {
    let target = tools::repository().join("target");
    let mut python = tools::python()?;
    python
        .current_dir(tools::repository())
        .env("RUFF_CACHE_DIR", target.join("ruff"))
        .env("MYPY_CACHE_DIR", target.join("mypy"))
        .arg("-m")
        .args(module_and_args)
        .args(["testkit/python", "sim/tests/brokers"]);
    Ok(python)
}
