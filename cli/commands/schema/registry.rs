//! Which registry a command asks: the cluster's, on a Kafka port, or another.

use std::path::PathBuf;

use anyhow::ensure;
use async_trait::async_trait;
use clap::Args;
use sakia_client::{Cluster, Error};
use sakia_protocol::registry::{BODY_BYTES_MAX, RegistryRequest, RegistryResponse};
use sakia_registry::{Client, Transport};
use tokio::sync::Mutex;

use crate::commands::access::registry_client;
use crate::commands::connect::Connect;
use crate::commands::feature::has_format_feature;

#[derive(Debug, Args)]
#[command(next_help_heading = "Connection")]
pub(in crate::commands) struct RegistryFlags {
    /// Use this schema registry, and not the cluster's own
    #[arg(long, global = true, value_name = "URL", env = "SAKIA_REGISTRY_URL", hide_env_values = true)]
    registry_url: Option<String>,

    /// A properties file with the login and TLS for --registry-url
    #[arg(long, global = true, value_name = "FILE", env = "SAKIA_REGISTRY_CONFIG")]
    registry_config: Option<PathBuf>,
}

impl RegistryFlags {
    pub(in crate::commands) async fn client(&self, connect: &Connect) -> anyhow::Result<Client> {
        match &self.registry_url {
            Some(url) => registry_client(url, "--registry-config", self.registry_config.as_deref(), connect.timeout),
            None => {
                ensure!(self.registry_config.is_none(), "--registry-config needs --registry-url");
                of_cluster(connect).await
            }
        }
    }
}

pub(super) async fn of_cluster(connect: &Connect) -> anyhow::Result<Client> {
    let mut cluster = connect.cluster().await?;
    // Any other broker would close the connection without a word.
    let remedy = "upgrade it, or name a registry with --registry-url";
    ensure!(has_format_feature(&mut cluster).await?, "the broker that answered has no schema registry; {remedy}");
    Ok(Client(Box::new(KafkaPort(Mutex::new(cluster)))))
}

struct KafkaPort(Mutex<Cluster>);

#[async_trait]
impl Transport for KafkaPort {
    async fn send(&self, request: RegistryRequest) -> Result<RegistryResponse, String> {
        if request.body.len() + request.target.len() >= BODY_BYTES_MAX {
            return Err(format!("a request has at most {BODY_BYTES_MAX} bytes"));
        }
        let read = |response: RegistryResponse| match response.status {
            503 => Err(Error::Unavailable("the broker cannot reach its store or its sequencer".into())),
            _ => Ok(response),
        };
        self.0.lock().await.ask(&request, read).await.map_err(|error| error.to_string())
    }
}
