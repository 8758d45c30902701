//! The life of a stored object, what may take the place of extents, and which bytes a GET covers.

use crate::OffsetRange;
use crate::iterate::iterate;

/// What one state knows of an upload or a segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ObjectLife {
    pub birth: u64,
    /// Nothing born before this is accepted any more (R9).
    pub fence: u64,
    pub live_bytes: u64,
    /// It was committed and is no longer referred to. Only needed until the fence passes its birth.
    pub released: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LifeEvent {
    /// Extents begin to refer to this many of its bytes, which may be none.
    Commit {
        bytes: u64,
    },
    Release {
        bytes: u64,
    },
    Fence {
        born_before: u64,
    },
}

/// Moves an object's life forward, or refuses the event. An object that has ended never comes back.
pub fn remote_segment_transition(life: ObjectLife, event: LifeEvent) -> Option<ObjectLife> {
    let unfenced = life.birth >= life.fence;
    let live_bytes = match event {
        LifeEvent::Commit { bytes } if unfenced && !life.released => life.live_bytes.checked_add(bytes)?,
        LifeEvent::Release { bytes } if life.live_bytes > 0 => life.live_bytes.checked_sub(bytes)?,
        LifeEvent::Fence { born_before } => {
            let fence = life.fence.max(born_before);
            return Some(ObjectLife { fence, released: life.released && life.birth >= fence, ..life });
        }
        _ => return None,
    };
    Some(ObjectLife { live_bytes, released: live_bytes == 0 && unfenced, ..life })
}

/// An object, as the state at the floor knows it.
#[derive(Debug, Clone, Copy)]
pub enum StoredObject {
    Entry { slot: u64, takeover: bool, live_bytes: u64 },
    Named(ObjectLife),
}

/// Whether no state from the floor on needs an object (R4, R8, R9). The caller has published that floor (R5).
pub fn diskless_object_reclaimable(object: StoredObject, floor: u64) -> bool {
    match object {
        StoredObject::Entry { slot, takeover, live_bytes } => slot < floor && !takeover && live_bytes == 0,
        StoredObject::Named(life) => life.live_bytes == 0 && (life.released || life.birth < life.fence),
    }
}

/// Tells an extent from any that could take its place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ExtentId {
    pub end_offset: i64,
    /// The birth, nonce and counter of its segment. `None` for an extent in the WAL, which never replaces another.
    pub segment: Option<(u64, u64, u64)>,
}

/// The extents that a job read, and those that the log has at the same offsets now.
#[derive(Debug, Clone, Copy)]
pub struct UnchangedFacts {
    pub read_len: usize,
    /// Where the oldest extent that was read begins.
    pub read_base: i64,
    pub present_len: usize,
    /// Where the oldest extent that is there now begins.
    pub present_base: i64,
    pub log_start: i64,
}

/// Whether a log's extents are still those that a job read (R8). Both lists are given newest first.
///
/// The log start may have passed some of them since, which changes none of the rest.
pub fn extents_unchanged(
    facts: UnchangedFacts,
    read_at: impl Fn(usize) -> ExtentId,
    present_at: impl Fn(usize) -> ExtentId,
) -> bool {
    let len = facts.read_len;
    if facts.present_len == 0 || facts.present_len > len || facts.present_base < facts.read_base {
        return false;
    }
    let agrees = |index: usize| {
        let read = read_at(index);
        if index < facts.present_len { read == present_at(index) } else { read.end_offset <= facts.log_start }
    };
    let step = |index: usize| if index < len && agrees(index) { Some(index + 1) } else { None };
    iterate(0, |index| index <= len, |index| len - index, step) == len
}

/// A run of extents, and the section of a segment that asks to take their place.
#[derive(Debug, Clone, Copy)]
pub struct ReplaceFacts {
    pub replaced: OffsetRange,
    pub log_start: i64,
    pub section: Option<OffsetRange>,
    /// Compaction wrote the section, and the topic is compacted.
    pub may_lose_records: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReplaceDecision {
    Refuse,
    Replace,
    /// The extents go, and the log has no use for the section.
    Remove,
}

/// Lets extents go only where the section or the log start covers them without a hole, compaction aside.
pub fn diskless_trim_decision(facts: ReplaceFacts) -> ReplaceDecision {
    let needed_from = facts.replaced.base.max(facts.log_start);
    if needed_from >= facts.replaced.end {
        return ReplaceDecision::Refuse;
    }
    let Some(section) = facts.section else {
        return if facts.may_lose_records { ReplaceDecision::Remove } else { ReplaceDecision::Refuse };
    };
    let inside = facts.replaced.base <= section.base && section.base < section.end && section.end <= facts.replaced.end;
    let covers = section.base <= needed_from && section.end == facts.replaced.end;
    if !inside || !(covers || facts.may_lose_records) {
        ReplaceDecision::Refuse
    } else if section.end > facts.log_start {
        ReplaceDecision::Replace
    } else {
        ReplaceDecision::Remove
    }
}

/// A half-open range of an object's bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ByteRange {
    pub start: u64,
    pub end: u64,
}

/// Places bytes counted from a section's start in its object. A range that is empty or leaves the section is refused.
pub fn remote_read_relative_offset(position: u64, length: u64, relative: ByteRange) -> Option<ByteRange> {
    position.checked_add(length)?;
    if relative.start >= relative.end || relative.end > length {
        return None;
    }
    Some(ByteRange { start: position + relative.start, end: position + relative.end })
}

/// Grows one GET to cover a range that starts no earlier, if it skips at most `gap_max` and stays within `bytes_max`.
pub fn diskless_span_extension(span: ByteRange, next: ByteRange, gap_max: u64, bytes_max: u64) -> Option<ByteRange> {
    if next.start < span.start || next.start.saturating_sub(span.end) > gap_max {
        return None;
    }
    if next.end <= span.end {
        return Some(span);
    }
    if next.end.checked_sub(span.start)? <= bytes_max { Some(ByteRange { end: next.end, ..span }) } else { None }
}
