//! Reads one topic, with one fetch in flight to each leader.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::{ControlFlow, Range};
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use sakia_protocol::ResponseError;
use sakia_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use sakia_protocol::messages::fetch_response::PartitionData;
use sakia_protocol::messages::{FetchRequest, FetchResponse};
use sakia_records::{BatchError, HEADER_BYTES, Header, Marker, Outcome, Record};
use tokio::time::Instant;

use crate::address::Address;
use crate::cluster::{Cluster, EARLIEST, Isolation, LATEST, Topic, topic_name};
use crate::connection::Connection;
use crate::error::{Error, check_topic};

const WAIT_MS_MAX: i32 = 500;
const FETCH_BYTES_MAX: i32 = 16 << 20;
const PARTITION_BYTES_MAX: i32 = 4 << 20;
const DECOMPRESSED_BYTES_MAX: usize = 1 << 30;
/// How often a consumer that follows the topic looks for new partitions.
const REFRESH_INTERVAL: Duration = Duration::from_secs(10);

/// Where to begin in each partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Beginning,
    Latest,
    Offset(i64),
    TimeMs(i64),
}

#[derive(Debug, Clone, Copy)]
pub struct ConsumerOptions {
    pub partition: Option<i32>,
    pub start: Start,
    /// Whether to go on past the offsets at which the partitions ended when the consumer started.
    pub follow: bool,
    pub isolation: Isolation,
}

/// Records that were deleted after a consumer's committed offset, so that it had to skip them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeletedUnread {
    pub partition: i32,
    pub offsets: Range<i64>,
}

impl fmt::Display for DeletedUnread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let DeletedUnread { partition, offsets } = self;
        write!(f, "offsets {} to {} of partition {partition} were deleted unread", offsets.start, offsets.end - 1)
    }
}

pub struct Consumer {
    cluster: Cluster,
    topic: Topic,
    options: ConsumerOptions,
    takes_new_partitions: bool,
    /// The offsets still to read in each partition.
    unread: BTreeMap<i32, Range<i64>>,
    fetches: FuturesUnordered<BoxFuture<'static, Result<(Connection, FetchResponse), Error>>>,
    fetching_from: BTreeSet<Address>,
    /// Counts fetches, to choose the partition that comes first in the next one.
    turn: usize,
    refreshed: Instant,
}

impl Consumer {
    /// Reads the partition that `options` names, or all that the topic has and gains.
    pub async fn start(cluster: Cluster, topic: &str, options: ConsumerOptions) -> Result<Consumer, Error> {
        let mut consumer = Consumer::unassigned(cluster, topic, options).await?;
        let partitions = match options.partition {
            Some(partition) => consumer.topic.require(partition).map(|()| vec![partition])?,
            None => consumer.topic.partitions(),
        };
        consumer.assign(&partitions, |_| None).await?;
        consumer.takes_new_partitions = options.partition.is_none();
        Ok(consumer)
    }

    /// Reads nothing until a [`Member`](crate::Member) gives it partitions.
    pub async fn unassigned(mut cluster: Cluster, topic: &str, options: ConsumerOptions) -> Result<Consumer, Error> {
        Ok(Consumer {
            topic: cluster.topic(topic, false).await?,
            cluster,
            options,
            takes_new_partitions: false,
            unread: BTreeMap::new(),
            fetches: FuturesUnordered::new(),
            fetching_from: BTreeSet::new(),
            turn: 0,
            refreshed: Instant::now(),
        })
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub(crate) fn topic(&self) -> &Topic {
        &self.topic
    }

    /// Each partition, with the next offset to read.
    pub fn positions(&self) -> impl Iterator<Item = (i32, i64)> {
        self.unread.iter().map(|(&partition, unread)| (partition, unread.start))
    }

    pub(crate) fn unassign(&mut self) {
        self.unread.clear();
        self.abandon_fetches();
    }

    fn abandon_fetches(&mut self) {
        self.fetches.clear();
        self.fetching_from.clear();
    }

    /// Begins each partition at its `committed` offset if it has one, and else where the options say.
    ///
    /// A committed offset may be below the log's start. The partition then begins at that start, and the result says so.
    pub async fn assign(
        &mut self,
        partitions: &[i32],
        committed: impl Fn(i32) -> Option<i64>,
    ) -> Result<Vec<DeletedUnread>, Error> {
        let Consumer { cluster, topic, options, .. } = self;
        let mut offsets = async |time_ms| cluster.offsets(topic, time_ms, options.isolation, partitions).await;
        // The ends come first, so that a record which arrives between the two questions is not skipped.
        let ends = offsets(LATEST).await?;
        let firsts = offsets(EARLIEST).await?;
        let starts = match options.start {
            Start::Latest => ends.clone(),
            Start::TimeMs(time_ms) => offsets(time_ms).await?,
            Start::Beginning | Start::Offset(_) => firsts.clone(),
        };
        let mut deleted = Vec::new();
        for partition in partitions {
            let start = starts[partition];
            let end = ends[partition];
            let start = match options.start {
                _ if let Some(offset) = committed(*partition) => {
                    let first = firsts[partition];
                    if offset < first {
                        deleted.push(DeletedUnread { partition: *partition, offsets: offset..first });
                    }
                    offset.max(first)
                }
                Start::Offset(_) if partitions.len() > 1 => {
                    return Err(Error::Fatal("an offset belongs to one partition; name it with --partition".into()));
                }
                Start::Offset(offset) if (start..=end).contains(&offset) => offset,
                Start::Offset(offset) => {
                    let range = format!("starts at offset {start} and ends before {end}");
                    return Err(Error::Fatal(format!(
                        "offset {offset} is out of range: partition {partition} {range}"
                    )));
                }
                _ if start < 0 => end,
                _ => start,
            };
            self.unread.insert(*partition, start..if options.follow { i64::MAX } else { end });
        }
        Ok(deleted)
    }

    /// From now on reads only these offsets of these partitions. The consumer must not follow.
    pub fn read_only(&mut self, offsets: BTreeMap<i32, Range<i64>>, isolation: Isolation) {
        self.abandon_fetches();
        self.unread = offsets;
        self.options.isolation = isolation;
    }

    /// Gives the records of the next reply to `deliver`, each with its partition. When following, a reply may have none.
    ///
    /// It breaks when every partition is at its end, or when `deliver` does.
    pub async fn poll(
        &mut self,
        deliver: impl FnMut(i32, &Record<'_>) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, Error> {
        self.poll_batches(|_, _, _| true, deliver).await
    }

    /// As [`Consumer::poll`], but `admit` first sees each batch, markers too, and says whether its records are wanted.
    pub async fn poll_batches(
        &mut self,
        mut admit: impl FnMut(i32, &Header, &[u8]) -> bool,
        mut deliver: impl FnMut(i32, &Record<'_>) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, Error> {
        let mut retry = self.cluster.retry();
        while self.options.follow || !self.unread.values().all(Range::is_empty) {
            match self.attempt(&mut admit, &mut deliver).await {
                Ok(ControlFlow::Continue(Progress::None)) if !self.options.follow => {
                    retry.after(Error::Unavailable("the broker has more records but sends none".to_owned())).await?;
                }
                Ok(flow) => return Ok(flow.map_continue(|_| ())),
                Err(error) => {
                    self.abandon_fetches();
                    self.cluster.recover(&mut self.topic, &mut retry, error).await?;
                }
            }
        }
        Ok(ControlFlow::Break(()))
    }

    async fn attempt(
        &mut self,
        admit: &mut impl FnMut(i32, &Header, &[u8]) -> bool,
        deliver: &mut impl FnMut(i32, &Record<'_>) -> ControlFlow<()>,
    ) -> Result<ControlFlow<(), Progress>, Error> {
        if self.options.follow && self.refreshed.elapsed() >= REFRESH_INTERVAL {
            self.refresh().await?;
        }
        self.send_fetches().await?;
        let Some(fetched) = self.fetches.next().await else {
            // A group may have more members than partitions.
            tokio::time::sleep(Duration::from_millis(WAIT_MS_MAX.unsigned_abs().into())).await;
            return Ok(ControlFlow::Continue(Progress::None));
        };
        let (connection, response) = fetched?;
        self.fetching_from.remove(connection.transport.address());
        self.cluster.keep_connection(connection);
        check_topic::<FetchRequest>(&self.topic.name, response.error_code, None)?;

        let mut progress = Progress::None;
        let mut outcome = Ok(());
        for data in response.responses.iter().flat_map(|topic| &topic.partitions) {
            let partition = data.partition_index;
            let Some(unread) = self.unread.get_mut(&partition) else { continue };
            let offset = unread.start;
            if data.error_code == ResponseError::OffsetOutOfRange.code() {
                return Err(Error::Fatal(format!("offset {offset} of partition {partition} was deleted unread")));
            }
            outcome = outcome.and(check_topic::<FetchRequest>(&self.topic.name, data.error_code, None));
            let admit = |header: &Header, batch: &[u8]| admit(partition, header, batch);
            let flow =
                read_partition(data, unread, admit, &mut |record| deliver(partition, record)).map_err(|error| {
                    Error::Fatal(format!("cannot read partition {partition} at offset {}: {error}", unread.start))
                })?;
            if flow.is_break() {
                return Ok(ControlFlow::Break(()));
            } else if unread.start > offset {
                progress = Progress::Some;
            }
        }
        // A partition that failed fails again in the next fetch, by when the others' records have been handed over.
        if progress == Progress::None {
            outcome?;
        }
        Ok(ControlFlow::Continue(progress))
    }

    async fn refresh(&mut self) -> Result<(), Error> {
        // Leaders may change, and a partition must not be in two fetches at once.
        self.abandon_fetches();
        self.cluster.refresh(&mut self.topic).await?;
        if self.takes_new_partitions {
            let added: Vec<_> = self.topic.leaders.keys().filter(|p| !self.unread.contains_key(p)).copied().collect();
            let starts = self.cluster.offsets(&mut self.topic, EARLIEST, self.options.isolation, &added).await?;
            self.unread.extend(starts.into_iter().map(|(partition, start)| (partition, start..i64::MAX)));
        }
        self.refreshed = Instant::now();
        Ok(())
    }

    async fn send_fetches(&mut self) -> Result<(), Error> {
        let wanted = self.unread.iter().filter(|(_, unread)| !unread.is_empty()).map(|(&partition, unread)| {
            let wanted = FetchPartition::default().with_partition(partition).with_fetch_offset(unread.start);
            (partition, wanted.with_partition_max_bytes(PARTITION_BYTES_MAX))
        });
        self.turn += 1;
        for (leader, mut wanted) in self.topic.by_leader(wanted)? {
            if self.fetching_from.contains(&leader) {
                continue;
            }
            // Brokers fill a reply in the request's order, so each partition takes a turn at the front.
            let first = self.turn % wanted.len();
            wanted.rotate_left(first);
            let wanted = FetchTopic::default().with_topic(topic_name(&self.topic.name)).with_partitions(wanted);
            let request = FetchRequest::default()
                .with_max_wait_ms(WAIT_MS_MAX.min(self.cluster.broker_timeout_ms()))
                .with_min_bytes(1)
                .with_max_bytes(FETCH_BYTES_MAX)
                .with_isolation_level(self.options.isolation as i8)
                .with_topics(vec![wanted]);
            let mut connection = self.cluster.take_connection(&leader).await?;
            self.fetching_from.insert(leader);
            self.fetches
                .push(Box::pin(async move { connection.call(&request).await.map(|reply| (connection, reply)) }));
        }
        Ok(())
    }
}

#[derive(PartialEq)]
enum Progress {
    None,
    Some,
}

/// Delivers the admitted records within `unread` that are neither markers nor aborted, and moves `unread` past all it saw.
pub(crate) fn read_partition(
    data: &PartitionData,
    unread: &mut Range<i64>,
    mut admit: impl FnMut(&Header, &[u8]) -> bool,
    deliver: &mut impl FnMut(&Record<'_>) -> ControlFlow<()>,
) -> Result<ControlFlow<()>, BatchError> {
    let mut aborts: BTreeSet<_> =
        data.aborted_transactions.iter().flatten().map(|abort| (abort.first_offset, abort.producer_id.0)).collect();
    let mut aborting = BTreeSet::new();
    let mut rest = data.records.as_deref().unwrap_or_default();
    // Kafka may cut a reply short in the middle of its last batch.
    while rest.len() >= HEADER_BYTES && !unread.is_empty() {
        let header = Header::parse(rest)?;
        let Some((batch, later)) = rest.split_at_checked(header.length) else { break };
        rest = later;
        sakia_records::verify_checksum(batch)?;
        while aborts.first().is_some_and(|&(first_offset, _)| first_offset < header.end_offset()) {
            aborting.extend(aborts.pop_first().map(|(_, producer)| producer));
        }
        let is_admitted = admit(&header, batch);
        if header.is_control() {
            if Marker::read(batch)?.is_some_and(|marker| marker.outcome == Outcome::Abort) {
                aborting.remove(&header.producer_id);
            }
        } else if is_admitted && !(header.is_transactional() && aborting.contains(&header.producer_id)) {
            for record in sakia_records::records(batch, DECOMPRESSED_BYTES_MAX) {
                let record = record?;
                if unread.contains(&record.offset) {
                    unread.start = record.offset + 1;
                    if deliver(&record).is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
        }
        unread.start = unread.start.max(header.end_offset());
    }
    Ok(ControlFlow::Continue(()))
}
