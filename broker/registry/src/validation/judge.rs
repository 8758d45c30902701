//! Whether one key or value may go into a topic. What is learnt of a schema serves the rest of the batch.

use std::collections::BTreeMap;
use std::sync::Arc;

use sakia_schema::{Frame, Kind, Schema, SchemaName, Side};
use sakia_state::settings::{SubjectStrategy, ValidationMode};
use sakia_state::{State, Topic};
use tokio::time::{Instant, timeout_at};

use super::outside::{Freshness, Outage};
use super::source::Source;

/// So many answers about schemas are remembered for a batch, and schemas of about this weight.
const REMEMBERED_MAX: usize = 1024;
const REMEMBERED_BYTES_MAX: usize = 8 << 20;
/// A batch of bytes that only look like frames asks another registry about no more ids than this.
const OUTSIDE_MISSES_MAX: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reason {
    NoFrame,
    UnknownId,
    OtherSubject,
    BadBody,
    /// It could not be judged.
    Unchecked,
}

#[derive(Debug, Clone)]
pub(super) struct Fault {
    pub reason: Reason,
    /// It names no subject but the topic's own, as the producer may have no right to know of another.
    pub text: String,
}

/// A key or a value whose frame has passed.
pub(super) struct Body {
    name: SchemaName,
    schema: Arc<Schema>,
    payload: Vec<u8>,
}

impl Body {
    pub fn bytes(&self) -> usize {
        self.payload.len()
    }

    /// It can take a second, so it must not run on a thread that serves connections.
    pub fn decode(&self) -> Result<(), Fault> {
        let bad = |reason| Reason::BadBody.because(format_args!("is not a record of {}: {reason}", self.name));
        self.schema.validate(&self.payload).map_err(bad)
    }
}

pub(super) struct Judge<'a> {
    source: &'a Source,
    state: &'a State,
    topic: &'a Topic,
    freshness: Freshness,
    deadline: Instant,
    /// By the record's name too, under the strategies that use it.
    placed: BTreeMap<(Side, SchemaName, String), Result<(), Fault>>,
    parsed: BTreeMap<SchemaName, Result<Arc<Schema>, Fault>>,
    weight: usize,
    misses: usize,
}

impl Reason {
    pub fn label(self) -> &'static str {
        match self {
            Reason::NoFrame => "no-frame",
            Reason::UnknownId => "unknown-id",
            Reason::OtherSubject => "other-subject",
            Reason::BadBody => "bad-body",
            Reason::Unchecked => "unchecked",
        }
    }

    pub fn because(self, text: impl ToString) -> Fault {
        Fault { reason: self, text: text.to_string() }
    }
}

impl<'a> Judge<'a> {
    pub fn new(
        source: &'a Source,
        state: &'a State,
        topic: &'a Topic,
        freshness: Freshness,
        deadline: Instant,
    ) -> Self {
        Judge {
            source,
            state,
            topic,
            freshness,
            deadline,
            placed: BTreeMap::new(),
            parsed: BTreeMap::new(),
            weight: 0,
            misses: 0,
        }
    }

    /// A key's and a value's schema are always remembered, whatever they weigh.
    pub fn is_full(&self) -> bool {
        self.placed.len() + self.parsed.len() > REMEMBERED_MAX
            || (self.weight > REMEMBERED_BYTES_MAX && self.parsed.len() > 2)
    }

    pub fn make_room(&mut self) {
        if self.is_full() {
            self.placed.clear();
            self.parsed.clear();
            self.weight = 0;
        }
    }

    pub fn strategy(&self, side: Side) -> Option<SubjectStrategy> {
        if side == Side::Key { self.topic.settings.key_subject } else { self.topic.settings.value_subject }
    }

    /// Without `is_whole`, the frame's payload is not there, and what cannot be told without it fails.
    /// A body that is returned must still be decoded.
    pub async fn judge(&mut self, side: Side, frame: Frame<'_>, is_whole: bool) -> Result<Option<Body>, Fault> {
        let Some(strategy) = self.strategy(side) else { return Ok(None) };
        let (name, payload) = match frame {
            Frame::Empty => return Ok(None),
            Frame::Missing => return Err(Reason::NoFrame.because("does not begin with a zero byte and a schema's id")),
            Frame::Of(name, payload) => (name, payload),
        };
        let mut record = String::new();
        if strategy != SubjectStrategy::Topic {
            let schema = self.schema(name).await?;
            if schema.kind() == Kind::Protobuf && !is_whole {
                return Err(Reason::Unchecked.because("names its message in its payload"));
            }
            let nameless =
                |reason| Reason::OtherSubject.because(format_args!("has {name}, which names no subject: {reason}"));
            record = schema.record_name(&payload).map_err(nameless)?;
        }
        self.place((side, name, record), strategy).await?;
        if self.topic.settings.validation_mode == ValidationMode::Id {
            return Ok(None);
        }
        Ok(Some(Body { name, schema: self.schema(name).await?, payload: payload.into_owned() }))
    }

    async fn place(&mut self, key: (Side, SchemaName, String), strategy: SubjectStrategy) -> Result<(), Fault> {
        if let Some(placed) = self.placed.get(&key) {
            return placed.clone();
        }
        let (side, name, record) = &key;
        let topic = &self.topic.name;
        let subject = match strategy {
            SubjectStrategy::Topic => format!("{topic}-{}", side.name()),
            SubjectStrategy::Record => record.clone(),
            SubjectStrategy::TopicRecord => format!("{topic}-{record}"),
        };
        let placed = self.ask(*name, self.source.is_under(self.state, *name, &subject, self.freshness)).await;
        let placed = placed.and_then(|is_under| {
            if is_under {
                return Ok(());
            }
            self.misses += 1;
            let shown = match strategy {
                SubjectStrategy::Topic => format!("subject {subject}"),
                SubjectStrategy::Record => "the subject that has its record's name".into(),
                SubjectStrategy::TopicRecord => format!("the subject that is {topic}- and its record's name"),
            };
            Err(Reason::OtherSubject.because(format_args!("has {name}, which is not registered under {shown}")))
        });
        self.placed.entry(key).or_insert(placed).clone()
    }

    async fn schema(&mut self, name: SchemaName) -> Result<Arc<Schema>, Fault> {
        if let Some(parsed) = self.parsed.get(&name) {
            return parsed.clone();
        }
        let parsed = self.ask(name, self.source.parsed(self.state, name, self.freshness)).await;
        let unparsed = |reason| Reason::BadBody.because(format_args!("has {name}, which Sakia cannot parse: {reason}"));
        self.weight += parsed.iter().flatten().map(|schema| schema.weight()).sum::<usize>();
        self.parsed.entry(name).or_insert(parsed.and_then(|parsed| parsed.map_err(unparsed))).clone()
    }

    async fn ask<T>(
        &mut self,
        name: SchemaName,
        question: impl Future<Output = Result<Option<T>, Outage>>,
    ) -> Result<T, Fault> {
        let unchecked =
            |why: &str| Reason::Unchecked.because(format_args!("has {name}, which could not be looked up: {why}"));
        if self.source.is_outside() && self.misses >= OUTSIDE_MISSES_MAX {
            return Err(unchecked("the batch has too many bad ids"));
        }
        match timeout_at(self.deadline, question).await {
            Ok(Ok(Some(answer))) => Ok(answer),
            Ok(Ok(None)) => {
                self.misses += 1;
                let which = if self.source.is_outside() { " at the broker's --registry-url" } else { "" };
                Err(Reason::UnknownId.because(format_args!("has {name}, which the registry{which} does not know")))
            }
            Ok(Err(Outage(why))) => Err(unchecked(&why)),
            Err(_) => Err(unchecked("it took too long")),
        }
    }
}
