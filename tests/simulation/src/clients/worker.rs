//! Consume, transform, produce: each input record gives one output record, in a transaction with its offset.

use std::collections::BTreeMap;

use sakia_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use sakia_protocol::messages::{AddOffsetsToTxnRequest, TopicName, TxnOffsetCommitRequest};

use super::consumer::{Reader, read_all};
use super::member::{ELSEWHERE, Member};
use super::transactional::{ATTEMPTS, OUSTED, Session};
use super::{Client, offsets};
use crate::judge::{Place, Value};
use crate::run::Check;

pub(crate) const GROUP: &str = "workers";

#[derive(Clone)]
pub(crate) struct Pipeline {
    pub inputs: Vec<Place>,
    pub output: Place,
}

struct Worker {
    member: Member,
    session: Option<Session>,
    /// Where it has got to in the partitions that it has owned without a break.
    positions: BTreeMap<Place, i64>,
    output: Place,
}

impl Worker {
    fn new(client: &Client, pipeline: &Pipeline) -> Worker {
        let member = Member::new(&client.world, &client.name, GROUP, &pipeline.inputs);
        Worker { member, session: None, positions: BTreeMap::new(), output: pipeline.output }
    }

    async fn step(&mut self, client: &mut Client) -> Option<()> {
        let was_outside = self.member.generation == 0;
        self.member.keep_up().await;
        self.positions.retain(|place, _| !was_outside && self.member.owned.contains(place));
        let place = self.member.some_place()?;
        let mut session = match self.session.take() {
            Some(session) => session,
            None => Session::start(client, &client.name.clone(), client.dice().percent(50)).await?,
        };
        let position = match self.positions.remove(&place) {
            Some(position) => position,
            None => offsets::fetch(client, GROUP, place).await?.max(0),
        };
        let mut reader = Reader::new(place, position, true);
        reader.poll(client, 50).await;
        if !reader.delivered.is_empty() {
            let transaction = client.world.ledger.lock().begin();
            let batch = session.batch(client, self.output, transaction, reader.delivered.len());
            let sources = batch.values.clone().zip(reader.delivered.iter().map(|(_, input)| *input));
            client.world.groups.lock().sources.extend(sources);
            session.write(client, &batch).await?;
            self.send_offset(client, &mut session, place, reader.position).await?;
            let commit = client.dice().percent(85);
            session.end(client, transaction, commit).await?;
            reader.position = if commit { reader.position } else { position };
        }
        self.positions.insert(place, reader.position);
        self.session = Some(session);
        Some(())
    }

    async fn send_offset(&mut self, client: &mut Client, session: &mut Session, place: Place, next: i64) -> Option<()> {
        let member = &mut self.member;
        if !session.is_version_2 {
            let request = (AddOffsetsToTxnRequest::default().with_transactional_id(session.id.clone()))
                .with_producer_id(session.producer_id.into())
                .with_producer_epoch(session.epoch)
                .with_group_id(member.group_id());
            let code = client.call(3, &request).await.map(|response| response.error_code);
            session.settles(client, "add offsets", code).await?.then_some(())?;
        }
        let part = TxnOffsetCommitRequestPartition::default().with_partition_index(place.index);
        let topic = TxnOffsetCommitRequestTopic::default().with_name(TopicName(place.topic.name.into()));
        let request = (TxnOffsetCommitRequest::default().with_transactional_id(session.id.clone()))
            .with_producer_id(session.producer_id.into())
            .with_producer_epoch(session.epoch)
            .with_group_id(member.group_id())
            .with_member_id(member.id.clone())
            .with_generation_id(member.generation)
            .with_topics(vec![topic.with_partitions(vec![part.with_committed_offset(next)])]);
        for _ in 0..ATTEMPTS {
            if let Some(response) = member.ask(if session.is_version_2 { 5 } else { 3 }, &request).await {
                let code = response.topics.first()?.partitions.first()?.error_code;
                match member.heed("commit offset in a transaction", code, &OUSTED).await {
                    Err(error) if ELSEWHERE.contains(&error) => {}
                    result => return result.ok(),
                }
            }
            session.in_doubt = true;
        }
        None
    }
}

/// Works until everything heals, and is killed now and then at any step.
pub(crate) async fn work(mut client: Client, pipeline: Pipeline) {
    while client.rest().await {
        let mut worker = Worker::new(&client, &pipeline);
        let life = client.dice().millis(2000..60_000);
        let lived = tokio::time::timeout(life, async {
            while client.rest().await {
                worker.step(&mut client).await;
            }
        });
        match lived.await {
            Ok(()) => worker.member.leave().await,
            Err(_) => client.hang_up(),
        }
    }
}

/// Has one more worker finish the input, and then demands each input record in the output exactly once.
pub(crate) async fn finish(client: &mut Client, pipeline: &Pipeline) {
    let mut worker = Worker::new(client, pipeline);
    let mut inputs: Vec<Value> = Vec::new();
    for &place in &pipeline.inputs {
        let delivered = read_all(client, place).await.delivered;
        inputs.extend(delivered.iter().map(|(_, value)| value));
        let Some((last, _)) = delivered.last() else { continue };
        while offsets::fetch(client, GROUP, place).await.is_none_or(|committed| committed <= *last) {
            worker.step(client).await;
            client.world.run.wait(100..400).await;
        }
    }
    worker.member.leave().await;
    let outputs = read_all(client, pipeline.output).await.delivered;
    let mut times = BTreeMap::<Value, usize>::new();
    for (_, output) in outputs {
        *times.entry(client.world.groups.lock().sources.get(&output).copied().unwrap_or(output)).or_default() += 1;
    }
    for input in inputs {
        let times = times.get(&input).copied().unwrap_or(0);
        client.world.run.count("inputs processed");
        let check = if times == 0 { Check::Lost } else { Check::Duplicate };
        client.demand(times == 1, check, format_args!("input record {input} was processed {times} times"));
    }
}
