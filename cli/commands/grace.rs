//! `sakia grace`: shows and ends a restored copy's grace period, which brokers show as settings of the cluster.

use anyhow::Context;
use bytesize::ByteSize;
use clap::{Args, Subcommand};
use sakia_client::{Cluster, Resource};

use super::connect::Connect;
use super::consent::{Consent, counted};
use super::tree::{self, Node, fields};
use crate::output;

const LEFT: &str = "sakia.grace.ms";

/// Show or end the seven days in which nothing in a restored copy, a fork or an undeleted topic expires
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  sakia grace show
  sakia grace end")]
pub struct Grace {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    connect: Connect,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Show the time that is left, and how much would expire if the period ended now
    #[command(after_help = "Example:\n  sakia grace show --json")]
    Show {
        /// Print JSON, with sizes in bytes and times in milliseconds
        #[arg(long)]
        json: bool,
    },

    /// End the period for good, so that retention and compaction apply to every topic
    #[command(after_help = "Example:\n  sakia grace end --yes")]
    End {
        #[command(flatten)]
        consent: Consent,
    },
}

struct Period {
    left_ms: i64,
    topics: usize,
    overdue_bytes: u64,
}

impl Grace {
    pub async fn run(self) -> anyhow::Result<()> {
        let cluster = &mut self.connect.cluster().await?;
        let Period { left_ms, topics, overdue_bytes } = period(cluster).await?;
        match self.action {
            Action::Show { json } => tree::print(
                fields! {
                    left_ms: (left_ms > 0).then_some(Node::DurationMs(left_ms)),
                    topics: topics,
                    overdue_bytes: Node::Bytes(overdue_bytes),
                },
                json,
            ),
            Action::End { .. } if left_ms == 0 => output::line("the cluster is in no grace period"),
            Action::End { consent } => {
                consent.ask(&format!(
                    "This lets retention and compaction apply to {}. About {} of records expire at once, and so do \
                     group offsets that are past their retention.",
                    counted(topics, "topic"),
                    ByteSize(overdue_bytes)
                ))?;
                let ended = cluster.change_setting(Resource::AllBrokers, LEFT, "0".into()).await;
                ended.context("cannot end the grace period")?;
                output::line("the grace period has ended")
            }
        }
    }
}

async fn period(cluster: &mut Cluster) -> anyhow::Result<Period> {
    let settings = cluster.settings(Resource::AllBrokers).await.context("cannot read the grace period")?;
    let value = |name: &str| {
        let value = settings.iter().find(|setting| setting.name.as_str() == name).and_then(|it| it.value.as_deref());
        value.context("the broker that answered runs a release with no grace period; upgrade it")
    };
    Ok(Period {
        left_ms: value(LEFT)?.parse()?,
        topics: value("sakia.grace.topics")?.parse()?,
        overdue_bytes: value("sakia.grace.overdue.bytes")?.parse()?,
    })
}
