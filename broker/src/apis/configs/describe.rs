//! DescribeConfigs.

use std::collections::BTreeSet;

use sakia_auth::Operation;
use sakia_protocol::config_source::{DEFAULT, SET_AT_START, SET_ON_CLUSTER, SET_ON_GROUP, SET_ON_LOGGER, SET_ON_TOPIC};
use sakia_protocol::messages::DescribeConfigsRequest;
use sakia_protocol::messages::describe_configs_request::DescribeConfigsResource;
use sakia_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult as Entry, DescribeConfigsResult, DescribeConfigsSynonym,
};
use sakia_protocol::protocol::StrBytes;
use sakia_protocol::reply::DescribedConfigs;
use sakia_protocol::{Failure, ResponseError, text};
use sakia_state::State;
use sakia_state::settings::{Origin, Overrides, Scope, Setting, SettingKind};

use super::super::{grace, history};
use super::{
    BROKER, BROKER_LOGGER, FREEZE, GROUP, TOPIC, check_node_id, guarded, invalid_request, loggers, topic,
    without_settings,
};
use crate::call::{Call, Close};

pub(in super::super) async fn describe_configs(
    call: Call,
    request: DescribeConfigsRequest,
) -> Result<DescribedConfigs, Close> {
    let state = call.services.node.barrier().await?;
    let mut results = DescribedConfigs::default();
    for resource in &request.resources {
        let result = DescribeConfigsResult::default().with_resource_type(resource.resource_type);
        let result = result.with_resource_name(resource.resource_name.clone());
        let described = match results.bytes() < call.services.memory.answer_bytes_max() {
            true => describe(&call, &state, resource),
            false => Err(Failure::new(ResponseError::PolicyViolation, "the reply is full; ask for the rest apart")),
        };
        let result = match described {
            Ok(mut entries) => {
                for entry in &mut entries {
                    entry.synonyms.retain(|_| request.include_synonyms);
                    entry.documentation.take_if(|_| !request.include_documentation);
                }
                result.with_configs(entries).with_error_message(None)
            }
            Err(Failure { code, message }) => result.with_error_code(code).with_error_message(message),
        };
        results.push(&result, call.version).map_err(Close::because)?;
        tokio::task::consume_budget().await;
    }
    Ok(results)
}

fn describe(call: &Call, state: &State, resource: &DescribeConfigsResource) -> Result<Vec<Entry>, Failure> {
    let name = resource.resource_name.as_str();
    call.authorize(Operation::DescribeConfigs, guarded(resource.resource_type, name))?;
    let keys: BTreeSet<&str> = resource.configuration_keys.iter().flatten().map(StrBytes::as_str).collect();
    let cluster = state.cluster_overrides();
    let of = |scope, own| entries(scope, own, cluster, |name| keys.contains(name));
    let mut described: Vec<Entry> = match resource.resource_type {
        TOPIC => {
            let topic = topic(state, name)?;
            let freeze = match state.freeze_of(topic.id) {
                Some(freeze) => Some(plain(FREEZE, SettingKind::Word(&[]), freeze.scope(), SET_ON_TOPIC)),
                None => keys.contains(FREEZE).then(|| plain(FREEZE, SettingKind::Word(&[]), "", DEFAULT)),
            };
            of(Scope::Topic, &topic.overrides).chain(freeze.map(|entry| entry.with_read_only(true))).collect()
        }
        GROUP if name.is_empty() => return Err(invalid_request("a group's name must not be empty")),
        GROUP => of(Scope::Group, state.group_overrides(name)).collect(),
        // As in Kafka, the broker with no name has only what was set.
        BROKER if name.is_empty() => {
            let set = of(Scope::Cluster, cluster).filter(|entry| entry.config_source == SET_ON_CLUSTER);
            let set = set.map(|mut entry| {
                entry.synonyms.truncate(1);
                entry
            });
            let own = history::settings(state, call.services.node.now());
            let own = own.into_iter().chain(grace::settings(state, &call.services.tiers));
            set.chain(own.map(|(name, value, read_only)| {
                plain(name, SettingKind::Long(0), value, SET_ON_CLUSTER).with_read_only(read_only)
            }))
            .collect()
        }
        BROKER => {
            check_node_id(state, name)?;
            of(Scope::Cluster, cluster)
                .map(|entry| until_set(call, state, entry))
                .chain(fixed_at_start(call, name))
                .collect()
        }
        BROKER_LOGGER => {
            let levels = loggers::of_this_broker(call, state, name)?.levels().into_iter();
            let entry = |logger| typed(logger, SettingKind::Word(&[]), SET_ON_LOGGER);
            levels.map(|(logger, level)| entry(logger).with_value(Some(level.name().into()))).collect()
        }
        other => return Err(without_settings(other)),
    };
    described.retain(|entry| keys.is_empty() || keys.contains(entry.name.as_str()));
    Ok(described)
}

/// What DescribeConfigs would say of a topic that has these settings.
pub(in super::super) fn topic_settings(state: &State, own: &Overrides) -> impl Iterator<Item = Entry> {
    entries(Scope::Topic, own, state.cluster_overrides(), |_| false)
}

fn entries(
    scope: Scope,
    own: &Overrides,
    cluster: &Overrides,
    is_asked_for: impl Fn(&str) -> bool,
) -> impl Iterator<Item = Entry> {
    scope.settings().iter().filter_map(move |setting| {
        let (value, origin) = setting.value(own, cluster);
        let source = match (origin, scope) {
            (Origin::Own, Scope::Topic) => SET_ON_TOPIC,
            (Origin::Own, Scope::Group) => SET_ON_GROUP,
            (Origin::Own, Scope::Cluster) | (Origin::Cluster, _) => SET_ON_CLUSTER,
            (Origin::Default, _) if setting.is_listed || is_asked_for(setting.name) => DEFAULT,
            (Origin::Default, _) => return None,
        };
        let value = value.map(|value| text(setting.shown(&value)));
        let own = value.clone().filter(|_| origin == Origin::Own).map(|value| synonym(setting.name, value, source));
        let synonyms = own.into_iter().chain(fallbacks(scope, setting, cluster)).collect();
        let entry = typed(setting.name, setting.kind, source).with_value(value).with_synonyms(synonyms);
        Some(entry.with_documentation(Some(setting.effect.into())))
    })
}

/// What would count if the setting itself were not set, strongest first.
fn fallbacks(scope: Scope, setting: &Setting, cluster: &Overrides) -> impl Iterator<Item = DescribeConfigsSynonym> {
    let set = setting.inherits.iter();
    let set = set.filter_map(|name| Some(synonym(name, text(cluster.get(*name)?.trim()), SET_ON_CLUSTER)));
    // Kafka gives a default under the broker's name for it, and a topic's not at all if there is no such name.
    let named = match setting.inherits.first() {
        Some(first) => Scope::Cluster.find(first),
        None => Some(setting).filter(|_| scope != Scope::Topic),
    };
    set.chain(named.and_then(|named| Some(synonym(named.name, named.default?.into(), DEFAULT))))
}

/// Until they are set, two of the cluster's settings are each broker's flags, and one follows the zones.
fn until_set(call: &Call, state: &State, mut entry: Entry) -> Entry {
    let config = &call.services.config;
    let (name, flag) = match entry.name.as_str() {
        "auto.create.topics.enable" => ("auto.create.topics.enable", text(config.auto_create_topics)),
        "num.partitions" => ("num.partitions", text(config.default_partitions)),
        "default.replication.factor" if entry.config_source == DEFAULT => {
            let factor = state.default_replication_factor();
            let described = plain("default.replication.factor", SettingKind::Int(0, 0), factor, DEFAULT);
            return described.with_documentation(entry.documentation);
        }
        _ => return entry,
    };
    entry.synonyms.insert(entry.synonyms.len() - 1, synonym(name, flag.clone(), SET_AT_START));
    match entry.config_source {
        DEFAULT => entry.with_value(Some(flag)).with_config_source(SET_AT_START),
        _ => entry,
    }
}

/// What else tools ask a Kafka broker for.
fn fixed_at_start(call: &Call, node_id: &str) -> [Entry; 6] {
    let limits = call.services.config.limits;
    let int = |name, value: usize| plain(name, SettingKind::Int(0, 0), value.min(i32::MAX as usize), SET_AT_START);
    let node_id = node_id.parse().unwrap_or_default();
    [
        int("broker.id", node_id),
        int("node.id", node_id),
        int("max.connections", limits.connections_max),
        int("max.connections.per.ip", limits.connections_per_address_max),
        int("socket.request.max.bytes", call.services.memory.frame_bytes_max()),
        plain("connections.max.idle.ms", SettingKind::Long(0), limits.idle_timeout.as_millis(), SET_AT_START),
    ]
    .map(|entry| entry.with_read_only(true))
}

fn synonym(name: &'static str, value: StrBytes, source: i8) -> DescribeConfigsSynonym {
    DescribeConfigsSynonym::default().with_name(name.into()).with_value(Some(value)).with_source(source)
}

/// A setting that has only this value.
fn plain(name: &'static str, kind: SettingKind, value: impl ToString, source: i8) -> Entry {
    let value = text(value);
    typed(name, kind, source).with_value(Some(value.clone())).with_synonyms(vec![synonym(name, value, source)])
}

fn typed(name: &'static str, kind: SettingKind, source: i8) -> Entry {
    let kafka_type = match kind {
        SettingKind::Boolean => 1,
        SettingKind::Word(_) => 2,
        SettingKind::Int(..) => 3,
        SettingKind::Long(_) => 5,
        SettingKind::Ratio => 6,
        SettingKind::List(_) => 7,
    };
    let entry = Entry::default().with_name(name.into()).with_config_source(source);
    entry.with_config_type(kafka_type).with_documentation(None)
}
