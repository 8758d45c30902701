//! Which objects the logs keep alive, and which can never be referred to again.
//!
//! There is no list of garbage. An object that a state neither refers to nor would accept is in no later state
//! either, so the state at the floor alone says what may be deleted.

use imbl::{OrdMap, OrdSet};
use sakia_kernels::storage::{LifeEvent, ObjectLife, remote_segment_transition};

use super::paged::Paged;
use crate::proto::{PagedRecord, PagedSegment, ReleasedRecord};
use crate::{ApplyError, Extent, ObjectId, State};

const NAMES_PER_RECORD: usize = 1024;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Objects {
    /// How many bytes of each object the extents in the state hold.
    held: OrdMap<ObjectId, u64>,
    /// And those inside pages.
    paged: Paged,
    fence: u64,
    /// Uploads and segments that have ended. They are forgotten when the fence passes them, so this stays short.
    released: OrdSet<ObjectId>,
}

impl Objects {
    /// Nothing born before this slot is accepted any more (R9).
    pub fn fence(&self) -> u64 {
        self.fence
    }

    /// `u64::MAX` for a segment that lies wholly in pages, as the state does not know its length.
    pub fn live_bytes(&self, object: ObjectId) -> u64 {
        self.held_bytes(object).saturating_add(self.paged_bytes(object))
    }

    /// How many of those bytes are referred to from inside pages.
    pub fn paged_bytes(&self, object: ObjectId) -> u64 {
        if let ObjectId::Segment(name) = object { self.paged.bytes(name) } else { 0 }
    }

    fn held_bytes(&self, object: ObjectId) -> u64 {
        self.held.get(&object).copied().unwrap_or(0)
    }

    /// The objects that the extents in the state refer to, each with how many of its bytes. Pages refer to more.
    pub fn live(&self) -> impl Iterator<Item = (ObjectId, u64)> {
        self.held.iter().map(|(object, bytes)| (*object, *bytes))
    }

    /// The objects that the state can name: all but those that lie wholly in pages.
    pub fn named(&self) -> impl Iterator<Item = ObjectId> {
        self.held.keys().copied().chain(self.partly_paged().filter_map(|it| it.segment.map(ObjectId::Segment)))
    }

    /// How many segments lie wholly in pages.
    pub fn wholly_paged(&self) -> u64 {
        self.paged.whole_count()
    }

    /// The segments of which some bytes lie in pages, but not all.
    pub fn partly_paged(&self) -> impl Iterator<Item = &PagedSegment> {
        self.paged.parts()
    }

    /// The segments that pages have ceased to refer to since then, for at most [`PAGED_IN_NAMED_MS`](super::PAGED_IN_NAMED_MS).
    pub fn paged_in_since(&self, time_ms: i64) -> impl Iterator<Item = ObjectId> {
        self.paged.paged_in_since(time_ms).map(ObjectId::Segment)
    }

    pub fn released(&self) -> impl ExactSizeIterator<Item = ObjectId> {
        self.released.iter().copied()
    }

    /// An entry has no birth. It counts as fenced, since only its own facts can refer to it.
    pub fn life(&self, object: ObjectId) -> ObjectLife {
        let (birth, fence) = object.name().map_or((0, 1), |name| (name.birth, self.fence));
        ObjectLife { birth, fence, live_bytes: self.live_bytes(object), released: self.released.contains(&object) }
    }

    /// Whether a fact may still point to an upload or a segment.
    pub fn accepts(&self, object: ObjectId) -> bool {
        remote_segment_transition(self.life(object), LifeEvent::Commit { bytes: 0 }).is_some()
    }

    /// Records that a fact points to `bytes` of an upload or a segment, or with 0 that it has been seen and not used.
    pub(crate) fn commit(&mut self, object: ObjectId, bytes: u64) -> Result<(), ApplyError> {
        let after = remote_segment_transition(self.life(object), LifeEvent::Commit { bytes });
        let after = after.ok_or_else(|| ApplyError(format!("{object:?} is fenced or has been let go")))?;
        self.hold(object, bytes);
        self.released.extend(after.released.then_some(object));
        Ok(())
    }

    /// As [`Objects::commit`], for the entry being applied or an extent of a checkpoint.
    pub(crate) fn hold(&mut self, object: ObjectId, bytes: u64) {
        self.set(object, self.held_bytes(object).saturating_add(bytes));
    }

    pub(super) fn unhold(&mut self, object: ObjectId, bytes: u64) {
        self.set(object, self.held_bytes(object).saturating_sub(bytes));
    }

    pub(super) fn release(&mut self, extent: &Extent) {
        if let Some((object, bytes)) = extent.stored()
            && let Some(after) = remote_segment_transition(self.life(object), LifeEvent::Release { bytes })
        {
            self.unhold(object, bytes);
            self.released.extend(after.released.then_some(object));
        }
    }

    /// The extent is now inside a page. Its object is as alive as it was.
    pub(super) fn page_out(&mut self, extent: &Extent) -> Result<(), ApplyError> {
        self.note_paged(extent)?;
        extent.stored().into_iter().for_each(|(object, bytes)| self.unhold(object, bytes));
        Ok(())
    }

    pub(super) fn forget_paged(&mut self) {
        self.paged = Paged::default();
    }

    pub(crate) fn note_paged(&mut self, extent: &Extent) -> Result<(), ApplyError> {
        let ((_, bytes), (name, length)) = extent
            .stored()
            .zip(extent.segment())
            .ok_or_else(|| ApplyError(format!("{extent:?} cannot be paged out")))?;
        self.paged.add(name, length, bytes);
        Ok(())
    }

    pub(super) fn page_in(&mut self, extent: &Extent, now_ms: i64) -> Result<(), ApplyError> {
        let moved = extent.stored().zip(extent.segment()).and_then(|((object, bytes), (name, length))| {
            self.paged.take(name, length, bytes, now_ms).map(|()| self.hold(object, bytes))
        });
        moved.ok_or_else(|| ApplyError(format!("{extent:?} was never paged out")))
    }

    pub(crate) fn raise_fence(&mut self, born_before: u64) {
        let after = |object| remote_segment_transition(self.life(object), LifeEvent::Fence { born_before });
        self.released = self.released().filter(|object| after(*object).is_some_and(|life| life.released)).collect();
        self.fence = self.fence.max(born_before);
    }

    fn set(&mut self, object: ObjectId, held_bytes: u64) {
        match held_bytes {
            0 => self.held.remove(&object),
            bytes => self.held.insert(object, bytes),
        };
    }

    pub(crate) fn paged_records(&self) -> impl Iterator<Item = PagedRecord> + Send {
        self.paged.records()
    }

    pub(crate) fn restore_paged(&mut self, record: PagedRecord) {
        self.paged.restore(record);
    }

    pub(crate) fn released_records(&self) -> Vec<ReleasedRecord> {
        let released: Vec<ObjectId> = self.released().collect();
        let record = |objects: &[ObjectId]| {
            let (segments, uploads) = objects.iter().partition(|object| matches!(object, ObjectId::Segment(_)));
            let names = |objects: Vec<ObjectId>| objects.into_iter().filter_map(ObjectId::name).collect();
            ReleasedRecord { uploads: names(uploads), segments: names(segments) }
        };
        released.chunks(NAMES_PER_RECORD).map(record).collect()
    }

    pub(crate) fn restore_released(&mut self, record: ReleasedRecord) {
        self.released.extend(record.uploads.into_iter().map(ObjectId::Upload));
        self.released.extend(record.segments.into_iter().map(ObjectId::Segment));
    }
}

impl State {
    pub fn objects(&self) -> &Objects {
        &self.logs.objects
    }

    /// How many bytes of an object the logs still refer to; see [`Objects::live_bytes`].
    pub fn live_bytes(&self, object: ObjectId) -> u64 {
        self.objects().live_bytes(object)
    }
}
