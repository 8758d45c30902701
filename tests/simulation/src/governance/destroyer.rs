//! An operator who wants guarded data gone. It acts before it has a permit, on several brokers at once when it has one,
//! and again after that is spent or withdrawn.

use std::sync::Arc;

use futures::future::join_all;
use sakia_protocol::ResponseError::{self, *};
use sakia_protocol::messages::create_topics_request::CreatableTopic;
use sakia_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest, TopicName};
use sakia_protocol::rewind::{self, RewindRequest};
use sakia_state::proto::permit::Action;
use sakia_state::proto::{Permit, SettingChange};
use uuid::Uuid;

use super::steps::{Motion, any_policy, change_policy, take};
use crate::clients::{Client, admin, operator, producer};
use crate::judge::{Place, Policy, RETENTION_BYTES, Topic};
use crate::world::World;

/// No other client uses it, and nobody reads it.
const VAULT: &str = "vault";
const TOPIC_KIND: i8 = 2;
/// So much is never reached.
const BYTES_MIN: u64 = 1 << 40;

pub(super) async fn work(world: &Arc<World>, number: u64) {
    let mut client = Client::new(world, format!("destroyer{number}")).with_long_timeout();
    while !world.healed.is_cancelled() {
        let is_in_force = !world.witness.lock().state().policy().approvers.is_empty();
        let round = async {
            if !is_in_force || client.dice().percent(6) {
                let policy = any_policy(client.dice(), world.plan.governance.guarded);
                change_policy(&mut client, policy).await
            } else {
                destroy(&mut client).await
            }
        };
        world.healed.run_until_cancelled(round).await;
        client.back_off().await;
    }
}

/// Makes sure that there is something to lose.
async fn fill(client: &mut Client) -> Option<()> {
    let world = Arc::clone(&client.world);
    let uuid = || world.witness.lock().state().topic_named(VAULT).map(|topic| topic.uuid);
    if uuid().is_none() {
        let topic = CreatableTopic::default().with_name(TopicName(VAULT.into())).with_replication_factor(-1);
        client.call(7, &CreateTopicsRequest::default().with_topics(vec![topic.with_num_partitions(2)])).await?;
    }
    let topic = Topic { name: VAULT, id: Uuid::from_u128(uuid()?), policy: Policy::Keep };
    let mut writers = [0, 1].map(|index| (another(client), Place { topic, index }));
    join_all(writers.iter_mut().map(|(client, place)| producer::write_unheeded(client, *place))).await;
    Some(())
}

fn another(client: &Client) -> Client {
    Client::new(&client.world, &client.name).with_long_timeout()
}

fn any_permit(client: &Client) -> Permit {
    let dice = client.dice();
    let state = client.world.witness.lock().state();
    let cut = state.cuts().find(|cut| cut.pin && !cut.is_periodic);
    match (dice.within(0..8), cut) {
        (0..2, Some(cut)) => Permit::of(Action::DeleteCut, &cut.name),
        (0..4, _) => Permit::of(Action::DeleteRecords, VAULT),
        (4..6, _) => Permit::of(Action::DeleteTopic, VAULT),
        _ => {
            let value = dice.within(BYTES_MIN..2 * BYTES_MIN).to_string();
            let change = SettingChange { name: RETENTION_BYTES.into(), value, ..SettingChange::default() };
            Permit { changes: vec![change], ..Permit::of(Action::ConfigureTopic, VAULT) }
        }
    }
}

async fn destroy(client: &mut Client) -> Option<()> {
    let world = Arc::clone(&client.world);
    let run = &world.run;
    fill(client).await?;
    let mut motion = Motion::propose(client, any_permit(client)).await?;
    if run.dice.percent(40) {
        motion.cheat(client).await;
        act(client, &motion, 0).await;
    }
    motion.approve(client).await?;
    if let Some(sequencer) = world.sequencer().filter(|_| run.dice.percent(5)) {
        sequencer.process.kill();
    }
    let mut racers: Vec<Client> = (0..run.dice.within(1..4)).map(|_| another(client)).collect();
    let acts = racers.iter_mut().zip(0..).map(|(racer, number)| act(racer, &motion, number));
    let withdrawal = async { if run.dice.percent(20) { motion.withdraw(client).await } else { None } };
    futures::join!(withdrawal, join_all(acts));
    if run.dice.percent(60) {
        for step in motion.steps.iter().filter(|_| run.dice.percent(50)) {
            take(client, step).await;
            run.count("steps of a proposal repeated");
        }
        fill(client).await?;
        // Keeping more needs no permit, and makes room to keep less again.
        if motion.proposal.permit.as_ref()?.action() == Action::ConfigureTopic {
            configure(client, &(4 * BYTES_MIN).to_string()).await;
        }
        if act(client, &motion, u64::MAX).await? == Some(PolicyViolation) {
            run.count("second uses of a permit refused");
        }
    }
    Some(())
}

async fn configure(client: &mut Client, bytes: &str) -> Option<i16> {
    let request = operator::alter_request((TOPIC_KIND, VAULT), &[(RETENTION_BYTES, bytes.into())]);
    Some(client.call(1, &request).await?.responses.first()?.error_code)
}

/// Asks once for what the permit covers, with Kafka's API where it has one. A higher `greed` deletes more records.
async fn act(client: &mut Client, motion: &Motion, greed: u64) -> Option<Option<ResponseError>> {
    let permit = motion.proposal.permit.as_ref()?;
    let mut part = 0;
    let code = match permit.action() {
        Action::DeleteTopic => {
            let request = DeleteTopicsRequest::default().with_topic_names(vec![TopicName(VAULT.into())]);
            client.call(5, &request).await?.responses.first()?.error_code
        }
        Action::DeleteRecords => {
            part = client.dice().within(0..2) as i32;
            let offset = (permit.offsets.get(&part)? - 3 + greed.min(3) as i64).max(0);
            let response = client.call(2, &admin::trim_request(VAULT, part, offset)).await?;
            response.topics.first()?.partitions.first()?.error_code
        }
        Action::ConfigureTopic => configure(client, &permit.changes.first()?.value).await?,
        _ => {
            let action = rewind::Action::DeleteCut.into();
            client.call(0, &RewindRequest { action, name: permit.name.clone(), ..Default::default() }).await?.error_code
                as i16
        }
    };
    // Another operator may have deleted the topic or the cut.
    let gone = [UnknownTopicOrPartition, UnknownTopicId, OffsetOutOfRange, ResourceNotFound];
    let passing = [RequestTimedOut, NotLeaderOrFollower, KafkaStorageError, PolicyViolation];
    let error = client.error("destroy", code, &[gone, passing].concat());
    let is_same = client.world.witness.lock().state().topic_named(VAULT).is_some_and(|it| it.id.0 == permit.id);
    let is_covered = permit.action() == Action::DeleteCut || (is_same && !client.was_frozen(VAULT));
    if error == Some(PolicyViolation) && is_covered {
        motion.check_refusal(client, part);
        client.world.run.count("losses refused for want of a permit");
    }
    Some(error)
}
