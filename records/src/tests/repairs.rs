//! What validation takes although it is not well formed, and what it makes of it.

use super::*;
use crate::header::{DELETE_HORIZON, LOG_APPEND_TIME, TRANSACTIONAL};

/// A batch of these records, each given without its length.
fn batch_from(codec: Codec, records: &[&[u8]]) -> Bytes {
    let plain: Vec<u8> = records.iter().flat_map(|record| [&[record.len() as u8 * 2], *record].concat()).collect();
    let mut body = Vec::new();
    codec.compress(&plain, &mut body).unwrap();
    with_body(&batch_of(codec, &vec![&b""[..]; records.len()]), codec, &body)
}

#[test]
fn a_header_that_claims_too_much_is_corrected() {
    let changes: [fn(&mut Header); 6] = [
        |h| h.max_timestamp = -1,
        |h| h.max_timestamp = i64::MAX,
        |h| h.attributes |= LOG_APPEND_TIME,
        |h| h.attributes |= DELETE_HORIZON,
        |h| h.attributes |= TRANSACTIONAL,
        |h| h.producer_id = -2,
    ];
    for codec in Codec::ALL {
        for change in changes {
            assert_eq!(check(with_header(&sample(codec), change)).unwrap().bytes, sample(codec));
        }
    }
}

#[test]
fn a_producer_id_with_no_epoch_is_no_producer() {
    let sent = with_header(&sample(Codec::None), |h| *h = Header { producer_id: 7, base_sequence: 3, ..*h });
    assert_eq!(check(sent).unwrap().header.producer_id, -1);
}

#[test]
fn what_every_reader_ignores_is_kept() {
    let padded_numbers_and_attributes = batch_from(Codec::None, &[&[0x7f, 0x80, 0, 0x80, 0, 1, 1, 0]]);
    let sent = with_header(&padded_numbers_and_attributes, |h| {
        *h = Header { attributes: !0x7f, leader_epoch: 9, producer_epoch: 3, base_sequence: 5, ..*h }
    });
    assert_eq!(check(sent.clone()).unwrap().bytes.as_ptr(), sent.as_ptr());
}

#[test]
fn less_than_a_batch_after_the_batch_is_dropped() {
    let batch = sample(Codec::None);
    for length in 1..batch.len() {
        assert_eq!(check([&batch[..], &batch[..length]].concat().into()).unwrap().bytes, batch, "{length}");
    }
}

#[test]
fn records_are_written_anew_as_java_reads_them() {
    // Attributes, timestamp delta, offset delta, key, value, headers.
    let first: &[u8] = &[0, 0, 0, 2, b'k', 2, b'v', 0];
    let second: &[u8] = &[0, 2, 2, 1, 1, 2, 2, b'h', 1];
    let flawed: [&[u8]; 7] = [
        &[0, 2, 0, 1, 1, 2, 2, b'h', 1],
        &[0, 2, 10, 1, 1, 2, 2, b'h', 1],
        &[0, 2, 1, 1, 1, 2, 2, b'h', 1],
        &[0, 2, 2, 3, 5, 2, 2, b'h', 1],
        &[0, 2, 2, 1, 1, 2, 2, b'h', 7],
        &[0, 2, 0x82, 0x80, 0x80, 0x80, 0x70, 1, 1, 2, 2, b'h', 1],
        &[0, 0x82, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x7e, 2, 1, 1, 2, 2, b'h', 1],
    ];
    for codec in Codec::ALL {
        for record in flawed {
            let repaired = check(batch_from(codec, &[first, record])).unwrap();
            assert_eq!(repaired.bytes, batch_from(codec, &[first, second]), "{codec:?}: {record:?}");
        }
    }
    let both = batch_from(Codec::Gzip, &[first, flawed[0]]);
    let both = with_body(&both, Codec::Gzip, &[&both[HEADER_BYTES..], b"junk"].concat());
    assert_eq!(check(both).unwrap().bytes, batch_from(Codec::Gzip, &[first, second]));
}

#[test]
fn a_repaired_batch_must_keep_every_rule() {
    let all_at_offset_0 = batch_from(Codec::None, &[&[0, 0, 0, 3, 1, 0][..]; 100]);
    let under = |rules| validate(all_at_offset_0.clone(), &rules).unwrap_err();
    assert_eq!(under(Rules { key_required: true, ..Rules::default() }).records.len(), 100);
    let bytes_max = all_at_offset_0.len();
    assert_eq!(
        under(Rules { batch_bytes_max: bytes_max, ..Rules::default() }).error,
        BatchError::TooLarge { bytes: bytes_max + 36, bytes_max }
    );
}
