//! The table by key: raw payloads, and the registry and schemas that each producer serves. It knows no application,
//! and no base.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::publisher::FORGET_AFTER;
use crate::keys::{self, Class, Parts, ProducerId};
use crate::observation::{Marks, Sample, Seen, Via};
use crate::registry::PAYLOAD_BYTES_MAX;
use crate::selector::Selector;
use crate::served::{self, DESCRIBE, INTROSPECT, Registry, Schemas, Shape};

const KEY_BYTES_MAX: usize = 4096;
const ROWS_MAX: usize = 65_536;
const UNANSWERED_MAX: usize = 1024;
const ROW_BYTES_MAX: usize = 64 << 20;
/// Of the different registries, and as much again of the different sets of schemas. Brokers may go to twice that.
const SERVED_BYTES_MAX: usize = 4 << 20;
/// What a reply costs beside its bytes, so that many short ones fill the room too.
const SERVED_OVERHEAD_BYTES: usize = 512;
const WAITING_BYTES_MAX: usize = 16 << 20;
/// A little longer than a question stays open.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(2500);

#[derive(Debug, Default)]
pub(crate) struct Table {
    /// Only these keys have rows.
    pub selector: Selector,
    pub rows: BTreeMap<String, Row>,
    row_bytes: usize,
    /// The first questions on those keys that got an error, or with none no answer.
    pub unanswered: BTreeMap<String, Option<String>>,
    pub producers: BTreeMap<ProducerId, Producer>,
    registries: Distinct<Registry>,
    schemas: Distinct<Schemas>,
    /// Somebody takes arrivals after each observation, which keeps them within [`WAITING_BYTES_MAX`].
    pub is_read: bool,
    waiting: VecDeque<Arrival>,
    waiting_bytes: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Row {
    /// The last payload. A delete leaves none, and a token has none.
    pub value: Option<Arc<[u8]>>,
    /// How the last sample came, and when.
    pub via: Via,
    pub at: Duration,
    pub is_deleted: bool,
    pub is_unproven: bool,
    /// Whatever any sample has had.
    pub marks: Marks,
    pub samples: u64,
    /// The samples that were not asked for.
    pub publications: u64,
    pub bytes: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Producer {
    /// Whether its token stands; `None` if it has shown none.
    pub is_alive: Option<bool>,
    pub is_synthetic: bool,
    /// A question to everyone has timed out, and it has said nothing since that was asked.
    pub is_unresponsive: bool,
    /// When it last sent anything but a token.
    spoke_at: Option<Duration>,
    first_heard: Duration,
    last_heard: Duration,
    pub registry: Answer<Registry>,
    pub schemas: Answer<Schemas>,
}

#[derive(Debug)]
pub(crate) struct Answer<T> {
    /// It outlasts its producer's token, so that the last samples can still be read.
    pub given: Option<Arc<T>>,
    /// How the last question since its token appeared has ended.
    pub outcome: Option<Result<(), Lack>>,
}

#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum Lack {
    #[error("none was heard")]
    Unheard,
    #[error("it did not answer")]
    Silent,
    #[error("it answered with an error")]
    Refused,
    #[error("its reply cannot be used: {0}")]
    Unusable(String),
}

/// Something that was seen on one of the table's keys.
#[derive(Debug)]
pub struct Arrival {
    pub(crate) at: Duration,
    pub(crate) seen: Seen,
    /// The key's value before it.
    pub(crate) before: Option<Arc<[u8]>>,
    /// The key is a token that stood before it. A survey hears each twice.
    pub(crate) was_alive: bool,
}

pub(crate) enum Unkept {
    NoRoom,
    Broken(String),
}

/// A thousand producers of one release give the same reply, which is parsed and kept once.
#[derive(Debug)]
struct Distinct<T> {
    replies: BTreeMap<Arc<[u8]>, Arc<T>>,
    bytes: usize,
}

impl<T> Default for Distinct<T> {
    fn default() -> Self {
        Distinct { replies: BTreeMap::new(), bytes: 0 }
    }
}

impl<T> Distinct<T> {
    /// Gives the bytes as they are shared.
    fn answer(
        &mut self,
        answer: &mut Answer<T>,
        bytes: &[u8],
        bytes_max: usize,
        parse: fn(&[u8]) -> Result<T, String>,
    ) -> Result<Arc<[u8]>, Unkept> {
        let (bytes, parsed) = match self.replies.get_key_value(bytes) {
            Some((bytes, parsed)) => (Arc::clone(bytes), Ok(Arc::clone(parsed))),
            None if bytes.len() > PAYLOAD_BYTES_MAX => (Arc::default(), Err("it is over 512 KiB".into())),
            None if self.bytes + bytes.len() > bytes_max => {
                answer.fail(Lack::Unusable("the table has no room for it".into()));
                return Err(Unkept::NoRoom);
            }
            None => (bytes.into(), parse(bytes).map(Arc::new).map_err(|reason| keys::clip(&reason))),
        };
        let parsed =
            parsed.inspect_err(|reason| answer.fail(Lack::Unusable(reason.clone()))).map_err(Unkept::Broken)?;
        if self.replies.insert(Arc::clone(&bytes), Arc::clone(&parsed)).is_none() {
            self.bytes += bytes.len() + SERVED_OVERHEAD_BYTES;
        }
        *answer = Answer { given: Some(parsed), outcome: Some(Ok(())) };
        Ok(bytes)
    }

    fn sweep(&mut self) {
        self.replies.retain(|bytes, parsed| Arc::strong_count(parsed) > 1 || Arc::strong_count(bytes) > 1);
        self.bytes = self.replies.keys().map(|bytes| bytes.len() + SERVED_OVERHEAD_BYTES).sum();
    }
}

impl<T> Default for Answer<T> {
    fn default() -> Self {
        Answer { given: None, outcome: None }
    }
}

impl<T> Answer<T> {
    /// What the process that runs now has said, or why there is nothing.
    pub fn current(&self) -> Result<&Arc<T>, Lack> {
        self.outcome.clone().unwrap_or(Err(Lack::Unheard)).and_then(|()| self.last())
    }

    /// As [`Answer::current`], but that of a process that has gone will do.
    pub fn last(&self) -> Result<&Arc<T>, Lack> {
        self.given.as_ref().ok_or_else(|| self.outcome.clone().and_then(Result::err).unwrap_or(Lack::Unheard))
    }

    /// Nobody takes away an answer that was given.
    fn fail(&mut self, lack: Lack) {
        self.outcome = self.outcome.take().filter(Result::is_ok).or(Some(Err(lack)));
    }
}

impl Producer {
    fn lose_token(&mut self) {
        self.is_alive = self.is_alive.and(Some(false));
        self.registry.outcome = None;
        self.schemas.outcome = None;
    }
}

impl Arrival {
    fn weight(&self) -> usize {
        let own = match &self.seen {
            Seen::Sample(sample) => sample.key.len() + sample.bytes.len(),
            _ => KEY_BYTES_MAX,
        };
        size_of::<Arrival>() + own + self.before.as_ref().map_or(0, |before| before.len())
    }
}

impl Table {
    pub fn of(selector: Selector) -> Table {
        Table { selector, ..Table::default() }
    }

    pub fn observe(&mut self, seen: &Seen, now: Duration) -> Result<(), Unkept> {
        match seen {
            Seen::Sample(sample) if sample.key.len() > KEY_BYTES_MAX => return Err(Unkept::NoRoom),
            Seen::Sample(sample) => {
                let served = self.note_producer(sample, now);
                let shared = served.as_ref().ok().cloned().flatten();
                let kept = if self.selector.matches(&sample.key) { self.keep(sample, shared, now) } else { Ok(()) };
                return served.and(kept);
            }
            Seen::Unanswered { key, error } if key.len() <= KEY_BYTES_MAX => {
                if let Ok(parts) = keys::split(key)
                    && let Some(producer) = self.producers.get_mut(&parts.id())
                {
                    let reason = if error.is_some() { Lack::Refused } else { Lack::Silent };
                    match (parts.class, parts.subject) {
                        (Class::Rpc, INTROSPECT) => producer.registry.fail(reason),
                        (Class::Rpc, DESCRIBE) => producer.schemas.fail(reason),
                        _ => {}
                    }
                }
                if error.is_none() && key.ends_with(&format!("/*/{INTROSPECT}")) {
                    for producer in self.producers.values_mut() {
                        producer.is_unresponsive = producer.spoke_at.is_none_or(|at| now - at > ANSWER_TIMEOUT);
                    }
                }
                // The survey's own wildcards reach beyond the selector.
                if self.selector.matches(key) && (!key.contains('*') || self.selector.0.contains(key)) {
                    if self.unanswered.len() < UNANSWERED_MAX {
                        self.unanswered.insert(key.clone(), error.as_deref().map(keys::clip));
                    }
                    self.queue(|| Arrival { at: now, seen: seen.clone(), before: None, was_alive: false });
                }
            }
            Seen::Connected => self.producers.values_mut().for_each(Producer::lose_token),
            _ => {}
        }
        Ok(())
    }

    /// Gives the payload if it is shared with other producers.
    fn note_producer(&mut self, sample: &Sample, now: Duration) -> Result<Option<Arc<[u8]>>, Unkept> {
        let Ok(parts) = keys::split(&sample.key) else { return Ok(None) };
        let id = parts.id();
        if self.producers.len() >= served::room_for(&id) && !self.producers.contains_key(&id) {
            return Err(Unkept::NoRoom);
        }
        let room = SERVED_BYTES_MAX * if id.node_id().is_some() { 2 } else { 1 };
        let producer = self.producers.entry(id).or_insert_with(|| Producer { first_heard: now, ..Producer::default() });
        producer.last_heard = now;
        if sample.via != Via::Token {
            producer.spoke_at = Some(now);
            producer.is_unresponsive = false;
        }
        producer.is_synthetic |= sample.marks.is_synthetic;
        match (sample.via, parts.class, parts.subject) {
            (Via::Token, ..) if sample.delete => producer.lose_token(),
            (Via::Token, ..) => {
                producer.first_heard = if producer.is_alive == Some(false) { now } else { producer.first_heard };
                producer.is_alive = Some(true);
            }
            (_, Class::Rpc, INTROSPECT) => {
                return self.registries.answer(&mut producer.registry, &sample.bytes, room, Registry::parse).map(Some);
            }
            (_, Class::Rpc, DESCRIBE) => {
                return self.schemas.answer(&mut producer.schemas, &sample.bytes, room, Schemas::parse).map(Some);
            }
            _ => {}
        }
        Ok(None)
    }

    fn keep(&mut self, sample: &Sample, shared: Option<Arc<[u8]>>, now: Duration) -> Result<(), Unkept> {
        let held = self.rows.get(&sample.key);
        let before = held.and_then(|row| row.value.clone());
        let is_new = held.is_none();
        let was_alive = held.is_some_and(|row| row.via == Via::Token && !row.is_deleted);
        self.queue(|| Arrival { at: now, seen: Seen::Sample(sample.clone()), before: before.clone(), was_alive });

        let is_shared =
            |bytes: &[u8]| self.registries.replies.contains_key(bytes) || self.schemas.replies.contains_key(bytes);
        let freed = before.filter(|before| !is_shared(before)).map_or(0, |before| before.len());
        let taken = if shared.is_some() { 0 } else { sample.bytes.len() } + if is_new { sample.key.len() } else { 0 };
        let row_bytes = (self.row_bytes + taken).saturating_sub(freed);
        if row_bytes > ROW_BYTES_MAX || is_new && self.rows.len() >= ROWS_MAX {
            return Err(Unkept::NoRoom);
        }
        self.row_bytes = row_bytes;
        let row = self.rows.entry(sample.key.clone()).or_default();
        let has_value = !sample.delete && sample.via != Via::Token;
        row.value = has_value.then(|| shared.unwrap_or_else(|| sample.bytes.as_slice().into()));
        row.via = sample.via;
        row.at = now;
        row.is_deleted = sample.delete;
        row.is_unproven = sample.is_unproven;
        row.marks.is_synthetic |= sample.marks.is_synthetic;
        row.marks.lacks_encoding |= sample.marks.lacks_encoding;
        row.marks.lacks_timestamp |= sample.marks.lacks_timestamp;
        row.samples += 1;
        row.publications += u64::from(sample.via == Via::Publication);
        row.bytes += sample.bytes.len() as u64;
        Ok(())
    }

    fn queue(&mut self, arrival: impl FnOnce() -> Arrival) {
        if self.is_read {
            let arrival = arrival();
            self.waiting_bytes += arrival.weight();
            self.waiting.push_back(arrival);
        }
    }

    pub fn take(&mut self, now: Duration, surveyed_at: Option<Duration>, has_ended: bool) -> Option<Arrival> {
        let is_awaited = |producer: &Producer| match surveyed_at {
            Some(at) if producer.first_heard <= at || now - producer.first_heard >= ANSWER_TIMEOUT => false,
            _ => producer.registry.outcome.is_none() || producer.schemas.outcome.is_none(),
        };
        let must_wait = match &self.waiting.front()?.seen {
            Seen::Sample(sample) => keys::split(&sample.key).is_ok_and(|it| self.producer(&it).is_some_and(is_awaited)),
            _ => false,
        };
        if must_wait && !has_ended && self.waiting_bytes <= WAITING_BYTES_MAX {
            return None;
        }
        self.waiting.pop_front().inspect(|arrival| self.waiting_bytes -= arrival.weight())
    }

    /// A table with rows keeps its producers, by whose schemas the rows are read.
    pub fn sweep(&mut self, now: Duration) {
        if self.rows.is_empty() {
            self.producers.retain(|_, it| it.is_alive == Some(true) || now - it.last_heard < FORGET_AFTER);
        }
        self.registries.sweep();
        self.schemas.sweep();
    }

    /// The producers under a base that have not gone.
    pub fn present(&self, base: &str) -> impl Iterator<Item = (&ProducerId, &Producer)> {
        self.producers.iter().filter(move |(id, producer)| id.base == base && producer.is_alive != Some(false))
    }

    /// The rows whose keys follow the convention.
    pub fn conventional(&self) -> impl Iterator<Item = (Parts<'_>, &Row)> {
        self.rows.iter().filter_map(|(key, row)| Some((keys::split(key).ok()?, row)))
    }

    pub fn producer(&self, parts: &Parts) -> Option<&Producer> {
        self.producers.get(&parts.id())
    }

    pub fn registry(&self, parts: &Parts) -> Option<&Registry> {
        self.producer(parts)?.registry.given.as_deref()
    }

    pub fn subject(&self, parts: &Parts) -> Option<&served::Subject> {
        self.registry(parts)?.subject(parts.class, parts.subject)
    }

    pub fn type_of(&self, key: &str) -> Option<&str> {
        let parts = keys::split(key).ok()?;
        self.registry(&parts)?.type_of(parts.class, parts.subject)
    }

    /// The JSON schema of a key's payloads, or why there is none.
    pub fn shape_of(&self, key: &str) -> Result<&Shape, String> {
        let parts = keys::split(key)?;
        let producer = self.producer(&parts).ok_or("the table has no room for its producer")?;
        let registry =
            producer.registry.last().map_err(|lack| format!("its producer's registry is unknown, as {lack}"))?;
        let name = registry.type_of(parts.class, parts.subject).ok_or("its producer's registry does not list it")?;
        let schemas =
            producer.schemas.last().map_err(|lack| format!("its producer's schemas are unknown, as {lack}"))?;
        let shape = schemas.types.get(name).filter(|shape| shape.is_json_schema);
        Ok(shape.ok_or("its producer serves no JSON schema for its type")?)
    }
}
