//! Replays `fuzz/corpus`, which includes every input that once found a bug.

use std::fs;
use std::path::Path;

fn replay(target: &str, check: fn(&[u8]) -> arbitrary::Result<()>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../corpus");
    let mut whole_cases = 0;
    for entry in fs::read_dir(corpus.join(target)).unwrap() {
        let path = entry.unwrap().path();
        println!("{}", path.display());
        whole_cases += usize::from(check(&fs::read(path).unwrap()).is_ok());
    }
    assert!(whole_cases > 0, "no input of {target} describes a case");
}

#[test]
fn the_assignment_corpus_passes() {
    replay("assignment", klamm_fuzz_checks::assignment);
}

#[test]
fn the_config_corpus_passes() {
    replay("config", klamm_fuzz_checks::config);
}

#[test]
fn the_framing_corpus_passes() {
    replay("framing", klamm_fuzz_checks::framing);
}

#[test]
fn the_records_corpus_passes() {
    replay("records", klamm_fuzz_checks::records);
}

#[test]
fn the_responses_corpus_passes() {
    replay("responses", klamm_fuzz_checks::responses);
}

#[test]
fn the_simulation_corpus_passes() {
    replay("simulation", klamm_fuzz_checks::simulation);
}
