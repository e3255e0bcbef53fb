#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = klamm_fuzz_checks::simulation(data);
});
