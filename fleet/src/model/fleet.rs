//! The fleet at one moment: who is expected, who is heard, and what they last said.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::publisher::{Heard, Publisher};
use super::{BusState, Model, Rule, Violation};
use crate::keys::{self, Class, Source};
use crate::registry;
use crate::report::Condition;
use crate::report::documents::*;

/// A broker's health follows its token within this time.
const FIRST_HEALTH_TIMEOUT: Duration = Duration::from_secs(2);
/// Two brokers' positions are compared only if the later sample is well within [`SLOT_BEFORE_MS`] of the earlier.
const COMPARABLE_WITHIN: Duration = Duration::from_millis(SLOT_BEFORE_MS / 2);

pub(crate) struct Fleet<'model> {
    pub cluster: Option<&'model str>,
    pub brokers: Vec<Broker<'model>>,
    /// Or why it cannot be had.
    pub catalog: Result<Catalog<'model>, String>,
    pub events: Vec<&'model Event>,
}

pub(crate) struct Broker<'model> {
    pub node_id: i32,
    /// What the cluster says of it.
    pub member: Option<&'model Member>,
    pub condition: Condition,
    pub lag_entries: Option<u64>,
    /// Present exactly if it is ready or not ready.
    pub health: Option<&'model Health>,
    pub traffic: Option<&'model Traffic>,
    pub store: Option<&'model StoreUse>,
    pub alerts: Vec<&'model Alert>,
    pub history: Vec<&'model Traffic>,
}

/// What the sequencer says of the whole cluster. Its lists can still be on their way.
pub(crate) struct Catalog<'model> {
    pub inventory: &'model Inventory,
    pub topics: Vec<&'model Topic>,
    pub groups: Vec<&'model Group>,
}

impl Broker<'_> {
    pub fn zone(&self) -> Option<&str> {
        self.health.map_or(self.member.and_then(|member| member.zone.as_deref()), |health| health.zone.as_deref())
    }

    pub fn address(&self) -> Option<&str> {
        self.health.map(|health| &*health.address).or(self.member.map(|member| &*member.address))
    }

    /// As in "broker 3 (10.0.0.5:9092)".
    pub fn name(&self) -> String {
        let address = self.address().map(|address| format!(" ({})", keys::clip(address)));
        format!("broker {}{}", self.node_id, address.unwrap_or_default())
    }
}

impl Model {
    /// Why silence means nothing at present, if it does not.
    pub(crate) fn why_unobservable(&self) -> Option<String> {
        match &self.bus_state {
            BusState::Open => None,
            BusState::Surveying => Some("the fleet has not had time to answer".into()),
            BusState::Lost(reason) => Some(reason.clone()),
        }
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.recent(self.dropped)
    }

    /// Why something may have been sent in the window and not be in the table.
    pub(crate) fn blind_spots(&self) -> Vec<String> {
        let dropped = self.recent(self.unread);
        let unkept = self.recent(self.unkept);
        let spots = [
            self.why_unobservable(),
            (self.outages > 0).then(|| "the bus was out of reach for a part of the window".into()),
            (dropped > 0).then(|| format!("{dropped} samples were dropped unread")),
            (unkept > 0).then(|| format!("the table had no room for {unkept} samples")),
        ];
        spots.into_iter().flatten().collect()
    }

    /// Who should speak on the table's keys, and is not heard. Their silence shows nothing.
    pub(crate) fn unheard(&self) -> Vec<String> {
        let selector = &self.table.selector;
        let brokers = self.fleet().map(|fleet| fleet.brokers).unwrap_or_default();
        let is_selected = |broker: &&Broker| {
            let source = Source { origin: "*".into(), node_id: broker.node_id };
            registry::selectors().any(|(class, path)| selector.matches(&source.key(&self.base, class, &path)))
        };
        let brokers = brokers.iter().filter(|broker| broker.health.is_none()).filter(is_selected);
        let paused = self.table.present(&self.base).filter(|(id, it)| {
            it.is_unresponsive
                && it.is_alive.is_some()
                && Class::ALL.iter().any(|class| selector.matches(&id.key(*class, "**")))
        });
        let paused = paused.map(|(id, _)| format!("{id} holds its token, and does not answer"));
        brokers.map(|broker| format!("{} is not heard", broker.name())).chain(paused).collect()
    }

    /// The samples that the observer or its table had no room for.
    pub(crate) fn missed(&self) -> u64 {
        self.recent(self.unread).saturating_add(self.recent(self.unkept))
    }

    /// The keys that broke a rule, and how many more there was no room for.
    pub(crate) fn violations(&self, rule: Rule) -> (Vec<(&str, &Violation)>, u64) {
        let is_excused = |key: &str| keys::split(key).is_ok_and(|parts| self.table.subject(&parts).is_some());
        let recent = self.violations.iter().filter(|((broken, _), it)| *broken == rule && self.remembers(it.last));
        let listed = recent.map(|((_, key), it)| (&**key, it)).filter(|(key, it)| !(it.is_unlisted && is_excused(key)));
        (listed.collect(), self.recent(self.violations_forgotten))
    }

    /// The fleet, or why nothing can be said of it.
    pub(crate) fn fleet(&self) -> Result<Fleet<'_>, String> {
        self.why_unobservable().map_or(Ok(()), Err)?;
        let alive = || self.publishers.iter().filter(|(_, publisher)| publisher.token.is_some() && !publisher.has_left);
        let healths: Vec<_> = alive().filter_map(|(_, publisher)| self.health_of(publisher)).collect();
        let clusters: BTreeSet<_> = healths.iter().map(|health| &*health.value.cluster).collect();
        if clusters.len() > 1 {
            return Err(format!("{} clusters share this base; give each its own --zenoh-base", clusters.len()));
        }
        // A journal has one entry in a slot, so nobody passes a takeover entry and stays in the epoch before it.
        let journals = || healths.iter().map(|health| &health.value.journal);
        if journals().any(|one| journals().any(|other| one.epoch < other.epoch && other.epoch <= one.slot)) {
            return Err("a cluster and a copy of its store share this base; give each its own --zenoh-base".into());
        }
        let listers = healths.iter().filter(|health| !health.value.members.is_empty());
        let furthest = listers.max_by_key(|health| (health.value.journal.slot, health.at));
        let members = furthest.map_or(&self.last_members, |health| &health.value.members);

        let mut known: BTreeMap<i32, (Option<&Member>, Option<&Publisher>)> =
            members.iter().map(|member| (member.node_id, (Some(member), None))).collect();
        for (source, publisher) in alive() {
            // A broker that moved to another host has two origins, until the old token's lease ends.
            let chosen = &mut known.entry(source.node_id).or_default().1;
            let rank = |publisher: &Publisher| self.health_of(publisher).map(|health| health.at);
            *chosen = chosen.filter(|other| rank(other) >= rank(publisher)).or(Some(publisher));
        }
        for (source, _) in self.publishers.iter().filter(|(_, publisher)| publisher.has_left) {
            // The others may take a moment to report that it has gone. If it did not get to leave, they evict it.
            let is_leaving = |member: &Member| member.standing == Standing::Draining || healths.is_empty();
            if known.get(&source.node_id).is_some_and(|(it, heard)| heard.is_none() && it.is_some_and(is_leaving)) {
                known.remove(&source.node_id);
            }
        }
        if known.is_empty() {
            return Err(format!("no broker is heard under the base {:?}", self.base));
        }
        let brokers = known.iter().map(|(id, (member, publisher))| self.broker(*id, *member, *publisher, &healths));
        Ok(Fleet {
            cluster: clusters.first().copied(),
            brokers: brokers.collect(),
            catalog: self.catalog(known.values().filter_map(|(_, publisher)| *publisher)),
            events: self.events.values().rev().collect(),
        })
    }

    fn health_of<'model>(&self, publisher: &'model Publisher) -> Option<&'model Heard<Health>> {
        publisher.health.fresh(&registry::HEALTH, self.now).next()
    }

    fn broker<'model>(
        &self,
        node_id: i32,
        member: Option<&'model Member>,
        publisher: Option<&'model Publisher>,
        healths: &[&Heard<Health>],
    ) -> Broker<'model> {
        let health = publisher.and_then(|publisher| self.health_of(publisher));
        let standing = member.map(|member| member.standing);
        let condition = match (health, publisher.and_then(|publisher| publisher.token)) {
            (Some(health), _) if health.value.not_ready.is_none() => Condition::Ready,
            (Some(_), _) => Condition::NotReady,
            (None, None) if standing == Some(Standing::Evicted) => Condition::Missing,
            (None, _) if self.dropped() > 0 => Condition::Unknown,
            (None, Some(_)) if publisher.is_some_and(|it| it.is_unproven(self.now)) => Condition::Unknown,
            (None, None) if standing == Some(Standing::New) => Condition::Joining,
            (None, None) => Condition::Missing,
            (None, Some(token)) if !token.is_survey && self.now - token.now < FIRST_HEALTH_TIMEOUT => {
                Condition::Joining
            }
            (None, Some(_)) => Condition::Stale,
        };
        let lag_entries = health.map(|own| {
            let comparable = healths.iter().filter(|other| other.at.saturating_sub(own.at) <= COMPARABLE_WITHIN);
            let reached = comparable.map(|other| other.value.journal.slot_before).max().unwrap_or_default();
            reached.saturating_sub(own.value.journal.slot)
        });
        let heard = publisher.filter(|_| health.is_some());
        let alerts = heard.into_iter().flat_map(|it| it.alerts.fresh(&registry::ALERT, self.now));
        Broker {
            node_id,
            member,
            condition,
            lag_entries,
            health: health.map(|health| &health.value),
            traffic: heard.and_then(|it| {
                let published = it.traffic.fresh(&registry::TRAFFIC, self.now).next().map(|heard| &heard.value);
                // Just after the survey there is only the broker's own history.
                let is_current =
                    |point: &&Traffic| health.is_some_and(|it| it.value.time_ms.abs_diff(point.time_ms) < 3000);
                published.or(it.history.values().next_back().filter(is_current))
            }),
            store: heard.and_then(|it| it.store.fresh(&registry::STORE, self.now).next()).map(|heard| &heard.value),
            alerts: alerts.map(|heard| &heard.value).collect(),
            history: publisher.into_iter().flat_map(|it| it.history.values()).collect(),
        }
    }

    fn catalog<'model>(&self, publishers: impl Iterator<Item = &'model Publisher>) -> Result<Catalog<'model>, String> {
        let healths = publishers.filter_map(|publisher| Some((publisher, &self.health_of(publisher)?.value)));
        let (sequencer, _) = (healths.filter(|(_, health)| health.role == Role::Sequencer))
            .max_by_key(|(_, health)| health.journal.epoch)
            .ok_or("no sequencer is heard, and it is the one that reports topics, groups and transactions")?;
        let inventory = sequencer.inventory.fresh(&registry::INVENTORY, self.now).next();
        let inventory = &inventory.ok_or("the sequencer's inventory has not been heard")?.value;
        // A round's samples and its inventory can overtake each other, so the round before still counts.
        let is_current = |round: u64| round.abs_diff(inventory.round) <= 1;
        let topics = sequencer.topics.fresh(&registry::TOPIC, self.now).map(|heard| &heard.value);
        let groups = sequencer.groups.fresh(&registry::GROUP, self.now).map(|heard| &heard.value);
        Ok(Catalog {
            inventory,
            topics: topics.filter(|topic| is_current(topic.round)).collect(),
            groups: groups.filter(|group| is_current(group.round)).collect(),
        })
    }
}
