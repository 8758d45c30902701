//! The round over the groups that this broker coordinates. It reads the replica, and writes only what has expired.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use sakia_state::proto::{ExpireGroup, GroupCommand, group_command};
use tokio::time::{Instant, timeout};

use super::Groups;
use super::lag::Lags;

const SURVEY_INTERVAL: Duration = Duration::from_secs(2);
/// A round that is slow, because there are very many offsets, rests for this many times as long as it took.
const REST_FACTOR: u32 = 20;
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);
const EXPIRIES_AT_ONCE: usize = 1000;
const GROUPS_PER_YIELD: usize = 64;

impl Groups {
    pub(crate) async fn survey(self: Arc<Self>) {
        let mut expiry_due = Instant::now() + EXPIRY_INTERVAL;
        loop {
            let state = self.node.state();
            let started = Instant::now();
            let now = self.node.now();
            let steering = state.steering(None);
            let mut lags = Lags::default();
            let mut expired = Vec::new();
            for (count, (id, group)) in state.groups().enumerate() {
                if steering.coordinator(id).is_some_and(|owner| owner.member.nonce() == self.node.nonce()) {
                    if !group.roster.is_empty() {
                        self.adopt(id);
                    }
                    lags.add(&state, id, group, now);
                    if started >= expiry_due
                        && expired.len() < EXPIRIES_AT_ONCE
                        && state.has_expired(group, now.cluster_ms)
                    {
                        expired.push(GroupCommand::of(id, group_command::Kind::ExpireGroup(ExpireGroup {})));
                    }
                }
                if count % GROUPS_PER_YIELD == 0 {
                    tokio::task::yield_now().await;
                }
            }
            let series = lags.publish();
            *self.lags.lock() = series;
            if started >= expiry_due && expired.len() < EXPIRIES_AT_ONCE {
                expiry_due = started + EXPIRY_INTERVAL;
            }
            let rest = SURVEY_INTERVAL.max(started.elapsed() * REST_FACTOR);
            let epoch = state.leader_epoch();
            drop(steering);
            drop(state);
            join_all(expired.into_iter().map(|command| self.node.execute(command))).await;
            // The leader epoch rises whenever steering changes (R11).
            if timeout(rest, self.node.when(|state| (state.leader_epoch() != epoch).then_some(()))).await.is_ok() {
                self.wake_all();
            }
        }
    }
}
