//! Starts a new broker process in a position whenever the last one ends, as an orchestrator would.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use sakia_auth::delegation::DelegationConfig;
use sakia_auth::{Mechanism, SecurityConfig};
use sakia_broker::{Broker, BrokerConfig};
use sakia_state::proto::{self, Endpoint, Member};
use sakia_state::{FORMAT_VERSION, Slot};
use sakia_wal::bucket::{Bucket, BucketError};
use sakia_wal::journal::Journal;
use sakia_wal::{Host, NodeError};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::audit;
use crate::import::source_config;
use crate::moves::move_wal;
use crate::process::Process;
use crate::run::Check;
use crate::surroundings::{FaultyLink, FaultyStore};
use crate::world::{Instance, World};

const HOUR: Duration = Duration::from_secs(3600);
/// It has no effect.
const FOUNDING_SETTING: &str = "log.preallocate";

impl World {
    pub async fn supervise(self: Arc<Self>, position: usize) {
        let run = &self.run;
        let role =
            if self.source.is_some() { "target" } else { ["broker", "child", "grandchild"][self.ancestors.len()] };
        let mut machine = 0;
        for life in 0.. {
            machine += u32::from(run.dice.percent(30));
            let instance = Arc::new(Instance {
                position,
                nonce: run.dice.roll(),
                host: format!("10.0.{position}.{machine}"),
                format_max: self.next_format_max(),
                process: Process::new(run, &format!("{role}{position}.{life}")),
                broker: Mutex::default(),
                serves_clients: CancellationToken::new(),
            });
            run.trace(&instance.process.name, format_args!("starts as {:016x} on {}", instance.nonce, instance.host));
            instance.process.set_clock_error(self.clock_error_ms(&instance.host));
            self.positions.lock()[position] = Some(Arc::clone(&instance));
            let world = Arc::clone(&self);
            let own = Arc::clone(&instance);
            instance.process.start(async move {
                match world.serve(&own).await {
                    Ok(()) | Err(NodeError::Bucket(BucketError::Store(_))) => {}
                    Err(NodeError::Bucket(BucketError::TooNew { version, .. })) if version > own.format_max => {
                        world.run.count("old brokers shut out");
                    }
                    Err(NodeError::Bucket(BucketError::WalMoved { .. })) => world.run.count("stops at a move"),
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

    /// Each restart may be an upgrade or a rollback. Once the format has risen, a rollback is a rare slip.
    fn next_format_max(&self) -> u32 {
        let has_risen = self.witness.lock().state().format() > 1;
        let percent = if has_risen { self.plan.held_percent / 5 } else { self.plan.held_percent };
        if !self.healed.is_cancelled() && self.run.dice.percent(percent) { 1 } else { FORMAT_VERSION }
    }

    pub fn config_of(&self, instance: &Instance) -> BrokerConfig {
        let Instance { position, nonce, ref host, .. } = *instance;
        let member = Member {
            process: Some(proto::Process { nonce, peer_address: format!("{host}:9093"), host: host.clone() }),
            zone: format!("zone-{}", self.zone_of(position)),
            endpoints: vec![Endpoint { listener: "PLAINTEXT".into(), host: host.clone(), port: 9092 }],
            reader_version: instance.format_max,
            software_version: "simulated".into(),
            ..Member::default()
        };
        BrokerConfig {
            import: self.source.as_ref().map(source_config),
            outside_registry: None,
            member,
            public_key: Bytes::copy_from_slice(&nonce.to_be_bytes()),
            put_budget: self.plan.put_budget,
            cross_zone_bytes: self.plan.cross_zone_bytes,
            memory_bytes: self.plan.memory_bytes * self.run.dice.pick(self.plan.memory_factors),
            tier_interval: self.plan.tier_interval,
            history: Some(self.plan.history),
            founding_settings: [(FOUNDING_SETTING.into(), "true".into())].into(),
            audit_signer: audit::signer(self),
            loggers: None,
            default_partitions: 1,
            auto_create_topics: false,
            limits: Default::default(),
            security: SecurityConfig {
                authorizes: self.plan.has_logins,
                superusers: vec!["ANONYMOUS".into()],
                mechanisms: vec![Mechanism::Scram(proto::ScramMechanism::Sha256)],
                delegation: DelegationConfig::new(&"secret".repeat(6), HOUR, HOUR)
                    .ok()
                    .filter(|_| self.plan.has_logins),
                ..SecurityConfig::default()
            },
        }
    }

    /// What `sakia serve` does.
    async fn serve(self: &Arc<Self>, instance: &Instance) -> Result<(), NodeError> {
        let Instance { position, nonce, ref process, .. } = *instance;
        let config = self.config_of(instance);
        let host: Arc<dyn Host> = Arc::new(process.clone());
        let store = FaultyStore::new(self, process, position);
        let bucket = Bucket::open_or_create(Arc::new(store.clone()), &host).await?;
        let bucket = Arc::new(bucket.held_to_format(instance.format_max));
        if bucket.find_wal(&store).await?.is_none() && instance.format_max > 1 && self.plan.wal_store.is_some() {
            move_wal(&Journal::new(Arc::clone(&bucket)), &store, process, self.plan.wal_store, |end| end == Slot(0))
                .await?;
        }
        let link = Arc::new(FaultyLink { world: Arc::clone(self), position, nonce });
        let broker = Broker::start(config, host, bucket, link).await?;
        *instance.broker.lock() = Some(Arc::clone(&broker));
        broker.joined().await?;
        // A broker that is held to format 1 founds a cluster with no settings.
        let is_set = self.ancestors.last().unwrap_or(self).plan.held_percent > 0
            || broker.node().state().cluster_overrides().contains_key(FOUNDING_SETTING);
        self.run.demand(is_set, Check::Lost, format_args!("a broker serves without the founding settings"));
        instance.serves_clients.cancel();
        Err(broker.node().failed().await)
    }
}
