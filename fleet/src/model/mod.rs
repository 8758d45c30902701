//! What has been heard, as values. It is told the time and does no I/O, so a recording runs through the same code.

pub(crate) mod changes;
pub(crate) mod fields;
mod fleet;
mod publisher;
pub(crate) mod table;

use std::collections::BTreeMap;
use std::time::Duration;

pub(crate) use self::fleet::{Broker, Catalog, Fleet};
use self::publisher::Publisher;
pub use self::table::Arrival;
use self::table::{Table, Unkept};
use crate::bus::Endpoint;
use crate::keys::{self, Class, Parsed, Source, clip};
use crate::observation::{Observation, Sample, Seen};
use crate::registry;
use crate::report::documents::{Event, HISTORY_POINTS, Member, Traffic};
use crate::selector::Selector;

const PUBLISHERS_MAX: usize = 2048;
const PAYLOAD_BYTES_HELD_MAX: usize = 32 << 20;
const VIOLATIONS_MAX: usize = 64;
const EVENTS_MAX: usize = 50;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// Judges that follow a fleet look at it this often, on the observations' clock.
const STEP: Duration = Duration::from_millis(250);
/// Of a longer silence only the end is stepped through, so that a recording costs what its rows do.
const SILENCE_STEPPED_MAX: Duration = Duration::from_secs(40);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rule {
    Registry,
    Cardinality,
    Proof,
}

/// Samples on one key that broke a rule.
#[derive(Debug, Clone)]
pub(crate) struct Violation {
    pub reason: String,
    pub count: u64,
    last: Duration,
    /// The key's subject is unknown here, which its broker's own registry may excuse.
    is_unlisted: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum BusState {
    Surveying,
    Open,
    Lost(String),
}

#[derive(Debug)]
pub struct Model {
    base: String,
    /// How long a violation or a dropped sample is held against the fleet.
    memory: Duration,
    /// A sample that could not be proved is noted, and not believed.
    needs_proof: bool,
    now: Duration,
    swept: Duration,
    stepped: Duration,
    bus_state: BusState,
    first_open: Option<Duration>,
    publishers: BTreeMap<Source, Publisher>,
    payload_bytes: usize,
    /// The last list of members heard, for when nobody is left to give one.
    last_members: Vec<Member>,
    violations: BTreeMap<(Rule, String), Violation>,
    /// How many keys were forgotten to make room in `violations`, and when last.
    violations_forgotten: Option<(u64, Duration)>,
    /// The samples that the checks of brokers have missed.
    dropped: Option<(u64, Duration)>,
    /// Those of them that the observer had no room for.
    unread: Option<(u64, Duration)>,
    /// The samples that `table` had no room for.
    unkept: Option<(u64, Duration)>,
    synthetic: Option<(u64, Duration)>,
    /// How often the bus was lost and found again.
    outages: u64,
    pub(crate) table: Table,
    events: BTreeMap<String, Event>,
}

impl Model {
    /// For one verdict on a whole window: junk and dropped samples are never forgotten.
    pub fn for_window(base: &str) -> Model {
        Model {
            base: base.to_owned(),
            memory: Duration::MAX,
            needs_proof: false,
            now: Duration::ZERO,
            swept: Duration::ZERO,
            stepped: Duration::ZERO,
            bus_state: BusState::Surveying,
            first_open: None,
            publishers: BTreeMap::new(),
            payload_bytes: 0,
            last_members: Vec::new(),
            violations: BTreeMap::new(),
            violations_forgotten: None,
            dropped: None,
            unread: None,
            unkept: None,
            synthetic: None,
            outages: 0,
            table: Table::default(),
            events: BTreeMap::new(),
        }
    }

    /// For verdicts that go on: junk and dropped samples count for ten seconds.
    pub fn for_following(base: &str) -> Model {
        Model { memory: Duration::from_secs(10), ..Model::for_window(base) }
    }

    /// For a verdict that a stranger must not be able to bring about: it believes only what members are proved to say.
    pub fn for_gate(base: &str) -> Model {
        Model { needs_proof: true, ..Model::for_following(base) }
    }

    /// For a window in which the table keeps the keys that `selector` names, whoever sends them.
    pub fn for_exploring(base: &str, selector: Selector) -> Model {
        Model { table: Table::of(selector), ..Model::for_window(base) }
    }

    /// Keeps the table's samples for [`Model::take`], which must then be called after each observation.
    pub fn read(&mut self) {
        self.table.is_read = true;
    }

    /// The next of the table's samples, in the order in which they came. Each waits for its producer's schemas, unless
    /// the window `has_ended`.
    pub fn take(&mut self, has_ended: bool) -> Option<Arrival> {
        self.table.take(self.now, self.first_open, has_ended)
    }

    /// The bus is heard, and some producer under the base is.
    pub fn hears_producers(&self) -> bool {
        self.why_unobservable().is_none() && self.table.present(&self.base).next().is_some()
    }

    pub fn base(&self) -> &str {
        &self.base
    }

    pub(crate) fn synthetic_samples(&self) -> u64 {
        self.recent(self.synthetic)
    }

    /// Some broker's health is proved, so others' could be.
    pub(crate) fn hears_proof(&self) -> bool {
        self.publishers.values().any(|publisher| publisher.is_proven)
    }

    pub(crate) fn unproven_brokers(&self) -> impl Iterator<Item = i32> {
        let alive = self.publishers.iter().filter(|(_, publisher)| publisher.token.is_some());
        alive.filter(|(_, publisher)| publisher.is_unproven(self.now)).map(|(source, _)| source.node_id)
    }

    /// The time of the last observation or step.
    pub fn now(&self) -> Duration {
        self.now
    }

    /// How long ago the first survey ended.
    pub fn open_for(&self) -> Option<Duration> {
        self.first_open.map(|at| self.now.saturating_sub(at))
    }

    /// The first attempt to hear the bus has failed.
    pub fn never_heard(&self) -> bool {
        self.first_open.is_none() && matches!(self.bus_state, BusState::Lost(_))
    }

    /// The Zenoh endpoints of the cluster's members.
    pub fn endpoints(&self) -> impl Iterator<Item = Endpoint> {
        self.last_members.iter().filter_map(|member| member.endpoint.as_ref()?.parse().ok())
    }

    /// Moves to the next step before `next`, if there is one. Stepping until there is none before each observation
    /// shows a judge the same moments in a recording as on the live bus.
    pub fn step_towards(&mut self, next: &Observation) -> bool {
        let until = Duration::from_micros(next.t_us);
        self.stepped = self.stepped.max(Duration::from_secs(until.saturating_sub(SILENCE_STEPPED_MAX).as_secs()));
        let is_due = self.stepped + STEP <= until;
        if is_due {
            self.stepped += STEP;
            self.pass(self.stepped);
        }
        is_due
    }

    pub fn observe(&mut self, observation: &Observation) {
        self.pass(Duration::from_micros(observation.t_us));
        match (self.table.observe(&observation.seen, self.now), &observation.seen) {
            (Err(Unkept::NoRoom), _) => self.unkept = self.tally(self.unkept, 1),
            (Err(Unkept::Broken(reason)), Seen::Sample(Sample { key, .. }))
                if keys::parse(&self.base, key) != Parsed::Foreign =>
            {
                self.violation(key, publisher::Fault::broken(reason));
            }
            _ => {}
        }
        match &observation.seen {
            Seen::Sample(sample) => self.hear(sample),
            Seen::Dropped(count) => {
                self.dropped = self.tally(self.dropped, *count);
                self.unread = self.tally(self.unread, *count);
            }
            Seen::Connected => {
                self.outages += u64::from(self.first_open.is_some());
                self.bus_state = BusState::Surveying;
                self.publishers.values_mut().for_each(Publisher::forget_token);
            }
            Seen::Surveyed => {
                self.bus_state = BusState::Open;
                self.first_open.get_or_insert(self.now);
            }
            Seen::Lost(reason) => self.bus_state = BusState::Lost(clip(reason)),
            Seen::Unanswered { .. } | Seen::Tick => {}
        }
    }

    fn pass(&mut self, until: Duration) {
        self.now = self.now.max(until);
        if self.now - self.swept >= SWEEP_INTERVAL {
            self.swept = Duration::from_secs(self.now.as_secs());
            self.publishers.retain(|_, publisher| publisher.sweep(self.now));
            self.table.sweep(self.now);
            self.payload_bytes = self.publishers.values().map(Publisher::payload_bytes).sum();
        }
    }

    fn remembers(&self, at: Duration) -> bool {
        self.now.saturating_sub(at) < self.memory
    }

    fn recent(&self, tally: Option<(u64, Duration)>) -> u64 {
        tally.filter(|(_, at)| self.remembers(*at)).map_or(0, |(count, _)| count)
    }

    fn tally(&self, tally: Option<(u64, Duration)>, more: u64) -> Option<(u64, Duration)> {
        Some((self.recent(tally).saturating_add(more), self.now))
    }

    fn hear(&mut self, sample: &Sample) {
        if sample.marks.is_synthetic {
            self.synthetic = self.tally(self.synthetic, 1);
        }
        let (source, class, path) = match keys::parse(&self.base, &sample.key) {
            Parsed::Ours { source, class, subject } => (source, class, subject),
            Parsed::Foreign => return,
            Parsed::Malformed(reason) => return self.violation(&sample.key, publisher::Fault::broken(reason)),
        };
        let is_full = self.publishers.len() >= PUBLISHERS_MAX && !self.publishers.contains_key(&source);
        // Of the replies to procedures, only a history's points are kept here.
        let held_bytes = match (class, path) {
            (Class::Rpc, registry::HISTORY) => sample.bytes.len().min(HISTORY_POINTS * size_of::<Traffic>()),
            (Class::Rpc, _) => return,
            _ => sample.bytes.len(),
        };
        if is_full || self.payload_bytes + held_bytes > PAYLOAD_BYTES_HELD_MAX {
            self.dropped = self.tally(self.dropped, 1);
            return;
        }
        if sample.is_unproven {
            let publisher = self.publishers.entry(source.clone()).or_default();
            if let Some(fault) = publisher.doubt(&source, class, path, self.now) {
                self.violation(&sample.key, fault);
            }
            if self.needs_proof {
                return;
            }
        }
        let publisher = self.publishers.entry(source.clone()).or_default();
        let moment = publisher::Moment { now: self.now, is_survey: self.bus_state != BusState::Open };
        match publisher.hear(&source, class, path, sample, moment) {
            Ok(update) => {
                self.payload_bytes += held_bytes;
                if let Some(reason) = keys::split(&sample.key).ok().and_then(|parts| parts.flaw(sample.marks)) {
                    let family = Some(source.key(&self.base, class, "**"));
                    self.violation(&sample.key, publisher::Fault { family, ..publisher::Fault::broken(reason) });
                }
                match update {
                    publisher::Update::Members(members) => self.last_members = members,
                    publisher::Update::Left => self.last_members.retain(|member| member.node_id != source.node_id),
                    publisher::Update::Event(id, event) => {
                        self.events.insert(id, event);
                        if self.events.len() > EVENTS_MAX {
                            self.events.pop_first();
                        }
                    }
                    publisher::Update::None => {}
                }
            }
            Err(fault) => self.violation(&sample.key, fault),
        }
    }

    fn violation(&mut self, key: &str, fault: publisher::Fault) {
        let id = (fault.rule, fault.family.unwrap_or_else(|| clip(key)));
        let before = self.violations.remove(&id).filter(|before| self.remembers(before.last));
        // Each rule has its own room, so that a flood against one cannot hide the other.
        let of_rule = || self.violations.iter().filter(|((rule, _), _)| *rule == fault.rule);
        if of_rule().count() >= VIOLATIONS_MAX
            && let Some((oldest, last)) = of_rule().map(|(id, it)| (id.clone(), it.last)).min_by_key(|(_, last)| *last)
        {
            self.violations.remove(&oldest);
            if self.remembers(last) {
                self.violations_forgotten = self.tally(self.violations_forgotten, 1);
            }
        }
        let count = before.map_or(0, |before| before.count) + 1;
        let violation =
            Violation { reason: clip(&fault.reason), count, last: self.now, is_unlisted: fault.is_unlisted };
        self.violations.insert(id, violation);
    }
}
