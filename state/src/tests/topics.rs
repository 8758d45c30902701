use super::*;
use crate::proto::setting_change::Operation;
use crate::proto::{ConfigureTopic, DeleteTopic, GrowTopic, SettingChange};
use crate::settings::Scope;
use crate::{ObjectId, Offset, Topic, TopicId};

impl Cluster {
    fn configure(&mut self, replace: bool, changes: &[(Operation, &str, &str)]) -> Result<(), Code> {
        let change = |&(operation, name, value): &(Operation, &str, &str)| SettingChange {
            name: name.into(),
            operation: operation.into(),
            value: value.into(),
        };
        let changes = changes.iter().map(change).collect();
        self.run(Kind::ConfigureTopic(ConfigureTopic { topic: self.topic().id.0, replace, changes })).map(drop)
    }

    fn topic(&self) -> &Topic {
        self.state.topic_named("t").unwrap()
    }

    fn grow(&mut self, topic: u64, partitions: i32) -> Result<(), Code> {
        self.run(Kind::GrowTopic(GrowTopic { topic, partitions })).map(drop)
    }
}

#[test]
fn a_topic_is_found_by_name_number_and_uuid_and_has_empty_logs() {
    let (cluster, [_, last]) = Cluster::with_topic(&[]);
    let state = &cluster.state;
    let topic = cluster.topic();
    assert_eq!((state.topic(last.topic), state.topic_with_uuid(topic.uuid)), (Some(topic), Some(topic)));
    assert_eq!((cluster.log(last).start(), cluster.log(last).end()), (Offset(0), Offset(0)));
    for index in [-1, 2] {
        assert_eq!(state.log(PartitionId { index, ..last }), None);
    }
}

#[test]
fn names_follow_kafkas_rule() {
    let mut cluster = Cluster::default();
    for name in ["", ".", "..", "a b", "a/b", "é", "a\0", &"x".repeat(250)] {
        assert_eq!(cluster.create(name, 1, &[]), Err(Code::InvalidTopic), "{name:?}");
    }
    for name in ["...", "a", "A", "a.b_c-9", &"x".repeat(249)] {
        assert!(cluster.create(name, 1, &[]).is_ok(), "{name:?}");
    }
    assert_eq!(cluster.create("a", 1, &[]), Err(Code::TopicAlreadyExists));
}

#[test]
fn a_reserved_taken_or_malformed_uuid_is_refused() {
    let (mut cluster, [_]) = Cluster::with_topic(&[]);
    let short = CreateTopic { uuid: vec![7; 15], ..new_topic("u", 0, 1, &[]) };
    for create in [0, 1, cluster.topic().uuid].map(|uuid| new_topic("u", uuid, 1, &[])).into_iter().chain([short]) {
        assert_eq!(cluster.run(Kind::CreateTopic(create)), Err(Code::InvalidRequest));
    }
}

#[test]
fn partition_counts_only_grow() {
    let (mut cluster, [first, _]) = Cluster::with_topic(&[]);
    for count in [i32::MIN, -1, 0] {
        assert_eq!(cluster.create("u", count, &[]), Err(Code::InvalidPartitions));
    }
    for count in [i32::MIN, 1, 2] {
        assert_eq!(cluster.grow(first.topic.0, count), Err(Code::InvalidPartitions));
    }
    assert_eq!(cluster.grow(99, 3), Err(Code::UnknownTopicOrPartition));
    cluster.grow(first.topic.0, 3).unwrap();
    assert_eq!(cluster.append_one(batch(PartitionId { index: 2, ..first }, 1)), Ok(0));
}

#[test]
fn partitions_are_limited_and_deleting_a_topic_makes_room() {
    let mut cluster = Cluster::default();
    assert_eq!(cluster.create("large", 100_001, &[]), Err(Code::PolicyViolation));
    let topics: Vec<_> = (10..25).map(|number| cluster.create(&format!("t{number}"), 99_999, &[]).unwrap()).collect();
    topics.iter().for_each(|&topic| cluster.grow(topic, 100_000).unwrap());
    assert_eq!(cluster.create("t6", 1, &[]), Err(Code::PolicyViolation));
    cluster.run(Kind::DeleteTopic(DeleteTopic { topic: topics[0] })).unwrap();
    assert!(cluster.create("t6", 100_000, &[]).is_ok());
}

#[test]
fn a_topic_created_again_shares_only_its_name_and_has_a_higher_leader_epoch() {
    let (mut cluster, [old]) = Cluster::with_topic(&[]);
    let upload = ObjectId::Upload(cluster.next_upload());
    cluster.append_one(batch(old, 5)).unwrap();
    let epoch = cluster.state.leader_epoch();
    let uuid = cluster.topic().uuid;
    let delete = Kind::DeleteTopic(DeleteTopic { topic: old.topic.0 });
    cluster.run(delete.clone()).unwrap();
    assert_eq!(cluster.state.live_bytes(upload), 0);

    let new = PartitionId::new(cluster.create("t", 1, &[]).unwrap(), 0);
    assert_eq!(cluster.run(delete), Err(Code::UnknownTopicOrPartition));
    assert_eq!(cluster.append(&[batch(old, 1), batch(new, 1)]), [Err(Code::UnknownTopicOrPartition), Ok(0)]);
    assert_eq!((new.topic, cluster.state.topic_with_uuid(uuid)), (TopicId(2), None));
    assert!(cluster.state.leader_epoch() > epoch);
}

#[test]
fn every_default_is_a_valid_value_and_means_the_same_as_none() {
    let defaults: Vec<_> = Scope::Topic.settings().iter().map(|it| (it.name, it.default.unwrap())).collect();
    let mut stated = Cluster::default();
    stated.take_over(&member(1, 1, ""));
    stated.create("t", 1, &defaults).unwrap();
    let (unstated, [_]) = Cluster::with_topic(&[]);
    let settings = unstated.topic().settings;
    assert_eq!(stated.topic().settings, settings);
    assert_eq!((settings.delete, settings.compact, settings.log_append_time), (true, false, false));
    assert_eq!((settings.retention_ms, settings.retention_bytes), (Some(7 * DAY_MS), None));
}

#[test]
fn bad_settings_are_refused_at_creation_and_afterwards() {
    let (mut cluster, [_]) = Cluster::with_topic(&[("max.compaction.lag.ms", "10")]);
    for (name, value) in [
        ("retention.hours", "1"),
        ("retention.ms", "-2"),
        ("retention.ms", "1h"),
        ("retention.ms", ""),
        ("retention.ms", "9223372036854775808"),
        ("max.message.bytes", "2147483648"),
        ("cleanup.policy", "delete,shred"),
        ("message.timestamp.type", "createtime"),
        ("min.cleanable.dirty.ratio", "1.01"),
        ("min.cleanable.dirty.ratio", "NaN"),
        ("preallocate", "yes"),
        ("min.compaction.lag.ms", "11"),
        ("message.format.version", &"x".repeat(4097)),
    ] {
        let both = [("max.compaction.lag.ms", "10"), (name, value)];
        assert_eq!(cluster.create("u", 1, &both), Err(Code::InvalidConfig), "{name}");
        let changes = [(Operation::Set, "segment.ms", "5"), (Operation::Set, name, value)];
        assert_eq!(cluster.configure(false, &changes), Err(Code::InvalidConfig), "{name}");
    }
}

#[test]
fn a_value_padded_past_the_length_limit_is_refused() {
    let padded = format!("1{}", " ".repeat(5000));
    assert_eq!(Cluster::default().create("t", 1, &[("retention.ms", &padded)]), Err(Code::InvalidConfig));
}

#[test]
fn values_are_read_as_people_write_them() {
    let written = [("cleanup.policy", " compact , delete"), ("retention.ms", " 5 "), ("preallocate", "TRUE")];
    let settings = Cluster::with_topic::<1>(&written).0.topic().settings;
    assert_eq!((settings.compact, settings.delete, settings.retention_ms), (true, true, Some(5)));
}

#[test]
fn local_retention_follows_the_total_unless_it_is_set() {
    let local = |settings: &[(&str, &str)]| Cluster::with_topic::<1>(settings).0.topic().settings.local_retention_ms;
    assert_eq!(local(&[("retention.ms", "9")]), Some(9));
    assert_eq!(local(&[("retention.ms", "-1")]), None);
    assert_eq!(local(&[("retention.ms", "9"), ("local.retention.ms", "0")]), Some(0));
}

#[test]
fn lists_are_edited_starting_from_their_default_and_only_lists_are() {
    let (mut cluster, [_]) = Cluster::with_topic(&[]);
    cluster.configure(false, &[(Operation::Append, "cleanup.policy", "compact,delete")]).unwrap();
    assert_eq!(cluster.topic().overrides["cleanup.policy"], "delete,compact");
    cluster.configure(false, &[(Operation::Subtract, "cleanup.policy", "delete")]).unwrap();
    assert_eq!((cluster.topic().settings.compact, cluster.topic().settings.delete), (true, false));
    cluster.configure(false, &[(Operation::Delete, "cleanup.policy", "")]).unwrap();
    assert!(cluster.topic().overrides.is_empty() && cluster.topic().settings.delete);
    assert_eq!(cluster.configure(false, &[(Operation::Append, "retention.ms", "1")]), Err(Code::InvalidConfig));
}

#[test]
fn replacing_drops_the_other_settings_and_no_change_records_nothing() {
    let (mut cluster, [_]) = Cluster::with_topic(&[("retention.ms", "1"), ("segment.ms", "2")]);
    cluster.configure(false, &[(Operation::Set, "retention.ms", "1")]).unwrap();
    assert_eq!(cluster.facts, []);
    cluster.configure(true, &[(Operation::Set, "retention.ms", "1")]).unwrap();
    assert_eq!(cluster.topic().overrides.keys().collect::<Vec<_>>(), ["retention.ms"]);
}
