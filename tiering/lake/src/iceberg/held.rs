//! Committed transactions that no table may have yet, because some of their records are scheduled and not due.
//!
//! One entry writes all the markers of a transaction, so their producer and their time tell it in every partition.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::TryStreamExt;
use sakia_archive::{Archive, ArchiveError, Span};
use sakia_records::Header;
use sakia_state::{Log, Offset, OffsetRange, PartitionId};
use sakia_tiering::aborts::Aborts;

use super::position::Position;

/// By producer, the time of the commit from which its transactions are held back.
pub(super) type Held = BTreeMap<i64, i64>;

/// What has been read of a scheduled log beyond its due records. Each batch is read for it once.
#[derive(Default)]
pub(super) struct Pending {
    read: Offset,
    /// By producer, where the newest batch of its open transaction ends.
    open: BTreeMap<i64, i64>,
    /// Where the last batch of each committed transaction ends, with its producer and its time.
    committed: BTreeMap<i64, (i64, i64)>,
}

pub(super) struct Partition<'a> {
    pub archive: &'a Arc<Archive>,
    pub id: PartitionId,
    pub log: &'a Log,
}

impl Partition<'_> {
    /// Shows each batch and marker of a transaction, and whether that was aborted, until `take` gives `false`.
    async fn transactions(
        &self,
        offsets: OffsetRange,
        mut take: impl FnMut(&Header, bool) -> bool,
    ) -> Result<(), ArchiveError> {
        if offsets.base >= offsets.end {
            return Ok(());
        }
        let mut parts = self.archive.scan(Span::of(self.id, self.log, offsets).collect());
        while let Some(part) = parts.try_next().await? {
            let part = part.whole()?;
            let aborts = Aborts::new(&part.aborted(self.log));
            let mut headers = part.batches().map(|(header, _)| header).filter(Header::is_transactional);
            if !headers.all(|header| take(&header, aborts.of(&header).is_some())) {
                break;
            }
        }
        Ok(())
    }

    /// Holds the committed transactions that have records among those that are not due.
    pub(super) async fn hold(
        &self,
        pending: &mut Pending,
        not_due: OffsetRange,
        held: &mut Held,
    ) -> Result<(), ArchiveError> {
        let unread = OffsetRange { base: not_due.base.max(pending.read), ..not_due };
        let take = |header: &Header, is_aborted: bool| {
            if !header.is_control() {
                pending.open.insert(header.producer_id, header.end_offset());
            } else if let Some(end) = pending.open.remove(&header.producer_id).filter(|_| !is_aborted) {
                pending.committed.insert(end, (header.producer_id, header.max_timestamp));
            }
            pending.read = Offset(header.end_offset());
            true
        };
        self.transactions(unread, take).await?;
        pending.read = not_due.end;
        pending.open.retain(|_, end| *end > not_due.base.0);
        pending.committed = pending.committed.split_off(&(not_due.base.0 + 1));
        for &(producer_id, time_ms) in pending.committed.values() {
            held.entry(producer_id).and_modify(|first| *first = time_ms.min(*first)).or_insert(time_ms);
        }
        Ok(())
    }

    /// Takes the held transactions out of `goal`. `end` is the log's, at the round's entry.
    pub(super) async fn leave_out(
        &self,
        held: &Held,
        from: &Position,
        goal: &mut Position,
        end: Offset,
    ) -> Result<(), ArchiveError> {
        let Some(base) = held.keys().map(|id| from.end_of(Some(*id))).min() else { return Ok(()) };
        let mut sought = held.clone();
        let mut firsts = BTreeMap::new();
        let take = |header: &Header, _| {
            let id = header.producer_id;
            if let Some(&held_ms) = sought.get(&id).filter(|_| header.end_offset() > from.end_of(Some(id))) {
                if !header.is_control() {
                    firsts.entry(id).or_insert(header.base_offset.max(from.end_of(Some(id))));
                } else if let Some(first) = firsts.remove(&id).filter(|_| header.max_timestamp >= held_ms) {
                    goal.defer(id, first);
                    sought.remove(&id);
                }
            }
            !sought.is_empty()
        };
        self.transactions(OffsetRange { base: Offset(base), end }, take).await
    }
}
