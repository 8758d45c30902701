//! When this process began, and what it has used as Linux reports it. On other systems that is not known.

use std::fmt::Write;
use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

static START_SECONDS: LazyLock<Option<f64>> =
    LazyLock::new(|| Some(SystemTime::now().duration_since(UNIX_EPOCH).ok()?.as_secs_f64()));

pub fn note_start() {
    LazyLock::force(&START_SECONDS);
}

/// `USER_HZ`, which Linux fixes at this value for programs whatever its own tick.
const TICKS_PER_SECOND: f64 = 100.0;

/// User and system time of all threads.
pub fn cpu_seconds() -> Option<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    // The program's name comes second, in parentheses, and may hold anything. The times are fields 14 and 15.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    times.map(|ticks| Some(ticks.parse::<f64>().ok()? / TICKS_PER_SECOND)).sum()
}

fn memory_bytes(field: &str) -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().next()?;
    Some(kibibytes.parse::<f64>().ok()? * 1024.0)
}

pub fn resident_bytes() -> Option<f64> {
    memory_bytes("VmRSS:")
}

/// Prometheus text. It is written here since the recorder's counters hold only whole numbers.
pub fn metrics() -> String {
    let mut page = String::new();
    for (name, kind, help, value) in [
        ("process_start_time_seconds", "gauge", "When the process began, in Unix time.", *START_SECONDS),
        ("process_cpu_seconds_total", "counter", "User and system CPU time.", cpu_seconds()),
        ("process_resident_memory_bytes", "gauge", "Resident memory.", resident_bytes()),
        ("process_resident_memory_max_bytes", "gauge", "The most resident memory so far.", memory_bytes("VmHWM:")),
    ] {
        if let Some(value) = value {
            let _ = writeln!(page, "# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {value}\n");
        }
    }
    page
}
