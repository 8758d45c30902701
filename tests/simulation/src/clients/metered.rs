//! A client that sets tight quotas on itself and then presses against them. No other client may notice.

use std::time::Duration;

use futures::future::join_all;
use sakia_protocol::ResponseError::*;
use sakia_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use sakia_protocol::messages::create_topics_request::CreatableTopic;
use sakia_protocol::messages::{AlterClientQuotasRequest, ApiVersionsRequest, CreateTopicsRequest, TopicName};
use sakia_state::Traffic;
use tokio::time::Instant;

use super::Client;
use crate::run::Check;

/// A simulated client's name is its client id and its host.
const NAME: &str = "192.0.2.7";
/// What a rate of one a second lets through at once.
const CONNECTIONS_BURST: usize = 10;
/// A throttle time is rounded up.
const ROUNDING: Duration = Duration::from_millis(1);

pub(crate) async fn press(mut operator: Client) {
    while !set_quotas(&mut operator).await {
        if !operator.rest().await {
            return;
        }
    }
    while operator.rest().await {
        let position = operator.dice().within(0..operator.world.plan.brokers as u64) as usize;
        if operator.dice().percent(75) {
            mutate(Client::new(&operator.world, NAME).pinned_to(position)).await;
        } else {
            swarm(&operator, position).await;
        }
    }
}

/// A cluster at format 1 refuses them.
async fn set_quotas(client: &mut Client) -> bool {
    let entry = |kind: &'static str, rates: &[(Traffic, f64)]| {
        let entity = EntityData::default().with_entity_type(kind.into()).with_entity_name(Some(NAME.into()));
        let ops =
            rates.iter().map(|(traffic, rate)| OpData::default().with_key(traffic.key().into()).with_value(*rate));
        EntryData::default().with_entity(vec![entity]).with_ops(ops.collect())
    };
    let request = AlterClientQuotasRequest::default().with_entries(vec![
        entry("client-id", &[(Traffic::Request, 0.002), (Traffic::Mutation, 2.0)]),
        entry("ip", &[(Traffic::Connection, 1.0)]),
    ]);
    let Some(response) = client.call(1, &request).await else { return false };
    let handled = [RequestTimedOut, UnsupportedVersion];
    response.entries.iter().all(|entry| client.error("set quotas", entry.error_code, &handled).is_none())
}

/// Ignores the throttle times that it is told, so the broker must keep them.
async fn mutate(mut client: Client) -> Option<()> {
    let topic = CreatableTopic::default().with_name(TopicName("never".into())).with_replication_factor(-1);
    let request = CreateTopicsRequest::default().with_topics(vec![topic.with_num_partitions(9)]);
    let request = request.with_validate_only(true);
    let mut muted_until = Instant::now();
    for _ in 0..4 {
        let version = client.dice().pick(&[5, 7]);
        let sent = Instant::now();
        let response = client.call(version, &request).await?;
        client.demand(Instant::now() + ROUNDING >= muted_until, Check::Protocol, format_args!("answered while muted"));
        muted_until = sent + Duration::from_millis(response.throttle_time_ms as u64);
        let handled = if version == 7 { &[ThrottlingQuotaExceeded][..] } else { &[] };
        if client.error("validate topic", response.topics.first()?.error_code, handled).is_some() {
            client.world.run.count("mutations refused");
        }
    }
    Some(())
}

/// Opens more connections at once than its address may.
async fn swarm(operator: &Client, position: usize) -> Option<()> {
    let world = &operator.world;
    let instance = world.instance(position)?;
    instance.serving()?.node().state().connection_allowance(NAME)?;
    let began = Instant::now();
    let calls = (0..CONNECTIONS_BURST + 4)
        .map(|_| async { Client::new(world, NAME).pinned_to(position).call(2, &ApiVersionsRequest::default()).await });
    let replies: Vec<_> = join_all(calls).await.into_iter().flatten().collect();
    let served = replies.len();
    let served_max = CONNECTIONS_BURST + began.elapsed().as_secs_f64().ceil() as usize;
    operator.demand(served <= served_max, Check::Protocol, format_args!("{served} connections were let in at once"));
    if (1..=CONNECTIONS_BURST).contains(&served) {
        world.run.count("connections throttled");
    }
    if replies.iter().any(|reply| reply.throttle_time_ms > 0) {
        world.run.count("requests throttled");
    }
    Some(())
}
