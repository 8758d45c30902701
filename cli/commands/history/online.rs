//! The history window through a running broker, where it is a setting of the cluster-wide broker resource.

use anyhow::Context;
use sakia_client::{Cluster, Error, Resource};
use sakia_protocol::messages::MetadataRequest;

use super::window::{Change, History};

pub async fn is_cluster(cluster: &mut Cluster, id: u128) -> bool {
    let reply = cluster.ask(&MetadataRequest::default().with_topics(Some(Vec::new())), Ok).await;
    reply.is_ok_and(|reply| reply.cluster_id.as_deref() == Some(&uuid::Uuid::from_u128(id).to_string()))
}

pub(super) async fn run(cluster: &mut Cluster, change: Option<Change>) -> anyhow::Result<History> {
    if let Some(change) = change {
        alter(cluster, change).await.context("cannot change the history window")?;
    }
    let settings = cluster.settings(Resource::AllBrokers).await?;
    let number = |name: &str| {
        let value = settings.iter().find(|setting| setting.name.as_str() == name).and_then(|it| it.value.as_deref());
        value.and_then(|value| value.parse::<i64>().ok()).context("the broker has no history window; is it Sakia?")
    };
    Ok(History {
        window_ms: number("sakia.history.ms")?,
        start_ms: number("sakia.history.start.ms")?,
        held_until_ms: Some(number("sakia.history.hold.until.ms")?).filter(|until_ms| *until_ms > 0),
    })
}

async fn alter(cluster: &mut Cluster, change: Change) -> Result<(), Error> {
    let (name, ms) = match change {
        Change::Window { ms } => ("sakia.history.ms", ms),
        Change::Hold { ms } => ("sakia.history.hold.ms", ms),
    };
    cluster.change_setting(Resource::AllBrokers, name, ms.to_string()).await
}
