//! The cluster: a few positions, each with at most one broker process, and all that the faults and the judges share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sakia_broker::Broker;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::conditions::{Ambush, Network, Spell};
use crate::judge::{Groups, Ledger, Schemas, Shares, Witness};
use crate::plan::Plan;
use crate::process::{Clocks, Process};
use crate::run::Run;

/// The one topic that every run has.
pub(crate) const KEPT: &str = "kept";
const WATCH_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) struct World {
    pub run: Arc<Run>,
    pub plan: Plan,
    /// Runs what belongs to no broker: clients, faults, and requests on their way.
    pub outside: Process,
    pub witness: Mutex<Witness>,
    pub ledger: Mutex<Ledger>,
    pub groups: Mutex<Groups>,
    pub shares: Mutex<Shares>,
    pub schemas: Mutex<Schemas>,
    /// The leader that Metadata named, by topic id, partition and leader epoch.
    pub leaders: Mutex<BTreeMap<(Uuid, i32, i32), i32>>,
    pub network: Mutex<Network>,
    /// The newest counts.
    pub weather: Mutex<Vec<Spell>>,
    pub ambush: Mutex<Option<Ambush>>,
    pub clocks: Mutex<Clocks>,
    /// Cancelled when all faults are to end.
    pub healed: CancellationToken,
    /// The cluster that this one imports.
    pub source: Option<Arc<World>>,
    /// The clusters whose moment this one began with, nearest first. It need not share anything with them.
    pub ancestors: Vec<Arc<World>>,
    /// Cancelled when their stores are gone, as far as this cluster can tell.
    pub orphaned: CancellationToken,
    pub positions: Mutex<Vec<Option<Arc<Instance>>>>,
}

/// One run of one broker.
pub(crate) struct Instance {
    pub position: usize,
    pub nonce: u64,
    pub host: String,
    /// The newest format that it reads.
    pub format_max: u32,
    pub process: Process,
    pub broker: Mutex<Option<Arc<Broker>>>,
    pub serves_clients: CancellationToken,
}

impl Instance {
    /// The broker, from when it answers peers.
    pub fn broker(&self) -> Option<Arc<Broker>> {
        self.broker.lock().clone()
    }

    /// The broker, from when it answers clients.
    pub fn serving(&self) -> Option<Arc<Broker>> {
        self.broker().filter(|_| self.serves_clients.is_cancelled())
    }
}

impl World {
    pub fn new(run: &Arc<Run>, plan: Plan, source: Option<Arc<World>>) -> Arc<World> {
        Arc::new(World { source, ..World::of(run, plan) })
    }

    /// Its store is empty until [`Witness::found`].
    pub fn descendant(self: &Arc<Self>) -> Arc<World> {
        let ancestors = [self].into_iter().chain(&self.ancestors).cloned().collect();
        Arc::new(World { ancestors, ..World::of(&self.run, self.plan.of_descendant(self.run.dice.roll())) })
    }

    fn of(run: &Arc<Run>, plan: Plan) -> World {
        let store_tells_time = run.dice.percent(50);
        World {
            run: Arc::clone(run),
            outside: Process::new(run, "outside"),
            witness: Mutex::new(Witness::new(run)),
            ledger: Mutex::new(Ledger::new(run)),
            groups: Mutex::new(Groups::new(run)),
            shares: Mutex::new(Shares::new(run, plan.queue.delivery_limit)),
            schemas: Mutex::new(Schemas::new(run)),
            leaders: Mutex::default(),
            network: Mutex::default(),
            weather: Mutex::default(),
            ambush: Mutex::default(),
            clocks: Mutex::new(Clocks {
                store_tells_time,
                unreliable: run.dice.within(0..plan.brokers as u64 + u64::from(store_tells_time)) as usize,
                wrong: Default::default(),
            }),
            healed: CancellationToken::new(),
            positions: Mutex::new(vec![None; plan.brokers]),
            plan,
            source: None,
            ancestors: Vec::new(),
            orphaned: CancellationToken::new(),
        }
    }

    /// How its forks name its store.
    pub fn address(&self) -> String {
        format!("generation-{}", self.ancestors.len())
    }

    /// An entry of the history, or one that has just left it. Half of the time it is close to the floor.
    pub fn any_late_slot(&self) -> u64 {
        let witness = self.witness.lock();
        let (floor, last) = (witness.floor().0, witness.state().slot().0);
        let end = if self.run.dice.percent(50) { last.min(floor + 3) } else { last };
        self.run.dice.within(floor.saturating_sub(2).max(1)..end + 1)
    }

    pub fn zone_of(&self, position: usize) -> usize {
        position % self.plan.zones
    }

    /// The position of a broker's host, whether or not that broker still runs.
    pub fn position_at(host: &str) -> Option<usize> {
        host.split('.').nth(2)?.parse().ok()
    }

    /// The processes that live, paused or not.
    pub fn instances(&self) -> Vec<Arc<Instance>> {
        self.positions.lock().iter().flatten().filter(|instance| !instance.process.has_ended()).cloned().collect()
    }

    pub fn instance(&self, position: usize) -> Option<Arc<Instance>> {
        self.positions.lock()[position].clone().filter(|instance| !instance.process.has_ended())
    }

    /// The process that the journal names as the sequencer, if it lives.
    pub fn sequencer(&self) -> Option<Arc<Instance>> {
        let nonce = self.witness.lock().state().sequencer()?.nonce;
        self.instances().into_iter().find(|instance| instance.nonce == nonce)
    }

    /// The store that a fault is to strike: with two in use, mostly just one of them.
    pub fn pick_store(&self) -> Option<usize> {
        let wal = self.witness.lock().wal_store();
        let store = (wal > 0).then(|| self.run.dice.pick(&[None, Some(0), Some(wal)])).flatten();
        store.inspect(|store| {
            self.run.count(if *store == 0 { "faults of the main store" } else { "faults of the WAL store" })
        })
    }

    /// Calls `undo` after a while, or when everything heals.
    pub fn later(self: &Arc<Self>, length: Duration, undo: impl FnOnce(&World) + Send + 'static) {
        let world = Arc::clone(self);
        self.outside.start(async move {
            let _ = timeout(length, world.healed.cancelled()).await;
            undo(&world);
        });
    }

    pub fn pause(self: &Arc<Self>, process: &Process, length: Duration) {
        let process = process.clone();
        process.pause();
        self.later(length, move |_| process.resume());
    }

    /// Sets the unreliable clock. It stays so for the later processes of that host.
    pub fn set_wrong_clock(&self, error_ms: i64) {
        let position = self.clocks.lock().unreliable;
        let instance = self.positions.lock().get(position).cloned();
        let host = match instance {
            Some(Some(instance)) => {
                instance.process.set_clock_error(error_ms);
                instance.host.clone()
            }
            Some(None) => return,
            None => String::new(),
        };
        self.run.trace("faults", format_args!("the clock of {host:?} is off by {error_ms} ms"));
        self.run.count("wrong clocks");
        self.clocks.lock().wrong = (host, error_ms);
    }

    pub fn clock_error_ms(&self, host: &str) -> i64 {
        let (wrong, error_ms) = &self.clocks.lock().wrong;
        if wrong == host { *error_ms } else { 0 }
    }

    /// Ends every fault.
    pub fn heal(&self) {
        self.run.trace("faults", format_args!("everything heals"));
        self.healed.cancel();
        *self.ambush.lock() = None;
        self.clocks.lock().wrong = Default::default();
        for instance in self.instances() {
            instance.process.set_clock_error(0);
        }
    }

    /// Brokers hold the world and the world holds them.
    pub fn dissolve(&self) {
        self.positions.lock().clear();
        *self.witness.lock() = Witness::new(&self.run);
    }
}

/// Waits for format 2 and the first topic, unless everything heals first.
pub(crate) async fn can_begin(world: &World) -> bool {
    let is_ready = || {
        let state = world.witness.lock().state();
        state.format() > 1 && state.topic_named(KEPT).is_some()
    };
    world.healed.run_until_cancelled(until(is_ready)).await.is_some()
}

pub(crate) async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        sleep(WATCH_INTERVAL).await;
    }
}
