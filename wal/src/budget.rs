//! The PUT budget: a token bucket that holds one second's worth.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Debug)]
pub(crate) struct Budget {
    /// Zero when there is no limit.
    interval: Duration,
    burst: Duration,
    next_token: Instant,
}

impl Budget {
    pub(crate) fn new(puts_per_second: Option<f64>, now: Instant) -> Self {
        let interval =
            puts_per_second.and_then(|rate| Duration::try_from_secs_f64(1.0 / rate).ok()).unwrap_or_default();
        Budget { interval, burst: Duration::from_secs(1).saturating_sub(interval), next_token: now }
    }

    /// When a token is in hand; in the past if one is already.
    pub(crate) fn ready_at(&self) -> Instant {
        self.next_token
    }

    pub(crate) fn spend(&mut self, now: Instant) {
        self.next_token = self.next_token.max(now.checked_sub(self.burst).unwrap_or(now)) + self.interval;
    }
}
