//! When transactions' requests waited for the store at this process, and asking every member for that.
//!
//! Waits travel as lengths of time on a monotonic clock, so it does not matter what any host's clock says (R14).

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use sakia_state::proto::{StoreWait, StoreWaits};
use sakia_state::{ANY_PRODUCER, State, UNRECORDED_WAITS_MAX};
use tokio::time::{Instant, sleep, timeout};

use crate::clock::Clock;
use crate::link::PeerLink;
use crate::proto::{ListWaits, peer_reply, peer_request};
use crate::replica::Replica;

/// Beyond this many for one producer, the oldest two become one that is as long as both.
const WAITS_MAX: usize = 2 * UNRECORDED_WAITS_MAX;
/// A request whose producer is not known yet excuses every transaction, and so only once it has waited this long.
const UNCOUNTED_WAIT: Duration = Duration::from_millis(100);
const FORGET_INTERVAL: Duration = Duration::from_secs(1);
/// A follower's idea of the cluster's time may trail, so it keeps its waits for this much longer.
const FORGET_MARGIN: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(1);
/// For this long an evicted broker may be about to join again, and to tell of its waits.
const REJOIN_MS: i64 = 5000;

/// By producer id.
#[derive(Default)]
pub(crate) struct Waits(Mutex<BTreeMap<i64, ProducerWaits>>);

#[derive(Default)]
struct ProducerWaits {
    /// Oldest first. They do not overlap.
    past: VecDeque<Range<Instant>>,
    /// Since when some request has been waiting, and how many are.
    present: Option<(Instant, usize)>,
}

/// For as long as it lives, a transaction's time-out does not run.
pub struct Waiting {
    waits: Arc<Waits>,
    producer_id: i64,
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let mut all = self.waits.0.lock();
        let Some(ProducerWaits { past, present }) = all.get_mut(&self.producer_id) else { return };
        match present.take() {
            Some((since, requests @ 2..)) => *present = Some((since, requests - 1)),
            last => past.extend(last.map(|(since, _)| since..Instant::now())),
        }
        if past.len() > WAITS_MAX
            && let Some(oldest) = past.pop_front()
        {
            past[0].start -= oldest.end - oldest.start;
        }
    }
}

impl Waits {
    pub(crate) fn begin(self: &Arc<Self>, producer_id: i64) -> Waiting {
        self.0.lock().entry(producer_id).or_default().present.get_or_insert((Instant::now(), 0)).1 += 1;
        Waiting { waits: Arc::clone(self), producer_id }
    }

    /// Awaits what a request needs before it can be read or admitted, and what only the store can bring about.
    pub(crate) async fn of_anyone<T>(self: &Arc<Self>, needed: impl Future<Output = T>) -> T {
        let mut needed = pin!(needed);
        if let Ok(output) = timeout(UNCOUNTED_WAIT, &mut needed).await {
            return output;
        }
        let _waiting = self.begin(ANY_PRODUCER);
        needed.await
    }

    /// This process's waits. Those that still last end now.
    pub(crate) fn list(&self) -> StoreWaits {
        let all = self.0.lock();
        let now = Instant::now();
        let ago_ms = |at: Instant| (now - at).as_millis() as u64;
        let waits = all.iter().flat_map(|(&producer_id, ProducerWaits { past, present })| {
            past.iter().cloned().chain(present.map(|(since, _)| since..now)).map(move |wait| StoreWait {
                producer_id,
                began_ago_ms: ago_ms(wait.start),
                ended_ago_ms: ago_ms(wait.end),
            })
        });
        StoreWaits { waits: waits.collect(), ..StoreWaits::default() }
    }

    /// Every member's waits until `now_ms`. `own` is this process's nonce.
    pub(crate) async fn gather(&self, state: &State, now_ms: i64, own: u64, link: &dyn PeerLink) -> StoreWaits {
        let mut gathered = StoreWaits { until_ms: now_ms, ..self.list() };
        gathered.incomplete = state.missing_members(now_ms).any(|gone| now_ms - gone.time_ms < REJOIN_MS);
        let others = state.members().filter_map(|it| it.member.process.as_ref()).filter(|it| it.nonce != own);
        let calls = others.map(|other| link.ask(other, peer_request::Kind::ListWaits(ListWaits {}), CALL_TIMEOUT));
        for reply in join_all(calls.collect::<Vec<_>>()).await {
            match reply {
                Some(peer_reply::Kind::Waits(theirs)) => gathered.waits.extend(theirs.waits),
                // An earlier release keeps none.
                Some(_) => {}
                None => gathered.incomplete = true,
            }
        }
        gathered
    }

    /// Forgets the waits that the journal has recorded, and those of transactions that have ended.
    pub(crate) async fn keep_forgetting(&self, replica: &Replica, clock: &Clock) {
        loop {
            sleep(FORGET_INTERVAL).await;
            let now_ms = clock.now().cluster_ms;
            let mut all = self.0.lock();
            // Read under the lock, so that it holds the transaction that any past wait has opened.
            let state = replica.state();
            all.retain(|&producer_id, ProducerWaits { past, present }| {
                let all = state.open_transactions().take_while(|_| producer_id == ANY_PRODUCER);
                let concerned = all.chain(state.open_transaction_of(producer_id));
                let since_ms = concerned.map(|open| open.waits_unrecorded_since_ms()).min();
                let kept_for =
                    since_ms.map(|since_ms| Duration::from_millis(now_ms.abs_diff(since_ms)) + FORGET_MARGIN);
                past.retain(|wait| kept_for.is_some_and(|kept_for| wait.end.elapsed() < kept_for));
                present.is_some() || !past.is_empty()
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    fn listed(waits: &Waits) -> Vec<(i64, u64, u64)> {
        waits.list().waits.iter().map(|it| (it.producer_id, it.began_ago_ms, it.ended_ago_ms)).collect()
    }

    async fn pass(ms: u64) {
        advance(Duration::from_millis(ms)).await;
    }

    #[tokio::test(start_paused = true)]
    async fn requests_that_overlap_are_one_wait_which_is_listed_while_it_lasts() {
        let waits = Arc::new(Waits::default());
        let first = waits.begin(1);
        pass(10).await;
        let second = waits.begin(1);
        let _other = waits.begin(2);
        pass(10).await;
        drop(first);
        pass(10).await;
        assert_eq!(listed(&waits), [(1, 30, 0), (2, 20, 0)]);
        drop(second);
        pass(5).await;
        assert_eq!(listed(&waits), [(1, 35, 5), (2, 25, 0)]);
    }

    #[tokio::test(start_paused = true)]
    async fn any_number_of_waits_takes_bounded_room_and_keeps_its_sum() {
        let waits = Arc::new(Waits::default());
        for _ in 0..1000 {
            let waiting = waits.begin(1);
            pass(3).await;
            drop(waiting);
            pass(7).await;
        }
        let listed = listed(&waits);
        assert_eq!(listed.len(), WAITS_MAX);
        assert_eq!(listed.iter().map(|(_, began, ended)| began - ended).sum::<u64>(), 3000);
        assert!(listed.is_sorted_by(|older, newer| older.2 >= newer.1));
    }
}
