//! What one broker has said, and whether it kept to the registry.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::DeserializeOwned;
use ulid::Ulid;

use super::Rule;
use crate::keys::{Class, Source};
use crate::observation::{Sample, Via};
use crate::registry::{self, Kind, Subject};
use crate::report::documents::*;

/// A publisher with no token is forgotten after this much silence.
pub(super) const FORGET_AFTER: Duration = Duration::from_secs(30);
/// A reply may have been overtaken by a publication this recent.
const OVERTAKEN_WITHIN: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub(super) struct Moment {
    pub now: Duration,
    pub is_survey: bool,
}

#[derive(Debug)]
pub(super) struct Heard<T> {
    pub value: T,
    pub at: Duration,
    bytes: usize,
}

/// The newest value of each key of one subject.
#[derive(Debug)]
pub(super) struct Family<T>(BTreeMap<String, Heard<T>>);

#[derive(Debug, Default)]
pub(super) struct Publisher {
    /// When its token appeared.
    pub token: Option<Moment>,
    /// It retired its health, as a broker does when it stops cleanly.
    pub has_left: bool,
    pub last_heard: Duration,
    /// Its health has been proved since its token appeared.
    pub is_proven: bool,
    /// When health last came that could not be proved.
    unproven_at: Option<Duration>,
    pub health: Family<Health>,
    pub inventory: Family<Inventory>,
    pub alerts: Family<Alert>,
    pub traffic: Family<Traffic>,
    pub store: Family<StoreUse>,
    pub topics: Family<Topic>,
    pub groups: Family<Group>,
    events: Family<()>,
    pub history: BTreeMap<i64, Traffic>,
}

pub(super) enum Update {
    None,
    Members(Vec<Member>),
    Left,
    Event(String, Event),
}

pub(super) struct Fault {
    pub rule: Rule,
    pub reason: String,
    /// What to count it under, if not its key.
    pub family: Option<String>,
    pub is_unlisted: bool,
}

impl Fault {
    pub fn broken(reason: impl Into<String>) -> Fault {
        Fault { rule: Rule::Registry, reason: reason.into(), family: None, is_unlisted: false }
    }
}

/// One sample of a registered subject.
struct Arrival<'sample> {
    source: &'sample Source,
    subject: &'static Subject,
    path: &'sample str,
    sample: &'sample Sample,
    now: Duration,
}

impl Arrival<'_> {
    fn parse<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        parse(&self.sample.bytes, self.subject.bytes_max)
    }

    /// A document whose name must be the one in its key.
    fn named<T: DeserializeOwned>(&self, name: fn(&T) -> &str) -> Result<T, Fault> {
        let document = self.parse()?;
        let agrees = self.subject.path_for(name(&document)) == self.path;
        agrees.then_some(document).ok_or_else(|| Fault::broken("the name in its payload is not the one in its key"))
    }
}

fn parse<T: DeserializeOwned>(bytes: &[u8], bytes_max: usize) -> Result<T, Fault> {
    if bytes.len() > bytes_max {
        return Err(Fault::broken(format!("its payload is over {bytes_max} bytes")));
    }
    serde_json::from_slice(bytes).map_err(|error| Fault::broken(format!("its payload breaks the schema: {error}")))
}

impl<T> Default for Family<T> {
    fn default() -> Self {
        Family(BTreeMap::new())
    }
}

impl<T> Family<T> {
    pub fn fresh(&self, subject: &Subject, now: Duration) -> impl Iterator<Item = &Heard<T>> + use<'_, T> {
        let ttl = subject.ttl;
        self.0.values().filter(move |heard| now.saturating_sub(heard.at) < ttl)
    }

    fn keep(&mut self, arrival: &Arrival, value: T) -> Result<(), Fault> {
        let Arrival { source, subject, path, sample, now } = *arrival;
        match self.0.get(path) {
            Some(held) if sample.via == Via::Reply && now - held.at < OVERTAKEN_WITHIN => return Ok(()),
            None if self.0.len() >= subject.cardinality => {
                return Err(Fault {
                    rule: Rule::Cardinality,
                    reason: format!("it has more than the {} keys that the registry allows", subject.cardinality),
                    family: Some(source.key("", subject.class, subject.path)),
                    is_unlisted: false,
                });
            }
            _ => {}
        }
        self.0.insert(path.to_owned(), Heard { value, at: now, bytes: sample.bytes.len() + path.len() });
        Ok(())
    }

    fn sweep(&mut self, subject: &Subject, now: Duration) {
        self.0.retain(|_, heard| now.saturating_sub(heard.at) < subject.ttl);
    }

    fn bytes(&self) -> usize {
        self.0.values().map(|heard| heard.bytes).sum()
    }
}

impl Publisher {
    pub fn forget_token(&mut self) {
        self.token = None;
        self.is_proven = false;
    }

    /// Notes a sample that could not be proved. It is a fault if the broker itself is known to prove what it sends.
    pub fn doubt(&mut self, source: &Source, class: Class, path: &str, now: Duration) -> Option<Fault> {
        self.last_heard = now;
        if (class, path) == (Class::State, registry::HEALTH.path) {
            self.unproven_at = Some(now);
        }
        self.is_proven.then(|| Fault {
            rule: Rule::Proof,
            family: Some(format!("broker {}", source.node_id)),
            ..Fault::broken("something else publishes under its keys")
        })
    }

    /// It gives health, and none that can be proved.
    pub fn is_unproven(&self, now: Duration) -> bool {
        !self.is_proven && self.unproven_at.is_some_and(|at| now.saturating_sub(at) < registry::HEALTH.ttl)
    }

    /// Forgets what has expired, and says whether anything is left to remember.
    pub fn sweep(&mut self, now: Duration) -> bool {
        self.health.sweep(&registry::HEALTH, now);
        self.inventory.sweep(&registry::INVENTORY, now);
        self.alerts.sweep(&registry::ALERT, now);
        self.topics.sweep(&registry::TOPIC, now);
        self.groups.sweep(&registry::GROUP, now);
        self.events.sweep(&registry::TAKEOVER, now);
        self.token.is_some() || now.saturating_sub(self.last_heard) < FORGET_AFTER
    }

    pub fn payload_bytes(&self) -> usize {
        let state = self.health.bytes() + self.inventory.bytes() + self.alerts.bytes() + self.events.bytes();
        let kept = self.history.len() * size_of::<Traffic>();
        state + kept + self.topics.bytes() + self.groups.bytes()
    }

    pub fn hear(
        &mut self,
        source: &Source,
        class: Class,
        path: &str,
        sample: &Sample,
        moment: Moment,
    ) -> Result<Update, Fault> {
        self.last_heard = moment.now;
        match (sample.via, class, path) {
            (Via::Token, Class::State, registry::ALIVE) if sample.delete => self.forget_token(),
            (Via::Token, Class::State, registry::ALIVE) => _ = self.token.get_or_insert(moment),
            (Via::Token, ..) => return Err(Fault::broken("the only token of a broker is state/<producer>/alive")),
            (_, Class::Rpc, registry::HISTORY) => {
                let history: History = parse(&sample.bytes, registry::PAYLOAD_BYTES_MAX)?;
                history.points.into_iter().for_each(|point| self.plot(point));
            }
            _ => {
                let unlisted = || Fault { is_unlisted: true, ..Fault::broken("the registry has no such subject") };
                let subject = registry::find(class, path).ok_or_else(unlisted)?;
                let arrival = Arrival { source, subject, path, sample, now: moment.now };
                return if sample.delete { self.retire(&arrival) } else { self.take(&arrival) };
            }
        }
        Ok(Update::None)
    }

    fn retire(&mut self, arrival: &Arrival) -> Result<Update, Fault> {
        match arrival.subject.kind {
            Kind::Health => {
                self.health = Family::default();
                self.has_left = true;
                return Ok(Update::Left);
            }
            Kind::Inventory => self.inventory = Family::default(),
            Kind::Alert => _ = self.alerts.0.remove(arrival.path),
            Kind::Sensor => {}
            _ => return Err(Fault::broken("only state is ever deleted")),
        }
        Ok(Update::None)
    }

    fn take(&mut self, arrival: &Arrival) -> Result<Update, Fault> {
        match arrival.subject.kind {
            Kind::Health => {
                let health: Health = arrival.parse()?;
                if health.host_id != arrival.source.origin || health.node_id != arrival.source.node_id {
                    return Err(Fault::broken("its payload names another broker than its key"));
                }
                // What was said before this token appeared is from a process that has gone.
                let is_rival = |held: &Heard<Health>| {
                    held.value.cluster != health.cluster && self.token.is_some_and(|token| held.at >= token.now)
                };
                if self.health.fresh(&registry::HEALTH, arrival.now).any(is_rival) {
                    return Err(Fault::broken("two clusters share this key; give each its own --zenoh-base"));
                }
                let members = self.token.map(|_| health.members.clone()).filter(|members| !members.is_empty());
                self.health.keep(arrival, health)?;
                self.has_left = false;
                self.is_proven |= self.token.is_some() && !arrival.sample.is_unproven;
                return Ok(members.map_or(Update::None, Update::Members));
            }
            Kind::Sensor => _ = arrival.parse::<Sensor>()?,
            Kind::Inventory => self.inventory.keep(arrival, arrival.parse()?)?,
            Kind::Alert => self.alerts.keep(arrival, arrival.parse()?)?,
            Kind::Traffic => {
                let traffic: Traffic = arrival.parse()?;
                self.plot(traffic.clone());
                self.traffic.keep(arrival, traffic)?;
            }
            Kind::Store => self.store.keep(arrival, arrival.parse()?)?,
            Kind::Topic => self.topics.keep(arrival, arrival.named(|topic: &Topic| &topic.name)?)?,
            Kind::Group => self.groups.keep(arrival, arrival.named(|group: &Group| &group.name)?)?,
            Kind::Takeover | Kind::Membership => {
                let id = arrival.path.rsplit('/').next().filter(|id| Ulid::from_string(id).is_ok());
                let id = id.ok_or_else(|| Fault::broken("an event's key ends in a ULID"))?;
                let event = arrival.parse()?;
                self.events.keep(arrival, ())?;
                return Ok(Update::Event(id.to_owned(), event));
            }
        }
        Ok(Update::None)
    }

    fn plot(&mut self, point: Traffic) {
        self.history.insert(point.time_ms, point);
        if self.history.len() > HISTORY_POINTS {
            self.history.pop_first();
        }
    }
}
