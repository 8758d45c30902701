use super::*;
use crate::proto::{
    DeleteTopic, ImportSections, ImportedPart, TopicRecord, Undelete, import_command, undelete_command,
};
use crate::{GRACE_MS, TopicId};

/// A cluster in which the topic "t" is on its way back as "u".
pub(super) fn undeleting() -> (Cluster, TopicId, TopicId) {
    let (mut cluster, [at]) = Cluster::newest_with_topic();
    let topic = TopicRecord { name: "u".into(), uuid: vec![7; 16], ..cluster.state.topic(at.topic).unwrap().record() };
    let undelete = Undelete { topic: Some(topic), source_name: "t".into(), ..Undelete::default() };
    cluster.run(undelete_command::Kind::Begin(undelete).into()).unwrap();
    let topic = cluster.state.undeletes().next().unwrap().topic_id();
    (cluster, at.topic, topic)
}

#[test]
fn a_topic_is_unseen_and_its_name_taken_until_it_is_whole_and_then_has_a_grace_period() {
    let (mut cluster, source, topic) = undeleting();
    let at = PartitionId { topic, index: 0 };
    let part = ImportedPart { partition: Some(at.into()), base_offset: 5, log_start: 5, ..ImportedPart::default() };
    cluster.run(import_command::Kind::Append(ImportSections { segment: None, parts: vec![part] }).into()).unwrap();
    assert!(cluster.state.topic_named("u").is_none() && cluster.state.topics().count() == 1);
    assert_eq!(cluster.create("u", 1, &[]), Err(Code::TopicAlreadyExists));
    assert!(cluster.state.without_open_work(|_| true).unwrap().log(at).is_none(), "a copy has no part of it");

    let version = cluster.state.topic_list_version();
    cluster.run(undelete_command::Kind::Finish(cluster.state.progress_as(source, topic)).into()).unwrap();
    assert_eq!((cluster.state.partition_named("u", 0), cluster.log(at).start().0), (Some(at), 5));
    assert_ne!(cluster.state.topic_list_version(), version);
    let graces = |cluster: &Cluster, now_ms| [source, topic].map(|topic| cluster.state.keeps_all(topic, now_ms));
    assert_eq!([GRACE_MS - 1, GRACE_MS].map(|now_ms| graces(&cluster, now_ms)), [[false, true], [false, false]]);
    cluster.run(Kind::end_grace()).unwrap();
    assert_eq!(graces(&cluster, 0), [false, false]);
}

#[test]
fn a_cancel_frees_the_name_and_never_deletes_a_topic_that_has_come_back() {
    let cancel = |topic: TopicId| undelete_command::Kind::Cancel(DeleteTopic { topic: topic.0 }).into();
    let (mut cluster, source, topic) = undeleting();
    let mut finished = cluster.clone();
    finished.run(undelete_command::Kind::Finish(cluster.state.progress_as(source, topic)).into()).unwrap();
    assert_eq!(finished.run(cancel(topic)), Err(Code::InvalidRequest));

    cluster.run(cancel(topic)).unwrap();
    assert_eq!(cluster.state.wanted_pins().count(), 0);
    cluster.create("u", 1, &[]).unwrap();
}
