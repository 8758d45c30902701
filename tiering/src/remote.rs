//! Reading sections: their indexes, their blocks, and reading ahead of a consumer that goes through a log in order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sakia_state::proto::Section;
use sakia_state::{Extent, Log, Offset, OffsetRange, PartitionId};
use tokio::time::Instant;

use crate::load::Loader;
use crate::parsed::Parsed;
use crate::ranges::Piece;
use crate::segment::{Batch, Index, index_range, section_range};
use crate::trouble::ReadError;

const WINDOW_BYTES_MAX: u64 = 16 << 20;
const READERS_MAX: usize = 4096;
const READER_IDLE: Duration = Duration::from_secs(20);
/// A section as small as a block always comes in one GET with its index.
const WHOLE_BYTES_MIN: u64 = 32 << 10;
const EXTENTS_PREFETCHED_MAX: usize = 32;

/// Batches of one extent. Those of a section are checked; of the others, only the headers are.
pub(crate) struct Batches {
    pub batches: Vec<Batch>,
    pub index: Option<Arc<Index>>,
}

pub(crate) struct Remote {
    loader: Arc<Loader>,
    cold_bytes: u64,
    indexes: Parsed<Index>,
    readers: Mutex<Readers>,
}

/// The last read of each consumer of the remote tier. A read that begins in one, or just after it, continues it.
#[derive(Default)]
struct Readers {
    /// By partition and end offset: its first offset, and its time.
    last_reads: BTreeMap<(PartitionId, Offset), (Offset, Instant)>,
    swept: Option<Instant>,
}

impl Readers {
    fn continued_by(&self, partition: PartitionId, offset: Offset) -> Option<(PartitionId, Offset)> {
        let next = self.last_reads.range((partition, offset)..=(partition, Offset::MAX)).next();
        next.filter(|(_, (base, _))| *base <= offset).map(|(key, _)| *key)
    }
}

impl Remote {
    pub(crate) fn new(loader: Arc<Loader>, cold_bytes: usize) -> Self {
        Remote {
            loader,
            cold_bytes: cold_bytes as u64,
            indexes: Parsed::new(cold_bytes / 8),
            readers: Mutex::default(),
        }
    }

    /// How far a read from `offset` may read ahead: not at all unless it continues another, and its share of the
    /// memory holds the `bytes` that it takes at once.
    pub(crate) fn begin_read(&self, log: &Log, offset: Offset, bytes: u64) -> u64 {
        let Some(partition) = log.partition().filter(|_| offset < log.tiered_end()) else { return 0 };
        let mut readers = self.readers.lock();
        if readers.swept.is_none_or(|swept| swept.elapsed() >= READER_IDLE / 4) {
            readers.last_reads.retain(|_, (_, time)| time.elapsed() < READER_IDLE);
            readers.swept = Some(Instant::now());
        }
        // Each reader holds a window and the next. More than fits would be evicted before it is read.
        let per_reader = self.cold_bytes * 4 / (readers.last_reads.len() as u64 * 9).max(1);
        let continued = readers.continued_by(partition, offset).filter(|_| per_reader >= bytes);
        continued.map_or(0, |_| per_reader.min(WINDOW_BYTES_MAX))
    }

    fn known_index(&self, section: &Section) -> Option<Arc<Index>> {
        self.indexes.get((section.object(), section.position))
    }

    pub(crate) async fn index(&self, extent: &Extent, section: &Section) -> Result<Arc<Index>, ReadError> {
        self.index_and_piece(extent, section, 0).await.map(|(index, _)| index)
    }

    /// A section of up to `whole_bytes` comes in one GET with its index.
    async fn index_and_piece(
        &self,
        extent: &Extent,
        section: &Section,
        whole_bytes: u64,
    ) -> Result<(Arc<Index>, Piece), ReadError> {
        if let Some(index) = self.known_index(section) {
            return Ok((index, Piece::default()));
        }
        let object = section.object();
        let range = index_range(section);
        let wanted = if section.length() <= whole_bytes { section_range(section) } else { range.clone() };
        let piece = self.loader.load_cold(object, &wanted, wanted.end).await?;
        let index = Index::read(extent.offsets, section, &piece.slice(&range).unwrap_or_default());
        let index = Arc::new(index.map_err(|reason| self.loader.damage(object, reason))?);
        self.indexes.insert((object, section.position), &index, index.memory_bytes());
        Ok((index, piece))
    }

    /// The batches of as many blocks of `offsets` as fit in `bytes`, or of those before one that cannot be read.
    ///
    /// A read ends where a block does, so that no block is fetched and checked for two reads. With no window, nothing
    /// more is fetched, as it would not stay in memory until its reader is back.
    pub(crate) async fn section_batches(
        &self,
        extent: &Extent,
        section: &Section,
        offsets: OffsetRange,
        bytes: u64,
        window: u64,
    ) -> Result<Batches, ReadError> {
        let to_its_end = if offsets.end >= extent.offsets.end { bytes } else { 0 };
        let whole_bytes = (window + window / 8).max(to_its_end).max(WHOLE_BYTES_MIN);
        let (index, mut piece) = self.index_and_piece(extent, section, whole_bytes).await?;
        let mut batches = Vec::new();
        let Some(first) = index.block_at(offsets) else { return Ok(Batches { batches, index: None }) };
        let limit = index.block_range(first).start.saturating_add(bytes);
        let is_wanted = |at: &usize| index.block_range(*at).end <= limit && index.block_end(at - 1) < offsets.end;
        let last = (first + 1..index.blocks().len()).take_while(is_wanted).last().unwrap_or(first);
        for block in first..=last {
            let object = section.object();
            let range = index.block_range(block);
            let ahead_to = window_end(section, range.start, window).max(index.block_range(last).end);
            let checked = async {
                if piece.slice(&range).is_none() {
                    piece = self.loader.load_cold(object, &range, ahead_to).await?;
                }
                let bytes = piece.slice(&range).unwrap_or_default();
                index.batches(block, &bytes).map_err(|reason| self.loader.damage(object, reason))
            };
            match checked.await {
                Ok(more) => batches.extend(more),
                Err(error) if block == first => return Err(error),
                Err(_) => break,
            }
        }
        Ok(Batches { batches, index: Some(index) })
    }

    /// Notes a read of `offsets`, so that the next can continue it.
    pub(crate) fn end_read(&self, log: &Log, offsets: OffsetRange) {
        let Some(partition) = log.partition().filter(|_| offsets.base < log.tiered_end()) else { return };
        let mut readers = self.readers.lock();
        if let Some(earlier) = readers.continued_by(partition, offsets.base) {
            readers.last_reads.remove(&earlier);
        }
        if offsets.end < log.tiered_end() && readers.last_reads.len() < READERS_MAX {
            readers.last_reads.insert((partition, offsets.end), (offsets.base, Instant::now()));
        }
    }

    /// Begins the GETs that the next few reads from `offset` on will need.
    pub(crate) fn read_ahead<'log>(
        &self,
        extents: impl Iterator<Item = &'log Arc<Extent>>,
        offset: Offset,
        window: u64,
    ) {
        let mut horizon = window / 2;
        for extent in extents.filter(|extent| extent.offsets.end > offset).take(EXTENTS_PREFETCHED_MAX) {
            match extent.section().filter(|_| horizon > 0) {
                Some(section) => horizon = self.prefetch_section(section, offset, horizon, window),
                None => break,
            }
        }
    }

    /// Asks for the first bytes within `horizon` of `offset` that are not on hand, and gives what is left of it.
    fn prefetch_section(&self, section: &Section, offset: Offset, horizon: u64, window: u64) -> u64 {
        let object = section.object();
        let Some(index) = self.known_index(section) else {
            let start = section.position;
            self.loader.prefetch(object, &(start..start + 1), window_end(section, start, window));
            self.loader.prefetch(object, &index_range(section), 0);
            return horizon.saturating_sub(section.length());
        };
        let Some(first) = index.block_at(OffsetRange { base: offset, end: Offset::MAX }) else { return horizon };
        let from = index.block_range(first).start;
        for range in (first..index.blocks().len()).map(|block| index.block_range(block)) {
            if range.start - from >= horizon
                || self.loader.prefetch(object, &range, window_end(section, range.start, window))
            {
                return 0;
            }
        }
        horizon.saturating_sub(section_range(section).end - from)
    }
}

/// Where a GET from `start` ends. What is left of the section is divided evenly, so that no GET is a sliver.
fn window_end(section: &Section, start: u64, window: u64) -> u64 {
    let rest = section_range(section).end.saturating_sub(start);
    if window == 0 { start } else { start + rest.div_ceil(rest.div_ceil(window + window / 8).max(1)) }
}
