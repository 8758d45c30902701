//! Where a fleet is: under which bases, and at which endpoints.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::explored;
use crate::judge::{Fault, Findings, some_of};
use crate::keys::{Class, clip};
use crate::model::Model;
use crate::registry::HEALTH;
use crate::report::explored::{Base, Bases, Explored, Hello, Scouted};

const SHARED: Fault = Fault { id: "base-shared", remedy: "Give each cluster its own --zenoh-base." };
const UNDIALLABLE: Fault = Fault {
    id: "no-endpoint",
    remedy: "It listens on loopback or nowhere. Connect from its host, or to another node.",
};

pub fn bases(model: &Model) -> Explored<Bases> {
    #[derive(Deserialize)]
    struct Belonging {
        cluster: String,
    }
    let mut bases = BTreeMap::<&str, Base>::new();
    for (id, producer) in model.table.producers.iter().filter(|(_, producer)| producer.is_alive != Some(false)) {
        let base = bases.entry(&id.base).or_insert_with(|| Base { base: id.base.clone(), ..Base::default() });
        base.producers += 1;
        base.synthetic |= producer.is_synthetic;
        base.apps.extend(producer.registry.given.iter().map(|registry| registry.registry.app.clone()));
        if id.node_id().is_some() {
            base.brokers += 1;
            let health = model.table.rows.get(&id.key(Class::State, HEALTH.path)).and_then(|row| row.value.as_deref());
            base.clusters
                .extend(health.and_then(|it| serde_json::from_slice(it).ok()).map(|it: Belonging| clip(&it.cluster)));
        }
    }
    let shared = bases.values().filter(|base| base.clusters.len() > 1);
    let shared =
        shared.map(|it| Findings::fault(format!("{:?} has the clusters {}", it.base, some_of(it.clusters.iter()))));
    let findings = shared.chain(bases.is_empty().then(|| Findings::gap("no producer is heard under any base")));
    explored(model, [(SHARED, findings.collect())], Bases { bases: bases.into_values().collect() })
}

/// The error says why nobody was asked. `dropped` counts the answers that there was no room for.
pub fn scouted(answers: Result<Vec<Hello>, &str>, dropped: u64) -> Explored<Scouted> {
    let findings = match &answers {
        Err(reason) => Findings::gap(*reason),
        Ok(nodes) if nodes.is_empty() => Findings::gap(
            "nothing answered. That shows no empty network: a broker answers only if its --zenoh-config turns on \
             scouting/multicast, and few clouds carry multicast",
        ),
        Ok(_) if dropped > 0 => Findings::gap(format!("{dropped} answers were dropped")),
        Ok(nodes) if nodes.iter().all(|it| it.endpoints.is_empty()) => {
            Findings::fault("no node that answered gives one")
        }
        Ok(_) => Findings::default(),
    };
    let diagnosis = vec![findings.check(UNDIALLABLE)].into();
    Explored { diagnosis, dropped, found: Scouted { nodes: answers.unwrap_or_default() } }
}
