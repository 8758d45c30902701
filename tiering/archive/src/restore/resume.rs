//! What a target holds already: nothing, or the work of an attempt that was interrupted.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use sakia_state::proto::ExtentRecord;
use sakia_state::{ObjectId, Offset, PartitionId, State};
use sakia_store::{Part, Store};
use sakia_wal::bucket::frame::Kind;
use sakia_wal::bucket::keys::{self, Key};
use sakia_wal::bucket::{Bucket, BucketError};
use sakia_wal::proto::{RestoreBody, SegmentBody};

use super::feed::{Cursor, after};
use crate::error::ArchiveError;
use crate::reader::Span;

const SEGMENTS_READ_AT_ONCE: usize = 32;
const KEYS_PER_DELETE: usize = 1000;

/// The copy's cluster id and the marker of an unfinished restore, or `None` if the target is empty.
pub(super) async fn unfinished(target: Arc<dyn Store>) -> Result<Option<(u128, RestoreBody)>, ArchiveError> {
    let unnamed = Bucket::of(Arc::clone(&target), 0);
    let taken =
        |what: &str| ArchiveError::Refused(format!("the target is not empty: it holds {what}; choose a new one"));
    if unnamed.get(keys::CLUSTER, Part::Suffix(1)).await?.is_some() {
        return Err(taken("a cluster"));
    }
    let read = async {
        if !unnamed.has_unfinished_restore().await? {
            return Ok(None);
        }
        let Some(bucket) = Bucket::open_by(target, keys::RESTORE, Kind::Restore).await? else { return Ok(None) };
        Ok(bucket.read_body(keys::RESTORE, Kind::Restore).await?.map(|body| (bucket.cluster_id(), body)))
    };
    let marker = match read.await {
        Err(BucketError::Damaged { .. }) => None,
        read => read?,
    };
    let mut listing = unnamed.walk("");
    while let Some(listed) = listing.try_next().await? {
        match Key::parse(&listed.key) {
            Some(Key::Probe(_)) => {}
            Some(_) if marker.is_some() => {}
            _ => return Err(taken(&format!("{:?}", listed.key))),
        }
    }
    Ok(marker)
}

/// The stored segments that go on from each other from the first span on: their sections, and where they end.
pub(super) async fn reusable(
    bucket: &Bucket,
    spans: &[Span],
) -> Result<(Vec<(PartitionId, ExtentRecord)>, Option<Cursor>), BucketError> {
    let read = async |key: String| match bucket.read_body::<SegmentBody>(&key, Kind::Segment).await {
        Err(BucketError::Damaged { .. }) => Ok(None),
        read => read,
    };
    let keys: Vec<String> = bucket.walk(keys::SEGMENTS).map_ok(|listed| listed.key).try_collect().await?;
    let mut bodies = stream::iter(keys).map(read).buffered(SEGMENTS_READ_AT_ONCE);
    let mut by_start = BTreeMap::new();
    while let Some(body) = bodies.try_next().await? {
        let sections = body.map(|body| body.sections).unwrap_or_default();
        if let Some(first) = sections.first() {
            by_start.insert((PartitionId::from(first.partition), Offset(first.replaces_base)), sections);
        }
    }
    let mut found = Vec::new();
    let mut cursor: Option<Cursor> = None;
    while let Some(Span { partition, offsets, .. }) = after(spans, cursor).next() {
        // A log's first batch may begin below its start.
        let from = cursor.filter(|(done, _)| *done == partition).unwrap_or((partition, Offset::MIN));
        let start = by_start.range(from..=(partition, offsets.base)).next().map(|(start, _)| *start);
        let Some(sections) = start.and_then(|start| by_start.remove(&start)) else { break };
        cursor = sections.last().map(|last| (last.partition.into(), Offset(last.replaces_end)));
        found.extend(sections.iter().filter_map(|section| Some((section.partition.into(), section.extent?))));
    }
    Ok((found, cursor))
}

/// Deletes the target's objects for which `is_left_over` says yes, and gives the keys of the rest.
pub(super) async fn clear(bucket: &Bucket, is_left_over: impl Fn(Key) -> bool) -> Result<Vec<String>, ArchiveError> {
    let keys: Vec<String> = bucket.walk("").map_ok(|listed| listed.key).try_collect().await?;
    if keys.iter().any(|key| key == keys::CLUSTER) {
        return Err(ArchiveError::Refused("another restore has finished in the target meanwhile".into()));
    }
    let (left_over, rest): (Vec<_>, _) = keys.into_iter().partition(|key| Key::parse(key).is_some_and(&is_left_over));
    for keys in left_over.chunks(KEYS_PER_DELETE) {
        bucket.store().delete(keys).await?;
    }
    Ok(rest)
}

pub(super) fn is_unused(state: &State, key: Key) -> bool {
    matches!(key, Key::Object(segment @ ObjectId::Segment(_)) if state.live_bytes(segment) == 0)
}
