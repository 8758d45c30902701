//! Seeded properties, with `kafka-protocol` as the second opinion on the format.

use kafka_protocol::protocol::StrBytes;
use kafka_protocol::records as reference;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use super::*;

type Field = Option<Vec<u8>>;

#[derive(Debug, Clone, PartialEq)]
struct Model {
    timestamp: i64,
    key: Field,
    value: Field,
    headers: Vec<(Vec<u8>, Field)>,
}

fn field() -> impl Strategy<Value = Field> {
    // The long ones cross the decompression window and xerial's blocks.
    let long = (vec(any::<u8>(), 1..9), 0..6000_usize).prop_map(|(piece, times)| piece.repeat(times));
    option::of(prop_oneof![20 => vec(any::<u8>(), 0..20), 1 => long])
}

fn models(timestamps: impl Strategy<Value = i64>) -> impl Strategy<Value = Vec<Model>> {
    let headers = vec((vec(b'a'..b'c', 0..2), field()), 0..4);
    let model = (timestamps, field(), field(), headers);
    vec(model.prop_map(|(timestamp, key, value, headers)| Model { timestamp, key, value, headers }), 1..12)
}

fn producer() -> impl Strategy<Value = Producer> {
    (0..i64::MAX, 0..i16::MAX, 0..i32::MAX - 100, any::<bool>())
        .prop_map(|(id, epoch, base_sequence, transactional)| Producer { id, epoch, base_sequence, transactional })
}

fn build(codec: Codec, producer: Producer, models: &[Model]) -> Bytes {
    let mut builder = BatchBuilder::new(codec).with_producer(producer);
    for Model { timestamp, key, value, headers } in models {
        let headers: Vec<_> =
            headers.iter().map(|(key, value)| RecordHeader { key, value: value.as_deref() }).collect();
        builder.push(NewRecord {
            timestamp: *timestamp,
            key: key.as_deref(),
            value: value.as_deref(),
            headers: &headers,
        });
    }
    builder.finish().unwrap()
}

fn read(batch: &[u8]) -> Result<Vec<Model>, BatchError> {
    let model = |record: Record<'_>| Model {
        timestamp: record.timestamp,
        key: record.key().map(Vec::from),
        value: record.value().map(Vec::from),
        headers: record.headers().map(|header| (header.key.to_vec(), header.value.map(Vec::from))).collect(),
    };
    records(batch, LIMIT).map(|record| record.map(model)).collect()
}

fn to_reference(producer: Producer, models: &[Model]) -> Vec<reference::Record> {
    let bytes = |field: &Field| field.clone().map(Bytes::from);
    let text = |key: &Vec<u8>| StrBytes::from_utf8(key.clone().into()).unwrap();
    let record = |(index, model): (i32, &Model)| reference::Record {
        transactional: producer.transactional,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: producer.id,
        producer_epoch: producer.epoch,
        timestamp_type: reference::TimestampType::Creation,
        offset: index.into(),
        sequence: producer.base_sequence + index,
        timestamp: model.timestamp,
        key: bytes(&model.key),
        value: bytes(&model.value),
        headers: model.headers.iter().map(|(key, value)| (text(key), bytes(value))).collect(),
    };
    (0..).zip(models).map(record).collect()
}

fn reference_decode(mut batch: Bytes) -> Vec<reference::Record> {
    reference::RecordBatchDecoder::decode(&mut batch).unwrap().records
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn what_is_built_is_valid_uncopied_and_reads_back(
        codec in select(&Codec::ALL[..]), producer in producer(), models in models(any::<i64>()),
    ) {
        let batch = build(codec, producer, &models);
        let ValidBatch { header, bytes } = check(batch.clone()).unwrap();
        prop_assert_eq!(bytes.as_ptr(), batch.as_ptr());
        prop_assert_eq!((header.codec(), header.is_transactional()), (codec, producer.transactional));
        prop_assert_eq!(read(&batch).unwrap(), models);
    }

    #[test]
    fn a_joined_checksum_is_that_of_the_bytes_even_once_the_header_is_corrected(
        before in vec(any::<u8>(), 0..9), producer in producer(), models in models(0..1000_i64), is_misstated: bool,
    ) {
        let mut batch = build(Codec::None, producer, &models).to_vec();
        if is_misstated {
            crate::stamp_log_append_time(&mut batch, 1000);
        }
        let valid = check(batch.into()).unwrap();
        let whole = [&before[..], &valid.bytes].concat();
        prop_assert_eq!(valid.checksum_after(crate::crc32c(&before)), crate::crc32c(&whole));
    }

    #[test]
    fn the_reference_agrees_in_both_directions(
        producer in producer(), mut models in models(1_700_000_000_000..1_701_000_000_000_i64),
    ) {
        // The reference keeps one header for each key.
        for model in &mut models {
            model.headers.sort();
            model.headers.dedup_by(|a, b| a.0 == b.0);
        }
        let theirs = to_reference(producer, &models);
        prop_assert_eq!(&reference_decode(build(Codec::None, producer, &models)), &theirs);

        let mut encoded = bytes::BytesMut::new();
        let options = reference::RecordEncodeOptions { version: 2, compression: reference::Compression::None };
        reference::RecordBatchEncoder::encode(&mut encoded, &theirs, &options).unwrap();
        let valid = check(encoded.clone().freeze()).unwrap();
        prop_assert_eq!(&valid.bytes, &encoded);
        prop_assert_eq!(read(&valid.bytes).unwrap(), models);
    }

    #[test]
    fn patching_and_stamping_move_every_record_and_keep_the_checksum_true(
        codec in select(&Codec::ALL[..]), base in 0..i64::MAX - 3, epoch: i32, time: i64,
    ) {
        let places = |batch: &[u8]| timestamps(batch, LIMIT).collect::<Result<Vec<_>, _>>().unwrap();
        let mut batch = sample(codec).to_vec();
        patch(&mut batch, base, epoch);
        prop_assert_eq!(verify_checksum(&batch), Ok(()));
        prop_assert_eq!(places(&batch), [(base, 1000), (base + 1, 1001), (base + 2, 1002)]);

        stamp_log_append_time(&mut batch, time);
        prop_assert_eq!(verify_checksum(&batch), Ok(()));
        prop_assert_eq!(places(&batch), [(base, time), (base + 1, time), (base + 2, time)]);
        let header = Header::parse(&batch).unwrap();
        prop_assert_eq!((header.leader_epoch, header.end_offset(), header.codec()), (epoch, base + 3, codec));
    }

    #[test]
    fn a_marker_has_kafkas_layout_and_reads_back(
        commit: bool, producer in producer(), coordinator_epoch: i32, timestamp in 0..i64::MAX,
    ) {
        let outcome = if commit { Outcome::Commit } else { Outcome::Abort };
        let marker =
            Marker { outcome, producer_id: producer.id, producer_epoch: producer.epoch, coordinator_epoch, timestamp };
        let batch = control_batch(marker);
        prop_assert_eq!(batch.len(), CONTROL_BATCH_BYTES);
        prop_assert_eq!(Marker::read(&batch), Ok(Some(marker)));
        prop_assert_eq!(Marker::read(&sample(Codec::None)), Ok(None));

        let record = reference_decode(batch.into()).remove(0);
        prop_assert!(record.control && record.transactional);
        prop_assert_eq!(record.key.unwrap(), vec![0, 0, 0, u8::from(commit)]);
        prop_assert_eq!(record.value.unwrap(), [&[0, 0][..], &coordinator_epoch.to_be_bytes()].concat());
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::with_cases(4000) })]

    #[test]
    fn a_mutated_batch_never_panics_and_is_readable_if_accepted(
        codec in select(&Codec::ALL[..]),
        producer in producer(),
        models in models(0..5000_i64),
        edits in vec((any::<Index>(), prop_oneof![any::<u8>(), select(&[0, 1, 0x7f, 0x80, 0xff][..])]), 1..4),
    ) {
        let mut batch = build(codec, producer, &models).to_vec();
        for (place, byte) in edits {
            *place.get_mut(&mut batch) = byte;
        }
        // A matching checksum lets the damage reach the parsers.
        let crc = crc32c(&batch[21..]);
        batch[17..21].copy_from_slice(&crc.to_be_bytes());

        let _ = Marker::read(&batch);
        let found = read(&batch);
        prop_assert_eq!(timestamps(&batch, LIMIT).all(|place| place.is_ok()), found.is_ok());
        if let Ok(valid) = check(batch.into()) {
            let found = read(&valid.bytes).unwrap();
            prop_assert_eq!(found.len(), valid.header.record_count as usize);
            prop_assert_eq!(found.iter().map(|model| model.timestamp).fold(-1, i64::max), valid.header.max_timestamp);
            prop_assert_eq!(verify_checksum(&valid.bytes), Ok(()));
            prop_assert_eq!(Header::parse(&valid.bytes), Ok(valid.header));
        }
    }
}
