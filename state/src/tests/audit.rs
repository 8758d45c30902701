use super::*;
use crate::proto::{self, Actor, AuditEvent, AuditTip, DeleteTopic, GrowTopic, audit_command, audit_record, record};

fn alice() -> Actor {
    Actor { principal: "User:alice".into(), host: "10.0.0.1".into(), client_id: "é".repeat(1000), ..Actor::default() }
}

fn copied(objects: u64, events: u64) -> Kind {
    audit_command::Kind::Copied(AuditTip { objects, hash: vec![1; 32], events }).into()
}

#[test]
fn a_change_and_its_event_share_an_entry_and_a_refusal_has_neither() {
    let (mut cluster, [partition]) = Cluster::with_topic(&[]);
    let topic = partition.topic.0;
    cluster.now_ms = 77;
    assert_eq!(
        cluster.run(Kind::GrowTopic(GrowTopic { topic, partitions: 1 }).by(alice())),
        Err(Code::InvalidPartitions)
    );
    cluster.run(Kind::DeleteTopic(DeleteTopic { topic }).by(alice())).unwrap();
    let expected = AuditEvent {
        sequence: 1,
        slot: cluster.state.slot().0,
        time_ms: 77,
        actor: Some(Actor { client_id: "é".repeat(128), ..alice() }),
        action: "topic.delete".into(),
        resource: "t".into(),
        details: Default::default(),
    };
    assert_eq!(cluster.state.audit().waiting().collect::<Vec<_>>(), [&expected]);
    assert_eq!(cluster.state.audited_below(), cluster.state.slot());
}

#[test]
fn only_the_next_object_with_events_that_wait_moves_the_tip() {
    let (mut cluster, [partition]) = Cluster::with_topic(&[]);
    for partitions in 2..5 {
        cluster.run(Kind::GrowTopic(GrowTopic { topic: partition.topic.0, partitions }).by(alice())).unwrap();
    }
    for (objects, events, left) in [(2, 1, 3), (1, 0, 3), (1, 4, 3), (1, 2, 1), (1, 3, 1), (2, 3, 0)] {
        cluster.run(copied(objects, events)).unwrap();
        assert_eq!(cluster.state.audit().waiting().len(), left);
    }
    assert_eq!(
        (cluster.state.audited_below(), cluster.state.audit().waiting_bytes()),
        (cluster.state.slot().next(), 0)
    );
}

#[test]
fn a_change_that_cannot_be_recorded_is_not_made() {
    let (mut cluster, [partition]) = Cluster::with_topic(&[]);
    let large = AuditEvent { sequence: 1, resource: "x".repeat(80 << 20), ..AuditEvent::default() };
    let large = crate::proto::AuditRecord { kind: Some(audit_record::Kind::Waiting(large)) };
    cluster.state.restore(Record { kind: Some(record::Kind::Audit(large)) }).unwrap();
    let delete = Kind::DeleteTopic(DeleteTopic { topic: partition.topic.0 }).by(alice());
    assert_eq!(cluster.run(delete.clone()), Err(Code::PolicyViolation));
    cluster.run(copied(1, 1)).unwrap();
    cluster.run(delete).unwrap();
}

#[test]
fn trims_cannot_take_the_room_that_other_changes_need_and_routine_ones_take_none() {
    let (mut cluster, [partition]) = Cluster::with_topic(&[]);
    cluster.append_one(batch(partition, 10)).unwrap();
    let large = AuditEvent { sequence: 1, resource: "x".repeat(64 << 20), ..AuditEvent::default() };
    let large = crate::proto::AuditRecord { kind: Some(audit_record::Kind::Waiting(large)) };
    cluster.state.restore(Record { kind: Some(record::Kind::Audit(large)) }).unwrap();
    let trim = Kind::Trim(proto::Trim { partition: Some(partition.into()), log_start: 1 });
    assert_eq!(cluster.run(trim.clone().by(alice())), Err(Code::PolicyViolation));
    cluster.run(trim.routinely_by(alice())).unwrap();
    assert_eq!((cluster.log(partition).start().0, cluster.state.audit().waiting().len()), (1, 1));
    cluster.run(Kind::DeleteTopic(DeleteTopic { topic: partition.topic.0 }).by(alice())).unwrap();
}

#[test]
fn an_administrative_command_without_its_author_is_refused() {
    let (mut cluster, [partition]) = Cluster::with_topic(&[]);
    let topic = partition.topic.0;
    let outside_commit = proto::CommitOffsets { generation: -1, ..Default::default() };
    for command in [
        Kind::CreateTopic(new_topic("other", 99, 1, &[])),
        Kind::GrowTopic(GrowTopic { topic, partitions: 2 }),
        Kind::ConfigureTopic(proto::ConfigureTopic { topic, ..Default::default() }),
        Kind::DeleteTopic(DeleteTopic { topic }),
        Kind::Trim(proto::Trim::default()),
        Kind::SetHistory(proto::SetHistory { window_ms: 1, may_shorten: true }),
        Kind::AlterQuota(proto::AlterQuota::default()),
        Kind::UpdateFeatures(proto::UpdateFeatures::default()),
        proto::tiering_command::Kind::Hold(proto::HoldHistory { for_ms: 1 }).into(),
        proto::security_command::Kind::CreateAcls(proto::AclList::default()).into(),
        proto::GroupCommand::of("g", proto::group_command::Kind::DeleteGroup(proto::DeleteGroup {})),
        proto::GroupCommand::of("g", proto::group_command::Kind::CommitOffsets(outside_commit)),
    ] {
        // The author of the command before it does not count.
        let outcome = cluster.entry(|draft| {
            draft.decide(&copied(9, 9).by(alice()).into()).unwrap();
            draft.decide(&command.clone().into()).unwrap()
        });
        assert_eq!(outcome.into_result().unwrap_err().message, "an administrative command needs its author");
        assert_eq!(cluster.facts, [], "{command:?}");
    }
}
