//! Telling the operator of the transactions that a stored entry has timed out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sakia_state::TimedOut;
use tokio::time::Instant;

use crate::findings::{Finding, Findings};

const REPEATS_WITHIN: Duration = Duration::from_secs(3600);
/// Long enough for the finding to last while a producer starts over again and again.
const FINDING_STANDS_FOR: Duration = Duration::from_secs(600);
/// Beyond this many ids, those remembered so far are forgotten. One that keeps timing out is soon back.
const IDS_MAX: usize = 10_000;

/// When each transactional id last timed out.
#[derive(Default)]
pub(super) struct TimeoutLog(BTreeMap<Arc<str>, Instant>);

impl TimeoutLog {
    pub(super) fn report(&mut self, timed_out: TimedOut, findings: &Findings) {
        let TimedOut { id, timeout_ms, open_ms, waited_ms } = timed_out;
        tracing::warn!(
            transactional_id = &*id,
            timeout_ms,
            open_ms,
            waited_ms,
            "a transaction timed out and is aborted"
        );
        metrics::counter!("sakia_transaction_timeouts_total").increment(1);
        if self.0.len() >= IDS_MAX {
            self.0.clear();
        }
        if self.0.insert(id, Instant::now()).is_some_and(|last| last.elapsed() < REPEATS_WITHIN) {
            let evidence = format!(
                "a transactional id has timed out again: its time-out is {timeout_ms} ms, and its transaction was open \
                 for {open_ms} ms, of which it waited {waited_ms} ms for the store"
            );
            findings.raise_for(FINDING_STANDS_FOR, Finding::TransactionsTimingOut, evidence);
        }
    }
}
