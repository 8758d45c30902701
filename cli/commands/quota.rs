//! `sakia quota`: sets, lists and deletes client quotas.

use anyhow::{Context, bail};
use clap::{ArgGroup, Args, Subcommand};
use sakia_client::{Cluster, Error, check};
use sakia_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use sakia_protocol::messages::{
    AlterClientQuotasRequest, DescribeClientQuotasRequest, describe_client_quotas_response as described,
};
use sakia_state::Traffic;
use sakia_state::proto::QuotaEntity;

use super::connect::Connect;
use super::tree::{self, Fields, Node, fields};
use crate::output;
use crate::settings::values;

const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
const ADDRESS: &str = "ip";

/// Set, list and delete limits on clients' bytes, request time, partitions and connections
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  sakia quota set --user alice --produce 10MiB --fetch 50MiB
  sakia quota list")]
pub struct Quota {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    connect: Connect,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Set a quota; a rate that is not given stays as it was
    #[command(group(ArgGroup::new("rates").required(true).multiple(true)))]
    #[command(after_help = "Examples:
  sakia quota set --user alice --produce 10MiB --fetch 50MiB
  sakia quota set --user-defaults --client backfill --fetch 1MiB
  sakia quota set --user-defaults --request-time 50% --mutations 10
  sakia quota set --ip-defaults --connections 20")]
    Set {
        #[command(flatten)]
        entity: Entity,

        /// Bytes a second that each broker accepts
        #[arg(long, value_name = "SIZE|unlimited", group = "rates", value_parser = rate)]
        produce: Option<f64>,

        /// Bytes a second that each broker serves
        #[arg(long, value_name = "SIZE|unlimited", group = "rates", value_parser = rate)]
        fetch: Option<f64>,

        /// The share of one thread's time that each broker spends on requests; 200% is two threads
        #[arg(long, value_name = "PERCENT|unlimited", group = "rates", value_parser = percentage)]
        request_time: Option<f64>,

        /// Partitions a second that are created or deleted through each broker; it may be a fraction
        #[arg(long, value_name = "RATE|unlimited", group = "rates", value_parser = per_second)]
        mutations: Option<f64>,

        /// New connections a second that each broker accepts, with --ip or --ip-defaults
        #[arg(long, value_name = "COUNT|unlimited", group = "rates", value_parser = per_second)]
        connections: Option<f64>,
    },

    /// List the quotas
    #[command(after_help = "Example:\n  sakia quota list --json")]
    List {
        /// Print JSON, with Kafka's names and units
        #[arg(long)]
        json: bool,
    },

    /// Delete a quota, so that the next in precedence applies
    #[command(after_help = "Example:\n  sakia quota delete --user alice")]
    Delete {
        #[command(flatten)]
        entity: Entity,

        /// Succeed if there is no such quota
        #[arg(long)]
        if_exists: bool,
    },
}

#[derive(Debug, Args)]
#[group(required = true, multiple = true)]
struct Entity {
    /// For this user, named without "User:"
    #[arg(id = "quota_user", long = "user", value_name = "NAME", conflicts_with = "user_defaults")]
    user: Option<String>,

    /// For each user that has no quota of their own
    #[arg(long)]
    user_defaults: bool,

    /// For clients with this client.id
    #[arg(long, value_name = "ID", conflicts_with = "client_defaults")]
    client: Option<String>,

    /// For each client.id that has no quota of its own
    #[arg(long)]
    client_defaults: bool,

    /// For connections from this IPv4 or IPv6 address
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    #[arg(conflicts_with_all = ["ip_defaults", "quota_user", "user_defaults", "client", "client_defaults"])]
    ip: Option<String>,

    /// For each address that has no quota of its own, the one that you connect from included
    #[arg(long, conflicts_with_all = ["quota_user", "user_defaults", "client", "client_defaults"])]
    ip_defaults: bool,
}

/// 0 stands for no quota.
fn rate(text: &str) -> Result<f64, &'static str> {
    if text.eq_ignore_ascii_case("unlimited") {
        return Ok(0.0);
    }
    let size = text.trim_end_matches("/s").trim_end_matches("/S");
    values::check_size_unit(size)?;
    values::size(size).map(|bytes| bytes as f64).map_err(|_| "write bytes a second, such as 10MiB, or unlimited")
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    number(text, "%").ok_or("write a percentage above 0, such as 50%, or unlimited")
}

fn per_second(text: &str) -> Result<f64, &'static str> {
    number(text, "/s").ok_or("write how many a second, above 0, or unlimited")
}

/// 0 stands for no quota.
fn number(text: &str, unit: &str) -> Option<f64> {
    if text.eq_ignore_ascii_case("unlimited") {
        return Some(0.0);
    }
    text.strip_suffix(unit).unwrap_or(text).parse().ok().filter(|number: &f64| *number > 0.0 && number.is_finite())
}

fn address(text: &str) -> Result<String, &'static str> {
    QuotaEntity::canonical_address(text)
        .ok_or("write one IP address, such as 192.0.2.1 or 2001:db8::1, and not a name or a range")
}

impl Entity {
    /// The type of each part, and its name unless it is the default.
    fn parts(&self) -> Vec<(&'static str, Option<&str>)> {
        let parts = [
            (USER, &self.user, self.user_defaults),
            (CLIENT_ID, &self.client, self.client_defaults),
            (ADDRESS, &self.ip, self.ip_defaults),
        ];
        let given = parts.into_iter().filter(|(_, name, default)| name.is_some() || *default);
        given.map(|(kind, name, _)| (kind, name.as_deref())).collect()
    }

    fn is(&self, entry: &described::EntryData) -> bool {
        let parts = self.parts();
        parts.len() == entry.entity.len()
            && entry.entity.iter().all(|it| parts.contains(&(it.entity_type.as_str(), it.entity_name.as_deref())))
    }
}

fn describe_entity<'a>(parts: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> String {
    let part = |(kind, name): (&str, Option<&str>)| {
        name.map_or_else(|| format!("default {kind}"), |name| format!("{kind} {name:?}"))
    };
    parts.into_iter().map(part).collect::<Vec<_>>().join(", ")
}

impl Quota {
    pub async fn run(self) -> anyhow::Result<()> {
        let cluster = &mut self.connect.cluster().await?;
        match self.action {
            Action::Set { entity, produce, fetch, request_time, mutations, connections } => {
                let name = describe_entity(entity.parts());
                alter(cluster, &entity, [produce, fetch, request_time, mutations, connections])
                    .await
                    .with_context(|| format!("cannot set a quota for {name}"))?;
                output::line(&format!("set the quota for {name}"))
            }
            Action::List { json } => list(all(cluster).await?, json),
            Action::Delete { entity, if_exists } => {
                let name = describe_entity(entity.parts());
                match all(cluster).await?.iter().find(|entry| entity.is(entry)) {
                    Some(entry) => {
                        let removals = rates(entry).map(|rate| rate.and(Some(0.0)));
                        alter(cluster, &entity, removals).await.context("cannot delete the quota")?;
                    }
                    None if if_exists => return output::line(&format!("there is no quota for {name}")),
                    None => bail!("there is no quota for {name}; see: sakia quota list"),
                }
                output::line(&format!("deleted the quota for {name}"))
            }
        }
    }
}

/// The rates are in the order of [`Traffic::ALL`].
async fn alter(cluster: &mut Cluster, entity: &Entity, rates: [Option<f64>; 5]) -> Result<(), Error> {
    let parts = entity.parts().into_iter().map(|(kind, name)| {
        EntityData::default().with_entity_type(kind.into()).with_entity_name(name.map(|name| name.to_owned().into()))
    });
    let ops = Traffic::ALL.map(Traffic::key).into_iter().zip(rates).filter_map(|(key, rate)| {
        Some(OpData::default().with_key(key.into()).with_value(rate?).with_remove(rate == Some(0.0)))
    });
    let entry = EntryData::default().with_entity(parts.collect()).with_ops(ops.collect());
    cluster
        .ask(&AlterClientQuotasRequest::default().with_entries(vec![entry]), |reply| {
            reply.entries.iter().try_for_each(|entry| check(entry.error_code, entry.error_message.as_deref()))
        })
        .await
}

async fn all(cluster: &mut Cluster) -> anyhow::Result<Vec<described::EntryData>> {
    let request = DescribeClientQuotasRequest::default();
    let entries = cluster.ask(&request, |reply| {
        check(reply.error_code, reply.error_message.as_deref()).map(|()| reply.entries.unwrap_or_default())
    });
    entries.await.context("cannot list the quotas")
}

/// In the order of [`Traffic::ALL`].
fn rates(entry: &described::EntryData) -> [Option<f64>; 5] {
    Traffic::ALL.map(|traffic| entry.values.iter().find(|it| it.key.as_str() == traffic.key()).map(|it| it.value))
}

fn list(entries: Vec<described::EntryData>, json: bool) -> anyhow::Result<()> {
    if json {
        let quotas = entries.iter().map(|entry| -> Fields {
            let parts =
                entry.entity.iter().map(|it| (it.entity_type.to_string().into(), it.entity_name.as_deref().into()));
            let rates = Traffic::ALL.into_iter().zip(rates(entry)).filter_map(|(traffic, rate)| {
                let rate: Node = match traffic {
                    Traffic::Produce | Traffic::Fetch => rate.map(|rate| rate as u64).into(),
                    Traffic::Request | Traffic::Mutation => rate?.into(),
                    Traffic::Connection => (rate? as u64).into(),
                };
                Some((traffic.key().into(), rate))
            });
            let mut fields: Fields = fields! { entity: Node::Map(parts.collect()) };
            fields.extend(rates);
            fields
        });
        return tree::print(fields! { quotas: quotas.collect::<Node>() }, true);
    }
    let rows = entries.iter().map(|entry| {
        let [produce, fetch, request_time, mutations, connections] = rates(entry);
        let bytes = |rate: Option<f64>| rate.map_or("-".into(), |it| format!("{}/s", bytesize::ByteSize(it as u64)));
        let number = |rate: Option<f64>, unit| rate.map_or("-".into(), |it| format!("{it}{unit}"));
        [
            describe_entity(entry.entity.iter().map(|it| (it.entity_type.as_str(), it.entity_name.as_deref()))),
            bytes(produce),
            bytes(fetch),
            number(request_time, "%"),
            number(mutations, "/s"),
            number(connections, "/s"),
        ]
    });
    output::table(["FOR", "PRODUCE", "FETCH", "REQUEST-TIME", "MUTATIONS", "CONNECTIONS"], rows)
}
