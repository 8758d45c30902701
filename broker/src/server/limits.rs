//! No limit bites in silence (R16): each has its gauges, and a finding and a log line from four fifths on.

use std::sync::Arc;
use std::time::Duration;

use sakia_groups::{GROUP_BYTES_MAX, MEMBERS_MAX};
use sakia_state::State;
use sakia_state::limits::{Holder, Usage};
use sakia_wal::Finding;
use tokio::time::{Instant, sleep};

use super::admission::Admission;
use crate::call::Services;

const WATCH_INTERVAL: Duration = Duration::from_secs(2);
const LOG_INTERVAL: Duration = Duration::from_secs(60);

pub(super) async fn watch(services: Arc<Services>, admission: Admission) {
    let node = &services.node;
    let mut logged: Vec<(&str, Instant)> = Vec::new();
    loop {
        let state = node.state();
        let mut all = state.usage(node.host().caps(), node.now().cluster_ms);
        all.extend(largest_groups(&state));
        all.extend(admission.usage());
        all.extend(services.metered());
        all.push(services.memory.share_sessions());
        for usage in &all {
            metrics::gauge!("sakia_limit", "limit" => usage.name).set(usage.limit as f64);
            metrics::gauge!("sakia_limit_used", "limit" => usage.name).set(usage.used as f64);
        }
        metrics::gauge!("sakia_approvers").set(state.policy().approvers.len() as f64);
        let open = state.proposals().filter(|record| record.is_open(state.policy(), node.now().cluster_ms));
        metrics::gauge!("sakia_open_proposals").set(open.count() as f64);
        all.retain(Usage::is_near);
        for (finding, is_reached) in [(Finding::LimitNear, false), (Finding::LimitReached, true)] {
            let found: Vec<_> = all.iter().filter(|it| it.is_reached() == is_reached).map(evidence).collect();
            if !found.is_empty() {
                node.findings().raise(finding, found.join("; "));
            }
        }
        logged.retain(|(_, at)| at.elapsed() < LOG_INTERVAL);
        for Usage { name, used, limit, largest, .. } in all {
            if logged.iter().all(|(other, _)| *other != name) {
                logged.push((name, Instant::now()));
                let holder =
                    largest.and_then(|(_, holder)| admission.name_of(holder).or_else(|| example_of(&state, holder)));
                let held = largest.map(|(held, _)| held);
                tracing::warn!(limit = name, used, max = limit, holder, held, "a limit is near");
            }
        }
        drop(state);
        sleep(WATCH_INTERVAL).await;
    }
}

fn evidence(usage: &Usage) -> String {
    let largest = usage.largest.map(|(held, _)| format!(", and one user or client id holds {held}"));
    format!("{}: {} of {}{}", usage.name, usage.used, usage.limit, largest.unwrap_or_default())
}

fn largest_groups(state: &State) -> [Usage; 3] {
    let sharing = state.groups().filter(|(_, group)| group.is_share()).map(|(_, group)| group.roster.len()).max();
    let (members, bytes) = state.groups().fold((0, 0), |(members, bytes), (_, group)| {
        (group.roster.len().max(members), group.roster.bytes().max(bytes))
    });
    [
        Usage::new("members-of-a-group", members, MEMBERS_MAX),
        Usage::new("bytes-of-a-group", bytes, GROUP_BYTES_MAX),
        Usage::new("members-of-a-share-group", sharing.unwrap_or(0), state.share_settings("").members_max),
    ]
}

/// Something of a holder that has not connected to this broker, or that only names tell.
fn example_of(state: &State, holder: Holder) -> Option<String> {
    let group =
        state.groups().find(|(id, group)| group.holder(id) == holder).map(|(id, _)| format!("that of group {id}"));
    group.or_else(|| state.topics().find(|it| it.holder() == holder).map(|it| format!("that of topic {}", it.name)))
}
