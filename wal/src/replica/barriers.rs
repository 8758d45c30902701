//! Rule R6: no stale "no". One read of the journal serves every barrier that was asked for before it began.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::bucket::BucketError;
use crate::error::OutcomeUnknown;
use crate::signal::Signal;

const BARRIER_TIMEOUT: Duration = Duration::from_secs(5);
/// A quiet broker reads the journal this often, so a deposed sequencer finds out and a lost store is noticed.
const IDLE_READ_INTERVAL: Duration = Duration::from_secs(2);

/// How many barriers had been asked for at some moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

#[derive(Default)]
pub(super) struct Barriers {
    progress: Mutex<Progress>,
    changed: Signal,
}

#[derive(Default)]
struct Progress {
    asked: Ticket,
    passed: Ticket,
    /// Since when a read has been under way without any sign of the store.
    reading_since: Option<Instant>,
    last_error: Option<BucketError>,
}

impl Barriers {
    /// Asks for a barrier, and waits until it has been passed.
    pub(super) async fn wait(&self) -> Result<(), OutcomeUnknown> {
        let ticket = {
            let mut progress = self.progress.lock();
            progress.asked.0 += 1;
            progress.asked
        };
        self.changed.raise();
        let passed = self.changed.until(|| (self.progress.lock().passed >= ticket).then_some(()));
        timeout(BARRIER_TIMEOUT, passed).await.map_err(|_| OutcomeUnknown)
    }

    pub(super) fn ticket(&self) -> Ticket {
        self.progress.lock().asked
    }

    pub(super) fn pass(&self, ticket: Ticket) {
        let mut progress = self.progress.lock();
        progress.passed = progress.passed.max(ticket);
        drop(progress);
        self.changed.raise();
    }

    /// Waits until the journal is to be read.
    pub(super) async fn read_due(&self) {
        let is_wanted = || {
            let progress = self.progress.lock();
            (progress.asked > progress.passed).then_some(())
        };
        let _ = timeout(IDLE_READ_INTERVAL, self.changed.until(is_wanted)).await;
    }

    /// A read has begun, or has found an entry.
    pub(super) fn note_progress(&self) {
        self.progress.lock().reading_since = Some(Instant::now());
    }

    pub(super) fn note_failure(&self, error: BucketError) {
        if self.progress.lock().last_error.replace(error.clone()).is_none() {
            tracing::error!(%error, "cannot read the journal");
        }
    }

    /// A read has reached the journal's end.
    pub(super) fn note_end(&self) {
        let mut progress = self.progress.lock();
        progress.reading_since = None;
        if progress.last_error.take().is_some() {
            tracing::info!("the journal can be read again");
        }
    }

    /// Why the journal cannot be read, if a read has made no progress for `limit`.
    pub(super) fn read_trouble(&self, limit: Duration) -> Option<String> {
        let progress = self.progress.lock();
        let is_lost = progress.reading_since.is_some_and(|since| since.elapsed() >= limit);
        is_lost.then(|| progress.last_error.as_ref().map_or("the store does not answer".into(), ToString::to_string))
    }
}
