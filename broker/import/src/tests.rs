use sakia_protocol::config_source::{DEFAULT, SET_AT_START, SET_ON_TOPIC};
use sakia_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use sakia_protocol::messages::fetch_response::{AbortedTransaction, PartitionData};
use sakia_records::{BatchBuilder, Codec, Marker, NewRecord, Outcome, Producer, control_batch, empty_batch, patch};
use sakia_state::proto::{Aborted, ImportedPart};
use sakia_state::{Log, Offset, OffsetRange, PartitionId};

use crate::cursor::{Cursor, Terms};
use crate::topics::Settings;

const WHOLE: Terms = Terms { is_draining: false, is_first: true, now_ms: 0, tombstones_ms: None };

fn placed(mut batch: Vec<u8>, offset: i64) -> Vec<u8> {
    patch(&mut batch, offset, 0);
    batch
}

/// With a producer, it is transactional.
fn data(offset: i64, count: usize, producer: Option<i64>) -> Vec<u8> {
    let mut builder = BatchBuilder::new(Codec::None);
    if let Some(id) = producer {
        builder = builder.with_producer(Producer { id, epoch: 0, base_sequence: 0, transactional: true });
    }
    (0..count).for_each(|_| builder.push(NewRecord { timestamp: 1, key: None, value: Some(b"v"), headers: &[] }));
    placed(builder.finish().unwrap().into(), offset)
}

fn marker(offset: i64, producer_id: i64, outcome: Outcome) -> Vec<u8> {
    placed(
        control_batch(Marker { outcome, producer_id, producer_epoch: 0, coordinator_epoch: 0, timestamp: 1 }),
        offset,
    )
}

/// Of a log that ends at 100, and in which these producers' transactions from these offsets were aborted.
fn answer(batches: &[Vec<u8>], aborted: &[(i64, i64)]) -> PartitionData {
    let listed =
        |&(id, first): &(i64, i64)| AbortedTransaction::default().with_producer_id(id.into()).with_first_offset(first);
    let answer =
        PartitionData::default().with_high_watermark(100).with_last_stable_offset(100).with_log_start_offset(0);
    answer
        .with_records(Some(batches.concat().into()))
        .with_aborted_transactions(Some(aborted.iter().map(listed).collect()))
}

fn take(cursor: &mut Cursor, answer: &PartitionData) -> (Option<ImportedPart>, Vec<Aborted>, Option<String>) {
    let taken = cursor.take(PartitionId::new(1, 0), answer, WHOLE);
    (taken.part, taken.aborts, taken.flaw)
}

fn cursor() -> Cursor {
    Cursor::new(&Log::default(), Default::default())
}

#[test]
fn holes_stay_and_a_batch_that_is_cut_off_waits_for_the_next_fetch() {
    let whole = data(20, 2, None);
    for cut in [5, 30, whole.len() - 1] {
        let answer = answer(&[data(3, 2, None), empty_batch(9, 1, 0), whole[..cut].to_vec()], &[]);
        let taken = cursor().take(PartitionId::new(1, 0), &answer, WHOLE);
        assert_eq!((taken.offsets, taken.batches.len(), taken.flaw), (Some(OffsetRange::new(0, 11)), 2, None));
    }
}

#[test]
fn an_unsound_batch_is_named_and_nothing_from_it_on_is_taken() {
    let mut corrupt = data(2, 1, None);
    *corrupt.last_mut().unwrap() ^= 1;
    let mut old = data(2, 1, None);
    old[16] = 1;
    let mut newest = data(2, 1, None);
    patch(&mut newest, 2, i32::MAX);
    for (bad, flaw) in [
        (corrupt, "checksum"),
        (old, "before Kafka 0.11"),
        (newest, "leader epoch"),
        (data(1, 5, None), "overlap"),
        (data(-7, 1, None), "overlap"),
        (data(100, 1, None), "beyond"),
        (data(i64::MAX, 2, None), "beyond"),
        (empty_batch(2, -2, 0), "counts"),
        (marker(2, 7, Outcome::Abort), "list of aborted"),
    ] {
        let mut cursor = cursor();
        let (_, _, found) = take(&mut cursor, &answer(&[data(0, 2, Some(7)), bad, data(50, 1, None)], &[]));
        assert!(found.as_ref().is_some_and(|found| found.contains(flaw)), "{flaw}: {found:?}");
        assert_eq!(cursor.next, Offset(2));
    }
}

#[test]
fn an_abort_is_followed_from_one_answer_to_the_next_and_spares_the_producers_other_transactions() {
    let mut cursor = cursor();
    let first = [data(0, 1, Some(7)), marker(1, 7, Outcome::Commit), data(2, 1, Some(7)), data(3, 1, Some(8))];
    let (part, aborts, flaw) = take(&mut cursor, &answer(&first, &[(8, 3), (7, 2)]));
    assert_eq!(
        (part.unwrap().open.iter().map(|it| it.first_offset).collect(), aborts, flaw),
        (vec![2, 3], vec![], None)
    );

    let second = [
        marker(4, 8, Outcome::Abort),
        marker(5, 7, Outcome::Abort),
        data(6, 1, Some(8)),
        marker(7, 8, Outcome::Commit),
    ];
    let third = [data(8, 1, Some(7)), marker(9, 7, Outcome::Abort), marker(10, 9, Outcome::Abort)];
    let (part, aborts, flaw) = take(&mut cursor, &answer(&[&second[..], &third].concat(), &[(8, 3), (7, 2), (7, 8)]));
    let expected =
        [(8, 3, 4, 2), (7, 2, 5, 6), (7, 8, 9, 10)].map(|(producer_id, first_offset, marker_offset, stable_offset)| {
            Aborted { producer_id, first_offset, marker_offset, stable_offset }
        });
    let part = part.unwrap();
    assert_eq!((&aborts[..], &part.aborts[..], part.open.len(), flaw), (&expected[..], &expected[..2], 0, None));
}

#[test]
fn a_skip_is_recorded_with_its_first_batch_or_once_the_source_has_nothing_more() {
    let mut skipping = cursor();
    skipping.skip_to(Offset(40));
    assert_eq!(take(&mut skipping, &answer(&[], &[]).with_log_start_offset(40)).0, None);
    let held_back = answer(&[], &[]).with_log_start_offset(40).with_last_stable_offset(40);
    assert_eq!(take(&mut skipping, &held_back).0, None);
    let answer = answer(&[data(38, 4, None)], &[]).with_log_start_offset(40);
    let taken = skipping.take(PartitionId::new(1, 0), &answer, WHOLE);
    let part = taken.part.unwrap();
    assert_eq!((taken.offsets, part.base_offset, part.log_start), (Some(OffsetRange::new(38, 42)), 40, 40));

    let mut emptied = cursor();
    emptied.skip_to(Offset(100));
    let answer = answer.with_records(None).with_log_start_offset(100);
    assert_eq!(take(&mut emptied, &answer).0.map(|part| (part.base_offset, part.log_start)), Some((100, 100)));
    assert_eq!(take(&mut emptied, &answer).0, None);
}

#[test]
fn a_hole_is_refused_once_the_copy_has_been_behind_for_longer_than_tombstones_are_kept() {
    let mut cursor = cursor();
    let mut flaw_at = |now_ms, batch, end| {
        let answer = answer(&[batch], &[]).with_last_stable_offset(end);
        cursor.take(PartitionId::new(1, 0), &answer, Terms { now_ms, tombstones_ms: Some(100), ..WHOLE }).flaw
    };
    assert_eq!(flaw_at(1000, data(5, 1, None), 100), None);
    assert_eq!(flaw_at(1100, data(10, 1, None), 100), None);
    assert_eq!(flaw_at(1101, data(11, 1, None), 100), None);
    assert!(flaw_at(1101, data(13, 1, None), 100).unwrap().contains("tombstone"));
    assert_eq!(flaw_at(2000, data(12, 1, None), 13), None);
    assert_eq!(flaw_at(2100, data(20, 1, None), 100), None);
}

#[test]
fn only_a_compacted_log_that_gives_nothing_for_ten_seconds_ends_in_a_hole() {
    let mut cursor = cursor();
    let compacted = Terms { tombstones_ms: Some(i64::MAX), ..WHOLE };
    let (nothing, something) = (answer(&[], &[]), answer(&[data(0, 1, None)], &[]));
    for (now_ms, answer, terms) in [
        (0, &nothing, WHOLE),
        (20_000, &nothing, WHOLE),
        (20_000, &nothing, compacted),
        (29_000, &something, compacted),
        (30_000, &nothing, compacted),
        (40_000, &nothing, Terms { is_first: false, ..compacted }),
    ] {
        assert_eq!(cursor.fill_last_hole(answer, Terms { now_ms, ..terms }), None, "{now_ms}");
    }
    let filled = cursor.fill_last_hole(&nothing, Terms { now_ms: 40_000, ..compacted }).unwrap();
    assert_eq!((take(&mut cursor, &filled).2, cursor.next, cursor.leader_epoch), (None, Offset(100), -1));
}

#[test]
fn a_topic_gets_the_settings_that_keep_the_sources_values_in_force() {
    let described = [
        ("cleanup.policy", "delete", SET_ON_TOPIC),
        ("retention.ms", "604800000", DEFAULT),
        ("retention.bytes", "5000", SET_AT_START),
        ("segment.ms", "604800000", DEFAULT),
        ("message.timestamp.difference.max.ms", "60000", SET_AT_START),
        ("message.format.version", "2.8-IV1", DEFAULT),
        ("leader.replication.throttled.replicas", "0:1", SET_ON_TOPIC),
        ("confluent.tier.enable", "true", SET_ON_TOPIC),
        ("confluent.placement.constraints", "", DEFAULT),
    ];
    let described = described.map(|(name, value, source)| {
        DescribeConfigsResourceResult::default()
            .with_name(name.into())
            .with_value(Some(value.into()))
            .with_config_source(source)
    });
    let settings = Settings::read(&described, &[("log.retention.hours".into(), "1".into())].into());
    let overrides: Vec<_> = settings.overrides.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let expected = [
        "cleanup.policy=delete",
        "message.timestamp.after.max.ms=60000",
        "message.timestamp.before.max.ms=60000",
        "retention.bytes=5000",
        "retention.ms=604800000",
    ];
    assert_eq!(overrides, expected);
    assert_eq!(settings.left_out, ["confluent.tier.enable"]);
}
