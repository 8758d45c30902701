//! `sakia cluster`: the cluster's settings, and its brokers' log levels.

use anyhow::Context;
use clap::{Args, Subcommand};
use sakia_broker::{LogLevel, ROOT_LOGGER};
use sakia_client::{Cluster, Resource};

use super::config::{Config, WholeCluster};
use super::connect::Connect;
use super::tree::{self, Node, fields};
use crate::output;

/// Show or change the cluster's settings, and its brokers' log levels
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  sakia cluster config show --all
  sakia cluster config set log.retention.hours=8760
  sakia cluster log-level debug")]
pub struct Command {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    connect: Connect,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Show or change the settings of the whole cluster, such as every topic's defaults
    Config(Config<WholeCluster>),

    LogLevel(LogLevels),
}

/// Show what the running brokers log, or change it until each one restarts
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  sakia cluster log-level
  sakia cluster log-level debug --broker 2 --logger sakia_wal
  sakia cluster log-level --reset --logger sakia_wal")]
struct LogLevels {
    /// The least severe events to log: trace, debug, info, warn, error or fatal [default: change nothing]
    #[arg(value_parser = level)]
    level: Option<LogLevel>,

    /// Only this part of the broker; the command lists them [default: root, which the others follow]
    #[arg(long, value_name = "NAME")]
    logger: Option<String>,

    /// Have the logger follow root again
    #[arg(long, conflicts_with = "level", requires = "logger")]
    reset: bool,

    /// Only the broker with this id [default: all]
    #[arg(long, value_name = "ID")]
    broker: Option<i32>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn level(text: &str) -> Result<LogLevel, &'static str> {
    let name = text.to_ascii_uppercase();
    LogLevel::named(if name == "WARNING" { "WARN" } else { &name })
        .ok_or("write trace, debug, info, warn, error or fatal")
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        let cluster = &mut self.connect.cluster().await?;
        match self.action {
            Action::Config(config) => config.run(cluster).await,
            Action::LogLevel(levels) => levels.run(cluster).await,
        }
    }
}

impl LogLevels {
    async fn run(self, cluster: &mut Cluster) -> anyhow::Result<()> {
        let brokers = cluster.brokers().await?;
        let logger = self.logger.as_deref().unwrap_or(ROOT_LOGGER);
        let change = [(logger.to_owned(), self.level.map(|level| level.name().to_owned()))];
        let mut rows = Vec::new();
        for id in self.broker.map_or(brokers, |id| vec![id]) {
            if self.level.is_some() || self.reset {
                let changed = cluster.change_settings(Resource::Loggers(id), &change, false).await;
                changed.with_context(|| format!("cannot change the log level of broker {id}"))?;
            }
            let levels = cluster.settings(Resource::Loggers(id)).await;
            let levels = levels.with_context(|| format!("cannot read the log levels of broker {id}"))?;
            let shown = levels.into_iter().filter(|it| self.logger.is_none() || it.name.as_str() == logger);
            rows.extend(shown.map(|it| (id, it.name.to_string(), it.value.unwrap_or_default().to_string())));
        }
        anyhow::ensure!(!rows.is_empty(), "there is no logger {logger:?}; see: sakia cluster log-level");
        if self.json {
            let rows = rows.into_iter().map(|(broker, logger, level)| -> tree::Fields {
                fields![broker: broker, logger: logger, level: level]
            });
            return tree::print(fields![loggers: rows.collect::<Node>()], true);
        }
        let rows = rows.into_iter().map(|(broker, logger, level)| [broker.to_string(), logger, level]);
        output::table(["BROKER", "LOGGER", "LEVEL"], rows)
    }
}
