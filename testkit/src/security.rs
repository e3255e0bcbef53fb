//! One broker with a listener for each way of securing a connection, and keys made on the spot.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Deref;
use std::process::Command;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;

use crate::process::Scratch;
use crate::support::must;
use crate::{Broker, BrokerBuilder, Kafka, Port, kafka_version, tools};

/// A listener of a [`SecureBroker`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listener {
    /// TLS with a certificate for 127.0.0.1 alone.
    Tls,
    /// TLS that requires a client certificate.
    MutualTls,
    /// TLS with an expired certificate.
    Expired,
    /// TLS that advertises itself as `localhost`, which its certificate does not name.
    Misnamed,
    /// Every mechanism inside TLS.
    SaslTls,
    /// Every mechanism, without TLS.
    Sasl,
    /// PLAIN alone, without TLS.
    PlainOnly,
}

impl Listener {
    const ALL: [(Self, &str); 7] = [
        (Self::Tls, "SSL"),
        (Self::MutualTls, "SSL"),
        (Self::Expired, "SSL"),
        (Self::Misnamed, "SSL"),
        (Self::SaslTls, "SASL_SSL"),
        (Self::Sasl, "SASL_PLAINTEXT"),
        (Self::PlainOnly, "SASL_PLAINTEXT"),
    ];
}

/// A broker with every [`Listener`], killed on drop. It derefs to [`Kafka`], on a plaintext port.
///
/// The user `client` may do anything. The user `stranger` can log in with PLAIN, and has no ACL.
/// Each login lasts for [`Self::SESSION`].
#[derive(Debug)]
pub struct SecureBroker {
    broker: Broker,
    ports: BTreeMap<Listener, Port>,
    keys: Scratch,
}

impl SecureBroker {
    /// The password of both users, and of `client.encrypted.key`.
    pub const PASSWORD: &str = "correct-horse-battery";

    /// The broker's `connections.max.reauth.ms`.
    pub const SESSION: Duration = Duration::from_secs(4);

    /// Makes the keys, starts the broker and waits until it serves.
    #[track_caller]
    pub fn start() -> Self {
        must(Self::try_start())
    }

    /// The `host:port` of a listener.
    pub fn address(&self, listener: Listener) -> String {
        self.ports[&listener].address().to_string()
    }

    /// The path of a file among the keys.
    ///
    /// | Name | Holds |
    /// |---|---|
    /// | `ca.crt`, `other-ca.crt` | The CA that the broker uses and trusts, and one that it does not |
    /// | `client.crt`, `client.key`, `client.pem` | A trusted client's certificate, its key, and both |
    /// | `client.encrypted.key` | That key, encrypted |
    /// | `rsa.pem`, `impostor.pem` | A trusted client with an RSA key, and one from the other CA |
    pub fn file(&self, name: &str) -> String {
        self.keys.path().join(name).display().to_string()
    }

    /// An unsigned JWT for `user`, which the broker accepts for `lifetime`.
    pub fn token(user: &str, lifetime: Duration) -> String {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let claims = json!({ "sub": user, "exp": (now + lifetime).as_secs_f64() });
        let parts = [json!({ "alg": "none" }), claims];
        let parts = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
        parts.join(".") + "."
    }

    fn try_start() -> Result<Self> {
        let keys = Scratch::new("keys")?;
        make_keys(&keys)?;
        let file = |name: &str| keys.path().join(name).display().to_string();
        let password = Self::PASSWORD;
        let mut broker = Broker::builder()
            .set("ssl.keystore.type", "PEM")
            .set("ssl.keystore.location", file("broker.pem"))
            .set("ssl.truststore.type", "PEM")
            .set("ssl.truststore.location", file("ca.crt"))
            .set("listener.name.mutualtls.ssl.client.auth", "required")
            .set(
                "listener.name.expired.ssl.keystore.location",
                file("expired.pem"),
            )
            .set("listener.name.plainonly.sasl.enabled.mechanisms", "PLAIN")
            .set("connections.max.reauth.ms", Self::SESSION.as_millis())
            .set(
                "authorizer.class.name",
                "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            )
            .set(
                "super.users",
                "User:ANONYMOUS;User:client;User:CN=client;User:CN=rsa",
            );

        let users = format!(r#"user_client="{password}" user_stranger="{password}""#);
        let mut modules = vec![
            ("PLAIN", format!("plain.PlainLoginModule required {users}")),
            ("OAUTHBEARER", OAUTHBEARER_MODULE.to_owned()),
        ];
        // Without ZooKeeper, SCRAM came in Kafka 3.5.
        if !["3.3.", "3.4."]
            .iter()
            .any(|old| kafka_version().starts_with(old))
        {
            for mechanism in ["SCRAM-SHA-256", "SCRAM-SHA-512"] {
                modules.push((mechanism, "scram.ScramLoginModule required".to_owned()));
                let user = format!("{mechanism}=[name=client,password={password}]");
                broker = broker.format_with(["--add-scram", &user]);
            }
        }
        let mechanisms: Vec<_> = modules.iter().map(|(mechanism, _)| *mechanism).collect();
        broker = broker.set("sasl.enabled.mechanisms", mechanisms.join(","));

        let mut ports = BTreeMap::new();
        for (listener, protocol) in Listener::ALL {
            let (name, port) = (format!("{listener:?}"), Port::any()?);
            let host = match listener {
                Listener::Misnamed => "localhost",
                _ => "127.0.0.1",
            };
            broker = broker.listener(&name.to_uppercase(), protocol, host, &port);
            for (mechanism, module) in modules.iter().filter(|_| protocol.starts_with("SASL")) {
                let key = format!("listener.name.{name}.{mechanism}.sasl.jaas.config");
                let module = format!("org.apache.kafka.common.security.{module};");
                broker = broker.set(&key.to_lowercase(), module);
            }
            ports.insert(listener, port);
        }
        let broker = broker.try_start()?;
        Ok(Self {
            broker,
            ports,
            keys,
        })
    }
}

impl Deref for SecureBroker {
    type Target = Kafka;

    fn deref(&self) -> &Kafka {
        &self.broker
    }
}

/// A port with TLS, and nothing else of a [`SecureBroker`], for a broker of one's own.
#[derive(Debug)]
pub struct TlsListener {
    port: Port,
    keys: Scratch,
}

impl TlsListener {
    /// Makes the keys, and adds the listener to `broker`.
    pub fn add_to(broker: BrokerBuilder) -> Result<(BrokerBuilder, Self)> {
        let (port, keys) = (Port::any()?, Scratch::new("keys")?);
        make_keys(&keys)?;
        let broker = (broker.listener("TLS", "SSL", "127.0.0.1", &port))
            .set("ssl.keystore.type", "PEM")
            .set(
                "ssl.keystore.location",
                keys.path().join("broker.pem").display(),
            );
        Ok((broker, Self { port, keys }))
    }

    /// Its `host:port`.
    pub fn address(&self) -> String {
        self.port.address().to_string()
    }

    /// The path of the certificate that clients must trust.
    pub fn ca_file(&self) -> String {
        self.keys.path().join("ca.crt").display().to_string()
    }
}

const OAUTHBEARER_MODULE: &str =
    r#"oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker""#;

fn make_keys(keys: &Scratch) -> Result<()> {
    const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256 -pkeyopt ec_param_enc:named_curve";

    let dir = keys.path();
    let openssl = |line: String| {
        tools::run(
            Command::new("openssl")
                .current_dir(dir)
                .args(line.split(' ')),
        )
    };
    fs::write(dir.join("leaf.ext"), "subjectAltName=IP:127.0.0.1")?;
    for ca in ["ca", "other-ca"] {
        openssl(format!(
            "req -x509 -nodes -newkey {P256} -subj /CN={ca} -keyout {ca}.key -out {ca}.crt"
        ))?;
    }
    // A certificate for no days has expired by the time the broker is up.
    for (name, key, ca, days) in [
        ("broker", "rsa:2048", "ca", 2),
        ("expired", P256, "ca", 0),
        ("client", P256, "ca", 2),
        ("rsa", "rsa:2048", "ca", 2),
        ("impostor", P256, "other-ca", 2),
    ] {
        openssl(format!(
            "req -nodes -newkey {key} -subj /CN={name} -keyout {name}.key -out {name}.csr"
        ))?;
        let signer = format!("-CA {ca}.crt -CAkey {ca}.key -CAcreateserial -days {days}");
        openssl(format!(
            "x509 -req -in {name}.csr {signer} -extfile leaf.ext -out {name}.crt"
        ))?;
        let read = |end| fs::read_to_string(dir.join(format!("{name}.{end}")));
        fs::write(
            dir.join(format!("{name}.pem")),
            read("key")? + &read("crt")?,
        )?;
    }
    let password = SecureBroker::PASSWORD;
    openssl(format!(
        "pkcs8 -topk8 -v2 aes256 -in client.key -out client.encrypted.key -passout pass:{password}"
    ))
}
