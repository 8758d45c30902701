//! The cutover: seeing that the source stands still, and opening the topics.

use std::collections::BTreeMap;
use std::time::Duration;

use sakia_client::Error;
use sakia_protocol::import::{ImportRequest, ImportResponse};
use sakia_state::proto::topic_import::Phase;
use sakia_state::proto::{Actor, GroupOffset, PromoteTopics, TopicImport, import_command};
use sakia_state::{Offset, PartitionId, State, TopicId};
use tokio::time::{sleep, timeout};

use crate::groups::SourceGroup;
use crate::importer::Importer;
use crate::rules::listed;
use crate::status::{copied_end, in_time};
use crate::survey::{Bounds, Place, Survey};
use crate::topics::leader_epoch;

/// Clients commit their offsets this often by default.
const QUIET: Duration = Duration::from_secs(5);

/// The source at one moment.
#[derive(Default)]
pub(crate) struct Sight {
    pub survey: Survey,
    pub bounds: BTreeMap<PartitionId, Bounds>,
    pub groups: Vec<SourceGroup>,
    /// Why some of that is missing.
    failure: Option<Error>,
}

impl Sight {
    pub(crate) fn whole(mut self) -> Result<Sight, Error> {
        self.failure.take().map_or(Ok(self), Err)
    }

    pub(crate) fn places(&self) -> impl Iterator<Item = (&Place, Bounds)> {
        self.survey.places.iter().filter_map(|place| Some((place, *self.bounds.get(&place.partition)?)))
    }

    /// How many offsets the copy lacks, if any.
    fn behind(&self, state: &State) -> Option<u64> {
        let lags = self.places().map(|(place, bounds)| (bounds.end - copied_end(state, place.partition)).max(0));
        Some(lags.fold(0, i64::saturating_add).unsigned_abs()).filter(|lag| *lag > 0)
    }

    /// What has moved at the source since `earlier`, or is about to.
    fn movement(&self, earlier: &Sight) -> Option<String> {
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

impl Importer {
    /// With `stable`, a group is missing while a transaction is committing its offsets.
    pub(crate) async fn sight(&self, topics: &[TopicId], stable: bool) -> Result<Sight, Error> {
        let state = self.node.state();
        let mut survey = self.source.survey(&state, topics).await?;
        let (groups, unread) = self.source.groups(&state, &survey, stable).await;
        let (bounds, unbounded) = self.source.bounds(&survey.places).await;
        Ok(Sight { failure: survey.take_failure(&state).or(unbounded).or(unread), survey, bounds, groups })
    }

    /// One attempt. Unless the response says what it waits for, the topics are promoted.
    pub(crate) async fn promote(
        &self,
        request: &ImportRequest,
        topics: &[TopicId],
        actor: &Actor,
    ) -> Result<ImportResponse, Error> {
        let state = self.node.state();
        let (following, halted): (Vec<TopicId>, Vec<TopicId>) = topics.iter().partition(|id| state.is_following(**id));
        let halted = halted.iter().find_map(|id| state.topic(*id).zip(state.import(*id)));
        if let Some((topic, import)) = halted.filter(|_| !request.force) {
            let (phase, remedy) = (import.phase().name(), "resume it with `sakia import start`, or give --force");
            return Err(Error::Fatal(format!("{} is {phase}: {}; {remedy}", topic.name, import.reason)));
        }
        let drain = |id: &TopicId| TopicImport {
            topic: id.0,
            phase: Phase::Following.into(),
            draining: true,
            ..TopicImport::default()
        };
        let drains = following.iter().filter(|_| request.force).map(drain).map(import_command::Kind::ChangePhase);
        self.execute_all(drains.collect(), actor).await?;

        let mut response = ImportResponse::default();
        let last = match following.is_empty() {
            true => Ok(Sight::default()),
            false if request.at_once => in_time(self.sight(&following, false)).await,
            false => self.last_sight(&following, request.force, &mut response).await,
        };
        let last = match last {
            Ok(last) => last,
            Err(error) if request.force && request.at_once => Sight { failure: Some(error), ..Sight::default() },
            Err(error) => return Ok(ImportResponse { waiting_for: Some(error.to_string()), ..response }),
        };
        let unread = last.failure.iter().map(|error| format!("groups may keep earlier offsets, since {error}"));
        response.notes.extend(unread.chain(last.taken_over(&self.node.state())));
        let promote = PromoteTopics {
            topics: topics.iter().map(|id| id.0).collect(),
            leader_epoch: last.survey.topics.values().map(leader_epoch).fold(0, i32::max),
            groups: last.groups.into_iter().map(|group| group.offsets).collect(),
            force: request.force,
        };
        self.execute(import_command::Kind::Promote(promote), actor).await?;
        Ok(response)
    }

    /// The source as it is to be taken over, or what keeps it from that.
    async fn last_sight(&self, topics: &[TopicId], force: bool, response: &mut ImportResponse) -> Result<Sight, Error> {
        let state = self.node.state();
        let followed = self.follow_topics(&self.source.survey(&state, topics).await?).await;
        if !force {
            followed?;
        }
        let first = self.sight(topics, !force).await?.whole()?;
        let lag = first.behind(&self.node.state()).unwrap_or(0);
        match force {
            true => drop(timeout(QUIET, self.node.when(|state| first.behind(state).is_none().then_some(()))).await),
            false => sleep(QUIET).await,
        }
        let last = self.sight(topics, !force).await?.whole()?;
        let state = self.node.state();
        let is_wider = |id: &TopicId| {
            state
                .topic(*id)
                .zip(last.survey.topics.get(id))
                .is_some_and(|(topic, it)| it.partitions.len() > topic.partitions as usize)
        };
        let is_longer = |(place, bounds): &(&Place, Bounds)| copied_end(&state, place.partition) > bounds.end;
        let movement = (last.movement(&first))
            .or(topics.iter().any(is_wider).then(|| "the source has just got new partitions".into()))
            .or(last.places().find(is_longer).map(|(place, _)| format!("{place} ends before its copy at the source")));
        if let Some(movement) = movement.filter(|_| !force) {
            return Err(Error::Unavailable(movement));
        }
        match first.behind(&state) {
            None => Ok(last),
            Some(left) => {
                response.is_catching_up = left < lag && !force;
                Err(Error::Unavailable(format!("the copy is {left} offsets behind")))
            }
        }
    }
}
