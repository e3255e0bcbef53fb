//! Typed records, and what is acknowledged of them.

use klamm_core::Error;
use klamm_core::typed::{I32, Nullable, Text, Typed};
use klamm_scenarios::{Scenario, Wait, World};
use klamm_testkit::Record;

use crate::support::assert_says;

pub(crate) fn all() -> Vec<Scenario> {
    vec![Scenario::new(an_undecodable_record_is_committed_only_once_it_is_skipped).one_driver()]
}

fn an_undecodable_record_is_committed_only_once_it_is_skipped(world: &World) {
    let topic = world.topic(1);
    let keyed = |key: &str| Record::to(0).key(key);
    let records = vec![
        keyed("a").value([0, 0, 0, 7]),
        keyed("b").value("seven"),
        Record::to(0).value([0, 0, 0, 8]),
        keyed("tombstone"),
    ];
    world.produce(&topic, records);
    let mut consumer = world.consumer().manual_commit().subscribe([&topic]);
    let (typed, mut seen, mut skipped) = (Typed::new(Text, Nullable(I32)), Vec::new(), Vec::new());

    for _ in 0..2 {
        let outcome = typed.process(consumer.next_records(), |it| {
            seen.push((it.key.to_owned(), it.value));
            Ok::<_, Error>(())
        });
        let place = format!("the value at offset 1 of {topic}-0");
        assert_says(&outcome.unwrap_err(), &[&place, "4 bytes, not 5"]);
        consumer.commit_acknowledged().wait().unwrap();
        assert_eq!(world.committed(&topic), [Some(1)]);
    }

    while seen.len() < 2 {
        let outcome = typed.process_or_skip(
            consumer.next_records(),
            |it| {
                seen.push((it.key.to_owned(), it.value));
                Ok::<_, Error>(())
            },
            |record, error| {
                skipped.push((record.offset().get(), error));
                Ok(())
            },
        );
        outcome.unwrap();
    }
    consumer.commit_acknowledged().wait().unwrap();

    assert_eq!(seen, [("a".into(), Some(7)), ("tombstone".into(), None)]);
    assert!(skipped.iter().map(|(offset, _)| offset).eq(&[1, 2]));
    assert_says(&skipped[1].1, &["the key at offset 2", "it is null"]);
    assert_eq!(world.committed(&topic), [Some(4)]);
}
