//! Whether a batch may go into a topic that checks its records' schemas.
//!
//! | module | holds |
//! |---|---|
//! | `batch` | going through a batch's records |
//! | `verdict` | what the check of a batch found, and its counters and log lines |
//! | `judge` | the check of one key or value |
//! | `source` | schemas from the cluster's state, or from `outside`, another registry |
//! | `cache` | what is kept of them |

mod batch;
mod cache;
mod judge;
mod outside;
mod source;
mod verdict;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sakia_kernels::schema::SchemaAdmission;
use sakia_records::{Heads, ValidBatch};
use sakia_state::limits::Holder;
use sakia_state::proto::Actor;
use sakia_state::settings::ValidationMode;
use sakia_state::{State, Topic};
use sakia_wal::Node;
use tokio::time::{Instant, sleep};

use self::batch::{Decoders, heads_pass, judge_records};
use self::judge::Judge;
use self::outside::Freshness;
use self::source::Source;
use self::verdict::Tallies;
pub use self::verdict::Verdict;
use crate::client::Client;

/// After this long, a request waits for no more schemas. Those that it has got are there for its retry.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
/// For so long after a failure the other registry is not asked, so that retries do not wait for it each time.
const OUTAGE_PAUSE: Duration = Duration::from_secs(1);
/// A warning may rest on a "no" or an outage that is this old, so that bad records do not slow their producer.
const WARNING_AGE_MAX: Duration = Duration::from_secs(10);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// A batch for a topic that checks schemas.
#[derive(Clone, Copy)]
pub struct Produced<'a> {
    pub state: &'a State,
    pub topic: &'a Topic,
    pub batch: &'a ValidBatch,
    pub heads: &'a Heads,
    pub holder: Holder,
    /// When its request came.
    pub received: Instant,
}

pub struct Validator {
    node: Arc<Node>,
    source: Source,
    decoders: Decoders,
    tallies: Tallies,
    /// When a barrier was last passed for the sake of a warning.
    warned_afresh: Mutex<Option<Instant>>,
}

impl Validator {
    /// With no registry `outside`, schemas are the cluster's own.
    pub fn new(node: &Arc<Node>, outside: Option<Arc<Client>>, cache_bytes: usize) -> Validator {
        Validator {
            node: Arc::clone(node),
            source: Source::new(node, outside, cache_bytes),
            decoders: Decoders::new(node.host()),
            tallies: Tallies::default(),
            warned_afresh: Mutex::default(),
        }
    }

    /// A refusal by the cluster's own schemas may be stale, so the caller must pass a barrier before it sends one (R6).
    pub async fn check(&self, produced: Produced<'_>) -> Verdict {
        let verdict = self.check_once(produced).await;
        let is_doubtful =
            verdict.admission() == SchemaAdmission::Warn && verdict.may_be_stale() && !self.source.is_outside();
        if !is_doubtful || self.warned_afresh.lock().is_some_and(|at| at.elapsed() < WARNING_AGE_MAX) {
            return verdict;
        }
        *self.warned_afresh.lock() = Some(Instant::now());
        match self.node.barrier().await {
            Ok(fresh) if fresh.slot() != produced.state.slot() => {
                self.check_once(Produced { state: &fresh, ..produced }).await
            }
            _ => verdict,
        }
    }

    async fn check_once(&self, Produced { state, topic, batch, heads, holder, received }: Produced<'_>) -> Verdict {
        let mode = topic.settings.validation_mode;
        let ago = |age| received.checked_sub(age).unwrap_or(received);
        let freshness = match mode {
            ValidationMode::Warn => Freshness { no_since: ago(WARNING_AGE_MAX), outage_since: ago(WARNING_AGE_MAX) },
            _ => Freshness { no_since: received, outage_since: ago(OUTAGE_PAUSE) },
        };
        let mut judge = Judge::new(&self.source, state, topic, freshness, received + LOOKUP_TIMEOUT);
        let mut verdict = Verdict::new(topic, batch.header.record_count);
        if mode == ValidationMode::Id && heads_pass(&mut judge, heads).await {
            verdict.pass(batch.header.record_count);
        } else {
            judge_records(&mut judge, &self.decoders, holder, batch, &mut verdict).await;
        }
        verdict
    }

    /// Counts and logs the verdict that a batch's producer is given.
    pub fn report(&self, verdict: &Verdict, producer: Actor) {
        self.tallies.add(verdict, producer);
    }

    /// Sets the counters that are labelled by topic.
    pub fn record_named_metrics(&self) {
        self.tallies.record();
    }

    /// Forgets the counters of deleted topics, for ever.
    pub async fn sweep(&self) {
        loop {
            sleep(SWEEP_INTERVAL).await;
            self.tallies.forget_deleted(&self.node.state());
        }
    }
}
