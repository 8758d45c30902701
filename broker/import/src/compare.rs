//! Comparing a topic's batches with the source's, a few seconds at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sakia_client::{Error, Isolation, check, only};
use sakia_protocol::import::{ImportResponse, Position};
use sakia_records::{Header, batches, verify_checksum};
use sakia_state::{Offset, OffsetRange, State, TopicId};
use sakia_tiering::ReadRequest;
use tokio::time::{Instant, sleep};

use crate::check::DIFFERENCES_MAX;
use crate::importer::Importer;
use crate::round::fetch_request;
use crate::survey::{Place, copied_end};

const STEP: Duration = Duration::from_secs(3);
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// A low rate is kept by small reads, and a large batch must not make the request time out.
const PAUSE_MAX: Duration = Duration::from_secs(10);

/// Batches by their last offset.
type Batches<'bytes> = BTreeMap<i64, (Header, &'bytes [u8])>;

fn whole_batches(bytes: &[u8]) -> Batches<'_> {
    batches(bytes).flatten().map(|(header, batch)| (header.end_offset(), (header, batch))).collect()
}

/// Whether compaction or recompression can have made one into the other. `None` is a batch that has gone.
fn is_rewritten(earlier: Option<&Header>, later: Option<&Header>, compacts: bool) -> bool {
    match (earlier, later) {
        (Some(earlier), Some(later)) => {
            let has_shrunk =
                later.record_count < earlier.record_count || later.delete_horizon() != earlier.delete_horizon();
            let has_new_codec = later.codec() != earlier.codec() && later.record_count == earlier.record_count;
            earlier.base_offset <= later.base_offset && ((compacts && has_shrunk) || has_new_codec)
        }
        (None, Some(later)) => compacts && later.record_count == 0,
        (_, None) => compacts,
    }
}

impl Importer {
    pub(crate) async fn compare(&self, topic: TopicId, from: Position) -> Result<ImportResponse, Error> {
        let began = Instant::now();
        let state = self.node.state();
        let mut survey = self.source.survey(&state, &[topic]).await?;
        // The check of the rest reports a topic that is gone.
        survey.unfit.retain(|_, error| !matches!(error, Error::Fatal(_)));
        let unfit = survey.take_failure(&state);
        let places = survey.places.get(from.partition as usize..).unwrap_or_default();
        let (bounds, unbounded) = self.source.bounds(places).await;
        unfit.or(unbounded).map_or(Ok(()), Err)?;
        let mut response = ImportResponse::default();
        for (place, bounds) in places.iter().filter_map(|place| Some((place, bounds.get(&place.partition)?))) {
            let Some(log) = state.log(place.partition) else { continue };
            let resumed = Offset(if place.partition.index == from.partition { from.offset } else { 0 });
            let end = copied_end(&state, place.partition).min(bounds.end);
            let mut base = resumed.max(bounds.start).max(log.start());
            while base < end && response.differences.len() < DIFFERENCES_MAX {
                base = self.compare_some(&state, place, OffsetRange { base, end }, &mut response).await?;
                if began.elapsed() >= STEP {
                    // A partition that is being written must not keep the check for ever.
                    let (partition, offset) =
                        if base < end { (place.partition.index, base.0) } else { (place.partition.index + 1, 0) };
                    return Ok(ImportResponse { position: Some(Position { partition, offset }), ..response });
                }
            }
        }
        Ok(response)
    }

    /// Gives the offset up to which it has compared.
    async fn compare_some(
        &self,
        state: &State,
        place: &Place,
        offsets: OffsetRange,
        response: &mut ImportResponse,
    ) -> Result<Offset, Error> {
        let Some((topic, log)) = state.topic_of(place.partition).zip(state.log(place.partition)) else {
            return Ok(offsets.end);
        };
        let rate = Some(state.import_plan().bytes_per_second()).filter(|rate| *rate > 0).unwrap_or(u64::MAX);
        let bytes_max = (self.jobs.job_bytes() / 16).min(rate);
        let memory = self.jobs.borrow(3 * bytes_max).await;
        let request = fetch_request(&[(place, offsets.base, -1)], bytes_max, Isolation::Uncommitted);
        let reply = self.source.call(place.leader()?, &request).await?;
        check(reply.error_code, Some("the source refuses to fetch"))?;
        if reply.throttle_time_ms > 0 && reply.responses.is_empty() {
            return Ok(offsets.base);
        }
        let answer = only(only(reply.responses)?.partitions)?;
        // Its start may have moved.
        check(answer.error_code, Some("the source refuses to fetch"))
            .map_err(|it| Error::Unavailable(format!("{place}: {it}")))?;
        let fetched = answer.records.unwrap_or_default();
        let read = ReadRequest { offsets, bytes_max, must_progress: true };
        let read = self.tiers.read(state, log, read, Instant::now() + READ_TIMEOUT).await;
        let read = read.map_err(|error| Error::Unavailable(format!("{place}: {error}")))?.records.to_vec();

        let [theirs, ours] = [&fetched[..], &read[..]].map(whole_batches);
        if theirs.is_empty() && (!fetched.is_empty() || !topic.settings.compact) {
            return Err(Error::Unavailable(format!(
                "the source gives no whole batch at offset {} of {place}",
                offsets.base
            )));
        }
        let reached = [&theirs, &ours].map(|it| it.keys().next_back().map_or(offsets.end, |end| Offset(*end)));
        let reached = reached.into_iter().fold(offsets.end, Offset::min).max(offsets.base + 1);
        let ends: BTreeSet<i64> = theirs.keys().chain(ours.keys()).copied().filter(|end| *end <= reached.0).collect();
        for end in ends {
            let [there, here] = [&theirs, &ours].map(|it| it.get(&end));
            response.batches += 1;
            response.compared_bytes += here.map_or(0, |(_, batch)| batch.len() as u64);
            if there == here {
                continue;
            }
            let is_sound = there.is_none_or(|(_, batch)| verify_checksum(batch).is_ok());
            let [there, here] = [there, here].map(|it| it.map(|(header, _)| header));
            let compacts = topic.settings.compact;
            if is_sound
                && (is_rewritten(here, there, compacts)
                    || (!state.is_imported(topic.id) && is_rewritten(there, here, compacts)))
            {
                response.rewritten_batches += 1;
            } else {
                let [there, here] =
                    [there, here].map(|it| it.map_or("none".into(), |header| format!("{:08x}", header.crc)));
                let batch = format!("the batch that ends with offset {} of {place}", end.saturating_sub(1));
                response
                    .differences
                    .push(format!("{batch} differs: its checksum is {there} at the source, and {here} here"));
            }
        }
        drop(memory);
        sleep(Duration::from_secs_f64(fetched.len() as f64 / rate as f64).min(PAUSE_MAX)).await;
        Ok(reached)
    }
}
