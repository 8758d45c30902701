//! Rule R6: no stale "no". Barriers are shared: one look at the journal serves all who asked before it began.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sakia_state::State;
use tokio::time::{Instant, sleep, timeout};

use super::Node;
use crate::Unsettled;
use crate::bucket::BucketError;
use crate::bucket::keys::Key;
use crate::signal::Signal;

const BARRIER_PATIENCE: Duration = Duration::from_secs(5);
/// A quiet broker looks this often, so a deposed sequencer finds out and a lost store is noticed.
const LOOK_INTERVAL: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// The store counts as lost when a look has been failing or hanging for this long.
const STORE_LOST_AFTER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Barriers {
    tickets: Mutex<Tickets>,
    changed: Signal,
}

#[derive(Default)]
struct Tickets {
    asked: u64,
    passed: u64,
    /// Since when a look has been under way without any sign of the store.
    looking_since: Option<Instant>,
    last_error: Option<BucketError>,
}

impl Barriers {
    /// Stands for every barrier asked for until now.
    pub(super) fn ticket(&self) -> u64 {
        self.tickets.lock().asked
    }

    /// The replica now holds all that was stored when `ticket` was taken.
    pub(super) fn pass(&self, ticket: u64) {
        let mut tickets = self.tickets.lock();
        tickets.passed = tickets.passed.max(ticket);
        drop(tickets);
        self.changed.raise();
    }

    /// Why the journal cannot be read, if it cannot.
    fn trouble(&self) -> Option<String> {
        let tickets = self.tickets.lock();
        let lost = tickets.looking_since.is_some_and(|since| since.elapsed() >= STORE_LOST_AFTER);
        lost.then(|| tickets.last_error.as_ref().map_or("the store does not answer".into(), ToString::to_string))
    }
}

impl Node {
    /// Why this process cannot use the store, if it cannot: to read the journal, or to write.
    pub(super) fn store_trouble(&self) -> Option<String> {
        let writes = || self.bucket().put_trouble().filter(|(failing_for, _)| *failing_for >= STORE_LOST_AFTER);
        self.barriers.trouble().or_else(|| writes().map(|(_, error)| error.to_string()))
    }

    /// A broker whose PUTs fail loses its clients, and so needs a PUT of its own to learn that they work again.
    pub(super) async fn run_write_probe(&self) {
        loop {
            sleep(LOOK_INTERVAL / 2).await;
            if self.bucket().put_trouble().is_some_and(|(failing_for, _)| failing_for >= LOOK_INTERVAL / 2) {
                let key = Key::Probe(self.host.random()).text();
                self.bucket().put(&key, "probe".into()).await;
                let _ = timeout(BARRIER_PATIENCE, self.bucket().store().delete(&[key])).await;
            }
        }
    }

    /// A state that holds everything that any broker acknowledged before this call.
    pub async fn barrier(&self) -> Result<Arc<State>, Unsettled> {
        let barriers = &self.barriers;
        let ticket = {
            let mut tickets = barriers.tickets.lock();
            tickets.asked += 1;
            tickets.asked
        };
        barriers.changed.raise();
        let passed = barriers.changed.until(|| (barriers.tickets.lock().passed >= ticket).then_some(()));
        timeout(BARRIER_PATIENCE, passed).await.map_err(|_| Unsettled)?;
        Ok(self.state())
    }

    pub(super) async fn run_barriers(&self) {
        let barriers = &self.barriers;
        let waiting = || Some(barriers.tickets.lock()).filter(|tickets| tickets.asked > tickets.passed).map(drop);
        loop {
            let _ = timeout(LOOK_INTERVAL, barriers.changed.until(waiting)).await;
            barriers.tickets.lock().looking_since = Some(Instant::now());
            while let Err(error) = self.look().await {
                if matches!(error, BucketError::TooNew { .. }) {
                    return self.fail(error.into());
                }
                if barriers.tickets.lock().last_error.replace(error.clone()).is_none() {
                    tracing::error!(%error, "cannot read the journal");
                }
                sleep(RETRY_PAUSE).await;
            }
            let mut tickets = barriers.tickets.lock();
            tickets.looking_since = None;
            if tickets.last_error.take().is_some() {
                tracing::info!("the journal can be read again");
            }
        }
    }

    async fn look(&self) -> Result<(), BucketError> {
        let ticket = self.barriers.ticket();
        let seen = |view: &_| {
            self.barriers.tickets.lock().looking_since = Some(Instant::now());
            self.advance(view);
        };
        self.journal.catch_up(self.view(), seen).await?;
        self.barriers.pass(ticket);
        Ok(())
    }
}
