use super::*;
use crate::proto::Trim;
use crate::{ObjectId, Offset};

impl Cluster {
    pub(super) fn trim(&mut self, partition: PartitionId, log_start: i64) -> Result<i64, Code> {
        match self.run(Kind::Trim(Trim { partition: Some(partition.into()), log_start }))? {
            outcome::Kind::Trimmed(trimmed) => Ok(trimmed.log_start),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn an_extent_goes_when_all_of_it_is_trimmed_and_an_object_when_all_its_extents_have() {
    let (mut cluster, [a, b]) = Cluster::with_topic(&[]);
    let object = ObjectId::Upload(cluster.next_upload());
    cluster.append(&[batch(a, 4), batch(b, 1), batch(a, 4)]);
    for (partition, log_start, extents, live_bytes) in [(a, 3, 2, 300), (a, 4, 1, 200), (a, 8, 0, 100), (b, 1, 0, 0)] {
        assert_eq!(cluster.trim(partition, log_start), Ok(log_start));
        assert_eq!(cluster.log(partition).start(), Offset(log_start));
        assert_eq!((cluster.extents(partition).len(), cluster.state.live_bytes(object)), (extents, live_bytes));
    }
    assert_eq!(cluster.append_one(batch(a, 1)), Ok(8));
}

#[test]
fn the_start_never_falls_and_never_passes_the_end() {
    let (mut cluster, [a, empty]) = Cluster::with_topic(&[]);
    cluster.append_one(batch(a, 5)).unwrap();
    cluster.trim(a, 3).unwrap();
    assert_eq!((cluster.trim(a, 1), cluster.facts.len()), (Ok(3), 0));
    assert_eq!((cluster.trim(empty, -1), cluster.facts.len()), (Ok(0), 0));
    assert_eq!([cluster.trim(a, 6), cluster.trim(a, -2)], [Err(Code::OffsetOutOfRange); 2]);
    assert_eq!(cluster.trim(PartitionId { index: 2, ..a }, 0), Err(Code::UnknownTopicOrPartition));
    assert_eq!(cluster.trim(a, -1), Ok(5));
}

#[test]
fn only_a_topic_that_is_compacted_and_not_deleted_refuses() {
    for (policy, expected) in [("compact", Err(Code::PolicyViolation)), ("compact,delete", Ok(1)), ("", Ok(1))] {
        let (mut cluster, [a]) = Cluster::with_topic(&[("cleanup.policy", policy)]);
        cluster.append_one(batch(a, 2)).unwrap();
        assert_eq!(cluster.trim(a, 1), expected, "{policy}");
    }
}
