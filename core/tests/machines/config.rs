//! [`ConsumerConfig::from_pairs`].

use std::assert_matches;

use klamm_core::{ConsumerConfig, Error, Result};

fn read(settings: &[(&str, &str)]) -> Result<ConsumerConfig> {
    ConsumerConfig::from_pairs([&[("bootstrap.servers", "localhost")], settings].concat())
}

#[test]
fn a_wrong_setting_is_refused_by_name_with_what_would_be_right() {
    let long = "x".repeat(40_000);
    for (key, value, advice) in [
        ("group.idd", "g", "not a key"),
        ("bootstrap.servers", "", "is required"),
        ("bootstrap.servers", "a:1,b:65536", "host:port"),
        ("bootstrap.servers", "a b", "host:port"),
        ("client.id", &long, "32767 bytes"),
        ("enable.auto.commit", "yes", "true, false"),
        ("max.poll.records", "0", "from 1 to"),
        ("fetch.wait.max.ms", "-1", "from 0 to"),
        ("request.timeout.ms", "2147483648", "to 2147483647"),
        ("isolation.level", "committed", "read_committed"),
        ("auto.offset.reset", "oldest", "earliest"),
        ("auto.offset.reset", "by_duration:1h", "PT30M"),
        ("auto.offset.reset", "by_duration:PT1e99H", "PT30M"),
        ("group.protocol", "new", "classic, consumer"),
        ("partition.assignment.strategy", "range,best", "roundrobin"),
        ("partition.assignment.strategy", ",", "at least one"),
        ("heartbeat.interval.ms", "45000", "session.timeout.ms"),
        ("group.instance.id", "i", "group.id"),
        ("group.remote.assignor", "range", "group.protocol=consumer"),
    ] {
        let error = read(&[(key, value)]).unwrap_err();
        assert_matches!(&error, Error::Config { key: named, .. } if named == key);
        assert!(error.to_string().contains(advice), "{error}");
    }
}

#[test]
fn other_spellings_mean_the_same() {
    let sticky = "org.apache.kafka.clients.consumer.CooperativeStickyAssignor";
    let strategy = "partition.assignment.strategy";
    for (one, other) in [
        (("fetch.max.wait.ms", "7"), ("fetch.wait.max.ms", "7")),
        (("request.timeout.ms", "7"), ("socket.timeout.ms", "7")),
        (("check.crcs", "false"), (" check.crcs ", " FALSE ")),
        (
            ("auto.offset.reset", "latest"),
            ("auto.offset.reset", "largest"),
        ),
        (
            ("auto.offset.reset", "by_duration:P1D"),
            ("auto.offset.reset", "by_duration:PT24H"),
        ),
        ((strategy, "cooperative-sticky"), (strategy, sticky)),
        (
            ("bootstrap.servers", "[::1]:9092"),
            ("metadata.broker.list", "PLAINTEXT://[::1]"),
        ),
    ] {
        let [one, other, default] = [&[one][..], &[other], &[]].map(|it| format!("{:?}", read(it)));
        assert_eq!(one, other);
        assert_ne!(one, default);
    }
}

#[test]
fn a_later_pair_overrides_an_earlier_one() {
    let (late, early) = (
        ("heartbeat.interval.ms", "1"),
        ("heartbeat.interval.ms", "45000"),
    );
    assert!(read(&[early, late]).is_ok());
    assert!(read(&[late, early]).is_err());
}
