//! When to try a failed step again, and when to give up.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::error::Error;

const PAUSE_MIN: Duration = Duration::from_millis(50);
const PAUSE_MAX: Duration = Duration::from_secs(1);

/// The attempts at one step.
pub(crate) struct Retry {
    started: Instant,
    timeout: Duration,
    pause: Duration,
}

impl Retry {
    pub(crate) fn new(timeout: Duration) -> Retry {
        Retry { started: Instant::now(), timeout, pause: PAUSE_MIN }
    }

    /// Waits until the next attempt is due, or fails if there is to be none.
    pub(crate) async fn after(&mut self, error: Error) -> Result<(), Error> {
        if !error.is_retriable() {
            return Err(error);
        }
        if self.started.elapsed() >= self.timeout {
            let timeout = humantime::format_duration(self.timeout);
            return Err(Error::Fatal(format!("gave up after {timeout} (see --timeout): {error}")));
        }
        sleep(self.pause).await;
        self.pause = (self.pause * 2).min(PAUSE_MAX);
        Ok(())
    }
}
