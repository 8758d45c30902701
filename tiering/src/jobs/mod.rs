//! A broker's background work on the logs: tiering slices of the WAL, and looking after the partitions that it leads.
//!
//! A job plans from one state, stores a segment, and then offers it to the sequencer, which takes it only where the
//! extents are still those that were read. So a job may die at any step, or run twice, and costs only an orphan.

mod grace;
mod inputs;
mod limits;
mod memory;
mod paging;
mod plan;
mod purge;
mod recompress;
mod retention;
mod rewrite;
mod slices;
mod tail;
mod tier;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use sakia_state::limits::Caps;
use sakia_state::{Log, ObjectId, Offset, PartitionId, State};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

pub use self::limits::JobLimits;
use self::memory::JobMemory;
pub use self::memory::Loan;
use self::plan::Job;
pub use self::retention::{overdue_bytes, retention_used};
pub(crate) use self::tail::Tail;
use crate::read::Tiers;

const JOBS_AT_ONCE: usize = 4;
/// The jobs' own memory holds so many of the largest, so that one can read while another writes.
const LARGE_JOBS_AT_ONCE: usize = 2;
/// A round merges into at most this many segments, so that a huge backlog does not hold up retention.
const SEGMENTS_PER_ROUND: usize = 64;
const INTERVAL_MAX: Duration = Duration::from_secs(365 * 24 * 3600);
/// A round begins early once the state has grown by this many extents.
const EXTENTS_PER_ROUND: u64 = 1 << 18;
/// Planning looks at this many logs between yields.
const LOGS_PER_YIELD: usize = 128;

/// An extent, by its partition and its end.
type ExtentKey = (PartitionId, Offset);

/// One broker's background work.
pub struct Jobs {
    pub(crate) tiers: Arc<Tiers>,
    pub(crate) interval: Duration,
    pub(crate) limits: JobLimits,
    pub(crate) caps: Caps,
    pub(crate) memory: JobMemory,
    /// A permit for each thread that may compress.
    recompressing: Semaphore,
    /// Merges, purges and paging out take turns, as each would void what the other wrote.
    rewriting: tokio::sync::Mutex<()>,
    /// The segments whose sections are being moved out, and must not be paged out meanwhile.
    purging: Mutex<BTreeSet<ObjectId>>,
}

/// What some jobs have done.
#[derive(Debug, Default)]
struct Progress {
    moved: bool,
    failed: bool,
    /// The next attempt plans around these.
    unreadable: BTreeSet<ExtentKey>,
}

impl Progress {
    fn and(mut self, other: Progress) -> Progress {
        self.unreadable.extend(other.unreadable);
        Progress { moved: self.moved || other.moved, failed: self.failed || other.failed, ..self }
    }
}

impl Jobs {
    pub fn new(tiers: &Arc<Tiers>, interval: Duration, limits: JobLimits) -> Arc<Self> {
        Arc::new(Jobs {
            tiers: Arc::clone(tiers),
            interval: interval.clamp(Duration::from_millis(1), INTERVAL_MAX),
            limits,
            caps: tiers.node.host().caps(),
            memory: JobMemory::new(limits.memory_bytes * LARGE_JOBS_AT_ONCE as u64, Arc::clone(&tiers.local)),
            recompressing: Semaphore::new(recompress::THREADS),
            rewriting: tokio::sync::Mutex::default(),
            purging: Mutex::default(),
        })
    }

    /// The most that one job takes.
    pub fn job_bytes(&self) -> u64 {
        self.limits.memory_bytes
    }

    /// Waits for memory, for other work that writes segments.
    pub async fn borrow(&self, bytes: u64) -> Loan<'_> {
        self.memory.borrow(bytes).await
    }

    /// The logs that are this broker's to look after: those that clients with no zone are steered to it for.
    pub(crate) fn owned<'state>(
        &self,
        state: &'state State,
    ) -> impl Iterator<Item = (PartitionId, &'state Log)> + Send {
        let steering = state.steering(None);
        let nonce = self.tiers.node.nonce();
        state.logs().filter(move |(partition, log)| {
            !log.extents().is_empty() && steering.leader(*partition).is_some_and(|owner| owner.member.nonce() == nonce)
        })
    }

    pub(crate) async fn run(self: Arc<Self>) {
        let node = &self.tiers.node;
        node.spawn_until_stopped(tier::run(Arc::clone(&self)));
        node.spawn_until_stopped(purge::run(Arc::clone(&self)));
        node.spawn_until_stopped(grace::watch(Arc::clone(&self)));
        let mut due = Instant::now() + self.interval;
        let mut suspects = BTreeSet::new();
        let mut behind = false;
        loop {
            if !behind {
                let extents_max = node.state().remote_extents() + EXTENTS_PER_ROUND;
                let _ = timeout_at(due, node.when(|state| (state.remote_extents() >= extents_max).then_some(()))).await;
            }
            // Retention stops at a page, and may have further to go once that is paged in.
            behind = self.page_in_due().await;
            if behind || Instant::now() >= due {
                due = Instant::now() + self.interval;
                self.expire().await;
                behind |= self.page_in_due().await;
            }
            let (merged, left_some) = self.merge(&suspects).await;
            suspects = merged.unreadable;
            behind |= merged.moved && left_some;
            behind |= self.page_out(&suspects).await;
            metrics::gauge!("sakia_remote_extents").set(node.state().remote_extents() as f64);
        }
    }

    /// Also says whether there were more merges than one round takes on.
    async fn merge(&self, suspects: &BTreeSet<ExtentKey>) -> (Progress, bool) {
        let _turn = self.rewriting.lock().await;
        let state = self.tiers.node.state();
        let sections = self.plan(&state, |partition, log| self.merges(&state, partition, log, suspects)).await;
        let mut jobs = self.pack(&state, sections, self.limits.pack_bytes());
        let left_some = jobs.len() > SEGMENTS_PER_ROUND;
        jobs.truncate(SEGMENTS_PER_ROUND);
        (self.write(&state, jobs).await, left_some)
    }

    async fn plan<T, Planned: IntoIterator<Item = T>>(
        &self,
        state: &State,
        plan: impl Fn(PartitionId, &Log) -> Planned,
    ) -> Vec<T> {
        let mut all = Vec::new();
        for (seen, (partition, log)) in self.owned(state).enumerate() {
            all.extend(plan(partition, log));
            if seen % LOGS_PER_YIELD == 0 {
                tokio::task::yield_now().await;
            }
        }
        all
    }

    async fn write(&self, state: &State, jobs: Vec<Job>) -> Progress {
        let began = Instant::now();
        let write = |job: Job| async move {
            let window_bytes = self.limits.input_bytes(job.bytes);
            self.commit(self.store(state, vec![job], window_bytes, began).await).await
        };
        let written: Vec<Progress> = stream::iter(jobs).map(write).buffer_unordered(JOBS_AT_ONCE).collect().await;
        written.into_iter().fold(Progress::default(), Progress::and)
    }
}
