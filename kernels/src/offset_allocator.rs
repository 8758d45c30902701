//! Who gets which offsets.

use crate::OffsetRange;

/// Gives the next `count` offsets of a log that ends at `next`.
pub fn reserve_offsets(next: i64, count: i64) -> Option<OffsetRange> {
    if next < 0 || count <= 0 {
        return None;
    }
    Some(OffsetRange { base: next, end: next.checked_add(count)? })
}

/// Moves a log's end over a reservation, which must begin exactly there: no gap and no overlap.
pub fn wal_reservation_frontier(frontier: i64, reservation: OffsetRange) -> Option<i64> {
    if frontier < 0 || reservation.base != frontier || reservation.end <= frontier {
        return None;
    }
    Some(reservation.end)
}

/// What a would-be sequencer knows when it is about to decide an entry.
#[derive(Debug, Clone, Copy)]
pub struct EpochFacts {
    /// The slot of the takeover entry that this process wrote.
    pub own_epoch: u64,
    /// The slot of the newest takeover entry in the state.
    pub state_epoch: u64,
    /// The first slot that the state has not applied.
    pub next_slot: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EpochReadiness {
    /// The state does not hold this process's takeover entry yet.
    Behind,
    Ready,
    /// Another takeover came after it.
    Deposed,
}

/// Lets a sequencer allocate only from a state that holds everything up to its own takeover, and no later one.
pub fn wal_reservation_epoch_ready(facts: EpochFacts) -> EpochReadiness {
    if facts.next_slot <= facts.own_epoch {
        EpochReadiness::Behind
    } else if facts.state_epoch == facts.own_epoch {
        EpochReadiness::Ready
    } else {
        EpochReadiness::Deposed
    }
}

/// Accepts the sequencer's answer for a batch of `requested_count` records only if it has exactly that many offsets.
pub fn wal_reservation_response(requested_count: i64, answer: OffsetRange) -> Option<OffsetRange> {
    if answer.base < 0 || answer.end <= answer.base || answer.end - answer.base != requested_count {
        return None;
    }
    Some(answer)
}
