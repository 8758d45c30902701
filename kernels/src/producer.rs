//! Idempotent producers: sequences, duplicates, ids and epochs.

/// How many batches of a producer each partition remembers: the most that a Kafka client keeps in flight.
pub const REMEMBERED_BATCHES: usize = 5;

/// Adds to a sequence number, which wraps from `i32::MAX` to 0. Both arguments are taken modulo 2^31.
pub fn increment_sequence(sequence: i32, by: i32) -> i32 {
    sequence.wrapping_add(by) & i32::MAX
}

/// Undoes [`increment_sequence`].
pub fn decrement_sequence(sequence: i32, by: i32) -> i32 {
    sequence.wrapping_sub(by) & i32::MAX
}

/// A batch that was appended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RememberedBatch {
    pub last_sequence: i32,
    pub last_offset_delta: i32,
    pub base_offset: i64,
}

/// What a partition remembers of one producer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProducerWindow {
    pub epoch: i16,
    pub newest: RememberedBatch,
    /// Earlier batches of the same epoch, newest first.
    pub older: [Option<RememberedBatch>; REMEMBERED_BATCHES - 1],
}

/// A batch that asks to be appended, and what is known of its producer.
#[derive(Debug, Clone, Copy)]
pub struct ProducerFacts {
    pub window: Option<ProducerWindow>,
    /// Every write of this producer is remembered, so having no window means that it has not written here.
    pub history_complete: bool,
    pub epoch: i16,
    pub base_sequence: i32,
    pub last_offset_delta: i32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProducerDecision {
    Append,
    /// The batch at this position of the window (0 is the newest) is the same one.
    Duplicate {
        position: usize,
        base_offset: i64,
    },
    OutOfOrder,
    Fenced,
}

/// Decides whether a producer's batch is its next, one of its last five, out of order, or from an old epoch.
pub fn producer_decision(facts: ProducerFacts) -> ProducerDecision {
    let append_if = |next: bool| if next { ProducerDecision::Append } else { ProducerDecision::OutOfOrder };
    let Some(window) = facts.window else {
        return append_if(facts.base_sequence == 0 || !facts.history_complete);
    };
    if facts.epoch < window.epoch {
        return ProducerDecision::Fenced;
    }
    if facts.epoch > window.epoch {
        return append_if(facts.base_sequence == 0);
    }
    let repeat_of = |position: usize, batch: Option<RememberedBatch>| match batch {
        Some(batch)
            if batch.last_offset_delta == facts.last_offset_delta
                && decrement_sequence(batch.last_sequence, batch.last_offset_delta) == facts.base_sequence =>
        {
            Some(ProducerDecision::Duplicate { position, base_offset: batch.base_offset })
        }
        _ => None,
    };
    let [first, second, third, fourth] = window.older;
    repeat_of(0, Some(window.newest))
        .or_else(|| repeat_of(1, first))
        .or_else(|| repeat_of(2, second))
        .or_else(|| repeat_of(3, third))
        .or_else(|| repeat_of(4, fourth))
        .unwrap_or_else(|| append_if(facts.base_sequence == increment_sequence(window.newest.last_sequence, 1)))
}

/// What a window keeps of a batch that has been appended at `base_offset`.
pub fn remembered_batch(base_sequence: i32, record_count: i32, base_offset: i64) -> RememberedBatch {
    let last_offset_delta = record_count.saturating_sub(1);
    RememberedBatch {
        last_sequence: increment_sequence(base_sequence, last_offset_delta),
        last_offset_delta,
        base_offset,
    }
}

/// Moves a producer's window on by one batch. The oldest of five leaves it, and a new epoch starts it afresh.
pub fn producer_window_advance(before: Option<ProducerWindow>, epoch: i16, newest: RememberedBatch) -> ProducerWindow {
    let older = match before {
        Some(before) if before.epoch == epoch => {
            [Some(before.newest), before.older[0], before.older[1], before.older[2]]
        }
        _ => [None; REMEMBERED_BATCHES - 1],
    };
    ProducerWindow { epoch, newest, older }
}

/// A half-open range of producer ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct IdBlock {
    pub first: i64,
    pub next: i64,
}

/// Takes `size` ids from `next` on. Ids run out; they never wrap.
pub fn producer_id_block_allocation(next: i64, size: u32) -> Option<IdBlock> {
    if next < 0 || size == 0 {
        return None;
    }
    Some(IdBlock { first: next, next: next.checked_add(i64::from(size))? })
}

/// The epoch after `epoch`, if there is one up to `max`. An epoch that stood still would fence nobody.
pub fn exact_epoch_successor(epoch: i32, max: i32) -> Option<i32> {
    if epoch < 0 || epoch >= max { None } else { Some(epoch + 1) }
}
