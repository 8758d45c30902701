use sakia_kernels::transaction::TransactionStatus;

use super::*;
use crate::proto::{
    AddToTransaction, ConfigureCluster, DeleteTopic, EndTransaction, ExpireTransactions, InitTransactions,
    SettingChange, StoreWait, StoreWaits, TransactionBound, fact,
};
use crate::{Offset, OffsetRange, Source};

const TIMEOUT_MS: i32 = 1000;
const FENCED: Result<ProducerIdentity, Code> = Err(Code::ProducerFenced);
const INVALID_STATE: Result<ProducerIdentity, Code> = Err(Code::InvalidTxnState);

/// A client with a transactional id.
#[derive(Clone, Copy)]
struct Client {
    id: &'static str,
    identity: ProducerIdentity,
    version_2: bool,
}

impl Client {
    fn new(cluster: &mut Cluster, id: &'static str, version_2: bool) -> Client {
        Client { id, identity: init(cluster, id, None).unwrap(), version_2 }
    }

    fn add(&self, cluster: &mut Cluster, partitions: &[PartitionId]) -> Result<(), Code> {
        let partitions = partitions.iter().map(|&partition| partition.into()).collect();
        let add = AddToTransaction { transactional_id: self.id.into(), producer: Some(self.identity), partitions };
        cluster.run(Kind::AddToTransaction(add)).map(drop)
    }

    fn send(&self, cluster: &mut Cluster, partition: PartitionId, sequence: i32) -> Result<i64, Code> {
        cluster.append_one(transactional(sequenced(partition, self.identity, sequence, 1), self.version_2))
    }

    /// Writes a record as a client of its version does.
    fn write(&self, cluster: &mut Cluster, partition: PartitionId, sequence: i32) -> i64 {
        if !self.version_2 {
            self.add(cluster, &[partition]).unwrap();
        }
        self.send(cluster, partition, sequence).unwrap()
    }

    fn end(&self, cluster: &mut Cluster, commit: bool) -> Result<ProducerIdentity, Code> {
        let transactional_id = self.id.into();
        let producer = Some(self.identity);
        let end = EndTransaction { transactional_id, producer, commit, bumps_epoch: self.version_2 };
        cluster.identity(Kind::EndTransaction(end))
    }

    fn bumped(self) -> Client {
        Client { identity: ProducerIdentity { epoch: self.identity.epoch + 1, ..self.identity }, ..self }
    }
}

fn init(cluster: &mut Cluster, id: &str, producer: Option<ProducerIdentity>) -> Result<ProducerIdentity, Code> {
    let init = InitTransactions { transactional_id: id.into(), timeout_ms: TIMEOUT_MS, producer, holder: 0 };
    cluster.identity(Kind::InitTransactions(init))
}

fn expire_at(cluster: &mut Cluster, now_ms: i64, ids: bool) {
    cluster.now_ms = now_ms;
    cluster.run(Kind::ExpireTransactions(ExpireTransactions { ids, waits: None })).unwrap();
}

fn stable(cluster: &Cluster, partition: PartitionId) -> i64 {
    cluster.log(partition).visibility(Offset(0), true).read_limit.0
}

/// Each marker's offset, epoch, and whether it commits.
fn markers(cluster: &Cluster, partition: PartitionId) -> Vec<(i64, i32, bool)> {
    let extents = cluster.log(partition).extents().iter();
    extents
        .filter_map(|extent| match &extent.source {
            Source::Marker(marker) => Some((extent.offsets.base.0, marker.epoch, marker.commit)),
            _ => None,
        })
        .collect()
}

/// The first offsets of the aborted transactions that a reader of these offsets is told of.
fn aborted(cluster: &Cluster, partition: PartitionId, base: i64, end: i64) -> Vec<i64> {
    cluster.log(partition).aborted_in(OffsetRange::new(base, end)).iter().map(|aborted| aborted.first_offset).collect()
}

#[test]
fn one_entry_ends_a_transaction_on_all_its_partitions_and_a_repeat_changes_nothing() {
    for (version_2, commit) in [(false, false), (false, true), (true, false), (true, true)] {
        let (mut cluster, [a, b, untouched]) = Cluster::with_topic(&[]);
        let client = Client::new(&mut cluster, "x", version_2);
        cluster.append_one(batch(a, 2)).unwrap();
        assert_eq!([client.write(&mut cluster, a, 0), client.write(&mut cluster, b, 0)], [2, 0]);
        cluster.append_one(batch(a, 1)).unwrap();
        assert_eq!([stable(&cluster, a), stable(&cluster, b)], [2, 0]);

        let next = if version_2 { client.bumped().identity } else { client.identity };
        assert_eq!(client.end(&mut cluster, commit), Ok(next));
        assert_eq!([stable(&cluster, a), stable(&cluster, b), stable(&cluster, untouched)], [5, 2, 0]);
        assert_eq!(
            [markers(&cluster, a), markers(&cluster, b)],
            [[(4, next.epoch, commit)], [(1, next.epoch, commit)]]
        );
        assert_eq!(aborted(&cluster, a, 0, 5), if commit { vec![] } else { vec![2] });

        assert_eq!((client.end(&mut cluster, commit), cluster.facts.len()), (Ok(next), 0));
        assert_eq!(client.end(&mut cluster, !commit), INVALID_STATE);
    }
}

#[test]
fn in_version_1_a_write_needs_its_partition_added_to_the_present_transaction() {
    let (mut cluster, [a, b]) = Cluster::with_topic(&[]);
    let client = Client::new(&mut cluster, "x", false);
    assert_eq!([client.end(&mut cluster, true), client.end(&mut cluster, false)], [INVALID_STATE; 2]);
    assert_eq!(client.add(&mut cluster, &[b, PartitionId::new(9, 0)]), Err(Code::UnknownTopicOrPartition));
    client.write(&mut cluster, a, 0);
    assert_eq!((client.add(&mut cluster, &[a]), cluster.facts.len()), (Ok(()), 0));
    assert_eq!(client.send(&mut cluster, b, 0), Err(Code::InvalidTxnState));
    assert_eq!(cluster.append_one(sequenced(a, client.identity, 1, 1)), Err(Code::InvalidTxnState));

    client.end(&mut cluster, true).unwrap();
    assert_eq!(client.send(&mut cluster, a, 1), Err(Code::InvalidTxnState), "a late write would hang");
    assert_eq!(client.send(&mut cluster, a, 0), Ok(0), "a duplicate is still known");
    assert_eq!(client.write(&mut cluster, a, 1), 2, "the sequence goes on");
}

#[test]
fn in_version_2_nothing_late_reaches_the_next_transaction() {
    let (mut cluster, [a, b]) = Cluster::with_topic(&[]);
    let first = Client::new(&mut cluster, "x", true);
    first.write(&mut cluster, a, 0);
    first.end(&mut cluster, false).unwrap();
    let second = first.bumped();
    assert_eq!(second.send(&mut cluster, a, 1), Err(Code::OutOfOrderSequenceNumber));
    assert_eq!(second.write(&mut cluster, a, 0), 2);

    assert_eq!([first.send(&mut cluster, a, 1), first.send(&mut cluster, b, 0)], [Err(Code::InvalidProducerEpoch); 2]);
    assert_eq!(first.end(&mut cluster, false), FENCED);
    assert_eq!(cluster.state.transaction("x").unwrap().status, TransactionStatus::Open);
}

#[test]
fn in_version_2_aborting_nothing_fences_the_writes_on_their_way() {
    let (mut cluster, [a]) = Cluster::with_topic(&[]);
    let client = Client::new(&mut cluster, "x", true);
    assert_eq!(client.end(&mut cluster, true), INVALID_STATE);
    assert_eq!(client.end(&mut cluster, false), Ok(client.bumped().identity));
    assert_eq!(client.send(&mut cluster, a, 0), Err(Code::InvalidProducerEpoch));
}

#[test]
fn a_new_producer_aborts_and_fences_the_one_before_it() {
    for version_2 in [false, true] {
        let (mut cluster, [a]) = Cluster::with_topic(&[]);
        let old = Client::new(&mut cluster, "x", version_2);
        old.write(&mut cluster, a, 0);
        let new = Client::new(&mut cluster, "x", version_2);
        assert_eq!((new.identity, markers(&cluster, a)), (old.bumped().identity, vec![(1, 1, false)]));

        assert_eq!(old.send(&mut cluster, a, 1), Err(Code::InvalidProducerEpoch));
        assert_eq!(old.add(&mut cluster, &[a]), Err(Code::ProducerFenced));
        assert_eq!([old.end(&mut cluster, true), old.end(&mut cluster, false)], [FENCED; 2]);
        assert_eq!(init(&mut cluster, "x", Some(old.identity)), FENCED);
        assert_eq!(new.write(&mut cluster, a, 0), 2);
    }
}

#[test]
fn a_producers_own_bump_can_be_repeated() {
    let mut cluster = Cluster::default();
    let client = Client::new(&mut cluster, "x", false);
    for _ in 0..2 {
        assert_eq!(init(&mut cluster, "x", Some(client.identity)), Ok(client.bumped().identity));
    }
    assert_eq!(cluster.facts, []);
}

#[test]
fn a_transaction_times_out_from_its_beginning_and_can_no_longer_commit() {
    for version_2 in [false, true] {
        let (mut cluster, [a]) = Cluster::with_topic(&[]);
        let client = Client::new(&mut cluster, "x", version_2);
        cluster.now_ms = 5000;
        client.write(&mut cluster, a, 0);
        expire_at(&mut cluster, 6000, true);
        assert_eq!(cluster.facts, []);
        client.write(&mut cluster, a, 1);
        expire_at(&mut cluster, 6001, false);

        assert_eq!((stable(&cluster, a), aborted(&cluster, a, 0, 3)), (3, vec![0]));
        assert_eq!(client.send(&mut cluster, a, 2), Err(Code::InvalidProducerEpoch));
        assert_eq!(client.end(&mut cluster, true), if version_2 { INVALID_STATE } else { FENCED });
        assert_eq!(init(&mut cluster, "x", Some(client.identity)), Ok(client.bumped().identity));
    }
}

#[test]
fn an_unused_transactional_id_is_forgotten_after_a_week() {
    let (mut cluster, [a]) = Cluster::with_topic(&[]);
    let client = Client::new(&mut cluster, "x", true);
    expire_at(&mut cluster, 7 * DAY_MS, true);
    expire_at(&mut cluster, 7 * DAY_MS + 1, false);
    assert!(cluster.state.transaction("x").is_some());
    expire_at(&mut cluster, 7 * DAY_MS + 1, true);
    assert_eq!(client.send(&mut cluster, a, 0), Err(Code::InvalidProducerIdMapping));
    assert_eq!(client.end(&mut cluster, false), Err(Code::InvalidProducerIdMapping));
    assert_ne!(Client::new(&mut cluster, "x", true).identity.producer_id, client.identity.producer_id);
}

#[test]
fn when_the_epochs_are_used_up_the_producer_gets_a_new_id() {
    let (mut cluster, [a]) = Cluster::with_topic(&[]);
    let mut client = Client::new(&mut cluster, "x", true);
    client.identity.epoch = i32::from(i16::MAX) - 1;
    let aged = TransactionBound { transactional_id: "x".into(), producer: Some(client.identity), ..Default::default() };
    cluster.entry(|draft| draft.record(fact::Kind::TransactionBound(aged))).unwrap();
    client.write(&mut cluster, a, 0);

    let identity = ProducerIdentity { producer_id: 1 << 16, epoch: 0 };
    assert_eq!([client.end(&mut cluster, true), client.end(&mut cluster, true)], [Ok(identity); 2]);
    assert_eq!(markers(&cluster, a), [(1, i16::MAX.into(), true)]);
    assert!(client.send(&mut cluster, a, 1).is_err());
    assert_eq!(Client { identity, ..client }.write(&mut cluster, a, 0), 2);
}

#[test]
fn readers_wait_for_the_oldest_open_transaction_and_learn_of_each_abort_that_they_meet() {
    let (mut cluster, [a]) = Cluster::with_topic(&[]);
    let [long, short] = ["long", "short"].map(|id| Client::new(&mut cluster, id, false));
    assert_eq!([long.write(&mut cluster, a, 0), short.write(&mut cluster, a, 0)], [0, 1]);
    short.end(&mut cluster, false).unwrap();
    assert_eq!(stable(&cluster, a), 0);
    assert_eq!(short.write(&mut cluster, a, 1), 3);
    long.end(&mut cluster, false).unwrap();
    assert_eq!(stable(&cluster, a), 3);
    short.end(&mut cluster, true).unwrap();

    assert_eq!([aborted(&cluster, a, 0, 1), aborted(&cluster, a, 3, 6)], [[0], [0]]);
    assert_eq!((aborted(&cluster, a, 0, 2), aborted(&cluster, a, 5, 6)), (vec![1, 0], vec![]));
    cluster.trim(a, 3).unwrap();
    assert_eq!(aborted(&cluster, a, 0, 6), [0], "an abort is kept for as long as its marker");
}

#[test]
fn a_transaction_ends_though_one_of_its_topics_is_gone() {
    let (mut cluster, [a]) = Cluster::with_topic(&[]);
    let doomed = PartitionId::new(cluster.create("doomed", 1, &[]).unwrap(), 0);
    let client = Client::new(&mut cluster, "x", false);
    assert_eq!([client.write(&mut cluster, a, 0), client.write(&mut cluster, doomed, 0)], [0, 0]);
    cluster.run(Kind::DeleteTopic(DeleteTopic { topic: doomed.topic.0 })).unwrap();
    client.end(&mut cluster, true).unwrap();
    assert_eq!((stable(&cluster, a), cluster.state.log(doomed)), (2, None));
}

#[test]
fn ids_and_time_outs_are_bounded() {
    let mut cluster = Cluster::default();
    for id in ["", &"x".repeat(1025)] {
        assert_eq!(init(&mut cluster, id, None), Err(Code::InvalidRequest));
    }
    for timeout_ms in [-1, 0, 3_600_001] {
        let init = InitTransactions { transactional_id: "x".into(), timeout_ms, producer: None, holder: 0 };
        assert_eq!(cluster.run(Kind::InitTransactions(init)), Err(Code::InvalidTransactionTimeout));
    }
}

/// A cluster of some format with one transaction, which is opened at time 0.
fn opened_at_format(reader_version: u32) -> (Cluster, Client) {
    let mut cluster = Cluster::default();
    cluster.take_over(&Member { reader_version, ..member(1, 1, "") });
    let client = Client::new(&mut cluster, "x", false);
    client.add(&mut cluster, &[]).unwrap();
    (cluster, client)
}

fn gathered(client: Client, until_ms: i64, waits: &[(i64, i64)]) -> StoreWaits {
    let wait = |&(began_ms, ended_ms): &(i64, i64)| StoreWait {
        producer_id: client.identity.producer_id,
        began_ago_ms: (until_ms - began_ms) as u64,
        ended_ago_ms: (until_ms - ended_ms) as u64,
    };
    StoreWaits { until_ms, waits: waits.iter().map(wait).collect(), incomplete: false }
}

/// Says whether the review times a transaction out.
fn review(cluster: &mut Cluster, waits: StoreWaits) -> bool {
    cluster.now_ms = cluster.now_ms.max(waits.until_ms);
    let timed_out = cluster.entry(|draft| {
        let command = Kind::ExpireTransactions(ExpireTransactions { ids: false, waits: Some(waits) });
        decide_unaudited(draft, command).into_result().unwrap();
        !draft.timed_out().is_empty()
    });
    assert_eq!(timed_out, cluster.state.open_transactions().next().is_none());
    timed_out
}

#[test]
fn waits_for_the_store_count_once_however_they_overlap_and_however_often_they_are_told() {
    // From the start: 0 to 100, 200 to 700, and 800 to 900.
    let waits = [(800, 900), (300, 700), (-500, 100), (200, 400), (350, 360), (-900, -800)];
    for format in [1, 2] {
        let (mut cluster, client) = opened_at_format(format);
        assert!(!review(&mut cluster, gathered(client, 900, &waits)));
        assert_eq!(cluster.facts.len(), usize::from(format == 2));
        assert!(!review(&mut cluster, gathered(client, 1700, &waits)));
        assert!(cluster.facts.is_empty());
        assert!(review(&mut cluster, gathered(client, 1701, &waits)));
    }
}

#[test]
fn recorded_waits_outlive_the_brokers_that_told_of_them_but_not_their_transaction() {
    let (mut cluster, client) = opened_at_format(2);
    assert!(!review(&mut cluster, gathered(client, 1500, &[(100, 1500)])));
    assert!(!review(&mut cluster, gathered(client, 2000, &[(100, 2000)])));
    cluster.take_over(&member(2, 2, ""));
    assert!(!review(&mut cluster, gathered(client, 2900, &[])));
    assert!(review(&mut cluster.clone(), gathered(client, 2901, &[])));

    client.end(&mut cluster, true).unwrap();
    client.add(&mut cluster, &[]).unwrap();
    assert!(review(&mut cluster, gathered(client, 3901, &[(100, 2000)])));
}

#[test]
fn short_waits_count_and_cost_no_entry() {
    let (mut cluster, client) = opened_at_format(2);
    assert!(!review(&mut cluster, gathered(client, 1100, &[(0, 100)])));
    assert!(cluster.facts.is_empty());
}

#[test]
fn waits_extend_a_time_out_at_most_tenfold_and_never_past_the_clusters_maximum() {
    // A maximum that is lowered takes nothing from the time-out itself.
    for (maximum_ms, longest_ms) in [(3_600_000, 10_000), (2500, 2500), (400, 1000)] {
        let (mut cluster, client) = opened_at_format(2);
        let change = SettingChange {
            name: "transaction.max.timeout.ms".into(),
            value: maximum_ms.to_string(),
            ..SettingChange::default()
        };
        cluster.run(Kind::ConfigureCluster(ConfigureCluster { replace: false, changes: vec![change] })).unwrap();
        assert!(!review(&mut cluster, gathered(client, longest_ms, &[(0, longest_ms)])));
        assert!(review(&mut cluster, gathered(client, longest_ms + 1, &[(0, longest_ms + 1)])));
    }
}

#[test]
fn a_review_that_is_decided_late_judges_as_of_when_the_brokers_were_asked() {
    let (mut cluster, client) = opened_at_format(2);
    cluster.now_ms = 5000;
    assert!(!review(&mut cluster, gathered(client, 1000, &[])));
}

#[test]
fn a_broker_that_cannot_be_asked_delays_a_time_out_and_may_tell_of_its_waits_later() {
    let (mut cluster, client) = opened_at_format(2);
    let incomplete = |until_ms| StoreWaits { incomplete: true, ..gathered(client, until_ms, &[(3000, 4000)]) };
    assert!(!review(&mut cluster, incomplete(4000)));
    assert!(review(&mut cluster.clone(), incomplete(10_001)));
    assert!(!review(&mut cluster, gathered(client, 5000, &[(0, 3000), (3000, 4000)])));
}
