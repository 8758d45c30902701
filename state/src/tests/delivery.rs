use super::settings::founded;
use super::*;
use crate::{Now, Offset};

const SCHEDULED: (&str, &str) = ("delivery.mode", "scheduled");
const MONOTONIC: (&str, &str) = ("delivery.schedule.monotonic", "true");

fn topic(cluster: &mut Cluster, name: &str, settings: &[(&str, &str)]) -> PartitionId {
    PartitionId::new(cluster.create(name, 1, settings).unwrap(), 0)
}

fn at(max_timestamp: i64, batch: BatchDescription) -> BatchDescription {
    BatchDescription { max_timestamp, ..batch }
}

#[test]
fn the_due_end_stops_at_the_first_extent_that_is_not_due_and_only_on_a_scheduled_topic() {
    let mut cluster = founded();
    let scheduled = topic(&mut cluster, "scheduled", &[SCHEDULED]);
    let ordinary = topic(&mut cluster, "ordinary", &[]);
    for timestamp in [1000, 3000, -1] {
        cluster.append(&[at(timestamp, batch(scheduled, 2)), at(timestamp, batch(ordinary, 2))]);
    }
    let due_ends = |partition| [1249, 1250, 3249, 3250].map(|ms| cluster.state.due_end(partition, Now::at(ms)));
    assert_eq!(due_ends(scheduled), [0, 2, 2, 6].map(Offset));
    assert_eq!(due_ends(ordinary), [Offset(6); 4]);
}

#[test]
fn a_scheduled_topic_gets_neither_compaction_nor_append_time_from_itself_or_the_cluster() {
    for (name, default_name, excluded, allowed) in [
        ("cleanup.policy", "log.cleanup.policy", "compact,delete", "delete"),
        ("message.timestamp.type", "log.message.timestamp.type", "LogAppendTime", "CreateTime"),
    ] {
        let mut cluster = founded();
        assert_eq!(cluster.create("t", 1, &[SCHEDULED, (name, excluded)]), Err(Code::InvalidConfig));
        cluster.alter_cluster(false, &[(default_name, excluded)]).unwrap();
        assert_eq!(cluster.create("t", 1, &[SCHEDULED]), Err(Code::InvalidConfig));
        topic(&mut cluster, "own", &[SCHEDULED, (name, allowed)]);

        cluster.alter_cluster(false, &[(default_name, allowed)]).unwrap();
        cluster.alter_cluster(false, &[(default_name, excluded)]).unwrap();
        cluster.alter_cluster(false, &[(default_name, allowed)]).unwrap();
        topic(&mut cluster, "inheriting", &[SCHEDULED]);
        assert_eq!(cluster.alter_cluster(false, &[(default_name, excluded)]), Err(Code::InvalidConfig));
    }
}

#[test]
fn the_longest_delay_takes_the_place_of_the_limit_on_timestamps() {
    let limit_ms = |settings: &[(&str, &str)]| {
        let mut cluster = founded();
        let partition = topic(&mut cluster, "t", &[settings, &[("message.timestamp.after.max.ms", "5")]].concat());
        cluster.state.topic_of(partition).unwrap().settings.timestamp_after_max_ms
    };
    assert_eq!(limit_ms(&[("delivery.max.delay.ms", "9")]), 5);
    assert_eq!(limit_ms(&[SCHEDULED]), 7 * DAY_MS);
    assert_eq!(limit_ms(&[SCHEDULED, ("delivery.max.delay.ms", "9")]), 9);
    assert_eq!(limit_ms(&[SCHEDULED, ("delivery.max.delay.ms", "-1")]), i64::MAX);
}

#[test]
fn a_monotonic_schedule_refuses_only_what_an_earlier_batch_would_hold_back() {
    let mut cluster = founded();
    let [a, b] = ["a", "b"].map(|name| topic(&mut cluster, name, &[SCHEDULED, MONOTONIC]));
    let refused = Err(Code::InvalidTimestamp);
    let flush = [at(500, batch(a, 1)), at(499, batch(a, 1)), at(500, batch(a, 1)), at(499, batch(b, 1))];
    assert_eq!(cluster.append(&flush), [Ok(0), refused, Ok(1), Ok(0)]);
    cluster.now_ms = 499;
    assert_eq!(cluster.append(&[at(499, batch(a, 1)), at(-1, batch(a, 1))]), [refused, refused]);
    cluster.now_ms = 500;
    assert_eq!(cluster.append(&[at(7, batch(a, 1)), at(-1, batch(a, 1))]), [Ok(2), Ok(3)]);

    for settings in [SCHEDULED, MONOTONIC] {
        let mut cluster = founded();
        let a = topic(&mut cluster, "a", &[settings]);
        assert_eq!(cluster.append(&[at(500, batch(a, 1)), at(499, batch(a, 1))]), [Ok(0), Ok(1)]);
    }
}

#[test]
fn a_monotonic_schedule_lets_retries_through_and_a_refusal_takes_no_sequence() {
    let mut cluster = founded();
    let a = topic(&mut cluster, "a", &[SCHEDULED, MONOTONIC]);
    let producer = cluster.register();
    let numbered = |sequence, timestamp| at(timestamp, sequenced(a, producer, sequence, 1));
    assert_eq!(cluster.append(&[numbered(0, 100), numbered(1, 200)]), [Ok(0), Ok(1)]);
    let out_of_order = Err(Code::OutOfOrderSequenceNumber);
    assert_eq!(
        cluster.append(&[numbered(0, 100), numbered(2, 150), numbered(3, 900), numbered(3, 150), numbered(2, 200)]),
        [Ok(0), Err(Code::InvalidTimestamp), out_of_order, out_of_order, Ok(2)]
    );
}
