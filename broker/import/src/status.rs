//! How far each import is behind.

use std::collections::BTreeMap;

use sakia_client::Error;
use sakia_protocol::import::TopicStatus;
use sakia_state::proto::TopicImport;
use sakia_state::proto::topic_import::Phase;
use sakia_state::{Offset, PartitionId, State, Topic, TopicId};
use sakia_tiering::overdue_bytes;

use crate::importer::Importer;
use crate::source::in_time;
use crate::survey::{Bounds, Survey, copied_end};

impl Importer {
    /// Also gives why a lag is unknown.
    pub(crate) async fn status(&self, topics: &[TopicId]) -> (Vec<TopicStatus>, Option<Error>) {
        let asked = in_time(async {
            let survey = self.source.survey(&self.node.state(), topics).await?;
            let (bounds, failure) = self.source.bounds(&survey.places).await;
            Ok((survey, bounds, failure))
        });
        let (survey, bounds, failure) =
            asked.await.unwrap_or_else(|error| (Survey::default(), BTreeMap::new(), Some(error)));
        let state = self.node.state();
        let topics = topics.iter().filter_map(|id| state.topic(*id).zip(state.import(*id)));
        let mut statuses: Vec<_> =
            topics.map(|(topic, it)| self.status_of(&state, topic, it, &survey, &bounds)).collect();
        statuses.sort_by(|one, other| one.name.cmp(&other.name));
        (statuses, failure)
    }

    fn status_of(
        &self,
        state: &State,
        topic: &Topic,
        import: &TopicImport,
        survey: &Survey,
        bounds: &BTreeMap<PartitionId, Bounds>,
    ) -> TopicStatus {
        let now = self.node.now();
        let is_promoted = import.phase() == Phase::Promoted;
        let unfit = survey.unfit.get(&topic.id).filter(|_| !is_promoted).map(ToString::to_string);
        let frozen = state.check_unfrozen(topic.id).err().filter(|_| !is_promoted).map(|refusal| refusal.message);
        let mut status = TopicStatus {
            name: topic.name.to_string(),
            state: import.phase().name().into(),
            partitions: topic.partitions,
            lag: Some(0),
            reason: Some(import.reason.clone()).filter(|reason| !reason.is_empty()).or(unfit).or(frozen),
            promoted_at: import.promoted_at.clone(),
            ..TopicStatus::default()
        };
        for partition in (0..topic.partitions).filter_map(|index| topic.partition(index)) {
            let Some(log) = state.log(partition) else { continue };
            let end = copied_end(state, partition);
            let beyond = |later: Offset, earlier: Offset| later.max(earlier).abs_diff(earlier);
            let source = bounds.get(&partition);
            status.copied = status.copied.saturating_add(beyond(end, log.start()));
            status.lag = status.lag.zip(source).map(|(lag, it)| lag.saturating_add(beyond(it.end, end.max(it.start))));
            status.source_ends = status.source_ends.saturating_add(source.map_or(0, |it| it.end.0.unsigned_abs()));
            if topic.settings.delete && !is_promoted {
                status.overdue_bytes += overdue_bytes(log, &topic.settings, now);
            }
            if source.is_some_and(|it| it.stable < it.end && it.stable <= end)
                && state.is_following(topic.id)
                && !import.draining
            {
                let held = format!("a transaction that is open at the source holds partition {} back", partition.index);
                status.reason.get_or_insert(held);
            }
        }
        status
    }
}
