//! An idempotent producer for one topic.
//!
//! Records gather in one batch a partition, and those batches leave together as a *round*. A few rounds are in flight
//! at once. After a failure, every batch that is not acknowledged is sent again in order, and the broker drops those
//! that it already has.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use sakia_protocol::ResponseError;
use sakia_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use sakia_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use sakia_records::{BatchBuilder, Codec, NewRecord};

use crate::address::Address;
use crate::cluster::{Cluster, Topic, topic_name};
use crate::error::{Error, check, check_topic};
use crate::partitioner::partition_of;
use crate::transport::Pending;

/// The most batches to have in flight to one partition. A broker remembers only a producer's last five there, so it
/// would not recognise an older one that is sent again.
pub const IDEMPOTENT_BATCHES_MAX: usize = 5;
const ROUND_BYTES_MAX: usize = 4 << 20;
/// The most that a record's or a header's lengths, time and offset can take.
const FRAMING_BYTES_MAX: usize = 32;

#[derive(Debug, Clone, Copy)]
pub struct ProducerOptions {
    /// Without one, a key's hash decides, and records with no key go to each partition in turn, a round at a time.
    pub partition: Option<i32>,
    pub codec: Codec,
    /// Before compression. A larger record gets a batch to itself.
    pub batch_bytes_max: usize,
}

pub struct Producer {
    cluster: Cluster,
    topic: Topic,
    options: ProducerOptions,
    identity: sakia_records::Producer,
    next_sequences: BTreeMap<i32, i32>,
    open: BTreeMap<i32, BatchBuilder>,
    open_bytes: usize,
    /// Chooses the partition for records with no key. It rises with each round.
    turn: usize,
    rounds: VecDeque<Round>,
    acknowledged: u64,
}

#[derive(Default)]
struct Round {
    /// Each partition's batch and its number of records, until it is acknowledged.
    batches: BTreeMap<i32, (Bytes, usize)>,
    /// Empty while the round has yet to be sent.
    awaited: Vec<(Address, Pending<ProduceRequest>)>,
}

impl Cluster {
    /// The id and epoch of a new idempotent producer.
    pub async fn new_producer_id(&mut self) -> Result<(i64, i16), Error> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        self.ask(&request, |reply| check(reply.error_code, None).map(|()| (reply.producer_id.0, reply.producer_epoch)))
            .await
    }

    /// One request to each leader, with `acks=all`. There is at most one batch for each partition.
    pub(crate) fn produce_requests(
        &self,
        topic: &Topic,
        batches: impl IntoIterator<Item = (i32, Bytes)>,
    ) -> Result<Vec<(Address, ProduceRequest)>, Error> {
        let data =
            |(index, bytes)| (index, PartitionProduceData::default().with_index(index).with_records(Some(bytes)));
        let requests = topic.by_leader(batches.into_iter().map(data))?.into_iter().map(|(leader, batches)| {
            let data = TopicProduceData::default().with_name(topic_name(&topic.name)).with_partition_data(batches);
            let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(self.broker_timeout_ms());
            (leader, request.with_topic_data(vec![data]))
        });
        Ok(requests.collect())
    }
}

impl Producer {
    /// Creates the topic if the broker does that on demand.
    pub async fn start(mut cluster: Cluster, topic: &str, options: ProducerOptions) -> Result<Producer, Error> {
        let topic = cluster.topic(topic, true).await?;
        options.partition.map_or(Ok(()), |partition| topic.require(partition))?;
        let (id, epoch) = cluster.new_producer_id().await?;
        Ok(Producer {
            turn: cluster.host.random() as usize % topic.leaders.len(),
            cluster,
            topic,
            options,
            identity: sakia_records::Producer { id, epoch, base_sequence: 0, transactional: false },
            next_sequences: BTreeMap::new(),
            open: BTreeMap::new(),
            open_bytes: 0,
            rounds: VecDeque::new(),
            acknowledged: 0,
        })
    }

    /// How many records the brokers have acknowledged.
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// Adds a record, first sending what has gathered if it would not fit.
    pub async fn push(&mut self, record: NewRecord<'_>) -> Result<(), Error> {
        let length = |part: Option<&[u8]>| part.map_or(0, <[u8]>::len);
        let headers = record.headers.iter().map(|header| FRAMING_BYTES_MAX + header.key.len() + length(header.value));
        let bytes = FRAMING_BYTES_MAX + length(record.key) + length(record.value) + headers.sum::<usize>();
        let overflows = |batch: &BatchBuilder| batch.uncompressed_bytes() + bytes > self.options.batch_bytes_max;
        let mut partition = self.partition_for(record.key);
        if self.open_bytes + bytes > ROUND_BYTES_MAX || self.open.get(&partition).is_some_and(overflows) {
            self.dispatch().await?;
            partition = self.partition_for(record.key);
        }
        let batch = self.open.entry(partition).or_insert_with(|| {
            let base_sequence = self.next_sequences.get(&partition).copied().unwrap_or(0);
            BatchBuilder::new(self.options.codec)
                .with_producer(sakia_records::Producer { base_sequence, ..self.identity })
        });
        batch.push(record);
        self.open_bytes += bytes;
        Ok(())
    }

    fn partition_for(&self, key: Option<&[u8]>) -> i32 {
        let partitions = self.topic.leaders.len();
        match (self.options.partition, key) {
            (Some(partition), _) => partition,
            (None, Some(key)) => partition_of(key, partitions),
            (None, None) => (self.turn % partitions) as i32,
        }
    }

    /// Sends what has gathered. It waits for replies only if that fills the window.
    pub async fn dispatch(&mut self) -> Result<(), Error> {
        let mut round = Round::default();
        for (partition, batch) in std::mem::take(&mut self.open) {
            let count = batch.record_count();
            let sequence = self.next_sequences.entry(partition).or_default();
            *sequence = sequence.wrapping_add(count as i32) & i32::MAX;
            let bytes = batch.finish().map_err(|error| Error::Fatal(format!("cannot build a batch: {error}")))?;
            round.batches.insert(partition, (bytes, count));
        }
        if !round.batches.is_empty() {
            self.rounds.push_back(round);
            self.open_bytes = 0;
            self.turn += 1;
        }
        self.send_and_wait(IDEMPOTENT_BATCHES_MAX - 1).await
    }

    /// Sends what has gathered, and waits until every record is acknowledged.
    pub async fn flush(&mut self) -> Result<(), Error> {
        self.dispatch().await?;
        self.send_and_wait(0).await
    }

    /// Sends every round that is unsent, and waits until at most `rounds_left` are unacknowledged.
    async fn send_and_wait(&mut self, rounds_left: usize) -> Result<(), Error> {
        let mut retry = self.cluster.retry();
        loop {
            let before = self.acknowledged;
            let Err(error) = self.attempt(rounds_left).await else { return Ok(()) };
            if self.acknowledged > before {
                retry = self.cluster.retry();
            }
            self.rounds.iter_mut().for_each(|round| round.awaited.clear());
            self.cluster.recover(&mut self.topic, &mut retry, error).await?;
        }
    }

    async fn attempt(&mut self, rounds_left: usize) -> Result<(), Error> {
        for round in self.rounds.iter_mut().filter(|round| round.awaited.is_empty()) {
            round.send(&mut self.cluster, &self.topic).await?;
        }
        while self.rounds.len() > rounds_left
            && let Some(oldest) = self.rounds.front_mut()
        {
            oldest.read_acks(&mut self.cluster, &self.topic, &mut self.acknowledged).await?;
            self.rounds.pop_front();
        }
        Ok(())
    }
}

impl Round {
    async fn send(&mut self, cluster: &mut Cluster, topic: &Topic) -> Result<(), Error> {
        let batches = self.batches.iter().map(|(&partition, (bytes, _))| (partition, bytes.clone()));
        for (leader, request) in cluster.produce_requests(topic, batches)? {
            let mut connection = cluster.take_connection(&leader).await?;
            self.awaited.push((leader, connection.send(&request).await?));
            cluster.keep_connection(connection);
        }
        Ok(())
    }

    async fn read_acks(&mut self, cluster: &mut Cluster, topic: &Topic, acknowledged: &mut u64) -> Result<(), Error> {
        let mut outcome = Ok(());
        for (leader, pending) in std::mem::take(&mut self.awaited) {
            let mut connection = cluster.take_connection(&leader).await?;
            let response = connection.transport.receive(pending).await?;
            cluster.keep_connection(connection);
            for answer in response.responses.iter().flat_map(|topic| &topic.partition_responses) {
                match check_topic::<ProduceRequest>(&topic.name, answer.error_code, answer.error_message.as_deref()) {
                    Ok(()) | Err(Error::Answered(ResponseError::DuplicateSequenceNumber, _)) => {
                        *acknowledged += self.batches.remove(&answer.index).map_or(0, |(_, count)| count as u64);
                    }
                    Err(error) => outcome = outcome.and(Err(error)),
                }
            }
        }
        outcome?;
        match self.batches.first_key_value() {
            Some((partition, _)) => Err(Error::Unavailable(format!("the reply left out partition {partition}"))),
            None => Ok(()),
        }
    }
}
