//! The flags of every command that talks to a running cluster.

use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use sakia_client::{Address, Cluster, Error};

use super::access::AccessFlags;
use crate::host::ThisHost;
use crate::settings::values;

pub(super) const DEFAULT_BOOTSTRAP: &str = "127.0.0.1:9092";

/// How to reach a cluster.
#[derive(Debug, Args)]
#[command(next_help_heading = "Connection")]
pub(super) struct Connect {
    /// Any broker of the cluster, or several with commas between them
    #[arg(short, long, global = true, value_name = "HOST:PORT", value_delimiter = ',', alias = "bootstrap-server")]
    #[arg(env = "SAKIA_BOOTSTRAP", default_value = DEFAULT_BOOTSTRAP)]
    bootstrap: Vec<Address>,

    /// How long to keep trying while the cluster makes no progress
    #[arg(long, global = true, value_name = "DURATION", default_value = "60s", value_parser = values::interval)]
    pub(super) timeout: Duration,

    #[command(flatten)]
    pub(super) access: AccessFlags,
}

impl Connect {
    pub(super) async fn cluster(&self) -> Result<Cluster, Error> {
        self.cluster_at(&self.bootstrap).await
    }

    pub(super) async fn cluster_at(&self, bootstrap: &[Address]) -> Result<Cluster, Error> {
        let access = self.access.load().map_err(|error| Error::Fatal(format!("{error:#}")))?;
        Cluster::connect(bootstrap, self.timeout, access, Arc::new(ThisHost)).await
    }
}
