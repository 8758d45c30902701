//! `sakia feature`: shows the cluster's feature levels, and raises the bucket's format.

use anyhow::Context;
use clap::{Args, Subcommand};
use sakia_client::{Cluster, check};
use sakia_protocol::messages::update_features_request::FeatureUpdateKey;
use sakia_protocol::messages::{ApiVersionsRequest, UpdateFeaturesRequest};
use sakia_state::FORMAT_FEATURE;

use super::connect::Connect;
use super::tree::{self, Fields, Node, fields};
use crate::output;

const OLD_BROKER: &str = "the broker that answered runs a release that has only format 1";

/// Show the cluster's feature levels, and raise its bucket format after an upgrade
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  sakia feature list
  sakia feature upgrade --dry-run")]
pub struct Feature {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    connect: Connect,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// List the cluster's level of each feature, and the levels that the broker supports
    #[command(after_help = "Example:\n  sakia feature list --json")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },

    /// Raise the bucket format to the newest. Older releases can then no longer open the cluster
    #[command(after_help = "Examples:
  sakia feature upgrade --dry-run
  sakia feature upgrade")]
    Upgrade {
        /// Check that every broker is ready, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

/// One feature, as one broker shows it.
struct Level {
    name: String,
    level: i16,
    supported_min: i16,
    supported_max: i16,
}

impl Feature {
    pub async fn run(self) -> anyhow::Result<()> {
        let cluster = &mut self.connect.cluster().await?;
        let levels = levels(cluster).await?;
        let format = levels.iter().find(|level| level.name == FORMAT_FEATURE);
        match self.action {
            Action::List { json } => {
                list(&levels, json)?;
                match format {
                    None => output::note(OLD_BROKER),
                    Some(format) if format.level < format.supported_max => output::note(
                        "this broker has a newer format; to see whether all have, run: sakia feature upgrade --dry-run",
                    ),
                    Some(_) => {}
                }
                Ok(())
            }
            Action::Upgrade { dry_run } => {
                let format = format.with_context(|| {
                    format!("{OLD_BROKER}; upgrade every broker first, and see: sakia fleet status")
                })?;
                upgrade(cluster, format, dry_run).await
            }
        }
    }
}

/// Whether the broker is Sakia, of a release that has more than format 1.
pub(super) async fn has_format_feature(cluster: &mut Cluster) -> anyhow::Result<bool> {
    Ok(levels(cluster).await?.iter().any(|level| level.name == FORMAT_FEATURE))
}

async fn levels(cluster: &mut Cluster) -> anyhow::Result<Vec<Level>> {
    let request = ApiVersionsRequest::default()
        .with_client_software_name("sakia".into())
        .with_client_software_version(env!("CARGO_PKG_VERSION").into());
    let reply = cluster.ask(&request, |reply| check(reply.error_code, None).map(|()| reply)).await;
    let reply = reply.context("cannot list the features")?;
    let levels = reply.supported_features.iter().map(|supported| {
        let finalized = reply.finalized_features.iter().find(|finalized| finalized.name == supported.name);
        Level {
            name: supported.name.to_string(),
            level: finalized.map_or(0, |finalized| finalized.max_version_level),
            supported_min: supported.min_version,
            supported_max: supported.max_version,
        }
    });
    Ok(levels.collect())
}

fn list(levels: &[Level], json: bool) -> anyhow::Result<()> {
    if json {
        let features = levels.iter().map(|it| -> Fields {
            let [level, min, max] = [it.level, it.supported_min, it.supported_max].map(i32::from);
            fields! { name: it.name.as_str(), level: level, supported_min: min, supported_max: max }
        });
        return tree::print(fields! { features: features.collect::<Node>() }, true);
    }
    let supported = |it: &Level| match (it.supported_min, it.supported_max) {
        (min, max) if min == max => min.to_string(),
        (min, max) => format!("{min}-{max}"),
    };
    let rows = levels.iter().map(|it| [it.name.clone(), it.level.to_string(), supported(it)]);
    output::table(["FEATURE", "LEVEL", "SUPPORTED"], rows)
}

async fn upgrade(cluster: &mut Cluster, format: &Level, dry_run: bool) -> anyhow::Result<()> {
    let &Level { level: present, supported_max: newest, .. } = format;
    if present >= newest {
        return output::line(&format!("the cluster is at format {present} already"));
    }
    let row = FeatureUpdateKey::default().with_feature(FORMAT_FEATURE.into()).with_max_version_level(newest);
    let request = UpdateFeaturesRequest::default().with_feature_updates(vec![row]).with_validate_only(dry_run);
    cluster.ask(&request, |reply| check(reply.error_code, reply.error_message.as_deref())).await?;
    output::line(&match dry_run {
        true => format!("every broker is ready for format {newest}; the cluster is still at format {present}"),
        false => format!("raised the format from {present} to {newest}; older releases can no longer open the cluster"),
    })
}
