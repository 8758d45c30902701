//! Which objects the logs keep alive, and which can never be referred to again.
//!
//! There is no list of garbage. An object that a state neither refers to nor would accept is in no later state
//! either, so the state at the floor alone says what may be deleted.

use imbl::{OrdMap, OrdSet};
use sakia_kernels::storage::{LifeEvent, ObjectLife, remote_segment_transition};

use crate::proto::ReleasedRecord;
use crate::{ApplyError, ObjectId, State};

const NAMES_PER_RECORD: usize = 1024;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Objects {
    /// How many bytes of each object some extent holds.
    live_bytes: OrdMap<ObjectId, u64>,
    fence: u64,
    /// Uploads and segments that have ended. They are forgotten when the fence passes them, so this stays short.
    released: OrdSet<ObjectId>,
}

impl Objects {
    /// Nothing born before this slot is accepted any more (R9).
    pub fn fence(&self) -> u64 {
        self.fence
    }

    pub fn live_bytes(&self, object: ObjectId) -> u64 {
        self.live_bytes.get(&object).copied().unwrap_or(0)
    }

    /// The objects that the logs refer to, each with how many of its bytes.
    pub fn live(&self) -> impl Iterator<Item = (ObjectId, u64)> {
        self.live_bytes.iter().map(|(object, bytes)| (*object, *bytes))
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
        self.set(object, after.ok_or_else(|| ApplyError(format!("{object:?} is fenced or has been let go")))?);
        Ok(())
    }

    /// As [`Objects::commit`], for the entry being applied or an extent of a checkpoint.
    pub(crate) fn hold(&mut self, object: ObjectId, bytes: u64) {
        let live = self.live_bytes.entry(object).or_default();
        *live = live.saturating_add(bytes);
    }

    pub(crate) fn release(&mut self, object: ObjectId, bytes: u64) {
        if let Some(after) = remote_segment_transition(self.life(object), LifeEvent::Release { bytes }) {
            self.set(object, after);
        }
    }

    pub(crate) fn raise_fence(&mut self, born_before: u64) {
        let after = |object| remote_segment_transition(self.life(object), LifeEvent::Fence { born_before });
        self.released = self.released().filter(|object| after(*object).is_some_and(|life| life.released)).collect();
        self.fence = self.fence.max(born_before);
    }

    fn set(&mut self, object: ObjectId, life: ObjectLife) {
        match life.live_bytes {
            0 => self.live_bytes.remove(&object),
            bytes => self.live_bytes.insert(object, bytes),
        };
        if life.released {
            self.released.insert(object);
        }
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

    /// How many bytes of an object the logs still refer to.
    pub fn live_bytes(&self, object: ObjectId) -> u64 {
        self.objects().live_bytes(object)
    }
}
