//! AlterConfigs, which replaces all of a resource's settings, and IncrementalAlterConfigs.

use futures::{StreamExt, stream};
use sakia_auth::{Operation, Resource};
use sakia_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse,
    alter_configs_response, incremental_alter_configs_response,
};
use sakia_protocol::protocol::StrBytes;
use sakia_protocol::{Failure, ResponseError};
use sakia_state::format::Needs;
use sakia_state::proto::setting_change::Operation as Edit;
use sakia_state::proto::{ConfigureCluster, ConfigureGroup, ConfigureTopic, SettingChange, command};
use sakia_state::settings::{DEAD_LETTER_TOPIC, SETTINGS_FORMAT};
use sakia_state::{State, TopicId};

use super::super::items::{ADMIN_ITEMS_MAX, once, repeated};
use super::super::{grace, history};
use super::{
    BROKER, BROKER_LOGGER, FREEZE, GROUP, TOPIC, check_node_id, guarded, invalid_request, loggers, topic,
    without_settings,
};
use crate::call::{Call, Close};

/// Kafka's tools set these on each broker around a reassignment. One finishes at once here, so they are dropped.
const REPLICATION_THROTTLES: [&str; 3] = [
    "leader.replication.throttled.rate",
    "follower.replication.throttled.rate",
    "replica.alter.log.dirs.io.max.bytes.per.second",
];

/// A resource's kind and name, and the name, operation and value of each change to it.
type Alteration = (i8, StrBytes, Vec<(StrBytes, i8, Option<StrBytes>)>);

pub(in super::super) async fn alter_configs(
    call: Call,
    request: AlterConfigsRequest,
) -> Result<AlterConfigsResponse, Close> {
    let alterations = request.resources.into_iter().map(|resource| {
        let values = resource.configs.into_iter().filter(|config| config.value.is_some());
        (
            resource.resource_type,
            resource.resource_name,
            values.map(|it| (it.name, Edit::Set as i8, it.value)).collect(),
        )
    });
    let responses = alter(&call, alterations.collect(), true, request.validate_only).await?.into_iter().map(
        |(kind, name, failure)| {
            let response = alter_configs_response::AlterConfigsResourceResponse::default();
            response
                .with_resource_type(kind)
                .with_resource_name(name)
                .with_error_code(failure.code)
                .with_error_message(failure.message)
        },
    );
    Ok(AlterConfigsResponse::default().with_responses(responses.collect()))
}

pub(in super::super) async fn incremental_alter_configs(
    call: Call,
    request: IncrementalAlterConfigsRequest,
) -> Result<IncrementalAlterConfigsResponse, Close> {
    let alterations = request.resources.into_iter().map(|resource| {
        let changes = resource.configs.into_iter().map(|config| (config.name, config.config_operation, config.value));
        (resource.resource_type, resource.resource_name, changes.collect())
    });
    let responses = alter(&call, alterations.collect(), false, request.validate_only).await?.into_iter().map(
        |(kind, name, failure)| {
            let response = incremental_alter_configs_response::AlterConfigsResourceResponse::default();
            response
                .with_resource_type(kind)
                .with_resource_name(name)
                .with_error_code(failure.code)
                .with_error_message(failure.message)
        },
    );
    Ok(IncrementalAlterConfigsResponse::default().with_responses(responses.collect()))
}

/// A group writes its dead letters on behalf of whoever names their topic.
fn authorize_dead_letters(
    call: &Call,
    state: &State,
    changes: Vec<SettingChange>,
) -> Result<Vec<SettingChange>, Failure> {
    let named = changes.iter().filter(|change| change.name == DEAD_LETTER_TOPIC && change.operation() == Edit::Set);
    for topic in named.map(|change| change.value.trim()).filter(|topic| !topic.is_empty()) {
        call.authorize(Operation::Write, Resource::Topic(topic))?;
        if state.topic_named(topic).is_none() {
            call.authorize_on_cluster_or(Operation::Create, topic)?;
        }
    }
    Ok(changes)
}

async fn alter(
    call: &Call,
    alterations: Vec<Alteration>,
    replace: bool,
    validate_only: bool,
) -> Result<Vec<(i8, StrBytes, Failure)>, Close> {
    let state = call.services.node.barrier().await?;
    let repeats = repeated(alterations.iter().map(|(kind, name, _)| (*kind, name.clone())));
    // Those beyond the first that are under way would be asked about only after commands have left.
    call.ask_ahead(|| {
        alterations.iter().for_each(|(kind, name, _)| _ = call.may(Operation::AlterConfigs, guarded(*kind, name)));
    })
    .await;
    let state = &state;
    let repeats = &repeats;
    let results = stream::iter(alterations).map(|(kind, name, changes)| async move {
        let altered = async {
            let refused = match kind {
                TOPIC => call.refused("topic.configure", &name),
                GROUP => call.refused("group.configure", &name),
                _ => call.refused("cluster.configure", "cluster"),
            };
            let allowed = call.authorize(Operation::AlterConfigs, guarded(kind, &name));
            if validate_only { allowed } else { allowed.inspect_err(refused) }?;
            once(
                repeats.contains(&(kind, name.clone()))
                    || !repeated(changes.iter().map(|change| change.0.clone())).is_empty(),
            )?;
            let changes: Vec<_> = changes.into_iter().map(change).collect::<Result<_, _>>()?;
            let command = match kind {
                TOPIC => of_topic(state, topic(state, &name)?.id, changes, replace)?,
                GROUP => command::Kind::ConfigureGroup(ConfigureGroup {
                    group: name.to_string(),
                    replace,
                    changes: authorize_dead_letters(call, state, changes)?,
                    holder: 0,
                }),
                BROKER if name.is_empty() => of_cluster(state, changes, replace)?,
                BROKER => return of_one_broker(state, &name, &changes),
                BROKER_LOGGER if replace => return Err(invalid_request("loggers take only IncrementalAlterConfigs")),
                BROKER_LOGGER => return loggers::alter(call, state, &name, &changes, validate_only),
                other => return Err(without_settings(other)),
            };
            if let command::Kind::ConfigureCluster(ConfigureCluster { changes, .. })
            | command::Kind::ConfigureGroup(ConfigureGroup { changes, .. }) = &command
                && state.format() < SETTINGS_FORMAT
            {
                // Nothing is set at this format, so there is nothing to delete.
                if changes.iter().all(|change| change.operation() == Edit::Delete) {
                    return Ok(());
                }
                let needs = Needs { format: SETTINGS_FORMAT, what: "a setting of the cluster or of a group" };
                needs.check(state.format())?;
            }
            call.execute_unless(validate_only, state, command).await.map(drop)
        };
        let failure = Failure::of(altered.await);
        (kind, name, failure)
    });
    // A mirror sends the settings of all its topics in one request.
    Ok(results.buffered(ADMIN_ITEMS_MAX).collect().await)
}

fn of_topic(
    state: &State,
    id: TopicId,
    mut changes: Vec<SettingChange>,
    replace: bool,
) -> Result<command::Kind, Failure> {
    // A tool that manages all settings sends this one back as it read it.
    let shown = state.freeze_of(id).map(|freeze| freeze.scope().to_string()).unwrap_or_default();
    if changes.extract_if(.., |change| change.name == FREEZE).any(|change| change.value != shown) {
        return Err(Failure::new(
            ResponseError::InvalidConfig,
            format_args!("{FREEZE} is read-only; see: sakia freeze --help"),
        ));
    }
    Ok(command::Kind::ConfigureTopic(ConfigureTopic { topic: id.0, replace, changes }))
}

fn of_cluster(state: &State, changes: Vec<SettingChange>, replace: bool) -> Result<command::Kind, Failure> {
    let is_sakias = |change: &SettingChange| history::is_setting(&change.name) || grace::is_setting(&change.name);
    let (sakias, mut changes): (Vec<_>, Vec<_>) = changes.into_iter().partition(is_sakias);
    match (sakias.first(), changes.is_empty()) {
        (Some(first), true) if history::is_setting(&first.name) => return history::command(&sakias, replace),
        (Some(_), true) => return grace::command(state, &sakias, replace),
        _ => {}
    }
    // A tool that manages all settings sends these back as it read them, or deletes them. Neither changes them.
    let is_idle = |it: &SettingChange| it.operation() == Edit::Delete || (replace && !history::moves_window(state, it));
    if let Some(own) = sakias.iter().find(|change| !is_idle(change)) {
        let message = format_args!("{:.100} can only be changed in a request of its own", own.name);
        return Err(Failure::new(ResponseError::InvalidConfig, message));
    }
    changes.retain(|change| !REPLICATION_THROTTLES.contains(&change.name.as_str()));
    Ok(command::Kind::ConfigureCluster(ConfigureCluster { replace, changes }))
}

fn of_one_broker(state: &State, node_id: &str, changes: &[SettingChange]) -> Result<(), Failure> {
    check_node_id(state, node_id)?;
    let sets = |it: &&SettingChange| it.operation() != Edit::Delete && !REPLICATION_THROTTLES.contains(&&*it.name);
    match changes.iter().find(sets) {
        Some(SettingChange { name, .. }) => Err(invalid_request(format_args!(
            "{name:.100} cannot be set for one broker, as all share their settings; use kafka-configs.sh with \
             --entity-default, or sakia cluster config"
        ))),
        None => Ok(()),
    }
}

fn change((name, operation, value): (StrBytes, i8, Option<StrBytes>)) -> Result<SettingChange, Failure> {
    match Edit::try_from(i32::from(operation)) {
        Ok(operation) if value.is_some() || operation == Edit::Delete => Ok(SettingChange {
            name: name.to_string(),
            operation: operation.into(),
            value: value.unwrap_or_default().to_string(),
        }),
        _ => Err(invalid_request(format_args!("{:.100} lacks a value or a known operation", name.as_str()))),
    }
}
