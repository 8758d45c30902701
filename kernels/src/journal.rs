//! How entries link, and what a reader or a candidate may believe of the journal.

use crate::iterate::iterate;

/// The end of the journal as a reader has applied it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ChainTip {
    pub next_slot: u64,
    pub epoch: u64,
    pub writer: u64,
    pub time_ms: i64,
    /// The last entry's SHA-256, in two halves.
    pub hash: (u128, u128),
}

/// The header of an entry that asks to come next.
#[derive(Debug, Clone, Copy)]
pub struct ChainLink {
    pub slot: u64,
    pub epoch: u64,
    pub writer: u64,
    pub time_ms: i64,
    pub takeover: bool,
    pub previous_hash: (u128, u128),
    pub hash: (u128, u128),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChainBreak {
    Slot,
    Hash,
    /// A takeover's epoch is not its slot, or another entry is not from the sequencer.
    Epoch,
    Time,
}

/// Extends the chain by one entry, or says why the entry is not its successor.
pub fn chain_step(tip: ChainTip, link: ChainLink) -> Result<ChainTip, ChainBreak> {
    if link.slot != tip.next_slot || link.slot == u64::MAX {
        return Err(ChainBreak::Slot);
    }
    if link.previous_hash != tip.hash {
        return Err(ChainBreak::Hash);
    }
    let authorised =
        if link.takeover { link.epoch == link.slot } else { link.epoch == tip.epoch && link.writer == tip.writer };
    if !authorised {
        return Err(ChainBreak::Epoch);
    }
    if link.time_ms < tip.time_ms {
        return Err(ChainBreak::Time);
    }
    Ok(ChainTip {
        next_slot: link.slot + 1,
        epoch: link.epoch,
        writer: link.writer,
        time_ms: link.time_ms,
        hash: link.hash,
    })
}

/// What a reader found in the slot after its state.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SlotContent {
    /// An entry that extends the chain and is no takeover.
    Entry,
    /// A takeover entry that extends the chain.
    Takeover,
    Missing,
    /// Damaged bytes, or an entry that does not extend the chain.
    Broken,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReplayStep {
    Apply,
    /// Read the floor, and ask again with it.
    ReadFloor,
    /// The slot may have been collected: start again from a checkpoint.
    Reload,
    AtEnd,
    Damaged,
}

/// Rule R5 for readers. `floor` counts only if it was read after the slot was.
pub fn replay_cursor_decision(slot: u64, content: SlotContent, floor: Option<u64>) -> ReplayStep {
    match (content, floor) {
        (SlotContent::Entry, _) => ReplayStep::Apply,
        (_, None) => ReplayStep::ReadFloor,
        (_, Some(floor)) if slot < floor => ReplayStep::Reload,
        (SlotContent::Takeover, _) => ReplayStep::Apply,
        (SlotContent::Missing, _) => ReplayStep::AtEnd,
        (SlotContent::Broken, _) => ReplayStep::Damaged,
    }
}

/// An entry that the peer link delivered, and the follower's position.
#[derive(Debug, Clone, Copy)]
pub struct StreamFacts {
    pub next_slot: u64,
    pub known_epoch: u64,
    pub entry_slot: u64,
    pub entry_epoch: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StreamMutation {
    Apply,
    /// It has been applied already.
    Ignore,
    /// Entries or a takeover lie between: read them from the bucket.
    CatchUp,
    StaleEpoch,
}

/// What a follower does with a streamed entry. A new epoch is only ever learnt from the bucket, with its floor.
pub fn replica_fetch_mutation(facts: StreamFacts) -> StreamMutation {
    if facts.entry_slot < facts.next_slot {
        StreamMutation::Ignore
    } else if facts.entry_epoch < facts.known_epoch {
        StreamMutation::StaleEpoch
    } else if facts.entry_slot == facts.next_slot && facts.entry_epoch == facts.known_epoch {
        StreamMutation::Apply
    } else {
        StreamMutation::CatchUp
    }
}

/// What a candidate knows once it has learnt whose bytes the slot of its takeover entry holds.
#[derive(Debug, Clone, Copy)]
pub struct TakeoverFacts {
    /// The slot after the newest entry that the store had confirmed when the takeover entry was made.
    pub journal_end: u64,
    /// The slot after the replica from which the takeover entry was made.
    pub entry_slot: u64,
    /// The slot holds the candidate's own bytes.
    pub stored: bool,
    /// The floor, read after that was learnt.
    pub floor: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TakeoverAdmission {
    Stands {
        epoch: u64,
    },
    Lost,
    /// The slot was free only because it had been collected.
    BelowFloor,
    /// The entry follows one that is not known to be stored, so the candidate's replica cannot be trusted.
    BeyondEnd,
}

/// Rule R5 for candidates: a takeover stands only at the exact end of the stored journal, and not below the floor.
pub fn unclean_recovery_commit_admission(facts: TakeoverFacts) -> TakeoverAdmission {
    if facts.entry_slot < facts.floor {
        TakeoverAdmission::BelowFloor
    } else if facts.stored && facts.entry_slot == facts.journal_end {
        TakeoverAdmission::Stands { epoch: facts.entry_slot }
    } else if facts.entry_slot > facts.journal_end {
        TakeoverAdmission::BeyondEnd
    } else {
        TakeoverAdmission::Lost
    }
}

/// Picks, from checkpoints in any order, the newest whose slot lies in `floor..=slot_max`.
pub fn latest_checkpoint_index(len: usize, slot_at: impl Fn(usize) -> u64, floor: u64, slot_max: u64) -> Option<usize> {
    let usable = |index: usize| floor <= slot_at(index) && slot_at(index) <= slot_max;
    let (_, best) = iterate(
        (0, None),
        |(next, best): (usize, Option<usize>)| next <= len && best.is_none_or(|best| best < next && usable(best)),
        |(next, _)| len - next,
        |(next, best)| {
            if next == len {
                return None;
            }
            let better = usable(next) && best.is_none_or(|best| slot_at(best) < slot_at(next));
            Some((next + 1, if better { Some(next) } else { best }))
        },
    );
    best
}
