use crate::{
    BatchBuilder, Codec, Marker, NewRecord, Outcome, Skimmed, Skimmer, batches, control_batch, crc32c,
    crc32c_continued, crc32c_joined, empty_batch, verify_checksum,
};

/// Batches of every sort that is treated apart: short, long, a marker, and a header alone.
fn run() -> Vec<u8> {
    let holding = |length: usize| {
        let value: Vec<u8> = (0..length).map(|at| (at * at / 7) as u8).collect();
        let mut builder = BatchBuilder::new(Codec::None);
        builder.push(NewRecord { timestamp: 1, key: None, value: Some(&value), headers: &[] });
        builder.finish().unwrap().to_vec()
    };
    let marker =
        Marker { outcome: Outcome::Abort, producer_id: 7, producer_epoch: 1, coordinator_epoch: 2, timestamp: 3 };
    [&holding(10)[..], &holding(9000), &control_batch(marker), &holding(8200), &empty_batch(5, 0, 0)].concat()
}

fn skimmed(bytes: &[u8], step: usize) -> Option<Vec<Skimmed>> {
    let mut skimmer = Skimmer::default();
    bytes.chunks(step).for_each(|part| skimmer.push(part));
    skimmer.finish()
}

fn read_whole(bytes: &[u8]) -> Option<Vec<Skimmed>> {
    let mut all = Vec::new();
    let mut end = 0;
    for batch in batches(bytes) {
        let (header, batch) = batch.ok()?;
        verify_checksum(batch).ok()?;
        end += batch.len();
        all.push(Skimmed { header, marker: Marker::read(batch).ok()?, checksum_so_far: crc32c(&bytes[..end]) });
    }
    Some(all)
}

#[test]
fn checksums_of_runs_give_that_of_the_whole() {
    let bytes = run();
    for at in (0..bytes.len()).step_by(331).chain([bytes.len()]) {
        let (first, second) = bytes.split_at(at);
        assert_eq!(crc32c_continued(crc32c(first), second), crc32c(&bytes));
        assert_eq!(crc32c_joined(crc32c(first), crc32c(second), second.len() as u64), crc32c(&bytes));
    }
    let length = (1 << 40) - 1;
    let expected = crc_fast::checksum_combine(crc_fast::CrcAlgorithm::Crc32Iscsi, 12345, 678, length);
    assert_eq!(u64::from(crc32c_joined(12345, 678, length)), expected);
}

#[test]
fn skimming_finds_the_same_batches_wherever_the_bytes_are_cut() {
    let bytes = run();
    let expected = read_whole(&bytes).unwrap();
    assert_eq!(expected.iter().map(|it| it.marker.is_some()).collect::<Vec<_>>(), [false, false, true, false, false]);
    for step in [1, 2, 60, 61, 62, 1000, bytes.len()] {
        assert_eq!(skimmed(&bytes, step).as_ref(), Some(&expected), "{step}");
    }
}

#[test]
fn skimming_refuses_what_a_reader_of_whole_batches_does() {
    let bytes = run();
    let mut start = 0;
    for Skimmed { header, .. } in read_whole(&bytes).unwrap() {
        for at in (0..header.length.min(70)).chain([header.length / 2, header.length - 1]).map(|at| start + at) {
            let mut changed = bytes.clone();
            changed[at] ^= 1 << (at % 8);
            assert_eq!(skimmed(&changed, 1000), read_whole(&changed), "byte {at}");
            assert_eq!(skimmed(&bytes[..at], 1000).is_some(), at == start, "cut at {at}");
        }
        start += header.length;
    }
}
