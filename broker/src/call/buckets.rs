//! The token buckets behind client quotas.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use parking_lot::Mutex;
use sakia_kernels::throttle::{BURST_MS, TokenBucket, token_bucket_charge, token_bucket_delay, token_bucket_refill};
use sakia_state::limits::Usage;
use sakia_state::{Allowance, Traffic};
use tokio::time::Instant;

/// Under a default quota each client id has a bucket, and clients choose their ids.
const BUCKETS_MAX: usize = 100_000;
/// The owner of the bucket of all the clients that found no room for their own.
const OVERFLOW: u64 = 0;
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// Kafka measures a rate over so long, and forgets what is older.
const WINDOW_MS: u64 = 11_000;
/// As in Kafka, partitions that are still owed are forgotten once their client has asked for none for so long.
const MUTATIONS_IDLE_MAX: Duration = Duration::from_secs(3600);
const LOG_INTERVAL: Duration = Duration::from_secs(1);
const OWNER_LOG_INTERVAL: Duration = Duration::from_secs(60);

/// How one kind of traffic is metered. Buckets count in whole units, which are small enough for fractional rates.
struct Terms {
    /// The units a second that a rate of 1 earns.
    units_per_rate: f64,
    /// The units of what a caller counts: a byte, a microsecond, a partition or a connection.
    units_per_amount: usize,
    /// A full bucket holds this long's worth.
    burst_ms: u64,
    /// What is owed beyond this stays owed.
    delay_ms_max: u64,
}

const fn terms(traffic: Traffic) -> Terms {
    let (units_per_rate, units_per_amount, burst_ms, delay_ms_max) = match traffic {
        Traffic::Produce | Traffic::Fetch => (1.0, 1, BURST_MS, 600_000),
        Traffic::Request => (10_000.0, 1, 10_000, 1000),
        Traffic::Mutation => (10_000.0, 10_000, WINDOW_MS, 600_000),
        Traffic::Connection => (1.0, 1, 10_000, 1000),
    };
    Terms { units_per_rate, units_per_amount, burst_ms, delay_ms_max }
}

/// Whether a bucket gives more than it holds.
#[derive(Clone, Copy)]
pub(super) enum Overdraft {
    Always,
    /// Unless it is overdrawn already. So no amount is too large to pass.
    Once,
    Never,
}

/// One broker's buckets, by a hash of whose each is.
pub(super) struct Buckets {
    /// Of the limit on their number.
    name: &'static str,
    table: Mutex<Table>,
}

struct Table {
    by_owner: BTreeMap<(Traffic, u64), Bucket>,
    swept: Instant,
    logged: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Bucket {
    tokens: TokenBucket,
    units_per_second: u64,
    refilled: Instant,
    logged: Option<Instant>,
}

impl Bucket {
    fn at(self, now: Instant) -> Bucket {
        // Whole milliseconds only, so that the rest counts the next time.
        let elapsed_ms = now.saturating_duration_since(self.refilled).as_millis() as u64;
        let tokens = token_bucket_refill(self.tokens, self.units_per_second, elapsed_ms);
        Bucket { tokens, refilled: self.refilled + Duration::from_millis(elapsed_ms), ..self }
    }
}

impl Table {
    fn sweep(&mut self, now: Instant) {
        if now >= self.swept + SWEEP_INTERVAL {
            self.swept = now;
            self.by_owner.retain(|(traffic, _), bucket| {
                let is_forgotten = *traffic == Traffic::Mutation && now >= bucket.refilled + MUTATIONS_IDLE_MAX;
                !is_forgotten && bucket.at(now).tokens != TokenBucket::default()
            });
        }
    }
}

impl Buckets {
    pub(super) fn new(name: &'static str) -> Self {
        Buckets { name, table: Mutex::new(Table { by_owner: BTreeMap::new(), swept: Instant::now(), logged: None }) }
    }

    pub(super) fn usage(&self) -> Usage {
        let mut table = self.table.lock();
        table.sweep(Instant::now());
        Usage::new(self.name, table.by_owner.len(), BUCKETS_MAX)
    }

    /// Gives the milliseconds for which the client must hold back. If it must, only [`Overdraft::Always`] has charged.
    pub(super) fn charge(&self, allowance: Allowance<'_>, amount: usize, overdraft: Overdraft) -> u64 {
        let Allowance { traffic, rate, user, client_id, address } = allowance;
        let terms = terms(traffic);
        let units_per_second = ((rate * terms.units_per_rate).round() as u64).max(1);
        let units = amount.saturating_mul(terms.units_per_amount).try_into().unwrap_or(u32::MAX);
        let mut hasher = DefaultHasher::new();
        (user, client_id, address).hash(&mut hasher);
        let owner = (traffic, hasher.finish());

        let mut table = self.table.lock();
        let now = Instant::now();
        table.sweep(now);
        let Table { by_owner, logged, .. } = &mut *table;
        let has_room = by_owner.len() < BUCKETS_MAX || by_owner.contains_key(&owner);
        let full = Bucket { tokens: TokenBucket::default(), units_per_second, refilled: now, logged: None };
        let bucket = by_owner.entry(if has_room { owner } else { (traffic, OVERFLOW) }).or_insert(full);
        *bucket = Bucket { units_per_second, ..bucket.at(now) };

        let mut charged = token_bucket_charge(bucket.tokens, units);
        if traffic == Traffic::Request {
            // A client goes on at one request a second however much it owes, so its debt could grow without end.
            charged.taken = charged.taken.min(units_per_second.saturating_mul(terms.burst_ms + WINDOW_MS));
        }
        let judged = if matches!(overdraft, Overdraft::Once) { bucket.tokens } else { charged };
        let delay_ms = token_bucket_delay(judged, units_per_second).saturating_sub(terms.burst_ms - BURST_MS);
        if delay_ms == 0 || matches!(overdraft, Overdraft::Always) {
            bucket.tokens = charged;
        }

        let is_due = |logged: Option<Instant>, interval| logged.is_none_or(|logged| now >= logged + interval);
        if delay_ms > 0 && is_due(*logged, LOG_INTERVAL) && is_due(bucket.logged, OWNER_LOG_INTERVAL) {
            *logged = Some(now);
            bucket.logged = Some(now);
            drop(table);
            let client_id = client_id.map(|id| format!("{id:.100}"));
            tracing::info!(quota = traffic.key(), rate, user, client_id, address, "a client is over its quota");
        }
        delay_ms.min(terms.delay_ms_max)
    }
}

#[cfg(test)]
mod tests {
    use Overdraft::{Always, Never, Once};
    use Traffic::{Connection, Fetch, Mutation, Produce, Request};
    use tokio::time::advance;

    use super::*;

    fn of(traffic: Traffic, rate: f64, client_id: &str) -> Allowance<'_> {
        Allowance { traffic, rate, user: None, client_id: Some(client_id), address: None }
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_sits_out_its_delays_gets_its_rate_and_one_burst() {
        for (traffic, rate, burst_ms) in [(Produce, 1000.0, 1000), (Request, 0.1, 10_000), (Mutation, 1000.0, 11_000)] {
            let buckets = Buckets::new("");
            let began = Instant::now();
            for _ in 0..100 {
                advance(Duration::from_millis(buckets.charge(of(traffic, rate, "a"), 333, Always))).await;
            }
            assert_eq!(began.elapsed(), Duration::from_millis(33_300 - burst_ms), "{traffic:?}");
            assert_eq!(buckets.charge(of(Fetch, 1000.0, "a"), 1000, Always), 0);
            assert_eq!(buckets.charge(of(traffic, rate, "b"), 1000, Always), 0);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn asking_more_often_than_each_millisecond_loses_no_time() {
        let buckets = Buckets::new("");
        let charge = |bytes| buckets.charge(of(Fetch, 1000.0, "a"), bytes, Always);
        assert_eq!(charge(1100), 100);
        for _ in 0..100 {
            advance(Duration::from_micros(600)).await;
            charge(0);
        }
        assert_eq!(charge(0), 40);
    }

    #[tokio::test(start_paused = true)]
    async fn clients_beyond_the_table_share_one_bucket_of_each_kind_until_it_is_swept() {
        let buckets = Buckets::new("");
        let charge = |traffic, id: &str| buckets.charge(of(traffic, 1000.0, id), 1000, Always);
        (0..BUCKETS_MAX).for_each(|id| assert_eq!(charge(Fetch, &id.to_string()), 0));
        assert_eq!([charge(Fetch, "a"), charge(Fetch, "b"), charge(Produce, "c")], [0, 1000, 0]);
        advance(SWEEP_INTERVAL).await;
        assert_eq!([charge(Fetch, "a"), charge(Fetch, "b")], [0, 0]);
        assert_eq!(buckets.usage().used, 2);
    }

    #[tokio::test(start_paused = true)]
    async fn request_time_costs_a_second_at_most_and_is_forgotten_after_the_window() {
        let buckets = Buckets::new("");
        let charge = |micros| buckets.charge(of(Request, 1.0, "a"), micros, Always);
        assert_eq!(charge(60_000_000), 1000);
        advance(Duration::from_millis(WINDOW_MS - 300)).await;
        assert_eq!(charge(0), 300);
    }

    #[tokio::test(start_paused = true)]
    async fn any_number_of_partitions_passes_once_and_a_refusal_costs_nothing() {
        let buckets = Buckets::new("");
        let charge = |partitions| buckets.charge(of(Mutation, 0.5, "a"), partitions, Once);
        assert_eq!([charge(10), charge(10), charge(1)], [0, 9000, 9000]);
        advance(Duration::from_secs(9)).await;
        assert_eq!([charge(100_000), charge(1)], [0, 600_000]);
        advance(MUTATIONS_IDLE_MAX - SWEEP_INTERVAL).await;
        assert_eq!(buckets.usage().used, 1);
        advance(SWEEP_INTERVAL).await;
        assert_eq!(charge(1), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn connections_that_are_turned_away_do_not_put_off_the_next() {
        let buckets = Buckets::new("");
        let admitted = || (0..100).filter(|_| buckets.charge(of(Connection, 2.0, "a"), 1, Never) == 0).count();
        assert_eq!(admitted(), 20);
        advance(Duration::from_secs(1)).await;
        assert_eq!(admitted(), 2);
    }
}
