//! Why data is not moving: the steps that it takes, in order, each with the fault that would stop it there.

use std::time::Duration;

use super::brokers::{self, each};
use super::data::{self, of_catalog};
use super::{Fault, Findings, Limits, exceeds, findings, queues, span};
use crate::keys::clip;
use crate::model::{Broker, Catalog, Fleet, Model};
use crate::names::WITHHELD;
use crate::report::documents::{Freeze, Group, Role, Topic};
use crate::report::{Check, Diagnosis};

const QUIET_AFTER: Duration = Duration::from_secs(60);
/// Twice the interval at which clients commit by default.
const STUCK_AFTER: Duration = Duration::from_secs(10);

const TOPIC_UNKNOWN: Fault = Fault {
    id: "topic-unknown",
    remedy: "Check its spelling with sakia topic list, or create it with sakia topic create.",
};
const GROUP_UNKNOWN: Fault =
    Fault { id: "group-unknown", remedy: "No consumer has joined it or committed to it. Check their group.id." };
const BROKER_UNKNOWN: Fault =
    Fault { id: "broker-unknown", remedy: "Give a node id, address or host name that sakia fleet status shows." };
const FROZEN: Fault =
    Fault { id: "frozen", remedy: "It takes no writes until the freeze is cleared. See sakia freeze list." };
const NO_WRITES: Fault =
    Fault { id: "no-writes", remedy: "Check that its producers run, reach an advertised address, and log no errors." };
const TRANSACTION_OPEN: Fault = Fault { id: "transaction-open", remedy: data::TRANSACTION_OLD.remedy };
const NO_MEMBERS: Fault = Fault { id: "no-members", remedy: "Start its consumers, and read their logs." };
const REBALANCING: Fault = Fault {
    id: "rebalancing",
    remedy: "A member is not answering. Find it with sakia group describe, and restart it.",
};
const NOT_COMMITTING: Fault = Fault {
    id: "not-committing",
    remedy: "Its consumers are stuck or never commit. sakia group describe shows the partition and the member.",
};
const NOT_MEMBER: Fault =
    Fault { id: "not-member", remedy: "It rejoins when it can use the store and reach the sequencer's peer address." };
const NO_CLIENTS: Fault = Fault {
    id: "no-clients",
    remedy: "Check that clients can reach its advertised address, and that it leads partitions that they use.",
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Topic,
    Group,
    Broker,
}

/// A step is asked only of a subject that exists.
type Step<T> = (Fault, fn(&Fleet, &T, &Limits) -> Findings);

const TOPIC_STEPS: &[Step<Topic>] = &[
    (brokers::MISSING, |fleet, topic, _| among(fleet, &topic.leaders).map(brokers::missing).collect()),
    (brokers::NOT_READY, |fleet, topic, _| each(among(fleet, &topic.leaders), brokers::not_ready)),
    (brokers::THROTTLED, |fleet, topic, _| each(among(fleet, &topic.leaders), brokers::throttled)),
    (FROZEN, |_, topic, _| {
        let frozen = |it: &Freeze| format!("the freeze of {} holds from entry {}: {:?}", it.scope, it.slot, it.reason);
        topic.freeze.as_ref().map(frozen).map(Findings::fault).unwrap_or_default()
    }),
    (NO_WRITES, |_, topic, _| match topic.written_ago_ms {
        Some(ms) => Findings::either(exceeds(ms, QUIET_AFTER), format!("it was last written {} ago", span(ms))),
        None => Findings::fault("it holds no records"),
    }),
    (TRANSACTION_OPEN, |_, topic, _| holding_back(topic)),
    (brokers::DAMAGED, |fleet, topic, _| each(&fleet.brokers, |_, health| brokers::damaged(health, &[&topic.name]))),
    (NOT_COMMITTING, |fleet, topic, _| {
        of_readers(fleet, topic, |group, lag| (lag > 0 && group.queue.is_none()).then(|| not_committing(group)))
    }),
    (queues::STALLED, |fleet, topic, limits| of_queues(fleet, topic, queues::stalled, limits)),
    (queues::REDELIVERING, |fleet, topic, limits| of_queues(fleet, topic, queues::redelivering, limits)),
    (queues::GIVING_UP, |fleet, topic, limits| of_queues(fleet, topic, queues::giving_up, limits)),
];

const GROUP_STEPS: &[Step<Group>] = &[
    (brokers::MISSING, |fleet, group, _| among(fleet, group.coordinator.as_slice()).map(brokers::missing).collect()),
    (brokers::NOT_READY, |fleet, group, _| each(among(fleet, group.coordinator.as_slice()), brokers::not_ready)),
    (NO_MEMBERS, |_, group, _| Findings::either(group.members == 0, format!("members: {}", group.members))),
    (REBALANCING, |_, group, _| {
        let lasted =
            |ms| Findings::either(exceeds(ms, STUCK_AFTER), format!("it has been rebalancing for {}", span(ms)));
        group.rebalancing_for_ms.map(lasted).unwrap_or_default()
    }),
    (TRANSACTION_OPEN, |fleet, group, _| {
        of_catalog(fleet, |catalog| {
            let one = |name: &str| topic(catalog, name).map_or_else(|unfound| unfound, holding_back);
            group.topics.iter().map(|lag| one(&lag.topic)).collect()
        })
    }),
    (brokers::DAMAGED, |fleet, group, _| match group.topics.iter().map(|it| &*it.topic).collect::<Vec<_>>() {
        topics if topics.is_empty() => Findings::not_asked("it reads no topic"),
        topics => each(&fleet.brokers, |_, health| brokers::damaged(health, &topics)),
    }),
    (NOT_COMMITTING, |_, group, _| match group.queue {
        Some(_) => Findings::not_asked("a share group commits no offsets"),
        None => not_committing(group),
    }),
    (queues::REDELIVERING, |_, group, limits| queues::redelivering(group, limits)),
    (queues::GIVING_UP, |_, group, limits| queues::giving_up(group, limits)),
    (findings::DEAD_LETTERS_WAITING, |fleet, group, _| queues::letters_waiting(fleet, group)),
    (queues::STALLED, |_, group, limits| queues::stalled(group, limits)),
    (data::GROUP_BEHIND, |_, group, limits| data::behind(group, limits)),
];

/// These take a node id.
const BROKER_STEPS: &[Step<i32>] = &[
    (brokers::MISSING, |fleet, id, _| among(fleet, &[*id]).map(brokers::missing).collect()),
    (brokers::STALE, |fleet, id, _| among(fleet, &[*id]).map(brokers::stale).collect()),
    (brokers::STORE_FAILING, |fleet, id, _| each(among(fleet, &[*id]), brokers::store_failing)),
    (brokers::NO_SEQUENCER, |fleet, _, _| brokers::no_sequencer(fleet)),
    (NOT_MEMBER, |fleet, id, _| {
        each(among(fleet, &[*id]), |_, health| match health.role {
            Role::Outsider => Findings::fault("was evicted, and has not joined again"),
            Role::Sequencer | Role::Follower => Findings::default(),
        })
    }),
    (brokers::NOT_READY, |fleet, id, _| each(among(fleet, &[*id]), brokers::not_ready)),
    (brokers::LAGGING, |fleet, id, _| each(among(fleet, &[*id]), brokers::lagging)),
    (brokers::STORE_SLOW, |fleet, id, limits| each(among(fleet, &[*id]), |_, it| brokers::store_slow(it, limits))),
    (brokers::THROTTLED, |fleet, id, _| each(among(fleet, &[*id]), brokers::throttled)),
    (NO_CLIENTS, |fleet, id, _| {
        each(among(fleet, &[*id]), |broker, _| match broker.traffic {
            Some(traffic) => {
                Findings::either(traffic.connections == 0, format!("connections: {}", traffic.connections))
            }
            None => Findings::gap("its traffic has not been heard"),
        })
    }),
];

pub fn why(model: &Model, subject: Subject, name: &str, limits: &Limits) -> Diagnosis {
    let fleet = model.fleet();
    let name = clip(name);
    let whole = fleet.as_ref().map_err(Findings::gap);
    let catalog = || fleet.as_ref().and_then(|fleet| fleet.catalog.as_ref()).map_err(Findings::gap);
    // Nothing is committed, neither records nor offsets, without these.
    let common = || {
        let look = |fault, look: &dyn Fn(&Fleet) -> Findings| Findings::of_fleet(&fleet, look).check(fault);
        vec![
            look(brokers::NO_SEQUENCER, &brokers::no_sequencer),
            look(brokers::STORE_FAILING, &|fleet| each(&fleet.brokers, brokers::store_failing)),
            look(brokers::STORE_SLOW, &|fleet| each(&fleet.brokers, |_, it| brokers::store_slow(it, limits))),
        ]
    };
    let checks = match subject {
        Subject::Topic => {
            let found = catalog().and_then(|catalog| topic(catalog, &name));
            let found = found.map(|it| (it, format!("partitions: {}, records: {}", it.partitions, it.records)));
            [common(), walk(&fleet, TOPIC_UNKNOWN, found, TOPIC_STEPS, limits)].concat()
        }
        Subject::Group => {
            let found = catalog().and_then(|catalog| group(catalog, &name));
            let found = found.map(|it| (it, format!("topics: {}, lag: {}", it.topics.len(), it.lag)));
            [common(), walk(&fleet, GROUP_UNKNOWN, found, GROUP_STEPS, limits)].concat()
        }
        Subject::Broker => {
            let found = whole.and_then(|fleet| broker(fleet, &name)).map(|it| (&it.node_id, it.name()));
            walk(&fleet, BROKER_UNKNOWN, found, BROKER_STEPS, limits)
        }
    };
    checks.into()
}

fn walk<T>(
    fleet: &Result<Fleet, String>,
    unknown: Fault,
    found: Result<(&T, String), Findings>,
    steps: &[Step<T>],
    limits: &Limits,
) -> Vec<Check> {
    let rest = steps.iter().map(|(fault, look)| match &found {
        Ok((subject, _)) => Findings::of_fleet(fleet, |fleet| look(fleet, subject, limits)).check(*fault),
        Err(Findings { gaps, .. }) if !gaps.is_empty() => Findings::gap(gaps.join("; ")).check(*fault),
        Err(_) => Findings::not_asked("there is nothing of that name").check(*fault),
    });
    let rest: Vec<_> = rest.collect();
    let first = found.map_or_else(|unfound| unfound, |(_, note)| Findings::fine(note));
    [vec![first.check(unknown)], rest].concat()
}

fn among<'fleet>(fleet: &'fleet Fleet<'fleet>, ids: &[i32]) -> impl Iterator<Item = &'fleet Broker<'fleet>> {
    fleet.brokers.iter().filter(|broker| ids.contains(&broker.node_id))
}

/// Gives `look` each group that reads the topic, with the most that its lag there may be.
fn of_readers(fleet: &Fleet, topic: &Topic, look: impl Fn(&Group, u64) -> Option<Findings>) -> Findings {
    of_catalog(fleet, |catalog| {
        let readers = catalog.groups.iter().filter_map(|group| {
            let read = group.topics.iter().find(|it| it.topic == topic.name)?;
            look(group, read.lag.max(read.uncommitted))
        });
        readers.chain([data::all_groups_heard(catalog)]).collect()
    })
}

fn of_queues(fleet: &Fleet, topic: &Topic, look: queues::Look, limits: &Limits) -> Findings {
    of_readers(fleet, topic, |group, _| group.queue.is_some().then(|| look(group, limits)))
}

/// A name that is not among those heard is unknown only if all were heard.
fn unfound(catalog: &Catalog, kind: &str, name: &str, heard: usize, total: u64) -> Findings {
    match heard as u64 >= total {
        false if catalog.inventory.names_withheld => Findings::gap(WITHHELD),
        true => Findings::fault(format!("none of the cluster's {total} {kind}s is called {name:?}")),
        false => Findings::gap(format!("{name:?} is not among the {heard} of {total} {kind}s that the bus carries")),
    }
}

pub(super) fn topic<'model>(catalog: &Catalog<'model>, name: &str) -> Result<&'model Topic, Findings> {
    let found = catalog.topics.iter().copied().find(|topic| topic.name == name);
    found.ok_or_else(|| unfound(catalog, "topic", name, catalog.topics.len(), catalog.inventory.topics))
}

pub(super) fn group<'model>(catalog: &Catalog<'model>, name: &str) -> Result<&'model Group, Findings> {
    let found = catalog.groups.iter().copied().find(|group| group.name == name);
    found.ok_or_else(|| unfound(catalog, "group", name, catalog.groups.len(), catalog.inventory.groups))
}

pub(super) fn broker<'fleet>(fleet: &'fleet Fleet<'fleet>, name: &str) -> Result<&'fleet Broker<'fleet>, Findings> {
    let id = name.strip_prefix("sakia-").unwrap_or(name).parse().ok();
    let is_named = |broker: &&Broker| {
        let address = broker.address().unwrap_or_default();
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let names = [Some(address), Some(host), broker.health.map(|health| &*health.source)];
        Some(broker.node_id) == id || names.into_iter().flatten().any(|it| it.eq_ignore_ascii_case(name))
    };
    match fleet.brokers.iter().filter(is_named).collect::<Vec<_>>()[..] {
        [broker] => Ok(broker),
        [] if fleet.cluster.is_none() => Err(Findings::gap("no broker gives a current roster")),
        [] => Err(Findings::fault(format!("none of the cluster's {} brokers is called {name:?}", fleet.brokers.len()))),
        ref several => Err(Findings::gap(format!("{} brokers are called {name:?}; give a node id", several.len()))),
    }
}

fn holding_back(topic: &Topic) -> Findings {
    let open = |transaction| {
        let evidence = format!("in topic {:?}, {}", clip(&topic.name), data::transaction_evidence(transaction));
        Findings::either(exceeds(transaction.age_ms, STUCK_AFTER), evidence)
    };
    topic.transaction.as_ref().map(open).unwrap_or_default()
}

fn not_committing(group: &Group) -> Findings {
    let name = clip(&group.name);
    let lag = group.lag;
    let committed = match group.still_for_ms {
        Some(ms) => {
            let evidence = format!("group {name:?} is {lag} records behind, and has not moved for {}", span(ms));
            Findings::either(exceeds(ms, STUCK_AFTER), evidence)
        }
        None => Findings::fine(format!("group {name:?} has read all that there is")),
    };
    let unknown = (group.uncommitted > 0).then(|| {
        Findings::gap(format!(
            "group {name:?} has committed no offset in partitions that hold {} records; it may have begun at their end",
            group.uncommitted
        ))
    });
    unknown.into_iter().chain([committed]).collect()
}
