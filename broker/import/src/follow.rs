//! The sequencer's loop: new topics, partitions, settings, groups' offsets, ACLs and quotas, and the reports of the lag.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sakia_client::Error;
use sakia_state::proto::topic_import::Phase;
use sakia_state::proto::{Actor, TopicImport, import_command};
use sakia_state::{State, TopicId};
use sakia_wal::Finding;
use tokio::time::{Instant, sleep};

use crate::failing::Failing;
use crate::importer::Importer;
use crate::survey::{Survey, check_cluster, listed, name};
use crate::topics::{compile, matching};

const FOLLOW_INTERVAL: Duration = Duration::from_secs(5);
/// A round that is slow, because the source is large, rests for this many times as long as it took.
const REST_FACTOR: u32 = 5;
const REST_MAX: Duration = Duration::from_secs(30);
/// A broker of the source that has only just started may not know a topic yet.
const UNFIT_ROUNDS_MAX: u32 = 3;
const LAG_SERIES_MAX: usize = 2000;

pub(crate) fn following(state: &State) -> Vec<TopicId> {
    state.imports().map(|(topic, _)| topic.id).filter(|id| state.is_following(*id)).collect()
}

impl Importer {
    pub(crate) async fn keep_following(self: Arc<Self>) {
        let mut failing = Failing::default();
        let mut unfit_rounds = BTreeMap::new();
        loop {
            // The last import that is deleted must still leave the reports.
            if self.statuses().is_empty() {
                self.until_needed().await;
            }
            let began = Instant::now();
            let is_due = self.node.is_sequencer() && self.node.state().is_importing();
            let followed = if is_due { self.follow(&mut unfit_rounds).await } else { Ok(()) };
            failing.note(followed.err(), self.node.findings());
            self.report().await;
            sleep((began.elapsed() * REST_FACTOR).clamp(FOLLOW_INTERVAL, REST_MAX)).await;
        }
    }

    /// Every step is tried, and the first failure is given.
    async fn follow(&self, unfit_rounds: &mut BTreeMap<TopicId, u32>) -> Result<(), Error> {
        let actor = self.actor();
        let begun = self.begin_matching(&actor).await;
        let state = self.node.state();
        let mut survey = self.source.survey(&state, &following(&state)).await?;
        let followed = self.follow_topics(&survey).await;
        let (groups, unread) = self.source.groups(&state, &survey, false).await;
        let carried = groups.into_iter().map(|group| import_command::Kind::CarryOffsets(group.offsets));
        let carried = self.execute_all(carried.chain(stops(&survey, unfit_rounds)).collect(), &actor).await;
        survey.take_failure(&state).or(unread).map_or(Ok(()), Err).and(begun).and(followed).and(carried)
    }

    /// Carries the ACLs and quotas over, and then begins the topics that the patterns select. Gives notes.
    pub(crate) async fn begin_matching(&self, actor: &Actor) -> Result<Vec<String>, Error> {
        let state = self.node.state();
        let plan = state.import_plan();
        let all = self.source.metadata(plan.patterns.is_empty().then(Vec::new)).await?;
        check_cluster(&all, &plan.source)?;
        let (here, new): (Vec<_>, Vec<_>) =
            matching(&all, &compile(&plan.patterns)?).into_iter().partition(|it| state.topic_named(name(it)).is_some());
        let mut notes = self.carry_rules(&new.iter().map(|topic| name(topic)).collect::<Vec<_>>()).await?;
        notes.extend(self.begin(&plan.source, &new, actor).await?);
        let own = here.iter().filter_map(|it| state.topic_named(name(it))).filter(|it| state.import(it.id).is_none());
        let own = listed(own.map(|topic| topic.name.to_string()));
        notes.extend(
            own.map(|own| {
                format!("these topics exist here already, and are imported only once they are deleted: {own}")
            }),
        );
        Ok(notes)
    }

    async fn report(&self) {
        let state = self.node.state();
        let topics =
            state.imports().map(|(topic, _)| topic.id).filter(|id| self.node.is_sequencer() && state.is_imported(*id));
        let topics: Vec<TopicId> = topics.collect();
        let mut statuses = if topics.is_empty() { Vec::new() } else { self.status(&topics).await.0 };
        statuses.sort_by_key(|it| (it.state != Phase::Stopped.name(), Reverse(it.lag)));
        let stopped = statuses.iter().filter(|it| it.state == Phase::Stopped.name()).count();
        let lag = statuses.iter().try_fold(0_u64, |sum, it| Some(sum.saturating_add(it.lag?)));
        let lag = lag.map_or("unknown".into(), |lag| lag.to_string());
        let findings = self.node.findings();
        metrics::gauge!("sakia_import_stopped").set(stopped as f64);
        match statuses.first() {
            Some(first) if stopped > 0 => {
                let reason = first.reason.as_deref().unwrap_or_default().replace(char::is_control, " ");
                findings.raise(
                    Finding::ImportStopped,
                    format!("{stopped} of the imports have stopped: {}: {reason}", first.name),
                );
            }
            _ => findings.clear(Finding::ImportStopped),
        }
        match statuses.len() {
            0 => findings.clear(Finding::Importing),
            count => findings.raise(
                Finding::Importing,
                format!("imported topics are read-only; there are {count}, and their lag is {lag}"),
            ),
        }
        *self.statuses.lock() = statuses.into();
    }

    /// Sets the gauges that are labelled by names. Call it for each scrape, with a recorder of its own.
    pub fn record_named_metrics(&self) {
        for (name, lag) in self.statuses().iter().filter_map(|it| Some((it.name.clone(), it.lag?))).take(LAG_SERIES_MAX)
        {
            metrics::gauge!("sakia_import_lag", "topic" => name).set(lag as f64);
        }
    }
}

/// Counts the rounds in which topics have been gone or denied, and stops those for which that lasts.
fn stops(survey: &Survey, unfit_rounds: &mut BTreeMap<TopicId, u32>) -> Vec<import_command::Kind> {
    let before = std::mem::take(unfit_rounds);
    let mut stops = Vec::new();
    for (topic, error) in survey.unfit.iter().filter(|(_, error)| !error.is_retriable()) {
        let rounds = before.get(topic).map_or(1, |rounds| rounds + 1);
        unfit_rounds.insert(*topic, rounds);
        let stop = TopicImport {
            topic: topic.0,
            phase: Phase::Stopped.into(),
            reason: error.to_string(),
            ..TopicImport::default()
        };
        stops.extend((rounds >= UNFIT_ROUNDS_MAX).then_some(import_command::Kind::ChangePhase(stop)));
    }
    stops
}
