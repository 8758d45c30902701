//! What a broker may show, trim and redirect.

/// A partition's watermarks, and the offset that a consumer asks for.
#[derive(Debug, Clone, Copy)]
pub struct FetchFacts {
    pub fetch_offset: i64,
    pub log_start: i64,
    pub high_watermark: i64,
    /// Where the due records of a scheduled topic end. On any other it is the high watermark.
    pub delivery_watermark: i64,
    /// The first offset of the oldest open transaction.
    pub first_unstable: Option<i64>,
    pub read_committed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Visibility {
    /// False exactly outside `log_start..=high_watermark`.
    pub in_range: bool,
    /// No record at or above this offset may be returned.
    pub read_limit: i64,
    pub last_stable_offset: i64,
}

/// Bounds a read by its isolation level and by what is due. The caller ensures `log_start <= high_watermark`.
pub fn fetch_visibility(facts: FetchFacts) -> Visibility {
    let last_stable_offset = match facts.first_unstable {
        Some(first) => first.min(facts.high_watermark).max(facts.log_start),
        None => facts.high_watermark,
    };
    let isolated = if facts.read_committed { last_stable_offset } else { facts.high_watermark };
    Visibility {
        in_range: facts.log_start <= facts.fetch_offset && facts.fetch_offset <= facts.high_watermark,
        read_limit: isolated.min(facts.delivery_watermark).max(facts.log_start),
        last_stable_offset,
    }
}

/// A DeleteRecords request, and the partition that it names.
#[derive(Debug, Clone, Copy)]
pub struct TrimFacts {
    /// -1 means the high watermark.
    pub requested: i64,
    pub log_start: i64,
    pub high_watermark: i64,
    /// As in [`FetchFacts`].
    pub delivery_watermark: i64,
    /// The topic's `cleanup.policy` includes `delete`.
    pub deletion_allowed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TrimDecision {
    PolicyViolation,
    OutOfRange,
    Unchanged { log_start: i64 },
    Advance { log_start: i64 },
}

/// Moves the log start forward, as Kafka's DeleteRecords does, but over no record that is not due.
pub fn delete_records_trim_decision(facts: TrimFacts) -> TrimDecision {
    if !facts.deletion_allowed {
        return TrimDecision::PolicyViolation;
    }
    let asked = if facts.requested == -1 { facts.high_watermark } else { facts.requested };
    let target = asked.min(facts.delivery_watermark);
    if asked < 0 || asked > facts.high_watermark {
        TrimDecision::OutOfRange
    } else if target <= facts.log_start {
        TrimDecision::Unchanged { log_start: facts.log_start }
    } else {
        TrimDecision::Advance { log_start: target }
    }
}

/// How far a trim has come.
#[derive(Debug, Clone, Copy)]
pub struct TrimProgress {
    pub target: i64,
    /// The log start that the journal holds.
    pub wal_start: i64,
    /// The first offset of which the local tier holds a copy that no log needs, or `i64::MAX` if it holds none.
    pub local_start: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TrimStep {
    TrimWal { to: i64 },
    TrimLocal { to: i64 },
    Done,
}

/// The next repeatable step of a trim. The journal goes first: the local tier follows it and never leads.
pub fn delete_records_trim_application(progress: TrimProgress) -> TrimStep {
    if progress.wal_start < progress.target {
        TrimStep::TrimWal { to: progress.target }
    } else if progress.local_start < progress.wal_start {
        TrimStep::TrimLocal { to: progress.wal_start }
    } else {
        TrimStep::Done
    }
}

/// A proposal to send a consumer of one partition to another broker.
#[derive(Debug, Clone, Copy)]
pub struct RebalanceFacts {
    pub current_node: i32,
    pub current_in_client_zone: bool,
    pub target_node: i32,
    pub target_live: bool,
    pub target_in_client_zone: bool,
    /// How many partitions the same reply has moved already, and how many it may.
    pub moved: u32,
    pub moves_max: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rebalance {
    Stay,
    Move { node: i32, moved: u32 },
}

/// Admits a change of steering only if it is a real move, within the cap, from outside the zone to a live broker in it.
pub fn preferred_rebalance_admission(facts: RebalanceFacts) -> Rebalance {
    let improves = facts.target_in_client_zone && !facts.current_in_client_zone;
    if improves && facts.target_live && facts.target_node != facts.current_node && facts.moved < facts.moves_max {
        Rebalance::Move { node: facts.target_node, moved: facts.moved + 1 }
    } else {
        Rebalance::Stay
    }
}
