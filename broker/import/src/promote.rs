//! The cutover: seeing that the source stands still, and opening the topics.
//!
//! Each request takes one look and waits for nothing, so a command that is interrupted promotes nothing later.

use std::time::Duration;

use sakia_client::Error;
use sakia_protocol::import::{ImportRequest, ImportResponse, Prospect};
use sakia_state::proto::topic_import::Phase;
use sakia_state::proto::{Actor, PromoteTopics, TopicImport, import_command};
use sakia_state::{State, TopicId};
use tokio::time::Instant;

use crate::importer::{Importer, Look};
use crate::sight::Sight;
use crate::source::in_time;
use crate::survey::{Bounds, Place, copied_end};
use crate::topics::leader_epoch;

/// Clients commit their offsets this often by default.
const QUIET: Duration = Duration::from_secs(5);
const LOOK_KEPT: Duration = Duration::from_secs(60);

/// Why there is no promotion yet.
struct Wait(Prospect, String);

impl Importer {
    /// One attempt. Unless the response says what it waits for, the topics are promoted.
    pub(crate) async fn promote(
        &self,
        request: &ImportRequest,
        topics: &[TopicId],
        actor: &Actor,
    ) -> Result<ImportResponse, Error> {
        let ImportRequest { force, at_once, .. } = *request;
        let state = self.node.state();
        let (following, halted): (Vec<TopicId>, Vec<TopicId>) = topics.iter().partition(|id| state.is_following(**id));
        let halted = halted.iter().find_map(|id| state.topic(*id).zip(state.import(*id)));
        if let Some((topic, import)) = halted.filter(|_| !force) {
            let remedy = if import.diverged { "import it anew" } else { "resume it with `sakia import start`" };
            let (name, phase) = (&topic.name, import.phase().name());
            return Err(Error::Fatal(format!("{name} is {phase}: {}; {remedy}, or give --force", import.reason)));
        }
        let drain = |id: &TopicId| TopicImport {
            topic: id.0,
            phase: Phase::Following.into(),
            draining: true,
            ..TopicImport::default()
        };
        let drains = following.iter().filter(|_| force).map(drain).map(import_command::Kind::ChangePhase);
        self.execute_all(drains.collect(), actor).await?;

        let last = match following.is_empty() {
            true => Ok(Sight::default()),
            false if force && at_once => {
                let sight = in_time(self.source.sight(&state, &following, false)).await;
                Ok(sight.unwrap_or_else(|error| Sight { failure: Some(error), ..Sight::default() }))
            }
            false => match self.look(&following, force).await {
                Ok(sight) => self.judge(following, sight, force),
                Err(error) if error.is_retriable() => Err(Wait(Prospect::Blocked, error.to_string())),
                Err(error) => return Err(error),
            },
        };
        let last = match last {
            Ok(last) => last,
            Err(Wait(prospect, reason)) => {
                return Ok(ImportResponse {
                    waiting_for: Some(reason),
                    prospect: prospect.into(),
                    ..Default::default()
                });
            }
        };
        let unread = last.failure.iter().map(|error| format!("groups may keep earlier offsets, since {error}"));
        let notes = unread.chain(last.taken_over(&self.node.state())).collect();
        let promote = PromoteTopics {
            topics: topics.iter().map(|id| id.0).collect(),
            leader_epoch: last.survey.topics.values().map(leader_epoch).fold(0, i32::max),
            groups: last.groups.into_iter().map(|group| group.offsets).collect(),
            force,
        };
        self.execute(import_command::Kind::Promote(promote), actor).await?;
        Ok(ImportResponse { notes, ..ImportResponse::default() })
    }

    /// Takes over the last partitions and settings too.
    async fn look(&self, topics: &[TopicId], force: bool) -> Result<Sight, Error> {
        let sight = self.source.sight(&self.node.state(), topics, !force).await?.whole()?;
        self.follow_topics(&sight.survey).await.map(|()| sight)
    }

    /// Gives the sight back if the topics may be promoted. Otherwise it is kept, to compare the next with.
    fn judge(&self, topics: Vec<TopicId>, sight: Sight, force: bool) -> Result<Sight, Wait> {
        let state = self.node.state();
        let mut looks = self.looks.lock();
        looks.retain(|_, look| look.at.elapsed() < LOOK_KEPT);
        let earlier = looks.remove(&topics);
        let before = earlier.as_ref().map_or(&sight, |earlier| &earlier.sight);
        let movement = sight.movement(before).or_else(|| mismatch(&state, &sight));
        let still_since =
            earlier.as_ref().filter(|_| movement.is_none()).map_or_else(Instant::now, |it| it.still_since);
        let lag = sight.behind(&state);
        let behind = |prospect, lag| Wait(prospect, format!("the copy's lag is {lag}"));
        let wait = match (movement, lag) {
            // A copy never has all of a source that is being written.
            (_, None) if force => return Ok(sight),
            _ if force && before.behind(&state).is_none() => return Ok(sight),
            (_, Some(lag)) if force => behind(Prospect::Blocked, lag),
            (Some(movement), _) => Wait(Prospect::Blocked, movement),
            (None, Some(lag)) if earlier.as_ref().is_none_or(|it| it.lag > Some(lag)) => {
                behind(Prospect::CatchingUp, lag)
            }
            (None, Some(lag)) => behind(Prospect::Blocked, lag),
            (None, None) if still_since.elapsed() >= QUIET => return Ok(sight),
            (None, None) => Wait(Prospect::Settling, "the source must stand still for five seconds".into()),
        };
        looks.insert(topics, Look { sight, lag, at: Instant::now(), still_since });
        Err(wait)
    }
}

/// A way in which the source's logs are not the copy's, other than being longer.
fn mismatch(state: &State, sight: &Sight) -> Option<String> {
    let partitions: usize = sight.survey.topics.values().map(|topic| topic.partitions.len()).sum();
    let is_longer = |(place, bounds): &(&Place, Bounds)| copied_end(state, place.partition) > bounds.end;
    let longer =
        sight.places().find(is_longer).map(|(place, _)| format!("{place} has more here than the source had just now"));
    longer.or((partitions > sight.survey.places.len()).then(|| "the source has just got new partitions".into()))
}
