//! Every command of every test goes through [`Cluster::entry`], which also checks what holds for all of them.

mod appends;
mod approvals;
mod audit;
mod cuts;
mod damage;
mod delivery;
mod extents;
mod features;
mod freezes;
mod grace;
mod groups;
mod guard;
mod imports;
mod limits;
mod members;
mod producers;
mod properties;
mod quotas;
mod replication;
mod schemas;
mod security;
mod sessions;
mod settings;
mod shares;
mod steering;
mod tokens;
mod topics;
mod transactions;
mod trim;
mod undeletes;

use prost::Message;

use crate::draft::Authored;
use crate::format::Format;
use crate::limits::Caps;
use crate::proto::command::Kind;
use crate::proto::{
    Append, BatchDescription, Code, CreateTopic, Depart, Endpoint, Fact, Member, ObjectName, Outcome, Process,
    ProducerIdentity, Record, RegisterProducer, Sequence, outcome,
};
use crate::{Draft, FORMAT_VERSION, Log, PartitionId, State};

const BATCH_BYTES: u32 = 100;
const MINUTE_MS: i64 = 60_000;
const DAY_MS: i64 = 24 * 60 * MINUTE_MS;

#[derive(Debug, Clone, Default)]
struct Cluster {
    state: State,
    now_ms: i64,
    /// In place of the full ones.
    caps: Option<Caps>,
    /// Those of the last entry.
    facts: Vec<Fact>,
}

impl Cluster {
    /// A cluster with one topic, and that topic's partitions.
    fn with_topic<const N: usize>(settings: &[(&str, &str)]) -> (Cluster, [PartitionId; N]) {
        let mut cluster = Cluster::default();
        let topic = cluster.create("t", N as i32, settings).unwrap();
        (cluster, std::array::from_fn(|index| PartitionId::new(topic, index as i32)))
    }

    /// The same at the newest format.
    fn newest_with_topic() -> (Cluster, [PartitionId; 1]) {
        let mut cluster = Cluster::default();
        cluster.take_over(&member(1, 1, ""));
        let topic = cluster.create("t", 1, &[]).unwrap();
        (cluster, [PartitionId::new(topic, 0)])
    }

    /// Makes an entry, whose stored facts must replay, and whose state's records must restore, to the draft's state.
    fn entry<T>(&mut self, decide: impl FnOnce(&mut Draft) -> T) -> T {
        let mut draft = Draft::new(&self.state, self.now_ms).within(self.caps.unwrap_or(Caps::FULL));
        let result = decide(&mut draft);
        self.commit(draft);
        result
    }

    fn commit(&mut self, draft: Draft) {
        let (state, facts) = draft.finish();
        self.facts = facts.iter().map(|fact| Fact::decode(&*fact.encode_to_vec()).unwrap()).collect();
        assert_eq!(self.state.apply(state.time_ms(), &self.facts).unwrap(), state, "a replay differs");
        let mut restored = State::default();
        for record in state.records() {
            assert_eq!(record.needs().check(state.format()), Ok(()));
            restored.restore(Record::decode(&*record.encode_to_vec()).unwrap()).unwrap();
        }
        assert_eq!(restored, state, "a restored checkpoint differs");
        self.state = state;
    }

    fn run(&mut self, command: Kind) -> Result<outcome::Kind, Code> {
        let result = self.entry(|draft| decide_unaudited(draft, command)).into_result();
        assert!(result.is_ok() || self.facts.is_empty(), "{result:?} recorded {:?}", self.facts);
        result.map_err(|refusal| refusal.code())
    }

    fn take_over(&mut self, member: &Member) {
        self.commit(Draft::takeover(&self.state, self.now_ms, member).unwrap());
    }

    /// Gives the member's node id.
    fn join(&mut self, member: &Member) -> i32 {
        self.run(Kind::Join(member.clone())).unwrap();
        self.state.member(member.nonce()).unwrap().node_id()
    }

    fn depart(&mut self, nonce: u64, evicted: bool) {
        self.run(Kind::Depart(Depart { nonce, evicted })).unwrap();
    }

    fn create(&mut self, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Result<u64, Code> {
        let uuid = u128::from(self.state.slot().0 + 2);
        match self.run(Kind::CreateTopic(new_topic(name, uuid, partitions, settings)))? {
            outcome::Kind::Topic(record) => Ok(record.id),
            other => panic!("{other:?}"),
        }
    }

    /// Appends one upload, and gives each batch's first offset.
    fn append(&mut self, batches: &[BatchDescription]) -> Vec<Result<i64, Code>> {
        let Ok(outcome::Kind::Appended(appended)) = self.run(flush(Some(self.next_upload()), batches)) else {
            panic!("an append has an outcome for each batch");
        };
        let offset = |code, offset| if code == Code::None { Ok(offset) } else { Err(code) };
        appended.batches.iter().map(|batch| offset(batch.code(), batch.base_offset)).collect()
    }

    fn append_one(&mut self, batch: BatchDescription) -> Result<i64, Code> {
        self.append(&[batch])[0]
    }

    fn next_upload(&self) -> ObjectName {
        ObjectName { birth: self.state.slot().next().0, nonce: 1, counter: 0 }
    }

    fn identity(&mut self, command: Kind) -> Result<ProducerIdentity, Code> {
        match self.run(command)? {
            outcome::Kind::Identity(identity) => Ok(identity),
            other => panic!("{other:?}"),
        }
    }

    fn register(&mut self) -> ProducerIdentity {
        self.identity(Kind::RegisterProducer(RegisterProducer::default())).unwrap()
    }

    fn log(&self, partition: PartitionId) -> &Log {
        self.state.log(partition).unwrap()
    }

    /// The first and the next offset of each extent.
    fn extents(&self, partition: PartitionId) -> Vec<(i64, i64)> {
        self.log(partition).extents().iter().map(|extent| (extent.offsets.base.0, extent.offsets.end.0)).collect()
    }
}

/// Lets an administrative command in without its author, so that a test sees only the facts of its own subject.
pub(crate) fn decide_unaudited(draft: &mut Draft, command: Kind) -> Outcome {
    draft.authored = Some(Authored { principal: String::new(), routine: false, changes: Vec::new() });
    let outcome = draft.decide(&command.into()).unwrap();
    draft.authored = None;
    outcome
}

fn new_topic(name: &str, uuid: u128, partitions: i32, settings: &[(&str, &str)]) -> CreateTopic {
    let settings = settings.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    CreateTopic { name: name.into(), uuid: uuid.to_be_bytes().into(), partitions, settings, ..CreateTopic::default() }
}

/// A process on the machine numbered `machine`, which decides its addresses.
fn member(nonce: u64, machine: u64, zone: &str) -> Member {
    let host = format!("machine-{machine}");
    Member {
        process: Some(Process { nonce, peer_address: format!("{host}:9093"), host: host.clone() }),
        zone: zone.into(),
        endpoints: vec![Endpoint { host, port: 9092, ..Endpoint::default() }],
        reader_version: FORMAT_VERSION,
        ..Member::default()
    }
}

fn batch(partition: PartitionId, record_count: i32) -> BatchDescription {
    let topic = partition.topic.0;
    let partition = partition.index;
    BatchDescription { topic, partition, length: BATCH_BYTES, record_count, ..BatchDescription::default() }
}

fn sequenced(partition: PartitionId, producer: ProducerIdentity, base_sequence: i32, count: i32) -> BatchDescription {
    let ProducerIdentity { producer_id, epoch } = producer;
    let sequence = Sequence { producer_id, epoch, base_sequence, ..Sequence::default() };
    BatchDescription { sequence: Some(sequence), ..batch(partition, count) }
}

fn transactional(mut batch: BatchDescription, joins_transaction: bool) -> BatchDescription {
    batch.sequence = batch.sequence.map(|sequence| Sequence { transactional: true, joins_transaction, ..sequence });
    batch
}

/// Lays the batches end to end.
fn flush(upload: Option<ObjectName>, batches: &[BatchDescription]) -> Kind {
    let mut end = 0;
    let place = |batch: &BatchDescription| {
        end += u64::from(batch.length);
        BatchDescription { position: end - u64::from(batch.length), ..*batch }
    };
    Kind::Append(Append { upload, batches: batches.iter().map(place).collect(), dead_letters: None })
}
