//! What each broker does for the partitions that it looks after, once every tier interval.
//!
//! A job plans from one state, stores a segment, and then offers it to the sequencer, which takes it only where the
//! extents are still those that were read. So a job may die at any step, or run twice, and costs only an orphan.

mod grace;
mod inputs;
mod limits;
mod plan;
mod purge;
mod recompress;
mod retention;
mod rewrite;
mod tail;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use sakia_state::limits::Caps;
use sakia_state::{Log, Offset, PartitionId, State};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until, timeout_at};

pub use self::limits::JobLimits;
use self::plan::{Job, PlannedSection};
pub(crate) use self::tail::Tail;
use crate::read::Tiers;

/// Records stay in the WAL for at least this long, or half an interval, so that tail readers find them in memory.
const WAL_DELAY_MAX: Duration = Duration::from_secs(5);
const JOBS_AT_ONCE: usize = 8;
/// So many of the largest fit in memory, so that one can read while another writes.
const LARGE_JOBS_AT_ONCE: usize = 2;
/// A round tiers at most this many segments of one partition each, and merges into at most as many of any kind, so that
/// a huge backlog does not hold up the rest.
const SEGMENTS_PER_ROUND: usize = 64;
/// While producers wait, a log whose owner has not tiered it for this long is tiered by another broker.
const OWNER_TIMEOUT_MS: i64 = 10_000;
/// Early rounds begin at least this far apart: the cluster's backlog may be other brokers', or unreadable.
const ROUND_MIN: Duration = Duration::from_millis(500);
const INTERVAL_MAX: Duration = Duration::from_secs(365 * 24 * 3600);
/// Tiering starts early at this many segments' worth for each broker, while its reads are still few and large.
const URGENT_SEGMENTS: u64 = 16;
/// With less, a small broker would run round after round for a backlog that is mostly the others'.
const URGENT_BYTES_MIN: u64 = 768 << 20;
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
    /// In KiB.
    memory: Semaphore,
    /// A permit for each thread that may compress.
    recompressing: Semaphore,
    /// Merges and purges take turns, as each would void what the other wrote.
    rewriting: tokio::sync::Mutex<()>,
    /// Extents that could not be read in this round. The next plans around them.
    unreadable: Mutex<BTreeSet<ExtentKey>>,
}

/// What a round, or a step of one, has done.
#[derive(Debug, Clone, Copy, Default)]
struct Progress {
    moved: bool,
    failed: bool,
    /// There was more than one round takes on.
    left_some: bool,
}

impl Jobs {
    pub fn new(tiers: &Arc<Tiers>, interval: Duration, limits: JobLimits) -> Arc<Self> {
        let memory = Semaphore::new(kibibytes(limits.memory_bytes) as usize * LARGE_JOBS_AT_ONCE);
        let interval = interval.clamp(Duration::from_millis(1), INTERVAL_MAX);
        Arc::new(Jobs {
            tiers: Arc::clone(tiers),
            interval,
            limits,
            caps: tiers.node.host().caps(),
            memory,
            recompressing: Semaphore::new(recompress::THREADS),
            rewriting: tokio::sync::Mutex::default(),
            unreadable: Mutex::default(),
        })
    }

    /// Waits for `bytes` of the jobs' memory, or for the most that one job may have if that is less.
    pub(crate) async fn borrow(&self, bytes: u64) -> Option<SemaphorePermit<'_>> {
        self.memory.acquire_many(kibibytes(bytes.min(self.limits.memory_bytes))).await.ok()
    }

    /// The logs that are this broker's to look after: those that clients with no zone are steered to it for, so that
    /// it has most of their bytes in memory.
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
        node.spawn_until_stopped(purge::run(Arc::clone(&self)));
        node.spawn_until_stopped(grace::watch(Arc::clone(&self)));
        let delay = WAL_DELAY_MAX.min(self.interval / 2);
        let urgent = || node.when(|state| self.is_urgent(state).then_some(()));
        let mut due = Instant::now() + self.interval - delay;
        let mut behind = false;
        loop {
            let hurried = behind || timeout_at(due, urgent()).await.is_ok();
            let began = Instant::now();
            let state = node.state();
            if !hurried {
                let _ = timeout_at(began + delay, urgent()).await;
            }
            let suspects = std::mem::take(&mut *self.unreadable.lock());
            let tiered = self.tier(&state, &suspects).await;
            drop(state);
            if began >= due {
                due = began + self.interval;
                self.expire().await;
            }
            let merged = self.merge(&suspects).await;
            behind = [tiered, merged].iter().any(|step| step.moved && step.left_some);
            if !behind {
                sleep_until(began + ROUND_MIN.min(delay)).await;
            }
        }
    }

    /// Whether tiering should not wait for its interval. For extents, on which producers may come to wait, every
    /// broker gives the same answer, whatever its memory (R16).
    fn is_urgent(&self, state: &State) -> bool {
        let untiered = state.untiered();
        let bytes_per_broker = URGENT_BYTES_MIN.max(URGENT_SEGMENTS * self.limits.segment_bytes);
        untiered.extents >= self.caps.untiered_extents_max(state) / 4
            || untiered.bytes >= bytes_per_broker * state.members().count().max(1) as u64
    }

    /// Moves what the WAL held in `earlier` to the remote tier.
    async fn tier(&self, earlier: &State, suspects: &BTreeSet<ExtentKey>) -> Progress {
        let state = self.tiers.node.state();
        metrics::gauge!("sakia_untiered_extents").set(state.untiered().extents as f64);
        metrics::gauge!("sakia_untiered_bytes").set(state.untiered().bytes as f64);
        let plan = |partition, log: &Log| {
            let end = earlier.log(partition).map_or(Offset(0), Log::end);
            plan::tiering(partition, log, end, suspects, &self.limits)
        };
        let mut sections = self.plan(&state, plan).await;
        sections.extend(self.neglected(&state).into_iter().flat_map(|(partition, log)| plan(partition, log)));
        let (jobs, packs) = plan::pack(sections, &self.limits);
        self.write(&state, jobs, packs + SEGMENTS_PER_ROUND).await
    }

    /// Other brokers' logs for which producers wait in vain: their owner is stuck, or is of a release that goes by its
    /// own memory. Only one broker steps in, so that a store which is slow for all does not get the work many times.
    fn neglected<'state>(&self, state: &'state State) -> Vec<(PartitionId, &'state Log)> {
        let node = &self.tiers.node;
        let helper = state.members().map(|it| (!it.draining, it.member.reader_version, it.member.nonce())).max();
        if self.caps.has_room_for_records(state) || helper.is_none_or(|(.., nonce)| nonce != node.nonce()) {
            return Vec::new();
        }
        let owned: BTreeSet<PartitionId> = self.owned(state).map(|(partition, _)| partition).collect();
        let since_ms = node.now().cluster_ms.saturating_sub(OWNER_TIMEOUT_MS);
        let waits = |log: &Log| log.extents_from(log.tiered_end()).next().is_some_and(|it| it.committed_ms <= since_ms);
        state.logs().filter(|(partition, log)| waits(log) && !owned.contains(partition)).collect()
    }

    async fn merge(&self, suspects: &BTreeSet<ExtentKey>) -> Progress {
        let _turn = self.rewriting.lock().await;
        let state = self.tiers.node.state();
        let now_ms = self.tiers.node.now().cluster_ms;
        let plan = |partition, log: &Log| match state.topic_of(partition) {
            Some(topic) => plan::merges(partition, log, &topic.settings, now_ms, suspects, &self.limits),
            None => Vec::new(),
        };
        let (jobs, _) = plan::pack(self.plan(&state, plan).await, &self.limits);
        self.write(&state, jobs, SEGMENTS_PER_ROUND).await
    }

    async fn plan(
        &self,
        state: &State,
        plan: impl Fn(PartitionId, &Log) -> Vec<PlannedSection>,
    ) -> Vec<PlannedSection> {
        let mut sections = Vec::new();
        for (seen, (partition, log)) in self.owned(state).enumerate() {
            sections.extend(plan(partition, log));
            if seen % LOGS_PER_YIELD == 0 {
                tokio::task::yield_now().await;
            }
        }
        sections
    }

    async fn write(&self, state: &State, mut jobs: Vec<Job>, jobs_max: usize) -> Progress {
        let left_some = jobs.len() > jobs_max;
        jobs.truncate(jobs_max);
        let began = Instant::now();
        let write = |job: Job| self.rewrite(state, job, began);
        let written: Vec<Progress> = stream::iter(jobs).map(write).buffer_unordered(JOBS_AT_ONCE).collect().await;
        Progress { moved: written.iter().any(|job| job.moved), failed: written.iter().any(|job| job.failed), left_some }
    }
}

fn kibibytes(bytes: u64) -> u32 {
    bytes.div_ceil(1024).try_into().unwrap_or(u32::MAX)
}
