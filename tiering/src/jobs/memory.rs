//! The memory that a broker's jobs share: two jobs' worth of their own, and beyond that up to half of the local tier's.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::local::LocalTier;

pub(crate) struct JobMemory {
    /// In KiB.
    free: Semaphore,
    own_bytes: u64,
    lent_bytes: Mutex<u64>,
    local: Arc<LocalTier>,
}

/// Memory that counts against the jobs until it is dropped.
pub struct Loan<'memory> {
    memory: &'memory JobMemory,
    kibibytes: u32,
}

impl JobMemory {
    pub(super) fn new(own_bytes: u64, local: Arc<LocalTier>) -> Self {
        let all = kibibytes(own_bytes) as usize + kibibytes(local.memory_bytes() as u64 / 2) as usize;
        JobMemory { free: Semaphore::new(all), own_bytes, lent_bytes: Mutex::new(0), local }
    }

    /// One loan of up to this size may be kept while its holder waits for another, as any other still fits beside it.
    pub(crate) fn lasting_bytes_max(&self) -> u64 {
        self.local.memory_bytes() as u64 / 2
    }

    /// Waits for `bytes`, or for all of the jobs' own if that is less.
    pub(crate) async fn borrow(&self, bytes: u64) -> Loan<'_> {
        let kibibytes = kibibytes(bytes.min(self.own_bytes));
        self.free.acquire_many(kibibytes).await.into_iter().for_each(|permit| permit.forget());
        self.count(kibibytes, u64::saturating_add);
        Loan { memory: self, kibibytes }
    }

    fn count(&self, kibibytes: u32, change: fn(u64, u64) -> u64) {
        let mut lent_bytes = self.lent_bytes.lock();
        *lent_bytes = change(*lent_bytes, u64::from(kibibytes) << 10);
        self.local.lend(lent_bytes.saturating_sub(self.own_bytes) as usize);
    }
}

impl Loan<'_> {
    /// Gives back all but `bytes`.
    pub fn shrink_to(&mut self, bytes: u64) {
        let returned = self.kibibytes.saturating_sub(kibibytes(bytes));
        self.kibibytes -= returned;
        self.memory.count(returned, u64::saturating_sub);
        self.memory.free.add_permits(returned as usize);
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

fn kibibytes(bytes: u64) -> u32 {
    bytes.div_ceil(1024).try_into().unwrap_or(u32::MAX)
}
