//! What a cut asks of one topic.

use std::collections::BTreeMap;

use sakia_archive::ArchiveError;
use sakia_state::proto::{Cut, CutTopic};
use sakia_state::{Offset, State, Topic, TopicId};

#[derive(Debug, Clone)]
pub(crate) struct Bounds {
    /// `NAME@EPOCH`.
    cut: String,
    ends: Vec<i64>,
    /// The first offset of each open transaction, by partition and producer.
    open: BTreeMap<(i32, i64), Offset>,
}

impl Bounds {
    /// Finds a topic of the cut in `state`, which is the one that is read.
    pub(crate) fn find<'state>(
        cut: &Cut,
        name: &str,
        state: &'state State,
        head: &State,
    ) -> Result<(&'state Topic, Bounds), ArchiveError> {
        let reference = cut.full_name();
        let refused = |reason: &str| ArchiveError::Refused(format!("topic {name:?} {reason} cut {reference}"));
        let listed = cut.topics.iter().find(|topic| topic.name == name).ok_or_else(|| refused("is not in"))?;
        let id = TopicId(listed.topic);
        if head.topic_named(name).is_some_and(|topic| topic.id != id) {
            return Err(refused("has been deleted and made again since"));
        }
        let topic = state.topic(id).ok_or_else(|| refused("has been deleted, and the history no longer has"))?;
        Ok((topic, Bounds::of(cut, listed)))
    }

    pub(crate) fn of(cut: &Cut, listed: &CutTopic) -> Bounds {
        let open = listed.open.iter().map(|open| ((open.partition, open.producer_id), Offset(open.first_offset)));
        Bounds { cut: cut.full_name(), ends: listed.ends.clone(), open: open.collect() }
    }

    pub(crate) fn passed(&self, topic: &str, partition: i32) -> ArchiveError {
        ArchiveError::Refused(format!(
            "partition {partition} of {topic} has already been exported beyond cut {}; choose another --into",
            self.cut
        ))
    }

    /// The cut has nothing of a partition that was added since.
    pub(crate) fn end(&self, partition: i32) -> Offset {
        Offset(self.ends.get(partition as usize).copied().unwrap_or_default())
    }

    /// Whether the producer had a transaction open that began before `end`.
    pub(crate) fn was_open(&self, partition: i32, producer_id: i64, end: Offset) -> bool {
        self.open.get(&(partition, producer_id)).is_some_and(|first| *first < end)
    }

    /// The producer and the first offset of each transaction that was open.
    pub(crate) fn open_in(&self, partition: i32) -> impl Iterator<Item = (i64, Offset)> {
        let open = self.open.range((partition, i64::MIN)..=(partition, i64::MAX));
        open.map(|(&(_, producer_id), &first)| (producer_id, first))
    }
}
