//! The bytes of a job's extents. They are used by partition but fetched by object, a window at a time, and never
//! enter the local tier.

use std::collections::{BTreeMap, VecDeque};
use std::iter::Peekable;
use std::ops::Range;

use bytes::Bytes;
use futures::{StreamExt, stream};
use sakia_state::{Extent, ObjectId, Source};
use sakia_store::Part;
use sakia_wal::bucket::keys;

use crate::ranges::{Gaps, Piece, Wanted, plan_gets};
use crate::read::Tiers;
use crate::segment::section_range;
use crate::trouble::ReadError;

const GETS_AT_ONCE: u64 = 16;
/// A GET is billed alike at any size, but a window that came in one would arrive slowly.
const GETS_PER_WINDOW_MIN: u64 = 4;

type Input = Result<Vec<Bytes>, ReadError>;

pub(super) struct Inputs<'tiers> {
    tiers: &'tiers Tiers,
    window_bytes: u64,
    waiting: Peekable<std::vec::IntoIter<(ObjectId, Range<u64>)>>,
    loaded: VecDeque<Input>,
}

/// Where an extent's bytes lie.
pub(super) fn location(extent: &Extent) -> Option<(ObjectId, Range<u64>)> {
    match &extent.source {
        Source::Wal(wal) => Some((wal.object, wal.position..wal.position + wal.length)),
        Source::Section(section) => Some((section.object(), section_range(section))),
        Source::Marker(_) | Source::Page(_) => None,
    }
}

impl<'tiers> Inputs<'tiers> {
    pub(super) fn new(tiers: &'tiers Tiers, locations: Vec<(ObjectId, Range<u64>)>, window_bytes: u64) -> Self {
        Inputs { tiers, window_bytes, waiting: locations.into_iter().peekable(), loaded: VecDeque::new() }
    }

    /// The unchecked bytes of the next location.
    pub(super) async fn next(&mut self) -> Input {
        if self.loaded.is_empty() {
            self.load_window().await;
        }
        self.loaded.pop_front().unwrap_or(Err(ReadError::Unavailable))
    }

    /// Undoes [`Inputs::next`].
    pub(super) fn put_back(&mut self, bytes: Vec<Bytes>) {
        self.loaded.push_front(Ok(bytes));
    }

    async fn load_window(&mut self) {
        let mut missing: BTreeMap<ObjectId, Wanted<usize>> = BTreeMap::new();
        let mut bytes = 0;
        while let Some((object, range)) =
            self.waiting.next_if(|(_, range)| bytes == 0 || bytes + (range.end - range.start) <= self.window_bytes)
        {
            bytes += range.end - range.start;
            let held = self.tiers.local.read(object, &range).await;
            if held.is_none() {
                missing.entry(object).or_default().push((range, self.loaded.len()));
            }
            self.loaded.push_back(held.ok_or(ReadError::Unavailable));
        }
        let span_bytes = (self.window_bytes / GETS_PER_WINDOW_MIN).max(64 << 10);
        let mut gets = Vec::new();
        let mut gappy_bytes = 1;
        for (object, wanted) in missing {
            for (span, wanted) in plan_gets(wanted, span_bytes, Gaps::Wide) {
                if !is_gapless(&span, &wanted) {
                    gappy_bytes = gappy_bytes.max(span.end - span.start);
                }
                gets.push(get(self.tiers, object, span, wanted));
            }
        }
        // What is read and not wanted is in memory only while its GET is, and all those together fit in a window.
        let at_once = (self.window_bytes / gappy_bytes).clamp(GETS_PER_WINDOW_MIN, GETS_AT_ONCE);
        let mut gets = stream::iter(gets).buffer_unordered(at_once as usize);
        while let Some(inputs) = gets.next().await {
            for (at, input) in inputs {
                self.loaded[at] = input;
            }
        }
    }
}

fn is_gapless(span: &Range<u64>, wanted: &Wanted<usize>) -> bool {
    wanted.iter().map(|(range, _)| range.end - range.start).sum::<u64>() == span.end - span.start
}

async fn get(tiers: &Tiers, object: ObjectId, span: Range<u64>, wanted: Wanted<usize>) -> Vec<(usize, Input)> {
    let piece = match tiers.node.bucket().get(&keys::object(object), Part::Range(span.clone())).await {
        Ok(Some(bytes)) => Ok(Piece { start: span.start, bytes }),
        Ok(None) => Err(tiers.loader.missing(object).await),
        Err(_) => Err(ReadError::Unavailable),
    };
    let gapless = is_gapless(&span, &wanted);
    let cut = |range: &Range<u64>| {
        let bytes = piece.as_ref().map_err(Clone::clone)?.slice(range);
        let bytes = bytes.ok_or_else(|| tiers.loader.damage(object, "it is cut short"))?;
        Ok(vec![if gapless { bytes } else { Bytes::copy_from_slice(&bytes) }])
    };
    wanted.iter().map(|(range, at)| (*at, cut(range))).collect()
}
