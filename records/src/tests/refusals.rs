//! What validation refuses.

use super::*;
use crate::header::{CONTROL, LOG_APPEND_TIME, TRANSACTIONAL};

#[track_caller]
fn assert_invalid(batch: Bytes, reason: &str) {
    let result = check(batch);
    assert!(matches!(result, Err(BatchError::Invalid(text)) if text.contains(reason)), "{reason}: {result:?}");
}

#[test]
fn the_checksum_is_castagnoli() {
    assert_eq!(crc32c(b"123456789"), 0xe306_9283);
}

#[test]
fn a_partition_takes_exactly_one_batch() {
    let batch = sample(Codec::None);
    assert_invalid(Bytes::new(), "there is none");
    assert_invalid(batch.repeat(2).into(), "there are more");
    for length in 1..batch.len() {
        assert_invalid(batch.slice(..length), "there is none");
    }
    let of_no_format = [&batch[..16], &[3]].concat();
    for tail in [&[0; 12][..], &of_no_format] {
        assert!(matches!(check([&batch[..], tail].concat().into()), Err(BatchError::Corrupt(_))), "{tail:?}");
    }
}

#[test]
fn any_flipped_bit_under_the_checksum_is_corruption() {
    let batch = sample(Codec::None);
    for bit in 17 * 8..batch.len() * 8 {
        let mut damaged = batch.to_vec();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(matches!(verify_checksum(&damaged), Err(BatchError::Corrupt(_))), "bit {bit}");
        assert!(matches!(check(damaged.into()), Err(BatchError::Corrupt(_))), "bit {bit}");
    }
}

#[test]
fn an_old_message_is_named_though_shorter_than_a_header() {
    for magic in [0, 1] {
        let mut message = [0; 34];
        (message[11], message[16]) = (22, magic);
        assert_eq!(check(message.to_vec().into()), Err(BatchError::OldFormat { magic }));
    }
}

#[test]
fn a_header_that_breaks_a_rule_is_invalid() {
    type Change = fn(&mut Header);
    let cases: [(Change, &str); 9] = [
        (|h| h.base_offset = 1, "base offset"),
        (|h| (h.record_count, h.last_offset_delta) = (0, -1), "no records"),
        (|h| h.last_offset_delta = 3, "last offset delta"),
        (|h| (h.record_count, h.last_offset_delta) = (2, 1), "bytes follow"),
        (|h| (h.record_count, h.last_offset_delta) = (4, 3), "end before"),
        (|h| (h.record_count, h.last_offset_delta) = (i32::MAX, i32::MAX - 1), "end before"),
        (|h| h.attributes |= CONTROL, "control"),
        (|h| h.attributes |= 7, "no compression codec"),
        (|h| (h.producer_id, h.producer_epoch) = (0, 0), "negative sequence"),
    ];
    for codec in Codec::ALL {
        for (change, reason) in cases {
            assert_invalid(with_header(&sample(codec), change), reason);
        }
    }
}

#[test]
fn a_record_that_does_not_parse_is_invalid() {
    // Length, attributes, timestamp delta, offset delta, key, value, headers; all but the second are zigzag varints.
    let one = batch_of(Codec::None, &[b""]);
    assert!(check(with_body(&one, Codec::None, &[12, 0, 0, 0, 1, 1, 0])).is_ok());
    let cases: [(&[u8], &str); 9] = [
        (&[14, 0, 0, 2, 1, 1, 0], "does not match its fields"),
        (&[10, 0, 0, 0, 1, 1, 0], "does not match its fields"),
        (&[14, 0, 0, 0, 1, 1, 0, 0], "does not match its fields"),
        (&[11, 0, 0, 0, 1, 1, 0], "negative length"),
        (&[12, 0, 0, 0, 1, 1, 1], "negative length"),
        (&[16, 0, 0, 0, 1, 1, 2, 1, 1], "null key"),
        (&[20, 0, 0, 0, 1, 1, 0xfe, 0xff, 0xff, 0xff, 0x0f], "end before"),
        (&[22, 0, 0, 0x80, 0x80, 0x80, 0x80, 0x80, 0, 1, 1, 0], "too long"),
        (&[32, 0, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 2, 0, 1, 1, 0], "too long"),
    ];
    for codec in Codec::ALL {
        for (record, reason) in cases {
            let mut body = Vec::new();
            codec.compress(record, &mut body).unwrap();
            assert_invalid(with_body(&one, codec, &body), reason);
        }
    }
}

#[test]
fn each_rule_holds_at_its_edge() {
    let batch = sample(Codec::Zstd);
    let under = |rules: Rules| validate(batch.clone(), &rules).err().map(|refused| refused.error);
    let bytes = batch.len();
    assert_eq!(under(Rules { batch_bytes_max: bytes, timestamps: Some(1000..=1002), ..Rules::default() }), None);
    assert_eq!(
        under(Rules { batch_bytes_max: bytes - 1, ..Rules::default() }),
        Some(BatchError::TooLarge { bytes, bytes_max: bytes - 1 })
    );
    assert_eq!(under(Rules { zstd_allowed: false, ..Rules::default() }), Some(BatchError::ZstdNotAllowed));
    assert_eq!(
        under(Rules { timestamps: Some(1001..=1002), ..Rules::default() }),
        Some(BatchError::Timestamp { timestamp: 1000, earliest: 1001, latest: 1002 })
    );
    assert_eq!(
        under(Rules { timestamps: Some(1000..=1001), ..Rules::default() }),
        Some(BatchError::Timestamp { timestamp: 1002, earliest: 1000, latest: 1001 })
    );
}

#[test]
fn an_empty_key_is_a_key_and_no_timestamp_is_in_every_window() {
    let rules = Rules { key_required: true, timestamps: Some(5..=6), ..Rules::default() };
    let with_key = |key| {
        let mut builder = BatchBuilder::new(Codec::None);
        builder.push(NewRecord { timestamp: -1, key, ..NewRecord::default() });
        validate(builder.finish().unwrap(), &rules)
    };
    assert!(with_key(Some(b"")).is_ok());
    assert_eq!(with_key(None).unwrap_err().error, BatchError::NoKey);
}

#[test]
fn a_producer_with_an_epoch_that_kafka_fences_is_refused() {
    for (producer_epoch, attributes) in [(-2, 0), (-1, TRANSACTIONAL)] {
        let change =
            |h: &mut Header| *h = Header { producer_id: 7, producer_epoch, base_sequence: 0, attributes, ..*h };
        assert_eq!(check(with_header(&sample(Codec::None), change)), Err(BatchError::NegativeEpoch));
    }
}

#[test]
fn a_claim_of_log_append_time_is_refused_unless_it_and_the_records_are_in_range() {
    let claim = |max_timestamp, timestamps| {
        let change = |h: &mut Header| *h = Header { attributes: LOG_APPEND_TIME, max_timestamp, ..*h };
        let result = validate(with_header(&sample(Codec::None), change), &Rules { timestamps, ..Rules::default() });
        result.err().map(|refused| (refused.error, refused.count))
    };
    let out_of_range = |timestamp, latest| BatchError::Timestamp { timestamp, earliest: 0, latest };
    assert_eq!(claim(5, Some(0..=1002)), None);
    assert_eq!(claim(5, None), Some((BatchError::TimestampType, 3)));
    assert_eq!(claim(-1, Some(0..=1002)), Some((BatchError::TimestampType, 3)));
    assert_eq!(claim(2000, Some(0..=1002)), Some((out_of_range(2000, 1002), 3)));
    assert_eq!(claim(5, Some(0..=1001)), Some((out_of_range(1002, 1001), 1)));
}

#[test]
fn bad_records_are_named_up_to_a_limit_and_a_timestamp_decides_the_code() {
    let mut builder = BatchBuilder::new(Codec::Lz4);
    builder.push(NewRecord { key: Some(b"key"), ..NewRecord::default() });
    for _ in 0..NAMED_RECORDS_MAX + 1 {
        builder.push(NewRecord::default());
    }
    builder.push(NewRecord { timestamp: 9, key: Some(b"key"), ..NewRecord::default() });
    let rules = Rules { key_required: true, timestamps: Some(0..=8), ..Rules::default() };
    let refused = validate(builder.finish().unwrap(), &rules).unwrap_err();
    assert!(refused.records.iter().copied().eq((1..=1000).map(|index| (index, BatchError::NoKey))));
    assert_eq!(
        refused.to_string(),
        "record 1002 of the batch and 1001 more are refused: \
         timestamp 9 is out of the range [0, 8]; see message.timestamp.after.max.ms, or on a scheduled topic \
         delivery.max.delay.ms"
    );
}

#[test]
fn walking_batches_ends_at_the_first_error() {
    let first = sample(Codec::None);
    let second = sample(Codec::Gzip);
    let log = [&first[..], &second, &first[..70]].concat();
    let found: Vec<_> = batches(&log).map(|batch| batch.map(|(_, bytes)| bytes)).collect();
    assert_eq!(found, [Ok(&first[..]), Ok(&second[..]), Err(BatchError::Corrupt("it is cut short"))]);
}

#[test]
fn a_batch_emptied_by_compaction_has_no_records() {
    for codec in Codec::ALL {
        let empty = with_header(&sample(codec)[..HEADER_BYTES], |header| header.record_count = 0);
        assert_eq!(records(&empty, LIMIT).count(), 0);
    }
}
