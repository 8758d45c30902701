//! What entries say that lie beyond a break in the chain. No broker can reach it, but a salvage can.

use std::collections::BTreeMap;
use std::sync::Arc;

use sakia_state::proto::{ImportFact, TopicRecord, fact, import_fact};
use sakia_state::settings::Overrides;
use sakia_state::{Extent, LeaderEpoch, Now, ObjectId, Offset, OffsetRange, PartitionId, Slot, State, TopicId};
use sakia_wal::journal::Entry;

use super::Lost;
use crate::reader::Span;

#[derive(Debug, Default)]
pub(crate) struct Stranded {
    /// The object at which the chain broke.
    pub key: String,
    pub topics: Vec<TopicRecord>,
    /// The newest settings of the cluster and of each topic, each with its entry's slot.
    pub cluster_settings: Option<(Slot, Overrides)>,
    pub topic_settings: BTreeMap<TopicId, (Slot, Overrides)>,
    pub spans: Vec<Span>,
    pub log_starts: BTreeMap<PartitionId, Offset>,
    pub last: (Slot, i64),
}

impl Stranded {
    pub(super) fn after(key: String) -> Stranded {
        Stranded { key, ..Stranded::default() }
    }

    pub(super) fn add(&mut self, entry: &Entry) {
        let slot = Slot(entry.body.slot);
        let time_ms = entry.body.time_ms;
        self.last = (slot, time_ms);
        let mut place = |partition, extent| self.spans.push(Span::whole(partition, &Arc::new(extent)));
        for fact in entry.body.facts.iter().filter_map(|fact| fact.kind.as_ref()) {
            // The leader epoch is the state's to know. No request is refused for it (R11).
            match fact {
                fact::Kind::TopicCreated(topic) => self.topics.push(topic.clone()),
                fact::Kind::ClusterConfigured(it) => self.cluster_settings = Some((slot, it.settings.clone())),
                fact::Kind::TopicConfigured(it) => {
                    self.topic_settings.insert(TopicId(it.topic), (slot, it.settings.clone()));
                }
                fact::Kind::Trimmed(trim) => _ = self.log_starts.insert(trim.partition.into(), Offset(trim.log_start)),
                fact::Kind::Appended(appended) => {
                    let object = appended.upload.map_or(ObjectId::Entry(slot), ObjectId::Upload);
                    for run in &appended.runs {
                        place(PartitionId::new(run.topic, run.partition), run.extent(object, LeaderEpoch(0), time_ms));
                    }
                }
                fact::Kind::TransactionEnded(ended) => {
                    for marker in &ended.markers {
                        place(
                            marker.partition.into(),
                            ended.extent(Offset(marker.offset()), LeaderEpoch(0), Now::at(time_ms)),
                        );
                    }
                }
                fact::Kind::Imported(ImportFact { kind: Some(import_fact::Kind::Part(part)) }) => {
                    self.log_starts.insert(part.partition.into(), Offset(part.log_start));
                    part.extent.into_iter().flat_map(Extent::try_from).for_each(|it| place(part.partition.into(), it));
                }
                _ => {}
            }
        }
    }

    /// The offsets from each log's end in `state` to the last that these entries give it.
    pub(super) fn lost(&self, state: &State) -> Vec<Lost> {
        let names: BTreeMap<TopicId, &str> = (self.topics.iter().map(|topic| (TopicId(topic.id), topic.name.as_str())))
            .chain(state.topics().map(|topic| (topic.id, &*topic.name)))
            .collect();
        let ends: BTreeMap<PartitionId, Offset> = self.spans.iter().map(|it| (it.partition, it.offsets.end)).collect();
        let lost = |(partition, end): (PartitionId, Offset)| Lost {
            topic: names.get(&partition.topic).map_or_else(|| unnamed(partition.topic), |name| (*name).into()),
            partition: partition.index,
            offsets: OffsetRange { base: state.log(partition).map_or(Offset(0), |log| log.end()), end },
        };
        ends.into_iter().map(lost).collect()
    }
}

/// What a topic is called whose name was lost.
pub(crate) fn unnamed(topic: TopicId) -> String {
    format!("unnamed-{}", topic.0)
}
