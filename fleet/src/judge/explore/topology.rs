//! Who hears whom: each broker says where it publishes, and a router with an admin space says whom it is linked to.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::explored;
use crate::judge::brokers::{self, each};
use crate::judge::{Fault, Findings, some_of};
use crate::keys::clip;
use crate::model::{Fleet, Model};
use crate::report::documents::Standing;
use crate::report::explored::{Explored, MeshBroker, MeshRouter, Topology};

/// Of one router's endpoints, and of its neighbours.
const LISTED_MAX: usize = 256;

const LINK_DOWN: Fault = Fault {
    id: "link-down",
    remedy: "Observers there miss this broker. Check the way to that endpoint, its --zenoh-advertise and its TLS.",
};

/// A part of what Zenoh serves at `@/<id>/router`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RouterReply {
    locators: Vec<String>,
    sessions: Vec<RouterSession>,
}

#[derive(Deserialize)]
struct RouterSession {
    peer: String,
    whatami: String,
}

pub fn topology(model: &Model) -> Explored<Topology> {
    let fleet = model.fleet();
    let mut routers = BTreeMap::new();
    let brokers = fleet.iter().flat_map(|fleet| &fleet.brokers).map(|broker| {
        let mut links = broker.health.and_then(|health| health.links.clone());
        if let Some(link) = links.as_mut().and_then(|links| links.router.as_mut()) {
            link.endpoint = clip(&link.endpoint);
            link.id = link.id.as_deref().map(clip);
            router(&mut routers, link.name()).endpoints.insert(link.endpoint.clone());
        }
        MeshBroker {
            node_id: broker.node_id,
            zone: broker.zone().map(clip),
            address: broker.address().map(clip),
            condition: broker.condition,
            role: broker.health.map(|health| health.role),
            links,
        }
    });
    let brokers = brokers.collect();
    for (key, row) in &model.table.rows {
        let Some(id) = key.strip_prefix("@/").and_then(|rest| rest.strip_suffix("/router")) else { continue };
        let reply: RouterReply =
            row.value.as_deref().and_then(|it| serde_json::from_slice(it).ok()).unwrap_or_default();
        let neighbours = reply.sessions.iter().filter(|it| it.whatami == "router").take(LISTED_MAX);
        let neighbours: BTreeSet<_> = neighbours.map(|it| clip(&it.peer)).collect();
        neighbours.iter().for_each(|neighbour| _ = router(&mut routers, neighbour));
        let answering = router(&mut routers, &clip(id));
        answering.answered = true;
        answering.routers = neighbours;
        answering.endpoints.extend(reply.locators.iter().take(LISTED_MAX).map(|it| clip(it)));
    }
    let checks = [
        (brokers::MISSING, Findings::of_fleet(&fleet, brokers::any_missing)),
        (LINK_DOWN, Findings::of_fleet(&fleet, links_down)),
    ];
    explored(model, checks, Topology { brokers, routers: routers.into_values().collect() })
}

fn router<'all>(routers: &'all mut BTreeMap<String, MeshRouter>, id: &str) -> &'all mut MeshRouter {
    routers.entry(id.to_owned()).or_insert_with(|| MeshRouter { id: id.into(), ..MeshRouter::default() })
}

/// A link to a broker that is itself not heard, or is coming or going, is not the fault.
fn links_down(fleet: &Fleet) -> Findings {
    let is_settled = |broker: &&crate::model::Broker| broker.member.is_some_and(|it| it.standing == Standing::Member);
    let heard = fleet.brokers.iter().filter(is_settled).filter(|broker| broker.health.is_some());
    let heard: BTreeSet<_> = heard.map(|broker| broker.node_id).collect();
    each(&fleet.brokers, |broker, health| {
        let Some(links) = &health.links else { return Findings::gap("its release does not say where it publishes") };
        let unreached = some_of(links.unheard_by.iter().filter(|id| heard.contains(id)));
        let listeners = (!unreached.is_empty()).then(|| format!("cannot reach the listener of broker {unreached}"));
        let router = links.router.iter().filter(|it| it.id.is_none());
        let down = router.map(|it| format!("cannot reach the router {}", clip(&it.endpoint))).chain(listeners);
        down.map(if is_settled(&broker) { Findings::fault } else { Findings::gap }).collect()
    })
}
