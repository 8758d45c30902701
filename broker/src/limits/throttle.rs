//! Client quotas at work. As in Kafka (KIP-219), the answer goes out at once and says how long the client must hold
//! back, and its connection is not read for that long.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use parking_lot::Mutex;
use sakia_kernels::throttle::{BURST_MS, TokenBucket, token_bucket_charge, token_bucket_delay, token_bucket_refill};
use sakia_state::{Allowance, Traffic};
use sakia_wal::Node;
use tokio::time::{Instant, sleep, sleep_until};

use super::Usage;
use crate::Broker;
use crate::api::Call;
use crate::connection::Client;

/// Under a default quota each client id has a bucket, and clients choose their ids.
const BUCKETS_MAX: usize = 100_000;
/// The bucket of all the clients that found no room for their own.
const OVERFLOW: u64 = 0;
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// What is owed beyond this stays owed.
const DELAY_MS_MAX: u64 = 600_000;
/// While more than this is owed, no connection of the client gets to produce.
const DEBT_MS_MAX: u64 = 5000;
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// One broker's buckets, by a hash of who shares each.
pub(crate) struct Throttle(Mutex<Buckets>);

struct Buckets {
    by_owner: BTreeMap<u64, Bucket>,
    swept: Instant,
}

struct Bucket {
    tokens: TokenBucket,
    bytes_per_second: u64,
    refilled: Instant,
}

impl Bucket {
    fn refill(&mut self, now: Instant) {
        // Whole milliseconds only, so that the rest counts the next time.
        let elapsed_ms = now.saturating_duration_since(self.refilled).as_millis() as u64;
        self.tokens = token_bucket_refill(self.tokens, self.bytes_per_second, elapsed_ms);
        self.refilled += Duration::from_millis(elapsed_ms);
    }
}

impl Throttle {
    pub(crate) fn new() -> Self {
        Throttle(Mutex::new(Buckets { by_owner: BTreeMap::new(), swept: Instant::now() }))
    }

    /// Gives the milliseconds for which the bucket is overdrawn afterwards.
    fn charge(&self, traffic: Traffic, allowance: Allowance<'_>, bytes: usize) -> u64 {
        let mut hasher = DefaultHasher::new();
        (traffic, allowance.user, allowance.client_id).hash(&mut hasher);
        let (Allowance { bytes_per_second, .. }, owner) = (allowance, hasher.finish());
        let mut buckets = self.0.lock();
        let now = Instant::now();
        if now >= buckets.swept + SWEEP_INTERVAL {
            buckets.swept = now;
            buckets.by_owner.retain(|_, bucket| {
                bucket.refill(now);
                bucket.tokens != TokenBucket::default()
            });
        }
        let has_room = buckets.by_owner.len() < BUCKETS_MAX || buckets.by_owner.contains_key(&owner);
        let full = Bucket { tokens: TokenBucket::default(), bytes_per_second, refilled: now };
        let bucket = buckets.by_owner.entry(if has_room { owner } else { OVERFLOW }).or_insert(full);
        bucket.refill(now);
        bucket.bytes_per_second = bytes_per_second;
        bucket.tokens = token_bucket_charge(bucket.tokens, bytes.try_into().unwrap_or(u32::MAX));
        token_bucket_delay(bucket.tokens, bytes_per_second).min(DELAY_MS_MAX)
    }
}

/// Until when a connection is not read, and under which quota.
pub(super) struct Mute {
    until: Instant,
    traffic: Traffic,
    user: String,
    client_id: String,
    bytes_per_second: u64,
}

impl Usage {
    /// Ends early if the quota is raised or removed.
    pub(crate) async fn sit_out_mute(&self, node: &Node) {
        let Some(mute) = self.mute.lock().take() else { return };
        let stands = || {
            let allowance = node.state().allowance(mute.traffic, &mute.user, &mute.client_id);
            allowance.is_some_and(|allowance| allowance.bytes_per_second <= mute.bytes_per_second)
        };
        while Instant::now() < mute.until && stands() {
            sleep_until(mute.until.min(Instant::now() + RECHECK_INTERVAL)).await;
        }
    }
}

impl Client {
    /// A mute binds one connection, and a client can open another.
    pub(crate) async fn sit_out_produce_debt(&self, broker: &Broker, client_id: &str) {
        let owes = || {
            let allowance = broker.node.state().allowance(Traffic::Produce, self.session.user(), client_id);
            allowance.is_some_and(|allowance| broker.throttle.charge(Traffic::Produce, allowance, 0) > DEBT_MS_MAX)
        };
        while owes() {
            self.usage.ticket.offer();
            sleep(RECHECK_INTERVAL).await;
        }
    }
}

impl Call {
    /// Counts bytes against the client's quota, and gives the response's `throttle_time_ms`.
    pub(crate) fn throttle(&self, traffic: Traffic, bytes: usize) -> i32 {
        let Some(allowance) = self.allowance(traffic) else { return 0 };
        let delay_ms = self.broker.throttle.charge(traffic, allowance, bytes);
        if delay_ms > 0 {
            let label = if traffic == Traffic::Produce { "produce" } else { "fetch" };
            metrics::counter!("sakia_throttled_requests_total", "traffic" => label).increment(1);
            *self.client.usage.mute.lock() = Some(Box::new(Mute {
                until: Instant::now() + Duration::from_millis(delay_ms),
                traffic,
                user: self.user().into(),
                client_id: self.client_id.to_string(),
                bytes_per_second: allowance.bytes_per_second,
            }));
        }
        delay_ms as i32
    }

    /// The most that a fetch should ask for, so that one reply does not overdraw a full bucket.
    pub(crate) fn fetch_burst_bytes(&self) -> i32 {
        let bytes = self.allowance(Traffic::Fetch).map(|it| it.bytes_per_second.saturating_mul(BURST_MS) / 1000);
        bytes.and_then(|bytes| bytes.try_into().ok()).unwrap_or(i32::MAX)
    }

    /// Another connection has overdrawn this client's bucket, so a fetch gets no records.
    pub(crate) fn is_over_fetch_quota(&self) -> bool {
        self.allowance(Traffic::Fetch).is_some_and(|it| self.broker.throttle.charge(Traffic::Fetch, it, 0) > 0)
    }

    fn allowance(&self, traffic: Traffic) -> Option<Allowance<'_>> {
        self.broker.node.state().allowance(traffic, self.user(), &self.client_id)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    fn of(client_id: &str) -> Allowance<'_> {
        Allowance { bytes_per_second: 1000, user: None, client_id: Some(client_id) }
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_sits_out_its_delays_gets_its_rate_and_one_burst() {
        let (throttle, began) = (Throttle::new(), Instant::now());
        for _ in 0..100 {
            advance(Duration::from_millis(throttle.charge(Traffic::Produce, of("a"), 333))).await;
        }
        assert_eq!(began.elapsed(), Duration::from_millis(33_300 - BURST_MS));
        assert_eq!(throttle.charge(Traffic::Fetch, of("a"), 1000), 0);
        assert_eq!(throttle.charge(Traffic::Produce, of("b"), 1000), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn asking_more_often_than_each_millisecond_loses_no_time() {
        let throttle = Throttle::new();
        assert_eq!(throttle.charge(Traffic::Fetch, of("a"), 1100), 100);
        for _ in 0..100 {
            advance(Duration::from_micros(600)).await;
            throttle.charge(Traffic::Fetch, of("a"), 0);
        }
        assert_eq!(throttle.charge(Traffic::Fetch, of("a"), 0), 40);
    }

    #[tokio::test(start_paused = true)]
    async fn clients_beyond_the_table_share_one_bucket_until_it_is_swept() {
        let throttle = Throttle::new();
        (0..BUCKETS_MAX).for_each(|id| assert_eq!(throttle.charge(Traffic::Fetch, of(&id.to_string()), 1000), 0));
        assert_eq!(["a", "b"].map(|id| throttle.charge(Traffic::Fetch, of(id), 1000)), [0, 1000]);
        advance(SWEEP_INTERVAL).await;
        assert_eq!(["a", "b"].map(|id| throttle.charge(Traffic::Fetch, of(id), 1000)), [0, 0]);
        assert_eq!(throttle.0.lock().by_owner.len(), 2);
    }
}
