//! The loops that run for as long as a broker does.

use std::sync::Arc;
use std::time::Duration;

use sakia_state::State;
use sakia_state::limits::Usage;
use sakia_state::proto::{ExpireProducers, ExpireTransactions, SweepTokens, command, token_command};
use sakia_tiering::Tiers;
use sakia_wal::Node;
use tokio::time::{Instant, sleep};

use super::admission::Admission;
use super::{limits, queues};
use crate::call::Services;

const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);
/// Idle producers and transactional ids are looked for this often, or ten times within their expiry if that is short.
const SWEEP_INTERVAL_MAX: Duration = Duration::from_secs(60);
const RECHECK_INTERVAL_MIN: Duration = Duration::from_secs(1);
const RECHECK_INTERVAL_MAX: Duration = Duration::from_secs(30);

pub(super) fn start(services: &Arc<Services>, admission: &Admission) {
    let node = &services.node;
    let authenticator = Arc::clone(&services.authenticator);
    node.spawn_until_stopped(Arc::clone(&services.groups).survey());
    node.spawn_until_stopped(async move { authenticator.keep_keys_fresh().await });
    node.spawn_until_stopped(limits::watch(Arc::clone(services), admission.clone()));
    node.spawn_until_stopped(queues::tend(Arc::clone(services)));
    let followed = Arc::clone(services);
    node.spawn_until_stopped(async move { followed.polls.follow(&followed.node).await });
    let swept = Arc::clone(services);
    node.spawn_until_stopped(async move { swept.validator.sweep().await });
    services.importer.start();
    services.rewinder.start();
    node.spawn_until_stopped(Arc::clone(node).keep_noting_refusal_counts());
    node.spawn_until_stopped(expire(Arc::clone(node)));
    node.spawn_until_stopped(sweep_tokens(Arc::clone(node)));
    node.spawn_until_stopped(recheck_damage(Arc::clone(&services.tiers)));
}

/// The sequencer aborts transactions that have timed out, and forgets idle producers. Mostly there are none.
async fn expire(node: Arc<Node>) {
    let mut swept_at = None;
    loop {
        sleep(EXPIRY_INTERVAL).await;
        if !node.is_sequencer() {
            continue;
        }
        let interval = sweep_interval(&node.state());
        // Whoever holds the most gets nothing until what went into the reserve has been evicted.
        let is_over = |usage: &Usage| usage.used > usage.limit && usage.has_leftovers;
        let sweep = swept_at.is_none_or(|at: Instant| at.elapsed() >= interval)
            || node.state().usage(node.host().caps(), node.now().cluster_ms).iter().any(is_over);
        if sweep {
            swept_at = Some(Instant::now());
        } else if node.state().open_transactions().next().is_none() {
            continue;
        }
        let waits = Some(node.gather_waits().await);
        let transactions = command::Kind::ExpireTransactions(ExpireTransactions { ids: sweep, waits });
        let producers = sweep.then_some(command::Kind::ExpireProducers(ExpireProducers {}));
        for command in [transactions].into_iter().chain(producers) {
            if node.is_sequencer() && matches!(node.rehearse(&node.state(), &command), Ok((_, true))) {
                let _ = node.submit_unhurried(command).await;
            }
        }
    }
}

/// The sequencer notes that delegation tokens have expired, and later forgets them.
async fn sweep_tokens(node: Arc<Node>) {
    loop {
        sleep(EXPIRY_INTERVAL).await;
        if !node.is_sequencer() || node.state().tokens().next().is_none() {
            continue;
        }
        let sweep = token_command::Kind::Sweep(SweepTokens {}).into();
        if matches!(node.rehearse(&node.state(), &sweep), Ok((_, true))) {
            let _ = node.submit_unhurried(sweep).await;
        }
    }
}

fn sweep_interval(state: &State) -> Duration {
    let settings = state.settings();
    let expiry_ms = settings.producer_expiry_ms.min(settings.transactional_id_expiry_ms);
    SWEEP_INTERVAL_MAX.min(Duration::from_millis(expiry_ms.unsigned_abs() / 10))
}

/// Reads the damaged objects again, so that a repair is noticed with no client asking for them.
async fn recheck_damage(tiers: Arc<Tiers>) {
    let mut pause = RECHECK_INTERVAL_MIN;
    loop {
        sleep(pause).await;
        tiers.recheck_damage().await;
        pause = if tiers.damaged().is_empty() { RECHECK_INTERVAL_MIN } else { RECHECK_INTERVAL_MAX.min(pause * 3 / 2) };
    }
}
