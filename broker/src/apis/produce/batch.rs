//! One partition's batch in a Produce request: whether it may be written, and how its refusal is reported.

use bytes::Bytes;
use sakia_auth::{Operation, Resource};
use sakia_kernels::schema::SchemaAdmission;
use sakia_protocol::messages::produce_response::{BatchIndexAndErrorMessage, PartitionProduceResponse};
use sakia_protocol::{Failure, ResponseError, text};
use sakia_records::{BatchError, Header, Heads, Refused, Rules, validate_noting};
use sakia_registry::{Produced, Verdict};
use sakia_state::proto::Sequence;
use sakia_state::{PartitionId, State, Topic, is_internal_topic};
use sakia_wal::NewBatch;

use crate::call::Call;

const ZSTD_VERSION: i16 = 7;
const TRANSACTIONS_2_VERSION: i16 = 12;

/// Why a batch is not written, and which of its records are to blame.
pub(super) struct Rejection {
    pub failure: Failure,
    /// A reason is put into words only if the response has room for it.
    records: Box<dyn ExactSizeIterator<Item = (i32, String)> + Send>,
}

impl Rejection {
    /// Names one bad record, and as many more as the response has room for.
    pub(super) fn report(self, answer: &mut PartitionProduceResponse, names_left: &mut usize) {
        let named = self.records.len().min((*names_left).max(1));
        *names_left = names_left.saturating_sub(named);
        Failure { code: answer.error_code, message: answer.error_message } = self.failure;
        answer.record_errors.extend(self.records.take(named).map(|(index, error)| {
            let named = BatchIndexAndErrorMessage::default().with_batch_index(index);
            named.with_batch_index_error_message(Some(text(error)))
        }));
    }
}

impl From<Failure> for Rejection {
    fn from(failure: Failure) -> Self {
        Rejection { failure, records: Box::new(std::iter::empty()) }
    }
}

impl From<Refused> for Rejection {
    fn from(refused: Refused) -> Self {
        let code = match refused.error {
            BatchError::Corrupt(_) => ResponseError::CorruptMessage,
            BatchError::Invalid(_) | BatchError::OldFormat { .. } | BatchError::NoKey => ResponseError::InvalidRecord,
            BatchError::TooLarge { .. } | BatchError::DecompressedTooLarge { .. } => ResponseError::MessageTooLarge,
            BatchError::Timestamp { .. } | BatchError::TimestampType => ResponseError::InvalidTimestamp,
            BatchError::NegativeEpoch => ResponseError::InvalidProducerEpoch,
            BatchError::ZstdNotAllowed => ResponseError::UnsupportedCompressionType,
        };
        Rejection {
            failure: Failure::new(code, &refused),
            records: Box::new(refused.records.into_iter().map(|(index, error)| (index, error.to_string()))),
        }
    }
}

/// `transactional_id` is the request's. `verdicts` gets that of a batch which fails schema validation, stored or not.
pub(super) async fn admit(
    call: &Call,
    state: &State,
    transactional_id: Option<&str>,
    topic: &Topic,
    index: i32,
    records: Bytes,
    verdicts: &mut Vec<Verdict>,
) -> Result<NewBatch, Rejection> {
    let partition = topic.partition(index).ok_or_else(Failure::unknown_topic)?;
    if is_internal_topic(&topic.name) {
        let reason = format_args!("{} is an internal topic of Kafka's, to which no client may write", topic.name);
        return Err(Failure::new(ResponseError::InvalidTopicException, reason).into());
    }
    state.check_writable(topic.id).map_err(Failure::from)?;
    check_unfrozen(state, partition, &records)?;
    let says_transactional = Header::parse(&records).is_ok_and(|sent| sent.is_transactional());
    let mut heads = Heads::of(topic.settings.key_subject.is_some(), topic.settings.value_subject.is_some());
    let batch = validate_noting(records, &rules(call, topic), &mut heads)?;
    if says_transactional {
        authorize_transaction(call, state, transactional_id, &batch.header)?;
    }
    if heads.are_wanted() {
        let produced =
            Produced { state, topic, batch: &batch, heads: &heads, holder: call.holder(), received: call.admitted };
        // Boxed, so that other topics' requests do not carry room for it.
        let verdict = Box::pin(call.services.validator.check(produced)).await;
        call.client.stopwatch.add(verdict.decoding_time);
        accept(verdict, verdicts)?;
    }
    Ok(NewBatch { partition, batch, joins_transaction: call.version >= TRANSACTIONS_2_VERSION })
}

/// A retry of a batch from before the freeze goes on to the sequencer, which gives it its offset.
fn check_unfrozen(state: &State, partition: PartitionId, records: &[u8]) -> Result<(), Failure> {
    let is_stored = |Header { producer_id, producer_epoch, base_sequence, record_count, .. }| {
        let sequence = Sequence { producer_id, epoch: producer_epoch.into(), base_sequence, ..Sequence::default() };
        state.has_batch(partition, &sequence, record_count)
    };
    match state.check_unfrozen(partition.topic) {
        Err(refusal) if !Header::parse(records).is_ok_and(is_stored) => Err(refusal.into()),
        _ => Ok(()),
    }
}

fn accept(mut verdict: Verdict, verdicts: &mut Vec<Verdict>) -> Result<(), Rejection> {
    let code = match verdict.admission() {
        SchemaAdmission::Store => return Ok(()),
        SchemaAdmission::Warn => None,
        SchemaAdmission::Refuse => Some(ResponseError::InvalidRecord),
        SchemaAdmission::Retry => Some(ResponseError::NotEnoughReplicas),
    };
    let records = Box::new(verdict.take_records().into_iter());
    let rejection = code.map(|code| Rejection { failure: Failure::new(code, verdict.summary()), records });
    verdicts.push(verdict);
    rejection.map_or(Ok(()), Err)
}

fn rules(call: &Call, topic: &Topic) -> Rules {
    let settings = &topic.settings;
    // While two clocks disagree and no third decides, a record may go by either.
    let now = call.services.node.now();
    let other_ms = now.disputed_ms.unwrap_or(now.wall_ms);
    let earliest = now.wall_ms.min(other_ms).saturating_sub(settings.timestamp_before_max_ms);
    let latest = now.wall_ms.max(other_ms).saturating_add(settings.timestamp_after_max_ms);
    Rules {
        batch_bytes_max: settings.max_message_bytes as usize,
        key_required: settings.compact,
        timestamps: (!settings.log_append_time).then_some(earliest..=latest),
        zstd_allowed: call.version >= ZSTD_VERSION,
        ..Rules::default()
    }
}

fn authorize_transaction(call: &Call, state: &State, named: Option<&str>, header: &Header) -> Result<(), Failure> {
    let message = "a transactional batch needs the request's transactional id";
    let id = named.ok_or_else(|| Failure::new(ResponseError::TransactionalIdAuthorizationFailed, message))?;
    call.authorize(Operation::Write, Resource::TransactionalId(id))?;
    // The batch goes to its producer id's transaction, which must be the one that was authorized.
    let goes_there = || state.transaction_of(header.producer_id).is_some_and(|it| *it.id == *id);
    if !header.is_transactional() || call.is_unrestricted() || goes_there() {
        return Ok(());
    }
    let message = format_args!("the producer id is not that of transactional id {:?}", format!("{id:.100}"));
    Err(Failure::new(ResponseError::InvalidProducerIdMapping, message))
}
