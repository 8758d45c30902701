//! What the check of a batch found, and its counters and log lines.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sakia_kernels::schema::{SchemaAdmission, SchemaBatchFacts, schema_batch_admission};
use sakia_schema::Side;
use sakia_state::proto::Actor;
use sakia_state::settings::ValidationMode;
use sakia_state::{State, Topic};
use tokio::time::Instant;

use super::judge::{Fault, Reason};

const NAMED_RECORDS_MAX: usize = 100;
/// In this time each of a topic's producers is logged once, up to this many.
const LOG_INTERVAL: Duration = Duration::from_secs(60);
const LOGGED_MAX: usize = 32;

pub struct Verdict {
    /// Of the processor, on other threads than the caller's.
    pub decoding_time: Duration,
    records: Vec<(i32, String)>,
    topic: Arc<str>,
    facts: SchemaBatchFacts,
    counts: BTreeMap<Reason, u32>,
    /// The first bad record, or else the one at which the check ended early.
    first: Option<(i32, String)>,
}

impl Verdict {
    pub(super) fn new(topic: &Topic, records: i32) -> Verdict {
        let only_warns = topic.settings.validation_mode == ValidationMode::Warn;
        let facts = SchemaBatchFacts { records: records as u32, passed: 0, failed: 0, only_warns };
        Verdict {
            decoding_time: Duration::ZERO,
            records: Vec::new(),
            topic: Arc::clone(&topic.name),
            facts,
            counts: BTreeMap::new(),
            first: None,
        }
    }

    pub(super) fn pass(&mut self, records: i32) {
        self.facts.passed += records as u32;
    }

    /// Adds the batch's next record. After one that could not be judged, no more may be added.
    pub(super) fn add(&mut self, result: Result<(), (Side, Fault)>) {
        let Err((side, Fault { reason, text })) = result else { return self.pass(1) };
        let index = (self.facts.passed + self.facts.failed) as i32;
        let named = || (index, format!("its {} {text}", side.name()));
        self.first.get_or_insert_with(named);
        if reason == Reason::Unchecked {
            self.counts.insert(reason, self.facts.records - self.facts.passed - self.facts.failed);
            return;
        }
        self.facts.failed += 1;
        *self.counts.entry(reason).or_default() += 1;
        if self.records.len() < NAMED_RECORDS_MAX {
            self.records.push(named());
        }
    }

    /// A later state might have the schema that some record lacks.
    pub(super) fn may_be_stale(&self) -> bool {
        self.counts.contains_key(&Reason::UnknownId) || self.counts.contains_key(&Reason::OtherSubject)
    }

    pub fn admission(&self) -> SchemaAdmission {
        schema_batch_admission(self.facts)
    }

    /// The first bad records, by their index in the batch, each with why.
    pub fn take_records(&mut self) -> Vec<(i32, String)> {
        std::mem::take(&mut self.records)
    }

    pub fn summary(&self) -> String {
        let Some((index, why)) = &self.first else { return "a record cannot be read".into() };
        match self.facts.failed {
            0 => format!("record {index} of the batch cannot be validated now: {why}"),
            1 => format!("record {index} of the batch fails schema validation: {why}"),
            failed => format!("record {index} of the batch and {} more fail schema validation: {why}", failed - 1),
        }
    }
}

/// By topic.
#[derive(Default)]
pub(super) struct Tallies(Mutex<BTreeMap<Arc<str>, Tally>>);

#[derive(Default)]
struct Tally {
    records: BTreeMap<(Reason, &'static str), u64>,
    logged: Vec<(Actor, Instant)>,
}

impl Tallies {
    pub fn add(&self, verdict: &Verdict, producer: Actor) {
        let action = match verdict.admission() {
            SchemaAdmission::Store => return,
            SchemaAdmission::Warn => "warned",
            SchemaAdmission::Refuse => "refused",
            SchemaAdmission::Retry => "retried",
        };
        let mut tallies = self.0.lock();
        let tally = tallies.entry(Arc::clone(&verdict.topic)).or_default();
        for (reason, count) in &verdict.counts {
            *tally.records.entry((*reason, action)).or_default() += u64::from(*count);
        }
        let producer = Actor { client_id: format!("{:.256}", producer.client_id), ..producer };
        tally.logged.retain(|(_, at)| at.elapsed() < LOG_INTERVAL);
        if tally.logged.len() < LOGGED_MAX && tally.logged.iter().all(|(logged, _)| *logged != producer) {
            tally.logged.push((producer.clone(), Instant::now()));
            let Actor { principal, host: client, client_id, .. } = producer;
            let topic = &*verdict.topic;
            tracing::warn!(
                topic,
                action,
                principal,
                client,
                client_id,
                reason = verdict.summary(),
                "a batch did not pass schema validation"
            );
        }
    }

    pub fn forget_deleted(&self, state: &State) {
        self.0.lock().retain(|topic, _| state.topic_named(topic).is_some());
    }

    pub fn record(&self) {
        for (topic, tally) in self.0.lock().iter() {
            for ((reason, action), count) in &tally.records {
                let labels =
                    [("topic", topic.to_string()), ("reason", reason.label().into()), ("action", action.to_string())];
                metrics::counter!("sakia_schema_invalid_records_total", &labels).absolute(*count);
            }
        }
    }
}
