//! Where the broker meets the tiers.

use std::sync::Arc;

use sakia_tiering::{JobLimits, Jobs, LocalTier, Tiers};
use sakia_wal::Node;

use crate::memory::Memory;
use crate::{Broker, BrokerConfig};

pub(crate) fn start(node: &Arc<Node>, local: Arc<LocalTier>, config: &BrokerConfig, memory: &Memory) -> Arc<Tiers> {
    let tiers = Tiers::new(Arc::clone(node), local, memory.loading_bytes());
    Jobs::new(&tiers, config.tier_interval, JobLimits::new(memory.job_bytes())).start();
    tiers
}

impl Broker {
    /// Waits until the cluster can take more records: tiering must keep up, or the state would grow without bound.
    pub(crate) async fn room_for_records(&self) {
        let limits = JobLimits::new(self.memory.job_bytes());
        if !limits.has_room(&self.node.state()) {
            metrics::counter!("sakia_tiering_backpressure_total").increment(1);
            self.node.when(|state| limits.has_room(state).then_some(())).await;
        }
    }
}
