//! Where the history window starts, which checkpoint may become the floor, and which must stay.

/// Keeps the window's start from moving for a while.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HistoryHold {
    pub start_ms: i64,
    pub until_ms: i64,
}

/// The earliest time to which a restore must be able to reach.
pub fn history_window_start(now_ms: i64, window_ms: i64, hold: Option<HistoryHold>) -> i64 {
    // A cluster that has no window yet keeps everything.
    let start_ms = if window_ms > 0 { now_ms.saturating_sub(window_ms) } else { i64::MIN };
    match hold {
        Some(hold) if now_ms < hold.until_ms => start_ms.min(hold.start_ms),
        _ => start_ms,
    }
}

/// A checkpoint that has been read back, and the newest floor.
#[derive(Debug, Clone, Copy)]
pub struct FloorFacts {
    pub slot: u64,
    pub time_ms: i64,
    pub window_start_ms: i64,
    pub floor_number: u64,
    pub floor_slot: u64,
    /// The audit chain holds every administrative change of the entries below this slot.
    pub audited_below: u64,
    /// A state after this entry may be waiting for its pin, and none after an earlier one is.
    pub pin_wanted_at: u64,
}

/// The number of the floor that may name the checkpoint (R5): floors are consecutive, rise, stay out of the window,
/// let no entry go whose changes the audit chain lacks, and pass no state that is yet to be pinned.
pub fn checkpoint_floor_admission(facts: FloorFacts) -> Option<u64> {
    let limit = facts.audited_below.min(facts.pin_wanted_at);
    if facts.slot <= facts.floor_slot || facts.slot > limit || facts.time_ms > facts.window_start_ms {
        return None;
    }
    facts.floor_number.checked_add(1)
}

#[derive(Debug, Clone, Copy)]
pub enum CheckpointObject {
    Checkpoint { slot: u64 },
    Part { birth: u64, listed_by_floor: bool },
}

/// Whether a checkpoint from the floor on, stored or still being written, can need an object.
///
/// A part is born after the slot of the checkpoint that it is first written for, and is handed from each checkpoint
/// only to the next. So one that crosses the floor is listed by the floor's own checkpoint.
pub fn checkpoint_id_retained(object: CheckpointObject, floor: u64) -> bool {
    match object {
        CheckpointObject::Checkpoint { slot } => slot >= floor,
        CheckpointObject::Part { birth, listed_by_floor } => listed_by_floor || birth > floor,
    }
}
