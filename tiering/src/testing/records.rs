//! Records that name their own place in a log.

use sakia_records::{BatchBuilder, Codec, NewRecord, Producer, Rules, batches, records, validate, verify_checksum};
use sakia_state::PartitionId;
use sakia_wal::NewBatch;

pub fn padded(value: impl std::fmt::Display, bytes: usize) -> String {
    let value = value.to_string();
    let padding = ".".repeat(bytes.saturating_sub(value.len()));
    value + &padding
}

pub fn batch_from(producer: Option<Producer>, partition: PartitionId, values: &[(i64, &str)]) -> NewBatch {
    let mut builder = producer.into_iter().fold(BatchBuilder::new(Codec::None), BatchBuilder::with_producer);
    for &(timestamp, value) in values {
        builder.push(NewRecord { timestamp, key: Some(b"key"), value: Some(value.as_bytes()), headers: &[] });
    }
    let rules = Rules { batch_bytes_max: usize::MAX, ..Rules::default() };
    NewBatch { partition, batch: validate(builder.finish().unwrap(), &rules).unwrap(), joins_transaction: true }
}

/// The offset and the value, less its padding, of each record that is no marker.
pub fn values(bytes: &[u8]) -> Vec<(i64, String)> {
    let data = batches(bytes).map(Result::unwrap).filter(|(header, _)| !header.is_control());
    let all =
        data.inspect(|(_, batch)| verify_checksum(batch).unwrap()).flat_map(|(_, batch)| records(batch, usize::MAX));
    let text = |value: &[u8]| String::from_utf8_lossy(value.split(|byte| *byte == b'.').next().unwrap()).into_owned();
    all.map(Result::unwrap).map(|record| (record.offset, text(record.value().unwrap()))).collect()
}

/// What `Broker::fill` wrote at these offsets.
pub fn numbered(partition: PartitionId, offsets: std::ops::Range<i64>) -> Vec<(i64, String)> {
    offsets.map(|offset| (offset, format!("<{}/{}/{offset}>", partition.topic.0, partition.index))).collect()
}
