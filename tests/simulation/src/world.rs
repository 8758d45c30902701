//! The cluster: a few seats, each with a supervisor that starts a new broker process when the last one ends.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use sakia_broker::{Broker, BrokerConfig};
use sakia_state::FORMAT_VERSION;
use sakia_state::proto::{self, Endpoint, Member};
use sakia_wal::bucket::{Bucket, BucketError};
use sakia_wal::{Host, NodeError};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::judge::{Groups, Ledger, Witness};
use crate::plan::Plan;
use crate::run::{Check, Run};
use crate::surroundings::{Ambush, FaultyLink, FaultyStore, Network, Process, Weather};

pub(crate) struct World {
    pub run: Arc<Run>,
    pub plan: Plan,
    /// Runs what belongs to no broker: clients, faults, and requests on their way.
    pub outside: Process,
    pub witness: Mutex<Witness>,
    pub ledger: Mutex<Ledger>,
    pub groups: Mutex<Groups>,
    /// The leader that Metadata named, by topic id, partition and leader epoch.
    pub leaders: Mutex<BTreeMap<(Uuid, i32, i32), i32>>,
    pub network: Mutex<Network>,
    /// By seat. The newest counts.
    pub weather: Mutex<Vec<(usize, Weather)>>,
    pub ambush: Mutex<Option<Ambush>>,
    /// Cancelled when all faults are to end.
    pub healed: CancellationToken,
    seats: Mutex<Vec<Option<Arc<Instance>>>>,
}

/// One run of one broker.
pub(crate) struct Instance {
    pub seat: usize,
    pub nonce: u64,
    pub host: String,
    pub process: Process,
    broker: Mutex<Option<Arc<Broker>>>,
    serves_clients: CancellationToken,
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
    pub fn new(run: &Arc<Run>, plan: Plan) -> Arc<World> {
        Arc::new(World {
            run: Arc::clone(run),
            outside: Process::new(run, "outside"),
            witness: Mutex::new(Witness::new(run)),
            ledger: Mutex::new(Ledger::new(run)),
            groups: Mutex::new(Groups::new(run)),
            leaders: Mutex::default(),
            network: Mutex::default(),
            weather: Mutex::default(),
            ambush: Mutex::default(),
            healed: CancellationToken::new(),
            seats: Mutex::new(vec![None; plan.brokers]),
            plan,
        })
    }

    pub fn zone_of(&self, seat: usize) -> usize {
        seat % self.plan.zones
    }

    /// The seat of a broker's host, whether or not that broker still runs.
    pub fn seat_at(host: &str) -> Option<usize> {
        host.split('.').nth(2)?.parse().ok()
    }

    /// The processes that live, paused or not.
    pub fn instances(&self) -> Vec<Arc<Instance>> {
        self.seats.lock().iter().flatten().filter(|instance| !instance.process.has_ended()).cloned().collect()
    }

    pub fn instance(&self, seat: usize) -> Option<Arc<Instance>> {
        self.seats.lock()[seat].clone().filter(|instance| !instance.process.has_ended())
    }

    /// The process that the journal names as the sequencer, if it lives.
    pub fn sequencer(&self) -> Option<Arc<Instance>> {
        let nonce = self.witness.lock().state().sequencer()?.nonce;
        self.instances().into_iter().find(|instance| instance.nonce == nonce)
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

    /// Ends every fault. The journal's time cannot go back, so the clocks agree on the furthest that any has reached.
    pub fn heal(&self) {
        self.run.trace("faults", format_args!("everything heals"));
        self.healed.cancel();
        *self.ambush.lock() = None;
        for instance in self.instances() {
            instance.process.set_clock_error(self.run.clock_lead_ms());
        }
    }

    /// Brokers hold the world and the world holds them.
    pub fn dissolve(&self) {
        self.seats.lock().clear();
        *self.witness.lock() = Witness::new(&self.run);
    }

    pub async fn supervise(self: Arc<Self>, seat: usize) {
        let (run, mut machine) = (&self.run, 0);
        for life in 0.. {
            machine += u32::from(run.dice.percent(30));
            let instance = Arc::new(Instance {
                seat,
                nonce: run.dice.roll(),
                host: format!("10.0.{seat}.{machine}"),
                process: Process::new(run, &format!("broker{seat}.{life}")),
                broker: Mutex::default(),
                serves_clients: CancellationToken::new(),
            });
            run.trace(&instance.process.name, format_args!("starts as {:016x} on {}", instance.nonce, instance.host));
            if self.healed.is_cancelled() {
                instance.process.set_clock_error(self.run.clock_lead_ms());
            }
            self.seats.lock()[seat] = Some(Arc::clone(&instance));
            let (world, own) = (Arc::clone(&self), Arc::clone(&instance));
            instance.process.start(async move {
                match world.serve(&own).await {
                    Ok(()) | Err(NodeError::Bucket(BucketError::Store(_))) => {}
                    Err(error) => world.run.fail(Check::Broke, format_args!("{} stopped: {error}", own.process.name)),
                }
                own.process.kill();
            });
            instance.process.ended().await;
            let down_ms = if run.dice.percent(50) { 10..500 } else { 500..9000 };
            let _ = timeout(run.dice.millis(down_ms), self.healed.cancelled()).await;
            run.wait(50..200).await;
        }
    }

    /// What `sakia serve` does.
    async fn serve(self: &Arc<Self>, instance: &Instance) -> Result<(), NodeError> {
        let Instance { seat, nonce, ref host, ref process, .. } = *instance;
        let member = Member {
            process: Some(proto::Process { nonce, peer_address: format!("{host}:9093"), host: host.clone() }),
            zone: format!("zone-{}", self.zone_of(seat)),
            endpoints: vec![Endpoint { listener: "PLAINTEXT".into(), host: host.clone(), port: 9092 }],
            reader_version: FORMAT_VERSION,
            software_version: "simulated".into(),
            ..Member::default()
        };
        let config = BrokerConfig {
            member,
            public_key: Bytes::copy_from_slice(&nonce.to_be_bytes()),
            put_budget: self.plan.put_budget,
            memory_bytes: self.plan.memory_bytes,
            tier_interval: self.plan.tier_interval,
            history: Some(self.plan.history),
            default_partitions: 1,
            auto_create_topics: false,
            limits: Default::default(),
            security: Default::default(),
        };
        let host: Arc<dyn Host> = Arc::new(process.clone());
        let bucket = Bucket::open_or_create(Arc::new(FaultyStore::new(self, process, seat)), &host).await?;
        let link = Arc::new(FaultyLink { world: Arc::clone(self), seat, nonce });
        let broker = Broker::start(config, host, Arc::new(bucket), link).await?;
        *instance.broker.lock() = Some(Arc::clone(&broker));
        broker.joined().await?;
        instance.serves_clients.cancel();
        Err(broker.node().failed().await)
    }
}
