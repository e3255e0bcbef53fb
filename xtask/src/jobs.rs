//! Running programs side by side, without mixing their output.

use std::io::{self, Read, Write};
use std::process::Command;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::shell::{Interrupt, step};

pub(crate) struct Job {
    pub(crate) title: String,
    pub(crate) command: Command,
}

/// Runs every queue at once, and the jobs of each in order. The first queue's output is shown as
/// it comes, and that of any other job when it ends. A failure stops nothing.
pub(crate) fn run(queues: Vec<Vec<Job>>, interrupt: &Interrupt) -> Result<()> {
    let failures: Vec<String> = thread::scope(|scope| {
        let threads = queues.into_iter().enumerate().map(|(index, queue)| {
            scope.spawn(move || {
                let jobs = queue.into_iter().take_while(|_| !interrupt.happened());
                let outcomes = jobs.map(|mut job| match index {
                    0 => step(&job.title, &mut job.command),
                    _ => job.run_aside(),
                });
                let errors = outcomes.filter_map(Result::err);
                errors.map(|error| format!("{error:#}")).collect::<Vec<_>>()
            })
        });
        let threads: Vec<_> = threads.collect();
        let ended = threads.into_iter().map(thread::ScopedJoinHandle::join);
        ended.flat_map(|it| it.expect("no panic")).collect()
    });
    interrupt.check()?;
    ensure!(failures.is_empty(), "{}", failures.join("\n       "));
    Ok(())
}

impl Job {
    fn run_aside(self) -> Result<()> {
        let Self { title, mut command } = self;
        let start = Instant::now();
        let (mut reader, writer) = io::pipe()?;
        let child = command.stdout(writer.try_clone()?).stderr(writer).spawn();
        let mut child = child.with_context(|| format!("cannot start \"{title}\""))?;
        // It holds the pipe's other end open.
        drop(command);

        let mut report = format!("==> {title}\n").into_bytes();
        reader.read_to_end(&mut report)?;
        let status = child.wait()?;
        writeln!(report, "    took {:.1} s", start.elapsed().as_secs_f64())?;
        io::stdout().lock().write_all(&report)?;
        ensure!(status.success(), "the step \"{title}\" failed ({status})");
        Ok(())
    }
}
