//! Generated scenarios.

use std::process::Command;

use klamm_sim::{Failure, Report, Scenario};

fn run(seeds: std::ops::Range<u64>) -> Result<Vec<Report>, Failure> {
    seeds.map(Scenario::run_seed).collect()
}

#[test]
fn the_first_seeds_keep_every_invariant() -> Result<(), Failure> {
    let reports = run(0..150)?;
    assert!(reports.iter().all(|it| it.commits > 0));
    assert!(reports.iter().map(|it| it.deliveries).sum::<u64>() > 10_000);
    assert!(reports.iter().map(|it| it.receipts).sum::<u64>() > 1000);
    assert!(reports.iter().any(|it| it.failed_sends > 0));
    Ok(())
}

#[test]
fn the_next_seeds_keep_every_invariant() -> Result<(), Failure> {
    run(150..300).map(drop)
}

#[test]
fn a_seed_gives_the_same_bytes_in_another_process() {
    const IS_CHILD: &str = "KLAMM_SIM_PRINT_DIGESTS";
    let digests: Vec<_> = run(0..8).unwrap().iter().map(|it| it.digest).collect();
    if std::env::var_os(IS_CHILD).is_some() {
        return println!("{digests:?}");
    }
    let child = Command::new(std::env::current_exe().unwrap())
        .args([
            "--nocapture",
            "a_seed_gives_the_same_bytes_in_another_process",
        ])
        .env(IS_CHILD, "1")
        .output()
        .unwrap();

    assert!(String::from_utf8_lossy(&child.stdout).contains(&format!("{digests:?}")));
    assert!(digests.windows(2).all(|pair| pair[0] != pair[1]));
}

#[test]
fn any_bytes_are_a_scenario() -> Result<(), Failure> {
    for bytes in [
        &[][..],
        &[0xff; 3],
        &[0; 100],
        &[0xff; 100],
        &Vec::from_iter(0..=255),
    ] {
        Scenario::from_bytes(bytes).run()?;
    }
    Ok(())
}

#[cfg(feature = "proptest")]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        cases: 24,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn proptest_scenarios_keep_every_invariant(scenario in Scenario::strategy()) {
        scenario.run()?;
    }
}
