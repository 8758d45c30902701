//! Telling which batches belong to an aborted transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use sakia_kernels::OffsetRange;
use sakia_kernels::transaction::aborted_transaction_overlaps;
use sakia_records::Header;
use sakia_state::Log;
use sakia_state::proto::Aborted;

use crate::segment::Index;

/// By producer and marker offset.
#[derive(Debug, Default)]
pub struct Aborts(BTreeMap<(i64, i64), Aborted>);

impl Aborts {
    pub fn new(aborts: &[Aborted]) -> Aborts {
        Aborts(aborts.iter().map(|it| ((it.producer_id, it.marker_offset), *it)).collect())
    }

    /// The transaction of a batch or a marker, if that was aborted.
    pub fn of(&self, batch: &Header) -> Option<Aborted> {
        let (_, next) = self.0.range((batch.producer_id, batch.base_offset)..=(batch.producer_id, i64::MAX)).next()?;
        (batch.is_transactional() && next.first_offset <= batch.base_offset).then_some(*next)
    }
}

/// The aborted transactions that reach into `offsets`, by marker offset. `indexes` are those of the sections there.
///
/// Each aborted transaction is listed by the state, or by every section that has a batch of it, or by both.
pub fn aborted_in(log: &Log, indexes: &[Arc<Index>], offsets: OffsetRange) -> Vec<Aborted> {
    let mut all = log.aborted_in(offsets);
    for aborts in indexes.iter().map(|index| index.aborts()) {
        for aborted in &aborts[aborts.partition_point(|aborted| aborted.marker_offset < offsets.base)..] {
            let span = OffsetRange { base: aborted.first_offset, end: aborted.marker_offset.saturating_add(1) };
            all.extend(aborted_transaction_overlaps(span, offsets).then_some(*aborted));
            if aborted.stable_offset >= offsets.end {
                break;
            }
        }
    }
    all.sort_by_key(|aborted| aborted.marker_offset);
    all.dedup();
    all
}
