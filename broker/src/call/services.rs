//! The parts of a broker that all requests use.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sakia_auth::{Authenticator, Authorizer, SecurityConfig};
use sakia_import::Importer;
use sakia_registry::{Registry, Turns, Validator};
use sakia_rewind::Rewinder;
use sakia_state::State;
use sakia_tiering::{Jobs, Tiers};
use sakia_wal::Node;
use tokio_util::sync::CancellationToken;

use super::buckets::Buckets;
use super::claims::Claims;
use super::freshness::RecentState;
use super::held_back::HeldProducers;
use super::memory::Memory;
use super::polls::Polls;
use super::trims::TrimRuns;
use crate::BrokerConfig;
use crate::coordination::Groups;

pub(crate) struct Services {
    pub config: BrokerConfig,
    pub node: Arc<Node>,
    pub tiers: Arc<Tiers>,
    pub groups: Arc<Groups>,
    pub importer: Arc<Importer>,
    pub registry: Registry,
    pub rewinder: Arc<Rewinder>,
    /// For the large bodies of requests to the registry's port, and for those of its replies.
    pub large_requests: Turns,
    pub large_replies: Turns,
    pub validator: Validator,
    pub memory: Memory,
    pub polls: Polls,
    pub claims: Claims,
    pub held_producers: HeldProducers,
    pub authenticator: Arc<Authenticator>,
    pub authorizer: Authorizer,
    pub(super) buckets: Buckets,
    /// Apart from those of clients, since it takes no login to fill them.
    pub(super) address_buckets: Buckets,
    pub(super) trim_runs: TrimRuns,
    /// Cancelled when connections are to finish what they have read, and close.
    pub closing: CancellationToken,
    handing_over: AtomicBool,
}

impl Services {
    pub(crate) fn new(
        config: BrokerConfig,
        node: Arc<Node>,
        tiers: Arc<Tiers>,
        jobs: Arc<Jobs>,
        memory: Memory,
    ) -> Self {
        let recent = Arc::new(RecentState::new(&node));
        let acls_unread = match &config.security {
            SecurityConfig { opa: Some(_), .. } => Some("has an --opa-url"),
            SecurityConfig { authorizes: false, .. } => Some("has no --auth"),
            _ => None,
        };
        Services {
            groups: Groups::new(&node, config.security.opa.is_none()),
            rewinder: Rewinder::new(&node, Arc::clone(&jobs)),
            importer: Arc::new(Importer::new(&node, &tiers, jobs, config.import.clone(), acls_unread)),
            registry: Registry::new(&node, config.outside_registry.is_some()),
            large_requests: Turns::new(4, 1),
            large_replies: Turns::new(16, 4),
            validator: Validator::new(&node, config.outside_registry.clone(), memory.schema_bytes()),
            authenticator: Arc::new(Authenticator::new(&config.security, Arc::clone(&recent) as _)),
            authorizer: Authorizer::new(&config.security, recent),
            buckets: Buckets::new("metered-clients"),
            address_buckets: Buckets::new("metered-addresses"),
            polls: Polls::default(),
            claims: Claims::default(),
            held_producers: HeldProducers::default(),
            trim_runs: TrimRuns::new(),
            closing: CancellationToken::new(),
            handing_over: AtomicBool::new(false),
            config,
            node,
            tiers,
            memory,
        }
    }

    pub(crate) fn default_partitions(&self, state: &State) -> i32 {
        state.settings().partitions.unwrap_or(self.config.default_partitions)
    }

    pub(crate) fn auto_creates_topics(&self, state: &State) -> bool {
        state.settings().auto_create_topics.unwrap_or(self.config.auto_create_topics)
    }

    /// From now on Produce and Fetch send their clients to another broker.
    pub(crate) fn hand_over(&self) {
        self.handing_over.store(true, Ordering::SeqCst);
        self.polls.wake_all();
    }

    pub(crate) fn is_handing_over(&self) -> bool {
        self.handing_over.load(Ordering::SeqCst)
    }

    /// Waits until the cluster can take more records: tiering must keep up, or the state would grow without bound.
    pub(crate) async fn room_for_records(&self) {
        let caps = self.node.host().caps();
        if !caps.has_room_for_records(&self.node.state()) {
            metrics::counter!("sakia_tiering_backpressure_total").increment(1);
            self.node.when(|state| caps.has_room_for_records(state).then_some(())).await;
        }
    }
}
