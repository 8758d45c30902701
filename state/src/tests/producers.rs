use super::*;
use crate::proto::{DeleteTopic, ExpireProducers, SkipBatches};

const OUT_OF_ORDER: Result<i64, Code> = Err(Code::OutOfOrderSequenceNumber);

#[test]
fn sequences_start_at_zero_and_leave_no_gap_on_each_partition() {
    let (mut cluster, [a, b]) = Cluster::with_topic(&[]);
    let producer = cluster.register();
    assert_eq!(cluster.append_one(sequenced(a, producer, 1, 1)), OUT_OF_ORDER);
    assert_eq!(cluster.append_one(sequenced(a, producer, 0, 3)), Ok(0));
    for (base_sequence, count) in [(4, 1), (2, 1), (0, 2), (0, 4)] {
        assert_eq!(cluster.append_one(sequenced(a, producer, base_sequence, count)), OUT_OF_ORDER);
    }
    assert_eq!(cluster.append(&[sequenced(a, producer, 3, 1), sequenced(b, producer, 3, 1)]), [Ok(3), OUT_OF_ORDER]);
}

#[test]
fn a_producer_may_begin_just_after_its_skipped_batches_or_at_zero() {
    let mut cluster = Cluster::default();
    cluster.take_over(&member(1, 1, ""));
    let topic = cluster.create("t", 3, &[]).unwrap();
    let [a, b, c] = [0, 1, 2].map(|index| PartitionId::new(topic, index));
    let producer = cluster.register();
    for (base_sequence, is_recorded) in [(2, false), (0, true), (2, true), (6, false)] {
        let batches = [a, b].map(|partition| sequenced(partition, producer, base_sequence, 2)).into();
        cluster.run(Kind::SkipBatches(SkipBatches { batches })).unwrap();
        assert_eq!(!cluster.facts.is_empty(), is_recorded, "{base_sequence}");
    }
    assert_eq!((cluster.state.producers_of(a).count(), cluster.state.producer_windows()), (0, 2));
    let bumped = ProducerIdentity { epoch: 1, ..producer };
    for (partition, producer, base_sequence) in [(a, producer, 2), (a, producer, 5), (a, bumped, 4), (c, producer, 4)] {
        assert_eq!(cluster.append_one(sequenced(partition, producer, base_sequence, 1)), OUT_OF_ORDER);
    }
    let firsts = [sequenced(a, producer, 4, 1), sequenced(b, producer, 0, 1)];
    assert_eq!([cluster.append(&firsts), cluster.append(&firsts)], [[Ok(0); 2]; 2]);
    assert!(!cluster.state.can_skip(&sequenced(b, producer, 0, 1)));
    assert_eq!(cluster.append_one(sequenced(b, producer, 4, 1)), OUT_OF_ORDER);
}

#[test]
fn the_last_five_batches_are_known_again_with_their_offsets() {
    let (mut cluster, [a]) = Cluster::with_topic(&[]);
    let producer = cluster.register();
    cluster.append_one(batch(a, 10)).unwrap();
    let sent = [0, 2, 4, 6, 8, 10].map(|base_sequence| sequenced(a, producer, base_sequence, 2));
    cluster.append(&sent);
    assert_eq!(cluster.append(&sent), [OUT_OF_ORDER, Ok(12), Ok(14), Ok(16), Ok(18), Ok(20)]);
    assert_eq!(cluster.facts, []);
}

#[test]
fn a_sequence_wraps_to_zero_between_batches_and_within_one() {
    for (before_wrap, next_sequence) in [(3, 0), (2, 1), (1, 2)] {
        let (mut cluster, [a]) = Cluster::with_topic(&[]);
        let producer = cluster.register();
        let filled = i32::MAX - (before_wrap - 1);
        cluster.append_one(sequenced(a, producer, 0, filled)).unwrap();
        let wrapping = sequenced(a, producer, filled, 3);
        let offset = i64::from(filled);
        assert_eq!(cluster.append_one(wrapping), Ok(offset));
        assert_eq!(cluster.append_one(sequenced(a, producer, next_sequence + 1, 1)), OUT_OF_ORDER);
        assert_eq!(cluster.append(&[sequenced(a, producer, next_sequence, 1), wrapping]), [Ok(offset + 3), Ok(offset)]);
    }
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old_one() {
    let (mut cluster, [a]) = Cluster::with_topic(&[]);
    let old = cluster.register();
    let new = ProducerIdentity { epoch: 1, ..old };
    cluster.append_one(sequenced(a, old, 0, 1)).unwrap();
    let batches = [sequenced(a, new, 1, 1), sequenced(a, new, 0, 1), sequenced(a, old, 0, 1), sequenced(a, old, 1, 1)];
    let fenced = Err(Code::InvalidProducerEpoch);
    assert_eq!(cluster.append(&batches), [OUT_OF_ORDER, Ok(1), fenced, fenced]);
    assert_eq!(
        cluster.append_one(sequenced(a, ProducerIdentity { epoch: 65_537, ..old }, 1, 1)),
        Err(Code::InvalidRecord)
    );
}

#[test]
fn an_idle_producer_expires_and_may_go_on_from_where_it_was() {
    let (mut cluster, [a]) = Cluster::with_topic(&[]);
    let idle = cluster.register();
    let active = cluster.register();
    cluster.append(&[sequenced(a, idle, 0, 1), sequenced(a, active, 0, 1)]);
    let remembered_at = |cluster: &mut Cluster, now_ms| {
        cluster.now_ms = now_ms;
        cluster.run(Kind::ExpireProducers(ExpireProducers {})).unwrap();
        cluster.state.producers_of(a).map(|(id, _)| id).collect::<Vec<_>>()
    };
    assert_eq!(remembered_at(&mut cluster, DAY_MS), [idle.producer_id, active.producer_id]);
    assert_eq!(cluster.facts, []);
    cluster.append_one(sequenced(a, active, 1, 1)).unwrap();
    assert_eq!(remembered_at(&mut cluster, DAY_MS + 1), [active.producer_id]);

    assert_eq!(cluster.register().producer_id, 2 << 16, "an id is never given twice");
    assert_eq!(cluster.append(&[sequenced(a, idle, 1, 1), sequenced(a, idle, 3, 1)]), [Ok(3), OUT_OF_ORDER]);
}

#[test]
fn a_producer_goes_on_counting_in_a_topic_that_was_created_again() {
    let (mut cluster, [old]) = Cluster::with_topic(&[]);
    let producer = cluster.register();
    cluster.append_one(sequenced(old, producer, 0, 4)).unwrap();
    cluster.run(Kind::DeleteTopic(DeleteTopic { topic: old.topic.0 })).unwrap();
    let new = PartitionId::new(cluster.create("t", 1, &[]).unwrap(), 0);
    assert_eq!(cluster.append_one(sequenced(new, producer, 4, 1)), Ok(0));
    assert_eq!(cluster.state.producers_of(old).count(), 0);
}

#[test]
fn an_id_from_another_cluster_may_write_and_is_not_given_out() {
    let (mut cluster, [a]) = Cluster::with_topic(&[]);
    for producer_id in [1 << 16, i64::MAX] {
        cluster.append_one(sequenced(a, ProducerIdentity { producer_id, epoch: 3 }, 77, 1)).unwrap();
    }
    assert_eq!([cluster.register().producer_id, cluster.register().producer_id], [0, 2 << 16]);
}
