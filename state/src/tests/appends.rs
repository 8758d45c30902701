use super::*;
use crate::{ObjectId, Offset, Source, WalSource};

fn sources(log: &Log) -> Vec<WalSource> {
    let wal = |source: &Source| match source {
        Source::Wal(wal) => *wal,
        other => panic!("{other:?}"),
    };
    log.extents().iter().map(|extent| wal(&extent.source)).collect()
}

#[test]
fn neighbouring_batches_of_a_partition_share_an_extent() {
    let (mut cluster, [a, b]) = Cluster::with_topic(&[]);
    cluster.join(&member(1, 1, ""));
    let object = ObjectId::Upload(cluster.next_upload());
    let stamped = |max_timestamp, header_checksum, batch| BatchDescription { max_timestamp, header_checksum, ..batch };
    let batches = [batch(b, 1), stamped(9, 11, batch(a, 2)), stamped(4, 22, batch(a, 3))];
    assert_eq!(cluster.append(&batches), [Ok(0), Ok(0), Ok(2)]);

    assert_eq!((cluster.extents(a), cluster.extents(b)), (vec![(0, 5)], vec![(0, 1)]));
    let checksum = [11, 22].into_iter().fold(0, WalSource::fold_checksum);
    assert_eq!(
        sources(cluster.log(a)),
        [WalSource { object, position: 100, length: 200, checksum, append_time: false }]
    );
    let extent = &cluster.log(a).extents()[0];
    assert_eq!((extent.max_timestamp, extent.leader_epoch), (9, cluster.state.leader_epoch()));
    assert_eq!(cluster.state.live_bytes(object), 300);
    assert_eq!(cluster.append_one(batch(a, 1)), Ok(5));
}

#[test]
fn a_duplicate_splits_an_extent_and_its_bytes_belong_to_none() {
    let (mut cluster, [a]) = Cluster::with_topic(&[]);
    let producer = cluster.register();
    let object = ObjectId::Upload(cluster.next_upload());
    let first = sequenced(a, producer, 0, 2);
    let second = sequenced(a, producer, 2, 3);
    assert_eq!(cluster.append(&[first, first, second]), [Ok(0), Ok(0), Ok(2)]);

    assert_eq!(cluster.extents(a), [(0, 2), (2, 5)]);
    let places: Vec<_> = sources(cluster.log(a)).iter().map(|wal| (wal.position, wal.length)).collect();
    assert_eq!(places, [(0, 100), (200, 100)]);
    assert_eq!(cluster.state.live_bytes(object), 200);
}

#[test]
fn a_refused_batch_takes_no_offsets_and_spares_its_neighbours() {
    let (mut cluster, [a]) = Cluster::with_topic(&[]);
    let batches = [batch(a, 1), batch(a, 0), batch(a, -1), batch(PartitionId { index: 1, ..a }, 1), batch(a, 1)];
    let invalid = Err(Code::InvalidRecord);
    assert_eq!(cluster.append(&batches), [Ok(0), invalid, invalid, Err(Code::UnknownTopicOrPartition), Ok(1)]);
    assert_eq!(cluster.extents(a), [(0, 1), (1, 2)]);
    assert_eq!(cluster.append_one(batch(a, 0)), invalid);
    assert_eq!(cluster.facts, []);
}

#[test]
fn an_extent_stops_growing_at_a_mebibyte_but_holds_any_one_batch() {
    let (mut cluster, [a]) = Cluster::with_topic(&[]);
    cluster.append(&[512 << 10, 512 << 10, 1, 5 << 20, 1].map(|length| BatchDescription { length, ..batch(a, 1) }));
    assert_eq!(cluster.extents(a), [(0, 2), (2, 3), (3, 4), (4, 5)]);
}

#[test]
fn inline_bytes_are_placed_within_their_entry_and_uploaded_ones_are_not() {
    let (mut cluster, [a]) = Cluster::with_topic(&[]);
    let upload = cluster.next_upload();
    cluster.entry(|draft| {
        draft.inline_position = 700;
        draft.decide(&flush(None, &[batch(a, 1)]).into()).unwrap();
        draft.inline_position = 800;
        draft.decide(&flush(Some(upload), &[batch(a, 1)]).into()).unwrap();
    });
    let places: Vec<_> = sources(cluster.log(a)).iter().map(|wal| (wal.object, wal.position)).collect();
    assert_eq!(places, [(ObjectId::Entry(cluster.state.slot()), 700), (ObjectId::Upload(upload), 0)]);
}

#[test]
fn log_append_time_is_the_entrys_time_for_a_later_duplicate_too() {
    let (mut cluster, [a]) = Cluster::with_topic(&[("message.timestamp.type", "LogAppendTime")]);
    let sent = BatchDescription { max_timestamp: 99_999, ..sequenced(a, cluster.register(), 0, 1) };
    for now_ms in [500, 900] {
        cluster.now_ms = now_ms;
        let Ok(outcome::Kind::Appended(appended)) = cluster.run(flush(None, &[sent])) else { panic!() };
        assert_eq!(appended.batches[0].append_time_ms, Some(500));
    }
    assert_eq!(cluster.log(a).extents()[0].max_timestamp, 500);
    assert!(sources(cluster.log(a))[0].append_time);
}

#[test]
fn a_long_log_finds_each_offset_and_spans_several_checkpoint_records() {
    let (mut cluster, [a, b]) = Cluster::with_topic(&[]);
    cluster.append(&[batch(a, 2), batch(b, 1)].repeat(1100));
    for offset in 0..2200 {
        assert_eq!(cluster.log(a).extent_index(Offset(offset)), Some(offset as usize / 2));
    }
    assert_eq!(cluster.log(a).extents_from(Offset(2200)).count(), 0);
}

#[test]
fn a_fact_that_does_not_continue_its_log_is_an_error() {
    let (mut cluster, [a]) = Cluster::with_topic(&[]);
    let before = cluster.state.clone();
    cluster.append_one(batch(a, 1)).unwrap();
    assert!(cluster.state.apply(0, &cluster.facts).is_err(), "an overlap");
    cluster.append_one(batch(a, 1)).unwrap();
    assert!(before.apply(0, &cluster.facts).is_err(), "a gap");
}
