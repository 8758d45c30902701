//! How the last values of two producers, or of two recordings, differ.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{explored, producer_called};
use crate::judge::{Fault, Findings};
use crate::keys::{Class, Parts, ProducerId};
use crate::model::Model;
use crate::model::changes::value_of;
use crate::model::table::Row;
use crate::observation::Via;
use crate::report::explored::{Changes, Explored};
use crate::served::{DESCRIBE, INTROSPECT, Registry};

const DIFFERENT: Fault = Fault {
    id: "values-differ",
    remedy: "Some fields always do. Give a selector, and --field, to compare only what should be equal.",
};

/// The rows of one side, under the names by which they are paired.
type Side<'model> = BTreeMap<String, (Parts<'model>, &'model Row)>;

/// An event has a key of its own, and a reply to another procedure holds a history or a challenge.
fn side<'model>(model: &'model Model, name: impl Fn(&ProducerId) -> Option<String>) -> Side<'model> {
    let is_compared = |(parts, row): &(Parts, &Row)| match parts.class {
        _ if parts.base != model.base() || row.via == Via::Token || row.is_deleted => false,
        Class::Rpc => [INTROSPECT, DESCRIBE].contains(&parts.subject),
        class => class != Class::Events,
    };
    let named = |(parts, row): (Parts<'model>, _)| {
        Some((format!("{}{}/{}", name(&parts.id())?, parts.class.chunk(), parts.subject), (parts, row)))
    };
    model.table.conventional().filter(is_compared).filter_map(named).collect()
}

/// A registry and a set of schemas are compared by name, whatever their order and their hashes.
fn value(model: &Model, (parts, row): &(Parts, &Row)) -> Option<Value> {
    let producer = model.table.producer(parts).filter(|_| parts.class == Class::Rpc);
    let served = match parts.subject {
        INTROSPECT => producer.and_then(|it| it.registry.given.as_deref()).map(by_name),
        _ => producer
            .and_then(|it| it.schemas.given.as_ref())
            .map(|schemas| schemas.types.iter().map(|(name, shape)| (name.clone(), shape.value())).collect()),
    };
    served.or_else(|| row.value.as_deref().map(value_of))
}

fn by_name(Registry { registry, producer, subject, procedure, deprecated }: &Registry) -> Value {
    json!({
        "registry": registry,
        "producer": producer,
        "subject": BTreeMap::from_iter(subject.iter().map(|it| (format!("{}/{}", it.class, it.path), it))),
        "procedure": BTreeMap::from_iter(procedure.iter().map(|it| (&it.path, it))),
        "deprecated": BTreeMap::from_iter(deprecated.iter().map(|it| (format!("{}/{}", it.class, it.path), it))),
    })
}

fn compared([(model, before), (other, after)]: [(&Model, Side); 2], field: &str) -> Explored<Changes> {
    let mut changes = Changes::default();
    let mut has_field = field.is_empty();
    let mut names = Vec::from_iter(before.keys().chain(after.keys()).collect::<BTreeSet<_>>());
    // What producers say of themselves tells most, and telemetry least, if not all differences can be listed.
    names.sort_by_key(|name| (!name.contains("@rpc/"), name.contains("telemetry/")));
    for name in names {
        let sides = [(model, &before), (other, &after)].map(|(model, side)| value(model, side.get(name)?));
        changes.compare(name, field, sides[0].as_ref(), sides[1].as_ref());
        if !has_field {
            let mut all = Changes::default();
            sides.iter().for_each(|side| all.compare(name, field, None, side.as_ref()));
            has_field = !all.changes.is_empty();
        }
    }
    let count = changes.changes.len() as u64 + changes.more_changes;
    let findings = match count {
        _ if before.is_empty() || after.is_empty() => Findings::gap("nothing to compare was heard of one side"),
        _ if !has_field => Findings::gap(format!("no value has the path {field:?}")),
        0 => Findings { gaps: other.blind_spots(), ..Findings::fine(format!("keys compared: {}", before.len())) },
        _ => Findings::fault(format!("paths that differ: {count}")),
    };
    let report = explored(model, [(DIFFERENT, findings)], changes);
    Explored {
        dropped: if std::ptr::eq(model, other) {
            report.dropped
        } else {
            report.dropped.saturating_add(other.missed())
        },
        ..report
    }
}

/// Only the paths at or inside `field` count.
pub fn diff_producers(model: &Model, [one, other]: [&str; 2], field: &str) -> Result<Explored<Changes>, String> {
    let of = |name| {
        let wanted = producer_called(model, name)?;
        Ok::<_, String>((model, side(model, |id| (id == wanted).then(String::new))))
    };
    Ok(compared([of(one)?, of(other)?], field))
}

/// A producer's host may have changed between the two, so it is known by its name alone unless several have that.
pub fn diff_recordings(models: [&Model; 2], field: &str) -> Explored<Changes> {
    let mut shared = BTreeSet::new();
    for model in models {
        let mut names = BTreeSet::new();
        let ids = model.table.producers.keys().filter(|id| id.base == model.base());
        shared.extend(ids.map(|id| &id.name).filter(|name| !names.insert(*name)));
    }
    let name =
        |id: &ProducerId| Some(if shared.contains(&id.name) { format!("{id}/") } else { format!("{}/", id.name) });
    compared(models.map(|model| (model, side(model, name))), field)
}
