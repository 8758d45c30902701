//! The limits on Kafka connections.

use std::time::Duration;

use clap::Args;
use sakia_broker::ConnectionLimits;

use super::values;
use crate::host;

#[derive(Debug, Clone, PartialEq, Args)]
pub struct LimitSettings {
    /// The most Kafka connections at once
    #[arg(long, value_name = "COUNT", default_value = "10000", value_parser = connections)]
    pub max_connections: u32,

    /// The most Kafka connections from one IP address [default: --max-connections]
    #[arg(long, value_name = "COUNT", value_parser = connections)]
    pub max_connections_per_address: Option<u32>,

    /// How long a connection may send nothing between requests
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = values::interval)]
    pub idle_timeout: Duration,

    /// How long a request that has begun to arrive may stall
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::interval)]
    pub stall_timeout: Duration,
}

impl LimitSettings {
    /// Also raises this process's limit on open files, as far as it may.
    pub fn claim(&self) -> ConnectionLimits {
        ConnectionLimits {
            connections_max: host::room_for_connections(self.max_connections.into()),
            connections_per_address_max: self.max_connections_per_address.map_or(usize::MAX, |count| count as usize),
            idle_timeout: self.idle_timeout,
            stall_timeout: self.stall_timeout,
        }
    }
}

fn connections(text: &str) -> Result<u32, &'static str> {
    text.parse().ok().filter(|count| *count > 0).ok_or("write a whole number above 0")
}
