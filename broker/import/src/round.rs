//! One round of fetches, whose batches go into one segment.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use sakia_client::{Error, Isolation, check, spawn, topic_name};
use sakia_protocol::ResponseError;
use sakia_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use sakia_protocol::messages::fetch_response::PartitionData;
use sakia_protocol::messages::{FetchRequest, FetchResponse};
use sakia_state::proto::topic_import::Phase;
use sakia_state::proto::{ImportedPart, TopicImport};
use sakia_state::{Offset, PartitionId, State, TopicId};
use sakia_tiering::segment::SegmentWriter;
use tokio::time::Instant;

use crate::cursor::{Cursor, Taken, Terms};
use crate::source::Source;
use crate::survey::{DENIED, Place};

/// A round asks for no more after this long, and one that has caught up is followed by the next after as long.
pub(crate) const ROUND_INTERVAL: Duration = Duration::from_secs(1);
/// No bytes are waited for, but Kafka before 3.8 gives a read of its tiered storage only this long.
const REMOTE_READ_MS: i32 = 10_000;
const FETCHES_AT_ONCE: usize = 4;
/// A flaw may be the network's, or a batch may be newer than the end that came with it. Neither lasts.
const FLAWS_MAX: u32 = 3;
/// Even a copy that keeps up is some seconds behind at times.
const TOMBSTONE_MS_MIN: i64 = 15_000;

/// What a broker remembers from one round to the next.
#[derive(Default)]
pub(crate) struct Reading {
    cursors: BTreeMap<PartitionId, Cursor>,
    turns: u64,
    /// These were in a reply that was malformed. They are fetched one by one, to find which is to blame.
    suspects: BTreeSet<TopicId>,
}

pub(crate) struct Round<'round> {
    state: &'round State,
    reading: &'round mut Reading,
    now_ms: i64,
    bytes_max: u64,
    pub segment: SegmentWriter<'round>,
    /// In their order, each with whether it has the segment's next section.
    pub parts: Vec<(ImportedPart, bool)>,
    pub stops: BTreeMap<TopicId, TopicImport>,
    pub failure: Option<Error>,
    pub fetched_bytes: u64,
    pub has_more: bool,
    out_of_range: Vec<Place>,
}

/// A fetch that waits for no new records. The places' order is kept.
pub(crate) fn fetch_request(wanted: &[(&Place, Offset, i32)], bytes_max: u64, isolation: Isolation) -> FetchRequest {
    let bytes_max = bytes_max.clamp(1, i32::MAX as u64) as i32;
    let partition = |&(place, offset, leader_epoch): &(&Place, Offset, i32)| {
        let partition = FetchPartition::default().with_partition(place.partition.index).with_fetch_offset(offset.0);
        partition.with_last_fetched_epoch(leader_epoch).with_partition_max_bytes(bytes_max)
    };
    let topics = wanted.chunk_by(|one, next| one.0.name == next.0.name).map(|some| {
        FetchTopic::default()
            .with_topic(topic_name(&some[0].0.name))
            .with_partitions(some.iter().map(partition).collect())
    });
    FetchRequest::default()
        .with_max_wait_ms(REMOTE_READ_MS)
        .with_max_bytes(bytes_max)
        .with_isolation_level(isolation as i8)
        .with_topics(topics.collect())
}

impl<'round> Round<'round> {
    /// It takes about twice `bytes_max` of memory.
    pub(crate) fn new(state: &'round State, reading: &'round mut Reading, now_ms: i64, bytes_max: u64) -> Self {
        Round {
            segment: SegmentWriter::new(state, (bytes_max + bytes_max / FETCHES_AT_ONCE as u64) as usize, 64),
            state,
            reading,
            now_ms,
            bytes_max,
            parts: Vec::new(),
            stops: BTreeMap::new(),
            failure: None,
            fetched_bytes: 0,
            has_more: false,
            out_of_range: Vec::new(),
        }
    }

    pub(crate) async fn fetch(&mut self, source: &Arc<Source>, places: &[&Place]) {
        let began = Instant::now();
        let fetch_bytes = self.bytes_max.div_ceil(FETCHES_AT_ONCE as u64);
        let mut waiting = self.plan(places);
        let mut asked = FuturesUnordered::new();
        loop {
            while asked.len() < FETCHES_AT_ONCE
                && self.fetched_bytes + asked.len() as u64 * fetch_bytes < self.bytes_max
                && began.elapsed() < ROUND_INTERVAL
                && self.stops.is_empty()
                && let Some(mut places) = waiting.pop_front()
            {
                let request = self.request(&mut places, fetch_bytes);
                let (own, first) = (Arc::clone(source), places[0].clone());
                // As a task, so that one reply is read while another's batches are tested and copied.
                let reply = spawn(&*source.host, async move { own.call(first.leader()?, &request).await });
                asked.push(async move { (places, reply.await) });
            }
            let Some((places, reply)) = asked.next().await else { break };
            let behind = self.take_reply(places, reply);
            waiting.extend((!behind.is_empty()).then_some(behind));
        }
        self.has_more |= !waiting.is_empty();
        self.explain_ranges(source).await;
    }

    fn is_draining(&self, place: &Place) -> bool {
        self.state.import(place.partition.topic).is_some_and(|import| import.draining)
    }

    fn cursor(&mut self, place: &Place) -> &mut Cursor {
        self.reading.cursors.entry(place.partition).or_default()
    }

    /// The places that can share a fetch. Those that have waited longest come first.
    fn plan<'place>(&mut self, places: &[&'place Place]) -> VecDeque<Vec<&'place Place>> {
        let mut before = std::mem::take(&mut self.reading.cursors);
        let mut fetches = BTreeMap::<_, Vec<_>>::new();
        for &place in places {
            let Place { partition, leader, .. } = place;
            let new = || Some(Cursor::new(self.state.log(*partition)?, self.state.imported_tail(*partition)));
            let Some(cursor) = before.remove(partition).or_else(new) else { continue };
            self.reading.cursors.insert(*partition, cursor);
            let suspect = self.reading.suspects.get(&partition.topic).copied();
            fetches.entry((leader, self.is_draining(place), suspect)).or_default().push(place);
        }
        let parts = (FETCHES_AT_ONCE / fetches.len().max(1)).max(1);
        let split = fetches.values().flat_map(|places| places.chunks(places.len().div_ceil(parts)));
        let mut fetches: Vec<_> = split.map(<[_]>::to_vec).collect();
        fetches.sort_by_cached_key(|places| places.iter().map(|place| self.cursor(place).turn).min());
        fetches.into()
    }

    fn request(&mut self, places: &mut [&Place], bytes_max: u64) -> FetchRequest {
        places.sort_by_cached_key(|place| self.cursor(place).turn);
        let wanted: Vec<_> =
            places.iter().map(|&it| (it, self.cursor(it).next, self.cursor(it).leader_epoch)).collect();
        let isolation = if self.is_draining(places[0]) { Isolation::Uncommitted } else { Isolation::Committed };
        fetch_request(&wanted, bytes_max, isolation)
    }

    /// Gives the places that are worth another fetch.
    fn take_reply<'place>(
        &mut self,
        places: Vec<&'place Place>,
        reply: Result<FetchResponse, Error>,
    ) -> Vec<&'place Place> {
        let reply = match reply
            .and_then(|reply| check(reply.error_code, Some("the source refuses to fetch")).map(|()| reply))
        {
            Ok(reply) => reply,
            Err(Error::Fatal(flaw)) => {
                match places.iter().all(|place| place.name == places[0].name) {
                    true => self.flawed(places[0], flaw),
                    false => self.reading.suspects.extend(places.iter().map(|place| place.partition.topic)),
                }
                return Vec::new();
            }
            Err(error) => {
                self.failure = Some(error);
                return Vec::new();
            }
        };
        places.iter().for_each(|place| _ = self.reading.suspects.remove(&place.partition.topic));
        let mut unanswered: BTreeMap<_, _> = places.iter().map(|&it| ((&*it.name, it.partition.index), it)).collect();
        let parts_before = self.parts.len();
        let mut behind = Vec::new();
        let mut is_first = true;
        for topic in &reply.responses {
            for answer in &topic.partitions {
                let bytes = answer.records.as_ref().map_or(0, |records| records.len() as u64);
                self.fetched_bytes += bytes;
                let place = unanswered.remove(&(topic.topic.as_str(), answer.partition_index));
                behind.extend(place.filter(|place| self.take_answer(place, answer, is_first)));
                is_first &= bytes == 0;
            }
        }
        if self.parts.len() > parts_before { behind } else { Vec::new() }
    }

    /// Says whether the source has more.
    fn take_answer(&mut self, place: &Place, answer: &PartitionData, is_first: bool) -> bool {
        match ResponseError::try_from_code(answer.error_code) {
            None if answer.diverging_epoch.end_offset >= 0 => {
                self.truncated(place, Offset(answer.diverging_epoch.end_offset))
            }
            None => return self.take_batches(place, answer, is_first),
            Some(ResponseError::OffsetOutOfRange) => self.out_of_range.push(place.clone()),
            Some(ResponseError::TopicAuthorizationFailed) => self.flawed(place, DENIED.into()),
            Some(other) => self.failure = Some(Error::Unavailable(format!("the source answers {other} for {place}"))),
        }
        false
    }

    fn take_batches(&mut self, place: &Place, answer: &PartitionData, is_first: bool) -> bool {
        let settings = self.state.topic_of(place.partition).map(|topic| topic.settings);
        let compacted = settings.filter(|settings| settings.compact);
        let tombstones_ms = compacted.map(|it| it.delete_retention_ms.max(TOMBSTONE_MS_MIN));
        let tombstones_ms = tombstones_ms.map(|ms| if self.state.import_plan().skip_expired() { i64::MAX } else { ms });
        let terms = Terms { is_draining: self.is_draining(place), is_first, now_ms: self.now_ms, tombstones_ms };
        self.reading.turns += 1;
        let turn = self.reading.turns;
        let cursor = self.cursor(place);
        let filled = cursor.fill_last_hole(answer, terms);
        let answer = filled.as_ref().unwrap_or(answer);
        let Taken { batches, offsets, aborts, part, flaw, has_caught_up } = cursor.take(place.partition, answer, terms);
        if offsets.is_some() || has_caught_up {
            cursor.turn = turn;
            cursor.flaws = 0;
        }
        if let Some(part) = part {
            let start = Offset(part.log_start);
            let section = offsets.and_then(|it| self.segment.imported_section(place.partition, it, start, self.now_ms));
            let written = section.map(|mut section| {
                section.keep_aborts(&aborts);
                batches.iter().try_for_each(|batch| section.push(batch)).map(|()| section.finish(0, false))
            });
            match written.transpose() {
                Ok(written) => self.parts.push((part, written.is_some())),
                Err(misplaced) => self.stop(place, misplaced.to_string(), false),
            }
        }
        flaw.map(|flaw| self.flawed(place, flaw)).is_none() && !has_caught_up
    }

    /// Kafka does not say on which side of its log an offset lies.
    async fn explain_ranges(&mut self, source: &Source) {
        let mut places = std::mem::take(&mut self.out_of_range);
        places.sort_by_key(|place| place.partition);
        let (bounds, failure) = source.bounds(&places).await;
        self.failure = self.failure.take().or(failure);
        let skips_expired = self.state.import_plan().skip_expired();
        for (place, bounds) in places.iter().filter_map(|place| Some((place, bounds.get(&place.partition)?))) {
            let cursor = self.cursor(place);
            let next = cursor.next;
            if next < bounds.start && (cursor.is_new() || skips_expired) {
                cursor.skip_to(bounds.start);
                self.has_more = true;
            } else if next < bounds.start {
                let lost = format!("the source deleted offsets {next} to {} before they were copied", bounds.start - 1);
                self.stop(place, format!("{lost}; to go on without them, start the import with --skip-expired"), false);
            } else if next > bounds.end {
                self.truncated(place, bounds.end);
            } else {
                self.flawed(place, format!("the source refuses offset {next}, which lies inside its log"));
            }
        }
    }

    fn truncated(&mut self, place: &Place, end: Offset) {
        let copied = self.cursor(place).next;
        self.stop(
            place,
            format!("the source's log was truncated to offset {end}, and the copy ends at {copied}"),
            true,
        );
    }

    fn flawed(&mut self, place: &Place, flaw: String) {
        self.cursor(place).flaws += 1;
        if self.cursor(place).flaws >= FLAWS_MAX {
            self.stop(place, flaw, false);
        }
    }

    fn stop(&mut self, place: &Place, reason: String, diverged: bool) {
        let PartitionId { topic, index } = place.partition;
        let reason = format!("partition {index}: {reason}");
        let stop =
            TopicImport { topic: topic.0, phase: Phase::Stopped.into(), reason, diverged, ..TopicImport::default() };
        if diverged || !self.stops.contains_key(&topic) {
            self.stops.insert(topic, stop);
        }
    }
}
