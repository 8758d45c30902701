//! Telling which batches belong to an aborted transaction.

use std::sync::Arc;

use sakia_kernels::aborts::{BatchOrigin, batch_abort_index};
use sakia_records::Header;
use sakia_state::proto::Aborted;
use sakia_state::{Log, Offset, OffsetRange};

use crate::segment::Index;

/// Sorted by producer and marker offset.
#[derive(Debug, Default)]
pub struct Aborts(Vec<Aborted>);

impl Aborts {
    /// A salvage may list a transaction twice, once with only a part of its offsets. That one is left out.
    pub fn new(aborts: &[Aborted]) -> Aborts {
        let mut sorted = aborts.to_vec();
        sorted.sort_by_key(|it| (it.producer_id, it.first_offset, std::cmp::Reverse(it.marker_offset)));
        sorted.dedup_by(|next, kept| next.producer_id == kept.producer_id && next.marker_offset <= kept.marker_offset);
        Aborts(sorted)
    }

    /// The transaction of a batch or a marker, if that was aborted.
    pub fn of(&self, batch: &Header) -> Option<Aborted> {
        let Header { producer_id, base_offset, .. } = *batch;
        let origin = BatchOrigin { producer_id, base_offset, transactional: batch.is_transactional() };
        batch_abort_index(origin, self.0.len(), |index| self.0[index].into()).map(|index| self.0[index])
    }
}

/// The aborted transactions that reach into `offsets`, by marker offset. `indexes` are those of the sections there.
///
/// Each aborted transaction is listed by the state, or by every section that has a batch of it, or by both.
pub fn aborted_in(log: &Log, indexes: &[Arc<Index>], offsets: OffsetRange) -> Vec<Aborted> {
    let mut all = log.aborted_in(offsets);
    for aborts in indexes.iter().map(|index| index.aborts()) {
        let from_base = &aborts[aborts.partition_point(|aborted| Offset(aborted.marker_offset) < offsets.base)..];
        all.extend(Aborted::reaching_into(offsets, from_base.iter().copied()));
    }
    all.sort_by_key(|aborted| aborted.marker_offset);
    all.dedup();
    all
}
