//! The questions that go to one producer each. A few are open at a time, so that their answers fit the watch's queue.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::session::{OpenQuery, Session, Sink};
use super::{Interest, Sample, Seen, Via};
use crate::keys::{self, Class, ProducerId};
use crate::served::{self, DESCRIBE, INTROSPECT, PRODUCERS_MAX, Registry, SELF_DESCRIBING};

const AWAITED_MAX: usize = 16;
/// A producer that has not answered by then holds up no other.
const AWAITED_FOR: Duration = Duration::from_millis(100);
/// A survey asks everyone for the registry. One that has not given it by then may have come after that question.
const DEFERRED_FOR: Duration = Duration::from_millis(250);
const QUESTIONS_MAX: usize = 4 * PRODUCERS_MAX;
/// One that is heard and has not answered is asked again, at pauses that double.
const RETRY_MIN: Duration = Duration::from_secs(2);
const RETRY_MAX: Duration = Duration::from_secs(60);

pub(super) struct Agenda {
    interest: Arc<Interest>,
    queued: VecDeque<String>,
    open: Vec<(String, Instant, OpenQuery)>,
    /// The keys that are queued or open.
    keys: BTreeSet<String>,
    /// Since when each producer's registry is awaited from the survey.
    deferred: BTreeMap<ProducerId, Instant>,
    dropped: u64,
    producers: BTreeMap<ProducerId, Owed>,
}

/// What a producer has yet to say of itself.
struct Owed {
    procedures: Vec<&'static str>,
    ask_at: Instant,
    pause: Duration,
}

impl Agenda {
    pub fn new(interest: Arc<Interest>) -> Agenda {
        Agenda {
            interest,
            queued: VecDeque::new(),
            open: Vec::new(),
            keys: BTreeSet::new(),
            deferred: BTreeMap::new(),
            dropped: 0,
            producers: BTreeMap::new(),
        }
    }

    pub fn is_done(&self) -> bool {
        self.keys.is_empty() && self.deferred.is_empty()
    }

    pub fn add(&mut self, key: String) {
        if self.keys.len() >= QUESTIONS_MAX {
            self.dropped += 1;
        } else if self.keys.insert(key.clone()) {
            self.queued.push_back(key);
        }
    }

    /// Tells `sink` of the questions that ended in silence, and asks more if there is room for their answers.
    pub fn pursue(&mut self, session: &Session, sink: &Sink, has_room: bool, is_idle: bool) {
        for (key, _, question) in self.open.extract_if(.., |(.., question)| question.is_over()) {
            self.keys.remove(&key);
            if !question.is_answered() {
                sink((Seen::Unanswered { key, error: None }, None));
            }
        }
        // Until the queue has been read, the answer may be in it.
        if is_idle {
            let due: Vec<_> = self.deferred.extract_if(.., |_, since| since.elapsed() >= DEFERRED_FOR).collect();
            due.iter().for_each(|(id, _)| self.add(id.key(Class::Rpc, INTROSPECT)));
        }
        let awaited =
            self.open.iter().filter(|(_, at, question)| !question.is_answered() && at.elapsed() < AWAITED_FOR);
        let room = if has_room { AWAITED_MAX.saturating_sub(awaited.count()) } else { 0 };
        for key in self.queued.drain(..room.min(self.queued.len())) {
            match session.ask(&key, Via::Reply, sink) {
                Ok(question) => self.open.push((key, Instant::now(), question)),
                Err(_) => self.dropped += u64::from(self.keys.remove(&key)),
            }
        }
        if self.dropped > 0 {
            sink((Seen::Dropped(std::mem::take(&mut self.dropped)), None));
        }
    }

    /// Adds the questions that a sample raises.
    pub fn follow_up(&mut self, sample: &Sample, is_survey: bool) {
        let Ok(parts) = keys::split(&sample.key) else { return };
        let id = parts.id();
        // One that comes back may be of another release.
        if sample.via == Via::Token && sample.delete {
            self.producers.remove(&id);
            self.deferred.remove(&id);
            return;
        }
        if self.producers.len() >= served::room_for(&id) && !self.producers.contains_key(&id) {
            return;
        }
        let now = Instant::now();
        let procedures = [INTROSPECT].into_iter().chain(self.interest.needs_schemas.then_some(DESCRIBE));
        let new = || Owed { procedures: procedures.collect(), ask_at: now, pause: RETRY_MIN };
        let owed = self.producers.entry(id.clone()).or_insert_with(new);
        let mut questions = Vec::new();
        let answered = owed.procedures.iter().position(|it| parts.class == Class::Rpc && *it == parts.subject);
        if answered.map(|at| owed.procedures.remove(at)) == Some(INTROSPECT)
            && !self.interest.called.0.is_empty()
            && let Ok(registry) = Registry::parse(&sample.bytes)
        {
            let calls = registry.calls(&id, &self.interest.called).into_iter();
            let is_new = |key: &String| !SELF_DESCRIBING.iter().any(|it| *key == id.key(Class::Rpc, it));
            questions.extend(calls.filter_map(|(key, is_read_only)| is_read_only.then_some(key)).filter(is_new));
        }
        if !owed.procedures.contains(&INTROSPECT) {
            self.deferred.remove(&id);
        } else if is_survey && now >= owed.ask_at {
            self.deferred.entry(id.clone()).or_insert(now);
        }
        if now >= owed.ask_at {
            owed.ask_at = now + owed.pause;
            owed.pause = RETRY_MAX.min(2 * owed.pause);
            let due = owed.procedures.iter().filter(|it| !(is_survey && **it == INTROSPECT));
            questions.extend(due.map(|procedure| id.key(Class::Rpc, procedure)));
        }
        questions.into_iter().for_each(|key| self.add(key));
    }
}
