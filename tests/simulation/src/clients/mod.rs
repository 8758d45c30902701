//! The load. Clients speak the Kafka protocol to any broker, and report all that they are told to the ledger.

pub(crate) mod admin;
pub(crate) mod backlog;
mod batch;
pub(crate) mod bystander;
mod churn;
pub(crate) mod consumer;
pub(crate) mod hog;
mod login;
mod member;
mod metered;
pub(crate) mod offsets;
pub(crate) mod operator;
pub(crate) mod producer;
mod queue;
pub(crate) mod schemas;
mod sharer;
mod transactional;
mod users;
mod wire;
pub(crate) mod worker;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture, join_all, join4};

use self::member::Member;
use self::queue::Queue;
pub(crate) use self::wire::Client;
use self::worker::Pipeline;
use crate::judge::{Place, Policy};
use crate::world::World;

/// The partitions of a run.
pub(crate) struct Topics {
    /// Those that producers write to.
    pub places: Vec<Place>,
    /// Those for which a group commits offsets.
    pub counted: Vec<Place>,
    pub pipeline: Option<Pipeline>,
    pub queue: Option<Queue>,
}

async fn create_topics(world: &Arc<World>) -> Topics {
    let plan = &world.plan;
    let mut founder = Client::new(world, "founder");
    let kept = admin::create(&mut founder, "kept", Policy::Keep, 2).await;
    let mut topics = Topics { places: kept.clone(), counted: Vec::new(), pipeline: None, queue: None };
    for &(name, policy) in &plan.further_topics {
        topics.places.extend(admin::create(&mut founder, name, policy, 1).await);
    }
    if plan.workers > 0 {
        let inputs = admin::create(&mut founder, "input", Policy::Keep, 2).await;
        let output = admin::create(&mut founder, "output", Policy::Keep, 1).await[0];
        topics.places.extend(&inputs);
        topics.pipeline = Some(Pipeline { inputs, output });
    }
    // The founding commit is for a partition that the group does not read, so a late copy of it is harmless.
    let groups = [(offsets::GROUP, plan.counters), (worker::GROUP, plan.workers)];
    if groups.iter().any(|(_, members)| *members > 0) {
        let anchor = admin::create(&mut founder, "anchor", Policy::Keep, 1).await;
        for (group, _) in groups.into_iter().filter(|(_, members)| *members > 0) {
            offsets::found_group(Member::new(world, "founder", group, &anchor), anchor[0]).await;
        }
    }
    topics.counted.extend(kept.into_iter().filter(|_| plan.counters > 0));
    topics
}

/// Runs every client to its end, which comes after everything has healed.
pub(crate) async fn load(world: &Arc<World>) -> Topics {
    let plan = &world.plan;
    let mut topics = create_topics(world).await;
    let places = || topics.places.clone();
    let mut clients: Vec<BoxFuture<'static, ()>> = Vec::new();
    let mut add = |count: u64, name: &str, role: &dyn Fn(Client) -> BoxFuture<'static, ()>| {
        clients.extend((0..count).map(|number| role(Client::new(world, format!("{name}{number}")))));
    };
    add(plan.idempotent_producers, "idempotent", &|client| producer::idempotent(client, places()).boxed());
    add(plan.plain_producers, "plain", &|client| producer::plain(client, places()).boxed());
    add(plan.transactional_producers, "txn", &|client| transactional::transact(client, places()).boxed());
    add(plan.consumers, "consumer", &|client| consumer::consume(client, places()).boxed());
    add(plan.probers, "prober", &|client| consumer::probe(client, places()).boxed());
    add(plan.churns_topics.into(), "churner", &|client| churn::churn(client).boxed());
    add(plan.trims.into(), "trimmer", &|client| admin::trim(client, topics.places[1]).boxed());
    add(plan.upgrades_early.into(), "operator", &|client| operator::keep_trying(client).boxed());
    add(plan.churns_topics.into(), "configurer", &|client| operator::configure(client).boxed());
    add(plan.has_quotas.into(), "steward", &|client| metered::press(client).boxed());
    add(plan.counters, "counter", &|client| offsets::keep_count(client, topics.counted.clone()).boxed());
    if let Some(pipeline) = &topics.pipeline {
        add(plan.workers, "worker", &|client| worker::work(client, pipeline.clone()).boxed());
    }
    let racing = OptionFuture::from((plan.registrars > 0).then(|| schemas::race(world)));
    let sharing = OptionFuture::from((plan.queue.sharers > 0).then(|| queue::serve(world, places())));
    let logging_in = OptionFuture::from(plan.has_logins.then(|| users::serve(world)));
    let (_, checked, queue, secret) = join4(join_all(clients), racing, sharing, logging_in).await;
    topics.places.extend(secret);
    topics.queue = queue.flatten();
    topics.places.extend(topics.queue.as_ref().and_then(|queue| queue.scheduled));
    topics.places.extend(checked.flatten());
    topics
}
