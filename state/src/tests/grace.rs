use super::*;
use crate::proto::{
    Actor, CommitOffsets, ConfigureTopic, Expire, ExpireGroup, ExpireProducers, ExpireTransactions, Expiry,
    GroupCommand, GroupOffset, InitTransactions, LogRecord, Replace, Replacement, SettingChange, Trim, group_command,
    tiering_command,
};
use crate::{Founding, GRACE_MS, Now, Offset, Topic};

fn old(nonce: u64) -> Member {
    Member { reader_version: 1, ..member(nonce, nonce, "") }
}

impl Cluster {
    /// A copy that was made a month ago, and that no process has opened.
    pub(super) fn restored(&self) -> Cluster {
        let state = &self.state;
        let log = |(partition, log): (PartitionId, &Log)| LogRecord {
            partition: Some(partition.into()),
            start: log.start().0,
            end: log.end().0,
            extents: log.extents().iter().map(|extent| extent.as_ref().into()).collect(),
        };
        let founding = Founding {
            slot: state.slot(),
            time_ms: state.time_ms(),
            topics: state.topics().map(Topic::record).collect(),
            logs: state.logs().map(log).collect(),
            ..Founding::default()
        };
        Cluster { state: state.refounded(founding).unwrap(), now_ms: self.now_ms + 30 * DAY_MS, ..Cluster::default() }
    }

    /// What a broker does when it has become the sequencer.
    pub(super) fn serve(&mut self, nonce: u64) {
        self.take_over(&member(nonce, nonce, ""));
        self.run(Kind::begin_grace()).unwrap();
    }

    /// Asks for the next record to expire, as a follower of any release does, and says whether it did.
    pub(super) fn expires(&mut self, partition: PartitionId) -> bool {
        let before = self.log(partition).start();
        let settings = self.state.topic_of(partition).unwrap().settings;
        let trim = Some(Trim { partition: Some(partition.into()), log_start: before.0 + 1 });
        let expiry = Expiry { trim, retention_ms: settings.retention_ms, retention_bytes: settings.retention_bytes };
        self.run(tiering_command::Kind::Expire(Expire { expiries: vec![expiry], now_ms: 0 }).into()).unwrap();
        self.log(partition).start() > before
    }

    /// Offers a pass that has left no record, and says whether it was taken.
    pub(super) fn compacts(&mut self, partition: PartitionId) -> bool {
        let extent = self.log(partition).extents()[0].clone();
        let replacement = Replacement {
            partition: Some(partition.into()),
            base_offset: extent.offsets.base.0,
            read: vec![extent.name()],
            output: None,
            compacted: true,
        };
        let replace = Replace { segment: None, replacements: vec![replacement] };
        self.run(tiering_command::Kind::Replace(replace).into()).unwrap();
        self.log(partition).extents().is_empty()
    }

    fn set(&mut self, partition: PartitionId, name: &str, value: &str) {
        let change = SettingChange { name: name.into(), value: value.into(), ..SettingChange::default() };
        let configure = ConfigureTopic { topic: partition.topic.0, replace: false, changes: vec![change] };
        self.run(Kind::ConfigureTopic(configure)).unwrap();
    }
}

/// At format 1, with ten records.
fn source() -> (Cluster, PartitionId) {
    let mut cluster = Cluster::default();
    cluster.take_over(&old(1));
    cluster.join(&old(1));
    let partition = PartitionId::new(cluster.create("t", 1, &[("cleanup.policy", "compact,delete")]).unwrap(), 0);
    cluster.append_one(batch(partition, 10)).unwrap();
    (cluster, partition)
}

#[test]
fn a_copy_keeps_its_records_for_seven_days_from_its_first_broker() {
    let (mut source, partition) = source();
    source.take_over(&member(2, 2, ""));
    assert!(source.expires(partition));

    let mut copy = source.restored();
    copy.take_over(&member(3, 3, ""));
    copy.now_ms += 30 * DAY_MS;
    assert!(!copy.expires(partition));
    copy.serve(4);
    copy.now_ms += GRACE_MS - 1;
    copy.serve(5);
    assert_eq!((copy.state.format(), copy.state.grace_left_ms(copy.now_ms)), (1, Some(1)));
    assert!(!copy.expires(partition) && !copy.compacts(partition));
    copy.now_ms += 1;
    assert!(copy.expires(partition) && copy.compacts(partition));
}

#[test]
fn a_copy_keeps_its_offsets_producers_and_transactional_ids_for_as_long() {
    let (mut source, partition) = source();
    let producer = source.register();
    source.append_one(sequenced(partition, producer, 0, 1)).unwrap();
    let init = InitTransactions { transactional_id: "tx".into(), timeout_ms: 1000, ..InitTransactions::default() };
    source.identity(Kind::InitTransactions(init)).unwrap();
    let offsets = vec![GroupOffset { partition: Some(partition.into()), offset: 5, ..GroupOffset::default() }];
    let commit = CommitOffsets { coordinator: 1, generation: -1, offsets, ..CommitOffsets::default() };
    source.run(GroupCommand::of("g", group_command::Kind::CommitOffsets(commit))).unwrap();

    let mut copy = source.restored();
    copy.serve(2);
    for (later_ms, expires) in [(GRACE_MS - 1, false), (1, true)] {
        copy.now_ms += later_ms;
        for command in [
            GroupCommand::of("g", group_command::Kind::ExpireGroup(ExpireGroup {})),
            Kind::ExpireProducers(ExpireProducers {}),
            Kind::ExpireTransactions(ExpireTransactions { ids: true, waits: None }),
        ] {
            copy.run(command.clone()).unwrap();
            assert_eq!(!copy.facts.is_empty(), expires, "{command:?}");
        }
    }
}

#[test]
fn a_topic_leaves_the_period_only_by_a_new_retention_and_a_new_topic_is_never_in_it() {
    let (source, partition) = source();
    let mut copy = source.restored();
    copy.serve(2);
    copy.set(partition, "retention.ms", "604800000");
    copy.set(partition, "max.message.bytes", "5");
    assert!(!copy.expires(partition));
    copy.run(Kind::Trim(Trim { partition: Some(partition.into()), log_start: 2 })).unwrap();
    assert_eq!(copy.log(partition).start(), Offset(2));

    let new = PartitionId::new(copy.create("new", 1, &[]).unwrap(), 0);
    copy.append_one(batch(new, 10)).unwrap();
    assert!(copy.expires(new));
    for (name, value) in [("retention.ms", "5"), ("retention.bytes", "5"), ("cleanup.policy", "delete")] {
        let mut changed = copy.clone();
        changed.set(partition, name, value);
        assert!(changed.expires(partition), "{name}");

        let mut copied_again = changed.restored();
        copied_again.serve(3);
        assert!(!copied_again.expires(partition) && !copied_again.expires(new));
    }
}

#[test]
fn an_operator_ends_the_period_for_good_and_the_audit_says_who() {
    let (source, partition) = source();
    let mut copy = source.restored();
    copy.serve(2);
    assert!(Kind::end_grace().is_administrative());
    for _ in 0..2 {
        copy.run(Kind::end_grace().by(Actor::default())).unwrap();
    }
    let events: Vec<_> = copy.state.audit().waiting().map(|event| (&*event.action, &*event.resource)).collect();
    assert_eq!(events, [("grace.end", "cluster")]);
    copy.serve(3);
    assert!(copy.expires(partition));
}

#[test]
fn the_period_outlasts_the_jump_by_which_format_1_catches_up_with_wall_time() {
    let (source, partition) = source();
    let mut copy = source.restored();
    let mut draft = Draft::at(&copy.state, Now { cluster_ms: copy.state.time_ms(), ..Now::at(copy.now_ms) });
    draft.decide(&Kind::begin_grace().into()).unwrap();
    copy.commit(draft);
    assert!(!copy.expires(partition));
    assert_eq!(copy.state.grace_left_ms(copy.now_ms), Some(GRACE_MS));
}
