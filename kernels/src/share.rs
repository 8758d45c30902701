//! Share groups (KIP-932): what may happen to one record, and how far a group has come in one partition.

/// Where a record stands in one share group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RecordState {
    Available,
    /// Lent to a member until a time of the cluster.
    Acquired {
        member: u64,
        deadline_ms: i64,
    },
    /// Given up, and still to be written to the dead-letter topic.
    Archiving {
        rejected: bool,
    },
    /// Kafka's Acknowledged and Archived.
    Final,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ShareRecord {
    pub state: RecordState,
    /// How often it has been lent.
    pub deliveries: u16,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ShareEvent {
    Acquire {
        member: u64,
    },
    /// Also the acknowledgement of a gap.
    Accept {
        member: u64,
    },
    Release {
        member: u64,
    },
    Reject {
        member: u64,
    },
    Renew {
        member: u64,
    },
    /// The lock has run out.
    Expire,
    /// The reply that was to bring this delivery to the member was never sent, so it does not count.
    Undo {
        member: u64,
        delivery: u16,
    },
    /// There is nothing to deliver: a marker, an aborted record, or one that has been deleted.
    Skip,
    /// Its dead letter is appended in the same entry.
    Archive,
}

/// The group's settings, and the time of the entry.
#[derive(Debug, Clone, Copy)]
pub struct ShareRules {
    pub now_ms: i64,
    pub lock_ms: i64,
    pub delivery_limit: u16,
    pub has_dead_letter_topic: bool,
}

/// What a record becomes, or `None` if the event cannot happen to it.
pub fn share_record_transition(record: ShareRecord, event: ShareEvent, rules: ShareRules) -> Option<ShareRecord> {
    let ShareRecord { state, deliveries } = record;
    let lent_to = |member| RecordState::Acquired { member, deadline_ms: rules.now_ms.saturating_add(rules.lock_ms) };
    let given_up =
        |rejected| if rules.has_dead_letter_topic { RecordState::Archiving { rejected } } else { RecordState::Final };
    let freed = if deliveries < rules.delivery_limit { RecordState::Available } else { given_up(false) };
    let (holder, is_locked) = match state {
        RecordState::Acquired { member, deadline_ms } => (Some(member), rules.now_ms < deadline_ms),
        _ => (None, false),
    };
    let holds = |member| is_locked && holder == Some(member);
    let is_available = state == RecordState::Available;
    let state = match event {
        ShareEvent::Acquire { member } if is_available => {
            return Some(ShareRecord { state: lent_to(member), deliveries: deliveries.saturating_add(1) });
        }
        ShareEvent::Undo { member, delivery } if delivery == deliveries && (is_available || holder == Some(member)) => {
            return Some(ShareRecord { state: RecordState::Available, deliveries: deliveries.checked_sub(1)? });
        }
        ShareEvent::Accept { member } if holds(member) => RecordState::Final,
        ShareEvent::Release { member } if holds(member) => freed,
        ShareEvent::Reject { member } if holds(member) => given_up(true),
        ShareEvent::Renew { member } if holds(member) => lent_to(member),
        ShareEvent::Expire if holder.is_some() && !is_locked => freed,
        ShareEvent::Skip if is_available => RecordState::Final,
        ShareEvent::Archive if matches!(state, RecordState::Archiving { .. }) => RecordState::Final,
        _ => return None,
    };
    Some(ShareRecord { state, deliveries })
}

/// A request to set or delete a share group's start offsets.
#[derive(Debug, Clone, Copy)]
pub struct OffsetMutationFacts {
    /// `None` if no group has the id.
    pub is_share_group: Option<bool>,
    pub members: usize,
    /// The lowest start offset that is asked for, or `None` for a deletion.
    pub lowest_start: Option<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OffsetMutation {
    Admit,
    NotFound,
    NotEmpty,
    NegativeOffset,
}

/// Whether start offsets may be set or deleted. As in Kafka, setting them creates a group that is missing.
pub fn share_offset_mutation_decision(facts: OffsetMutationFacts) -> OffsetMutation {
    if !facts.is_share_group.unwrap_or(facts.lowest_start.is_some()) {
        OffsetMutation::NotFound
    } else if facts.members > 0 {
        OffsetMutation::NotEmpty
    } else if facts.lowest_start.is_some_and(|start| start < 0) {
        OffsetMutation::NegativeOffset
    } else {
        OffsetMutation::Admit
    }
}

/// One group's place in one partition.
#[derive(Debug, Clone, Copy)]
pub struct FrontierFacts {
    /// The lowest offset below `end` that is not final.
    pub first_unfinished: Option<i64>,
    /// The group has looked at no offset from here on.
    pub end: i64,
    pub log_start: i64,
}

/// The start offset: every record below it is final, or has been deleted from the log.
pub fn share_prune_frontier(facts: FrontierFacts) -> i64 {
    facts.first_unfinished.unwrap_or(facts.end).max(facts.log_start)
}

#[derive(Debug, Clone, Copy)]
pub struct BacklogFacts {
    /// How many offsets below `end` are due and not final.
    pub unfinished: i64,
    /// As in [`FrontierFacts`].
    pub end: i64,
    pub log_start: i64,
    /// The log's end, less the offsets from `end` on that are not due.
    pub due_end: i64,
}

/// How many records a group has still to finish: its lag, as in KIP-1226.
pub fn effective_share_backlog(facts: BacklogFacts) -> i64 {
    let unseen = facts.due_end.saturating_sub(facts.end.max(facts.log_start));
    facts.unfinished.saturating_add(unseen.max(0))
}
