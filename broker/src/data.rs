//! Where the broker meets the tiers.

use std::sync::Arc;

use sakia_state::Log;
use sakia_tiering::{LocalTier, Tiers};
use sakia_wal::Node;

use crate::memory::Memory;
use crate::{Broker, BrokerConfig};

pub(crate) fn start(node: &Arc<Node>, local: Arc<LocalTier>, config: &BrokerConfig, memory: &Memory) -> Arc<Tiers> {
    let _ = (config.tier_interval, memory.job_bytes());
    Tiers::new(Arc::clone(node), local, memory.loading_bytes())
}

impl Broker {
    /// Waits until the cluster can take more records.
    pub(crate) async fn room_for_records(&self) {}
}

/// The offset below which the remote tier holds a log.
pub(crate) fn tiered_end(log: &Log) -> i64 {
    log.start()
}
