//! TLS: trust, names and client certificates.

use std::fs;

use klamm_core::config::rustls::pki_types::CertificateDer;
use klamm_core::config::rustls::pki_types::pem::PemObject;
use klamm_core::config::rustls::{ClientConfig, RootCertStore};
use klamm_core::{Error, TlsFault};
use klamm_testkit::{Listener, SecureBroker};

use crate::site::{Config, Site, WRONG_PASSWORD};
use crate::{Case, case};

pub(crate) fn all() -> Vec<Case> {
    vec![
        case(records_arrive_whole_over_both_versions),
        case(a_client_certificate_works_in_each_form),
        case(inline_pem_works_as_java_files_have_it),
        case(a_rustls_config_of_ones_own_is_used),
        case(a_frame_too_large_to_write_at_once_gets_through),
        case(an_unknown_ca_is_refused),
        case(a_wrong_host_name_is_refused),
        case(an_advertised_name_is_checked_too),
        case(each_check_is_off_only_when_asked),
        case(an_expired_certificate_is_refused),
        case(a_missing_client_certificate_is_named),
        case(an_untrusted_client_certificate_is_named),
        case(plaintext_to_a_tls_port_is_named),
        case(tls_to_a_plaintext_port_is_named),
        case(a_key_that_cannot_serve_is_refused_before_connecting),
    ]
}

const VERSIONS: [&str; 2] = ["TLSv1.2", "TLSv1.3"];

#[track_caller]
fn fault(site: &Site<'_>, config: Config) -> TlsFault {
    match site.refusal(config) {
        Error::Tls { fault, .. } => fault,
        other => panic!("{other}"),
    }
}

fn by_name(site: &Site<'_>) -> Config {
    let address = site
        .broker
        .address(Listener::Tls)
        .replace("127.0.0.1", "localhost");
    site.config(Listener::Tls, "SSL")
        .bootstrap_servers(&address)
}

fn records_arrive_whole_over_both_versions(site: &Site<'_>) {
    for version in VERSIONS {
        site.assert_works(
            site.config(Listener::Tls, "SSL")
                .ssl_enabled_protocols(&[version]),
        );
    }
}

fn a_client_certificate_works_in_each_form(site: &Site<'_>) {
    let mutual = || site.config(Listener::MutualTls, "SSL");
    let file = |name| site.broker.file(name);
    let apart = || mutual().set("ssl.certificate.location", file("client.crt"));

    site.assert_works(apart().set("ssl.key.location", file("client.key")));
    let encrypted = apart().set("ssl.key.location", file("client.encrypted.key"));
    site.assert_works(encrypted.ssl_key_password(SecureBroker::PASSWORD));
    site.assert_works(mutual().set("ssl.keystore.location", file("rsa.pem")));
}

fn inline_pem_works_as_java_files_have_it(site: &Site<'_>) {
    let inline = |name| {
        let text = fs::read_to_string(site.broker.file(name)).unwrap();
        text.trim().replace('\n', " \\\r\n    ")
    };
    let file = format!(
        "ssl.truststore.type=PEM\r\nssl.truststore.certificates={}\r\nssl.keystore.type=PEM\r\n\
         ssl.keystore.certificate.chain={}\r\nssl.keystore.key={}\r\n",
        inline("ca.crt"),
        inline("client.crt"),
        inline("client.key"),
    );
    let config = site.at(&site.broker.address(Listener::MutualTls), "SSL");
    site.assert_works(config.properties(file).unwrap());
}

fn a_rustls_config_of_ones_own_is_used(site: &Site<'_>) {
    let mut roots = RootCertStore::empty();
    let ca = CertificateDer::from_pem_file(site.broker.file("ca.crt"));
    roots.add(ca.unwrap()).unwrap();
    let own = ClientConfig::builder_with_provider(rustls_graviola::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();

    let config = site.at(&site.broker.address(Listener::Tls), "SSL");
    site.assert_works(config.rustls_config(own));
}

fn a_frame_too_large_to_write_at_once_gets_through(site: &Site<'_>) {
    site.assert_works(
        site.config(Listener::Tls, "SSL")
            .client_id(&"x".repeat(20_000)),
    );
}

fn an_unknown_ca_is_refused(site: &Site<'_>) {
    let by_the_system = site.at(&site.broker.address(Listener::Tls), "SSL");
    let by_another =
        (by_the_system.clone()).set("ssl.ca.location", site.broker.file("other-ca.crt"));

    assert_eq!(fault(site, by_the_system), TlsFault::UnknownCa);
    assert_eq!(fault(site, by_another), TlsFault::UnknownCa);
}

fn a_wrong_host_name_is_refused(site: &Site<'_>) {
    assert_eq!(
        fault(site, by_name(site)),
        TlsFault::WrongName(vec!["127.0.0.1".into()])
    );
}

fn an_advertised_name_is_checked_too(site: &Site<'_>) {
    let mut consumer = site.open(site.config(Listener::Misnamed, "SSL"));
    consumer.subscribe([site.topic]).unwrap();

    match consumer.next_error() {
        Error::Tls {
            address,
            fault: TlsFault::WrongName(_),
            ..
        } => assert_eq!(address.host(), "localhost"),
        other => panic!("{other}"),
    }
}

fn each_check_is_off_only_when_asked(site: &Site<'_>) {
    let any_name = by_name(site).ssl_endpoint_identification_algorithm("");
    let other_ca = (any_name.clone()).set("ssl.ca.location", site.broker.file("other-ca.crt"));

    assert_eq!(any_name.clone().build().unwrap().warnings().len(), 1);
    site.assert_works(any_name);
    assert_eq!(fault(site, other_ca.clone()), TlsFault::UnknownCa);
    site.assert_works(other_ca.ssl_certificate_verification(false));
}

fn an_expired_certificate_is_refused(site: &Site<'_>) {
    assert_eq!(
        fault(site, site.config(Listener::Expired, "SSL")),
        TlsFault::Expired
    );
}

fn a_missing_client_certificate_is_named(site: &Site<'_>) {
    for version in VERSIONS {
        let config = site
            .config(Listener::MutualTls, "SSL")
            .ssl_enabled_protocols(&[version]);
        assert_eq!(fault(site, config), TlsFault::ClientCertificateRequired);
    }
}

fn an_untrusted_client_certificate_is_named(site: &Site<'_>) {
    let config = site.config(Listener::MutualTls, "SSL");
    let config = config.set("ssl.keystore.location", site.broker.file("impostor.pem"));
    assert_eq!(fault(site, config), TlsFault::ClientCertificateRefused);
}

fn plaintext_to_a_tls_port_is_named(site: &Site<'_>) {
    assert_eq!(
        fault(site, site.config(Listener::Tls, "PLAINTEXT")),
        TlsFault::Expected
    );
}

fn tls_to_a_plaintext_port_is_named(site: &Site<'_>) {
    let config = site
        .config(Listener::Tls, "SSL")
        .bootstrap_servers(site.broker.bootstrap());
    assert_eq!(fault(site, config), TlsFault::NotSpoken);
}

fn a_key_that_cannot_serve_is_refused_before_connecting(site: &Site<'_>) {
    let problem = |key, password| {
        let config = (site.config(Listener::MutualTls, "SSL"))
            .set("ssl.certificate.location", site.broker.file("client.crt"))
            .set("ssl.key.location", site.broker.file(key))
            .ssl_key_password(password);
        let error = config.build().unwrap_err();
        tracing::trace!(?error);
        error.to_string()
    };

    assert!(problem("impostor.key", "").contains("not the key of the client's certificate"));
    assert!(problem("client.crt", "").contains("has no private key"));
    assert!(problem("client.encrypted.key", "").starts_with("ssl.key.password: is needed"));
    assert!(
        problem("client.encrypted.key", WRONG_PASSWORD).starts_with("ssl.key.password: does not")
    );
}
