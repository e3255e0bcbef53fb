//! The progress bar of `-e`.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use klamm_std::ConsumerHandle;

/// A status snapshot covers every partition, so it is not taken for every delivery.
const INTERVAL: Duration = Duration::from_millis(100);

const TEMPLATE: &str = "{wide_bar} {human_pos}/{human_len} records, {eta} left";

/// Dropping it clears its line.
pub(super) struct Meter {
    bar: ProgressBar,
    printed: u64,
    due: Instant,
}

impl Meter {
    /// `None` unless somebody watches stderr, and the records go elsewhere.
    pub(super) fn if_watched() -> Option<Self> {
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
        (io::stderr().is_terminal() && !io::stdout().is_terminal()).then(|| Self {
            bar: ProgressBar::no_length().with_style(style),
            printed: 0,
            due: Instant::now(),
        })
    }

    /// What is left is known in offsets, so the total shrinks as compacted stretches are passed.
    pub(super) fn advance(&mut self, records: usize, wanted: usize, consumer: &ConsumerHandle) {
        self.printed += records as u64;
        if Instant::now() < self.due {
            return;
        }
        let partitions = consumer.status().partitions.into_values();
        let lag = partitions
            .filter_map(|it| it.lag)
            .fold(0, u64::saturating_add);
        let total = self.printed.saturating_add(lag.min(wanted as u64));
        self.bar.update(|state| {
            state.set_len(total);
            state.set_pos(self.printed);
        });
        self.due = Instant::now() + INTERVAL;
    }
}
