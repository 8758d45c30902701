//! Costly work runs a few pieces at a time (R12), and no application's keeps another's waiting for long (R16).

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use sakia_state::limits::Holder;
use sakia_wal::Host;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A holder waits for one of its own turns first, so it has only so many in the queue for all.
pub struct Turns {
    all: Arc<Semaphore>,
    each_max: usize,
    /// There are at most 65,536 holders.
    by_holder: Mutex<BTreeMap<Holder, Weak<Semaphore>>>,
}

/// It ends when it is dropped.
pub struct Turn {
    _permits: [Option<OwnedSemaphorePermit>; 2],
}

impl Turns {
    pub fn new(all_max: usize, each_max: usize) -> Turns {
        Turns { all: Arc::new(Semaphore::new(all_max)), each_max, by_holder: Mutex::default() }
    }

    fn of(&self, holder: Holder) -> Arc<Semaphore> {
        let mut by_holder = self.by_holder.lock();
        let entry = by_holder.entry(holder).or_default();
        let own = entry.upgrade().unwrap_or_else(|| Arc::new(Semaphore::new(self.each_max)));
        *entry = Arc::downgrade(&own);
        own
    }

    pub async fn take(&self, holder: Holder) -> Turn {
        let own = self.of(holder).acquire_owned().await.ok();
        Turn { _permits: [own, Arc::clone(&self.all).acquire_owned().await.ok()] }
    }

    /// Gives `None` rather than wait.
    pub fn try_take(&self, holder: Holder) -> Option<Turn> {
        let own = self.of(holder).try_acquire_owned().ok()?;
        Some(Turn { _permits: [Some(own), Some(Arc::clone(&self.all).try_acquire_owned().ok()?)] })
    }
}

/// Runs work where it holds up no connection.
pub(crate) struct Worker {
    pub host: Arc<dyn Host>,
    turns: Turns,
}

impl Worker {
    pub(crate) fn new(host: &Arc<dyn Host>, threads: usize) -> Worker {
        Worker { host: Arc::clone(host), turns: Turns::new(threads, threads) }
    }

    pub(crate) async fn run<T: Send + 'static>(
        &self,
        holder: Holder,
        work: impl FnOnce() -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        let turn = self.turns.take(holder).await;
        let done = self.host.compute(move || {
            // The work keeps its turn even if whoever asked for it has gone.
            let _turn = turn;
            work()
        });
        done.await.unwrap_or_else(|| Err("the broker failed while it read the schema".into()))
    }
}

#[cfg(test)]
mod tests {
    use futures::poll;

    use super::*;

    #[tokio::test]
    async fn a_newcomer_goes_before_the_rest_of_a_crowd() {
        let turns = Turns::new(1, 1);
        let [crowd, newcomer] = ["crowd", "newcomer"].map(Holder::user);
        let first = turns.take(crowd).await;
        let mut waiting = [crowd, crowd, newcomer].map(|holder| Box::pin(turns.take(holder)));
        for turn in &mut waiting {
            assert!(poll!(turn).is_pending());
        }
        drop(first);
        assert!(poll!(&mut waiting[0]).is_pending() && turns.try_take(Holder::user("late")).is_none());
        assert!(poll!(&mut waiting[2]).is_ready());
    }
}
