//! The framings that clients send, and the claims that are not believed.

use std::io::Write;

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::*;
use crate::error::{ENDS_EARLY, UNDECODABLE};

/// Validates `plain` with its records replaced by what `compress` makes of them.
fn check_as(plain: &[u8], codec: Codec, compress: impl FnOnce(&[u8]) -> Vec<u8>) -> Result<(), BatchError> {
    check(with_body(plain, codec, &compress(&plain[HEADER_BYTES..]))).map(drop)
}

fn raw_snappy(bytes: &[u8]) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(bytes).unwrap()
}

fn lz4(frame: FrameInfo, bytes: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A frame with no content size that asks for a window of `2^window_log` bytes.
fn streamed_zstd(window_log: u8, bytes: &[u8]) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    // The header is written before the size is known, even with no content.
    encoder.write_all(bytes).and_then(|()| encoder.flush()).unwrap();
    let mut frame = encoder.finish().unwrap();
    assert_eq!(frame[4] & 0x20, 0, "the frame has a window descriptor");
    frame[5] = (window_log - 10) << 3;
    frame
}

#[test]
fn the_limit_on_decompressed_bytes_is_exact() {
    let value = vec![7; 100_000];
    let bytes = batch_of(Codec::None, &[&value, &value]).len() - HEADER_BYTES;
    for codec in &Codec::ALL[1..] {
        let batch = batch_of(*codec, &[&value, &value]);
        let rules = |limit| Rules { decompressed_bytes_max: limit, ..Rules::default() };
        let under = |limit| validate(batch.clone(), &rules(limit)).err().map(|refused| refused.error);
        assert_eq!(under(bytes), None, "{codec:?}");
        assert_eq!(under(bytes - 1), Some(BatchError::DecompressedTooLarge { bytes_max: bytes - 1 }), "{codec:?}");
    }
}

#[test]
fn bombs_are_refused_by_every_reader() {
    let zeros = vec![0; 8 * LIMIT];
    let too_large = Some(BatchError::DecompressedTooLarge { bytes_max: LIMIT });
    for codec in &Codec::ALL[1..] {
        let bomb = batch_of(*codec, &[&zeros]);
        assert_eq!(records(&bomb, LIMIT).find_map(Result::err), too_large, "{codec:?}");
        assert_eq!(timestamps(&bomb, LIMIT).find_map(Result::err), too_large, "{codec:?}");
        assert_eq!(check(bomb).err(), too_large, "{codec:?}");
    }
    assert_eq!(check_as(&batch_of(Codec::None, &[&zeros]), Codec::Snappy, raw_snappy).err(), too_large);
}

#[test]
fn a_stream_cut_short_is_invalid() {
    for codec in &Codec::ALL[1..] {
        let batch = sample(*codec);
        let body = &batch[HEADER_BYTES..];
        for damaged in (0..body.len()).map(|length| &body[..length]) {
            let result = check(with_body(&batch, *codec, damaged));
            assert!(matches!(result, Err(BatchError::Invalid(_))), "{codec:?}, {} bytes: {result:?}", damaged.len());
        }
    }
}

#[test]
fn what_follows_a_stream_is_dropped_where_java_passes_over_it() {
    let followed = |codec, tail: &[u8]| {
        let batch = sample(codec);
        check(with_body(&batch, codec, &[&batch[HEADER_BYTES..], tail].concat())).map(|valid| valid.bytes)
    };
    for (codec, tail) in
        [(Codec::Gzip, &b"junk"[..]), (Codec::Gzip, b"\x1f\x8b"), (Codec::Lz4, b"junk"), (Codec::Snappy, b"abc")]
    {
        assert_eq!(followed(codec, tail), Ok(sample(codec)), "{codec:?}");
    }
    for codec in [Codec::Snappy, Codec::Zstd] {
        assert_eq!(followed(codec, b"junk"), Err(UNDECODABLE), "{codec:?}");
    }
    assert_eq!(followed(Codec::Gzip, &sample(Codec::Gzip)[HEADER_BYTES..][..10]), Err(UNDECODABLE));
}

#[test]
fn records_may_span_streams_as_far_as_java_reads_on() {
    let plain = sample(Codec::None);
    for codec in &Codec::ALL[1..] {
        let result = check_as(&plain, *codec, |bytes| {
            let mut streams = Vec::new();
            bytes.chunks(20).for_each(|chunk| codec.compress(chunk, &mut streams).unwrap());
            streams
        });
        assert_eq!(result, if *codec == Codec::Lz4 { Err(ENDS_EARLY) } else { Ok(()) }, "{codec:?}");
    }
}

#[test]
fn snappy_is_read_raw_and_written_in_big_endian_xerial_framing() {
    let plain = batch_of(Codec::None, &[&vec![0; LIMIT / 2]]);
    assert_eq!(check_as(&plain, Codec::Snappy, raw_snappy), Ok(()));

    let block = raw_snappy(&sample(Codec::None)[HEADER_BYTES..]);
    let framed = [&b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01\0\0\0"[..], &[block.len() as u8], &block].concat();
    assert_eq!(sample(Codec::Snappy)[HEADER_BYTES..], framed);
}

#[test]
fn a_snappy_length_that_its_block_cannot_reach_is_not_believed() {
    // Believing it would end in the other error, as it is also over the limit.
    let claims_4_gib = vec![0xff, 0xff, 0xff, 0xff, 0x0f, 0, 0];
    assert_eq!(check_as(&sample(Codec::None), Codec::Snappy, |_| claims_4_gib), Err(UNDECODABLE));
}

#[test]
fn lz4_is_read_with_every_option_that_java_reads() {
    let plain = batch_of(Codec::None, &[&vec![1; 200_000]]);
    let size = (plain.len() - HEADER_BYTES) as u64;
    let frame = || FrameInfo::new().block_size(BlockSize::Max64KB);
    for frame in [
        frame().block_checksums(true),
        frame().content_checksum(true),
        frame().content_size(Some(size)),
        frame().block_size(BlockSize::Max4MB),
    ] {
        assert_eq!(check_as(&plain, Codec::Lz4, |bytes| lz4(frame, bytes)), Ok(()));
    }
    let linked = frame().block_mode(BlockMode::Linked);
    assert_eq!(check_as(&plain, Codec::Lz4, |bytes| lz4(linked, bytes)), Err(UNDECODABLE));
}

#[test]
fn an_lz4_frame_loses_a_wrong_content_size_or_checksum_and_is_refused_for_any_other_damage() {
    let plain = sample(Codec::None);
    let records = &plain[HEADER_BYTES..];
    let frame = FrameInfo::new().block_checksums(true).content_checksum(true);
    let sized = |bytes: &[u8]| lz4(frame.clone().content_size(Some(bytes.len() as u64)), bytes);
    let good = sized(records);
    assert_eq!(check_as(&plain, Codec::Lz4, |_| good.clone()), Ok(()));
    let stored = |frame: &[u8]| check(with_body(&plain, Codec::Lz4, frame)).map(|valid| valid.bytes);
    let plainly = Ok(with_body(&plain, Codec::Lz4, &lz4(FrameInfo::new().block_checksums(true), records)));
    for at in 0..good.len() {
        let mut damaged = good.clone();
        damaged[at] ^= 1;
        let is_in_content_checksum = at >= good.len() - 4;
        assert_eq!(stored(&damaged), if is_in_content_checksum { plainly.clone() } else { Err(UNDECODABLE) }, "{at}");
    }
    let blocks_at = 15;
    for other in [&records[1..], &plain[..]] {
        let misstated = [&sized(other)[..blocks_at], &good[blocks_at..]].concat();
        assert_eq!(stored(&misstated), plainly);
    }
}

#[test]
fn an_empty_lz4_block_ends_the_frame_as_in_java() {
    let batch = sample(Codec::Lz4);
    let frame = &batch[HEADER_BYTES..];
    let with_at =
        |at, blocks: &[u8]| check(with_body(&batch, Codec::Lz4, &[&frame[..at], blocks, &frame[at..]].concat()));
    assert_eq!(with_at(frame.len() - 4, &[0, 0, 0, 0x80, 1, 0, 0, 0x80, b'x']).unwrap().bytes, batch);
    assert_eq!(with_at(7, &[0, 0, 0, 0x80]), Err(ENDS_EARLY));
}

#[test]
fn a_zstd_window_is_accepted_as_far_as_consumers_accept_it() {
    let plain = batch_of(Codec::None, &[&vec![1; 300_000]]);
    for window_log in 19..=27 {
        assert_eq!(check_as(&plain, Codec::Zstd, |bytes| streamed_zstd(window_log, bytes)), Ok(()), "{window_log}");
    }
    assert_eq!(check_as(&plain, Codec::Zstd, |bytes| streamed_zstd(28, bytes)), Err(UNDECODABLE));
}

#[test]
fn a_later_zstd_frame_cannot_ask_for_a_larger_window() {
    let in_two = |window_log| {
        check_as(&sample(Codec::None), Codec::Zstd, |bytes| {
            [streamed_zstd(19, &bytes[..9]), streamed_zstd(window_log, &bytes[9..])].concat()
        })
    };
    assert_eq!(in_two(20), Ok(()));
    assert_eq!(in_two(21), Err(UNDECODABLE));
}
