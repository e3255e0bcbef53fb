//! What this process uses, as Linux counts it.

use std::fs;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

pub(crate) const MIB: u64 = 1 << 20;

/// The resident bytes, program text included.
pub(crate) fn resident() -> u64 {
    status("VmRSS") << 10
}

/// The most that [`resident`] has ever been.
pub(crate) fn peak_resident() -> u64 {
    status("VmHWM") << 10
}

/// The part of [`resident`] that is the program and its libraries.
pub(crate) fn resident_code() -> u64 {
    status("RssFile") << 10
}

/// The part of [`resident`] that is heap and stacks.
pub(crate) fn resident_data() -> u64 {
    status("RssAnon") << 10
}

/// The name of each thread.
pub(crate) fn threads() -> Vec<String> {
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    let names = tasks.filter_map(|task| fs::read_to_string(task.path().join("comm")).ok());
    names.map(|name| name.trim().to_owned()).collect()
}

/// What each open file descriptor refers to.
pub(crate) fn descriptors() -> Vec<String> {
    let entries = fs::read_dir("/proc/self/fd").unwrap().flatten();
    let targets = entries.filter_map(|entry| fs::read_link(entry.path()).ok());
    targets.map(|path| path.display().to_string()).collect()
}

/// How long this process's threads have run. Waiting for a busy machine does not count.
pub(crate) fn cpu() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

fn status(field: &str) -> u64 {
    let text = fs::read_to_string("/proc/self/status").unwrap();
    let line = text.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}
