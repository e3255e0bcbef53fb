//! What each kind of key does.

use std::time::Duration;

use klamm_core::config::{self, GroupProtocol, IsolationLevel, Reset};

use crate::{SECRET, base, meaning, refusal};

#[test]
#[expect(clippy::disallowed_methods, reason = "the page is a file")]
fn the_reference_page_is_current() {
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/configuration.md");
    if std::env::var("KLAMM_BLESS").is_ok() {
        std::fs::write(page, config::reference()).unwrap();
    }
    let text = std::fs::read_to_string(page).unwrap().replace('\r', "");
    assert!(
        text == config::reference(),
        "stale: run this test with KLAMM_BLESS=1"
    );
}

#[test]
fn setters_and_both_spellings_mean_the_same() {
    let typed = base()
        .group_protocol(GroupProtocol::Consumer)
        .fetch_max_wait(Duration::from_secs(2))
        .max_partition_fetch_bytes(4096)
        .auto_offset_reset(Reset::Latest)
        .isolation_level(IsolationLevel::ReadUncommitted)
        .partition_assignment_strategy(&["roundrobin", "cooperative-sticky"])
        .check_crcs(false);
    let java = base().pairs([
        ("group.protocol", "CONSUMER"),
        ("fetch.max.wait.ms", " 2000 "),
        ("max.partition.fetch.bytes", "4096"),
        ("auto.offset.reset", "Latest"),
        ("isolation.level", "READ_UNCOMMITTED"),
        (
            "partition.assignment.strategy",
            "org.apache.kafka.clients.consumer.RoundRobinAssignor , \
             org.apache.kafka.clients.consumer.CooperativeStickyAssignor",
        ),
        ("check.crcs", "FALSE"),
    ]);
    let librdkafka = java.clone().pairs([
        ("metadata.broker.list", "127.0.0.1"),
        ("fetch.max.wait.ms", "overridden"),
        ("fetch.wait.max.ms", "2000"),
        ("fetch.message.max.bytes", "4096"),
        ("auto.offset.reset", "largest"),
        ("check.crcs", "0"),
    ]);

    assert_ne!(meaning(typed.clone()), meaning(base()));
    assert_eq!(meaning(typed.clone()), meaning(java));
    assert_eq!(meaning(typed), meaning(librdkafka));
}

#[test]
fn a_typed_duration_survives_as_a_reset_policy() {
    assert_eq!(
        meaning(base().auto_offset_reset(Reset::ByDuration(Duration::from_secs(5400)))),
        meaning(base().set("auto.offset.reset", "by_duration:PT1H30M"))
    );
}

#[test]
fn a_producers_keys_and_standard_classes_pass_quietly() {
    let shared = base().pairs([
        ("acks", "all"),
        ("linger.ms", "5"),
        ("queue.buffering.max.ms", "5"),
        ("value.serializer", "com.example.OrderSerializer"),
        (
            "key.deserializer",
            "org.apache.kafka.common.serialization.StringDeserializer",
        ),
    ]);

    assert_eq!(meaning(shared), meaning(base()));
}

#[test]
fn a_key_with_no_meaning_here_gives_a_warning_without_its_value() {
    for key in [
        "schema.registry.url",
        "basic.auth.user.info",
        "value.deserializer",
        "debug",
    ] {
        let config = base().set(key, SECRET).build().unwrap();

        assert!(config.warnings()[0].starts_with(&format!("{key} is ignored")));
        assert!(!format!("{config:?}").contains(SECRET));
    }
}

#[test]
fn a_near_miss_is_refused_with_the_match() {
    for (slip, key) in [
        ("bootstrap.server", "bootstrap.servers"),
        ("GROUP_ID", "group.id"),
        ("groupid", "group.id"),
        ("enable.auto.comit", "enable.auto.commit"),
        ("max.fetch.bytes", "fetch.max.bytes"),
        ("session.timeout", "session.timeout.ms"),
        ("sasl.pasword", "sasl.password"),
        ("secuirty.protocol", "security.protocol"),
        ("lingr.ms", "linger.ms"),
    ] {
        let expected = format!("{slip}: is not a key; did you mean {key}?");
        assert_eq!(refusal(base().set(slip, SECRET)), expected);
    }
}

#[test]
fn what_cannot_be_honoured_is_refused_with_the_way_forward() {
    let kerberos = "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true;";
    for (protocol, key, value, advice) in [
        (
            "SSL",
            "ssl.truststore.location",
            "truststore.jks",
            "keytool",
        ),
        (
            "SSL",
            "ssl.keystore.location",
            "client.p12",
            "openssl pkcs12",
        ),
        ("SSL", "ssl.crl.location", "crl.pem", "rustls_config"),
        ("SSL", "ssl.enabled.protocols", "TLSv1.1", "TLSv1.2"),
        ("SASL_SSL", "sasl.mechanisms", "GSSAPI", "SCRAM-SHA-256"),
        ("SASL_SSL", "sasl.jaas.config", kerberos, "SCRAM-SHA-256"),
        ("SASL_SSL", "sasl.mechanism", "AWS_MSK_IAM", "OAUTHBEARER"),
        (
            "SASL_SSL",
            "sasl.mechanism",
            "OAUTHBEARER",
            "token_callback",
        ),
        (
            "PLAINTEXT",
            "partition.assignment.strategy",
            "com.example.Mine",
            "with_assignor",
        ),
    ] {
        let error = refusal(base().set("security.protocol", protocol).set(key, value));
        assert!(error.starts_with(key) && error.contains(advice), "{error}");
    }
}

#[test]
fn credentials_without_a_protocol_are_an_error() {
    let keys = [
        "sasl.password",
        "sasl.jaas.config",
        "ssl.ca.location",
        "ssl.key.pem",
    ];
    let others = [
        base().token_callback(|| Err("unused".into())),
        base().set("sasl.oauthbearer.client.secret", SECRET),
        base().bootstrap_servers("SASL_SSL://127.0.0.1:9093"),
    ];

    for config in keys
        .map(|key| base().set(key, SECRET))
        .into_iter()
        .chain(others)
    {
        assert!(refusal(config).starts_with("security.protocol: is not set"));
    }
}

#[test]
fn credentials_that_the_protocol_leaves_unused_give_a_warning() {
    let config = base()
        .set("security.protocol", "plaintext")
        .sasl_password(SECRET);

    let config = config.build().unwrap();

    assert_eq!(
        config.warnings(),
        ["sasl.password is ignored: security.protocol has no SASL"]
    );
}

#[test]
fn a_secret_in_the_wrong_place_is_not_quoted() {
    let pem = format!("-----BEGIN PRIVATE KEY-----\n{SECRET}\n-----END PRIVATE KEY-----");
    let sasl = || base().set("security.protocol", "SASL_PLAINTEXT");
    let tls = || base().set("security.protocol", "SSL");

    for config in [
        sasl().set("sasl.mechanism", SECRET),
        sasl().sasl_jaas_config(&format!("Module required password=\"{SECRET}")),
        sasl().sasl_jaas_config(&format!("Module required password {SECRET};")),
        base().set(
            "security.protocol",
            format!("SASL_SSL sasl.password={SECRET}"),
        ),
        base().bootstrap_servers(&format!("user:{SECRET}@127.0.0.1:9092")),
        base().bootstrap_servers(&format!(
            "Endpoint=sb://127.0.0.1/;SharedAccessKey={SECRET}"
        )),
        tls().set("ssl.key.location", &pem),
        tls().ssl_ca_pem(&pem),
        tls().ssl_key_pem(&pem),
    ] {
        assert!(!format!("{config:?}").contains(SECRET));
        refusal(config);
    }
}
