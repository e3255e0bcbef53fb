//! Where a login's errands run.

use std::net::TcpListener;
use std::sync::mpsc;
use std::time::Duration;

use klamm_smol::config::{SaslMechanism, SecurityProtocol};
use klamm_smol::{Consumer, ConsumerConfig, Token};

use crate::support::DEADLINE;

#[test]
fn tokens_are_renewed_while_a_callback_blocks() {
    let silent_broker = TcpListener::bind("127.0.0.1:0").unwrap();
    let (fetched, fetches) = mpsc::channel();
    let config = ConsumerConfig::builder()
        .bootstrap_servers(&silent_broker.local_addr().unwrap().to_string())
        .security_protocol(SecurityProtocol::SaslPlaintext)
        .sasl_mechanism(SaslMechanism::OAuthBearer)
        .token_callback(move || {
            fetched.send(())?;
            Ok(Token::new("brief", Duration::from_millis(100)))
        });
    let consumer = Consumer::new(config.build().unwrap()).unwrap();
    let (report, reports) = mpsc::channel();

    let lookup = consumer.partitions("orders").timeout(Duration::ZERO);
    lookup.then(move |_| {
        fetches.try_iter().for_each(drop);
        report.send(fetches.recv_timeout(DEADLINE)).unwrap();
    });

    assert_eq!(reports.recv().unwrap(), Ok(()));
}
