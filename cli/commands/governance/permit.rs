//! What can be proposed, as it is typed.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use sakia_state::proto::permit::Action;
use sakia_state::proto::setting_change::Operation;
use sakia_state::proto::{CutName, Permit, Policy, SettingChange, TopicScope};

use super::{Scope, prefix};
use crate::commands::arguments::key_and_value;
use crate::commands::keys;
use crate::settings::values;

macro_rules! example {
    ($words:literal) => {
        concat!("Example:\n  sakia approval propose ", $words, " --reason 'ticket 52' --key alice.key")
    };
}

#[derive(Debug, Subcommand)]
pub(super) enum Proposed {
    /// Delete a topic, or cancel its undelete. A later topic of that name is another
    #[command(after_help = example!("delete-topic orders"))]
    DeleteTopic {
        /// The topic
        topic: String,
    },

    /// Delete a topic's records, once in each partition
    #[command(after_help = example!("delete-records orders --before 0=5000,1=4200"))]
    DeleteRecords {
        /// The topic
        topic: String,

        /// Only these partitions, and only below these offsets [default: all that they hold now]
        #[arg(long, value_name = "PARTITION=OFFSET", value_delimiter = ',', value_parser = partition_and_offset)]
        before: Vec<(i32, i64)>,
    },

    /// Give a topic settings that keep less, down to these
    #[command(after_help = example!("configure-topic orders retention.ms=86400000"))]
    ConfigureTopic {
        /// The topic
        topic: String,

        #[command(flatten)]
        settings: Settings,
    },

    /// Give the cluster defaults that keep less, down to these
    #[command(after_help = example!("configure-cluster log.retention.hours=24"))]
    ConfigureCluster(Settings),

    /// Shorten the history window, down to this
    #[command(after_help = example!("shorten-history 1h"))]
    ShortenHistory {
        /// The shortest that it may become
        #[arg(value_name = "DURATION", value_parser = values::interval)]
        window: Duration,
    },

    /// Release the hold on the history window
    #[command(after_help = example!("release-hold"))]
    ReleaseHold,

    /// Delete pinned cuts, or define their name anew so that they go sooner
    #[command(after_help = example!("delete-cut nightly@3"))]
    DeleteCut {
        /// As `sakia cut delete` will name it. A name alone is all of its epochs, and its definition
        #[arg(value_name = "NAME[@EPOCH]")]
        cut: String,
    },

    /// Release a fork's pin
    #[command(after_help = example!("release-pin fork-0f8fad5b-d9cb-469f-a165-70867728950e"))]
    ReleasePin {
        /// As `sakia pin list` shows it
        name: String,
    },

    /// End the grace period of a restored copy, a fork or undeleted topics
    #[command(after_help = example!("end-grace"))]
    EndGrace,

    /// Delete versions of a subject's schemas permanently, in one request
    #[command(after_help = example!("purge-schema orders-value"))]
    PurgeSchema {
        /// The subject
        subject: String,
    },

    /// Clear a freeze, named as it was set
    #[command(after_help = example!("clear-freeze --topic orders"))]
    ClearFreeze(Scope),

    /// Change the approvers or the guarded prefixes to exactly these
    #[command(after_help = example!("configure-approvals --approver alice=alice.pub --approver carol=carol.pub"))]
    ConfigureApprovals(Approvers),
}

#[derive(Debug, Args)]
pub(super) struct Settings {
    /// The new values
    #[arg(value_name = "KEY=VALUE", value_parser = key_and_value, required_unless_present = "delete")]
    values: Vec<(String, String)>,

    /// A setting that goes back to its default; may be repeated
    #[arg(long, value_name = "KEY")]
    delete: Vec<String>,
}

#[derive(Debug, Args)]
pub(super) struct Approvers {
    /// A person's name and Ed25519 public key; give it for each of them
    #[arg(long, value_name = "NAME=FILE", value_parser = key_and_value, required_unless_present = "off")]
    approver: Vec<(String, String)>,

    /// Guard only the topics whose names begin so; may be repeated [default: all topics]
    #[arg(long, value_delimiter = ',', value_parser = prefix)]
    prefix: Vec<String>,

    /// How many must approve, besides the proposer
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    approvals: u32,

    /// Have no approvers, and guard nothing
    #[arg(long, conflicts_with_all = ["approver", "prefix", "approvals"])]
    off: bool,
}

fn partition_and_offset(text: &str) -> Result<(i32, i64), &'static str> {
    let parsed =
        |(partition, offset): (&str, &str)| Some((partition.trim().parse().ok()?, offset.trim().parse().ok()?));
    text.split_once('=').and_then(parsed).ok_or("write a partition and an offset, as in 0=5000")
}

impl Approvers {
    pub(super) fn policy(self) -> anyhow::Result<Policy> {
        if self.off {
            return Ok(Policy::default());
        }
        let mut policy = Policy { prefixes: self.prefix, approvals: self.approvals, ..Policy::default() };
        policy.prefixes.extend(policy.prefixes.is_empty().then(String::new));
        policy.prefixes.sort();
        policy.prefixes.dedup();
        for (name, path) in self.approver {
            let key = keys::read_public("--approver", &PathBuf::from(path))?;
            ensure!(policy.approvers.insert(name.clone(), key.into()).is_none(), "--approver names {name:?} twice");
        }
        Ok(policy)
    }
}

impl Settings {
    fn changes(self) -> Vec<SettingChange> {
        let set = self.values.into_iter().map(|(name, value)| (name, Operation::Set, value));
        let deleted = self.delete.into_iter().map(|name| (name, Operation::Delete, String::new()));
        set.chain(deleted).map(|(name, edit, value)| SettingChange { name, operation: edit.into(), value }).collect()
    }
}

impl Proposed {
    pub(super) fn permit(self) -> anyhow::Result<Permit> {
        let of = Permit::of;
        Ok(match self {
            Self::DeleteTopic { topic } => of(Action::DeleteTopic, &topic),
            Self::DeleteRecords { topic, before } => {
                let permit = Permit { offsets: before.iter().copied().collect(), ..of(Action::DeleteRecords, &topic) };
                ensure!(permit.offsets.len() == before.len(), "--before names a partition twice");
                permit
            }
            Self::ConfigureTopic { topic, settings } => {
                Permit { changes: settings.changes(), ..of(Action::ConfigureTopic, &topic) }
            }
            Self::ConfigureCluster(settings) => {
                Permit { changes: settings.changes(), ..of(Action::ConfigureCluster, "") }
            }
            Self::ShortenHistory { window } => {
                Permit { window_ms: window.as_millis().try_into()?, ..of(Action::ShortenHistory, "") }
            }
            Self::ReleaseHold => of(Action::ReleaseHold, ""),
            Self::DeleteCut { cut } => {
                let CutName { name, epoch } =
                    CutName::parse(&cut).map_err(|refusal| anyhow::anyhow!(refusal.message))?;
                Permit { id: epoch, ..of(Action::DeleteCut, &name) }
            }
            Self::ReleasePin { name } => of(Action::ReleasePin, &name),
            Self::EndGrace => of(Action::EndGrace, ""),
            Self::PurgeSchema { subject } => of(Action::PurgeSchema, &subject),
            Self::ClearFreeze(scope) => {
                let TopicScope { name, is_prefix } = scope.into();
                Permit { is_prefix, ..of(Action::ClearFreeze, &name) }
            }
            Self::ConfigureApprovals(approvers) => {
                let policy = approvers.policy().context("cannot read the approvers")?;
                Permit { policy: Some(policy), ..of(Action::ConfigureApprovals, "") }
            }
        })
    }
}
