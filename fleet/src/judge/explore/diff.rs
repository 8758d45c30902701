//! How the last values of two producers, or of two recordings, differ.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{explored, producer_called};
use crate::judge::{Fault, Findings};
use crate::keys::{Class, Parts, ProducerId, clip};
use crate::model::Model;
use crate::model::changes::{is_whole, value_of};
use crate::model::table::Row;
use crate::observation::Via;
use crate::report::explored::{Changes, Explored};
use crate::served::{INTROSPECT, Registry, SELF_DESCRIBING};

const DIFFERENT: Fault = Fault {
    id: "values-differ",
    remedy: "Some fields always do. Give a selector, and --field, to compare only what should be equal.",
};

struct Side<'model> {
    model: &'model Model,
    /// Under the names by which they are paired.
    rows: BTreeMap<String, (Parts<'model>, &'model Row)>,
    /// What the names of each producer's rows begin with, and whether it has stopped answering.
    producers: BTreeMap<String, bool>,
}

/// An event has a key of its own, and a reply to another procedure holds a history or a challenge.
fn side<'model>(model: &'model Model, name: impl Fn(&ProducerId) -> Option<String>) -> Side<'model> {
    let is_compared = |(parts, row): &(Parts, &Row)| match parts.class {
        _ if parts.base != model.base() || row.via == Via::Token || row.is_deleted => false,
        Class::Rpc => SELF_DESCRIBING.contains(&parts.subject),
        class => class != Class::Events,
    };
    let named = |(parts, row): (Parts<'model>, _)| {
        Some((format!("{}{}/{}", name(&parts.id())?, parts.class.chunk(), parts.subject), (parts, row)))
    };
    let rows = model.table.conventional().filter(is_compared).filter_map(named).collect();
    let producers = model.table.present(model.base()).filter_map(|(id, it)| Some((name(id)?, it.is_unresponsive)));
    Side { model, rows, producers: producers.collect() }
}

impl Side<'_> {
    /// Why it is not known what this side has under a name. `parts` are those of the name on either side.
    fn doubt(&self, name: &str, parts: &Parts) -> Option<&'static str> {
        let producer = &name[..name.len() - parts.subject.len() - parts.class.chunk().len() - 1];
        match (self.rows.get(name), self.producers.get(producer)) {
            (Some((_, row)), _) => row.value.as_deref().filter(|it| !is_whole(it)).map(|_| "it is over 512 KiB"),
            (None, Some(is_unresponsive)) if *is_unresponsive || parts.class == Class::Rpc => {
                Some("one side did not answer, or was not asked")
            }
            (None, _) => None,
        }
    }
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

fn compared(sides: [Side; 2], field: &str) -> Explored<Changes> {
    let [before, after] = &sides;
    let mut changes = Changes::default();
    let mut findings = Findings::default();
    let mut has_field = field.is_empty();
    let names = BTreeMap::from_iter(sides.iter().flat_map(|side| &side.rows).map(|(name, (parts, _))| (name, parts)));
    let mut names = Vec::from_iter(names);
    if sides.iter().any(|side| side.rows.is_empty()) {
        findings.gaps.push("nothing to compare was heard of one side".into());
        names.clear();
    }
    // What producers say of themselves tells most, and telemetry least, if not all differences can be listed.
    names.sort_by_key(|(_, parts)| (parts.class != Class::Rpc, parts.class == Class::Telemetry));
    for (name, parts) in &names {
        if let Some(doubt) = sides.iter().find_map(|side| side.doubt(name, parts)) {
            findings.gaps.push(format!("{} is not compared, as {doubt}", clip(name)));
            continue;
        }
        let values = sides.each_ref().map(|side| value(side.model, side.rows.get(*name)?));
        changes.compare(name, field, values[0].as_ref(), values[1].as_ref());
        if !has_field {
            let mut all = Changes::default();
            values.iter().for_each(|value| all.compare(name, field, None, value.as_ref()));
            has_field = !all.changes.is_empty();
        }
    }
    let count = changes.changes.len() as u64 + changes.more_changes;
    findings.faults.extend((count > 0).then(|| format!("paths that differ: {count}")));
    findings.gaps.extend((!has_field).then(|| format!("no value has the path {field:?}")));
    findings.notes.push(format!("keys compared: {}", names.len()));
    let second = Some(after.model).filter(|model| !std::ptr::eq(*model, before.model));
    findings.gaps.extend(second.iter().flat_map(|model| model.blind_spots()));
    let report = explored(before.model, [(DIFFERENT, findings)], changes);
    Explored { dropped: report.dropped.saturating_add(second.map_or(0, Model::missed)), ..report }
}

/// Only the paths at or inside `field` count.
pub fn diff_producers(model: &Model, [one, other]: [&str; 2], field: &str) -> Result<Explored<Changes>, String> {
    let of = |name| {
        let wanted = producer_called(model, name)?;
        Ok::<_, String>(side(model, |id| (id == wanted).then(String::new)))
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
    compared(models.map(|model| side(model, name)), field)
}
