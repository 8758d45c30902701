//! Timing transactions out. The time in which a transaction's requests waited for the store does not count.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use sakia_kernels::transaction::{TimeoutFacts, should_abort_idle_transaction};

use super::Transaction;
use crate::Draft;
use crate::draft::{Halt, TimedOut};
use crate::format::Format;
use crate::proto::{StoreWaits, TransactionExtended, Waited, fact};

/// In place of a producer id: a broker has held up requests before it could know whose they are.
pub const ANY_PRODUCER: i64 = -1;
/// Allowed for the waits of a broker that could not be asked. It is time enough for one to be evicted, or to come back.
const UNHEARD_WAIT_MS: i64 = 10_000;
/// Waits are recorded once they add up to one part in so many of the time-out, so short ones cost no entry.
const RECORDED_FRACTION: i64 = 10;
/// They are also recorded once there are this many, since a broker remembers only some more than that one by one.
pub const UNRECORDED_WAITS_MAX: usize = 128;

impl Transaction {
    /// From when on its waits for the store are known only to the brokers that took its requests.
    pub fn waits_unrecorded_since_ms(&self) -> i64 {
        self.waited.map_or(self.started_ms, |waited| waited.until_ms)
    }
}

/// The parts of `waits` after `since_ms` that no other covers.
fn without_overlaps(mut waits: Vec<Range<i64>>, since_ms: i64) -> Vec<Range<i64>> {
    waits.sort_by_key(|wait| wait.start);
    let mut covered_ms = since_ms;
    let uncovered = |wait: &Range<i64>| {
        let part = wait.start.max(covered_ms)..wait.end;
        covered_ms = covered_ms.max(wait.end);
        part
    };
    waits.iter().map(uncovered).filter(|part| !part.is_empty()).collect()
}

impl Draft {
    /// The transactions that this entry times out.
    pub fn timed_out(&self) -> &[TimedOut] {
        &self.timed_out
    }

    /// Aborts the transactions that had timed out when the waits were gathered, and records the waits of the others.
    pub(super) fn review_timeouts(&mut self, gathered: &StoreWaits) -> Result<(), Halt> {
        let until_ms = gathered.until_ms.min(self.state.time_ms);
        let mut by_producer = BTreeMap::<i64, Vec<Range<i64>>>::new();
        for wait in &gathered.waits {
            let at = |ago_ms| gathered.until_ms.saturating_sub_unsigned(ago_ms).min(until_ms);
            by_producer.entry(wait.producer_id).or_default().push(at(wait.began_ago_ms)..at(wait.ended_ago_ms));
        }

        let mut late = BTreeMap::new();
        let mut extended = Vec::new();
        for transaction in self.state.open_transactions() {
            let Transaction { status, started_ms, timeout_ms, .. } = *transaction;
            let producer_id = transaction.producer.producer_id;
            let waits = [producer_id, ANY_PRODUCER].into_iter().filter_map(|id| by_producer.get(&id));
            let waits = without_overlaps(waits.flatten().cloned().collect(), transaction.waits_unrecorded_since_ms());
            let unrecorded_ms = waits.iter().map(|it| it.end.saturating_sub(it.start)).fold(0, i64::saturating_add);
            let waited_ms = unrecorded_ms.saturating_add(transaction.waited.unwrap_or_default().total_ms);
            let is_worth_recording =
                unrecorded_ms > i64::from(timeout_ms) / RECORDED_FRACTION || waits.len() >= UNRECORDED_WAITS_MAX;
            if should_abort_idle_transaction(TimeoutFacts {
                status,
                started_ms,
                timeout_ms,
                timeout_ms_max: self.state.settings().transaction_timeout_max_ms,
                waited_ms: waited_ms.saturating_add(if gathered.incomplete { UNHEARD_WAIT_MS } else { 0 }),
                now_ms: until_ms,
            }) {
                let open_ms = until_ms.saturating_sub(started_ms);
                late.insert(producer_id, TimedOut { id: Arc::clone(&transaction.id), timeout_ms, open_ms, waited_ms });
            } else if is_worth_recording && !gathered.incomplete {
                let waited = Some(Waited { total_ms: waited_ms, until_ms });
                extended.push(TransactionExtended { producer_id, partitions: Vec::new(), waited });
            }
        }
        // At format 1 the brokers go on remembering the waits, and report them all each time.
        let format = self.state.format();
        for extended in extended.into_iter().filter(|extended| extended.needs().format <= format) {
            self.record(fact::Kind::TransactionExtended(extended))?;
        }
        self.abort_open(|transaction| late.contains_key(&transaction.producer.producer_id))?;
        self.timed_out.extend(late.into_values());
        Ok(())
    }
}
