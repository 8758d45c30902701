//! What a seed decides before the run. Each seed leaves some faults and clients out, so the rest get further.

use std::time::Duration;

use sakia_state::limits::{Cap, Caps};

use crate::conditions::Weather;
use crate::judge::Policy;
use crate::run::{Check, Dice};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    Crash,
    CrashAll,
    Stop,
    Pause,
    /// Long enough for a takeover and for garbage collection to pass the sleeper's slot.
    SequencerSleeps,
    FollowerSleeps,
    /// A candidate sleeps between reading the journal and creating its entry. The sequencer is dead, or only dozed.
    CandidateSleeps,
    Ambush,
    ClockJump,
    CutOneWay,
    Isolate,
    LinkStorm,
    StoreFlaky,
    StoreAway,
}

impl Fault {
    pub const ALL: [Fault; 14] = {
        use Fault::*;
        [
            Crash,
            CrashAll,
            Stop,
            Pause,
            SequencerSleeps,
            FollowerSleeps,
            CandidateSleeps,
            Ambush,
            ClockJump,
            CutOneWay,
            Isolate,
            LinkStorm,
            StoreFlaky,
            StoreAway,
        ]
    };
}

/// A rule broken on purpose, from outside the broker, to show that the checks notice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sabotage {
    /// R3: a PUT with an unknown outcome is taken as stored.
    TrustUnknownPut,
    /// R3: "already exists" is taken for our own first attempt.
    TrustExistingSlot,
    /// R4: takeover entries are collected like any other.
    DeleteTakeovers,
    /// R5: a process that has slept sees no new floor.
    HideFloors,
    /// R5: entries are deleted well before their floor is published.
    DeleteBeforeFloor,
    /// R6: a slot that was missing is still said to be, for a while.
    CacheMissingSlots,
    /// R16: a producer is evicted however lately it has written.
    EvictFresh,
    /// R8: collectors see no pin in a floor.
    HidePins,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct RewindPlan {
    pub cuts: bool,
    pub undeletes: bool,
    pub forks: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct GovernancePlan {
    pub freezes: bool,
    /// Operators who destroy guarded data. With none, there is no policy.
    pub destroyers: u64,
    pub guarded: &'static [&'static str],
}

/// A share group, which reads every topic that producers write to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct QueuePlan {
    /// With none, there is no group.
    pub sharers: u64,
    pub read_committed: bool,
    pub lock_ms: u64,
    pub delivery_limit: u32,
    /// It has a dead-letter topic.
    pub keeps_letters: bool,
    pub copies_records: bool,
    /// It also reads a scheduled topic, which has producers and a consumer of its own.
    pub schedules: bool,
}

#[derive(Debug, Clone)]
pub struct Plan {
    pub(crate) seed: u64,
    pub(crate) sabotage: Option<Sabotage>,
    pub(crate) sought: Vec<Check>,
    pub(crate) brokers: usize,
    pub(crate) zones: usize,
    pub(crate) put_budget: Option<f64>,
    pub(crate) cross_zone_bytes: usize,
    pub(crate) memory_bytes: usize,
    /// Each process has one of these times that memory.
    pub(crate) memory_factors: &'static [usize],
    /// With few, tiering starts early and producers wait for it.
    untiered_extents_per_broker: u64,
    /// With few, and with sections that need no merge, even a short run has pages of pages.
    page_extents: usize,
    small_section_bytes: u64,
    pub(crate) tier_interval: Duration,
    pub(crate) history: Duration,
    pub(crate) store_latency_ms: u64,
    pub(crate) link_latency_ms: u64,
    pub(crate) faults: Vec<Fault>,
    pub(crate) fault_gap_ms: u64,
    pub(crate) faults_last: Duration,
    pub(crate) large_batch_percent: u64,
    /// The longest that a client rests between its steps.
    pub(crate) rest_ms: u64,
    pub(crate) idempotent_producers: u64,
    pub(crate) plain_producers: u64,
    pub(crate) transactional_producers: u64,
    pub(crate) consumers: u64,
    pub(crate) probers: u64,
    pub(crate) further_topics: Vec<(&'static str, Policy)>,
    pub(crate) churns_topics: bool,
    pub(crate) trims: bool,
    pub(crate) counters: u64,
    pub(crate) workers: u64,
    /// Of the groups' members. The others speak KIP-848.
    pub(crate) classic_percent: u64,
    /// Wait for the cluster to come to rest, which takes minutes if it has orphans to fence.
    pub(crate) rests: bool,
    /// Of the processes that start before everything heals, how many are held to format 1, as the last release is.
    pub(crate) held_percent: u64,
    /// An operator tries to raise the format among the faults, and not only after them.
    pub(crate) upgrades_early: bool,
    /// What the store does to every broker once the other faults are over.
    pub(crate) bad_day: Option<Weather>,
    /// The limits are small, and one application fills them.
    pub(crate) crowded: bool,
    /// Other brokers serve a copy of the store for a while.
    pub(crate) copies_store: bool,
    /// The store in which brokers found the cluster's WAL, if not the main one.
    pub(crate) wal_store: Option<usize>,
    pub(crate) moves_wal: bool,
    /// One client has quotas, and presses against them.
    pub(crate) has_quotas: bool,
    /// The compacted topic's `segment.ms`. Without one, its `max.compaction.lag.ms` ends its tail.
    pub(crate) segment_ms: Option<u64>,
    /// Every topic's `compression.type`.
    pub(crate) compression: &'static str,
    /// A second cluster imports this one.
    pub(crate) is_imported: bool,
    pub(crate) forces_promotion: bool,
    /// Clients of the schema registry.
    pub(crate) registrars: u64,
    /// Of the topic that they write to.
    pub(crate) validation_mode: &'static str,
    pub(crate) queue: QueuePlan,
    pub(crate) rewind: RewindPlan,
    pub(crate) governance: GovernancePlan,
    /// The brokers have ACLs, and some clients log in.
    pub(crate) has_logins: bool,
    pub(crate) signs_audit: bool,
}

impl Plan {
    pub fn new(seed: u64) -> Plan {
        let dice = Dice::new(seed);
        let percent = dice.pick(&[20, 50, 100]);
        let mut faults: Vec<Fault> = Fault::ALL.into_iter().filter(|_| dice.percent(percent)).collect();
        faults.push(dice.pick(&Fault::ALL));
        let plan = Plan {
            seed,
            sabotage: None,
            sought: Vec::new(),
            brokers: dice.pick(&[1, 2, 2, 3, 3, 3, 3, 4, 5]),
            zones: dice.pick(&[1, 2, 2, 3]),
            put_budget: dice.pick(&[None, None, Some(4.0), Some(10.0)]),
            memory_bytes: dice.pick(&[1 << 20, 1 << 20, 4 << 20, 64 << 20]),
            tier_interval: dice.millis(1000..3000),
            history: dice.millis(1000..3000),
            store_latency_ms: dice.pick(&[2, 10, 30, 80]),
            link_latency_ms: dice.pick(&[1, 3, 20]),
            faults,
            fault_gap_ms: dice.pick(&[1500, 4000, 8000]),
            faults_last: dice.millis(8000..28_000),
            large_batch_percent: dice.pick(&[0, 0, 2, 10]),
            rest_ms: dice.pick(&[400, 1000, 2000]),
            idempotent_producers: dice.within(1..3),
            plain_producers: dice.within(0..2),
            transactional_producers: dice.within(0..3),
            consumers: dice.within(0..3),
            probers: dice.within(0..2),
            further_topics: [("expiring", Policy::Expire(dice.within(1000..9000) as i64)), ("table", Policy::Compact)]
                .into_iter()
                .filter(|_| dice.percent(50))
                .collect(),
            churns_topics: dice.percent(40),
            trims: dice.percent(50),
            counters: dice.pick(&[0, 0, 2, 3]),
            workers: dice.pick(&[0, 0, 1, 2, 3]),
            classic_percent: dice.pick(&[0, 50, 100]),
            rests: dice.percent(15),
            held_percent: dice.pick(&[0, 0, 40, 80]),
            upgrades_early: dice.percent(60),
            bad_day: dice.percent(30).then(|| {
                dice.pick(&[Weather::Straggling, Weather::Refusing, Weather::RefusingWrites, Weather::Silent])
            }),
            crowded: dice.percent(15),
            memory_factors: dice.pick(&[&[1][..], &[1, 4, 16]]),
            untiered_extents_per_broker: dice.pick(&[8, 128, 128, 65_536]),
            copies_store: dice.percent(45),
            has_quotas: dice.percent(30),
            segment_ms: dice.percent(50).then(|| dice.within(1..6000)),
            compression: dice.pick(&["producer", "producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]),
            page_extents: dice.pick(&[2, 2, 3, Caps::FULL.page_extents]),
            small_section_bytes: dice.pick(&[0, 0, 500, Caps::FULL.small_section_bytes]),
            cross_zone_bytes: dice.pick(&[0, 300, 128 << 10]),
            wal_store: dice.percent(35).then_some(1),
            moves_wal: dice.percent(30),
            is_imported: dice.percent(20),
            forces_promotion: dice.percent(50),
            registrars: dice.pick(&[0, 0, 0, 0, 2, 4]),
            validation_mode: dice.pick(&["id", "full"]),
            queue: QueuePlan {
                sharers: dice.pick(&[0, 0, 0, 2, 3, 4]),
                read_committed: dice.percent(50),
                lock_ms: dice.pick(&[1000, 2500, 6000]),
                delivery_limit: dice.pick(&[2, 3, 5]),
                keeps_letters: dice.percent(70),
                copies_records: dice.percent(60),
                schedules: dice.percent(60),
            },
            rewind: RewindPlan {
                cuts: dice.percent(40),
                undeletes: dice.percent(30),
                forks: dice.pick(&[0, 0, 0, 1, 2]),
            },
            governance: GovernancePlan::default(),
            has_logins: false,
            signs_audit: false,
        };
        plan.governed(&dice)
    }

    fn governed(mut self, dice: &Dice) -> Plan {
        // A cluster that is held to format 1 takes no freeze for most of its run.
        let freezes = dice.percent(if self.held_percent == 0 { 55 } else { 15 });
        self.governance = GovernancePlan {
            freezes,
            destroyers: dice.pick(if freezes { &[0, 1, 2, 3] } else { &[0, 0, 0, 0, 2] }),
            guarded: dice.pick(&[&["vault"][..], &["va", "kept"], &["vault", "exp", "table"]]),
        };
        // A freeze is hardest on compaction and on transactions.
        if freezes {
            self.further_topics.retain(|(_, policy)| *policy != Policy::Compact);
            self.further_topics.push(("table", Policy::Compact));
            self.transactional_producers = self.transactional_producers.max(1);
        }
        // A broker with ACLs closes its connections while the store is away.
        self.has_logins = self.bad_day.is_none() && dice.percent(if self.held_percent == 0 { 50 } else { 20 });
        self.signs_audit = dice.percent(60);
        self
    }

    /// Of the cluster that imports this one. Only its brokers, its store, its faults and its freezes count.
    pub(crate) fn of_importer(&self) -> Plan {
        let plan = Plan::new(!self.seed);
        let governance = GovernancePlan { freezes: !self.seed.is_multiple_of(3), ..GovernancePlan::default() };
        Plan { held_percent: 0, memory_bytes: 64 << 20, has_logins: self.has_logins, governance, ..plan }
    }

    /// Of a fork or a restored copy of this cluster. Only its brokers, its store and its faults count.
    pub(crate) fn of_descendant(&self, seed: u64) -> Plan {
        let plan = Plan::new(seed);
        let Plan { memory_bytes, compression, has_logins, .. } = *self;
        Plan {
            brokers: plan.brokers.min(2),
            held_percent: 0,
            wal_store: None,
            memory_bytes,
            compression,
            has_logins,
            ..plan
        }
    }

    /// A plan whose faults lead to where a rule matters. The rule is still kept.
    pub fn aimed_at(sabotage: Sabotage, seed: u64) -> Plan {
        let faults = match sabotage {
            Sabotage::TrustUnknownPut | Sabotage::EvictFresh => vec![Fault::StoreFlaky],
            Sabotage::TrustExistingSlot => vec![Fault::CutOneWay, Fault::Pause],
            Sabotage::DeleteTakeovers => vec![Fault::SequencerSleeps],
            Sabotage::HideFloors => vec![Fault::CandidateSleeps, Fault::FollowerSleeps],
            Sabotage::DeleteBeforeFloor => vec![Fault::FollowerSleeps],
            Sabotage::HidePins => vec![Fault::SequencerSleeps, Fault::Crash],
            Sabotage::CacheMissingSlots => vec![Fault::CutOneWay],
        };
        let plan = Plan::new(seed);
        Plan {
            brokers: 3,
            faults,
            fault_gap_ms: 4000,
            faults_last: Duration::from_secs(24),
            store_latency_ms: 10,
            tier_interval: Duration::from_secs(1),
            history: Duration::from_secs(1),
            large_batch_percent: 0,
            rest_ms: 600,
            idempotent_producers: 2,
            plain_producers: 2,
            transactional_producers: 0,
            consumers: 1,
            probers: 3,
            further_topics: Vec::new(),
            churns_topics: false,
            counters: 0,
            workers: 0,
            rests: false,
            held_percent: 0,
            upgrades_early: false,
            bad_day: None,
            crowded: sabotage == Sabotage::EvictFresh,
            untiered_extents_per_broker: Caps::FULL.untiered_extents_per_broker,
            copies_store: false,
            has_quotas: false,
            wal_store: None,
            moves_wal: false,
            is_imported: false,
            registrars: 0,
            queue: QueuePlan { sharers: 0, ..plan.queue },
            rewind: RewindPlan { forks: (sabotage == Sabotage::HidePins).into(), ..RewindPlan::default() },
            governance: GovernancePlan::default(),
            has_logins: false,
            ..plan
        }
    }

    /// When they are small, the other clients together need less than half of each, so only the hog is refused.
    /// The registrars reach that of schemas by themselves.
    pub(crate) fn caps(&self) -> Caps {
        let small = |cap, limit| Cap { limit, reserve: 400, ..cap };
        let Plan { untiered_extents_per_broker, page_extents, small_section_bytes, .. } = *self;
        let full = Caps { untiered_extents_per_broker, page_extents, small_section_bytes, ..Caps::FULL };
        match self.sabotage {
            Some(Sabotage::EvictFresh) => Caps { producers: small(full.producers, 2), protected_ms: 0, ..full },
            _ if self.crowded => Caps {
                producers: small(full.producers, 36),
                pairs: small(full.pairs, 48),
                transactional_ids: small(full.transactional_ids, 12),
                schema_versions: small(full.schema_versions, 6),
                // It outlasts the faults and the recovery from them, as the real one outlasts a client's retries.
                protected_ms: 70_000,
                ..full
            },
            _ => full,
        }
    }

    /// Breaks the rule. The run ends as soon as one of `sought` fails.
    pub fn with_sabotage(self, sabotage: Sabotage, sought: &[Check]) -> Plan {
        Plan { sabotage: Some(sabotage), sought: sought.to_vec(), ..self }
    }
}
