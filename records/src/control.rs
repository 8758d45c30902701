//! The control batch that ends a transaction in a partition.

use bytes::{Buf, BufMut};

use crate::header::CONTROL;
use crate::{BatchBuilder, BatchError, Codec, Header, NewRecord, Producer, records};

/// The size of every batch that [`control_batch`] makes.
pub const CONTROL_BATCH_BYTES: usize = 78;

/// Of both the key and the value. Later versions may only add fields at the end.
const VERSION: i16 = 0;

/// How a transaction ended. The numbers are Kafka's control record types.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Abort = 0,
    Commit = 1,
}

/// The end of one producer's transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Marker {
    pub outcome: Outcome,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub coordinator_epoch: i32,
    pub timestamp: i64,
}

/// The batch that holds `marker`, ready for [`patch`](crate::patch).
pub fn control_batch(marker: Marker) -> Vec<u8> {
    let mut key = Vec::new();
    let mut value = Vec::new();
    key.put_i16(VERSION);
    key.put_i16(marker.outcome as i16);
    value.put_i16(VERSION);
    value.put_i32(marker.coordinator_epoch);
    let producer =
        Producer { id: marker.producer_id, epoch: marker.producer_epoch, base_sequence: -1, transactional: true };
    let mut builder = BatchBuilder::new(Codec::None).with_producer(producer);
    builder.push(NewRecord { timestamp: marker.timestamp, key: Some(&key), value: Some(&value), headers: &[] });
    builder.finish_plain(CONTROL)
}

impl Marker {
    /// The marker in `batch`. There is none in a batch of data, nor in a control batch that compaction has emptied.
    pub fn read(batch: &[u8]) -> Result<Option<Marker>, BatchError> {
        let header = Header::parse(batch)?;
        if !header.is_control() {
            return Ok(None);
        }
        let Some(record) = records(batch, CONTROL_BATCH_BYTES).next().transpose()? else { return Ok(None) };
        let (outcome, coordinator_epoch) = parse(record.key().unwrap_or_default(), record.value().unwrap_or_default())
            .ok_or(BatchError::Invalid("its control record is not a transaction marker"))?;
        Ok(Some(Marker {
            outcome,
            producer_id: header.producer_id,
            producer_epoch: header.producer_epoch,
            coordinator_epoch,
            timestamp: record.timestamp,
        }))
    }
}

fn parse(mut key: &[u8], mut value: &[u8]) -> Option<(Outcome, i32)> {
    if key.try_get_i16().ok()? < VERSION || value.try_get_i16().ok()? < VERSION {
        return None;
    }
    let kind = key.try_get_i16().ok()?;
    let outcome = [Outcome::Abort, Outcome::Commit].into_iter().find(|outcome| *outcome as i16 == kind)?;
    Some((outcome, value.try_get_i32().ok()?))
}
