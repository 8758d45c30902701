//! Record batches, as they are and with their length and checksum made right. What is accepted must read back.
#![no_main]

use sakia_records::*;
use sakia_schema::{Frame, SchemaName, Side, framed};

const DECOMPRESSED_BYTES_MAX: usize = 1 << 20;
/// Where the length, the checksum and the checked bytes begin.
const LENGTH_AT: usize = 8;
const CHECKSUM_AT: usize = 17;
const CHECKED_FROM: usize = 21;
const HEAD_BYTES: usize = 5;

type Content = (i64, i64, Option<Vec<u8>>, Option<Vec<u8>>, usize);

fn contents(batch: &[u8]) -> Result<Vec<Content>, BatchError> {
    let owned = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
    let content = |it: Record<'_>| (it.offset, it.timestamp, owned(it.key()), owned(it.value()), it.headers().count());
    records(batch, 2 * DECOMPRESSED_BYTES_MAX).map(|record| record.map(content)).collect()
}

/// As tiering, compaction and `sakia inspect` do, with bytes that nobody has validated.
fn read_as_stored(bytes: &[u8]) {
    for (header, batch) in batches(bytes).flatten() {
        let _ = (header.end_offset(), verify_checksum(batch), Marker::read(batch), emptied(&header));
        timestamps(batch, DECOMPRESSED_BYTES_MAX).for_each(drop);
        let _ = filter(batch, DECOMPRESSED_BYTES_MAX, Some(header.max_timestamp), |record| record.offset == 1);
    }
}

/// A topic that checks ids trusts the heads in place of the records. A repair may leave more of them, but never fewer.
fn check_frames(sent: &[u8], valid: &ValidBatch, heads: &Heads) {
    let mut found = Vec::new();
    for record in records(&valid.bytes, 2 * DECOMPRESSED_BYTES_MAX).map(Result::unwrap) {
        let mut note = |part, bytes: &[u8]| found.push((part, bytes[..bytes.len().min(HEAD_BYTES)].to_vec()));
        record.headers().filter(|it| it.key.starts_with(b"_")).for_each(|it| note(Part::HeaderKey, it.key));
        for (side, part, bytes) in [(Side::Key, Part::Key, record.key()), (Side::Value, Part::Value, record.value())] {
            bytes.inspect(|bytes| note(part, bytes));
            let bytes = bytes.unwrap_or_default();
            let is_in_header = record.headers().any(|it| it.key == side.header());
            match Frame::of(&record, side) {
                Frame::Empty => assert!(bytes.is_empty()),
                Frame::Missing => assert!(!bytes.is_empty()),
                Frame::Of(_, payload) if is_in_header => assert!(bytes.ends_with(&payload) || payload.ends_with(bytes)),
                Frame::Of(SchemaName::Id(id), payload) => assert!(id > 0 && framed(id, &payload) == bytes),
                Frame::Of(name, _) => panic!("{name} is in no header"),
            }
        }
    }
    let Some(heads) = heads.all() else { return };
    let noted: Vec<_> = heads.iter().map(|head| (head.part, head.bytes().to_vec())).collect();
    assert!(found.iter().all(|head| noted.contains(head)), "{noted:?} lacks one of {found:?}");
    assert!(sent != valid.bytes || noted.iter().all(|head| found.contains(head)), "{noted:?} has more than {found:?}");
}

fn produce(bytes: Vec<u8>) {
    let rules = Rules { decompressed_bytes_max: DECOMPRESSED_BYTES_MAX, ..Rules::default() };
    let mut heads = Heads::of(true, true);
    let outcome = validate_noting(bytes.clone().into(), &rules, &mut heads);
    assert_eq!(outcome.as_ref().ok(), validate(bytes.clone().into(), &rules).as_ref().ok());
    let Ok(valid) = outcome else { return };
    assert_eq!(validate(valid.bytes.clone(), &rules).as_ref(), Ok(&valid));
    check_frames(&bytes, &valid, &heads);
    let mut stored = valid.bytes.to_vec();
    patch(&mut stored, 100, 7);
    verify_checksum(&stored).unwrap();
    let mut all = contents(&stored).unwrap();
    assert!(all.iter().map(|content| content.0).eq(100..100 + i64::from(valid.header.record_count)));
    assert!(timestamps(&stored, DECOMPRESSED_BYTES_MAX).map(Result::unwrap).eq(all.iter().map(|it| (it.0, it.1))));

    let codec = Codec::ALL[stored.len() % Codec::ALL.len()];
    let wanted = Recompression {
        codec,
        level: None,
        batch_bytes_max: usize::MAX,
        decompressed_bytes_max: DECOMPRESSED_BYTES_MAX,
    };
    if let Some(changed) = wanted.apply(&stored).unwrap() {
        verify_checksum(&changed).unwrap();
        assert_eq!(contents(&changed).unwrap(), all);
    }

    let filtered = filter(&stored, DECOMPRESSED_BYTES_MAX, None, |record| record.offset % 2 == 0).unwrap().unwrap();
    verify_checksum(&filtered).unwrap();
    all.retain(|content| content.0 % 2 == 0);
    assert_eq!(contents(&filtered).unwrap(), all);
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    read_as_stored(data);
    let mut bytes = data.to_vec();
    if bytes.len() >= HEADER_BYTES {
        let (length, checksum) = ((bytes.len() - LENGTH_AT - 4) as u32, crc32c(&bytes[CHECKED_FROM..]));
        bytes[LENGTH_AT..][..4].copy_from_slice(&length.to_be_bytes());
        bytes[CHECKSUM_AT..][..4].copy_from_slice(&checksum.to_be_bytes());
    }
    produce(bytes);
});
