//! Beginning a restored copy's grace period, and reporting what it keeps, so that its end is no surprise (R17).

use std::sync::Arc;
use std::time::Duration;

use sakia_state::proto::command;
use sakia_state::{PartitionId, State};
use sakia_wal::{Finding, Findings};
use tokio::time::{sleep, timeout};

use super::Jobs;
use super::retention::overdue_bytes;
use crate::read::Tiers;

const WATCH_INTERVAL: Duration = Duration::from_secs(5);
const HOUR_MS: i64 = 3600 * 1000;
/// From this long before its end, a grace period that has records to delete fails the doctor.
const WARNING_MS: i64 = 24 * HOUR_MS;

/// A restored copy's grace period.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Grace {
    pub left_ms: i64,
    /// Those that are still in it.
    pub topics: usize,
    /// About how much would expire if it ended now.
    pub overdue_bytes: u64,
}

impl Tiers {
    /// `None` outside a grace period.
    pub fn grace(&self, state: &State) -> Option<Grace> {
        let now = self.node.now();
        // The period that ends first is the one to hear of.
        let of_topics = state.topics().filter_map(|topic| state.topic_grace_left_ms(topic.id, now.cluster_ms));
        let left_ms = of_topics.chain(state.grace_left_ms(now.cluster_ms)).min()?;
        let kept = |topic| state.topic(topic).filter(|_| state.is_in_grace(topic, now.cluster_ms));
        let overdue = |(partition, log): (PartitionId, _)| {
            let settings = kept(partition.topic).map(|topic| topic.settings).filter(|settings| settings.delete)?;
            Some(overdue_bytes(log, &settings, now))
        };
        let topics = state.topics().filter_map(|topic| kept(topic.id)).count();
        Some(Grace { left_ms, topics, overdue_bytes: state.logs().filter_map(overdue).sum() })
    }
}

pub(super) async fn watch(jobs: Arc<Jobs>) {
    let node = &jobs.tiers.node;
    let mut was_sequencer = false;
    loop {
        let state = node.state();
        let is_sequencer = state.is_sequencer(node.nonce());
        // A process that has only just taken over may still go by the time of the moment that was restored.
        let begins = std::mem::replace(&mut was_sequencer, is_sequencer)
            && is_sequencer
            && matches!(node.rehearse(&state, &command::Kind::begin_grace()), Ok((_, true)));
        report(&state, jobs.tiers.grace(&state), node.findings());
        drop(state);
        if begins {
            let _ = timeout(WATCH_INTERVAL, node.submit(command::Kind::begin_grace())).await;
        }
        sleep(WATCH_INTERVAL).await;
    }
}

fn report(state: &State, grace: Option<Grace>, findings: &Findings) {
    let Grace { left_ms, topics, overdue_bytes } = grace.unwrap_or_default();
    metrics::gauge!("sakia_grace_seconds").set((left_ms / 1000) as f64);
    metrics::gauge!("sakia_grace_overdue_bytes").set(overdue_bytes as f64);
    let hours = left_ms / HOUR_MS;
    let evidence = || {
        format!(
            "nothing that was restored or undeleted expires for {hours} more hours, or until sakia grace end; {overdue_bytes} \
             bytes in its {topics} topics are past their retention"
        )
    };
    match grace {
        Some(_) => findings.raise(Finding::CopyKept, evidence()),
        None => findings.clear(Finding::CopyKept),
    }
    let has_old_member = state.members().any(|it| !it.member.knows_grace());
    if overdue_bytes == 0 {
        findings.clear(Finding::CopyExpiring);
    } else if left_ms <= WARNING_MS {
        findings.raise(Finding::CopyExpiring, evidence());
    } else if has_old_member {
        let evidence = format!("{overdue_bytes} bytes expire if a broker of an earlier release becomes the sequencer");
        findings.raise(Finding::CopyExpiring, evidence);
    }
}
