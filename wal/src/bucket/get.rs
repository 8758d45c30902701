//! Reading with a time-out, retries, and hedges for the small request that straggles.

use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use sakia_store::{Part, StoreError};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::sites::{GetStats, Site};
use super::{Bucket, timed_out};
use crate::findings::Finding;

/// A larger read may be slow because the link is full, and a second one would make that worse.
const HEDGED_BYTES_MAX: u64 = 1 << 20;
/// The first hedge waits this long, or this many times as long as a small GET usually takes. So a store that is slow for
/// everyone soon gets none.
const HEDGE_DELAY_MIN: Duration = Duration::from_millis(500);
const FAST_HEDGE_DELAY_MIN: Duration = Duration::from_millis(50);
const HEDGE_LATENCY_FACTOR: u32 = 4;
/// When the hedges leave, as multiples of that wait.
const HEDGE_TIMES: [u32; 2] = [1, 4];
/// Every store has a few stragglers. This many within the period are worth an operator's look.
const STRAGGLERS_REPORTED: u32 = 10;
const STRAGGLER_PERIOD: Duration = Duration::from_secs(60);

impl GetStats {
    fn count_straggler(&mut self) -> u32 {
        self.stragglers.take_if(|(since, _)| since.elapsed() >= STRAGGLER_PERIOD);
        let (_, count) = self.stragglers.get_or_insert_with(|| (Instant::now(), 0));
        *count += 1;
        *count
    }
}

impl Bucket {
    /// Reads unchecked bytes, with a time-out and a few quick retries.
    pub async fn get(&self, key: &str, part: Part) -> Result<Option<Bytes>, StoreError> {
        let part = &part;
        self.read_through(key, |site| async move { self.get_at(&site, key, part.clone()).await }).await
    }

    pub(super) async fn get_at(&self, site: &Site, key: &str, part: Part) -> Result<Option<Bytes>, StoreError> {
        let bytes = match &part {
            Part::Whole => 16 << 20,
            Part::Range(range) => range.end.saturating_sub(range.start),
            Part::Suffix(length) => *length,
        };
        let mut failures = 0;
        loop {
            let attempt = async {
                match bytes <= HEDGED_BYTES_MAX {
                    true => self.hedged_get(site, key, &part).await,
                    false => site.store.get(key, part.clone()).await,
                }
            };
            match timeout(self.request_timeout(site, bytes), attempt).await.map_err(|_| timed_out(key))? {
                Err(StoreError::Transient(_)) if failures + 1 < self.read_attempts => failures += 1,
                result => return result,
            }
            sleep(self.backoff(failures)).await;
        }
    }

    /// The first answer counts. Every request is sent after the call began, so even "absent" is as fresh as R6 needs.
    async fn hedged_get(&self, site: &Site, key: &str, part: &Part) -> Result<Option<Bytes>, StoreError> {
        let request = |is_hedge: bool| async move {
            let sent = Instant::now();
            let found = site.store.get(key, part.clone()).await?;
            self.note_answer(site, key, sent.elapsed(), is_hedge);
            Ok::<_, StoreError>(found)
        };
        let began = Instant::now();
        let delay_min = if site.is_fast() { FAST_HEDGE_DELAY_MIN } else { HEDGE_DELAY_MIN };
        let delay = delay_min.max(site.get_stats.lock().latency * HEDGE_LATENCY_FACTOR);
        let mut hedges = HEDGE_TIMES.map(|times| began + delay * times).into_iter();
        let mut next_hedge = hedges.next();
        let mut requests = FuturesUnordered::new();
        requests.push(request(false));
        loop {
            tokio::select! {
                biased;
                Some(result) = requests.next() => {
                    if result.is_ok() || requests.is_empty() {
                        return result;
                    }
                }
                () = sleep_until(next_hedge.unwrap_or(began)), if next_hedge.is_some() => {
                    next_hedge = hedges.next();
                    metrics::counter!("sakia_hedged_gets_total").increment(1);
                    requests.push(request(true));
                }
            }
        }
    }

    fn note_answer(&self, site: &Site, key: &str, took: Duration, is_hedge: bool) {
        let mut stats = site.get_stats.lock();
        stats.latency = (stats.latency * 7 + took) / 8;
        match is_hedge.then(|| stats.count_straggler()) {
            Some(1) => tracing::info!(key, "a GET was slow, and a second one overtook it"),
            Some(count @ STRAGGLERS_REPORTED..) => {
                let evidence = format!("{count} GETs within a minute were so slow that a second one overtook them");
                self.findings().raise(Finding::StoreStraggling, evidence);
            }
            _ => {}
        }
    }
}
