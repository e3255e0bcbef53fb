//! The one-minute run, and the program that `cargo xtask chaos` starts.

use std::env;
use std::process::ExitCode;
use std::time::Duration;

use klamm_chaos::{Options, Property};
use klamm_testkit::GroupProtocol;
use libtest_mimic::{Arguments, Failed, Trial};

fn main() -> ExitCode {
    if let Some(code) = klamm_chaos::run_if_member() {
        return code;
    }
    let args: Vec<_> = env::args().skip(1).collect();
    if let [flag, seed, minutes, protocol, withhold] = &args[..]
        && flag == "--run"
    {
        return run(&Options {
            seed: seed.parse().unwrap(),
            length: Duration::from_mins(minutes.parse().unwrap()),
            protocol: match protocol.as_str() {
                "classic" => Some(GroupProtocol::Classic),
                "consumer" => Some(GroupProtocol::Consumer),
                _ => None,
            },
            withhold: withhold.parse().unwrap(),
        });
    }
    let trial = Trial::test("kafka4::nothing_is_lost_in_a_minute_of_chaos", one_minute);
    libtest_mimic::run(&Arguments::from_args(), vec![trial.with_ignored_flag(true)]).exit_code()
}

fn run(options: &Options) -> ExitCode {
    let report = klamm_chaos::run(options).unwrap();
    print!("{report}");
    ExitCode::from(u8::from(!report.verdict.is_pass()))
}

fn one_minute() -> Result<(), Failed> {
    let mut report = klamm_chaos::run(&Options {
        seed: 1,
        length: Duration::from_secs(60),
        protocol: None,
        withhold: false,
    })?;
    print!("{report}");
    assert!(report.verdict.is_pass());

    report.history.withhold_a_record();
    let violations = report.history.check().violations;
    assert!(
        violations
            .iter()
            .any(|it| it.property == Property::Processed)
    );
    Ok(())
}
