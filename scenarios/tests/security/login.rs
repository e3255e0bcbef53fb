//! SASL, logging in again, and ACLs.

use std::assert_matches;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use klamm_core::{AuthFault, Error, Token, TopicPartition};
use klamm_scenarios::{Wait, wait_until};
use klamm_testkit::{Listener, SecureBroker};

use crate::site::{Config, Site, WRONG_PASSWORD};
use crate::{Case, case};

pub(crate) fn all() -> Vec<Case> {
    vec![
        case(plain_works_with_and_without_tls),
        case(scram_works_with_both_hashes).kafka4(),
        case(a_token_with_extensions_works),
        case(a_jaas_line_gives_the_credentials),
        case(a_wrong_password_is_refused),
        case(a_wrong_scram_password_is_refused).kafka4(),
        case(a_refused_token_is_reported_and_replaced),
        case(a_failing_token_callback_is_reported),
        case(a_mechanism_that_is_not_offered_is_named),
        case(no_login_at_a_sasl_port_is_named),
        case(a_login_at_a_plaintext_port_is_named),
        case(a_missing_acl_is_named),
        case(scram_logins_are_renewed_with_no_record_lost).kafka4(),
        case(token_logins_are_renewed_with_no_record_lost),
    ]
}

const HOUR: Duration = Duration::from_secs(3600);

fn as_client(config: Config, mechanism: &str) -> Config {
    let config = config.set("sasl.mechanism", mechanism);
    config
        .sasl_username("client")
        .sasl_password(SecureBroker::PASSWORD)
}

fn secured(site: &Site<'_>) -> Config {
    site.config(Listener::SaslTls, "SASL_SSL")
}

fn bearer(site: &Site<'_>) -> Config {
    secured(site).set("sasl.mechanism", "OAUTHBEARER")
}

fn token(lifetime: Duration) -> Token {
    Token::new(SecureBroker::token("client", lifetime), lifetime)
}

#[track_caller]
fn fault(site: &Site<'_>, config: Config) -> AuthFault {
    match site.refusal(config) {
        Error::Authentication { fault, .. } => fault,
        other => panic!("{other}"),
    }
}

fn plain_works_with_and_without_tls(site: &Site<'_>) {
    site.assert_works(as_client(secured(site), "PLAIN"));
    site.assert_works(as_client(
        site.config(Listener::Sasl, "SASL_PLAINTEXT"),
        "PLAIN",
    ));
}

fn scram_works_with_both_hashes(site: &Site<'_>) {
    site.assert_works(as_client(secured(site), "SCRAM-SHA-256"));
    site.assert_works(as_client(
        site.config(Listener::Sasl, "SASL_PLAINTEXT"),
        "SCRAM-SHA-512",
    ));
}

fn a_token_with_extensions_works(site: &Site<'_>) {
    let config = bearer(site).sasl_oauthbearer_extensions(&["logicalCluster=lkc-1"]);
    site.assert_works(config.token_callback(|| Ok(token(HOUR).with_extension("pool", "p-1"))));
}

fn a_jaas_line_gives_the_credentials(site: &Site<'_>) {
    let file = format!(
        "sasl.mechanism=PLAIN\n\
         sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \\\n  \
         username=\"client\" \\\n  password='{}';",
        SecureBroker::PASSWORD
    );
    site.assert_works(secured(site).properties(file).unwrap());
}

fn a_wrong_password_is_refused(site: &Site<'_>) {
    let fault = fault(
        site,
        as_client(secured(site), "PLAIN").sasl_password(WRONG_PASSWORD),
    );
    assert_matches!(&fault, AuthFault::Refused(why) if why.contains("password"));
}

fn a_wrong_scram_password_is_refused(site: &Site<'_>) {
    let fault = fault(
        site,
        as_client(secured(site), "SCRAM-SHA-512").sasl_password(WRONG_PASSWORD),
    );
    assert_matches!(&fault, AuthFault::Refused(why) if why.contains("credentials"));
}

fn a_refused_token_is_reported_and_replaced(site: &Site<'_>) {
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = is_mended.clone();
    let consumer = site.open(bearer(site).token_callback(move || {
        Ok(match mended.load(Ordering::Relaxed) {
            true => token(HOUR),
            false => Token::new(SecureBroker::token("client", Duration::ZERO), HOUR),
        })
    }));

    let error = consumer.partitions(site.topic).wait().unwrap_err();
    assert!(error.to_string().contains("invalid_token"), "{error}");
    is_mended.store(true, Ordering::Relaxed);
    wait_until("a new token is used", || {
        consumer.partitions(site.topic).wait().is_ok()
    });
}

fn a_failing_token_callback_is_reported(site: &Site<'_>) {
    let config = bearer(site).token_callback(|| Err("the provider is down".into()));
    assert_eq!(
        fault(site, config),
        AuthFault::TokenCallback("the provider is down".into())
    );
}

fn a_mechanism_that_is_not_offered_is_named(site: &Site<'_>) {
    let config = as_client(
        site.config(Listener::PlainOnly, "SASL_PLAINTEXT"),
        "SCRAM-SHA-256",
    );
    assert_eq!(
        fault(site, config),
        AuthFault::WrongMechanism(vec!["PLAIN".into()])
    );
}

fn no_login_at_a_sasl_port_is_named(site: &Site<'_>) {
    let config = site.config(Listener::PlainOnly, "PLAINTEXT");
    assert_eq!(
        fault(site, config),
        AuthFault::Required(vec!["PLAIN".into()])
    );
    assert_matches!(
        fault(site, site.config(Listener::SaslTls, "SSL")),
        AuthFault::Required(_)
    );
}

fn a_login_at_a_plaintext_port_is_named(site: &Site<'_>) {
    let config = as_client(site.at(site.broker.bootstrap(), "SASL_PLAINTEXT"), "PLAIN");
    assert_eq!(fault(site, config), AuthFault::NotExpected);
}

fn a_missing_acl_is_named(site: &Site<'_>) {
    let stranger = || as_client(secured(site), "PLAIN").sasl_username("stranger");
    let code = |error| match error {
        Error::Refused { code, .. } => code.to_string(),
        other => panic!("{other}"),
    };
    let partition = TopicPartition::new(site.topic, 0);

    let mut alone = site.open(stranger().group_id(""));
    alone.assign([&partition]).unwrap();
    assert_eq!(code(alone.next_error()), "TOPIC_AUTHORIZATION_FAILED");
    assert_eq!(
        code(alone.partitions(site.topic).wait().unwrap_err()),
        "TOPIC_AUTHORIZATION_FAILED"
    );

    let mut member = site.open(stranger());
    member.subscribe([site.topic]).unwrap();
    wait_until("the group is refused", || {
        code(member.next_error()) == "GROUP_AUTHORIZATION_FAILED"
    });
}

fn scram_logins_are_renewed_with_no_record_lost(site: &Site<'_>) {
    read_across_sessions(site, as_client(secured(site), "SCRAM-SHA-256"));
}

fn token_logins_are_renewed_with_no_record_lost(site: &Site<'_>) {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let config = bearer(site).token_callback(move || {
        counter.fetch_add(1, Ordering::Relaxed);
        // The broker's clock gives it longer, so that a stall cannot get it refused.
        Ok(Token::new(
            SecureBroker::token("client", HOUR),
            SecureBroker::SESSION,
        ))
    });

    read_across_sessions(site, config);

    assert!(calls.load(Ordering::Relaxed) >= 3);
}

/// The broker hangs up on a request that comes after its session, which would count as a failure.
fn read_across_sessions(site: &Site<'_>, config: Config) {
    let topic = site.broker.create_topic(1);
    let producer = site.broker.producer().open();
    let mut consumer = site.open(config);
    consumer.subscribe([&topic]).unwrap();

    let (start, mut next) = (Instant::now(), 0);
    while start.elapsed() < SecureBroker::SESSION * 5 / 2 {
        producer.send_numbered(&topic, [0], next..next + 10);
        let offsets: Vec<_> = consumer
            .read(10)
            .iter()
            .map(|seen| seen.offset as u64)
            .collect();
        assert_eq!(offsets, Vec::from_iter(next..next + 10));
        consumer.commit_acknowledged().wait().unwrap();
        consumer.idle_for(Duration::from_millis(100));
        next += 10;
    }

    assert_eq!(consumer.status().traffic.connection_failures, 0);
}
