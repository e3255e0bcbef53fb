//! Results as a table for people, or as JSON for scripts.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, Write};

use anyhow::{Context, Result, bail};
use clap::Args;
use klamm_std::Error;
use serde::Serialize;
use tabwriter::TabWriter;

/// One line of a report. Its fields are its JSON.
pub(crate) trait Row<const N: usize>: Serialize {
    const HEADINGS: [&str; N];

    fn cells(&self) -> [String; N];
}

#[derive(Args)]
pub(crate) struct Report {
    /// Print one JSON object a line, in place of a table
    #[arg(short = 'J', long)]
    json: bool,
}

impl Report {
    /// Prints the rows, and then fails if there is any failure.
    pub(crate) fn print<const N: usize, R: Row<N>>(
        &self,
        rows: &[R],
        failures: &[Error],
    ) -> Result<()> {
        let out = BufWriter::new(io::stdout().lock());
        let written = match rows {
            [] => Ok(()),
            _ if self.json => write_json(out, rows),
            _ => write_table(out, rows),
        };
        match written {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            written => written.context("cannot write to stdout")?,
        }
        let Some((last, earlier)) = failures.split_last() else {
            return Ok(());
        };
        earlier.iter().for_each(complain);
        bail!(last.clone())
    }
}

fn write_json(mut out: impl Write, rows: &[impl Serialize]) -> io::Result<()> {
    for row in rows {
        serde_json::to_writer(&mut out, row)?;
        writeln!(out)?;
    }
    out.flush()
}

fn write_table<const N: usize, R: Row<N>>(out: impl Write, rows: &[R]) -> io::Result<()> {
    let mut table = TabWriter::new(out);
    writeln!(table, "{}", R::HEADINGS.join("\t"))?;
    for row in rows {
        writeln!(table, "{}", row.cells().map(|it| escaped(&it)).join("\t"))?;
    }
    let mut out = table
        .into_inner()
        .map_err(|it| io::Error::from(it.error().kind()))?;
    out.flush()
}

/// A cell for what may be unknown.
pub(crate) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// Prints an error, which may quote the cluster.
pub(crate) fn complain(error: impl Display) {
    // With stderr closed too, the exit code is all that is left.
    _ = writeln!(io::stderr(), "klamm: {}", escaped(&format!("{error:#}")));
}

/// Text that cannot move the cursor, break a line or turn it round.
fn escaped(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}
