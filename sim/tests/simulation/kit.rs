//! Users' handlers under faults.

use klamm_core::OwnedRecord;
use klamm_sim::{Invariant, Step, Trial};

const SEEDS: std::ops::Range<u64> = 0..30;

#[test]
fn a_handler_that_stores_and_then_acknowledges_passes() {
    let trial = Trial::new(|records, store| Ok(records.process(|record| store.put(record))?));
    trial
        .messages(|number| format!("order {number}"))
        .run_seeds(SEEDS)
        .unwrap();
}

#[test]
fn a_handler_that_keeps_records_for_later_passes() {
    let trial = Trial::with_factory(|| {
        let mut kept: Vec<OwnedRecord> = Vec::new();
        move |records, store| {
            for earlier in std::mem::replace(&mut kept, records.into_owned()) {
                store.put(earlier.record())?;
                earlier.ack();
            }
            Ok(())
        }
    });
    trial.run_seeds(SEEDS).unwrap();
}

#[test]
fn acknowledging_before_storing_is_caught_and_shrunk() {
    let trial = Trial::new(|records, store| {
        for record in &records {
            records.ack_through(&record);
            store.put(record)?;
        }
        Ok(())
    });
    let failure = trial.run_seeds(SEEDS).unwrap_err();

    assert_eq!(failure.violation().invariant, Invariant::CommitSafety);
    let steps = &failure.scenario().steps;
    assert!(
        steps.len() <= 3 && steps.iter().any(|it| matches!(it, Step::FailStore { .. })),
        "{failure}"
    );
    let printed = failure.to_string();
    assert!(printed.starts_with(&format!("seed {} ", failure.seed().unwrap())));
    assert!(printed.contains("the store is unavailable") && printed.contains("OffsetCommit"));
    assert_eq!(
        trial.run(failure.scenario()).unwrap_err().violation(),
        failure.violation()
    );
}

#[test]
fn a_handler_that_flushes_and_then_acknowledges_passes() {
    let trial = Trial::new(|records, store| {
        records.iter().for_each(|record| store.stage(record));
        store.flush()?;
        records.ack();
        Ok(())
    });
    trial.run_seeds(SEEDS).unwrap();
}

#[test]
fn acknowledging_before_flushing_is_caught() {
    let trial = Trial::new(|records, store| {
        records.iter().for_each(|record| store.stage(record));
        records.ack();
        Ok(store.flush()?)
    });
    let failure = trial.run_seeds(SEEDS).unwrap_err();
    assert_eq!(failure.violation().invariant, Invariant::CommitSafety);
}

#[test]
fn a_second_flush_does_not_make_up_for_a_failed_one() {
    let trial = Trial::new(|records, store| {
        records.iter().for_each(|record| store.stage(record));
        store.flush().or_else(|_| store.flush())?;
        records.ack();
        Ok(())
    });
    let failure = trial.run_seeds(SEEDS).unwrap_err();
    assert_eq!(failure.violation().invariant, Invariant::CommitSafety);
}

#[test]
fn a_handler_that_never_flushes_is_caught() {
    let trial = Trial::new(|records, store| {
        records.iter().for_each(|record| store.stage(record));
        records.ack();
        Ok(())
    });
    let failure = trial.run(&Default::default()).unwrap_err();
    assert_eq!(failure.violation().invariant, Invariant::CommitSafety);
}

#[test]
fn a_handler_that_never_acknowledges_is_caught() {
    let trial = Trial::new(|records, store| Ok(records.iter().try_for_each(|it| store.put(it))?));
    let failure = trial.run(&Default::default()).unwrap_err();
    assert_eq!(failure.violation().invariant, Invariant::Progress);
}

#[test]
fn a_handler_that_panics_is_caught() {
    let failure = Trial::new(|_, _| panic!("out of cheese"))
        .run(&Default::default())
        .unwrap_err();
    assert_eq!(failure.violation().detail, "a panic: out of cheese");
}
