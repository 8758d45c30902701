use super::*;
use crate::proto::import_command::Kind as Import;
use crate::proto::topic_import::Phase;
use crate::proto::{
    Aborted, AddToTransaction, BeginImport, CarryOffsets, ConfigureTopic, DeleteTopic, Expire, Expiry, ExtentRecord,
    GroupOffset, GrowTopic, ImportPlan, ImportSections, ImportedPart, InitTransactions, OpenImported, PromoteTopics,
    Section, SettingChange, TopicImport, Trim, extent_record, tiering_command,
};
use crate::{Founding, IMPORTED_EPOCH_MAX, Offset, OffsetRange};

pub(super) fn importing() -> (Cluster, PartitionId) {
    let mut cluster = Cluster::default();
    cluster.take_over(&member(1, 1, ""));
    let begin = BeginImport { create: Some(new_topic("t", 9, 1, &[("retention.ms", "1")])), ..BeginImport::default() };
    cluster.run(Import::Begin(begin).into()).unwrap();
    (cluster, PartitionId::new(1, 0))
}

pub(super) fn part(
    partition: PartitionId,
    base_offset: i64,
    offsets: std::ops::Range<i64>,
    log_start: i64,
) -> ImportedPart {
    let extent = ExtentRecord { base_offset: offsets.start, count: offsets.end - offsets.start, ..Default::default() };
    let extent = (!offsets.is_empty()).then_some(extent);
    ImportedPart { partition: Some(partition.into()), base_offset, extent, log_start, ..ImportedPart::default() }
}

pub(super) fn open(producer_id: i64, first_offset: i64) -> OpenImported {
    OpenImported { producer: Some(ProducerIdentity { producer_id, epoch: 0 }), first_offset }
}

impl Cluster {
    pub(super) fn import(&mut self, mut part: ImportedPart) -> Result<bool, Code> {
        let segment = part.extent.map(|_| self.next_upload());
        let section = Section { segment, batches_length: 100, segment_length: 100, ..Section::default() };
        part.extent.iter_mut().for_each(|extent| extent.source = Some(extent_record::Source::Section(section)));
        match self.run(Import::Append(ImportSections { segment, parts: vec![part] }).into())? {
            outcome::Kind::Tiering(outcome) => Ok(outcome.accepted == [true]),
            other => panic!("{other:?}"),
        }
    }

    fn change_phase(&mut self, phase: Phase, diverged: bool) -> Result<(), Code> {
        let import = TopicImport { topic: 1, phase: phase.into(), diverged, ..TopicImport::default() };
        self.run(Import::ChangePhase(import).into()).map(drop)
    }

    pub(super) fn promote(&mut self, force: bool, groups: Vec<CarryOffsets>) -> Result<(), Code> {
        self.run(Import::Promote(PromoteTopics { topics: vec![1], groups, leader_epoch: 40, force }).into()).map(drop)
    }
}

#[test]
fn a_section_is_taken_only_where_the_log_ends_and_a_new_log_may_begin_inside_a_batch() {
    let (mut cluster, at) = importing();
    assert_eq!(cluster.import(part(at, 105, 100..110, 104)), Ok(false), "a gap above the start");
    assert_eq!(cluster.import(part(at, 105, 100..110, 105)), Ok(true));
    for (base, offsets, start) in
        [(105, 100..110, 105), (110, 109..120, 105), (111, 111..120, 105), (111, 111..120, 111)]
    {
        assert_eq!(cluster.import(part(at, base, offsets.clone(), start)), Ok(false), "{offsets:?}");
    }
    assert_eq!(cluster.import(part(at, 110, 110..120, 121)), Ok(false), "a start beyond the end");
    assert_eq!(cluster.import(part(at, 110, 110..120, 105)), Ok(true));
    assert_eq!((cluster.extents(at), cluster.log(at).tiered_end()), (vec![(100, 110), (110, 120)], Offset(120)));
    assert_eq!(cluster.import(part(at, 120, 0..0, 110)), Ok(true));
    assert_eq!(cluster.extents(at), [(110, 120)]);

    cluster.run(Import::ExtendPlan(ImportPlan { skip_expired: Some(true), ..Default::default() }).into()).unwrap();
    assert_eq!(cluster.import(part(at, 200, 200..210, 120)), Ok(false), "a skip leaves no gap either");
    assert_eq!(cluster.import(part(at, 200, 200..210, 200)), Ok(true));
    assert_eq!((cluster.extents(at), cluster.log(at).start()), (vec![(200, 210)], Offset(200)));
}

#[test]
fn nothing_but_its_source_changes_an_imported_topic_until_it_is_promoted() {
    let (mut cluster, at) = importing();
    cluster.import(part(at, 0, 0..10, 0)).unwrap();
    let init = InitTransactions { transactional_id: "x".into(), timeout_ms: 1000, ..Default::default() };
    let producer = Some(cluster.identity(Kind::InitTransactions(init)).unwrap());
    let trim = Trim { partition: Some(at.into()), log_start: 5 };
    let expiries = vec![Expiry { trim: Some(trim), retention_ms: Some(1), retention_bytes: None }];
    let change = SettingChange { name: "retention.ms".into(), value: "2".into(), ..Default::default() };
    let changes = [
        Kind::Trim(trim),
        Kind::GrowTopic(GrowTopic { topic: 1, partitions: 2 }),
        Kind::ConfigureTopic(ConfigureTopic { topic: 1, replace: false, changes: vec![change] }),
        Kind::AddToTransaction(AddToTransaction {
            transactional_id: "x".into(),
            producer,
            partitions: vec![at.into()],
        }),
    ];
    for phase in [Phase::Following, Phase::Stopped, Phase::Abandoned] {
        cluster.change_phase(phase, false).unwrap();
        changes.iter().for_each(|change| assert_eq!(cluster.run(change.clone()), Err(Code::PolicyViolation)));
        assert_eq!(cluster.append_one(batch(at, 1)), Err(Code::PolicyViolation));
        cluster.run(tiering_command::Kind::Expire(Expire { expiries: expiries.clone(), now_ms: 0 }).into()).unwrap();
        assert_eq!(cluster.log(at).start(), Offset(0));
    }
    assert_eq!(cluster.promote(false, vec![]), Err(Code::PolicyViolation));
    cluster.promote(true, vec![]).unwrap();
    assert_eq!(cluster.import(part(at, 10, 10..20, 0)), Ok(false));
    assert_eq!(cluster.change_phase(Phase::Following, false), Err(Code::PolicyViolation));
    assert_eq!(cluster.append_one(batch(at, 1)), Ok(10));
    changes.into_iter().for_each(|change| drop(cluster.run(change).unwrap()));
}

#[test]
fn an_import_whose_source_was_truncated_is_never_resumed() {
    let (mut cluster, _) = importing();
    cluster.change_phase(Phase::Stopped, true).unwrap();
    cluster.change_phase(Phase::Abandoned, false).unwrap();
    assert_eq!(cluster.change_phase(Phase::Following, false), Err(Code::PolicyViolation));
}

#[test]
fn open_transactions_hold_readers_back_until_a_promotion_or_a_restore_aborts_them() {
    let (mut cluster, at) = importing();
    cluster.import(ImportedPart { open: vec![open(7, 6), open(8, 3)], ..part(at, 0, 0..10, 0) }).unwrap();
    assert_eq!(cluster.log(at).last_stable_offset(), Offset(3));
    let aborted = [
        Aborted { producer_id: 8, first_offset: 3, marker_offset: 10, stable_offset: 6 },
        Aborted { producer_id: 7, first_offset: 6, marker_offset: 11, stable_offset: 12 },
    ];
    let restored = cluster.state.without_open_work(|_| true).unwrap();
    let mut deleted = cluster.clone();
    assert_eq!(cluster.promote(false, vec![]), Err(Code::PolicyViolation));
    cluster.promote(true, vec![]).unwrap();
    for log in [cluster.log(at), restored.log(at).unwrap()] {
        assert_eq!((log.last_stable_offset(), log.aborted_in(OffsetRange::new(0, 10))), (Offset(12), aborted.into()));
    }
    assert_eq!(cluster.state.import(at.topic).unwrap().promoted_at, [10]);
    let topics = restored.topics().map(|topic| topic.record()).collect();
    assert!(!restored.refounded(Founding { topics, ..Founding::default() }).unwrap().is_imported(at.topic));
    deleted.run(Kind::DeleteTopic(DeleteTopic { topic: 1 })).unwrap();
    assert!(deleted.state.imported_tail(at).open.is_empty() && !deleted.state.is_importing());
}

#[test]
fn a_checkpoint_keeps_a_transaction_that_is_open_in_a_promoted_topic() {
    let (mut cluster, at) = importing();
    cluster.import(ImportedPart { caught_up_ms: 5, ..part(at, 0, 0..10, 0) }).unwrap();
    cluster.promote(false, vec![]).unwrap();
    let init = InitTransactions { transactional_id: "x".into(), timeout_ms: 1000, ..Default::default() };
    let producer = cluster.identity(Kind::InitTransactions(init)).unwrap();
    assert_eq!(cluster.append_one(transactional(sequenced(at, producer, 0, 1), true)), Ok(10));
    assert_eq!(cluster.log(at).last_stable_offset(), Offset(10));
}

#[test]
fn the_leader_epoch_passes_the_sources_and_is_not_used_up() {
    let (mut cluster, at) = importing();
    let in_epoch = |leader_epoch, part: ImportedPart| ImportedPart {
        extent: part.extent.map(|extent| ExtentRecord { leader_epoch, ..extent }),
        ..part
    };
    cluster.import(in_epoch(30, part(at, 0, 0..1, 0))).unwrap();
    assert_eq!(cluster.state.leader_epoch().0, 30);
    assert_eq!(cluster.import(in_epoch(IMPORTED_EPOCH_MAX + 1, part(at, 1, 1..2, 0))), Err(Code::PolicyViolation));
    cluster.promote(false, vec![]).unwrap();
    assert_eq!(cluster.state.leader_epoch().0, 41);
}

#[test]
fn a_carried_offset_stays_inside_the_copy_never_expires_and_ends_with_the_promotion() {
    let (mut cluster, at) = importing();
    cluster.import(part(at, 0, 0..10, 0)).unwrap();
    let group = |offset| CarryOffsets {
        group_id: "g".into(),
        offsets: vec![GroupOffset { partition: Some(at.into()), offset, ..GroupOffset::default() }],
    };
    let offset = |cluster: &Cluster| cluster.state.group("g").unwrap().offsets.get(at).unwrap().offset;
    for (carried, kept, facts) in [(50, 10, 1), (60, 10, 0), (4, 4, 1)] {
        cluster.run(Import::CarryOffsets(group(carried)).into()).unwrap();
        assert_eq!((offset(&cluster), cluster.facts.len()), (kept, facts));
    }
    assert!(!cluster.state.has_expired(cluster.state.group("g").unwrap(), 100 * DAY_MS));
    cluster.promote(false, vec![group(9)]).unwrap();
    cluster.run(Import::CarryOffsets(group(4)).into()).unwrap();
    assert_eq!(offset(&cluster), 9);
    assert!(cluster.state.has_expired(cluster.state.group("g").unwrap(), 100 * DAY_MS));
}
