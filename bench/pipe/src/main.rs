//! Times a command-line tool: `klamm` or `kcat`, whose path is in `$BENCH_TOOL`.

use std::env;
use std::io::{BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use bench_harness::{Pass, Tally};
use wait4::Wait4;

fn main() -> Result<()> {
    let tool = env::var("BENCH_TOOL")?;
    bench_harness::run(|pass| run(&tool, pass))
}

fn run(tool: &str, mut pass: Pass<'_>) -> Result<()> {
    let count = pass.records.to_string();
    let mut command = Command::new(tool);
    match (tool.ends_with("kcat"), pass.job) {
        (true, "write") => command.args(["-P", "-X", "enable.idempotence=true"]),
        (true, _) => command.args(["-C", "-q", "-c", &count, "-X", "check.crcs=true"]),
        (false, "write") => command.arg("produce"),
        (false, _) => command.args(["consume", "-c", &count]),
    };
    command.args(["-b", pass.bootstrap, "-t", pass.topics[0]]);
    for (key, value) in pass.settings {
        command.args(["-X", &format!("{key}={value}")]);
    }
    if pass.job == "write" {
        let mut input = BufWriter::new(tempfile::tempfile()?);
        pass.lines()
            .try_for_each(|line| writeln!(input, "{}", line.value))?;
        input.rewind()?;
        command.stdin(input.into_inner()?);
    }

    pass.restart();
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let lines = child.stdout.take().map_or(Ok(0), count_lines)?;
    let ended = child.wait4()?;
    ensure!(ended.status.success(), "{tool} failed ({})", ended.status);
    let tally = Tally::count(if pass.job == "write" {
        pass.records
    } else {
        lines
    });
    let cpu = ended.rusage.utime + ended.rusage.stime;
    pass.print(tally, cpu.as_secs_f64(), ended.rusage.maxrss / 1024, &[]);
    Ok(())
}

fn count_lines(output: impl Read) -> Result<u64> {
    let (mut output, mut lines) = (BufReader::with_capacity(1 << 16, output), 0);
    while let bytes @ [_, ..] = output.fill_buf()? {
        let len = bytes.len();
        lines += memchr::memchr_iter(b'\n', bytes).count() as u64;
        output.consume(len);
    }
    Ok(lines)
}
