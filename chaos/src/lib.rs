//! Klamm's producer and consumers on three real brokers, under faults that a seed chooses.
//!
//! ```text
//!   producers ─▶ proxies ─▶ brokers ─▶ proxies ─▶ members, each a process
//!       │                      │                     │
//!   outcomes       logs, as Java reads them       journals
//!       └──────────────▶   History   ◀───────────────┘ ─▶ check
//! ```
//!
//! The seed fixes the order, targets and lengths of the faults. The timing is the machine's.

mod check;
mod faults;
mod history;
mod journal;
mod member;
mod producer;
mod run;
mod stored;
mod team;

pub use self::check::{Property, Verdict, Violation};
pub use self::history::History;
pub use self::member::run_if_member;
pub use self::run::{Options, Report, run};

/// The one topic of a run.
const TOPIC: &str = "chaos";

/// How long a silent member keeps its partitions. A loaded machine must not evict a live one.
const SESSION_MS: u64 = 10_000;

/// Milliseconds since 1970, which is also what the brokers on this machine stamp commits with.
type Millis = i64;

fn now() -> Millis {
    let since_1970 = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_1970.as_millis() as Millis
}
