//! An operator who raises the bucket's format, whether or not the brokers are ready for it.

use sakia_protocol::ResponseError::{InvalidUpdateVersion, RequestTimedOut};
use sakia_protocol::messages::UpdateFeaturesRequest;
use sakia_protocol::messages::update_features_request::FeatureUpdateKey;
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
