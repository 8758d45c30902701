//! How large segments get, and how far tiering may fall behind. Both follow from one job's memory (R12).

use sakia_state::State;

const SEGMENT_BYTES_MAX: u64 = 64 << 20;
/// About what an extent takes in the state, and again in a plan.
const EXTENT_BYTES: u64 = 256;
/// Tiering starts early at this many segments' worth for each broker, while its reads are still few and large.
const BACKLOG_SEGMENTS: u64 = 16;

#[derive(Debug, Clone, Copy)]
pub struct JobLimits {
    pub(crate) memory_bytes: u64,
    pub(crate) segment_bytes: u64,
    untiered_extents_max: u64,
}

impl JobLimits {
    pub fn new(memory_bytes: usize) -> Self {
        let memory_bytes = (memory_bytes as u64).max(64 << 10);
        let segment_bytes = SEGMENT_BYTES_MAX.min(memory_bytes / 4 * 3);
        JobLimits { memory_bytes, segment_bytes, untiered_extents_max: memory_bytes / EXTENT_BYTES }
    }

    /// Whether producers may go on.
    pub fn has_room(&self, state: &State) -> bool {
        state.untiered().extents < self.untiered_extents_max
    }

    /// Whether tiering should not wait for its interval.
    pub(crate) fn is_urgent(&self, state: &State) -> bool {
        let untiered = state.untiered();
        let backlog_bytes = BACKLOG_SEGMENTS * self.segment_bytes;
        untiered.extents >= self.untiered_extents_max / 4
            || (untiered.bytes >= backlog_bytes && untiered.bytes >= backlog_bytes * state.members().count() as u64)
    }

    /// A section of this size has a segment to itself, and is not merged any more.
    pub(crate) fn large_bytes(&self) -> u64 {
        self.segment_bytes / 3
    }

    /// A pack is smaller than other segments, so that all its inputs fit beside it and each object is read once.
    pub(crate) fn pack_bytes(&self) -> u64 {
        self.segment_bytes / 5 * 3
    }

    /// How many bytes of input are in memory beside a segment of `output_bytes`.
    pub(crate) fn input_bytes(&self, output_bytes: u64) -> u64 {
        if output_bytes <= self.pack_bytes() { output_bytes } else { self.large_bytes() }
    }
}
