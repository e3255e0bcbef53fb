use std::task::Poll;

use arbitrary::Result;
use klamm_core::{Error, Event, ProducerConfig, Sender};
use klamm_sim::ClusterConfig;

use crate::rig::{Rig, TOPIC};

/// Lines of `key=value` are refused by name, or else give a producer, and a consumer that runs
/// and closes.
pub fn config(data: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(data);
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    // These keys name files, and a path that the fuzzer made up must not be opened.
    let pairs = pairs.filter(|(key, _)| !key.contains(".location"));
    let pairs: Vec<_> = pairs.collect();

    let bootstrap = [("bootstrap.servers", "broker-1.invalid:9092")];
    match ProducerConfig::from_pairs([&bootstrap[..], &pairs].concat()) {
        Ok(config) => drop(Sender::new(config, [0; 32])),
        Err(error) => assert_names_a_key(&error, &pairs),
    }

    let mut rig = Rig::new(ClusterConfig::default());
    match rig.start(&pairs) {
        Ok(consumer) => {
            if consumer.subscribe([TOPIC]).is_err() {
                consumer.assign([(TOPIC, 0), (TOPIC, 1)]).unwrap();
            }
        }
        Err(error) => {
            assert_names_a_key(&error, &pairs);
            return Ok(());
        }
    }
    for _ in 0..40 {
        if let Poll::Ready(Ok(Event::Records(records))) = rig.poll(0) {
            records.commit().detach();
        }
        rig.step();
    }
    rig.close_all(|_, _| {});
    Ok(())
}

fn assert_names_a_key(error: &Error, pairs: &[(&str, &str)]) {
    let Error::Config { key, problem, .. } = error else {
        panic!("no key is named: {error}");
    };
    // A key that was not given can be at fault only by being needed.
    let was_given = pairs.iter().any(|(given, _)| given.trim() == key);
    assert!(was_given || key.contains('.'), "{error}");
    assert!(!problem.is_empty());
    assert!(!error.to_string().contains(char::is_control), "{error:?}");
}
