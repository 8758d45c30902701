//! Where the imported topics' partitions are at the source, and their bounds there.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use futures::future::join_all;
use sakia_client::{
    Address, CONSUMER_REPLICA, DEBUGGING_REPLICA, EARLIEST, Error, Isolation, LATEST, address, check, topic_name,
};
use sakia_protocol::ResponseError;
use sakia_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use sakia_protocol::messages::metadata_response::MetadataResponseTopic;
use sakia_protocol::messages::{ListOffsetsRequest, MetadataResponse};
use sakia_state::proto::TopicImport;
use sakia_state::{Log, Offset, PartitionId, State, Topic, TopicId};

use crate::source::Source;

/// A log must have room to go on after its promotion.
pub(crate) const OFFSET_MAX: Offset = Offset(1 << 62);
const NAMED_MAX: usize = 20;
pub(crate) const DENIED: &str =
    "the source denies it, or has no such topic; the user of --import-config needs Read and DescribeConfigs";

/// One partition of an imported topic.
#[derive(Debug, Clone)]
pub(crate) struct Place {
    pub partition: PartitionId,
    pub name: Arc<str>,
    pub leader: Option<Address>,
    pub is_scheduled: bool,
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "partition {} of {}", self.partition.index, self.name)
    }
}

impl Place {
    pub(crate) fn leader(&self) -> Result<&Address, Error> {
        self.leader.as_ref().ok_or_else(|| Error::Unavailable(format!("{self} has no leader at the source")))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Survey {
    pub brokers: Vec<Address>,
    /// Of the topics that are still the ones whose import was begun.
    pub topics: BTreeMap<TopicId, MetadataResponseTopic>,
    pub places: Vec<Place>,
    /// The others. [`Error::Fatal`] means that the source no longer has the topic.
    pub unfit: BTreeMap<TopicId, Error>,
}

/// A log at the source.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Bounds {
    pub start: Offset,
    /// Where its oldest open transaction begins, or else its end.
    pub stable: Offset,
    pub end: Offset,
}

/// The end of what a log has from the source.
pub(crate) fn copied_end(state: &State, partition: PartitionId) -> Offset {
    let promoted_at = state.import(partition.topic).and_then(|it| it.promoted_at.get(partition.index as usize));
    promoted_at.map(|end| Offset(*end)).or(state.log(partition).map(Log::end)).unwrap_or_default()
}

/// The first few, and how many more there are.
pub(crate) fn listed(names: impl IntoIterator<Item = String>) -> Option<String> {
    let names: Vec<String> = names.into_iter().collect();
    let more = names.len().checked_sub(NAMED_MAX).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    let first: Vec<_> = names.iter().take(NAMED_MAX).map(|name| format!("{name:.300}")).collect();
    (!names.is_empty()).then(|| first.join(", ") + &more.unwrap_or_default())
}

pub(crate) fn cluster_id(metadata: &MetadataResponse) -> &str {
    metadata.cluster_id.as_deref().unwrap_or_default()
}

/// Empty if the source gives topics no ids.
pub(crate) fn uuid(topic: &MetadataResponseTopic) -> Vec<u8> {
    if topic.topic_id.is_nil() { Vec::new() } else { topic.topic_id.as_bytes().to_vec() }
}

pub(crate) fn name(topic: &MetadataResponseTopic) -> &str {
    topic.name.as_ref().map_or("", |name| name.as_str())
}

/// What the source means by an error code for a topic.
pub(crate) fn check_topic(code: i16) -> Result<(), Error> {
    match ResponseError::try_from_code(code) {
        Some(ResponseError::UnknownTopicOrPartition) => Err(Error::Fatal("the source has no such topic".into())),
        Some(denial @ ResponseError::TopicAuthorizationFailed) => Err(Error::Answered(denial, DENIED.into())),
        Some(other) => Err(Error::Unavailable(format!("the source answers {other}"))),
        None => Ok(()),
    }
}

/// The failure is one of this broker's flags, and no reason to stop a topic.
pub(crate) fn check_cluster(metadata: &MetadataResponse, source: &str) -> Result<(), Error> {
    match cluster_id(metadata) {
        named if named == source => Ok(()),
        named => Err(Error::Unavailable(format!(
            "the import is from the cluster {source}, and --import-from names {named:.100}"
        ))),
    }
}

fn check_same(
    topic: &Topic,
    import: &TopicImport,
    metadata: &MetadataResponse,
    found: &MetadataResponseTopic,
) -> Result<(), Error> {
    check_cluster(metadata, &import.source)?;
    check_topic(found.error_code)?;
    let is_other = !import.source_uuid.is_empty() && import.source_uuid != uuid(found);
    if is_other || found.partitions.len() < topic.partitions as usize {
        return Err(Error::Fatal("the source has deleted the topic and created it again".into()));
    }
    Ok(())
}

impl Survey {
    /// Why one of the topics that were asked for cannot be read.
    pub(crate) fn take_failure(&mut self, state: &State) -> Option<Error> {
        let (id, error) = self.unfit.pop_first()?;
        Some(about(&state.topic(id)?.name, error))
    }
}

/// The same error, saying which topic it is about.
pub(crate) fn about(topic: &str, error: Error) -> Error {
    let text = format!("{topic}: {error}");
    if error.is_retriable() { Error::Unavailable(text) } else { Error::Fatal(text) }
}

impl Source {
    pub(crate) async fn survey(&self, state: &State, topics: &[TopicId]) -> Result<Survey, Error> {
        let topics: Vec<_> = topics.iter().filter_map(|id| state.topic(*id).zip(state.import(*id))).collect();
        let metadata = self.metadata(Some(topics.iter().map(|(topic, _)| &*topic.name).collect())).await?;
        let brokers: BTreeMap<_, _> =
            metadata.brokers.iter().filter_map(|it| Some((it.node_id, address(&it.host, it.port).ok()?))).collect();
        let listed: BTreeMap<_, _> = metadata.topics.iter().map(|topic| (name(topic), topic)).collect();
        let mut survey = Survey::default();
        for (topic, import) in topics {
            let found =
                listed.get(&*topic.name).ok_or_else(|| Error::Unavailable("the source does not list it".into()));
            match found.and_then(|found| check_same(topic, import, &metadata, found).map(|()| *found)) {
                Ok(found) => {
                    let leaders: BTreeMap<_, _> =
                        found.partitions.iter().map(|it| (it.partition_index, it.leader_id)).collect();
                    survey.places.extend((0..topic.partitions).map(|index| Place {
                        partition: PartitionId { topic: topic.id, index },
                        name: Arc::clone(&topic.name),
                        leader: leaders.get(&index).and_then(|leader| brokers.get(leader)).cloned(),
                        is_scheduled: topic.settings.scheduled,
                    }));
                    survey.topics.insert(topic.id, found.clone());
                }
                Err(error) => drop(survey.unfit.insert(topic.id, error)),
            }
        }
        Ok(Survey { brokers: brokers.into_values().collect(), ..survey })
    }

    /// Of the places whose leaders answer, and why one did not.
    pub(crate) async fn bounds(&self, places: &[Place]) -> (BTreeMap<PartitionId, Bounds>, Option<Error>) {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        places.iter().for_each(|place| by_leader.entry((&place.leader, place.is_scheduled)).or_default().push(place));
        let (mut bounds, mut failure) = (BTreeMap::new(), None);
        for answer in join_all(by_leader.values().map(|places| self.bounds_at_leader(places))).await {
            match answer {
                Ok(answer) => bounds.extend(answer),
                Err(error) => failure = Some(error),
            }
        }
        (bounds, failure)
    }

    async fn bounds_at_leader(&self, places: &[&Place]) -> Result<Vec<(PartitionId, Bounds)>, Error> {
        // In this order, so that they rise although the log moves.
        let starts = self.list_offsets(places, EARLIEST, Isolation::Uncommitted).await?;
        let stables = self.list_offsets(places, LATEST, Isolation::Committed).await?;
        let ends = self.list_offsets(places, LATEST, Isolation::Uncommitted).await?;
        let bounds = |at: usize| Bounds { start: starts[at], stable: stables[at], end: ends[at] };
        Ok(places.iter().enumerate().map(|(at, place)| (place.partition, bounds(at))).collect())
    }

    /// The places have one leader, and one delivery mode.
    async fn list_offsets(&self, places: &[&Place], time: i64, isolation: Isolation) -> Result<Vec<Offset>, Error> {
        let wanted =
            |it: &&Place| ListOffsetsPartition::default().with_partition_index(it.partition.index).with_timestamp(time);
        let topics = places.chunk_by(|one, next| one.name == next.name).map(|some| {
            let topic = ListOffsetsTopic::default().with_name(topic_name(&some[0].name));
            topic.with_partitions(some.iter().map(wanted).collect())
        });
        // Records that are not due cannot be fetched yet. They must count as lag, or a promotion would leave them behind.
        let replica = if places[0].is_scheduled { DEBUGGING_REPLICA } else { CONSUMER_REPLICA };
        let request =
            ListOffsetsRequest::default().with_replica_id(replica.into()).with_isolation_level(isolation as i8);
        let reply = self.call(places[0].leader()?, &request.with_topics(topics.collect())).await?;
        let answers = reply.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(move |answer| ((topic.name.as_str(), answer.partition_index), answer))
        });
        let answers: BTreeMap<_, _> = answers.collect();
        let offset = |place: &&Place| {
            let answer = answers.get(&(&*place.name, place.partition.index));
            check(answer.map_or(0, |it| it.error_code), Some(&format!("the source gives no offset of {place}")))?;
            let offset = answer.map(|it| Offset(it.offset)).filter(|it| (Offset(0)..OFFSET_MAX).contains(it));
            offset.ok_or_else(|| Error::Unavailable(format!("the source gives no offset of {place}")))
        };
        places.iter().map(offset).collect()
    }
}
