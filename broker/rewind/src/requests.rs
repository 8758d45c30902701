//! The answers to the Rewind API. Its caller has authorized the request.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use sakia_archive::{ArchiveError, Available};
use sakia_protocol::rewind::{Action, Fork, Reach, ReturningTopic, RewindRequest, RewindResponse};
use sakia_protocol::{Failure, ResponseError};
use sakia_state::proto::fork_fact::Phase;
use sakia_state::proto::{
    Actor, Cut, CutDefinition, CutName, DeleteTopic, Refusal, Undelete, command, cut_command, outcome, undelete_command,
};
use sakia_state::{Extent, State};
use sakia_wal::bucket::BucketError;
use tokio::time::{sleep, timeout};

use crate::cuts::{shown, shown_definition};
use crate::detach::phase_command;
use crate::rewinder::{Rewinder, Task};

/// A cut is safe while it waits for its pin, so this is only how long its taker waits to hear of that.
const PIN_TIMEOUT: Duration = Duration::from_secs(10);
const PIN_CHECK_INTERVAL: Duration = Duration::from_millis(100);

fn invalid(message: impl std::fmt::Display) -> Failure {
    Failure::new(ResponseError::InvalidRequest, message)
}

fn unanswered() -> Failure {
    Failure::new(ResponseError::RequestTimedOut, "the store did not answer in time, so the outcome is unknown")
}

/// About how much of a fork's records lies in objects from before `entry`.
fn inherited_bytes(state: &State, entry: u64) -> u64 {
    let is_inherited = |extent: &&Arc<Extent>| match extent.page() {
        Some(page) => page.first_birth <= entry,
        None => extent.stored().is_some_and(|(object, _)| object.birth() <= entry),
    };
    state.logs().flat_map(|(_, log)| log.extents().iter()).filter(is_inherited).map(|it| it.stored_bytes()).sum()
}

impl Rewinder {
    pub async fn answer(&self, request: &RewindRequest, actor: Actor) -> Result<RewindResponse, Failure> {
        let action = Action::try_from(request.action).map_err(|_| Refusal::unsupported())?;
        let state = self.node.barrier().await.map_err(|_| unanswered())?;
        let run = |command: command::Kind| self.run(command.by(actor.clone()));
        let RewindRequest { name, every_ms, keep, topics, pin, .. } = request.clone();
        let definition = CutDefinition { name, every_ms, keep, topics, pin };
        match action {
            Action::ListCuts => {}
            Action::ShowCut => return self.show_cut(&state, &CutName::parse(&request.name)?, &request.topics),
            Action::TakeCut => {
                let outcome::Kind::Cut(name) = run(cut_command::Kind::Take(definition).into()).await? else {
                    return Err(Refusal::unsupported().into());
                };
                let state = self.node.state();
                let mut shown = self.show_cut(&state, &name, &[])?;
                if let Some(cut) = state.cuts_named(&name).find(|cut| cut.pin)
                    && timeout(PIN_TIMEOUT, self.until_pinned(cut)).await.is_err()
                {
                    shown.cuts.iter_mut().for_each(|cut| cut.set_reach(Reach::InHistory));
                }
                return Ok(shown);
            }
            Action::DefineCut => drop(run(cut_command::Kind::Define(definition).into()).await?),
            Action::DeleteCut => drop(run(cut_command::Kind::Delete(CutName::parse(&request.name)?).into()).await?),
            Action::ListDeleted => {
                let deleted = self.deleted_topics(&state).await.map_err(|error| self.failure(error))?;
                let returning = state.undeletes().map(|it| self.returning(&state, it)).collect();
                return Ok(RewindResponse { deleted, returning, ..RewindResponse::default() });
            }
            Action::ShowUndelete => {
                let under_way = state.undeletes().filter(|it| it.name() == request.name);
                return Ok(RewindResponse {
                    returning: under_way.map(|it| self.returning(&state, it)).collect(),
                    uuid: state.topic_named(&request.name).map(|topic| topic.record().uuid).unwrap_or_default(),
                    ..RewindResponse::default()
                });
            }
            Action::Undelete => return self.undelete(&state, request, actor).await,
            Action::CancelUndelete => {
                let undelete = state.undeletes().find(|it| it.name() == request.name);
                let undelete =
                    undelete.ok_or_else(|| invalid(format_args!("no topic {:?} is on its way back", request.name)))?;
                run(undelete_command::Kind::Cancel(DeleteTopic { topic: undelete.topic_id().0 }).into()).await?;
                return Ok(RewindResponse::default());
            }
            Action::ShowFork | Action::DetachFork => {
                self.node.bucket().check_attached().await.map_err(|error| self.failure(error.into()))?;
                if action == Action::DetachFork && self.fork().is_some() {
                    // The cause may just have been mended.
                    self.note(Task::Detach, Ok(())).await;
                    run(phase_command(Phase::Detaching)).await?;
                }
                let mut fork = self.fork();
                if let Some(attached) = fork.as_mut().filter(|it| !it.is_detaching && !it.is_detached) {
                    attached.trouble = self.check_pins().await.unwrap_or_else(|error| Some(error.to_string()));
                }
                if let Some(detached) = fork.as_mut().filter(|it| it.is_detached && action == Action::DetachFork) {
                    let released = self.archive.finish_detach(None, &actor).await;
                    detached.trouble = released.unwrap_or_else(|error| Some(error.to_string()));
                }
                return Ok(RewindResponse { fork, ..RewindResponse::default() });
            }
        }
        let state = self.node.state();
        let floor = self.node.journal().known_floor().checkpoint;
        Ok(RewindResponse {
            cuts: state.cuts().map(|cut| shown(cut, &state, self.node.now(), floor, |_| false)).collect(),
            definitions: state.cut_definitions().map(shown_definition).collect(),
            ..RewindResponse::default()
        })
    }

    async fn run(&self, command: command::Kind) -> Result<outcome::Kind, Failure> {
        Ok(self.decide(command).await.ok_or_else(unanswered)??)
    }

    async fn undelete(&self, state: &State, request: &RewindRequest, actor: Actor) -> Result<RewindResponse, Failure> {
        let name = request.new_name.as_ref().unwrap_or(&request.name);
        if let Some(under_way) = state.undeletes().find(|it| it.name() == name && it.source_name == request.name) {
            return Ok(RewindResponse { returning: vec![self.returning(state, under_way)], ..Default::default() });
        }
        if state.topic_named(name).is_some() {
            let remedy = "unless an earlier undelete has brought it back, choose another name with --as";
            return Err(invalid(format_args!("a topic {name:?} exists; {remedy}")));
        }
        let mut deleted = Vec::new();
        if request.at_cut.is_none() && request.at_ms.is_none() {
            deleted = self.deleted_topics(state).await.map_err(|error| self.failure(error))?;
            deleted.retain(|it| it.name == request.name);
        }
        let planned = self.plan_undelete(request, &deleted, name).await.map_err(|error| self.failure(error))?;
        let returning = vec![self.returning(state, &planned)];
        self.run(command::Kind::from(undelete_command::Kind::Begin(planned)).by(actor)).await?;
        Ok(RewindResponse { returning, deleted, ..RewindResponse::default() })
    }

    fn show_cut(&self, state: &State, name: &CutName, topics: &[String]) -> Result<RewindResponse, Failure> {
        let floor = self.node.journal().known_floor().checkpoint;
        let cut = state.cuts_named(name).next_back().ok_or_else(|| name.unknown())?;
        let topics: BTreeSet<&str> = topics.iter().map(String::as_str).collect();
        let cut = shown(cut, state, self.node.now(), floor, |topic| topics.is_empty() || topics.contains(topic));
        Ok(RewindResponse { cuts: vec![cut], ..RewindResponse::default() })
    }

    async fn until_pinned(&self, cut: &Cut) {
        while !self.node.journal().read_pins().await.is_ok_and(|pins| pins.named(&cut.pin_name()).is_some()) {
            sleep(PIN_CHECK_INTERVAL).await;
        }
    }

    fn returning(&self, state: &State, undelete: &Undelete) -> ReturningTopic {
        let topic = state.undeletes().find(|it| it.name() == undelete.name()).map(Undelete::topic_id);
        ReturningTopic {
            name: undelete.name().into(),
            uuid: undelete.topic.as_ref().map(|topic| topic.uuid.clone()).unwrap_or_default(),
            source_name: undelete.source_name.clone(),
            entry: undelete.slot,
            bytes: undelete.bytes,
            copied_bytes: topic.map_or(0, |topic| state.stored_bytes(topic)),
            trouble: topic.and_then(|topic| self.trouble(Task::Undelete(topic))).or_else(|| self.trouble(Task::Pins)),
        }
    }

    fn fork(&self) -> Option<Fork> {
        let bucket = self.node.bucket();
        let state = self.node.state();
        let phase = match state.fork_phase() {
            // Another process has done it, and the journal will soon say so.
            Phase::Attached if !bucket.is_attached() => Phase::Detached,
            phase => phase,
        };
        let entry = bucket.parents().next()?.slot;
        Some(Fork {
            entry,
            parents: bucket.parents().map(|parent| parent.store.clone()).collect(),
            expires_ms: bucket.needed_parents().find_map(|parent| parent.expires_ms),
            is_detaching: phase == Phase::Detaching,
            is_detached: phase == Phase::Detached,
            shared_bytes: match phase {
                Phase::Attached => Some(inherited_bytes(&state, entry)),
                Phase::Detaching => *self.shared_bytes.lock(),
                Phase::Detached => Some(0),
            },
            trouble: self.trouble(Task::Detach),
        })
    }

    fn failure(&self, error: ArchiveError) -> Failure {
        match error {
            ArchiveError::Bucket(BucketError::Store(_)) => Failure::new(ResponseError::KafkaStorageError, error),
            ArchiveError::OutsideHistory(Available { first: (first, first_ms), last: (last, _) }) => {
                let seconds = self.node.now().wall_ms.saturating_sub(first_ms) / 1000;
                invalid(format_args!("{error}, which reaches back {seconds} s, over the entries {first} to {last}"))
            }
            _ => invalid(error),
        }
    }
}
