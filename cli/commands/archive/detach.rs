//! `sakia fork detach` and `sakia fork show`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use clap::Args;
use sakia_archive::{Archive, Progress};
use sakia_client::Cluster;
use sakia_protocol::rewind::{Action, Fork};
use sakia_store::{Location, OpenOptions};
use tokio::time::sleep;

use super::Bar;
use crate::commands::connect::Connect;
use crate::commands::rewind::{ask, request};
use crate::commands::stored;
use crate::commands::tree::{Node, fields, print};
use crate::host::{self, ThisHost};
use crate::output;
use crate::wal::Access;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const NO_FORK: &str = "this cluster is no fork, or was made as a whole copy, so it has no parent";

/// Copy what a fork still shares with its parents while it serves, and release its pins
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  sakia fork detach
  sakia fork detach --store s3://logs/recovered")]
pub(super) struct Detach {
    /// Leave the brokers to it; `sakia fork show` says how far they are
    #[arg(long, conflicts_with = "store")]
    no_wait: bool,

    /// The fork's store. This process then does the copying, whether brokers run or not
    #[arg(long)]
    store: Option<Location>,

    /// With --store: the KMS key with which the brokers encrypt new objects
    #[arg(long, value_name = "KEY", env = "SAKIA_SSE_KMS_KEY")]
    sse_kms_key: Option<String>,

    #[command(flatten)]
    connect: Connect,
}

/// Show a running fork's parents, and whether it still needs them
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  sakia fork show --json")]
pub(super) struct Show {
    /// Print JSON, with sizes in bytes
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    connect: Connect,
}

async fn ask_for_fork(cluster: &mut Cluster, action: Action) -> anyhow::Result<Fork> {
    ask(cluster, &request(action, "")).await?.fork.context(NO_FORK)
}

fn detached(pins_left: Option<String>) -> String {
    let pins = pins_left.map_or_else(|| ", and its pins are released.".into(), |note| format!(". Note: {note}"));
    format!("The fork needs no parent any more{pins}")
}

impl Detach {
    pub(super) async fn run(&self) -> anyhow::Result<()> {
        let bar = Bar::new();
        let conclusion = match &self.store {
            Some(store) => self.by_this_process(store, &bar).await.with_context(|| format!("cannot detach {store}")),
            None => self.by_brokers(&bar).await,
        };
        bar.clear();
        output::line(&conclusion?)
    }

    async fn by_this_process(&self, store: &Location, bar: &Bar) -> anyhow::Result<String> {
        let sse_kms_key = self.sse_kms_key.clone().filter(|key| !key.is_empty());
        let access = Access { options: OpenOptions { sse_kms_key, ..OpenOptions::default() }, ..Access::default() };
        let bucket = stored::open_main(store, &access.options).await?.with_long_timeouts();
        ensure!(bucket.parents().next().is_some(), NO_FORK);
        bucket.find_wal(&access).await?;
        let archive = Archive::sharing(Arc::new(bucket), Arc::new(ThisHost));
        let (copied, pins_left) = archive.detach(&host::actor("fork"), bar).await?;
        Ok(format!("Copied {}. {}", ByteSize(copied), detached(pins_left)))
    }

    async fn by_brokers(&self, bar: &Bar) -> anyhow::Result<String> {
        let cluster = &mut self
            .connect
            .cluster()
            .await
            .map_err(|error| anyhow::anyhow!("{error}; if none runs, give --store"))?;
        let mut fork = ask_for_fork(cluster, Action::DetachFork).await?;
        let mut least_bytes: Option<u64> = None;
        while !fork.is_detached {
            if self.no_wait {
                return Ok("The brokers are detaching the fork. See: sakia fork show".into());
            }
            if let Some(trouble) = fork.trouble {
                bail!("{trouble}. The brokers keep trying");
            }
            match (least_bytes, fork.shared_bytes) {
                (None, Some(bytes)) => bar.begin("copying", bytes),
                (Some(least), Some(bytes)) => bar.advance(least.saturating_sub(bytes)),
                (_, None) => {}
            }
            least_bytes = least_bytes.into_iter().chain(fork.shared_bytes).min();
            sleep(POLL_INTERVAL).await;
            fork = ask_for_fork(cluster, Action::ShowFork).await.context("the brokers go on detaching")?;
        }
        // Only a fork that has detached looks for pins that are left.
        Ok(detached(ask_for_fork(cluster, Action::DetachFork).await?.trouble))
    }
}

impl Show {
    pub(super) async fn run(&self) -> anyhow::Result<()> {
        let fork = ask_for_fork(&mut self.connect.cluster().await?, Action::ShowFork).await?;
        let state = match fork {
            Fork { is_detached: true, .. } => "detached",
            Fork { is_detaching: true, .. } => "detaching",
            _ => "attached",
        };
        let fields = fields! {
            parents: fork.parents.into_iter().collect::<Node>(),
            entry: fork.entry,
            state: state,
            shared_bytes: fork.shared_bytes.map(Node::Bytes),
            pin_expires_ms: fork.expires_ms.map(Node::TimeMs),
            trouble: fork.trouble,
        };
        print(fields, self.json)
    }
}
