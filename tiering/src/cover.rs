//! What a log holds at given offsets, batch by batch and hole by hole, for those who account for every offset.

use bytes::Bytes;
use sakia_records::{Header, batches};
use sakia_state::{Log, Offset, OffsetRange, State};
use tokio::time::Instant;

use crate::aborts::Aborts;
use crate::read::{ReadRequest, Tiers, readable_bytes};
use crate::segment::offsets_of;
use crate::trouble::ReadError;

/// Ranges that are no further apart are read together.
const GAP_MAX: i64 = 32;

pub struct Covered {
    /// They leave out what lies below the log's start.
    pub offsets: OffsetRange,
    /// `None` where the records have been deleted, or never were.
    pub batch: Option<(Header, Bytes)>,
    pub is_aborted: bool,
}

/// Rising, and with no wanted offset left out before the last.
pub struct Cover {
    pub pieces: Vec<Covered>,
    pub bytes: u64,
    /// Why it ends early, if not for lack of room.
    pub error: Option<ReadError>,
}

impl Tiers {
    /// Covers the `wanted` offsets, as far as `limits` allow. Its `offsets` end at the read limit.
    pub async fn cover(
        &self,
        state: &State,
        log: &Log,
        mut wanted: Vec<OffsetRange>,
        limits: ReadRequest,
        deadline: Instant,
    ) -> Cover {
        wanted.sort_by_key(|range| range.base);
        wanted.dedup_by(|next, kept| {
            let is_near = next.base - kept.end <= GAP_MAX;
            kept.end = if is_near { next.end } else { kept.end };
            is_near
        });
        let mut cover = Cover { pieces: Vec::new(), bytes: 0, error: None };
        let limit = limits.offsets.end;
        let mut at = limits.offsets.base;
        for range in wanted {
            at = at.max(range.base);
            while at < range.end.min(limit) {
                let first = log.extents_from(at).next().map_or(limit, |extent| extent.offsets.base);
                at = cover.pass_hole(at, first.max(log.start()).min(limit));
                if at >= range.end.min(limit) {
                    break;
                }
                // A read gives only whole batches below its end, and the last one that is wanted may reach further.
                let room = limits.bytes_max.saturating_sub(cover.bytes);
                let bytes_max = readable_bytes(log, OffsetRange { base: at, end: range.end }, room).min(room);
                let request =
                    ReadRequest { offsets: OffsetRange { base: at, end: limit }, bytes_max, must_progress: true };
                let read = match self.read(state, log, request, deadline).await {
                    Ok(read) => read,
                    Err(error) => return Cover { error: Some(error), ..cover },
                };
                let bytes = Bytes::from(read.records.to_vec());
                if bytes.is_empty() || (bytes.len() as u64 > room && (cover.bytes > 0 || !limits.must_progress)) {
                    return cover;
                }
                cover.bytes += bytes.len() as u64;
                let aborts = Aborts::new(&read.aborted);
                for (header, batch) in batches(&bytes).flatten() {
                    let whole = offsets_of(&header);
                    let offsets = OffsetRange { base: cover.pass_hole(at, whole.base), end: whole.end };
                    let batch = Some((header, bytes.slice_ref(batch)));
                    cover.pieces.push(Covered { offsets, batch, is_aborted: aborts.of(&header).is_some() });
                    at = whole.end;
                }
            }
        }
        cover
    }
}

impl Cover {
    /// Gives the offset at which to go on.
    fn pass_hole(&mut self, base: Offset, end: Offset) -> Offset {
        if base < end {
            self.pieces.push(Covered { offsets: OffsetRange { base, end }, batch: None, is_aborted: false });
        }
        base.max(end)
    }
}
