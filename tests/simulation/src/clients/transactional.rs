//! Transactional producers, in the older protocol and in version 2.

use std::collections::{BTreeMap, BTreeSet};

use sakia_protocol::ResponseError::{self, *};
use sakia_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use sakia_protocol::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest, ProduceRequest, TopicName, TransactionalId,
};
use sakia_records::Producer;

use super::Client;
use super::batch::{Author, Batch};
use crate::judge::{Place, Verdict};
use crate::run::Check;

pub(super) const ATTEMPTS: usize = 4;
/// A rival, a time-out or a request that was held up has ended this producer's turn.
pub(super) const OUSTED: [ResponseError; 4] =
    [ProducerFenced, InvalidProducerEpoch, InvalidTxnState, InvalidProducerIdMapping];

/// A producer between one InitProducerId and the first failure that it cannot retry.
pub(super) struct Session {
    pub id: TransactionalId,
    pub is_version_2: bool,
    pub producer_id: i64,
    pub epoch: i16,
    /// Some request got no answer. In the older protocol it could join the next transaction, as on Kafka.
    pub in_doubt: bool,
    writer: u64,
    sequences: BTreeMap<Place, i32>,
    added: BTreeSet<Place>,
}

impl Session {
    pub async fn start(client: &mut Client, id: &str, is_version_2: bool) -> Option<Session> {
        let timeout_ms = client.dice().pick(&[700, 3000, 8000]);
        Session::start_with(client, id, is_version_2, timeout_ms).await
    }

    pub async fn start_with(client: &mut Client, id: &str, is_version_2: bool, timeout_ms: i32) -> Option<Session> {
        let id = TransactionalId(id.to_owned().into());
        let request = (InitProducerIdRequest::default().with_transactional_id(Some(id.clone())))
            .with_transaction_timeout_ms(timeout_ms);
        let response = client.call(4, &request).await?;
        client.error("init", response.error_code, &[CoordinatorNotAvailable]).is_none().then(|| Session {
            id,
            is_version_2,
            producer_id: *response.producer_id,
            epoch: response.producer_epoch,
            in_doubt: false,
            writer: client.dice().roll(),
            sequences: BTreeMap::new(),
            added: BTreeSet::new(),
        })
    }

    /// Whether an attempt's code settles a request, and if so whether for good or ill.
    pub async fn settles(&mut self, client: &mut Client, what: &str, code: Option<i16>) -> Option<bool> {
        let handled = [&OUSTED[..], &[CoordinatorNotAvailable, ConcurrentTransactions]].concat();
        match code.map(|code| client.error(what, code, &handled)) {
            None | Some(Some(CoordinatorNotAvailable | ConcurrentTransactions)) => {
                self.in_doubt = true;
                client.back_off().await;
                None
            }
            Some(error) => Some(error.is_none()),
        }
    }

    async fn add(&mut self, client: &mut Client, place: Place) -> Option<()> {
        let topic = AddPartitionsToTxnTopic::default().with_name(TopicName(place.topic.name.into()));
        let request = (AddPartitionsToTxnRequest::default().with_v3_and_below_transactional_id(self.id.clone()))
            .with_v3_and_below_producer_id(self.producer_id.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic.with_partitions(vec![place.index])]);
        for _ in 0..ATTEMPTS {
            let code = client.call(3, &request).await.and_then(|response| {
                Some(response.results_by_topic_v3_and_below.first()?.results_by_partition.first()?.partition_error_code)
            });
            if code == Some(PolicyViolation.code()) {
                client.error_under("add partition", code?, &[], || client.was_frozen(place.topic.name));
                self.in_doubt = true;
                return None;
            }
            if let Some(added) = self.settles(client, "add partition", code).await {
                return added.then_some(());
            }
        }
        None
    }

    pub fn batch(&self, client: &Client, place: Place, transaction: usize, count: usize) -> Batch {
        let base_sequence = self.sequences.get(&place).copied().unwrap_or(0);
        let producer = Producer { id: self.producer_id, epoch: self.epoch, base_sequence, transactional: true };
        let author = Author { writer: Some(self.writer), producer: Some(producer), transaction: Some(transaction) };
        Batch::of(client, place, author, count)
    }

    fn produce_request(&self, batch: &Batch) -> (i16, ProduceRequest) {
        (if self.is_version_2 { 12 } else { 11 }, batch.request().with_transactional_id(Some(self.id.clone())))
    }

    pub async fn write(&mut self, client: &mut Client, batch: &Batch) -> Option<()> {
        if self.added.insert(batch.place) && !self.is_version_2 {
            self.add(client, batch.place).await?;
        }
        *self.sequences.entry(batch.place).or_default() += batch.count();
        let (version, request) = self.produce_request(batch);
        client.echo(version, &request);
        for _ in 0..ATTEMPTS {
            match client.call(version, &request).await.map(|response| batch.settle(client, &response, &OUSTED)) {
                Some(Ok(())) => return Some(()),
                Some(Err(error)) if OUSTED.contains(&error) => return None,
                _ => self.in_doubt = true,
            }
            client.back_off().await;
        }
        None
    }

    /// `None` means that the session is over.
    pub async fn end(&mut self, client: &mut Client, transaction: usize, commit: bool) -> Option<()> {
        let request = (EndTxnRequest::default().with_transactional_id(self.id.clone()).with_committed(commit))
            .with_producer_id(self.producer_id.into())
            .with_producer_epoch(self.epoch);
        let world = std::sync::Arc::clone(&client.world);
        let version = if self.is_version_2 { 5 } else { 3 };
        if commit {
            world.ledger.lock().judged(transaction, Verdict::CommitAsked);
        }
        if self.is_version_2 {
            client.echo(version, &request);
        }
        for attempt in 0..ATTEMPTS {
            let response = client.call(version, &request).await;
            let code = response.as_ref().map(|response| response.error_code);
            let Some(ended) = self.settles(client, "end transaction", code).await else { continue };
            client.trace(format_args!("transaction {transaction}, commit {commit}: {ended}"));
            // A refusal says nothing of an earlier attempt, or of a copy that went ahead.
            if ended || (attempt == 0 && !self.is_version_2) {
                let verdict = if ended && commit { Verdict::Committed } else { Verdict::Aborted };
                world.run.count(if verdict == Verdict::Committed { "commits" } else { "aborts" });
                world.ledger.lock().judged(transaction, verdict);
            }
            let response = response.filter(|_| ended)?;
            if let Some(&place) = self.added.first().filter(|_| !commit && (self.is_version_2 || !self.in_doubt)) {
                self.straggle(client, place, transaction).await;
            }
            self.added.clear();
            if self.is_version_2 {
                (self.producer_id, self.epoch) = (*response.producer_id, response.producer_epoch);
                self.sequences.clear();
            }
            return (self.is_version_2 || !self.in_doubt).then_some(());
        }
        None
    }

    /// A batch that arrives after its transaction's abort.
    async fn straggle(&mut self, client: &mut Client, place: Place, transaction: usize) {
        let batch = self.batch(client, place, transaction, 1);
        let (version, request) = self.produce_request(&batch);
        client.hang_up();
        client.world.run.count("batches sent after their abort");
        let sent = batch.send_once(client, version, &request, &OUSTED).await;
        client.demand(sent.is_err(), Check::Isolation, format_args!("a batch was accepted after its abort"));
        self.in_doubt |= sent == Err(RequestTimedOut);
    }
}

/// Two clients may share an id, and then fence each other.
pub(crate) async fn transact(mut client: Client, places: Vec<Place>) {
    let id = client.dice().pick(&["ledger-a", "ledger-b", "ledger-c"]);
    let is_version_2 = client.dice().percent(50);
    while client.rest().await {
        let Some(mut session) = Session::start(&mut client, id, is_version_2).await else { continue };
        while one_transaction(&mut client, &mut session, &places).await.is_some() && client.rest().await {}
    }
}

async fn one_transaction(client: &mut Client, session: &mut Session, places: &[Place]) -> Option<()> {
    let transaction = client.world.ledger.lock().begin();
    for _ in 0..client.dice().within(1..4) {
        let count = client.dice().within(1..4) as usize;
        let batch = session.batch(client, client.dice().pick(places), transaction, count);
        session.write(client, &batch).await?;
        // A producer that stops here leaves its transaction to time out.
        if client.dice().percent(25) && !client.rest().await {
            return None;
        }
    }
    let commit = client.dice().percent(70);
    session.end(client, transaction, commit).await
}
