//! What a broker knows of its own health beyond its node's state, as plain values. Nothing here waits.

use std::time::Duration;

use sakia_tiering::{Collection, Damage, JobLimits};

use crate::Broker;

#[derive(Debug, Clone)]
pub struct Vitals {
    pub buffer_bytes: usize,
    pub buffer_bytes_max: usize,
    pub cache_bytes_max: usize,
    pub tier_interval: Duration,
    /// Producers wait for tiering.
    pub throttling: bool,
    pub damaged: Vec<Damage>,
    pub collection: Option<Collection>,
}

impl Broker {
    pub fn vitals(&self) -> Vitals {
        Vitals {
            buffer_bytes: self.memory.requests.lent(),
            buffer_bytes_max: self.memory.request_bytes(),
            cache_bytes_max: self.memory.local_tier_bytes(),
            tier_interval: self.config.tier_interval,
            throttling: !JobLimits::new(self.memory.job_bytes()).has_room(&self.node.state()),
            damaged: self.tiers.damaged(),
            collection: self.tiers.collection(),
        }
    }

    /// Reads the damaged objects again, so that a repair is noticed with no client asking for them.
    pub async fn recheck_damage(&self) {
        self.tiers.recheck_damage().await;
    }
}
