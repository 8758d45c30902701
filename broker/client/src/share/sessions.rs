//! A member's share sessions, one at each leader. A session ends with its connection, which releases its records.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use sakia_protocol::ResponseError;
use sakia_protocol::later::{self, Later};
use sakia_protocol::messages::share_acknowledge_request::{
    AcknowledgePartition, AcknowledgeTopic, AcknowledgementBatch,
};
use sakia_protocol::messages::share_fetch_request::{FetchPartition, FetchTopic};
use sakia_protocol::messages::{GroupId, ShareAcknowledgeRequest, ShareFetchRequest, ShareFetchResponse};
use sakia_protocol::protocol::StrBytes;

use super::loan::{Loan, Ranges};
use crate::address::Address;
use crate::cluster::{Cluster, Topic};
use crate::error::{Error, check, check_topic};
use crate::groups::group_id;

/// Java's `max.poll.records`.
const RECORDS_MAX: u64 = 500;
const FETCH_BYTES_MAX: i32 = 16 << 20;
/// How long an idle member takes to ask all of its leaders.
const ROUND_WAIT_MS: i32 = 500;
const LOCK_DURATION_MIN: Duration = Duration::from_secs(1);
const OPEN_EPOCH: i32 = 0;
const CLOSE_EPOCH: i32 = -1;
/// The `ShareAcquireMode` in which no more records are lent than were asked for.
const RECORD_LIMIT: i64 = 1;

/// The numbers are Kafka's.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Acknowledgement {
    Accept = 1,
    Renew = 4,
}

struct Session {
    next_epoch: i32,
    partitions: Vec<i32>,
}

pub(super) struct Sessions {
    cluster: Cluster,
    topic: Topic,
    group: GroupId,
    member: StrBytes,
    /// A session is taken out for each request, and put back only if that goes well.
    open: BTreeMap<Address, Session>,
    /// Counts fetches, to choose the leader of the next.
    turn: usize,
    /// The last round found no records.
    is_idle: bool,
    /// A partition has failed, or is not known.
    must_refresh: bool,
}

impl Session {
    fn advanced(self) -> Session {
        Session { next_epoch: self.next_epoch.checked_add(1).unwrap_or(1), ..self }
    }
}

impl Sessions {
    pub(super) fn new(cluster: Cluster, topic: Topic, group: &str, member: &str) -> Sessions {
        let group = group_id(group);
        let member = member.to_owned().into();
        Sessions { cluster, topic, group, member, open: BTreeMap::new(), turn: 0, is_idle: false, must_refresh: false }
    }

    /// Asks the leaders in turn until one lends records, or each has had none.
    pub(super) async fn fetch(&mut self, partitions: &[i32], records_max: u64) -> Result<Option<Loan>, Error> {
        let mut retry = self.cluster.retry();
        loop {
            match self.fetch_round(partitions, records_max.min(RECORDS_MAX) as i32).await {
                Ok(loan) => {
                    self.is_idle = loan.is_none();
                    return Ok(loan);
                }
                Err(error) => {
                    self.must_refresh = true;
                    retry.after(error).await?;
                }
            }
        }
    }

    async fn fetch_round(&mut self, partitions: &[i32], records_max: i32) -> Result<Option<Loan>, Error> {
        let leaders = Vec::from_iter(self.by_leader(partitions.iter().map(|&index| (index, index))).await?);
        // No leader is waited for while another may have records.
        let wait_ms = if self.is_idle || leaders.len() == 1 { ROUND_WAIT_MS / leaders.len() as i32 } else { 0 };
        for _ in 0..leaders.len() {
            self.turn += 1;
            let (leader, partitions) = &leaders[self.turn % leaders.len()];
            let reply = self.fetch_at(leader, partitions, records_max, wait_ms).await?;
            let lock_duration = Duration::from_millis(reply.acquisition_lock_timeout_ms.unsigned_abs().into());
            let answers: Vec<_> = reply.responses.into_iter().flat_map(|topic| topic.partitions).collect();
            let outcome = answers.iter().try_for_each(|it| {
                check_topic::<ShareFetchRequest>(&self.topic.name, it.error_code, it.error_message.as_deref())
            });
            // A partition that failed fails again in the next fetch, by when the others' records have been handed over.
            if let Some(loan) = Loan::new(answers, lock_duration.max(LOCK_DURATION_MIN)) {
                self.must_refresh = outcome.is_err();
                return Ok(Some(loan));
            }
            outcome?;
        }
        Ok(None)
    }

    async fn by_leader<T>(
        &mut self,
        items: impl IntoIterator<Item = (i32, T)>,
    ) -> Result<BTreeMap<Address, Vec<T>>, Error> {
        if self.must_refresh {
            self.cluster.refresh(&mut self.topic).await?;
            self.must_refresh = false;
        }
        self.topic.by_leader(items)
    }

    /// Opens a session, unless there is one for just these partitions.
    async fn fetch_at(
        &mut self,
        leader: &Address,
        partitions: &[i32],
        records_max: i32,
        wait_ms: i32,
    ) -> Result<ShareFetchResponse, Error> {
        let session = self.open.remove(leader).filter(|session| session.partitions == partitions);
        let session = session.unwrap_or_else(|| Session { next_epoch: OPEN_EPOCH, partitions: partitions.to_vec() });
        let wanted = partitions.iter().map(|&index| FetchPartition::default().with_partition_index(index));
        let message = ShareFetchRequest::default()
            .with_group_id(Some(self.group.clone()))
            .with_member_id(Some(self.member.clone()))
            .with_share_session_epoch(session.next_epoch)
            .with_max_wait_ms(wait_ms.min(self.cluster.broker_timeout_ms()))
            .with_min_bytes(1)
            .with_max_bytes(FETCH_BYTES_MAX)
            .with_max_records(records_max)
            .with_batch_size(records_max)
            .with_topics(vec![FetchTopic::default().with_topic_id(self.topic.id).with_partitions(wanted.collect())]);
        let reply =
            self.cluster.call(leader, &Later { message, added: vec![RECORD_LIMIT, false.into()] }).await?.message;
        check(reply.error_code, reply.error_message.as_deref())?;
        self.open.insert(leader.clone(), session.advanced());
        Ok(reply)
    }

    /// Returns how many of the offsets were refused, since this member no longer held them.
    pub(super) async fn acknowledge(&mut self, mut ranges: Ranges, kind: Acknowledgement) -> Result<usize, Error> {
        ranges.retain(|_, ranges| !ranges.is_empty());
        let mut retry = self.cluster.retry();
        let mut lost = 0;
        while let Err(error) = self.acknowledge_round(&mut ranges, kind, &mut lost).await {
            self.must_refresh = true;
            retry.after(error).await?;
        }
        Ok(lost)
    }

    /// Removes from `ranges` each partition that is settled.
    async fn acknowledge_round(
        &mut self,
        ranges: &mut Ranges,
        kind: Acknowledgement,
        lost: &mut usize,
    ) -> Result<(), Error> {
        let batch = |range: &Range<i64>| {
            let batch = AcknowledgementBatch::default().with_first_offset(range.start).with_last_offset(range.end - 1);
            batch.with_acknowledge_types(vec![kind as i8])
        };
        let partitions = ranges.iter().map(|(&index, ranges)| {
            let partition = AcknowledgePartition::default().with_partition_index(index);
            (index, partition.with_acknowledgement_batches(ranges.iter().map(batch).collect()))
        });
        let mut failure = Error::Unavailable("the broker left an acknowledgement unanswered".to_owned());
        for (leader, partitions) in self.by_leader(Vec::from_iter(partitions)).await? {
            if !self.open.contains_key(&leader) {
                // Sakia's locks outlive a broker, so the next leader takes what the last one lent.
                let indexes: Vec<_> = partitions.iter().map(|it| it.partition_index).collect();
                self.fetch_at(&leader, &indexes, 0, 0).await?;
            }
            let Some(session) = self.open.remove(&leader) else { continue };
            let mut request = self.acknowledgement(session.next_epoch, kind == Acknowledgement::Renew);
            request
                .message
                .topics
                .push(AcknowledgeTopic::default().with_topic_id(self.topic.id).with_partitions(partitions));
            let reply = self.cluster.call(&leader, &request).await?.message;
            check(reply.error_code, reply.error_message.as_deref())?;
            self.open.insert(leader, session.advanced());
            for answer in reply.responses.iter().flat_map(|topic| &topic.partitions) {
                let message = answer.error_message.as_deref();
                match check_topic::<ShareAcknowledgeRequest>(&self.topic.name, answer.error_code, message) {
                    Ok(()) => drop(ranges.remove(&answer.partition_index)),
                    Err(Error::Answered(ResponseError::InvalidRecordState, _)) => {
                        *lost += ranges.remove(&answer.partition_index).into_iter().flatten().flatten().count();
                    }
                    Err(error) => failure = error,
                }
            }
        }
        if ranges.is_empty() { Ok(()) } else { Err(failure) }
    }

    fn acknowledgement(&self, epoch: i32, is_renewal: bool) -> later::ShareAcknowledgeRequest {
        let message = ShareAcknowledgeRequest::default()
            .with_group_id(Some(self.group.clone()))
            .with_member_id(Some(self.member.clone()))
            .with_share_session_epoch(epoch);
        Later { message, added: vec![is_renewal.into()] }
    }

    /// Unlike closing the connections, this waits until the records are released.
    pub(super) async fn close(&mut self) {
        let request = self.acknowledgement(CLOSE_EPOCH, false);
        for leader in std::mem::take(&mut self.open).keys() {
            _ = self.cluster.call(leader, &request).await;
        }
    }
}
