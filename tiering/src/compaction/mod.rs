//! Compaction of the remote tier. It is a task of its own, so a long pass never holds up tiering.
//!
//! Small logs share a segment. A pass may die at any step: it leaves a log that is partly cleaner, and is begun again.

mod due;
mod keys;
mod pass;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use sakia_state::proto::{Compacted, command};
use sakia_state::{Log, Now, Offset, PartitionId, State};
use tokio::time::{Instant, sleep, timeout};

use self::due::{Due, due};
use self::pass::{Pass, PassError};
use crate::jobs::{Jobs, Tail};
use crate::segment::SegmentWriter;
use crate::trouble::within;

const SECTIONS_PER_SEGMENT_MAX: usize = 1024;
/// The longer a segment is in the making, the likelier it is that a merge has replaced what it read.
const SEGMENT_TIME_MAX: Duration = Duration::from_secs(5);
const COMMIT_TIMEOUT: Duration = Duration::from_secs(20);
/// For all the indexes that one round reads to find where tails begin.
const INDEXES_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) async fn run(jobs: Arc<Jobs>) {
    let node = &jobs.tiers.node;
    loop {
        sleep(jobs.interval).await;
        let state = node.state();
        let now = node.now();
        let deadline = Instant::now() + INDEXES_TIMEOUT;
        let mut queue = Vec::new();
        for (partition, log) in jobs.owned(&state) {
            queue.extend(jobs.pass_due(&state, partition, log, now, deadline).await);
        }
        drop(state);
        queue.sort_by_key(|due| due.dirty_bytes);
        let mut key_bytes = jobs.limits.memory_bytes / 4;
        while !queue.is_empty() {
            queue = jobs.compact(queue.into(), key_bytes).await;
            // Every further pass goes through the log again, so keys that did not fit get all the memory there is.
            key_bytes = jobs.memory.lasting_bytes_max();
        }
    }
}

/// The passes that share one loan of memory for their keys.
struct Passes {
    key_bytes: u64,
    waiting: VecDeque<Due>,
    /// What is left of those whose keys did not all fit.
    continued: Vec<Due>,
}

impl Jobs {
    async fn pass_due(
        &self,
        state: &State,
        partition: PartitionId,
        log: &Log,
        now: Now,
        deadline: Instant,
    ) -> Option<Due> {
        let settings = &state.topic_of(partition).filter(|topic| topic.settings.compact)?.settings;
        let due_before = |tail_base| due(state, partition, log, tail_base, now, self.interval, &self.limits);
        let Some(tail) = Tail::of(log, settings, now.cluster_ms) else { return due_before(log.tiered_end()) };
        let Some(section) = tail.first.section().filter(|_| tail.excess_bytes > 0) else {
            return due_before(tail.first.offsets.base);
        };
        // The tail begins inside a section, whose index is read only if a pass may be due.
        due_before(tail.first.offsets.end)?;
        let index = report(within(deadline, self.tiers.remote.index(tail.first, section)).await);
        due_before(index.map_or(tail.first.offsets.base, |index| tail.base_by(&index)))
    }

    /// Gives what is still dirty because its keys did not fit.
    async fn compact(&self, waiting: VecDeque<Due>, key_bytes: u64) -> Vec<Due> {
        let _memory = self.memory.borrow(key_bytes).await;
        let mut passes = Passes { key_bytes, waiting, continued: Vec::new() };
        let mut unfinished = None;
        while !passes.waiting.is_empty() || unfinished.is_some() {
            unfinished = self.compact_one_segment(unfinished, &mut passes).await;
        }
        passes.continued
    }

    /// Takes one step of as many passes as fit a segment. Gives back the last of them if it has further to go.
    async fn compact_one_segment(&self, mut resumed: Option<(Due, Pass)>, passes: &mut Passes) -> Option<(Due, Pass)> {
        let node = &self.tiers.node;
        if resumed.is_none() {
            resumed = self.begin_pass(passes.waiting.pop_front()?, passes).await;
        }
        let memory = self.memory.borrow(self.limits.segment_bytes / 2).await;
        let state = node.state();
        let began = Instant::now();
        let mut segment = SegmentWriter::new(&state, 0, 0).kept_in(&self.tiers.local);
        // Each with the index of its section, if it wrote one.
        let mut finished: Vec<(Due, Compacted, Option<usize>)> = Vec::new();
        let mut sections = 0;
        let mut bytes = 0;
        let mut unfinished = None;
        while let Some((due, mut pass)) = resumed.take() {
            let Some(step) = report(pass.step(self, &state, &mut segment).await) else { break };
            let section = step.wrote.then_some(sections);
            sections += usize::from(step.wrote);
            bytes += step.bytes_read;
            match pass.result() {
                Some(result) => finished.push((due, result, section)),
                None => unfinished = Some((due, pass, section)),
            }
            let room =
                unfinished.is_none() && finished.len() < SECTIONS_PER_SEGMENT_MAX && began.elapsed() < SEGMENT_TIME_MAX;
            if let Some(next) =
                passes.waiting.pop_front_if(|next| room && bytes + next.dirty_bytes < self.limits.large_bytes())
            {
                resumed = self.begin_pass(next, passes).await;
            }
        }
        let accepted = report(segment.commit(node).await).unwrap_or_default();
        drop(memory);
        let was_accepted = |section: Option<usize>| section.is_none_or(|index| accepted.get(index) == Some(&true));
        finished.retain(|(.., section)| was_accepted(*section));
        metrics::counter!("sakia_compaction_passes_total").increment(finished.len() as u64);
        let recorded = finished.iter().map(|(_, result, _)| node.execute(command::Kind::Compacted(*result)));
        let _ = timeout(COMMIT_TIMEOUT, join_all(recorded)).await;
        for (mut due, result, _) in finished.into_iter().filter(|(due, result, _)| result.clean_end < due.dirty.end.0) {
            due.dirty.base = Offset(result.clean_end);
            passes.continued.push(due);
        }
        unfinished.filter(|(.., section)| was_accepted(*section)).map(|(due, pass, _)| (due, pass))
    }

    async fn begin_pass(&self, due: Due, passes: &mut Passes) -> Option<(Due, Pass)> {
        match Pass::begin(self, &self.tiers.node.state(), due, passes.key_bytes).await {
            Ok(pass) if pass.end < due.dirty.end && passes.key_bytes < self.memory.lasting_bytes_max() => {
                passes.continued.push(due);
                None
            }
            Err(PassError::Gone) => None,
            begun => report(begun).map(|pass| (due, pass)),
        }
    }
}

fn report<T>(result: Result<T, impl std::fmt::Display>) -> Option<T> {
    let note = |error: &_| {
        metrics::counter!("sakia_compaction_failures_total").increment(1);
        tracing::warn!(%error, "a compaction pass stopped, and will be begun again");
    };
    result.inspect_err(note).ok()
}
