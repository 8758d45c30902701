//! The broker's settings. Each field of [`Settings`] is a flag, a `SAKIA_*` variable and a key of the TOML file.
//!
//! To add a setting, add its field, and run `REGENERATE=1 cargo test -p sakia settings::reference`. That writes its row in
//! `docs/configuration.md` and its entry in the chart's schema.

mod audit;
mod cluster;
mod file;
mod fleet;
mod limits;
mod listeners;
#[cfg(test)]
mod reference;
mod security;
mod sources;
#[cfg(test)]
mod tests;
pub mod values;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use sakia_client::Address;
use sakia_state::settings::Overrides;
use sakia_store::{Location, OpenOptions, Tariff};

pub use self::audit::AuditSettings;
pub use self::cluster::{command_to_apply, keeps_less};
pub use self::fleet::{FleetSettings, is_wildcard, read_zenoh_config};
pub use self::listeners::{ListenerOptions, NamedListener};
pub use self::security::SecuritySettings;
pub use self::sources::Flags;
use self::values::PutBudget;
use crate::logging;
use crate::wal::Access;

const BILLED_NODE_IDS: u32 = 32;

#[derive(Debug, Clone, PartialEq, Args)]
pub struct Settings {
    /// Where the data lives: a directory, s3://bucket/prefix or memory://
    #[arg(long, default_value = "./sakia-data")]
    pub store: Location,

    /// A faster store for a new cluster's WAL, such as S3 Express [default: where the cluster has it, at first --store]
    #[arg(long, value_name = "STORE")]
    pub wal_store: Option<Location>,

    /// An AWS profile with the WAL store's endpoint_url, region and credentials [default: the one that the cluster recorded]
    #[arg(long, value_name = "NAME")]
    pub wal_profile: Option<String>,

    /// The address for Kafka clients; port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9092")]
    pub listen: Address,

    /// The address that clients are told to connect to [default: --listen]
    #[arg(long, value_name = "HOST:PORT", value_parser = values::advertised)]
    pub advertise: Option<Address>,

    #[command(flatten)]
    pub security: SecuritySettings,

    #[command(flatten)]
    pub audit: AuditSettings,

    /// The address for other brokers
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9093")]
    pub peer_listen: Address,

    /// The address that other brokers are told to connect to [default: --peer-listen]
    #[arg(long, value_name = "HOST:PORT", value_parser = values::advertised)]
    pub peer_advertise: Option<Address>,

    /// The address for the status page, /healthz, /readyz and /metrics
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9090")]
    pub http_listen: Address,

    /// A file with the token that the status page and /metrics require [default: SAKIA_HTTP_TOKEN, or no token]
    #[arg(long, value_name = "FILE")]
    pub http_token_file: Option<PathBuf>,

    #[command(flatten)]
    pub fleet: FleetSettings,

    /// This broker's availability zone
    #[arg(long, value_parser = values::zone)]
    pub zone: Option<String>,

    /// Partitions of a topic that is created with no count
    #[arg(long, value_name = "COUNT", default_value = "1", value_parser = values::partitions)]
    pub default_partitions: u32,

    /// Whether a client that asks for an unknown topic creates it
    #[arg(long, value_name = "true|false", default_value = "true", value_parser = values::switch)]
    #[arg(action = clap::ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    pub auto_create_topics: bool,

    /// PUTs a second to spend on part-filled objects [default: 100 on S3 Express, 10 on S3, R2 and Tigris, else unlimited]
    #[arg(long, value_name = "COUNT|unlimited")]
    pub put_budget: Option<PutBudget>,

    /// Record bytes that may go to a sequencer in another zone for each entry; 0 for none [default: 30KiB on S3 Express, about 128KiB elsewhere]
    #[arg(long, value_name = "SIZE", value_parser = values::cross_zone_bytes)]
    pub cross_zone_bytes: Option<u64>,

    /// Node ids under which librdkafka sees this broker, each with a connection [default: 32 on a store that bills PUTs, else 1]
    #[arg(long, value_name = "COUNT", value_parser = values::node_ids)]
    pub node_ids: Option<u32>,

    /// One budget for buffers and the in-memory tier; at least 32MiB
    #[arg(long, value_name = "SIZE", default_value = "512MiB", value_parser = values::memory)]
    pub memory: u64,

    #[command(flatten)]
    pub limits: limits::LimitSettings,

    /// A directory for the local tier on disk; needs --cache-size
    #[arg(long, value_name = "DIRECTORY")]
    pub cache_dir: Option<PathBuf>,

    /// The most that --cache-dir may hold
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    pub cache_size: Option<u64>,

    /// How often tiering, retention, compaction, checkpoints and GC are due
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = values::interval)]
    pub tier_interval: Duration,

    // It has no default here, because only a value that someone chose may lengthen a cluster's history.
    /// How far back a restore can reach; lengthens but never shortens an existing cluster's [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = values::interval)]
    pub history: Option<Duration>,

    /// The id, ARN or alias of a KMS key with which S3 encrypts new objects
    #[arg(long, value_name = "KEY", value_parser = values::word)]
    pub sse_kms_key: Option<String>,

    /// Brokers of the cluster that `sakia import` copies from, with commas between them
    #[arg(long, value_name = "HOST:PORT", value_parser = values::addresses)]
    pub import_from: Option<values::List<Address>>,

    /// A client.properties with the login and TLS for --import-from
    #[arg(long, value_name = "FILE")]
    pub import_config: Option<PathBuf>,

    /// The address for the schema registry's REST API, with any options of --listeners [default: off]
    #[arg(long, value_name = "HOST:PORT", value_parser = listeners::parse_registry)]
    pub registry_listen: Option<NamedListener>,

    /// Another schema registry, against which topics validate in place of the cluster's own
    #[arg(long, value_name = "URL")]
    pub registry_url: Option<String>,

    /// A properties file with the login and TLS for --registry-url
    #[arg(long, value_name = "FILE")]
    pub registry_config: Option<PathBuf>,

    /// The form of the log on standard error
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: logging::Format,

    /// The least severe events to log
    #[arg(long, value_name = "LEVEL", default_value = "info", ignore_case = true)]
    pub log_level: logging::Level,

    /// What a new cluster is founded with, under Kafka's names.
    #[arg(skip)]
    pub cluster: Overrides,
}

impl Settings {
    /// Refuses what is wrong only in combination.
    pub fn check_for_serving(&self) -> anyhow::Result<()> {
        for (side, listen, advertise) in
            [("", &self.listen, &self.advertise), ("peer-", &self.peer_listen, &self.peer_advertise)]
        {
            ensure!(
                advertise.is_some() || !listen.is_wildcard(),
                "--{side}listen {listen} is a wildcard, which cannot be advertised; give the address at which others \
                 reach this machine with --{side}advertise HOST:{}",
                listen.port
            );
        }
        ensure!(
            self.cache_dir.is_some() == self.cache_size.is_some(),
            "--cache-dir and --cache-size go together; give both or neither"
        );
        ensure!(self.import_from.is_some() || self.import_config.is_none(), "--import-config needs --import-from");
        ensure!(
            self.registry_url.is_some() || self.registry_config.is_none(),
            "--registry-config needs --registry-url"
        );
        ensure!(
            self.registry_url.is_none() || self.registry_listen.is_none(),
            "with --registry-url, topics would refuse what is registered at --registry-listen; give one of them"
        );
        Ok(())
    }

    pub fn open_options(&self) -> OpenOptions {
        OpenOptions { sse_kms_key: self.sse_kms_key.clone(), ..OpenOptions::default() }
    }

    pub fn wal_access_to_write(&self) -> Access {
        let home = Some(self.store.clone());
        Access { options: self.open_options(), profile: self.wal_profile.clone(), home, ..Access::default() }
    }

    pub fn wal_access_to_read(&self) -> Access {
        let options = OpenOptions { read_only: true, ..self.open_options() };
        Access { options, profile: self.wal_profile.clone(), instead: self.wal_store.clone(), ..Access::default() }
    }

    /// The PUT budget, given the tariff of the store that holds the WAL; `None` is unlimited.
    pub fn puts_per_second(&self, tariff: Option<Tariff>) -> Option<NonZeroU32> {
        match self.put_budget {
            Some(PutBudget::PerSecond(puts)) => Some(puts),
            Some(PutBudget::Unlimited) => None,
            None => NonZeroU32::new(tariff?.put_budget),
        }
    }

    /// Where PUTs are free, an ack is still a PUT sooner for them.
    pub fn cross_zone_bytes(&self, tariff: Option<Tariff>) -> u64 {
        self.cross_zone_bytes.unwrap_or(tariff.unwrap_or(Tariff::S3).cross_zone_bytes())
    }

    /// How many node ids the broker asks for, besides its own.
    pub fn aliases(&self, tariff: Option<Tariff>) -> u32 {
        self.node_ids.or(tariff.map(|_| BILLED_NODE_IDS)).map_or(0, |count| count - 1)
    }

    /// The settings on which brokers should agree. Only those named here are published, so a secret cannot be.
    pub fn published(&self, tariff: Option<Tariff>) -> BTreeMap<String, String> {
        let published = [
            ("auth", format!("{:?}", self.security.auth).to_lowercase()),
            ("auto-create-topics", self.auto_create_topics.to_string()),
            ("default-partitions", self.default_partitions.to_string()),
            ("put-budget", self.puts_per_second(tariff).map_or("unlimited".into(), |puts| puts.to_string())),
            ("registry-url", if self.registry_url.is_some() { "set" } else { "unset" }.into()),
            ("sse-kms-key", if self.sse_kms_key.is_some() { "set" } else { "unset" }.into()),
            ("tier-interval", humantime::format_duration(self.tier_interval).to_string()),
        ];
        published.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }

    pub fn log(&self, puts_per_second: Option<NonZeroU32>) {
        let put_budget = puts_per_second.map_or("unlimited".to_owned(), |puts| puts.to_string());
        tracing::info!(version = env!("CARGO_PKG_VERSION"), store = %self.store, %put_budget, "started");
        tracing::debug!(settings = ?self);
    }
}
