//! The source at one moment, as a promotion and a check see it.

use std::collections::BTreeMap;

use sakia_client::Error;
use sakia_state::proto::GroupOffset;
use sakia_state::{Offset, PartitionId, State, TopicId};

use crate::groups::SourceGroup;
use crate::source::Source;
use crate::survey::{Bounds, Place, Survey, copied_end, listed};

#[derive(Default)]
pub(crate) struct Sight {
    pub survey: Survey,
    pub bounds: BTreeMap<PartitionId, Bounds>,
    pub groups: Vec<SourceGroup>,
    /// Why some of that is missing.
    pub failure: Option<Error>,
}

impl Sight {
    pub(crate) fn whole(mut self) -> Result<Sight, Error> {
        self.failure.take().map_or(Ok(self), Err)
    }

    pub(crate) fn places(&self) -> impl Iterator<Item = (&Place, Bounds)> {
        self.survey.places.iter().filter_map(|place| Some((place, *self.bounds.get(&place.partition)?)))
    }

    /// How many offsets the copy lacks, if any.
    pub(crate) fn behind(&self, state: &State) -> Option<u64> {
        let lags = self.places().map(|(place, bounds)| (bounds.end - copied_end(state, place.partition)).max(0));
        Some(lags.fold(0, i64::saturating_add).unsigned_abs()).filter(|lag| *lag > 0)
    }

    /// What has moved at the source since `earlier`, or is about to.
    pub(crate) fn movement(&self, earlier: &Sight) -> Option<String> {
        let has_grown = |(place, bounds): &(&Place, Bounds)| {
            earlier.bounds.get(&place.partition).is_none_or(|it| it.end != bounds.end)
        };
        if let Some((place, _)) = self.places().find(has_grown) {
            return Some(format!("the source is still being written, in {place}; stop its producers"));
        }
        if let Some((place, _)) = self.places().find(|(_, bounds)| bounds.stable < bounds.end) {
            return Some(format!("a transaction is open at the source, in {place}"));
        }
        let is_unread = |it: &GroupOffset| {
            self.bounds.get(&it.partition.into()).is_some_and(|bounds| Offset(it.offset) < bounds.end)
        };
        let before: BTreeMap<_, _> = earlier.groups.iter().map(|it| (&it.offsets.group_id, &it.offsets)).collect();
        let reading = self.groups.iter().filter(|SourceGroup { offsets, has_members }| {
            before.get(&offsets.group_id) != Some(&offsets) || (*has_members && offsets.offsets.iter().any(is_unread))
        });
        let reading = listed(reading.map(|group| format!("{:?}", group.offsets.group_id)));
        reading.map(|groups| format!("these groups are still reading at the source: {groups}; stop them"))
    }

    /// A note on the groups whose offsets here are their own.
    pub(crate) fn taken_over(&self, state: &State) -> Option<String> {
        let own = self.groups.iter().map(|group| &group.offsets).filter(|carried| {
            carried.offsets.iter().any(|offset| {
                let partition = offset.partition.into();
                let found = state.group(&carried.group_id).zip(state.topic_of(partition));
                found
                    .is_some_and(|(group, topic)| state.is_imported(topic.id) && group.has_taken_over(topic, partition))
            })
        });
        let own = listed(own.map(|carried| format!("{:?}", carried.group_id)));
        own.map(|groups| format!("these groups have been active here, and keep their own offsets: {groups}"))
    }
}

impl Source {
    /// With `stable`, a group is missing while a transaction is committing its offsets.
    pub(crate) async fn sight(&self, state: &State, topics: &[TopicId], stable: bool) -> Result<Sight, Error> {
        let mut survey = self.survey(state, topics).await?;
        let (groups, unread) = self.groups(state, &survey, stable).await;
        let (bounds, unbounded) = self.bounds(&survey.places).await;
        Ok(Sight { failure: survey.take_failure(state).or(unbounded).or(unread), survey, bounds, groups })
    }
}
