//! `sakia topic`: creates, lists, describes, configures, deletes and undeletes topics.

use anyhow::{Context, bail};
use clap::{Args, Subcommand};
use sakia_client::{Cluster, EARLIEST, Error, Isolation, LATEST, Resource};
use sakia_protocol::ResponseError;
use sakia_protocol::config_source::{SET_ON_CLUSTER, SET_ON_TOPIC};
use sakia_protocol::messages::MetadataRequest;
use sakia_protocol::messages::describe_configs_response::DescribeConfigsResourceResult as Setting;
use sakia_state::describe_factors;

use super::arguments::key_and_value;
use super::config::{Config, OneTopic};
use super::connect::Connect;
use super::consent::{Consent, counted};
use super::tally;
use super::undelete::{self, Undelete};
use crate::output;
use crate::settings::values;

/// Create, list, describe, configure, delete and undelete topics
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  sakia topic create orders --partitions 6
  sakia topic list")]
pub struct Topic {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    connect: Connect,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Create a topic
    #[command(after_help = "Example:\n  sakia topic create orders --partitions 6 --config retention.ms=86400000")]
    Create {
        /// Up to 249 letters, digits, dots, hyphens and underscores
        topic: String,

        /// The number of partitions [default: the broker's]
        #[arg(short, long, value_name = "COUNT", value_parser = values::partitions)]
        partitions: Option<u32>,

        /// How many replicas Kafka's tools see; the store does the replicating [default: the cluster's]
        #[arg(short, long, value_name = "COUNT", value_parser = clap::value_parser!(i16).range(1..))]
        replication_factor: Option<i16>,

        /// A Kafka topic setting; may be repeated
        #[arg(short, long, value_name = "KEY=VALUE", value_parser = key_and_value)]
        config: Vec<(String, String)>,

        /// Succeed if the topic exists, whatever its settings
        #[arg(long)]
        if_not_exists: bool,
    },

    /// List the topics
    #[command(after_help = "Examples:
  sakia topic list --bootstrap kafka.example.com:9092
  sakia topic list --deleted")]
    List {
        /// List the deleted topics that can come back, and those that are on their way
        #[arg(long)]
        deleted: bool,
    },

    /// Show a topic's replication factor, partitions, offsets and settings
    #[command(after_help = "Example:\n  sakia topic describe orders")]
    Describe {
        /// The topic to show
        topic: String,

        /// Show the settings that have their defaults too
        #[arg(long)]
        all: bool,
    },

    /// Show or change a topic's settings
    Config(Config<OneTopic>),

    /// Delete a topic and its records
    #[command(after_help = "Example:\n  sakia topic delete orders")]
    Delete {
        /// The topic to delete
        topic: String,

        /// Succeed if there is no such topic
        #[arg(long)]
        if_exists: bool,

        #[command(flatten)]
        consent: Consent,
    },

    Undelete(Undelete),
}

impl Topic {
    pub async fn run(self) -> anyhow::Result<()> {
        let cluster = &mut self.connect.cluster().await?;
        match self.action {
            Action::Create { topic, partitions, replication_factor, config, if_not_exists } => {
                match cluster.create_topic(&topic, partitions, replication_factor, config).await {
                    Err(Error::Answered(ResponseError::TopicAlreadyExists, _)) if if_not_exists => {
                        output::line(&format!("topic {topic} already exists"))
                    }
                    Err(Error::Answered(ResponseError::TopicAlreadyExists, _)) => {
                        bail!("topic {topic:?} already exists; add --if-not-exists if that is fine")
                    }
                    Err(error) => Err(error).with_context(|| format!("cannot create topic {topic:?}")),
                    Ok(()) => output::line(&format!("created topic {topic}")),
                }
            }
            Action::List { deleted: false } => list(cluster).await,
            Action::List { deleted: true } => undelete::list(cluster).await,
            Action::Undelete(undelete) => undelete.run(cluster).await,
            Action::Describe { topic, all } => describe(cluster, &topic, all).await,
            Action::Config(config) => config.run(cluster).await,
            Action::Delete { topic, if_exists, consent } => {
                match delete(cluster, &topic, consent)
                    .await
                    .with_context(|| format!("cannot delete topic {topic:?}"))?
                {
                    true => output::line(&format!("deleted topic {topic}")),
                    false if if_exists => output::line(&format!("topic {topic} does not exist")),
                    false => bail!("topic {topic:?} does not exist; see: sakia topic list"),
                }
            }
        }
    }
}

/// Returns whether there was such a topic.
async fn delete(cluster: &mut Cluster, name: &str, consent: Consent) -> anyhow::Result<bool> {
    let Some(topic) = cluster.find_topic(name).await? else { return Ok(false) };
    let records = tally::records(cluster, &[name.to_owned()], tally::Among::All).await;
    consent
        .ask(&format!("This deletes topic {name}, with {records} in {}.", counted(topic.leaders.len(), "partition")))?;
    Ok(cluster.delete_topic(name).await?)
}

async fn list(cluster: &mut Cluster) -> anyhow::Result<()> {
    let reply = cluster.ask(&MetadataRequest::default().with_topics(None), Ok).await?;
    let mut rows: Vec<_> = reply
        .topics
        .iter()
        .filter_map(|topic| {
            let factors = topic.partitions.iter().map(|partition| partition.replica_nodes.len() as i32);
            Some([topic.name.as_ref()?.to_string(), topic.partitions.len().to_string(), describe_factors(factors)])
        })
        .collect();
    rows.sort();
    output::table(["TOPIC", "PARTITIONS", "REPLICAS"], rows)
}

pub(super) fn is_scheduled(settings: &[Setting]) -> bool {
    settings.iter().any(|it| it.name.as_str() == "delivery.mode" && it.value.as_deref() == Some("scheduled"))
}

async fn describe(cluster: &mut Cluster, name: &str, all: bool) -> anyhow::Result<()> {
    let mut topic = cluster.topic(name, false).await?;
    let partitions = topic.partitions();
    let starts = cluster.offsets(&mut topic, EARLIEST, Isolation::Uncommitted, &partitions).await?;
    let ends = cluster.offsets(&mut topic, LATEST, Isolation::Uncommitted, &partitions).await?;
    output::line(&format!("topic: {name}"))?;
    output::line(&format!("id: {}", topic.id))?;
    output::line(&format!("replication factor: {}", describe_factors(topic.replication_factors.iter().copied())))?;
    output::line("")?;
    let rows = partitions.iter().map(|partition| {
        let leader = topic.leaders.get(partition).and_then(Option::as_ref).map_or("none".into(), ToString::to_string);
        [partition.to_string(), leader, starts[partition].to_string(), ends[partition].to_string()]
    });
    output::table(["PARTITION", "LEADER", "START", "END"], rows)?;

    let settings = cluster.settings(Resource::Topic(name)).await?;
    if is_scheduled(&settings) {
        let pending = tally::records(cluster, &[name.to_owned()], tally::Among::Pending).await;
        output::line("")?;
        output::line(&format!("Waiting for delivery after END: {pending}."))?;
    }
    let mut rows: Vec<_> = settings
        .iter()
        .filter(|setting| all || [SET_ON_TOPIC, SET_ON_CLUSTER].contains(&setting.config_source))
        .map(|setting| [setting.name.to_string(), setting.value.as_deref().unwrap_or_default().to_owned()])
        .collect();
    rows.sort();
    output::line("")?;
    if rows.is_empty() {
        return output::line("Every setting has its default; --all shows them.");
    }
    output::table(["SETTING", "VALUE"], rows)
}
