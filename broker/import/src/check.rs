//! Comparing the copy with the source, in all but the batches.

use std::time::Duration;

use futures::future::join;
use sakia_client::Error;
use sakia_protocol::import::ImportResponse;
use sakia_state::proto::import_command;
use sakia_state::settings::Overrides;
use sakia_state::{Log, Offset, PartitionId, State, TopicId};
use tokio::time::{Instant, sleep};

use crate::importer::Importer;
use crate::sight::Sight;
use crate::survey::copied_end;

const FOLLOW_WAIT: Duration = Duration::from_secs(10);
const ELECTION_WAIT: Duration = Duration::from_secs(5);
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
pub(crate) const DIFFERENCES_MAX: usize = 1000;

/// The source may move, so the copy must not have been ahead `before` it was seen, nor be behind `after`.
fn differences(before: &State, source: &Sight, settings: &[Overrides], after: &State) -> Vec<String> {
    let mut found = Vec::new();
    for (place, bounds) in source.places() {
        let is_imported = after.is_imported(place.partition.topic);
        let [earlier, end] = [before, after].map(|state| copied_end(state, place.partition));
        if earlier > bounds.end || end < if is_imported { bounds.stable } else { bounds.end } {
            found.push(format!("{place} ends at {} at the source, and its copy at {end}", bounds.end));
        }
        let [earlier, start] = [before, after].map(|state| state.log(place.partition).map_or(Offset(0), Log::start));
        if is_imported && (earlier > bounds.start || start < bounds.start) {
            found.push(format!("{place} starts at {} at the source, and at {start} here", bounds.start));
        }
    }
    for ((id, described), settings) in source.survey.topics.iter().zip(settings) {
        let Some(topic) = after.topic(*id).filter(|topic| after.is_imported(topic.id)) else { continue };
        let (name, count) = (&topic.name, described.partitions.len());
        if count > topic.partitions as usize {
            found.push(format!("{name} has {count} partitions at the source, and {} here", topic.partitions));
        }
        let [there, here] = [settings, &topic.overrides];
        for key in there.keys().chain(here.keys().filter(|key| !there.contains_key(*key))) {
            let [there, here] = [there, here].map(|it| it.get(key).map_or("the default", String::as_str));
            found.extend((there != here).then(|| format!("{key} of {name} is {there} at the source, and {here} here")));
        }
    }
    for carried in source.groups.iter().map(|group| &group.offsets) {
        let id = &carried.group_id;
        for offset in &carried.offsets {
            let partition = PartitionId::from(offset.partition);
            let Some(topic) = after.topic_of(partition).filter(|topic| after.is_imported(topic.id)) else { continue };
            let there = offset.offset.min(source.bounds.get(&partition).map_or(i64::MAX, |it| it.stable.0));
            let [earlier, here] = [before, after].map(|state| Some(state.group(id)?.offsets.get(partition)?.offset));
            let has_followed = here >= Some(there) && (here <= Some(offset.offset) || here != earlier);
            if !has_followed && !after.group(id).is_some_and(|group| group.has_taken_over(topic, partition)) {
                let here = here.map_or("none".into(), |here| here.to_string());
                let place = format!("partition {} of {}", partition.index, topic.name);
                found.push(format!(
                    "group {id:?} has offset {} in {place} at the source, and {here} here",
                    offset.offset
                ));
            }
        }
    }
    found
}

impl Importer {
    pub(crate) async fn check(&self, topics: &[TopicId]) -> Result<ImportResponse, Error> {
        let before = self.node.state();
        let mut gone = self.source.survey(&before, topics).await?.unfit;
        gone.retain(|_, error| matches!(error, Error::Fatal(_)));
        let topics = &topics.iter().copied().filter(|id| !gone.contains_key(id)).collect::<Vec<_>>();
        let began = Instant::now();
        let source = loop {
            match self.source.sight(&before, topics, false).await?.whole() {
                Err(error) if error.is_retriable() && began.elapsed() < ELECTION_WAIT => sleep(LOOK_INTERVAL).await,
                sight => break sight?,
            }
        };
        let settings = self.settings(&source.survey.topics.values().collect::<Vec<_>>()).await?;
        let settings: Vec<_> = settings.into_iter().map(|it| it.map(|it| it.overrides)).collect::<Result<_, _>>()?;
        // On a large source the sequencer's rounds are further apart than a request may wait. What fails here differs.
        let carried = source.groups.iter().map(|group| import_command::Kind::CarryOffsets(group.offsets.clone()));
        let _ = join(self.follow_topics(&source.survey), self.execute_all(carried.collect(), &self.actor())).await;
        let deadline = Instant::now() + FOLLOW_WAIT;
        loop {
            let after = self.node.state();
            let mut differences = differences(&before, &source, &settings, &after);
            if differences.is_empty() || Instant::now() >= deadline || !topics.iter().any(|id| after.is_following(*id))
            {
                differences.extend(
                    gone.iter().filter_map(|(id, error)| Some(format!("{}: {error}", before.topic(*id)?.name))),
                );
                differences.truncate(DIFFERENCES_MAX);
                let held = source
                    .places()
                    .find(|(it, bounds)| bounds.stable < bounds.end && after.is_imported(it.partition.topic));
                let held = held
                    .map(|(place, _)| format!("a transaction is open in {place}, and nothing from it on is compared"));
                let notes = held.into_iter().chain(source.taken_over(&after)).collect();
                return Ok(ImportResponse { differences, notes, ..ImportResponse::default() });
            }
            sleep(LOOK_INTERVAL).await;
        }
    }
}
