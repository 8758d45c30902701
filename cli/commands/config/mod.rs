//! `sakia cluster config`, `sakia topic config` and `sakia group config`: they show, set and delete settings.

mod loss;

use std::fmt::Debug;

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use sakia_client::{Cluster, Resource};
use sakia_protocol::config_source::{DEFAULT, SET_ON_CLUSTER, SET_ON_GROUP, SET_ON_TOPIC};
use sakia_protocol::messages::describe_configs_response::DescribeConfigsResourceResult as Setting;
use sakia_state::settings::Scope;

use super::arguments::{group_name, key_and_value};
use super::consent::Consent;
use super::tree::{self, Node, fields};
use crate::output;

/// These settings of the cluster have commands of their own, which know what a change loses.
const OWN_PREFIX: &str = "sakia.";

/// A key, and its new value or none to delete it.
type Change = (String, Option<String>);

/// What has the settings, as the command's words name it.
pub(super) trait Owner: Args + Debug {
    const COMMAND: &str;
    /// A name, a key and a value, for the help.
    const EXAMPLE: [&str; 3];
    /// The source of the values that were set on it.
    const SOURCE: i8;
    const SCOPE: Scope;

    fn resource(&self) -> Resource<'_>;
}

#[derive(Debug, Args)]
#[group(skip)]
pub(super) struct WholeCluster {}

#[derive(Debug, Args)]
pub(super) struct OneTopic {
    /// The topic
    topic: String,
}

#[derive(Debug, Args)]
pub(super) struct OneGroup {
    /// The group, which need not exist
    #[arg(value_parser = group_name)]
    group: String,
}

impl Owner for WholeCluster {
    const COMMAND: &str = "cluster";
    const EXAMPLE: [&str; 3] = ["", "log.retention.hours", "8760"];
    const SOURCE: i8 = SET_ON_CLUSTER;
    const SCOPE: Scope = Scope::Cluster;

    fn resource(&self) -> Resource<'_> {
        Resource::AllBrokers
    }
}

impl Owner for OneTopic {
    const COMMAND: &str = "topic";
    const EXAMPLE: [&str; 3] = [" orders", "retention.ms", "86400000"];
    const SOURCE: i8 = SET_ON_TOPIC;
    const SCOPE: Scope = Scope::Topic;

    fn resource(&self) -> Resource<'_> {
        Resource::Topic(&self.topic)
    }
}

impl Owner for OneGroup {
    const COMMAND: &str = "group";
    const EXAMPLE: [&str; 3] = [" billing", "consumer.session.timeout.ms", "60000"];
    const SOURCE: i8 = SET_ON_GROUP;
    const SCOPE: Scope = Scope::Group;

    fn resource(&self) -> Resource<'_> {
        Resource::Group(&self.group)
    }
}

fn examples<O: Owner>(verbs: &[&str]) -> String {
    let [name, key, value] = O::EXAMPLE;
    let lines = verbs.iter().map(|verb| {
        let rest = match *verb {
            "set" => format!("{key}={value}"),
            "delete" => key.to_owned(),
            _ => "--all".to_owned(),
        };
        format!("\n  sakia {} config {verb}{name} {rest}", O::COMMAND)
    });
    format!("Example{}:{}", if verbs.len() == 1 { "" } else { "s" }, lines.collect::<String>())
}

#[derive(Debug, Args)]
#[command(after_help = examples::<O>(&["show", "set", "delete"]))]
pub(super) struct Config<O: Owner> {
    #[command(subcommand)]
    action: Action<O>,

    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Debug, Subcommand)]
enum Action<O: Owner> {
    /// Show the settings that were set, and where each value comes from
    #[command(after_help = examples::<O>(&["show"]))]
    Show {
        #[command(flatten)]
        owner: O,

        /// Show the settings that have their defaults too
        #[arg(long)]
        all: bool,
    },

    /// Set some settings, and leave the others as they are
    #[command(after_help = examples::<O>(&["set"]))]
    Set {
        #[command(flatten)]
        owner: O,

        /// Under Kafka's names
        #[arg(value_name = "KEY=VALUE", required = true, value_parser = key_and_value)]
        settings: Vec<(String, String)>,

        #[command(flatten)]
        consent: Consent,
    },

    /// Give some settings their defaults again
    #[command(after_help = examples::<O>(&["delete"]))]
    Delete {
        #[command(flatten)]
        owner: O,

        /// Under Kafka's names
        #[arg(value_name = "KEY", required = true)]
        keys: Vec<String>,

        #[command(flatten)]
        consent: Consent,
    },
}

impl<O: Owner> Config<O> {
    pub(super) async fn run(self, cluster: &mut Cluster) -> anyhow::Result<()> {
        let (Action::Show { owner, .. } | Action::Set { owner, .. } | Action::Delete { owner, .. }) = &self.action;
        if let Resource::Topic(name) = owner.resource() {
            ensure!(cluster.find_topic(name).await?.is_some(), "topic {name:?} does not exist; see: sakia topic list");
        }
        let (owner, changes, consent): (_, Vec<Change>, _) = match self.action {
            Action::Show { owner, all } => {
                let settings = if all { every_setting(cluster, &owner).await } else { set_on(cluster, &owner).await }?;
                if settings.is_empty() && !self.json {
                    return output::line("Nothing is set; --all shows every setting.");
                }
                return print(settings, self.json);
            }
            Action::Set { owner, settings, consent } => {
                (owner, settings.into_iter().map(|(key, value)| (key, Some(value))).collect(), consent)
            }
            Action::Delete { owner, keys, consent } => {
                (owner, keys.into_iter().map(|key| (key, None)).collect(), consent)
            }
        };
        change(cluster, &owner, &changes, consent).await.context("cannot change the settings")?;
        let mut settings = every_setting(cluster, &owner).await?;
        settings.retain(|setting| changes.iter().any(|(key, _)| key == setting.name.as_str()));
        print(settings, self.json)
    }
}

async fn change<O: Owner>(
    cluster: &mut Cluster,
    owner: &O,
    changes: &[Change],
    consent: Consent,
) -> anyhow::Result<()> {
    let known = every_setting(cluster, owner).await?;
    for (key, value) in changes {
        ensure!(!key.starts_with(OWN_PREFIX), "{key} is changed with `sakia history` or `sakia grace`");
        // A broker deletes an unknown setting in silence, as Kafka does.
        let exists = O::SCOPE.find(key).is_some() || known.iter().any(|setting| setting.name.as_str() == key);
        ensure!(
            value.is_some() || exists,
            "there is no setting {key:?}; `sakia {} config show` lists them with --all",
            O::COMMAND
        );
    }
    cluster.change_settings(owner.resource(), changes, true).await?;
    let losses = match owner.resource() {
        Resource::Topic(name) => loss::of_topic(cluster, name, &known, changes).await,
        Resource::AllBrokers => {
            let set = set_on(cluster, owner).await?;
            loss::of_cluster(cluster, &set, changes).await?
        }
        _ => Vec::new(),
    };
    if !losses.is_empty() {
        consent.ask(&losses.join(" "))?;
    }
    Ok(cluster.change_settings(owner.resource(), changes, false).await?)
}

/// Those that were set on it or on the cluster.
async fn set_on<O: Owner>(cluster: &mut Cluster, owner: &O) -> anyhow::Result<Vec<Setting>> {
    let mut settings = cluster.settings(owner.resource()).await?;
    settings.retain(|setting| {
        [O::SOURCE, SET_ON_CLUSTER].contains(&setting.config_source) && !setting.name.starts_with(OWN_PREFIX)
    });
    Ok(settings)
}

async fn every_setting(cluster: &mut Cluster, owner: &impl Owner) -> anyhow::Result<Vec<Setting>> {
    let resource = match owner.resource() {
        // For the cluster as a whole, a broker lists only what was set.
        Resource::AllBrokers => Resource::Broker(*cluster.brokers().await?.first().context("no broker is listed")?),
        other => other,
    };
    Ok(cluster.settings(resource).await?)
}

fn print(mut settings: Vec<Setting>, json: bool) -> anyhow::Result<()> {
    settings.sort_by(|a, b| a.name.cmp(&b.name));
    let source = |setting: &Setting| match setting.config_source {
        SET_ON_TOPIC => "topic",
        SET_ON_GROUP => "group",
        SET_ON_CLUSTER => "cluster",
        DEFAULT => "default",
        _ => "broker",
    };
    if json {
        let rows = settings.iter().map(|it| -> tree::Fields {
            fields![name: it.name.as_str(), value: it.value.as_deref(), source: source(it)]
        });
        return tree::print(fields![settings: rows.collect::<Node>()], true);
    }
    let row = |it: &Setting| [it.name.as_str(), it.value.as_deref().unwrap_or("-"), source(it)].map(str::to_owned);
    output::table(["SETTING", "VALUE", "SOURCE"], settings.iter().map(row))
}
