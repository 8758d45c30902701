//! Finds a fleet's endpoints in its store, and then its base on the bus.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use sakia_broker::peer::sharing_store;
use sakia_fleet::Selector;
use sakia_fleet::bus::{Bus, Endpoint, Interest};
use sakia_fleet::judge::explore;
use sakia_fleet::model::Model;
use sakia_fleet::report::Verdict;
use sakia_store::Location;
use tokio_util::sync::CancellationToken;

use super::feed::{Feed, Window};
use crate::commands::stored;
use crate::host::ThisHost;
use crate::wal::Access;

/// A tool needs one broker, and hears the others through it.
const CANDIDATES_MAX: usize = 8;

/// The cluster's id, and the endpoints of some members that prove to use this very store. A copy of a store lists the
/// brokers of the original, whose health would pass for the copy's (R15).
pub(super) async fn brokers(store: &Location) -> anyhow::Result<(String, Vec<Endpoint>)> {
    let journal = stored::open(store, &Access::default()).await?;
    let view = stored::replay(&journal).await?;
    let members = view.state.members().map(|it| &*it.member);
    let listening: Vec<_> = members.filter(|it| !it.fleet_endpoint.is_empty()).take(CANDIDATES_MAX).collect();
    ensure!(!listening.is_empty(), "it lists no broker that runs and has a Zenoh port");
    let listed = listening.iter().map(|it| &*it.fleet_endpoint).collect::<Vec<_>>().join(",");
    let remedy = format!("to look at them anyway, give --zenoh-connect {listed}");
    let sharing = sharing_store(journal.bucket(), Arc::new(ThisHost), &listening).await;
    let sharing =
        sharing.with_context(|| format!("cannot test that its brokers use this store and no copy; {remedy}"))?;
    let endpoints: Vec<_> = sharing.iter().filter_map(|member| member.fleet_endpoint.parse().ok()).collect();
    ensure!(
        !endpoints.is_empty(),
        "the brokers that it lists do not answer at their peer addresses, or it is a copy of their store; {remedy}"
    );
    Ok((uuid::Uuid::from_u128(journal.bucket().cluster_id()).to_string(), endpoints))
}

/// The base under which a cluster is heard. One that is `given` need not be that, but must not be another real fleet's.
pub(super) fn base(bus: Bus, cluster: &str, given: Option<&str>, stop: &CancellationToken) -> anyhow::Result<String> {
    let model = Model::for_exploring(bus.base(), Selector::under(&["**"]));
    let mut feed = Feed::live(bus, model, Interest::in_bases(), stop);
    feed.listen(&Window::<0>::default())?;
    let report = explore::bases(&feed.model);
    let (own, others): (Vec<_>, Vec<_>) = report.found.bases.iter().partition(|it| it.clusters.contains(cluster));
    let own: Vec<_> = own.iter().map(|it| &it.base).collect();
    match (given, &own[..], &report.diagnosis.checks[0].verdict) {
        (Some(given), ..) if others.iter().any(|it| it.base == given && !it.clusters.is_empty() && !it.synthetic) => {
            bail!("the base {given:?} has another cluster than the store's, which is heard under {own:?}")
        }
        (Some(given), ..) => Ok(given.into()),
        (None, [only], _) => Ok((*only).clone()),
        (None, [], Verdict::Unobservable { reason }) => bail!("the store's cluster is not heard: {reason}"),
        (None, [], _) => bail!("the store's cluster is not heard at its brokers' endpoints"),
        (None, several, _) => bail!("the cluster is heard under the bases {several:?}; choose one with --zenoh-base"),
    }
}
