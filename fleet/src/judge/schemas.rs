//! The checks on what producers say of themselves. They hold for any application under the base.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Fault, Findings, some_of};
use crate::keys::{ProducerId, clip};
use crate::model::Model;
use crate::model::table::{Lack, Producer};
use crate::served::Schemas;

pub(super) const DRIFT: Fault = Fault {
    id: "schema-drift",
    remedy: "Bring them to one build, or give the changed type a new name. sakia fleet diff shows how they differ.",
};
pub(super) const TOTALITY: Fault = Fault {
    id: "describe-totality",
    remedy: "Nothing can decode its payloads of that type. Add the schema to the producer's describe.",
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// For the gate, which another application's upgrade must not fail.
    Brokers,
    Everyone,
}

fn present(model: &Model, scope: Scope) -> impl Iterator<Item = (&ProducerId, &Producer)> {
    model.table.present(model.base()).filter(move |(id, _)| scope == Scope::Everyone || id.node_id().is_some())
}

/// The producers that serve each different set of schemas.
pub(super) fn by_schemas(model: &Model, scope: Scope) -> Vec<(&Schemas, Vec<(&ProducerId, &Producer)>)> {
    let mut sets = BTreeMap::new();
    for (id, producer) in present(model, scope) {
        if let Ok(schemas) = producer.schemas.current() {
            sets.entry(Arc::as_ptr(schemas)).or_insert_with(|| (&**schemas, Vec::new())).1.push((id, producer));
        }
    }
    let mut sets: Vec<_> = sets.into_values().collect();
    sets.sort_by_key(|(_, producers)| producers.first().map(|(id, _)| *id));
    sets
}

/// Who has not answered. Every broker should. Another application need not, and is then only noted.
fn unanswered(model: &Model, scope: Scope, lack: impl Fn(&Producer) -> Option<Lack>) -> Findings {
    let present = || present(model, scope);
    if let Some(reason) = model.why_unobservable() {
        return Findings::gap(reason);
    }
    if present().next().is_none() {
        return Findings::gap(format!("no producer is heard under the base {:?}", model.base()));
    }
    let serves_none = |producer: &Producer| match producer.schemas.current() {
        Err(Lack::Unheard) => true,
        Err(Lack::Silent | Lack::Refused) => producer.registry.current().is_ok(),
        Ok(_) | Err(Lack::Unusable(_)) => false,
    };
    if present().all(|(_, producer)| serves_none(producer)) {
        return Findings::not_asked("no producer's schemas are served here, or were recorded");
    }
    let lacking = present().filter_map(|(id, producer)| {
        Some(match (id.node_id().filter(|_| producer.is_alive.is_some()), lack(producer)?) {
            (Some(node_id), lack) => Findings::gap(format!("what broker {node_id} serves is unknown, as {lack}")),
            (None, lack @ Lack::Unusable(_)) => Findings::gap(format!("what {id} serves is unknown, as {lack}")),
            (None, lack) => Findings::fine(format!("{id} is left out, as {lack}")),
        })
    });
    let heard: BTreeSet<_> = present().filter_map(|(id, _)| id.node_id()).collect();
    let brokers = model.fleet().map(|fleet| fleet.brokers).unwrap_or_default();
    let absent = brokers.iter().filter(|broker| !heard.contains(&broker.node_id));
    let absent = absent.map(|broker| Findings::gap(format!("{} is not heard", broker.name())));
    let missed = if scope == Scope::Everyone { model.missed() } else { 0 };
    let missed = (missed > 0).then(|| Findings::gap(format!("{missed} samples were dropped")));
    lacking.chain(absent).chain(missed).collect()
}

pub(super) fn drift(model: &Model, scope: Scope) -> Findings {
    let brokers = model.fleet().map(|fleet| fleet.brokers).unwrap_or_default();
    let releases: BTreeMap<_, _> = brokers.iter().filter_map(|it| Some((it.node_id, &*it.health?.version))).collect();
    let sets = by_schemas(model, scope);
    let mut types = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for (schemas, producers) in &sets {
        for (name, shape) in &schemas.types {
            types.entry((&schemas.app, name)).or_default().entry(&shape.digest).or_default().push(producers);
        }
    }
    let mut found = unanswered(model, scope, |producer| producer.schemas.current().err());
    let mut expected = Vec::new();
    for ((app, name), shapes) in types.into_iter().filter(|(_, shapes)| shapes.len() > 1) {
        let holders = shapes.values().map(|sets| sets.iter().flat_map(|it| it.iter().map(|(id, _)| *id)).collect());
        let holders: Vec<Vec<&ProducerId>> = holders.collect();
        let release = |id: &&ProducerId| id.node_id().and_then(|node_id| releases.get(&node_id));
        let of_shapes = holders.iter().flat_map(|ids| ids.iter().map(release).collect::<BTreeSet<_>>());
        let of_shapes: Vec<_> = of_shapes.collect();
        let are_brokers = holders.iter().flatten().all(|id| id.node_id().is_some());
        // A release has one shape, so one that is met twice has drifted.
        let known = of_shapes.iter().flatten();
        if are_brokers && known.clone().collect::<BTreeSet<_>>().len() == known.count() {
            match of_shapes.contains(&None) && releases.values().collect::<BTreeSet<_>>().len() < 2 {
                true => found.gaps.push(format!("type {name:?} differs on a broker whose release is not heard")),
                false => expected.push(format!("{name:?}")),
            }
            continue;
        }
        let sides: Vec<_> = holders.iter().map(|ids| some_of(ids.iter())).collect();
        let count = sides.len();
        found.faults.push(format!("type {name:?} of {app:?} has {count} schemas: on {}", clip(&sides.join("; on "))));
    }
    if !expected.is_empty() {
        found.not_asked = Some(format!("drift is expected under version-skew, and is in {}", some_of(expected.iter())));
    }
    found
}

pub(super) fn totality(model: &Model, scope: Scope) -> Findings {
    let mut found =
        unanswered(model, scope, |producer| producer.registry.current().and(producer.schemas.current()).err());
    for (schemas, producers) in by_schemas(model, scope) {
        let mut registries = BTreeMap::new();
        for (id, registry) in producers.iter().filter_map(|(id, it)| Some((id, it.registry.current().ok()?))) {
            registries.entry(Arc::as_ptr(registry)).or_insert_with(|| (registry, Vec::new())).1.push(id);
        }
        for (registry, ids) in registries.into_values() {
            let lacking = registry.types().into_iter().filter(|name| !schemas.types.contains_key(*name));
            let lacking = some_of(lacking.map(|name| format!("{name:?}")));
            if !lacking.is_empty() {
                found
                    .faults
                    .push(format!("{}: the registry names {lacking}, and describe does not", some_of(ids.iter())));
            }
        }
    }
    found.faults.sort();
    found
}
