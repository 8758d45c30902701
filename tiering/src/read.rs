//! Turning extents back into record batches with offsets. Every byte is checked before it is served (R10).

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use sakia_kernels::diskless::{BatchStep, BatchStepFacts, diskless_batch_step};
use sakia_records::{HEADER_BYTES, Rope, verify_checksum};
use sakia_state::proto::Aborted;
use sakia_state::{Extent, Log, Offset, OffsetRange, Source, State, WalSource};
use sakia_wal::Node;
use tokio::time::{Instant, timeout_at};

use crate::aborts::aborted_in;
use crate::batches::{bytes_of, marker_batch, place, split_wal};
use crate::load::Loader;
use crate::local::LocalTier;
use crate::pages::Pages;
use crate::remote::{Batches, Remote};
use crate::segment::Batch;
use crate::trouble::{Collection, Damage, ReadError, Troubles, within};
use crate::watermarks::Watermarks;
use crate::zone::Zone;

/// An object this young has tail readers for its other partitions too, so it is fetched whole.
const RECENT_MS: i64 = 10_000;
const EXTENTS_PER_READ_MAX: usize = 4096;
const EXTENTS_LOADED_AT_ONCE: usize = 32;

#[derive(Debug, Clone, Copy)]
pub struct ReadRequest {
    /// From the fetch offset to the read limit.
    pub offsets: OffsetRange,
    pub bytes_max: u64,
    /// The first batch is returned even if it is above `bytes_max`.
    pub must_progress: bool,
}

/// Whole batches, as a consumer gets them.
#[derive(Debug, Clone, Default)]
pub struct Read {
    pub records: Rope,
    /// The offset after the last batch.
    pub end_offset: Offset,
    /// The aborted transactions that a `read_committed` consumer of these batches must know of, by marker offset.
    pub aborted: Vec<Aborted>,
}

/// Of the extents from `offsets.base` on, those that a read needs, each with about how many bytes of it lie in `offsets`.
fn needed<'log>(
    extents: impl Iterator<Item = &'log Arc<Extent>>,
    offsets: OffsetRange,
    enough: u64,
) -> impl Iterator<Item = (&'log Extent, u64)> {
    let extents = extents.take_while(move |it| it.offsets.base.max(offsets.base) < offsets.end);
    extents.take(EXTENTS_PER_READ_MAX).scan(0, move |total: &mut u64, extent| {
        let length = bytes_of(extent);
        let wanted = extent.offsets.end.min(offsets.end) - extent.offsets.base.max(offsets.base);
        let bytes = (u128::from(length) * wanted as u128).div_ceil((extent.offsets.end - extent.offsets.base) as u128);
        let before = std::mem::replace(total, total.saturating_add(bytes as u64));
        (before < enough.max(1)).then_some((extent.as_ref(), bytes as u64))
    })
}

/// About how many bytes a log holds in `offsets`. Counting stops at `enough`.
pub fn readable_bytes(log: &Log, offsets: OffsetRange, enough: u64) -> u64 {
    needed(log.extents_from(offsets.base), offsets, enough).map(|(_, bytes)| bytes).sum()
}

/// One broker's way to the records of every tier.
pub struct Tiers {
    pub(crate) node: Arc<Node>,
    pub(crate) local: Arc<LocalTier>,
    pub(crate) troubles: Arc<Troubles>,
    pub(crate) loader: Arc<Loader>,
    pub(crate) remote: Remote,
    pub(crate) pages: Pages,
    pub(crate) watermarks: Watermarks,
    zone: Arc<Zone>,
}

impl Tiers {
    /// `local` is the tier that `node` was started with. At most `loading_bytes` are on their way from the store,
    /// and read-ahead counts on about as much room in `local` for cold reads.
    pub fn new(node: Arc<Node>, local: Arc<LocalTier>, loading_bytes: usize) -> Arc<Self> {
        let troubles = Arc::default();
        let loader = Arc::new(Loader::new(Arc::clone(&node), Arc::clone(&local), Arc::clone(&troubles), loading_bytes));
        let remote = Remote::new(Arc::clone(&loader), loading_bytes);
        let pages = Pages::new(Arc::clone(&loader), loading_bytes / 8);
        let zone = Zone::new(Arc::clone(&node), Arc::clone(&local), Arc::clone(&loader));
        Arc::new(Tiers { node, local, troubles, loader, remote, pages, watermarks: Watermarks::default(), zone })
    }

    /// Extends the local tier to a directory, and reuses what an earlier process left there.
    pub fn keep_on_disk(&self, directory: &Path, bytes_max: u64) -> std::io::Result<()> {
        self.local.open_disk(directory, bytes_max, self.node.bucket().cluster_id())
    }

    pub fn damaged(&self) -> Vec<Damage> {
        self.troubles.damaged.lock().values().cloned().collect()
    }

    pub fn collection(&self) -> Option<Collection> {
        self.troubles.collection.lock().clone()
    }

    /// Reads a log of `state`. What has been read when the deadline or an error comes is returned without it.
    pub async fn read(
        &self,
        state: &State,
        log: &Log,
        request: ReadRequest,
        deadline: Instant,
    ) -> Result<Read, ReadError> {
        let window = self.remote.begin_read(log, request.offsets.base, request.bytes_max);
        let read = self.read_within(state, log, request, window, deadline).await?;
        self.remote.end_read(log, OffsetRange { base: request.offsets.base, end: read.end_offset });
        // A page that has to be fetched goes on its way, and is there for the next read.
        match (window > 0).then(|| self.pages.sections_from(log, read.end_offset).now_or_never()).flatten() {
            Some(Ok(Some(paged))) => self.remote.read_ahead(paged.iter(), read.end_offset, window),
            Some(Ok(None)) => self.remote.read_ahead(log.extents_from(read.end_offset), read.end_offset, window),
            Some(Err(_)) | None => {}
        }
        Ok(read)
    }

    /// As [`Tiers::read`], and a GET from a segment reads about `window` bytes if fewer are needed.
    pub(crate) async fn read_within(
        &self,
        state: &State,
        log: &Log,
        request: ReadRequest,
        window: u64,
        deadline: Instant,
    ) -> Result<Read, ReadError> {
        let OffsetRange { base, .. } = request.offsets;
        let paged = within(deadline, self.pages.sections_from(log, base)).await?;
        let in_state = log.extents_from(base).take_while(|extent| extent.page().is_none());
        let mut room = request.bytes_max;
        let mut extents: Vec<(&Extent, u64)> = Vec::new();
        for (extent, bytes) in needed(paged.iter().flatten().chain(in_state), request.offsets, request.bytes_max) {
            // A section that the next read can take whole is left to it, which saves a GET.
            if window == 0 && extent.section().is_some() && (room + 1..=request.bytes_max).contains(&bytes) {
                break;
            }
            extents.push((extent, room));
            room = room.saturating_sub(bytes);
        }
        let mut read = Read { end_offset: request.offsets.base, ..Read::default() };
        let mut loads = stream::iter(0..extents.len())
            .map(|at| self.batches_of(state, extents[at].0, request.offsets, extents[at].1, window))
            .buffered(EXTENTS_LOADED_AT_ONCE);
        let mut indexes = Vec::new();
        for (extent, _) in &extents {
            let loaded = timeout_at(deadline, loads.next()).await.ok().flatten().unwrap_or(Err(ReadError::Unavailable));
            let taken = loaded.and_then(|Batches { batches, index }| {
                indexes.extend(index);
                self.take(&mut read, extent, &batches, request)
            });
            match taken {
                // Only some of a section is loaded, and what follows it must not be served before its rest.
                Ok(true) if read.end_offset >= extent.offsets.end => {}
                Err(error) if read.records.is_empty() => return Err(error),
                Ok(_) | Err(_) => break,
            }
        }
        read.aborted = aborted_in(log, &indexes, OffsetRange { base: request.offsets.base, end: read.end_offset });
        Ok(read)
    }

    /// An extent's batches: all, or of a section the blocks of `offsets` that fit in `bytes`.
    async fn batches_of(
        &self,
        state: &State,
        extent: &Extent,
        offsets: OffsetRange,
        bytes: u64,
        window: u64,
    ) -> Result<Batches, ReadError> {
        let batches = match &extent.source {
            Source::Section(section) => {
                return self.remote.section_batches(extent, section, offsets, bytes, window).await;
            }
            Source::Page(_) => return Err(ReadError::Unavailable),
            Source::Marker(marker) => vec![(extent.offsets, marker_batch(extent, marker))],
            Source::Wal(source) => self.split(extent, source, &self.load_wal(state, extent, source).await?)?,
        };
        Ok(Batches { batches, index: None })
    }

    /// The unchecked bytes of a WAL extent, from the first place that has them.
    async fn load_wal(&self, state: &State, extent: &Extent, source: &WalSource) -> Result<Vec<Bytes>, ReadError> {
        let object = source.object;
        let range = source.position..source.position + source.length;
        let piece = match self.local.read(object, &range).await {
            Some(bytes) => return Ok(bytes),
            None if self.node.now().cluster_ms.saturating_sub(extent.committed_ms) < RECENT_MS => {
                match self.zone.load(state, object, &range).await {
                    Some(bytes) => return Ok(bytes),
                    None => self.loader.load_whole(state, object, &range).await?,
                }
            }
            None => self.loader.load_cold(object, &range, range.end).await?,
        };
        piece.slice(&range).map(|bytes| vec![bytes]).ok_or(ReadError::Unavailable)
    }

    /// A WAL extent's batches with their offsets. Their headers are checked, and their CRCs not yet.
    pub(crate) fn split(&self, extent: &Extent, source: &WalSource, bytes: &[Bytes]) -> Result<Vec<Batch>, ReadError> {
        split_wal(extent, source, bytes)
            .ok_or_else(|| self.loader.damage(source.object, "its batch headers are not those in the journal"))
    }

    /// Adds an extent's batches to a read, and says whether it has room for more.
    fn take(
        &self,
        read: &mut Read,
        extent: &Extent,
        batches: &[Batch],
        request: ReadRequest,
    ) -> Result<bool, ReadError> {
        for (offsets, bytes) in batches {
            let step = diskless_batch_step(BatchStepFacts {
                batch: (*offsets).into(),
                batch_bytes: bytes.len() as u64,
                fetch_offset: request.offsets.base.0,
                read_limit: request.offsets.end.0,
                taken_bytes: read.records.len() as u64,
                bytes_max: request.bytes_max,
                must_progress: request.must_progress,
            });
            match step {
                BatchStep::Skip => continue,
                BatchStep::Stop => return Ok(false),
                BatchStep::Take { .. } => {}
            }
            self.check(extent, bytes)?;
            let changed = match extent.source {
                Source::Section(_) | Source::Page(_) => 0,
                Source::Wal(WalSource { append_time: false, .. }) => HEADER_BYTES,
                Source::Wal(_) | Source::Marker(_) => bytes.len(),
            };
            place(read.records.copy(&bytes[..changed]), extent, *offsets);
            read.records.share(bytes.slice(changed..));
            read.end_offset = offsets.end;
        }
        Ok(true)
    }

    /// Tests the CRC of a batch from the WAL.
    pub(crate) fn check(&self, extent: &Extent, batch: &[u8]) -> Result<(), ReadError> {
        match &extent.source {
            Source::Wal(source) => verify_checksum(batch).map_err(|error| self.loader.damage(source.object, error)),
            Source::Marker(_) | Source::Section(_) | Source::Page(_) => Ok(()),
        }
    }
}
