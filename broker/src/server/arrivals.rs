//! Who may hold memory for a large frame that is still arriving.
//!
//! Thousands of clients may each send half a frame and stop. They must not take all the memory, nor stand in one queue
//! with the clients that finish theirs. So a frame needs room in one of three pools, each a quarter of the
//! memory for requests:
//!
//! | pool | is for | so that |
//! |---|---|---|
//! | proven | connections that have finished a large frame | a crowd of new ones does not touch those at work |
//! | newest | the last few frames that found no room, last first | a new client does not wait for a crowd that came before it |
//! | queue | all, in order | nobody is passed over for ever |

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use crate::call::{Close, Loan, Pool};

const NEWEST_MAX: u64 = 32;
const LOOK_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Arrivals {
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

struct Contender<'a> {
    arrivals: &'a Arrivals,
    place: u64,
}

impl Drop for Contender<'_> {
    fn drop(&mut self) {
        self.arrivals.contenders.lock().remove(&self.place);
    }
}

impl Arrivals {
    pub(super) fn new(bytes_each: usize) -> Self {
        let [proven, newest, queue] = [bytes_each; 3].map(Pool::new);
        Arrivals {
            bytes_each,
            proven,
            newest,
            queue,
            contenders: Mutex::default(),
            waited: AtomicU64::new(0),
            dropped: AtomicU64::new(0),
        }
    }

    /// Waits without end behind frames that wait for the store, but only for `stall_timeout` behind frames that stall.
    pub(super) async fn enter(&self, bytes: usize, is_proven: bool, stall_timeout: Duration) -> Result<Loan, Close> {
        let try_ahead = |place: u64| {
            let proven = if is_proven { self.proven.try_borrow(bytes) } else { None };
            let is_last = || self.contenders.lock().last().is_none_or(|last| *last <= place);
            // One frame above a pool's size takes half the memory for requests, so a crowd may have only the one in the queue.
            proven.or_else(|| if bytes <= self.bytes_each && is_last() { self.newest.try_borrow(bytes) } else { None })
        };
        if let Some(loan) = try_ahead(u64::MAX) {
            return Ok(Some(loan));
        }
        let ahead = async {
            let contender = Contender { arrivals: self, place: self.waited.fetch_add(1, Ordering::SeqCst) };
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
                sleep(stall_timeout).await;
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

    pub(super) fn is_wanted(&self) -> bool {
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

    const STALL_TIMEOUT: Duration = Duration::from_secs(30);

    #[tokio::test(start_paused = true)]
    async fn a_crowd_holds_up_neither_a_proven_client_nor_one_that_comes_after_it() {
        let arrivals = Arrivals::new(10);
        let in_newest = arrivals.enter(10, false, STALL_TIMEOUT).await;
        let _in_queue = arrivals.enter(10, false, STALL_TIMEOUT).await;
        let mut crowd = Box::pin(join_all((0..100).map(|_| arrivals.enter(10, false, STALL_TIMEOUT))));
        assert!(timeout(STALL_TIMEOUT, &mut crowd).await.is_err());
        assert!(arrivals.enter(10, true, STALL_TIMEOUT).await.is_ok());

        let mut newcomer = Box::pin(arrivals.enter(10, false, STALL_TIMEOUT));
        assert!(poll!(&mut newcomer).is_pending());
        drop(in_newest);
        let _inside = tokio::select! {
            biased;
            _ = &mut crowd => panic!("the crowd has all got in"),
            entered = timeout(2 * LOOK_INTERVAL, newcomer) => entered.unwrap().unwrap(),
        };

        // Nobody has stalled so far, so the crowd waits on. Once somebody has, the old ones give up.
        assert!(timeout(10 * STALL_TIMEOUT, &mut crowd).await.is_err());
        assert_eq!(arrivals.contenders.lock().len(), NEWEST_MAX as usize - 1);
        arrivals.waited.fetch_add(NEWEST_MAX, Ordering::SeqCst);
        assert!(timeout(STALL_TIMEOUT, &mut crowd).await.is_err());
        arrivals.note_dropped();
        assert!(timeout(2 * STALL_TIMEOUT, crowd).await.unwrap().iter().all(Result::is_err));
    }
}
