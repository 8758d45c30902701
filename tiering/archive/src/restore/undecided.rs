//! In a salvage, how the transactions ended that were open when their records were written down. Only a commit
//! marker, with nothing lost on the way to it, shows that one committed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::TryStreamExt;
use sakia_records::{Marker, Outcome};
use sakia_state::proto::Aborted;
use sakia_state::{Offset, OffsetRange};
use sakia_tiering::segment::offsets_of;

use super::salvage::SalvagedLog;
use crate::error::ArchiveError;
use crate::reader::Archive;

#[derive(Default)]
pub(super) struct Uncommitted {
    pub aborted: Vec<Aborted>,
    /// Each producer whose transaction has no known end, with the offsets between its first and last records.
    pub undecided: Vec<(i64, OffsetRange)>,
}

pub(super) async fn find(archive: &Arc<Archive>, log: &SalvagedLog) -> Result<Uncommitted, ArchiveError> {
    let unstable = log.spans.values().skip_while(|(span, stable)| span.offsets.end <= *stable);
    let mut parts = archive.scan(unstable.map(|(span, _)| span.clone()).collect());
    let mut breaks: BTreeSet<Offset> = log.gaps().iter().map(|gap| gap.base).collect();
    let mut open = BTreeMap::<i64, OffsetRange>::new();
    let mut found = Uncommitted::default();
    while let Some(part) = parts.try_next().await? {
        breaks.extend(part.lost.iter().map(|loss| loss.offsets.base));
        let stable =
            log.spans.range(..=part.span.offsets.base).next_back().map_or(Offset::MIN, |(_, (_, stable))| *stable);
        for (header, batch) in part.batches().filter(|(header, _)| header.is_transactional()) {
            let OffsetRange { base, end } = offsets_of(&header);
            while breaks.first().is_some_and(|offset| *offset < base) {
                breaks.pop_first();
                found.undecided.extend(std::mem::take(&mut open));
            }
            let producer_id = header.producer_id;

            if header.is_control() {
                let committed = Marker::read(&batch).ok().flatten().is_some_and(|it| it.outcome == Outcome::Commit);
                let ended = open.remove(&producer_id).filter(|_| !committed);
                found.aborted.extend(ended.map(|offsets| aborted(producer_id, offsets)));
            } else if base >= stable {
                open.entry(producer_id).or_insert(OffsetRange { base, end }).end = end;
            }
        }
    }
    found.undecided.extend(open);
    found.aborted.extend(found.undecided.iter().map(|(producer_id, offsets)| aborted(*producer_id, *offsets)));
    Ok(found)
}

/// As if its marker were at its last offset.
fn aborted(producer_id: i64, offsets: OffsetRange) -> Aborted {
    let OffsetRange { base: Offset(base), end: Offset(end) } = offsets;
    Aborted { producer_id, first_offset: base, marker_offset: end - 1, stable_offset: end }
}
