//! The model and the judges, on observations made by hand. `tests/e2e` has them on real brokers.

mod cost;
mod explore;
mod generate;
mod judging;
mod keys;
mod names;
mod queues;
mod tape;
mod trust;

use serde::Serialize;

use crate::bus::{Observation, Sample, Seen, Via};
use crate::judge::{Limits, doctor};
use crate::model::Model;
use crate::report::documents::{Health, Inventory, Journal, Member, Role};
use crate::report::{Diagnosis, Verdict};

const ORIGIN: &str = "h-0123456789ab";

fn key(class: &str, node_id: i32, subject: &str) -> String {
    format!("v1/{ORIGIN}/{class}/sakia-{node_id}/{subject}")
}

fn put(key: String, document: &impl Serialize) -> Seen {
    Seen::Sample(Sample { key, bytes: serde_json::to_vec(document).unwrap(), ..Sample::default() })
}

fn token(node_id: i32, is_up: bool) -> Seen {
    Seen::Sample(Sample { key: key("state", node_id, "alive"), via: Via::Token, delete: !is_up, ..Sample::default() })
}

/// One of two sound brokers, of which the first is the sequencer.
fn health(node_id: i32) -> Health {
    Health {
        host_id: ORIGIN.into(),
        node_id,
        role: if node_id == 1 { Role::Sequencer } else { Role::Follower },
        journal: Journal { sequencer: Some(1), ..Journal::default() },
        members: [1, 2].map(|node_id| Member { node_id, ..Member::default() }).into(),
        ..Health::default()
    }
}

fn says(health: &Health) -> Seen {
    put(key("state", health.node_id, "health"), health)
}

fn inventory(inventory: &Inventory) -> Seen {
    put(key("state", 1, "inventory"), inventory)
}

/// Observations in order, with a clock.
#[derive(Clone, Default)]
struct Script {
    observations: Vec<Observation>,
    t_us: u64,
}

impl Script {
    /// A survey that these brokers answer.
    fn heard(brokers: &[i32]) -> Script {
        let tokens = brokers.iter().map(|node_id| token(*node_id, true));
        Script::default().then([Seen::Connected]).then(tokens).round(brokers).then([Seen::Surveyed])
    }

    fn then(mut self, seen: impl IntoIterator<Item = Seen>) -> Script {
        self.observations.extend(seen.into_iter().map(|seen| Observation { t_us: self.t_us, seen }));
        self
    }

    fn round(self, brokers: &[i32]) -> Script {
        let catalog = brokers.contains(&1).then(|| inventory(&Inventory::default()));
        self.then(brokers.iter().map(|node_id| says(&health(*node_id))).chain(catalog))
    }

    /// These brokers go on publishing for so many seconds.
    fn lasting(self, seconds: u64, brokers: &[i32]) -> Script {
        let second =
            |script: Script, _| Script { t_us: script.t_us + 1_000_000, ..script }.round(brokers).then([Seen::Tick]);
        (0..seconds).fold(self, second)
    }

    fn follow(&self, mut step: impl FnMut(&Model)) -> Model {
        let mut model = Model::for_following("");
        for observation in &self.observations {
            while model.step_towards(observation) {
                step(&model);
            }
            model.observe(observation);
        }
        model
    }

    fn model(&self) -> Model {
        self.follow(|_| ())
    }

    fn doctor(&self) -> Diagnosis {
        doctor(&self.model(), &Limits::default())
    }
}

fn verdict(diagnosis: &Diagnosis, id: &str) -> &'static str {
    match diagnosis.checks.iter().find(|check| check.id == id).unwrap().verdict {
        Verdict::Yes => "yes",
        Verdict::No => "no",
        Verdict::NotAsked { .. } => "not asked",
        Verdict::Unobservable { .. } => "unobservable",
    }
}
