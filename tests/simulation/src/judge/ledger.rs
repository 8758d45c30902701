//! What clients sent and what they were told. Every record is unique, so any two accounts of it can be compared.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use uuid::Uuid;

use crate::run::{Check, Run};

/// Every record carries these bytes, so they can be recognised in a message.
pub(crate) const RECORD_MARK: [u8; 8] = *b"a-record";

/// A record's number, in the order of sending.
pub(crate) type Value = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Policy {
    Keep,
    /// With this `retention.ms`.
    Expire(i64),
    Compact,
    /// Kept, and visible from their timestamps on.
    Scheduled,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Topic {
    pub name: &'static str,
    pub id: Uuid,
    pub policy: Policy,
}

/// One partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub topic: Topic,
    pub index: i32,
}

impl std::fmt::Display for Place {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}-{}", self.topic.name, self.index)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Sent {
    pub place: Place,
    /// Records of one writer keep their order in a partition.
    pub writer: Option<u64>,
    pub transaction: Option<usize>,
    pub key: u8,
    /// For a frame before the value.
    pub schema_id: Option<i32>,
    /// `None` for a tombstone.
    pub length: Option<usize>,
    pub timestamp: i64,
}

impl Sent {
    pub fn bytes(&self, value: Value) -> Option<Vec<u8>> {
        let body = vec![value as u8; self.length?];
        Some(self.schema_id.map(|id| sakia_schema::framed(id, &body)).unwrap_or(body))
    }
}

/// What an offset holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cell {
    Record(Value),
    Marker { producer_id: i64, commit: bool },
}

/// What is known of a transaction's end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Nobody has asked to commit it.
    Undecided,
    CommitAsked,
    Committed,
    Aborted,
}

/// Each partition's end in a cut, and the first offsets of the transactions that were open in it.
pub(crate) type CutOffsets = BTreeMap<Place, (i64, BTreeSet<i64>)>;

/// What clients had been told by some time.
pub(crate) struct Acknowledged {
    ends: Vec<(Place, i64)>,
    transactions: Vec<Verdict>,
}

struct Record {
    sent: Sent,
    offset: Option<i64>,
    refused: bool,
}

#[derive(Default)]
struct Log {
    cells: BTreeMap<i64, Cell>,
    by_writer: BTreeMap<(u64, Value), i64>,
    /// Offsets that a poll of a compacted log passed over.
    gaps: Vec<Range<i64>>,
    trim_asked: i64,
    trim_acknowledged: i64,
}

pub(crate) struct Ledger {
    run: Arc<Run>,
    records: Vec<Record>,
    logs: BTreeMap<Place, Log>,
    transactions: Vec<Verdict>,
}

impl Ledger {
    pub fn new(run: &Arc<Run>) -> Self {
        Ledger { run: Arc::clone(run), records: Vec::new(), logs: BTreeMap::new(), transactions: Vec::new() }
    }

    pub fn send(&mut self, sent: Sent) -> Value {
        self.records.push(Record { sent, offset: None, refused: false });
        self.records.len() - 1
    }

    pub fn sent(&self, value: Value) -> Option<Sent> {
        self.records.get(value).map(|record| record.sent)
    }

    /// Every attempt to write the record has failed for certain.
    pub fn refused(&mut self, value: Value) {
        let record = &mut self.records[value];
        record.refused = true;
        self.run.demand(record.offset.is_none(), Check::Phantom, format_args!("refused record {value} is in the log"));
    }

    /// An ack or a poll has said what an offset holds.
    pub fn found(&mut self, place: Place, offset: i64, cell: Cell) {
        let run = &self.run;
        let log = self.logs.entry(place).or_default();
        let known = *log.cells.entry(offset).or_insert(cell);
        run.demand(known == cell, Check::TwoValues, format_args!("{place} at {offset} is {known:?} and {cell:?}"));
        let Cell::Record(value) = cell else { return };
        let Some(record) = self.records.get_mut(value).filter(|record| record.sent.place == place) else {
            return run.fail(Check::Phantom, format_args!("record {value} was never sent to {place}"));
        };
        run.demand(!record.refused, Check::Phantom, format_args!("refused record {value} is in {place} at {offset}"));
        let first = *record.offset.get_or_insert(offset);
        let detail = format_args!("record {value} is in {place} at {first} and {offset}");
        run.demand(first == offset, Check::Duplicate, detail);
        if let Some(writer) = record.sent.writer {
            log.by_writer.insert((writer, value), first);
            let before = log.by_writer.range((writer, 0)..(writer, value)).next_back();
            let after = log.by_writer.range((writer, value + 1)..(writer, Value::MAX)).next();
            let in_order = before.is_none_or(|(_, at)| *at < first) && after.is_none_or(|(_, at)| *at > first);
            run.demand(in_order, Check::Reordered, format_args!("record {value} in {place} at {offset}"));
        }
    }

    pub fn cell(&self, place: Place, offset: i64) -> Option<Cell> {
        self.logs.get(&place)?.cells.get(&offset).copied()
    }

    /// No broker may report a log end below this from now on.
    pub fn end(&self, place: Place) -> i64 {
        self.logs.get(&place).and_then(|log| log.cells.last_key_value()).map_or(0, |(offset, _)| offset + 1)
    }

    /// No broker may report a log start below this from now on.
    pub fn start(&self, place: Place) -> i64 {
        self.logs.get(&place).map_or(0, |log| log.trim_acknowledged)
    }

    pub fn trim_asked(&mut self, place: Place, offset: i64) {
        let log = self.logs.entry(place).or_default();
        log.trim_asked = log.trim_asked.max(offset);
    }

    pub fn trim_acknowledged(&mut self, place: Place, offset: i64) {
        let log = self.logs.entry(place).or_default();
        log.trim_acknowledged = log.trim_acknowledged.max(offset);
    }

    /// Whether anything allows the records below `start` to be gone, when the fastest clock says `now_ms`.
    pub fn may_start_at(&self, place: Place, start: i64, now_ms: i64) -> bool {
        let Some(log) = self.logs.get(&place).filter(|log| start > log.trim_asked) else {
            return self.logs.contains_key(&place) || start == 0 || matches!(place.topic.policy, Policy::Expire(_));
        };
        let Policy::Expire(retention_ms) = place.topic.policy else { return false };
        log.cells.range(log.trim_asked..start).all(|(_, cell)| match cell {
            Cell::Record(value) => self.sent(*value).is_none_or(|sent| sent.timestamp + retention_ms <= now_ms),
            Cell::Marker { .. } => true,
        })
    }

    /// A poll went from one record to the next, and these offsets lay between them.
    pub fn passed_over(&mut self, place: Place, offsets: Range<i64>) {
        match place.topic.policy {
            _ if offsets.is_empty() => {}
            Policy::Compact => {
                self.run.count("gaps left by compaction");
                self.logs.entry(place).or_default().gaps.push(offsets);
            }
            _ => self.run.fail(Check::Skipped, format_args!("a poll of {place} skipped {offsets:?}")),
        }
    }

    /// Judges a whole read of a compacted log, which found records at the offsets `present` and stopped at `end`.
    pub fn check_compacted(&self, place: Place, present: &[i64], end: i64) {
        let Some(log) = self.logs.get(&place) else { return };
        let is_present = |offset: &i64| present.binary_search(offset).is_ok();
        let mut newest = BTreeMap::new();
        for (offset, cell) in log.cells.range(log.trim_asked..).rev() {
            let Cell::Record(value) = *cell else { continue };
            let Some(sent) = self.sent(value) else { continue };
            if sent.transaction.is_some_and(|transaction| self.transactions[transaction] != Verdict::Committed) {
                continue;
            }
            let (newest_offset, is_tombstone) = *newest.entry(sent.key).or_insert((*offset, sent.length.is_none()));
            if newest_offset >= end {
                continue;
            }
            if newest_offset == *offset && !is_tombstone {
                let kept = is_present(offset) && !log.gaps.iter().any(|gap| gap.contains(offset));
                self.run.demand(kept, Check::Lost, format_args!("{place} at {offset} is its key's newest record"));
            } else if is_tombstone && !is_present(&newest_offset) {
                let detail = format_args!("{place} at {offset} outlives the tombstone at {newest_offset}");
                self.run.demand(!is_present(offset), Check::Phantom, detail);
            }
        }
    }

    pub fn acknowledged(&self, places: &[Place]) -> Acknowledged {
        let ends = places.iter().map(|place| (*place, self.end(*place))).collect();
        Acknowledged { ends, transactions: self.transactions.clone() }
    }

    /// For each committed transaction with records in a cut's partitions, whether the cut has each of those.
    fn committed_in(&self, cut: &CutOffsets) -> BTreeMap<usize, BTreeSet<bool>> {
        let mut firsts = BTreeMap::new();
        let mut found = BTreeMap::<_, BTreeSet<_>>::new();
        for Record { sent, offset, .. } in &self.records {
            let transaction = sent.transaction.filter(|it| self.transactions[*it] == Verdict::Committed);
            if let (Some(transaction), Some(offset), Some((end, open))) = (transaction, offset, cut.get(&sent.place)) {
                let first = firsts.entry((transaction, sent.place)).or_insert(offset);
                found.entry(transaction).or_default().insert(offset < end && !open.contains(first));
            }
        }
        found
    }

    pub fn check_cut_holds(&self, cut: &CutOffsets, before: &Acknowledged) {
        for (place, known) in &before.ends {
            let is_held = cut.get(place).is_none_or(|(end, _)| end >= known);
            self.run.demand(is_held, Check::Lost, format_args!("a cut of {place} ends before {known}"));
        }
        for (transaction, found) in self.committed_in(cut) {
            let is_held = !found.contains(&false) || before.transactions.get(transaction) != Some(&Verdict::Committed);
            self.run.demand(is_held, Check::Lost, format_args!("a cut lacks transaction {transaction}"));
        }
    }

    pub fn check_cut_splits_nothing(&self, cut: &CutOffsets) {
        for (transaction, found) in self.committed_in(cut) {
            self.run.demand(found.len() == 1, Check::Isolation, format_args!("a cut splits transaction {transaction}"));
        }
        if cut.values().any(|(_, open)| !open.is_empty()) {
            self.run.count("cuts with open transactions");
        }
    }

    pub fn begin(&mut self) -> usize {
        self.transactions.push(Verdict::Undecided);
        self.transactions.len() - 1
    }

    /// An EndTxn is being sent or was answered, or a `read_committed` poll showed or hid one of the records.
    pub fn judged(&mut self, transaction: usize, verdict: Verdict) {
        use Verdict::*;
        let known = &mut self.transactions[transaction];
        match (*known, verdict) {
            (Undecided, Committed) | (Aborted, Committed) | (Committed, Aborted) => {
                self.run
                    .fail(Check::Isolation, format_args!("transaction {transaction} was {known:?}, then {verdict:?}"));
            }
            (Committed | Aborted, _) => {}
            (Undecided | CommitAsked, _) => *known = verdict,
        }
    }
}
