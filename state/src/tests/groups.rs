use super::*;
use crate::proto::group_header::Phase;
use crate::proto::{
    ClassicPart, CommitOffsets, ConsumerPart, DeleteGroup, DeleteOffsets, DeleteTopic, EndTransaction, ExpireGroup,
    ExpireTransactions, GroupCommand, GroupHeader, GroupMember, GroupOffset, InitTransactions, OffsetsTransaction,
    RosterChange, SaveRoster, SubscribedTopic, Subscriptions, TopicAssignment, group_command,
};

const COORDINATOR: u64 = 1;

fn start<const N: usize>() -> (Cluster, [PartitionId; N]) {
    let (mut cluster, partitions) = Cluster::with_topic(&[]);
    cluster.join(&member(COORDINATOR, 1, ""));
    (cluster, partitions)
}

fn offset(partition: PartitionId, offset: i64) -> GroupOffset {
    GroupOffset { partition: Some(partition.into()), offset, ..GroupOffset::default() }
}

fn outsider(partition: PartitionId, value: i64) -> CommitOffsets {
    let offsets = vec![offset(partition, value)];
    CommitOffsets { coordinator: COORDINATOR, generation: -1, offsets, ..CommitOffsets::default() }
}

fn by(member_id: &str, generation: i32, partition: PartitionId) -> CommitOffsets {
    CommitOffsets { member_id: member_id.into(), generation, ..outsider(partition, generation.into()) }
}

fn pending(producer: ProducerIdentity, commit: CommitOffsets) -> CommitOffsets {
    let transaction = OffsetsTransaction { transactional_id: "tx".into(), producer: Some(producer), joins: true };
    CommitOffsets { transaction: Some(transaction), ..commit }
}

/// Generation 3 of a classic group whose one member, "m", is the instance "i" and reads `topic`.
fn classic(phase: Phase, topic: &str) -> RosterChange {
    let protocol_type = "consumer".into();
    let topics = vec![SubscribedTopic { name: topic.into(), ..SubscribedTopic::default() }];
    let id = "m".into();
    let instance_id = Some("i".into());
    let classic = Some(ClassicPart::default());
    RosterChange {
        header: Some(GroupHeader { phase: phase.into(), generation: 3, protocol_type, ..GroupHeader::default() }),
        subscriptions: Some(Subscriptions { known: true, topics }),
        members: vec![GroupMember { id, instance_id, classic, ..GroupMember::default() }],
        removed: Vec::new(),
    }
}

fn emptied() -> RosterChange {
    RosterChange { removed: vec!["m".into()], ..RosterChange::default() }
}

impl Cluster {
    fn group(&mut self, kind: group_command::Kind) -> Result<outcome::Kind, Code> {
        self.run(GroupCommand::of("g", kind))
    }

    fn save_from(&mut self, revision: u64, change: RosterChange) -> Result<(), Code> {
        let save = SaveRoster { coordinator: COORDINATOR, revision, change: Some(change), holder: 0 };
        self.group(group_command::Kind::SaveRoster(save)).map(drop)
    }

    fn save(&mut self, change: RosterChange) {
        self.save_from(self.state.group("g").map_or(0, |group| group.revision), change).unwrap();
    }

    fn commit_offsets(&mut self, commit: CommitOffsets) -> Result<(), Code> {
        self.group(group_command::Kind::CommitOffsets(commit)).map(drop)
    }

    fn committed(&self, group: &str, partition: PartitionId) -> Option<i64> {
        Some(self.state.group(group)?.offsets.get(partition)?.offset)
    }

    fn expire_group_at(&mut self, now_ms: i64) {
        self.now_ms = now_ms;
        let due = self.state.has_expired(self.state.group("g").unwrap(), now_ms);
        self.group(group_command::Kind::ExpireGroup(ExpireGroup {})).unwrap();
        assert_eq!(due, !self.facts.is_empty());
    }

    fn new_transactional_producer(&mut self) -> ProducerIdentity {
        let init = InitTransactions { transactional_id: "tx".into(), timeout_ms: 1000, producer: None, holder: 0 };
        self.identity(Kind::InitTransactions(init)).unwrap()
    }

    fn finish(&mut self, producer: ProducerIdentity, commit: bool) {
        let end =
            EndTransaction { transactional_id: "tx".into(), producer: Some(producer), commit, bumps_epoch: false };
        self.run(Kind::EndTransaction(end)).unwrap();
    }
}

#[test]
fn only_the_coordinator_changes_a_group_and_only_from_its_latest_revision() {
    let (mut cluster, [partition]) = start();
    cluster.save(classic(Phase::Settled, "t"));
    assert_eq!(cluster.save_from(0, emptied()), Err(Code::NotCoordinator));
    let revision = cluster.state.group("g").unwrap().revision;
    cluster.join(&member(2, 2, ""));
    cluster.depart(COORDINATOR, true);
    assert_eq!(cluster.save_from(revision, emptied()), Err(Code::NotCoordinator));
    assert_eq!(cluster.commit_offsets(by("m", 3, partition)), Err(Code::NotCoordinator));
    assert_eq!(cluster.commit_offsets(CommitOffsets { coordinator: 2, ..by("m", 3, partition) }), Ok(()));
}

#[test]
fn a_classic_group_fences_commits_by_member_instance_generation_and_phase() {
    let (mut cluster, [partition]) = start();
    assert_eq!(cluster.commit_offsets(by("m", 3, partition)), Err(Code::GroupIdNotFound));
    cluster.save(classic(Phase::Joining, "t"));
    let replaced = CommitOffsets { instance_id: Some("i".into()), ..by("old", 3, partition) };
    assert_eq!(cluster.commit_offsets(replaced), Err(Code::FencedInstanceId));
    assert_eq!(cluster.commit_offsets(outsider(partition, 1)), Err(Code::UnknownMemberId));
    assert_eq!(cluster.commit_offsets(by("other", 3, partition)), Err(Code::UnknownMemberId));
    assert_eq!(cluster.commit_offsets(by("m", 2, partition)), Err(Code::IllegalGeneration));
    assert_eq!(cluster.commit_offsets(by("m", 3, partition)), Ok(()));
    cluster.save(classic(Phase::Syncing, "t"));
    assert_eq!(cluster.commit_offsets(by("m", 3, partition)), Err(Code::RebalanceInProgress));

    let producer = cluster.new_transactional_producer();
    assert_eq!(cluster.commit_offsets(pending(producer, by("m", 2, partition))), Err(Code::IllegalGeneration));
    assert_eq!(cluster.commit_offsets(pending(producer, by("m", 3, partition))), Ok(()));
    assert_eq!(cluster.commit_offsets(pending(producer, outsider(partition, 1))), Ok(()));
}

#[test]
fn an_older_member_epoch_commits_only_what_has_been_held_ever_since() {
    let (mut cluster, [old, new, foreign]) = start();
    let assigned = vec![TopicAssignment { topic: old.topic.0, indexes: vec![0, 1], epochs: vec![2, 5] }];
    let consumer = Some(ConsumerPart { epoch: 5, assigned, ..ConsumerPart::default() });
    let members = vec![GroupMember { id: "m".into(), consumer, ..GroupMember::default() }];
    cluster.save(RosterChange { members, ..RosterChange::default() });
    for (partition, accepted) in [(old, 2..6), (new, 5..6), (foreign, 5..6)] {
        for epoch in 0..8 {
            let expected = if accepted.contains(&epoch) { Ok(()) } else { Err(Code::StaleMemberEpoch) };
            assert_eq!(cluster.commit_offsets(by("m", epoch, partition)), expected, "{partition:?} at {epoch}");
        }
    }
}

#[test]
fn a_repeated_commit_writes_nothing_yet_keeps_its_offset_alive() {
    let (mut cluster, [partition]) = start();
    cluster.commit_offsets(outsider(partition, 5)).unwrap();
    cluster.now_ms = 59 * MINUTE_MS;
    cluster.commit_offsets(outsider(partition, 5)).unwrap();
    assert_eq!(cluster.facts, []);
    cluster.expire_group_at(59 * MINUTE_MS + 7 * DAY_MS);
    cluster.commit_offsets(outsider(partition, 5)).unwrap();
    assert_eq!(cluster.facts.len(), 1);
    cluster.expire_group_at(14 * DAY_MS);
    assert_eq!(cluster.committed("g", partition), Some(5));
    cluster.expire_group_at(15 * DAY_MS);
    assert_eq!(cluster.state.groups().count(), 0);
}

#[test]
fn offsets_outlast_their_readers_by_the_retention_time() {
    let (mut cluster, [read]) = start();
    let unread = PartitionId::new(cluster.create("u", 1, &[]).unwrap(), 0);
    cluster.save(classic(Phase::Settled, "t"));
    cluster.commit_offsets(by("m", 3, read)).unwrap();
    cluster.commit_offsets(by("m", 3, unread)).unwrap();
    cluster.expire_group_at(30 * DAY_MS);
    assert_eq!([cluster.committed("g", read), cluster.committed("g", unread)], [Some(3), None]);
    cluster.save(emptied());
    cluster.expire_group_at(37 * DAY_MS);
    assert_eq!(cluster.committed("g", read), Some(3));
    cluster.expire_group_at(38 * DAY_MS);
    assert_eq!(cluster.state.group("g"), None);
}

#[test]
fn an_offset_may_state_its_own_retention_and_an_empty_group_lingers() {
    let (mut cluster, [partition]) = start();
    let offsets = vec![GroupOffset { retention_ms: Some(MINUTE_MS), ..offset(partition, 1) }];
    cluster.commit_offsets(CommitOffsets { offsets, ..outsider(partition, 1) }).unwrap();
    cluster.expire_group_at(MINUTE_MS - 1);
    assert_eq!(cluster.committed("g", partition), Some(1));
    cluster.expire_group_at(MINUTE_MS);
    assert_eq!(cluster.committed("g", partition), None);
    cluster.expire_group_at(10 * MINUTE_MS);
    assert_eq!(cluster.state.group("g"), None);
}

#[test]
fn pending_offsets_of_every_group_commit_or_vanish_with_their_transaction() {
    let (mut cluster, [partition]) = start();
    let producer = cluster.new_transactional_producer();
    for (value, commit, expected) in [(1, false, None), (2, true, Some(2)), (3, false, Some(2))] {
        let before = cluster.committed("g", partition);
        for group in ["g", "h"] {
            let commit = group_command::Kind::CommitOffsets(pending(producer, outsider(partition, value)));
            cluster.run(GroupCommand::of(group, commit)).unwrap();
            assert!(cluster.state.group(group).unwrap().offsets.is_pending(partition));
            assert_eq!(cluster.committed(group, partition), before);
        }
        cluster.finish(producer, commit);
        assert_eq!(["g", "h"].map(|group| cluster.committed(group, partition)), [expected; 2]);
        assert!(cluster.state.groups().all(|(_, group)| !group.offsets.is_pending(partition)));
    }
}

#[test]
fn fencing_or_a_time_out_drops_pending_offsets() {
    let (mut cluster, [partition]) = start();
    let old = cluster.new_transactional_producer();
    cluster.commit_offsets(pending(old, outsider(partition, 1))).unwrap();
    let new = cluster.new_transactional_producer();
    assert_eq!(cluster.state.group("g").unwrap().offsets.partitions().len(), 0);
    assert_eq!(cluster.commit_offsets(pending(old, outsider(partition, 1))), Err(Code::ProducerFenced));
    cluster.commit_offsets(pending(new, outsider(partition, 2))).unwrap();
    cluster.expire_group_at(30 * DAY_MS);
    assert!(cluster.state.group("g").unwrap().offsets.is_pending(partition));
    cluster.run(Kind::ExpireTransactions(ExpireTransactions { ids: false, waits: None })).unwrap();
    assert_eq!(cluster.state.group("g").unwrap().offsets.partitions().len(), 0);
}

#[test]
fn a_pending_offset_never_replaces_one_that_was_sent_after_it() {
    let (mut cluster, [partition]) = start();
    let producer = cluster.new_transactional_producer();
    cluster.commit_offsets(outsider(partition, 1)).unwrap();
    cluster.commit_offsets(pending(producer, outsider(partition, 9))).unwrap();
    cluster.commit_offsets(outsider(partition, 1)).unwrap();
    cluster.finish(producer, true);
    assert_eq!(cluster.committed("g", partition), Some(1));
}

#[test]
fn deleting_a_topic_an_offset_or_a_group_takes_pending_offsets_too() {
    let deletions: [fn(PartitionId) -> Kind; 3] = [
        |partition| Kind::DeleteTopic(DeleteTopic { topic: partition.topic.0 }),
        |it| GroupCommand::of("g", group_command::Kind::DeleteOffsets(DeleteOffsets { partitions: vec![it.into()] })),
        |_| GroupCommand::of("g", group_command::Kind::DeleteGroup(DeleteGroup {})),
    ];
    for deletion in deletions {
        let (mut cluster, [partition]) = start();
        let producer = cluster.new_transactional_producer();
        cluster.commit_offsets(outsider(partition, 1)).unwrap();
        cluster.commit_offsets(pending(producer, outsider(partition, 2))).unwrap();
        cluster.run(deletion(partition)).unwrap();
        cluster.finish(producer, true);
        assert_eq!(cluster.committed("g", partition), None);
    }
}

#[test]
fn what_members_read_cannot_be_deleted() {
    let (mut cluster, [read]) = start();
    let unread = PartitionId::new(cluster.create("u", 1, &[]).unwrap(), 0);
    cluster.save(classic(Phase::Settled, "t"));
    cluster.commit_offsets(by("m", 3, read)).unwrap();
    cluster.commit_offsets(by("m", 3, unread)).unwrap();
    assert_eq!(cluster.group(group_command::Kind::DeleteGroup(DeleteGroup {})), Err(Code::NonEmptyGroup));
    let delete = group_command::Kind::DeleteOffsets(DeleteOffsets { partitions: vec![read.into(), unread.into()] });
    let Ok(outcome::Kind::Group(outcome)) = cluster.group(delete.clone()) else { panic!("the group reads topics") };
    assert_eq!(outcome.subscribed_topics, [read.topic.0]);
    assert_eq!([cluster.committed("g", read), cluster.committed("g", unread)], [Some(3), None]);
    let header = Some(GroupHeader { protocol_type: "connect".into(), ..GroupHeader::default() });
    cluster.save(RosterChange { header, ..RosterChange::default() });
    assert_eq!(cluster.group(delete), Err(Code::NonEmptyGroup));
}

#[test]
fn a_checkpoint_holds_more_offsets_than_fit_one_record() {
    let (mut cluster, partitions) = start::<600>();
    let offsets = partitions.map(|partition| offset(partition, 1)).into();
    cluster.commit_offsets(CommitOffsets { offsets, ..outsider(partitions[0], 1) }).unwrap();
    assert_eq!(cluster.state.group("g").unwrap().offsets.iter().count(), 600);
}
