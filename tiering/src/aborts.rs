//! Telling which batches belong to an aborted transaction.

use std::collections::BTreeMap;

use sakia_records::Header;
use sakia_state::proto::Aborted;

/// By producer and marker offset.
#[derive(Debug, Default)]
pub(crate) struct Aborts(BTreeMap<(i64, i64), Aborted>);

impl Aborts {
    pub(crate) fn new(aborts: &[Aborted]) -> Aborts {
        Aborts(aborts.iter().map(|it| ((it.producer_id, it.marker_offset), *it)).collect())
    }

    /// The transaction of a batch or a marker, if that was aborted.
    pub(crate) fn of(&self, batch: &Header) -> Option<Aborted> {
        let (_, next) = self.0.range((batch.producer_id, batch.base_offset)..=(batch.producer_id, i64::MAX)).next()?;
        (batch.is_transactional() && next.first_offset <= batch.base_offset).then_some(*next)
    }
}
