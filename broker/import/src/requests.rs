//! The answers to `sakia import`. Each may be asked again.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join;
use sakia_client::Error;
use sakia_protocol::import::{Action, ImportRequest, ImportResponse};
use sakia_state::format::{Format, Needs};
use sakia_state::proto::topic_import::Phase;
use sakia_state::proto::{Actor, ImportPlan, TopicImport, command, import_command};
use sakia_state::{State, TopicId, check_topic_name};
use tokio::time::timeout;
use uuid::Uuid;

use crate::importer::{Importer, unsettled};
use crate::rules::ALL;
use crate::source::in_time;
use crate::survey::{about, check_topic, cluster_id, name};
use crate::topics::{compile, is_internal};

/// Shorter than our client's own 30 seconds, so that it hears the reason.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(25);

/// The imports that a request means, the promoted ones too.
fn selected(state: &State, request: &ImportRequest) -> Result<Vec<TopicId>, Error> {
    let patterns = compile(&request.patterns)?;
    let is_all = request.topics.is_empty() && patterns.is_empty();
    let matched = state.imports().filter(|(topic, _)| is_all || patterns.iter().any(|it| it.matches(&topic.name)));
    let mut topics: Vec<TopicId> = matched.map(|(topic, _)| topic.id).collect();
    for name in &request.topics {
        let topic = state.topic_named(name).filter(|topic| state.import(topic.id).is_some());
        topics
            .push(topic.ok_or_else(|| Error::Fatal(format!("{name:?} is not imported; see: sakia import status")))?.id);
    }
    topics.sort();
    topics.dedup();
    Ok(topics)
}

fn change_phase(topic: TopicId, phase: Phase, reason: &str) -> import_command::Kind {
    let import = TopicImport { topic: topic.0, phase: phase.into(), reason: reason.into(), ..TopicImport::default() };
    import_command::Kind::ChangePhase(import)
}

impl Importer {
    /// Runs the loops until the node stops.
    pub fn start(self: &Arc<Self>) {
        self.node.spawn_until_stopped(Arc::clone(self).keep_copying());
        self.node.spawn_until_stopped(Arc::clone(self).keep_following());
    }

    /// The caller has authorized `actor`.
    pub async fn answer(&self, request: &ImportRequest, actor: &Actor) -> Result<ImportResponse, Error> {
        let answered = timeout(ANSWER_TIMEOUT, self.dispatch(request, actor)).await;
        answered.unwrap_or_else(|_| Err(Error::Unavailable("the source or the store does not answer in time".into())))
    }

    async fn dispatch(&self, request: &ImportRequest, actor: &Actor) -> Result<ImportResponse, Error> {
        let state = self.node.barrier().await.map_err(unsettled)?;
        let action = Action::try_from(request.action).map_err(|_| Error::Fatal("upgrade this broker".into()))?;
        match action {
            Action::Status => self.described(request, ImportResponse::default()).await,
            Action::Start => self.described(request, self.start_import(&state, request, actor).await?).await,
            Action::Stop => {
                let topics = self.unpromoted(request)?;
                self.drop_patterns(request, actor).await?;
                let stops = topics.into_iter().map(|id| change_phase(id, Phase::Abandoned, "the import was given up"));
                self.execute_all(stops.collect(), actor).await?;
                self.described(request, ImportResponse::default()).await
            }
            Action::Promote => {
                // A topic or an ACL that the source got a moment ago must not be left behind.
                let is_by_name = request.patterns.is_empty() && !request.topics.is_empty();
                let updated =
                    async { if is_by_name { self.carry_rules(&[]).await } else { self.begin_matching(actor).await } };
                let notes = match request.force {
                    _ if !state.is_importing() => Vec::new(),
                    true => in_time(updated).await.unwrap_or_default(),
                    false => updated.await?,
                };
                let mut response = self.promote(request, &self.unpromoted(request)?, actor).await?;
                if response.waiting_for.is_some() {
                    return Ok(response);
                }
                self.drop_patterns(request, actor).await?;
                response.notes.extend(notes.into_iter().chain(self.left_behind().await));
                self.described(request, response).await
            }
            Action::Check => self.described(request, self.check(&selected(&state, request)?).await?).await,
            Action::CheckBatches => match selected(&state, request)?[..] {
                [topic] => self.compare(topic, request.position.unwrap_or_default()).await,
                _ => Err(Error::Fatal("batches are compared for one topic at a time".into())),
            },
        }
    }

    /// Notes on what the source has and an import does not bring.
    async fn left_behind(&self) -> impl Iterator<Item = String> {
        let (users, share_groups) = join(self.missing_users(), self.source.share_groups()).await;
        users.into_iter().chain(share_groups)
    }

    fn unpromoted(&self, request: &ImportRequest) -> Result<Vec<TopicId>, Error> {
        let state = self.node.state();
        Ok(selected(&state, request)?.into_iter().filter(|id| state.is_imported(*id)).collect())
    }

    /// Adds the plan, and the status of the topics that the request means.
    async fn described(&self, request: &ImportRequest, response: ImportResponse) -> Result<ImportResponse, Error> {
        let state = self.node.state();
        let topics = selected(&state, request)?;
        let (topics, failure) = if topics.is_empty() { (Vec::new(), None) } else { self.status(&topics).await };
        let plan = state.import_plan();
        Ok(ImportResponse {
            source: plan.source.clone(),
            source_error: failure.map(|error| error.to_string()),
            patterns: plan.patterns.clone(),
            bytes_per_second: plan.bytes_per_second(),
            topics,
            ..response
        })
    }

    async fn drop_patterns(&self, request: &ImportRequest, actor: &Actor) -> Result<(), Error> {
        let is_all = request.topics.is_empty() && request.patterns.is_empty();
        let patterns = if is_all { self.node.state().import_plan().patterns.clone() } else { request.patterns.clone() };
        self.execute(import_command::Kind::DropPatterns(ImportPlan { patterns, ..ImportPlan::default() }), actor).await
    }

    /// Nothing changes unless every topic that is named can be imported.
    async fn start_import(
        &self,
        state: &State,
        request: &ImportRequest,
        actor: &Actor,
    ) -> Result<ImportResponse, Error> {
        let needs = command::Kind::from(import_command::Kind::ExtendPlan(ImportPlan::default())).needs();
        Needs { what: "an import", ..needs }.check(state.format()).map_err(|it| Error::Fatal(it.message))?;
        compile(&request.patterns)?;
        for name in &request.topics {
            check_topic_name(name).map_err(|refusal| Error::Fatal(format!("{name:?}: {}", refusal.message)))?;
        }
        let named = self.source.metadata(Some(request.topics.iter().map(String::as_str).collect())).await?;
        let source = cluster_id(&named);
        if source == Uuid::from_u128(self.node.bucket().cluster_id()).to_string() {
            return Err(Error::Fatal("--import-from names this very cluster".into()));
        }
        let mut new = Vec::new();
        for topic in named.topics.iter().filter(|topic| request.topics.iter().any(|it| it == name(topic))) {
            let refuse = |reason: &str| Err(about(name(topic), Error::Fatal(reason.into())));
            check_topic(topic.error_code).map_err(|error| about(name(topic), error))?;
            match state.topic_named(name(topic)) {
                _ if is_internal(topic) => return refuse("it is one of Kafka's internal topics"),
                None => new.push(topic),
                Some(here)
                    if state.is_imported(here.id) && state.import(here.id).is_some_and(|it| it.source == source) => {}
                Some(_) => {
                    return refuse("it exists here already, and only a new topic can be imported; delete it first");
                }
            }
        }
        self.settings(&new).await?.into_iter().try_for_each(|settings| settings.map(drop))?;

        // An import that has ended leaves no options behind for the next.
        let is_fresh =
            state.import_plan().patterns.is_empty() && !state.imports().any(|(it, _)| state.is_imported(it.id));
        let is_all = request.topics.is_empty() && request.patterns.is_empty();
        let plan = ImportPlan {
            source: source.into(),
            patterns: if is_all { vec![ALL.into()] } else { request.patterns.clone() },
            bytes_per_second: request.bytes_per_second.or(is_fresh.then_some(0)),
            without_acls: request.without_acls.or(is_fresh.then_some(false)),
            without_quotas: request.without_quotas.or(is_fresh.then_some(false)),
            skip_expired: request.skip_expired.or(is_fresh.then_some(false)),
        };
        self.execute(import_command::Kind::ExtendPlan(plan), actor).await?;
        self.carry_rules(&new.iter().map(|topic| name(topic)).collect::<Vec<_>>()).await?;
        let mut notes = self.begin(source, &new, actor).await?;
        notes.extend(self.begin_matching(actor).await?.into_iter().chain(self.left_behind().await));
        // One that can never be resumed is refused only if it is named.
        let is_named = |id| state.topic(id).is_some_and(|topic| request.topics.iter().any(|it| **it == *topic.name));
        let may_resume = |id: &TopicId| is_named(*id) || state.import(*id).is_some_and(|import| !import.diverged);
        let resumes =
            self.unpromoted(request)?.into_iter().filter(may_resume).map(|id| change_phase(id, Phase::Following, ""));
        self.execute_all(resumes.collect(), actor).await?;
        Ok(ImportResponse { notes, ..ImportResponse::default() })
    }
}
