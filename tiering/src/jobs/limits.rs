//! How large segments get. It follows from one job's memory (R12).

const SEGMENT_BYTES_MAX: u64 = 64 << 20;
/// Three full uploads fit. The default memory allows it, so brokers with more cut the same slices.
const SLICE_BYTES_MAX: u64 = 52 << 20;

#[derive(Debug, Clone, Copy)]
pub struct JobLimits {
    pub(crate) memory_bytes: u64,
    pub(crate) segment_bytes: u64,
    pub(crate) slice_bytes: u64,
}

impl JobLimits {
    pub fn new(memory_bytes: usize) -> Self {
        let memory_bytes = (memory_bytes as u64).max(64 << 10);
        let segment_bytes = SEGMENT_BYTES_MAX.min(memory_bytes / 4 * 3);
        JobLimits { memory_bytes, segment_bytes, slice_bytes: SLICE_BYTES_MAX.min(segment_bytes + segment_bytes / 12) }
    }

    /// A section of this size has a segment to itself, and is not merged any more.
    pub(crate) fn large_bytes(&self) -> u64 {
        self.segment_bytes / 3
    }

    /// A pack of merged sections is smaller than other segments, so that all its inputs fit beside it and each object is read once.
    pub(crate) fn pack_bytes(&self) -> u64 {
        self.segment_bytes / 5 * 3
    }

    /// How many bytes of input are in memory beside a segment of `output_bytes`.
    pub(crate) fn input_bytes(&self, output_bytes: u64) -> u64 {
        if output_bytes <= self.pack_bytes() { output_bytes } else { self.large_bytes() }
    }
}
