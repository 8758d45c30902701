//! The limits on the state, and the one rule by which applications share them (R16).
//!
//! At a limit, a subject first evicts its leftovers, if it may have any. Then [`Cap::admits`] says who gets more.

mod holder;

pub use self::holder::{Holder, Tally};
use crate::State;
use crate::proto::group_command::Kind;
use crate::proto::{Code, GroupCommand, Refusal, command};

/// One command forgets about this many things at most, so that no entry stalls the journal.
pub(crate) const EVICTIONS_MAX: usize = 50_000;
pub const GROUP_ID_BYTES_MAX: usize = 1024;
/// Each replica makes every Metadata reply longer.
pub const REPLICATION_FACTOR_MAX: i32 = 32;

/// A limit that applications share.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cap {
    /// As metrics and errors call it.
    pub name: &'static str,
    pub limit: usize,
    /// Room beyond the limit, for all but the one that holds the most.
    pub reserve: usize,
}

/// Why a holder would take more room.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Growth {
    Newcomer,
    /// What is at work already must grow to go on, as a group does when it rebalances.
    Incumbent,
}

/// How near a limit is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Usage {
    pub name: &'static str,
    pub used: usize,
    pub limit: usize,
    /// For a limit that applications share: the most that one holds, and who does.
    pub largest: Option<(usize, Holder)>,
    /// Something could be evicted, so nobody is refused.
    pub has_leftovers: bool,
}

impl Usage {
    pub fn new(name: &'static str, used: usize, limit: usize) -> Usage {
        Usage { name, used, limit, largest: None, has_leftovers: false }
    }

    /// Four fifths are used, and the operator should know.
    pub fn is_near(&self) -> bool {
        self.used >= self.limit - self.limit / 5
    }

    /// Someone is being refused, or is about to be.
    pub fn is_reached(&self) -> bool {
        self.used >= self.limit - self.limit / 100 && !self.has_leftovers
    }
}

impl Cap {
    const fn new(name: &'static str, limit: usize) -> Cap {
        Cap { name, limit, reserve: limit / 4 }
    }

    /// Whether a holder may have `more`.
    ///
    /// Past the limit, the one that holds the most may not. In the second half of the reserve, neither may anyone who
    /// would hold more than is left, so that the next largest cannot use it up either.
    pub fn admits(self, tally: &Tally, holder: Holder, more: usize, growth: Growth) -> bool {
        let beyond = self.excess(tally, more);
        if more == 0 || beyond == 0 {
            return true;
        }
        let held = tally.held_by(holder) + more;
        // Among very many small holders, the largest is not the cause.
        let holds_most = held >= self.limit / 100 && tally.largest().is_none_or(|(most, _)| held > most);
        if holds_most && growth == Growth::Newcomer {
            return false;
        }
        beyond <= self.reserve / 2 || beyond + (held - more) <= self.reserve
    }

    pub fn usage(self, tally: &Tally) -> Usage {
        Usage { largest: tally.largest(), ..Usage::new(self.name, tally.total(), self.limit) }
    }

    /// How much must be evicted for `more` to fit under the limit.
    pub(crate) fn excess(self, tally: &Tally, more: usize) -> usize {
        (tally.total() + more).saturating_sub(self.limit)
    }

    pub(crate) fn refusal(self, code: Code) -> Refusal {
        let Cap { name, limit, .. } = self;
        let reason = "and what is left is kept for users and client ids that hold less";
        Refusal::new(code, format!("the cluster is at its limit of {limit} {name}, {reason}"))
    }

    /// Beside a broker that refuses everyone at `theirs`. The largest holder stops short of that.
    fn below(self, theirs: usize) -> Cap {
        let limit = self.limit.min(theirs - theirs / 5);
        Cap { limit, reserve: self.limit + self.reserve - limit, ..self }
    }
}

/// The shared limits. No setting changes them, so they are the same on every broker; tests use smaller ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Caps {
    pub producers: Cap,
    /// Of a producer and a partition that it has written to.
    pub pairs: Cap,
    pub transactional_ids: Cap,
    pub open_partitions: Cap,
    pub topics: Cap,
    pub partitions: Cap,
    pub groups: Cap,
    pub member_bytes: Cap,
    pub offset_bytes: Cap,
    pub group_setting_bytes: Cap,
    /// Share groups' partitions, their records in flight, and their runs of records that are not due.
    pub share_records: Cap,
    /// Subjects with a config or a mode count too.
    pub schema_versions: Cap,
    pub schema_bytes: Cap,
    pub tokens: Cap,
    /// See [`Caps::untiered_extents_max`].
    pub untiered_extents_per_broker: u64,
    /// How many extents a page lists.
    pub page_extents: usize,
    /// In a log that may have pages, only smaller sections are merged.
    pub small_section_bytes: u64,
    /// Nothing is evicted for so long after its last write. It is well past clients' default delivery time-outs.
    pub protected_ms: i64,
}

impl Caps {
    pub const FULL: Caps = Caps {
        producers: Cap::new("producers", 1_000_000),
        pairs: Cap::new("producer-partitions", 10_000_000),
        transactional_ids: Cap::new("transactional-ids", 1_000_000),
        open_partitions: Cap::new("transaction-partitions", 1_000_000),
        topics: Cap::new("topics", 100_000),
        partitions: Cap::new("partitions", 1_500_000),
        groups: Cap::new("groups", 100_000),
        member_bytes: Cap::new("group-member-bytes", 128 << 20),
        offset_bytes: Cap::new("group-offset-bytes", 256 << 20),
        group_setting_bytes: Cap::new("group-setting-bytes", 128 << 20),
        share_records: Cap::new("share-records", 2_000_000),
        schema_versions: Cap::new("schema-versions", 100_000),
        schema_bytes: Cap::new("schema-bytes", 128 << 20),
        tokens: Cap::new("delegation-tokens", 50_000),
        untiered_extents_per_broker: 65_536,
        page_extents: 32,
        small_section_bytes: 128 << 10,
        protected_ms: 15 * 60 * 1000,
    };

    /// How far tiering may fall behind (R12). The backlog is the whole cluster's, so a broker with a limit of its own
    /// would wait for others that see no reason to hurry. Every broker holds all of it, at about 256 bytes an extent.
    pub fn untiered_extents_max(self, state: &State) -> u64 {
        self.untiered_extents_per_broker * state.members().count().clamp(4, 32) as u64
    }

    /// Whether producers may go on.
    pub fn has_room_for_records(self, state: &State) -> bool {
        state.untiered().extents < self.untiered_extents_max(state)
    }

    /// The limits in force. A broker that reads only format 1 has lower ones, and refuses its own clients at them.
    pub fn in_force(self, state: &State) -> Caps {
        if state.members().all(|member| member.member.reader_version > 1) {
            return self;
        }
        Caps {
            producers: self.producers.below(100_000),
            pairs: self.pairs.below(1_000_000),
            transactional_ids: self.transactional_ids.below(100_000),
            open_partitions: self.open_partitions.below(1_000_000),
            topics: self.topics.below(100_000),
            partitions: self.partitions.below(500_000),
            groups: self.groups.below(100_000),
            member_bytes: self.member_bytes.below(128 << 20),
            offset_bytes: self.offset_bytes.below(256 << 20),
            ..self
        }
    }
}

impl State {
    /// Every limit on the state.
    pub fn usage(&self, caps: Caps, now_ms: i64) -> Vec<Usage> {
        let caps = caps.in_force(self);
        let mut all = vec![self.members.usage(), self.quotas.usage(), self.audit.usage()];
        all.push(Usage::new(
            "untiered-extents",
            self.untiered().extents as usize,
            caps.untiered_extents_max(self) as usize,
        ));
        all.extend(self.topics.usage(&caps));
        all.extend(self.security.usage());
        all.push(self.tokens.usage(&caps, now_ms));
        all.extend(self.cuts.usage().into_iter().chain([self.pin_usage()]));
        all.extend(self.governance.usage(now_ms));
        all.extend(self.producers.usage(&caps, now_ms));
        all.extend(self.transactions.usage(&caps, now_ms));
        all.extend(self.groups.usage(&caps));
        all.push(self.settings.usage(&caps));
        all.push(caps.share_records.usage(&self.shares.tally));
        all.extend([caps.schema_versions.usage(&self.schemas.entries), caps.schema_bytes.usage(&self.schemas.bytes)]);
        all
    }
}

impl command::Kind {
    /// The same command, with whatever it creates counted as the holder's.
    pub fn held_by(mut self, holder: impl FnOnce() -> Holder) -> Self {
        match &mut self {
            Self::RegisterProducer(register) => register.holder = holder().into(),
            Self::InitTransactions(init) => init.holder = holder().into(),
            Self::CreateTopic(create) => create.holder = holder().into(),
            Self::ConfigureGroup(configure) => configure.holder = holder().into(),
            Self::Share(share) => share.holder = holder().into(),
            Self::Group(GroupCommand { kind: Some(Kind::SaveRoster(save)), .. }) => save.holder = holder().into(),
            Self::Group(GroupCommand { kind: Some(Kind::CommitOffsets(commit)), .. }) => {
                commit.holder = holder().into()
            }
            _ => {}
        }
        self
    }
}
