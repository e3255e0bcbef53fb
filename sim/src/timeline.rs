//! Turns the logs of the client, the cluster and the applications into one timeline.

use std::fmt::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

const FOCUS: &str = "klamm_sim::focus";

/// Says when the coming log lines happen, and whose they are.
pub(crate) fn focus(now: Duration, who: &str) {
    tracing::trace!(target: FOCUS, "{:>9.4} {who:<7}", now.as_secs_f64());
}

/// Runs `act`, and gives the lines that it logged on this thread.
pub(crate) fn record(act: impl FnOnce()) -> Vec<String> {
    let recorder = Arc::new(Recorder::default());
    tracing::subscriber::with_default(recorder.clone(), act);
    std::mem::take(&mut recorder.lock().lines)
}

#[derive(Default)]
struct Recorder(Mutex<Recording>);

#[derive(Default)]
struct Recording {
    focus: String,
    lines: Vec<String>,
}

impl Recorder {
    fn lock(&self) -> MutexGuard<'_, Recording> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Subscriber for Recorder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && (*metadata.level() <= Level::DEBUG || metadata.target() == FOCUS)
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = Text::default();
        event.record(&mut text);
        let mut recording = self.lock();
        if event.metadata().target() == FOCUS {
            recording.focus = text.0;
        } else {
            let line = format!("{}{}", recording.focus, text.0);
            recording.lines.push(line);
        }
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

#[derive(Default)]
struct Text(String);

impl Visit for Text {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        // Writing to a string cannot fail.
        let _ = match field.name() {
            "message" => write!(self.0, " {value:?}"),
            name => write!(self.0, " {name}={value:?}"),
        };
    }
}
