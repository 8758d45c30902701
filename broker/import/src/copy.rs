//! Each broker's loop over the partitions that it leads: fetch a round, store its segment, and commit in order (R8).
//!
//! The next round is fetched while earlier ones are stored. After any refusal, all starts again from the state.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{RemoteHandle, join};
use sakia_client::{Error, spawn};
use sakia_state::proto::{ImportSections, TopicImport, import_command, outcome};
use sakia_state::{ObjectId, PartitionId, State, TopicId};
use sakia_tiering::Loan;
use sakia_tiering::segment::{WriteError, put};
use sakia_wal::bucket::keys;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::failing::Failing;
use crate::importer::{Importer, unsettled};
use crate::round::{ROUND_INTERVAL, Reading, Round};
use crate::survey::Survey;

/// So many segments are stored while another waits for its commit.
const SEGMENTS_AHEAD: usize = 2;
const COMMIT_TIMEOUT: Duration = Duration::from_secs(20);
const RESTART_PAUSE: Duration = Duration::from_millis(500);

/// A round whose segment is being stored.
struct Storing<'jobs> {
    sections: ImportSections,
    stored: Option<RemoteHandle<Result<(), WriteError>>>,
    bytes: u64,
    stops: Vec<TopicImport>,
    /// What went wrong with other partitions.
    failure: Option<Error>,
    _memory: Loan<'jobs>,
}

/// One broker's part of the work.
struct Share {
    partitions: BTreeSet<PartitionId>,
    bytes_per_second: Option<u64>,
}

fn failed(error: impl ToString) -> Error {
    Error::Unavailable(error.to_string())
}

impl Importer {
    pub(crate) async fn keep_copying(self: Arc<Self>) {
        let mut failing = Failing::default();
        metrics::counter!("sakia_imported_bytes_total").increment(0);
        loop {
            self.until_needed().await;
            let (sender, receiver) = mpsc::channel(SEGMENTS_AHEAD);
            let (fetched, committed) =
                join(self.fetch_rounds(sender), self.commit_rounds(receiver, &mut failing)).await;
            failing.note(committed.and(fetched).err(), self.node.findings());
            sleep(RESTART_PAUSE).await;
        }
    }

    fn share(&self, state: &State) -> Share {
        let steering = state.steering(None);
        let mut partitions = BTreeSet::new();
        let mut brokers = BTreeSet::new();
        for (topic, _) in
            state.imports().filter(|(topic, _)| state.is_following(topic.id) && state.freeze_of(topic.id).is_none())
        {
            for partition in (0..topic.partitions).filter_map(|index| topic.partition(index)) {
                let owner = steering.leader(partition).map(|owner| owner.member.nonce());
                partitions.extend((owner == Some(self.node.nonce())).then_some(partition));
                brokers.insert(owner);
            }
        }
        let rate = Some(state.import_plan().bytes_per_second()).filter(|rate| *rate > 0);
        Share { partitions, bytes_per_second: rate.map(|rate| rate.div_ceil(brokers.len().max(1) as u64)) }
    }

    /// `None` if this broker has nothing to copy.
    async fn survey_share(&self) -> Result<Option<(Arc<State>, Share, Survey)>, Error> {
        let state = self.node.state();
        let share = self.share(&state);
        let mut topics: Vec<TopicId> = share.partitions.iter().map(|partition| partition.topic).collect();
        topics.dedup();
        if topics.is_empty() {
            return Ok(None);
        }
        let survey = self.source.survey(&state, &topics).await?;
        Ok(Some((state, share, survey)))
    }

    async fn fetch_rounds<'jobs>(&'jobs self, rounds: mpsc::Sender<Storing<'jobs>>) -> Result<(), Error> {
        let mut reading = Reading::default();
        let mut next = self.survey_share().await?;
        while let Some((state, share, survey)) = next {
            // A section of a third is large enough not to be merged again.
            let bytes_max = (self.jobs.job_bytes() / 3).min(share.bytes_per_second.unwrap_or(u64::MAX));
            let mut memory = self.jobs.borrow(2 * bytes_max).await;
            let began = Instant::now();
            let places: Vec<_> = survey.places.iter().filter(|it| share.partitions.contains(&it.partition)).collect();
            let mut round = Round::new(&state, &mut reading, self.node.now().cluster_ms, bytes_max);
            round.fetch(&self.source, &places).await;

            // A fetch names a topic by its name, so only now is it known that the records are not a new topic's.
            next = self.survey_share().await?;
            let is_same = |topic: TopicId| next.as_ref().is_some_and(|(.., survey)| survey.topics.contains_key(&topic));
            let topics = round.parts.iter().map(|(part, _)| PartitionId::from(part.partition).topic);
            if !topics.chain(round.stops.keys().copied()).all(is_same) {
                break;
            }
            let paid = share.bytes_per_second.map_or(0.0, |rate| round.fetched_bytes as f64 / rate as f64);
            let rest = Duration::from_secs_f64(paid).max(if round.has_more { Duration::ZERO } else { ROUND_INTERVAL });
            let has_stops = !round.stops.is_empty();
            memory.shrink_to(round.segment.bytes());
            if rounds.send(self.store(round, memory)?).await.is_err() || has_stops {
                break;
            }
            let plan = state.import_plan();
            let _ = timeout_at(began + rest, self.node.when(|now| (now.import_plan() != plan).then_some(()))).await;
        }
        Ok(())
    }

    fn store<'jobs>(&self, round: Round<'_>, memory: Loan<'jobs>) -> Result<Storing<'jobs>, Error> {
        let Round { segment, mut parts, stops, failure, has_more, .. } = round;
        let bytes = segment.bytes();
        let name = (bytes > 0).then(|| self.node.new_segment_name(0));
        let mut stored = None;
        if let Some(name) = name {
            let room = self.node.room().admit_records(bytes).map_err(failed)?;
            let (object, sections) = segment.seal(self.node.bucket(), name).map_err(|it| failed(it.message))?;
            let with_section = parts.iter_mut().filter(|(_, has_section)| *has_section);
            for ((part, _), section) in with_section.zip(sections) {
                part.extent = section.output;
            }
            let node = Arc::clone(&self.node);
            stored = Some(spawn(&**self.node.host(), async move {
                put(&node, name, &object).await?;
                drop(room);
                // A backlog must not push what clients are reading out of a directory's page cache.
                if has_more {
                    node.bucket().store().uncache(&keys::object(ObjectId::Segment(name))).await;
                }
                Ok(())
            }));
        }
        let sections = ImportSections { segment: name, parts: parts.into_iter().map(|(part, _)| part).collect() };
        Ok(Storing { sections, stored, bytes, stops: stops.into_values().collect(), failure, _memory: memory })
    }

    async fn commit_rounds(&self, mut rounds: mpsc::Receiver<Storing<'_>>, failing: &mut Failing) -> Result<(), Error> {
        while let Some(Storing { sections, stored, bytes, stops, failure, _memory }) = rounds.recv().await {
            if let Some(stored) = stored {
                stored.await.map_err(failed)?;
            }
            drop(_memory);
            if !sections.parts.is_empty() {
                let submitted =
                    timeout(COMMIT_TIMEOUT, self.node.submit(import_command::Kind::Append(sections).into()));
                let outcome = submitted.await.map_err(|_| failed("a commit is not answered"))?.map_err(unsettled)?;
                match outcome.into_result().map_err(|refusal| failed(refusal.message))? {
                    outcome::Kind::Tiering(outcome) if !outcome.accepted.contains(&false) => {}
                    // The topic no longer follows, or another broker has copied these offsets.
                    _ => return Ok(()),
                }
                metrics::counter!("sakia_imported_bytes_total").increment(bytes);
            }
            self.execute_all(stops.into_iter().map(import_command::Kind::ChangePhase).collect(), &self.actor()).await?;
            failing.note(failure, self.node.findings());
        }
        Ok(())
    }
}
