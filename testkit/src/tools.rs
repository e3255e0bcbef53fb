//! Fetches and builds what tests run, once, into a cache.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, ffi::OsString};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::DEFAULT_VERSION;

/// The variable that names another cache directory than `target/kafka`.
pub const CACHE_VAR: &str = "KLAMM_CACHE";

const DEPENDENCY_PLUGIN: &str = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0";

const AVRO_VERSION: &str = "1.12.2";

/// Flags for a JVM that starts quickly and stays small, at the cost of peak speed.
pub(crate) const LIGHT_JVM: [&str; 4] = [
    "-Xmx512m",
    "-Xms32m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
];

/// The root of the repository.
pub fn repository() -> &'static Path {
    let testkit = Path::new(env!("CARGO_MANIFEST_DIR"));
    testkit.parent().expect("the testkit is in the workspace")
}

/// Where downloads, compiled helpers and brokers' data are kept.
pub fn cache() -> PathBuf {
    // Tests run in their own package's directory, so a relative path needs a fixed base.
    repository().join(env::var_os(CACHE_VAR).unwrap_or_else(|| "target/kafka".into()))
}

/// The directory with the jars of a Kafka release: the broker, the Java client and the tools.
pub fn kafka_jars(version: &str) -> Result<PathBuf> {
    let is_release = version.starts_with(|c: char| c.is_ascii_digit())
        && version.chars().all(|c| c.is_ascii_digit() || c == '.');
    ensure!(
        is_release,
        "{version:?} is not a Kafka version such as {DEFAULT_VERSION}"
    );
    cached(&format!("kafka-{version}"), |dir| {
        eprintln!("Fetching Kafka {version} from Maven Central");
        run(maven(dir)
            .arg("--file")
            .arg(repository().join("testkit/java/pom.xml"))
            .arg(format!("-Dkafka.version={version}"))
            // Leaves slf4j-simple as the one logger of every version.
            .arg("-DexcludeArtifactIds=slf4j-reload4j,slf4j-log4j12")
            .arg(format!("{DEPENDENCY_PLUGIN}:copy-dependencies")))
    })
}

/// Compiles the Java files in `sources` against the Java client, and gives the classes' directory.
pub fn java_classes(sources: &Path) -> Result<PathBuf> {
    compile(sources, None)
}

fn compile(sources: &Path, library: Option<PathBuf>) -> Result<PathBuf> {
    let mut files = list(sources)?;
    files.retain(|file| file.extension().is_some_and(|ext| ext == "java"));
    let mut jars = list(&kafka_jars(DEFAULT_VERSION)?)?;
    jars.retain(|jar| {
        let name = jar.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("kafka-clients") || name.starts_with("jackson-")
    });
    jars.extend(library);
    cached(&format!("classes-{}", fingerprint(&files)?), |dir| {
        run(Command::new("javac")
            .args(["-Xlint:all", "-Werror", "--release", "25", "-proc:none"])
            .arg("-cp")
            .arg(env::join_paths(&jars)?)
            .arg("-d")
            .arg(dir)
            .args(&files))
    })
}

/// A `java` command with a Kafka release and the classes of `sources` on its class path.
pub fn java(version: &str, sources: &Path) -> Result<Command> {
    let class_path = [java_classes(sources)?, kafka_jars(version)?.join("*")];
    let mut java = Command::new("java");
    java.arg("-cp").arg(env::join_paths(class_path)?).args([
        "-XX:-UsePerfData",
        // Kafka's codecs load native libraries.
        "--enable-native-access=ALL-UNNAMED",
        "-Dorg.slf4j.simpleLogger.showDateTime=true",
        "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
    ]);
    Ok(java)
}

/// A `java` command with a Kafka release and the testkit's own classes.
pub(crate) fn testkit_java(version: &str) -> Result<Command> {
    java(version, &repository().join("testkit/java"))
}

/// What Kafka's serializers and Java's Avro library make of the samples in `Formats.java`, by name.
pub fn java_formats() -> Result<BTreeMap<String, Vec<u8>>> {
    let avro = cached(&format!("avro-{AVRO_VERSION}"), |dir| {
        run(maven(dir)
            .arg(format!("-Dartifact=org.apache.avro:avro:{AVRO_VERSION}"))
            .arg(format!("{DEPENDENCY_PLUGIN}:copy")))
    })?;
    let avro = avro.join(format!("avro-{AVRO_VERSION}.jar"));
    let sources = repository().join("testkit/java/formats");
    let classes = compile(&sources, Some(avro.clone()))?;
    let class_path = env::join_paths([classes, avro, kafka_jars(DEFAULT_VERSION)?.join("*")])?;
    let mut java = Command::new("java");
    let output = java
        .args(LIGHT_JVM)
        .arg("-cp")
        .arg(class_path)
        .arg("Formats")
        .output()?;
    ensure!(output.status.success(), "{output:?}");
    let samples = String::from_utf8(output.stdout)?;
    // The JVM prints its own warnings to standard output.
    let samples = samples
        .lines()
        .filter_map(|line| line.strip_prefix("sample ")?.split_once(' '));
    samples
        .map(|(name, bytes)| Ok((name.to_owned(), BASE64_STANDARD.decode(bytes)?)))
        .collect()
}

/// Maven, told to put what it fetches in `dir`.
fn maven(dir: &Path) -> Command {
    let mut output = OsString::from("-DoutputDirectory=");
    output.push(dir);
    let mut maven = Command::new("mvn");
    maven.args(["--batch-mode", "--quiet"]).arg(output);
    maven
}

/// The interpreter of a virtual environment with confluent-kafka, ruff and mypy.
pub fn python() -> Result<Command> {
    let requirements = [repository().join("testkit/python/requirements.txt")];
    let venv = cached(&format!("venv-{}", fingerprint(&requirements)?), |dir| {
        eprintln!("Installing confluent-kafka, ruff and mypy from PyPI");
        run(Command::new("python3").args(["-m", "venv"]).arg(dir))?;
        run(Command::new(dir.join("bin/python"))
            .args(["-m", "pip", "install", "--quiet", "--requirement"])
            .args(&requirements))
    })?;
    Ok(Command::new(venv.join("bin/python")))
}

/// Fills the directory `name` of the cache unless that was done before, by any process.
fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let dir = cache().join(name);
    let complete = dir.join(".complete");
    if complete.exists() {
        return Ok(dir);
    }
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let guard = File::create(cache().join(format!("{name}.lock")))?;
    guard.lock()?;
    if !complete.exists() {
        // An interrupted attempt may have left half a file.
        fs::remove_dir_all(&dir)?;
        fs::create_dir(&dir)?;
        fill(&dir)?;
        File::create(complete)?;
    }
    Ok(dir)
}

fn list(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(dir)
        .with_context(|| format!("cannot list {}", dir.display()))?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn fingerprint(files: &[PathBuf]) -> Result<String> {
    let mut hasher = DefaultHasher::new();
    for file in files {
        let content = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        content.hash(&mut hasher);
    }
    Ok(format!("{:016x}", hasher.finish()))
}

/// Runs a command to its end, and shows its output only if it fails.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let output = command
        .output()
        .with_context(|| format!("cannot run {program}; `cargo xtask test` says how to get it"))?;
    ensure!(
        output.status.success(),
        "{program} failed ({}):\n{}{}",
        output.status,
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
    Ok(())
}
