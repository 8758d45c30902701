//! How one memory budget is shared out (R12).

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::api::Close;

/// Kafka's `socket.request.max.bytes`.
const FRAME_BYTES_MAX: usize = 100 << 20;
const FETCH_BYTES_MAX: usize = 16 << 20;
const SESSION_PARTITION_BYTES: usize = 256;
const REPLY_BYTES_FREE: usize = 64 << 10;
const REPLY_BYTES_MIN: usize = 1 << 20;

/// In eighths: two for requests, one for replies, one for reads from the store, one for background jobs and three for
/// the local tier.
pub(crate) struct Memory {
    eighth: usize,
    pub requests: Pool,
    /// Lets one frame finish when frames that are still arriving have taken the whole pool between them.
    pub overdraft: Pool,
    replies: Pool,
    /// Counts the partitions that fetch sessions remember.
    session_partitions: Pool,
}

/// Bytes that can be borrowed. Borrowers are served in order.
pub(crate) struct Pool {
    free: Arc<Semaphore>,
    size: usize,
}

pub(crate) type Loan = Option<OwnedSemaphorePermit>;

impl Pool {
    pub(crate) fn new(size: usize) -> Self {
        let size = size.min(u32::MAX as usize);
        Pool { free: Arc::new(Semaphore::new(size)), size }
    }

    /// Waits for `amount`, or for the whole pool if that is less.
    pub(crate) async fn borrow(&self, amount: usize) -> Loan {
        Arc::clone(&self.free).acquire_many_owned(amount.min(self.size) as u32).await.ok()
    }

    /// As [`Pool::borrow`], but gives `None` rather than wait.
    pub(crate) fn try_borrow(&self, amount: usize) -> Loan {
        Arc::clone(&self.free).try_acquire_many_owned(amount.min(self.size) as u32).ok()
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
            overdraft: Pool::new(1),
            replies: Pool::new(eighth),
            session_partitions: Pool::new(eighth / SESSION_PARTITION_BYTES),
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

    /// Covers a reply that has been built already. A large one must not wait, since it would do so uncounted.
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

    /// Some fetch may be waiting for memory.
    pub(crate) fn is_short_of_replies(&self) -> bool {
        self.replies.free.available_permits() < REPLY_BYTES_MIN
    }

    pub(crate) fn loading_bytes(&self) -> usize {
        self.eighth
    }

    pub(crate) fn job_bytes(&self) -> usize {
        self.eighth
    }

    pub(crate) fn local_tier_bytes(&self) -> usize {
        3 * self.eighth
    }
}
