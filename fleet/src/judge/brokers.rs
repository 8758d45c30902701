//! The checks that rest on the list of members and on each broker's health.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytesize::ByteSize;

use super::{Fault, Findings, Limits, exceeds, span};
use crate::keys::clip;
use crate::model::{Broker, Fleet};
use crate::report::Condition;
use crate::report::documents::{Alert, Damage, Health, Role, Standing};

/// Fewer requests or failures than this in the window are chance.
const REQUESTS_JUDGED_MIN: u64 = 3;
/// A sweep that failed is repeated after five intervals.
const GC_INTERVALS_MAX: u64 = 8;
const GC_TIMEOUT_MIN: Duration = Duration::from_secs(10);
/// A planned stop is no fault unless it takes longer.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) const NO_SEQUENCER: Fault = Fault {
    id: "no-sequencer",
    remedy: "A takeover is one PUT, so make sure that some broker can write to the store, and read its log.",
};
pub(super) const TWO_SEQUENCERS: Fault = Fault {
    id: "two-sequencers",
    remedy: "If both stay ready they serve copies of one store: give each its own --zenoh-base. Else the one with the \
             lower epoch is deposed and can commit nothing: restore its way to the store.",
};
pub(super) const MISSING: Fault = Fault {
    id: "broker-missing",
    remedy: "Restart or replace it. If it is running, the other brokers' --zenoh-listen addresses are out of its reach.",
};
pub(super) const STALE: Fault = Fault {
    id: "health-stale",
    remedy: "Its process is paused, starved of CPU or cut off. Look at its host, and restart it if it stays so.",
};
pub(super) const NOT_READY: Fault = Fault {
    id: "broker-not-ready",
    remedy: "Mend what it names. It rejoins by itself, and clients use the others meanwhile.",
};
pub(super) const LAGGING: Fault = Fault {
    id: "broker-lagging",
    remedy: "It gets new entries from neither the sequencer nor the store. Check its network and its CPU.",
};
pub(super) const STORE_FAILING: Fault = Fault {
    id: "store-failing",
    remedy: "Check the store's health, this broker's way to it and its credentials. sakia init tests all three.",
};
pub(super) const STORE_SLOW: Fault = Fault {
    id: "store-slow",
    remedy: "Every acknowledgement waits for a PUT. Check the store's load and throttling, and the network to it.",
};
pub(super) const DAMAGED: Fault = Fault {
    id: "object-damaged",
    remedy: "Put the object back from a backup or an older version of it, or delete the records that it holds. A lost index object needs a salvage.",
};
pub(super) const THROTTLED: Fault = Fault {
    id: "writes-throttled",
    remedy: "Producers wait for the store or for tiering. Mend those first; else raise --memory or add brokers.",
};
pub(super) const GC_STALLED: Fault = Fault {
    id: "gc-stalled",
    remedy: "The bucket grows meanwhile. Check that the sequencer may list and delete, and read its log.",
};
pub(super) const VERSION_SKEW: Fault = Fault { id: "version-skew", remedy: "Finish the upgrade, or roll it back." };
pub(super) const SETTINGS_SKEW: Fault = Fault {
    id: "settings-skew",
    remedy: "What a client gets depends on the broker that it asks. Restart them with the same settings.",
};
pub(super) const ZONE_EMPTY: Fault = Fault {
    id: "zone-empty",
    remedy: "Its clients are served from other zones, and pay for that traffic. Start a broker with this --zone.",
};

/// Looks at each broker's health. A broker without any is a gap.
pub(super) fn each<'fleet>(
    brokers: impl IntoIterator<Item = &'fleet Broker<'fleet>>,
    look: impl Fn(&Broker, &Health) -> Findings,
) -> Findings {
    let one = |broker: &Broker| match broker.health {
        None => Findings::gap(format!("{} is not heard", broker.name())),
        Some(health) => {
            let mut found = look(broker, health);
            for line in found.faults.iter_mut().chain(&mut found.gaps).chain(&mut found.notes) {
                *line = format!("{}: {line}", broker.name());
            }
            found
        }
    };
    brokers.into_iter().map(one).collect()
}

fn found(evidence: Option<String>) -> Findings {
    evidence.map(Findings::fault).unwrap_or_default()
}

fn healths(fleet: &Fleet) -> Vec<String> {
    let claim = |broker: &Broker| {
        let health = broker.health.filter(|health| health.role == Role::Sequencer)?;
        Some(format!("{} is the sequencer of epoch {}", broker.name(), health.journal.epoch))
    };
    fleet.brokers.iter().filter_map(claim).collect()
}

pub(super) fn no_sequencer(fleet: &Fleet) -> Findings {
    if let notes @ [_, ..] = &healths(fleet)[..] {
        return Findings { notes: notes.to_vec(), ..Findings::default() };
    }
    // One that the bus does not hear may be working well. Its followers know.
    let follows = |health: &Health| health.journal.sequencer.is_some() && health.journal.lag_ms < 2000;
    let heard = || fleet.brokers.iter().filter(|broker| broker.health.is_some());
    if heard().next().is_none() || heard().any(|broker| broker.health.is_some_and(follows)) {
        return Findings::gap("no sequencer is heard on the bus, and no broker says that there is none");
    }
    each(heard(), |_, health| match health.journal.sequencer {
        Some(id) => Findings::fault(format!("has not heard from sequencer {id} for {}", span(health.journal.lag_ms))),
        None => Findings::fault("knows of no sequencer"),
    })
}

pub(super) fn two_sequencers(fleet: &Fleet) -> Findings {
    match healths(fleet) {
        faults if faults.len() > 1 => Findings { faults, ..Findings::default() },
        _ => each(&fleet.brokers, |_, _| Findings::default()),
    }
}

pub(super) fn missing(broker: &Broker) -> Findings {
    let name = broker.name();
    match (broker.condition, broker.member.map(|member| member.standing)) {
        (Condition::Missing, Some(Standing::Evicted)) => Findings::fault(format!("{name} fell silent and was evicted")),
        (Condition::Missing, _) => Findings::fault(format!("{name} is a member, and the bus does not hear it")),
        (Condition::Joining, _) => Findings::gap(format!("{name} is new, and may not have reached the bus yet")),
        (Condition::Unknown, _) => {
            Findings::gap(format!("{name} is not heard, but samples were dropped or not proved"))
        }
        (Condition::Ready | Condition::NotReady | Condition::Stale, _) => Findings::default(),
    }
}

pub(super) fn any_missing(fleet: &Fleet) -> Findings {
    let is_unlisted = fleet.brokers.iter().all(|broker| broker.member.is_none());
    let unlisted = is_unlisted.then(|| Findings::gap("no broker that lists the members is heard"));
    fleet.brokers.iter().map(missing).chain(unlisted).collect()
}

pub(super) fn stale(broker: &Broker) -> Findings {
    match broker.condition {
        Condition::Stale => Findings::fault(format!("{} holds its token, but gives no current health", broker.name())),
        _ => each([broker], |_, _| Findings::default()),
    }
}

fn is_stopping_as_planned(health: &Health) -> bool {
    health.stopping_for_ms.is_some_and(|ms| !exceeds(ms, STOP_TIMEOUT))
}

fn unreadiness(health: &Health) -> Option<String> {
    health.not_ready.as_deref().filter(|_| !is_stopping_as_planned(health)).map(clip)
}

pub(super) fn not_ready(_: &Broker, health: &Health) -> Findings {
    found(unreadiness(health))
}

pub(super) fn lagging(broker: &Broker, health: &Health) -> Findings {
    let behind = broker.lag_entries.filter(|entries| *entries > 0);
    found(
        behind.map(|entries| format!("is at slot {}, {entries} behind where another was 4 s ago", health.journal.slot)),
    )
}

fn store_failure(health: &Health) -> Option<String> {
    let store = &health.store;
    let is_frequent = store.failures >= REQUESTS_JUDGED_MIN && store.failures.saturating_mul(10) >= store.requests;
    let frequent = || format!("{} of {} requests failed in the last 10 s", store.failures, store.requests);
    store.trouble.as_deref().map(clip).or_else(|| is_frequent.then(frequent))
}

pub(super) fn store_failing(_: &Broker, health: &Health) -> Findings {
    found(store_failure(health))
}

/// Each kind of request that is over the limit, with the evidence and whether there were enough to tell.
fn store_slowness(health: &Health, limit: Duration) -> impl Iterator<Item = (&'static str, String, bool)> {
    [("PUT", health.store.put), ("GET", health.store.get)].into_iter().filter_map(move |(request, latency)| {
        let latency = latency.filter(|it| exceeds(it.p50_ms as u64, limit))?;
        Some((
            request,
            format!("the median of {} {request}s took about {}", latency.count, span(latency.p50_ms as u64)),
            latency.count >= REQUESTS_JUDGED_MIN,
        ))
    })
}

pub(super) fn store_slow(health: &Health, limits: &Limits) -> Findings {
    if health.store.put.is_none() && health.store.get.is_none() && health.store.trouble.is_some() {
        return Findings::gap("the store has answered no request lately");
    }
    let judged = |(_, evidence, can_judge)| match can_judge {
        true => Findings::fault(evidence),
        false => Findings::gap(format!("{evidence}, but so few may be chance")),
    };
    store_slowness(health, limits.store_latency).map(judged).collect()
}

fn damage_evidence(damage: &Damage) -> String {
    format!("object {} is damaged: {}", clip(&damage.key), clip(&damage.reason))
}

/// Damage to any of `topics`, or with none given to any topic.
pub(super) fn damaged(health: &Health, topics: &[&str]) -> Findings {
    let concerns = |damage: &&Damage| {
        topics.is_empty() || damage.topics.is_empty() || damage.topics.iter().any(|topic| topics.contains(&&**topic))
    };
    health.damaged.iter().filter(concerns).map(|damage| Findings::fault(damage_evidence(damage))).collect()
}

fn throttle(health: &Health) -> Option<String> {
    let memory = &health.memory;
    let is_full =
        memory.buffer_bytes > 0 && memory.buffer_bytes >= memory.buffer_bytes_max - memory.buffer_bytes_max / 20;
    let backlog =
        || format!("producers wait for tiering, which has {} extents to move", health.tiering.backlog_extents);
    let full = || format!("its request buffer of {} is full", ByteSize(memory.buffer_bytes_max));
    health.tiering.throttling.then(backlog).or_else(|| is_full.then(full))
}

pub(super) fn throttled(_: &Broker, health: &Health) -> Findings {
    found(throttle(health))
}

fn gc_stall(health: &Health) -> Option<String> {
    let timeout = Duration::from_millis(health.tiering.interval_ms.saturating_mul(GC_INTERVALS_MAX));
    let for_ms = health.gc.unfinished_for_ms.filter(|ms| exceeds(*ms, timeout.max(GC_TIMEOUT_MIN)))?;
    let error = health.gc.error.as_deref().map_or("a round has not ended".into(), clip);
    Some(format!("no round has finished its work for {}: {error}", span(for_ms)))
}

pub(super) fn gc_stalled(fleet: &Fleet) -> Findings {
    let collectors = fleet.brokers.iter().filter(|broker| broker.health.is_some_and(|it| it.role == Role::Sequencer));
    match collectors.max_by_key(|broker| broker.health.map(|health| health.journal.epoch)) {
        Some(sequencer) => each([sequencer], |_, health| found(gc_stall(health))),
        None => Findings::gap("no sequencer is heard, and it is the one that collects"),
    }
}

/// `values` gives a broker's value of each thing that should be equal. A thing that a broker lacks is not compared.
fn skew(fleet: &Fleet, values: impl Fn(&Health) -> Vec<(&str, &str)>) -> Findings {
    let mut holders = BTreeMap::<&str, BTreeMap<&str, Vec<String>>>::new();
    for health in fleet.brokers.iter().filter_map(|broker| broker.health) {
        for (name, value) in values(health) {
            holders.entry(name).or_default().entry(value).or_default().push(health.node_id.to_string());
        }
    }
    let differing = holders.into_iter().filter(|(_, values)| values.len() > 1).map(|(name, values)| {
        let values = values.iter().map(|(value, ids)| format!("{} on broker {}", clip(value), ids.join(", ")));
        Findings::fault(format!("{} is {}", clip(name), values.collect::<Vec<_>>().join(" and ")))
    });
    differing.chain([each(&fleet.brokers, |_, _| Findings::default())]).collect()
}

pub(super) fn version_skew(fleet: &Fleet) -> Findings {
    let versions = skew(fleet, |health| vec![("the version", &health.version)]);
    // It is no fault: waiting is what keeps a rollback possible.
    let format = fleet.brokers.iter().filter_map(|broker| broker.health?.journal.format).max_by_key(|it| it.level);
    let pending = format.filter(|format| format.level < format.supported).map(|format| {
        Findings::fine(format!(
            "an upgrade from bucket format {} to {} is pending; to end rollbacks and make it, run: sakia feature upgrade",
            format.level, format.supported
        ))
    });
    pending.into_iter().chain([versions]).collect()
}

pub(super) fn settings_skew(fleet: &Fleet) -> Findings {
    skew(fleet, |health| health.settings.iter().map(|(name, value)| (&**name, &**value)).collect())
}

pub(super) fn zone_empty(fleet: &Fleet, limits: &Limits) -> Findings {
    let staying = fleet.brokers.iter().filter(|broker| !broker.health.is_some_and(is_stopping_as_planned));
    let zones: BTreeSet<_> = staying.filter_map(Broker::zone).chain(limits.zones.iter().map(String::as_str)).collect();
    if zones.is_empty() {
        return Findings::not_asked("no broker has a zone");
    }
    let is_out = |broker: &Broker| {
        broker.condition == Condition::NotReady || broker.member.is_some_and(|it| it.standing == Standing::Evicted)
    };
    let one = |zone: &str| {
        let within = || fleet.brokers.iter().filter(|broker| broker.zone() == Some(zone));
        if within().any(|broker| broker.condition == Condition::Ready) {
            Findings::default()
        } else if within().all(is_out) && fleet.cluster.is_some() {
            Findings::fault(format!("zone {:?} has no broker that serves", clip(zone)))
        } else {
            Findings::gap(format!("no broker of zone {:?} is heard", clip(zone)))
        }
    };
    zones.into_iter().map(one).collect()
}

/// The findings that one broker can make by itself, under the default limits.
pub(crate) fn alerts(health: &Health) -> Vec<Alert> {
    let alert = |fault: Fault, subject: Option<&str>, message| Alert {
        rule: fault.id.into(),
        subject: subject.map(clip),
        message,
        since_ms: health.time_ms,
    };
    let single = [
        (NOT_READY, unreadiness(health)),
        (STORE_FAILING, store_failure(health)),
        (THROTTLED, throttle(health)),
        (GC_STALLED, gc_stall(health)),
    ];
    let slow = store_slowness(health, Limits::default().store_latency).filter(|(.., can_judge)| *can_judge);
    (single
        .into_iter()
        .chain(super::findings::faults(health))
        .filter_map(|(fault, message)| Some(alert(fault, None, message?))))
    .chain(slow.map(|(request, message, _)| alert(STORE_SLOW, Some(request), message)))
    .chain(health.damaged.iter().map(|damage| alert(DAMAGED, Some(&damage.key), damage_evidence(damage))))
    .collect()
}
