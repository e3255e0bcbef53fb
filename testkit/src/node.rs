//! One Kafka process.

use std::collections::BTreeMap;
use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use crate::port::Port;
use crate::process::{Process, Scratch, tail};
use crate::proxy::Proxy;
use crate::support::{must, poll};
use crate::tools;

/// The Kafka release that tests run against unless told otherwise, and that of the Java client.
pub const DEFAULT_VERSION: &str = "4.4.0";

/// The variable that names the Kafka release under test.
pub const VERSION_VAR: &str = "KLAMM_KAFKA_VERSION";

/// The Kafka release under test.
pub fn kafka_version() -> String {
    env::var(VERSION_VAR).unwrap_or_else(|_| DEFAULT_VERSION.to_owned())
}

const PROPERTIES: &str = include_str!("node.properties");

/// What a node is started with.
#[derive(Debug, Clone)]
pub(crate) struct Options {
    pub(crate) version: String,
    pub(crate) properties: BTreeMap<String, String>,
    pub(crate) proxied: bool,
    pub(crate) port: Option<u16>,
    pub(crate) data: Option<PathBuf>,
    pub(crate) jvm: Vec<String>,
    pub(crate) listeners: Vec<ExtraListener>,
    pub(crate) format_args: Vec<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct ExtraListener {
    pub(crate) name: String,
    pub(crate) protocol: String,
    pub(crate) address: String,
    pub(crate) advertised: String,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            version: kafka_version(),
            properties: BTreeMap::new(),
            proxied: false,
            port: None,
            data: None,
            listeners: Vec::new(),
            format_args: Vec::new(),
            jvm: tools::LIGHT_JVM.map(String::from).into(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Broker,
    Controller,
    Both,
}

/// The controller of a cluster always has this id.
pub(crate) const CONTROLLER_ID: i32 = 0;

/// One Kafka process, which keeps its port and its data across restarts.
#[derive(Debug)]
pub struct Node {
    id: i32,
    options: Options,
    // Declared before the port and the directory, so that it ends before they are given up.
    process: Option<Process>,
    proxy: Option<(Arc<Proxy>, Port)>,
    port: Port,
    _data_claim: Option<File>,
    scratch: Scratch,
}

impl Node {
    /// The node id.
    pub fn id(&self) -> i32 {
        self.id
    }

    /// The `host:port` of its direct listener.
    pub fn address(&self) -> String {
        self.port.address().to_string()
    }

    /// The proxy in front of it. A client that bootstraps from a proxy only ever meets proxies.
    #[track_caller]
    pub fn proxy(&self) -> &Proxy {
        let (proxy, _) = self.proxy.as_ref().expect("build it with `.proxied()`");
        proxy
    }

    /// Shuts it down in order, with SIGTERM.
    #[track_caller]
    pub fn stop(&mut self) {
        must(self.process.take().expect("the node runs").terminate());
    }

    /// Ends it at once, with SIGKILL.
    #[track_caller]
    pub fn kill(&mut self) {
        drop(self.process.take().expect("the node runs"));
    }

    /// Starts it again, after stopping it if it still runs, and waits until it serves.
    #[track_caller]
    pub fn restart(&mut self) {
        if self.process.is_some() {
            self.stop();
        }
        must(self.launch().and_then(|()| self.await_started()));
    }

    /// Suspends it: its connections stay open and nothing is answered.
    #[track_caller]
    pub fn freeze(&mut self) {
        must(self.process.as_mut().expect("the node runs").freeze());
    }

    /// Undoes [`Node::freeze`].
    #[track_caller]
    pub fn thaw(&mut self) {
        must(self.process.as_mut().expect("the node runs").thaw());
    }

    /// Whether the process is alive.
    pub fn is_running(&mut self) -> bool {
        let process = self.process.as_mut();
        process.is_some_and(|process| process.exit_status().is_none())
    }

    /// The file that it logs to.
    pub fn log_file(&self) -> PathBuf {
        self.scratch.path().join("kafka.log")
    }

    /// Leaves its directory, with the log, in place after it is dropped.
    pub fn keep_logs(&mut self) {
        self.scratch.keep();
    }

    pub(crate) fn shared_proxy(&self) -> Option<Arc<Proxy>> {
        self.proxy.as_ref().map(|(proxy, _)| Arc::clone(proxy))
    }

    /// Configures, formats and launches a node, without waiting for it.
    pub(crate) fn create(
        id: i32,
        role: Role,
        cluster_id: &str,
        controller: &Port,
        options: Options,
    ) -> Result<Self> {
        let proxy = if options.proxied {
            let upstream = Port::any()?;
            Some((Arc::new(Proxy::try_start(upstream.address())?), upstream))
        } else {
            None
        };
        let mut node = Self {
            id,
            process: None,
            proxy,
            port: options.port.map_or_else(Port::any, Port::exactly)?,
            _data_claim: options.data.as_deref().map(claim).transpose()?,
            scratch: Scratch::new("kafka")?,
            options,
        };
        fs::write(node.properties_file(), node.properties(role, controller))?;
        if !node.data().join("meta.properties").exists() {
            let mut format = tools::testkit_java(&node.options.version)?;
            format.args(tools::LIGHT_JVM).args([
                "kafka.tools.StorageTool",
                "format",
                "--cluster-id",
                cluster_id,
                "--config",
            ]);
            format.arg(node.properties_file());
            tools::run(format.args(&node.options.format_args))?;
        }
        node.launch()?;
        Ok(node)
    }

    pub(crate) fn await_started(&mut self) -> Result<()> {
        let log = self.log_file();
        let logged_start = || {
            let text = fs::read_to_string(&log).unwrap_or_default();
            text.contains("Kafka Server started")
        };
        // Kept data can be gigabytes, which Kafka reads through after an unclean stop.
        let minutes = if self.options.data.is_some() { 10 } else { 3 };
        let mut check = || (logged_start() || !self.is_running()).then_some(());
        let settled = (0..minutes).find_map(|_| poll(&mut check));
        if settled.is_none() || !self.is_running() {
            bail!("Kafka did not start. Its log ends:\n{}", tail(&log));
        }
        Ok(())
    }

    fn launch(&mut self) -> Result<()> {
        ensure!(self.process.is_none(), "the node already runs");
        let log = self.log_file();
        if log.exists() {
            fs::rename(&log, log.with_extension("previous.log"))?;
        }
        let log = File::create(log)?;
        let mut java = tools::testkit_java(&self.options.version)?;
        java.args(&self.options.jvm)
            .arg("-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info")
            .args(["Tether", "kafka.Kafka"])
            .arg(self.properties_file())
            .stdout(log.try_clone()?)
            .stderr(log);
        self.process = Some(Process::spawn(&mut java).context("cannot start Kafka")?);
        Ok(())
    }

    fn properties_file(&self) -> PathBuf {
        self.scratch.path().join("node.properties")
    }

    fn data(&self) -> PathBuf {
        let own = || self.scratch.path().join("data");
        self.options.data.clone().unwrap_or_else(own)
    }

    fn properties(&self, role: Role, controller: &Port) -> String {
        let mut listeners = Vec::new();
        let mut advertised = Vec::new();
        if role != Role::Controller {
            listeners.push(format!("PLAINTEXT://{}", self.address()));
            advertised.push(format!("PLAINTEXT://{}", self.address()));
        }
        if let Some((proxy, upstream)) = &self.proxy {
            listeners.push(format!("PROXY://{}", upstream.address()));
            advertised.push(format!("PROXY://{}", proxy.address()));
        }
        let mut protocols = "PLAINTEXT:PLAINTEXT,PROXY:PLAINTEXT,CONTROLLER:PLAINTEXT".to_owned();
        for extra in &self.options.listeners {
            listeners.push(format!("{}://{}", extra.name, extra.address));
            advertised.push(format!("{}://{}", extra.name, extra.advertised));
            protocols += &format!(",{}:{}", extra.name, extra.protocol);
        }
        if role != Role::Broker {
            listeners.push(format!("CONTROLLER://{}", controller.address()));
        }
        let roles = match role {
            Role::Broker => "broker",
            Role::Controller => "controller",
            Role::Both => "broker,controller",
        };
        let voters = format!("{CONTROLLER_ID}@{}", controller.address());
        let mut own = vec![
            ("node.id", self.id.to_string()),
            ("process.roles", roles.to_owned()),
            ("listeners", listeners.join(",")),
            ("listener.security.protocol.map", protocols),
            ("controller.quorum.voters", voters),
            ("log.dirs", self.data().display().to_string()),
        ];
        if !advertised.is_empty() {
            own.push(("advertised.listeners", advertised.join(",")));
        }

        // Of two lines with one key, Java takes the later.
        let mut text = PROPERTIES.to_owned();
        let extra = self.options.properties.iter();
        own.extend(extra.map(|(key, value)| (key.as_str(), value.clone())));
        for (key, value) in own {
            text += &format!("{key}={}\n", escape(&value));
        }
        text
    }
}

/// Kafka locks its directory too, but only after its controller has written to the metadata log.
fn claim(data: &Path) -> Result<File> {
    fs::create_dir_all(data)?;
    let directory = File::open(data)?;
    let in_use = || format!("another broker is using {}", data.display());
    directory.try_lock().with_context(in_use)?;
    Ok(directory)
}

/// Escapes a value for a `.properties` file, which Java reads as Latin-1.
pub(crate) fn escape(value: &str) -> String {
    let units = value.encode_utf16().map(|unit| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii_graphic() && byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    });
    units.collect()
}

/// A fresh id, so that a node never joins a stray controller: 16 bytes in unpadded base64.
pub(crate) fn new_cluster_id() -> String {
    format!("klamm{:016x}A", fastrand::u64(..))
}
