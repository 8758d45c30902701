//! Lets a producer go on after its first batch for a partition was refused for good, as aiokafka expects.

use std::collections::BTreeSet;

use sakia_protocol::{Failure, ResponseError};
use sakia_records::Header;
use sakia_state::PartitionId;
use sakia_state::limits::Holder;
use sakia_state::proto::{BatchDescription, Sequence, SkipBatches, command};

use crate::call::Call;

/// Clients do not send a batch again after one of these, or after a denial.
const FINAL: [ResponseError; 5] = [
    ResponseError::InvalidRecord,
    ResponseError::InvalidTimestamp,
    ResponseError::MessageTooLarge,
    ResponseError::PolicyViolation,
    ResponseError::UnsupportedCompressionType,
];

/// Describes a refused batch, if its producer may count on from there.
pub(super) fn describe(
    call: &Call,
    partition: PartitionId,
    records: &[u8],
    failure: &Failure,
) -> Option<BatchDescription> {
    let Header { producer_id, producer_epoch, base_sequence, record_count, .. } = Header::parse(records).ok()?;
    let is_final = FINAL.into_iter().any(|error| failure.is(error))
        // Who may not write must not change what another's producer may.
        || failure.is(ResponseError::TopicAuthorizationFailed) && Holder::of_producer(producer_id) == call.holder();
    (is_final && producer_id >= 0 && !call.client.software.lock().splits_batches).then(|| BatchDescription {
        topic: partition.topic.0,
        partition: partition.index,
        record_count,
        sequence: Some(Sequence { producer_id, epoch: producer_epoch.into(), base_sequence, ..Sequence::default() }),
        ..BatchDescription::default()
    })
}

/// Comes before the client hears of the refusals, since its next batch may go to any broker.
pub(super) async fn record(call: &Call, mut batches: Vec<BatchDescription>) -> Result<(), Failure> {
    if batches.is_empty() {
        return Ok(());
    }
    let state = call.services.node.state();
    let mut partitions = BTreeSet::new();
    batches.retain(|batch| state.can_skip(batch) && partitions.insert((batch.topic, batch.partition)));
    if !batches.is_empty() {
        call.execute(command::Kind::SkipBatches(SkipBatches { batches })).await?;
    }
    Ok(())
}
