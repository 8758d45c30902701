//! What validation refuses and what it corrects.

use super::*;
use crate::header::{CONTROL, DELETE_HORIZON, LOG_APPEND_TIME, TRANSACTIONAL};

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
    assert!(matches!(check([&batch[..], &[0]].concat().into()), Err(BatchError::Corrupt(_))));
    for length in 1..batch.len() {
        assert!(matches!(check(batch.slice(..length)), Err(BatchError::Corrupt(_))), "cut to {length}");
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
    let cases: [(Change, &str); 11] = [
        (|h| h.base_offset = 1, "base offset"),
        (|h| (h.record_count, h.last_offset_delta) = (0, -1), "no records"),
        (|h| h.last_offset_delta = 3, "last offset delta"),
        (|h| (h.record_count, h.last_offset_delta) = (2, 1), "bytes follow"),
        (|h| (h.record_count, h.last_offset_delta) = (4, 3), "end before"),
        (|h| (h.record_count, h.last_offset_delta) = (i32::MAX, i32::MAX - 1), "end before"),
        (|h| h.attributes |= CONTROL, "control"),
        (|h| h.attributes |= TRANSACTIONAL, "no producer id"),
        (|h| h.producer_id = -2, "below -1"),
        (|h| (h.producer_id, h.producer_epoch) = (0, 0), "epoch or sequence"),
        (|h| (h.producer_id, h.base_sequence) = (0, 0), "epoch or sequence"),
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
        (&[12, 0, 0, 2, 1, 1, 0], "not consecutive"),
        (&[10, 0, 0, 0, 1, 1, 0], "does not match its fields"),
        (&[14, 0, 0, 0, 1, 1, 0, 0], "does not match its fields"),
        (&[12, 0, 0, 0, 3, 1, 0], "negative length"),
        (&[12, 0, 0, 0, 1, 1, 1], "negative length"),
        (&[16, 0, 0, 0, 1, 1, 2, 1, 1], "null key"),
        (&[20, 0, 0, 0, 1, 1, 0xfe, 0xff, 0xff, 0xff, 0x0f], "end before"),
        (&[20, 0, 0, 0x80, 0x80, 0x80, 0x80, 0x10, 1, 1, 0], "too long"),
        (&[30, 0, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 2, 0, 1, 1, 0], "too long"),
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
    let under = |rules: Rules| validate(batch.clone(), &rules).err();
    let bytes = batch.len();
    assert_eq!(under(Rules { batch_bytes_max: bytes, timestamps: 1000..=1002, ..Rules::default() }), None);
    assert_eq!(
        under(Rules { batch_bytes_max: bytes - 1, ..Rules::default() }),
        Some(BatchError::TooLarge { bytes, bytes_max: bytes - 1 })
    );
    assert_eq!(under(Rules { zstd_allowed: false, ..Rules::default() }), Some(BatchError::ZstdNotAllowed));
    assert_eq!(
        under(Rules { timestamps: 1001..=1002, ..Rules::default() }),
        Some(BatchError::Timestamp { index: 0, timestamp: 1000, earliest: 1001, latest: 1002 })
    );
    assert_eq!(
        under(Rules { timestamps: 1000..=1001, ..Rules::default() }),
        Some(BatchError::Timestamp { index: 2, timestamp: 1002, earliest: 1000, latest: 1001 })
    );
}

#[test]
fn an_empty_key_is_a_key_and_no_timestamp_is_in_every_window() {
    let rules = Rules { key_required: true, timestamps: 5..=6, ..Rules::default() };
    let with_key = |key| {
        let mut builder = BatchBuilder::new(Codec::None);
        builder.push(NewRecord { timestamp: -1, key, ..NewRecord::default() });
        validate(builder.finish().unwrap(), &rules)
    };
    assert!(with_key(Some(b"")).is_ok());
    assert!(matches!(with_key(None), Err(BatchError::Invalid(text)) if text.contains("without a key")));
}

#[test]
fn a_header_that_misstates_time_is_corrected() {
    let changes: [fn(&mut Header); 4] = [
        |h| h.max_timestamp = -1,
        |h| h.max_timestamp = i64::MAX,
        |h| h.attributes |= LOG_APPEND_TIME,
        |h| h.attributes |= DELETE_HORIZON,
    ];
    for codec in Codec::ALL {
        for change in changes {
            assert_eq!(check(with_header(&sample(codec), change)).unwrap(), check(sample(codec)).unwrap());
        }
    }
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
