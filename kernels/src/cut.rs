//! Cuts: whether there is room for one, which are kept, and whether one can still be read whole.

#[derive(Debug, Clone, Copy)]
pub struct CutFacts {
    /// The cut is the state after this entry.
    pub slot: u64,
    pub floor_slot: u64,
    /// The floor has the cut's pin.
    pub has_pin: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CutReach {
    Pinned,
    InHistory,
    /// Its state may be gone. It still names offsets of the live logs.
    OffsetsOnly,
}

/// Whether a cut can still be read whole, and what keeps it so.
pub fn cut_classification(facts: CutFacts) -> CutReach {
    if facts.has_pin {
        CutReach::Pinned
    } else if facts.slot >= facts.floor_slot {
        CutReach::InHistory
    } else {
        CutReach::OffsetsOnly
    }
}

/// A new cut, and those that stay beside it.
#[derive(Debug, Clone, Copy)]
pub struct CutSizeFacts {
    pub partitions: usize,
    pub other_partitions: usize,
    pub partitions_max: usize,
    pub other_cuts: usize,
    pub cuts_max: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CutSize {
    Fits,
    TooManyCuts,
    TooManyPartitions,
}

/// Whether the state has room for a cut's offsets (R12).
pub fn cut_target_count_decision(facts: CutSizeFacts) -> CutSize {
    if facts.other_cuts >= facts.cuts_max {
        return CutSize::TooManyCuts;
    }
    match facts.other_partitions.checked_add(facts.partitions) {
        Some(all) if all <= facts.partitions_max => CutSize::Fits,
        _ => CutSize::TooManyPartitions,
    }
}

/// Whether a definition lets go of the cut at `index` of its `count` cuts, which are given oldest first.
///
/// The newest `keep` stay, and the very newest always does.
pub fn cut_expired(index: usize, count: usize, keep: usize) -> bool {
    index < count.saturating_sub(keep.max(1))
}
