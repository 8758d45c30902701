//! The allocator, and how a broker or an export keeps what it holds back for reuse close to its budget.

use std::time::Duration;

use crate::process;

/// It reuses large buffers across threads. glibc maps many anew, and keeps the rest in an arena for each thread.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How often memory is looked at, above and below half the budget.
const PAUSE_WHEN_NEAR: Duration = Duration::from_millis(20);
const PAUSE_WHEN_FAR: Duration = Duration::from_millis(250);

/// Gives freed pages back to the system whenever the process is an eighth above `budget_bytes`, on Linux.
///
/// Left alone they go back after seconds. Giving them back at once would cost a page fault for every 4 KiB produced.
pub fn trim_above(budget_bytes: u64) -> std::io::Result<()> {
    let budget = budget_bytes as f64;
    let watch = move || {
        while let Some(resident) = process::resident_bytes() {
            if resident > budget * 1.125 {
                mimalloc::collect(true);
            }
            std::thread::sleep(if resident > budget / 2.0 { PAUSE_WHEN_NEAR } else { PAUSE_WHEN_FAR });
        }
    };
    std::thread::Builder::new().name("trim".to_owned()).spawn(watch).map(drop)
}
