//! How one memory budget is divided (R12).

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use sakia_state::limits::Usage;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::Close;

/// Kafka's `socket.request.max.bytes`.
const FRAME_BYTES_MAX: usize = 100 << 20;
const FETCH_BYTES_MAX: usize = 16 << 20;
const SESSION_PARTITION_BYTES: usize = 256;
const REPLY_BYTES_FREE: usize = 64 << 10;
const REPLY_BYTES_MIN: usize = 1 << 20;
/// Work that takes no more than this is not counted.
pub(crate) const WORK_BYTES_FREE: usize = 256 << 10;
const WORK_TIMEOUT: Duration = Duration::from_secs(30);

/// In eighths: two for requests, one for reads from the store, one for each of two background jobs and three for the
/// local tier. On top, fetch replies have one, whose bytes are mostly the local tier's own, and large decoded requests
/// and large replies to others than Fetch have half an eighth each. So have the caches of schemas.
pub(crate) struct Memory {
    eighth: usize,
    pub requests: Pool,
    decoded: Pool,
    answers: Pool,
    replies: Pool,
    /// Counts the partitions that fetch sessions remember.
    session_partitions: Pool,
    /// And those of share sessions, which a client cannot do without.
    share_partitions: Pool,
}

/// Bytes that can be borrowed. Borrowers are served in order.
pub(crate) struct Pool {
    free: Arc<Semaphore>,
    size: usize,
    waiting: AtomicUsize,
}

/// Counts a borrower for as long as it waits.
struct Waiting<'pool>(&'pool AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

pub(crate) type Loan = Option<OwnedSemaphorePermit>;

impl Pool {
    pub(crate) fn new(size: usize) -> Self {
        let size = size.min(u32::MAX as usize);
        Pool { free: Arc::new(Semaphore::new(size)), size, waiting: AtomicUsize::new(0) }
    }

    /// Waits for `amount`, or for the whole pool if that is less.
    pub(crate) async fn borrow(&self, amount: usize) -> Loan {
        if let Some(loan) = self.try_borrow(amount) {
            return Some(loan);
        }
        self.waiting.fetch_add(1, Ordering::SeqCst);
        let _waiting = Waiting(&self.waiting);
        Arc::clone(&self.free).acquire_many_owned(amount.min(self.size) as u32).await.ok()
    }

    /// As [`Pool::borrow`], but gives `None` rather than wait.
    pub(crate) fn try_borrow(&self, amount: usize) -> Loan {
        Arc::clone(&self.free).try_acquire_many_owned(amount.min(self.size) as u32).ok()
    }

    /// Somebody waits for what has been lent.
    pub(crate) fn is_wanted(&self) -> bool {
        self.waiting.load(Ordering::SeqCst) > 0
    }

    fn has_lent(&self, loan: &Loan) -> bool {
        loan.as_ref().is_some_and(|loan| Arc::ptr_eq(loan.semaphore(), &self.free))
    }

    /// Work that is larger than the pool takes all of it, and so runs alone.
    async fn borrow_for_work(&self, bytes: usize, what: &str) -> Result<Loan, Close> {
        if bytes <= WORK_BYTES_FREE {
            return Ok(None);
        }
        let refusal = |_| Close(format!("no memory came free for {what} of about {bytes} bytes; raise --memory"));
        timeout(WORK_TIMEOUT, self.borrow(bytes)).await.map_err(refusal)
    }

    pub(crate) fn lent(&self) -> usize {
        self.size - self.free.available_permits()
    }
}

impl Memory {
    pub(crate) fn new(bytes: usize) -> Self {
        let eighth = bytes / 8;
        Memory {
            eighth,
            requests: Pool::new(2 * eighth),
            decoded: Pool::new(eighth / 2),
            answers: Pool::new(eighth / 2),
            replies: Pool::new(eighth),
            session_partitions: Pool::new(eighth / SESSION_PARTITION_BYTES),
            share_partitions: Pool::new(eighth / SESSION_PARTITION_BYTES),
        }
    }

    pub(crate) fn request_bytes(&self) -> usize {
        self.requests.size
    }

    pub(crate) fn frame_bytes_max(&self) -> usize {
        FRAME_BYTES_MAX.min(self.eighth)
    }

    pub(crate) fn fetch_bytes_max(&self) -> usize {
        FETCH_BYTES_MAX.min(self.replies.size / 4)
    }

    /// How many of `wanted` bytes a fetch reply may have. A busy pool makes replies smaller long before it makes one
    /// wait, and a small reply never waits, so slow and cold consumers do not hold up those at the tail.
    pub(crate) async fn borrow_for_reply(&self, wanted: usize) -> (usize, Loan) {
        if wanted <= REPLY_BYTES_FREE {
            return (wanted, None);
        }
        let granted = wanted.min((self.replies.free.available_permits() / 4).max(REPLY_BYTES_MIN));
        (granted, self.replies.borrow(granted).await)
    }

    pub(crate) async fn borrow_for_decoding(&self, bytes: usize) -> Result<Loan, Close> {
        self.decoded.borrow_for_work(bytes, "a decoded request").await
    }

    /// Covers a reply other than a fetch's, from before it is built until it has been written.
    pub(crate) async fn borrow_for_answer(&self, bytes: usize) -> Result<Loan, Close> {
        self.answers.borrow_for_work(bytes, "a reply").await
    }

    pub(super) fn is_for_answer(&self, loan: &Loan) -> bool {
        self.answers.has_lent(loan)
    }

    /// Somebody waits for the pool that this is from.
    pub(super) fn is_wanted(&self, loan: &Loan) -> bool {
        [&self.requests, &self.decoded, &self.replies].iter().any(|pool| pool.has_lent(loan) && pool.is_wanted())
    }

    /// Where a reply that a client can multiply at will is cut off.
    pub(crate) fn answer_bytes_max(&self) -> usize {
        self.eighth
    }

    /// Covers a reply that was built with nothing borrowed for it. A large one must not wait, since it would do so uncounted.
    pub(crate) async fn cover_reply(&self, bytes: usize) -> Result<Loan, Close> {
        match bytes {
            ..=REPLY_BYTES_FREE => Ok(None),
            _ if bytes <= REPLY_BYTES_MIN => Ok(self.replies.borrow(bytes).await),
            _ => self
                .replies
                .try_borrow(bytes)
                .map(Some)
                .ok_or_else(|| Close(format!("no memory is free for a reply of {bytes} bytes"))),
        }
    }

    pub(crate) fn try_borrow_for_session(&self, partitions: usize) -> Loan {
        self.session_partitions.try_borrow(partitions).filter(|_| partitions <= self.session_partitions.size)
    }

    pub(crate) fn try_borrow_for_share_session(&self, partitions: usize) -> Loan {
        self.share_partitions.try_borrow(partitions).filter(|_| partitions <= self.share_partitions.size)
    }

    pub(crate) fn share_sessions(&self) -> Usage {
        Usage::new("share-session-partitions", self.share_partitions.lent(), self.share_partitions.size)
    }

    /// Some reply may be waiting for memory that others hold until they are written.
    pub(crate) fn is_short_of_replies(&self) -> bool {
        self.replies.free.available_permits() < REPLY_BYTES_MIN || self.answers.is_wanted() || self.decoded.is_wanted()
    }

    pub(crate) fn loading_bytes(&self) -> usize {
        self.eighth
    }

    pub(crate) fn schema_bytes(&self) -> usize {
        self.eighth / 2
    }

    pub(crate) fn job_bytes(&self) -> usize {
        self.eighth
    }

    pub(crate) fn local_tier_bytes(&self) -> usize {
        3 * self.eighth
    }
}
