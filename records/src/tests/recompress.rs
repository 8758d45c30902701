use super::*;

fn to(codec: Codec) -> Recompression {
    Recompression { codec, level: None, batch_bytes_max: LIMIT, decompressed_bytes_max: LIMIT }
}

/// It fills several blocks of every codec.
fn large(codec: Codec) -> Bytes {
    let values: Vec<String> = (0..20_000_u64).map(|number| (number * number % 7919).to_string()).collect();
    let batch = batch_of(codec, &values.iter().map(String::as_bytes).collect::<Vec<_>>());
    with_header(&batch, |header| {
        *header = Header { producer_id: 7, producer_epoch: 3, base_sequence: 11, ..*header };
        header.attributes |= crate::header::TRANSACTIONAL;
    })
}

#[test]
fn any_codec_becomes_any_other_and_back_to_the_very_same_bytes() {
    let plain = large(Codec::None);
    for from in Codec::ALL {
        let batch = large(from);
        for (codec, level) in Codec::ALL.into_iter().flat_map(|codec| [None, Some(1), Some(9)].map(|it| (codec, it))) {
            let changed = Recompression { level, ..to(codec) }.apply(&batch).unwrap().unwrap();
            let valid = check(changed.clone().into()).unwrap();
            assert_eq!((valid.header.codec(), &valid.bytes[..]), (codec, &changed[..]));
            assert!(to(Codec::None).apply(&changed).unwrap().unwrap() == plain, "{from:?} to {codec:?}");
        }
    }
}

#[test]
fn the_framing_is_that_of_kafkas_own_writers() {
    let body = |codec, level| {
        let changed = Recompression { level, ..to(codec) }.apply(&large(Codec::None)).unwrap().unwrap();
        changed[HEADER_BYTES..].to_vec()
    };
    assert!(body(Codec::Snappy, None).starts_with(b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01\0\0"));
    for level in [1, 9, 17] {
        assert!(body(Codec::Lz4, Some(level)).starts_with(b"\x04\x22\x4d\x18\x60\x40\x82"));
    }
    let length = zstd::zstd_safe::get_frame_content_size(&body(Codec::Zstd, Some(19))).unwrap();
    assert_eq!(length, Some((large(Codec::None).len() - HEADER_BYTES) as u64));
}

#[test]
fn a_level_beyond_a_codecs_range_is_its_nearest() {
    for codec in Codec::ALL {
        for level in [i32::MIN, -1, 0, i32::MAX] {
            let changed = Recompression { level: Some(level), ..to(codec) }.apply(&sample(Codec::None));
            check(changed.unwrap().unwrap().into()).unwrap();
        }
    }
}

#[test]
fn a_batch_grows_up_to_the_limit_and_may_shrink_above_it() {
    let dense = large(Codec::Gzip);
    for codec in [Codec::None, Codec::Snappy, Codec::Lz4] {
        let grown = to(codec).apply(&dense).unwrap().unwrap().len();
        let within = |batch_bytes_max| Recompression { batch_bytes_max, ..to(codec) }.apply(&dense).unwrap();
        assert_eq!((within(grown).is_some(), within(grown - 1)), (true, None), "{codec:?}");
    }
    assert!(Recompression { batch_bytes_max: 100, ..to(Codec::Zstd) }.apply(&large(Codec::None)).unwrap().is_some());
}

#[test]
fn a_plain_batch_stays_if_readers_would_refuse_to_decompress_it() {
    assert_eq!(Recompression { decompressed_bytes_max: 1000, ..to(Codec::Zstd) }.apply(&large(Codec::None)), Ok(None));
}
