//! A broker's settings.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use sakia_auth::SecurityConfig;
use sakia_import::SourceConfig;
use sakia_state::proto::Member;
use sakia_state::settings::Overrides;
use sakia_wal::journal::AuditSigner;

use crate::Loggers;

#[derive(Debug, Clone)]
pub struct BrokerConfig {
    /// Who this process is, and where clients and peers reach it.
    pub member: Member,
    pub public_key: Bytes,
    /// PUTs a second for objects that are not full; `None` for no limit.
    pub put_budget: Option<f64>,
    /// How many record bytes may ride in each entry of a sequencer in another zone.
    pub cross_zone_bytes: usize,
    pub memory_bytes: usize,
    pub tier_interval: Duration,
    /// Sets a new cluster's history window, and can lengthen an existing one's.
    pub history: Option<Duration>,
    /// A new cluster's settings. They change no existing one.
    pub founding_settings: Overrides,
    pub default_partitions: i32,
    pub auto_create_topics: bool,
    pub security: SecurityConfig,
    pub limits: ConnectionLimits,
    /// The cluster that imports read.
    pub import: Option<SourceConfig>,
    /// The registry against which topics validate, if it is not the cluster's own.
    pub outside_registry: Option<Arc<sakia_registry::Client>>,
    pub audit_signer: Option<AuditSigner>,
    pub loggers: Option<Arc<dyn Loggers>>,
}

/// What one client may take of a broker (R12). `docs/limits.md` lists all the limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ConnectionLimits {
    pub connections_max: usize,
    pub connections_per_address_max: usize,
    /// How long a connection may send nothing between requests.
    pub idle_timeout: Duration,
    /// How long a request that has begun may stall.
    pub stall_timeout: Duration,
}

impl Default for ConnectionLimits {
    fn default() -> Self {
        ConnectionLimits {
            connections_max: 10_000,
            connections_per_address_max: usize::MAX,
            idle_timeout: Duration::from_secs(600),
            stall_timeout: Duration::from_secs(30),
        }
    }
}
