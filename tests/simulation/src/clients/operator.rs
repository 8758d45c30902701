//! An operator who raises the bucket's format, whether or not the brokers are ready for it, and changes its settings.

use std::collections::BTreeSet;

use sakia_protocol::ResponseError::{InvalidUpdateVersion, RequestTimedOut, UnsupportedVersion};
use sakia_protocol::messages::describe_configs_request::DescribeConfigsResource;
use sakia_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use sakia_protocol::messages::update_features_request::FeatureUpdateKey;
use sakia_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest, UpdateFeaturesRequest};
use sakia_protocol::text;
use sakia_state::{FORMAT_FEATURE, FORMAT_VERSION};

use super::Client;
use crate::run::Check;

/// Says whether the cluster has the newest format now.
pub(crate) async fn try_upgrade(client: &mut Client) -> bool {
    let row = FeatureUpdateKey::default().with_feature(FORMAT_FEATURE.into());
    let row = row.with_max_version_level(FORMAT_VERSION as i16);
    let request = UpdateFeaturesRequest::default().with_feature_updates(vec![row]);
    let Some(response) = client.call(2, &request).await else { return false };
    let error = client.error("upgrade", response.error_code, &[RequestTimedOut, InvalidUpdateVersion]);
    if error == Some(InvalidUpdateVersion) {
        client.world.run.count("upgrades refused");
    }
    let format = client.world.witness.lock().state().format();
    client.demand(error.is_some() || format == FORMAT_VERSION, Check::Lost, format_args!("the format is {format}"));
    error.is_none()
}

pub(crate) async fn keep_trying(mut client: Client) {
    while client.rest().await && client.rest().await && !try_upgrade(&mut client).await {}
}

/// A kind and a name.
type Resource = (i8, &'static str);
type Setting = (Resource, &'static str);

pub(super) const CLUSTER: Resource = (4, "");
pub(super) const GROUP_KIND: i8 = 32;
const TOPIC_RETENTION: Setting = ((2, "kept"), "retention.ms");
const CLUSTER_RETENTION: Setting = (CLUSTER, "log.retention.ms");
const GROUP_SESSION: Setting = ((GROUP_KIND, "unborn"), "consumer.session.timeout.ms");

/// Changes a default of the cluster and a setting of a group, and reads their effect from another broker.
pub(crate) async fn configure(mut client: Client) {
    // Each with the values that it may have: a request whose answer was lost can be decided at any time.
    let mut settings = [
        (CLUSTER_RETENTION, TOPIC_RETENTION, 1_000_000_000, BTreeSet::new()),
        (GROUP_SESSION, GROUP_SESSION, 45_000, BTreeSet::new()),
    ];
    while client.rest().await && client.rest().await {
        for (set, read, value, in_doubt) in &mut settings {
            *value += 1;
            match alter(&mut client, set.0, &[(set.1, value.to_string())]).await {
                None => drop(in_doubt.insert(*value)),
                Some(false) => {}
                Some(true) => {
                    client.world.run.count("settings changed");
                    client.hang_up();
                    let Some(found) = describe(&mut client, *read).await else { continue };
                    let is_right = found == *value || in_doubt.contains(&found);
                    client.demand(is_right, Check::Lost, format_args!("{read:?} is {found}, and not {value}"));
                }
            }
        }
    }
}

pub(crate) fn alter_request(
    (kind, name): Resource,
    values: &[(&'static str, String)],
) -> IncrementalAlterConfigsRequest {
    let changes = (values.iter())
        .map(|(setting, value)| AlterableConfig::default().with_name((*setting).into()).with_value(Some(text(value))));
    let resource = AlterConfigsResource::default().with_resource_type(kind).with_resource_name(name.into());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource.with_configs(changes.collect())])
}

/// Says whether the values were taken, if that is known. Format 1 takes none. None keeps less, so none needs a permit.
pub(super) async fn alter(client: &mut Client, resource: Resource, values: &[(&'static str, String)]) -> Option<bool> {
    let code = client.call(1, &alter_request(resource, values)).await?.responses.first()?.error_code;
    match client.error("configure", code, &[RequestTimedOut, UnsupportedVersion]) {
        Some(RequestTimedOut) => None,
        error => Some(error.is_none()),
    }
}

async fn describe(client: &mut Client, ((kind, name), setting): Setting) -> Option<i64> {
    let resource = DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(name.into());
    let resource = resource.with_configuration_keys(Some(vec![setting.into()]));
    let response = client.call(4, &DescribeConfigsRequest::default().with_resources(vec![resource])).await?;
    let entry = response.results.first().and_then(|result| result.configs.first());
    Some(entry.and_then(|entry| entry.value.as_ref()?.parse().ok()).unwrap_or(-1))
}
