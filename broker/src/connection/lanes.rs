//! Who may hold memory for a large frame that is still arriving.
//!
//! Thousands of clients may each send half a frame and stop. They must not take the whole pool, nor stand in one queue
//! with the clients that finish theirs. So a frame needs room in one of three lanes, each a quarter of the pool:
//!
//! | lane | is for | so that |
//! |---|---|---|
//! | proven | connections that have finished a large frame | a crowd of new ones does not touch those at work |
//! | newest | the last few frames that found no room, last first | a new client does not wait for a crowd that came before it |
//! | queue | all, in order | nobody is passed over for ever |

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use crate::api::Close;
use crate::memory::{Loan, Pool};

const NEWEST_MAX: u64 = 32;
const LOOK_INTERVAL: Duration = Duration::from_millis(20);

pub(crate) struct Lanes {
    bytes_each: usize,
    proven: Pool,
    newest: Pool,
    queue: Pool,
    /// The places of the frames that may still get into `newest`.
    contenders: Mutex<BTreeSet<u64>>,
    /// How many frames have ever had to wait, and how many have been dropped for stalling.
    waited: AtomicU64,
    dropped: AtomicU64,
}

struct Contender<'lanes> {
    lanes: &'lanes Lanes,
    place: u64,
}

impl Drop for Contender<'_> {
    fn drop(&mut self) {
        self.lanes.contenders.lock().remove(&self.place);
    }
}

impl Lanes {
    pub(crate) fn new(bytes_each: usize) -> Self {
        let [proven, newest, queue] = [bytes_each; 3].map(Pool::new);
        Lanes {
            bytes_each,
            proven,
            newest,
            queue,
            contenders: Mutex::default(),
            waited: AtomicU64::new(0),
            dropped: AtomicU64::new(0),
        }
    }

    /// Waits without end behind frames that wait for the store, but only for `patience` behind frames that stall.
    pub(super) async fn enter(&self, bytes: usize, is_proven: bool, patience: Duration) -> Result<Loan, Close> {
        let try_ahead = |place: u64| {
            let proven = if is_proven { self.proven.try_borrow(bytes) } else { None };
            let is_last = || self.contenders.lock().last().is_none_or(|last| *last <= place);
            // One frame above a lane's size takes half the pool, so a crowd may have only the one in the queue.
            proven.or_else(|| if bytes <= self.bytes_each && is_last() { self.newest.try_borrow(bytes) } else { None })
        };
        if let Some(loan) = try_ahead(u64::MAX) {
            return Ok(Some(loan));
        }
        let ahead = async {
            let contender = Contender { lanes: self, place: self.waited.fetch_add(1, Ordering::SeqCst) };
            self.contenders.lock().insert(contender.place);
            while self.waited.load(Ordering::SeqCst) - contender.place <= NEWEST_MAX {
                sleep(LOOK_INTERVAL).await;
                if let Some(loan) = try_ahead(contender.place) {
                    return Ok(Some(loan));
                }
            }
            drop(contender);
            loop {
                let dropped = self.dropped.load(Ordering::SeqCst);
                sleep(patience).await;
                if self.dropped.load(Ordering::SeqCst) != dropped {
                    return Err(Close::because("a frame waited too long behind others that stalled"));
                }
            }
        };
        tokio::select! {
            biased;
            loan = self.queue.borrow(bytes) => Ok(loan),
            loan = ahead => loan,
        }
    }

    pub(crate) fn is_wanted(&self) -> bool {
        self.queue.is_wanted()
    }

    pub(super) fn note_dropped(&self) {
        self.dropped.fetch_add(1, Ordering::SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use futures::poll;
    use tokio::time::timeout;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(30);

    #[tokio::test(start_paused = true)]
    async fn a_crowd_holds_up_neither_a_proven_client_nor_one_that_comes_after_it() {
        let lanes = Lanes::new(10);
        let (in_newest, _in_queue) = (lanes.enter(10, false, PATIENCE).await, lanes.enter(10, false, PATIENCE).await);
        let mut crowd = Box::pin(join_all((0..100).map(|_| lanes.enter(10, false, PATIENCE))));
        assert!(timeout(PATIENCE, &mut crowd).await.is_err());
        assert!(lanes.enter(10, true, PATIENCE).await.is_ok());

        let mut newcomer = Box::pin(lanes.enter(10, false, PATIENCE));
        assert!(poll!(&mut newcomer).is_pending());
        drop(in_newest);
        let _inside = tokio::select! {
            biased;
            _ = &mut crowd => panic!("the crowd has all got in"),
            entered = timeout(2 * LOOK_INTERVAL, newcomer) => entered.unwrap().unwrap(),
        };

        // Nobody has stalled so far, so the crowd waits on. Once somebody has, the old ones give up.
        assert!(timeout(10 * PATIENCE, &mut crowd).await.is_err());
        assert_eq!(lanes.contenders.lock().len(), NEWEST_MAX as usize - 1);
        lanes.waited.fetch_add(NEWEST_MAX, Ordering::SeqCst);
        assert!(timeout(PATIENCE, &mut crowd).await.is_err());
        lanes.note_dropped();
        assert!(timeout(2 * PATIENCE, crowd).await.unwrap().iter().all(Result::is_err));
    }
}
