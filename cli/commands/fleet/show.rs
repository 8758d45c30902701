//! What the explorers found, as text. All of it may be a stranger's, and goes through `output`, which escapes it.

use std::collections::BTreeSet;

use bytesize::ByteSize;
use jiff::Timestamp;
use sakia_fleet::report::explored::*;
use sakia_fleet::report::{Check, Outcome, Verdict};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::render::{self, UNKNOWN};
use crate::output;

/// `text` prints what was found. The checks follow, unless they have nothing to say.
pub(super) fn report<T: Serialize>(
    report: &Explored<T>,
    as_json: bool,
    text: impl FnOnce(&T) -> anyhow::Result<()>,
) -> anyhow::Result<Outcome> {
    if as_json {
        render::json(report)?;
    } else {
        text(&report.found)?;
        let has_news = |check: &&Check| check.verdict != Verdict::No || !check.evidence.is_empty();
        render::checks(report.diagnosis.checks.iter().filter(has_news), false)?;
        more(report.dropped, "samples were dropped")?;
    }
    Ok(report.diagnosis.outcome)
}

fn more(count: u64, what: &str) -> anyhow::Result<()> {
    if count == 0 { Ok(()) } else { output::line(&format!("{count} {what}")) }
}

fn table<T, const N: usize>(header: [&str; N], rows: &[T], row: impl Fn(&T) -> [String; N]) -> anyhow::Result<()> {
    if rows.is_empty() { Ok(()) } else { output::table(header, rows.iter().map(row)) }
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn indented(text: &str) -> anyhow::Result<()> {
    text.lines().try_for_each(|line| output::line(format!("  {line}").trim_end()))
}

fn pretty(json: &RawValue) -> anyhow::Result<()> {
    indented(&format!("{:#}", serde_json::from_str::<Value>(json.get())?))
}

pub(super) fn tree(tree: &Tree) -> anyhow::Result<()> {
    table(["KEY", "KEYS", "SAMPLES", "PER S", "BYTES", "AGE", ""], &tree.nodes, |node| {
        let heard = |text: String| if node.samples > 0 { text } else { "-".into() };
        [
            format!("{}{}", "  ".repeat(node.depth - 1), node.chunk),
            node.keys.to_string(),
            heard(node.samples.to_string()),
            heard(format!("{:.1}", node.per_s)),
            heard(ByteSize(node.bytes).to_string()),
            heard(format!("{:.1} s", node.age_ms.unwrap_or_default() as f64 / 1000.0)),
            list(&node.marks),
        ]
    })?;
    more(tree.more_nodes, "more keys are not shown")
}

fn heading(sample: &Decoded) -> String {
    let verdict = match &sample.invalid {
        Verdict::Yes => format!(" (BREAKS ITS SCHEMA: {})", sample.flaw.as_deref().unwrap_or_default()),
        Verdict::Unobservable { reason } => format!(" (not checked: {reason})"),
        Verdict::No | Verdict::NotAsked { .. } => String::new(),
    };
    let synthetic = if sample.synthetic { " (synthetic)" } else { "" };
    format!("{}  {}{synthetic}{verdict}", sample.key, sample.type_name.as_deref().unwrap_or(UNKNOWN))
}

/// Says whether anyone is still reading.
pub(super) fn sample(sample: &Decoded, began: Option<Timestamp>) -> anyhow::Result<bool> {
    let lead = format!("{}  {:6}", render::time(began, sample.t_ms), sample.kind);
    let payload = match (&sample.value, &sample.text, &sample.changes) {
        (Some(value), ..) => value.get().to_owned(),
        (_, Some(text), _) => format!("{text:?}"),
        (.., Some(Changes { changes, more_changes })) => {
            list(changes.iter().map(change).chain((*more_changes > 0).then(|| format!("and {more_changes} more"))))
        }
        _ => return render::stream_line(&format!("{lead}  {}", sample.key)),
    };
    render::stream_line(&format!("{lead}  {}  {payload}", heading(sample)))
}

pub(super) fn values(values: &Values) -> anyhow::Result<()> {
    values.values.iter().try_for_each(|value| {
        output::line(&heading(value))?;
        value.value.as_deref().map_or_else(|| indented(value.text.as_deref().unwrap_or_default()), pretty)
    })
}

fn change(Change { path, kind, before, after, .. }: &Change) -> String {
    let path = if path.is_empty() { "the value" } else { path };
    let [before, after] = [before, after].map(|side| side.clone().unwrap_or_default());
    match kind {
        ChangeKind::Added => format!("+ {path}: {after}"),
        ChangeKind::Removed => format!("- {path}: {before}"),
        ChangeKind::Changed => format!("~ {path}: {before} -> {after}"),
    }
}

pub(super) fn changes(changes: &Changes) -> anyhow::Result<()> {
    for of_key in changes.changes.chunk_by(|one, other| one.key == other.key) {
        output::line(&of_key[0].key)?;
        of_key.iter().try_for_each(|it| output::line(&format!("  {}", change(it))))?;
    }
    more(changes.more_changes, "more differences are not shown")
}

pub(super) fn types(types: &Types) -> anyhow::Result<()> {
    table(["APP", "TYPE", "DIGEST", "PRODUCERS", "USED BY"], &types.types, |it| {
        [
            it.app.clone(),
            it.name.clone(),
            format!("{:.12}", it.digest),
            it.producer_count.to_string(),
            list(&it.used_by),
        ]
    })
}

pub(super) fn schemas(types: &Types) -> anyhow::Result<()> {
    types.types.iter().try_for_each(|it| {
        let ServedType { name, app, digest, producer_count, .. } = it;
        output::line(&format!("{name} of {app}, {digest:.12}; producers: {producer_count} ({})", list(&it.producers)))?;
        pretty(&it.schema)
    })
}

pub(super) fn fields(fields: &FieldTable) -> anyhow::Result<()> {
    table(["TYPE", "PATH", "PRESENT", "KINDS", "CHANGES", "RANGE", ""], &fields.fields, |it| {
        [
            it.type_name.clone(),
            if it.path.is_empty() { "(the value)".into() } else { it.path.clone() },
            format!("{}/{}", it.present, it.payloads),
            list(&it.kinds),
            it.changes.to_string(),
            match it.min.as_ref().zip(it.max.as_ref()) {
                Some((min, max)) if min != max => format!("{min} to {max}"),
                range => range.map_or("-".into(), |(only, _)| only.to_string()),
            },
            list(&it.marks).to_uppercase(),
        ]
    })?;
    more(fields.more_fields, "more paths are not shown")
}

pub(super) fn retirements(retirements: &Retirements) -> anyhow::Result<()> {
    let word = |verdict: &Verdict| match verdict {
        Verdict::Yes => "yes".into(),
        Verdict::No => "no".into(),
        Verdict::NotAsked { .. } => "-".into(),
        Verdict::Unobservable { .. } => String::from(UNKNOWN),
    };
    let header = ["PRODUCER", "SUBJECT", "STILL SENT", "STILL DECLARED", "REPLACED BY", "ACTIVE"];
    table(header, &retirements.subjects, |it| {
        [
            it.producer.clone(),
            it.subject.clone(),
            word(&it.still_sent),
            word(&it.still_declared),
            it.replaced_by.clone().unwrap_or_else(|| "-".into()),
            word(&it.replacement_active),
        ]
    })
}

pub(super) fn bases(bases: &Bases) -> anyhow::Result<()> {
    table(["BASE", "PRODUCERS", "BROKERS", "APPS", "CLUSTERS", ""], &bases.bases, |it| {
        [
            if it.base.is_empty() { "(none)".into() } else { it.base.clone() },
            it.producers.to_string(),
            it.brokers.to_string(),
            list(&it.apps),
            list(&it.clusters),
            list(it.synthetic.then_some("synthetic")),
        ]
    })
}

pub(super) fn hellos(scouted: &Scouted) -> anyhow::Result<()> {
    table(["ID", "ROLE", "ENDPOINTS"], &scouted.nodes, |it| [it.id.clone(), it.role.clone(), list(&it.endpoints)])
}

pub(super) fn topology(Topology { brokers, routers }: &Topology) -> anyhow::Result<()> {
    let mut brokers = Vec::from_iter(brokers);
    brokers.sort_by_key(|broker| &broker.zone);
    let ids = |ids: &[i32]| if ids.is_empty() { "-".into() } else { list(BTreeSet::from_iter(ids)) };
    table(["ZONE", "BROKER", "STATE", "ROLE", "ADDRESS", "HEARD BY", "CANNOT REACH", "ROUTER"], &brokers, |it| {
        let link = |part: &dyn Fn(&sakia_fleet::report::documents::Links) -> String| {
            it.links.as_ref().map_or(UNKNOWN.into(), part)
        };
        [
            it.zone.clone().unwrap_or_else(|| "-".into()),
            it.node_id.to_string(),
            render::condition(it.condition).into(),
            it.role.map_or(UNKNOWN, render::role).into(),
            it.address.clone().unwrap_or_else(|| UNKNOWN.into()),
            link(&|links| ids(&links.heard_by)),
            link(&|links| ids(&links.unheard_by)),
            link(&|links| match &links.router {
                Some(router) if router.id.is_none() => format!("{} (DOWN)", router.endpoint),
                router => router.as_ref().map_or("-".into(), |router| router.endpoint.clone()),
            }),
        ]
    })?;
    table(["ROUTER", "ANSWERED", "ENDPOINTS", "LINKED TO"], routers, |it| match it.answered {
        true => [it.id.clone(), "yes".into(), list(&it.endpoints), list(&it.routers)],
        false => [it.id.clone(), "no".into(), list(&it.endpoints), UNKNOWN.into()],
    })?;
    match routers.iter().any(|router| router.answered) {
        true => Ok(()),
        false => {
            output::line("No router answered. There may still be some: one answers only if its admin space is on.")
        }
    }
}

pub(super) fn latencies(latencies: &Latencies) -> anyhow::Result<()> {
    let time = |ms: Option<f64>| ms.map_or(UNKNOWN.into(), |ms| format!("{ms:.1} ms"));
    table(["ORIGIN", "PRODUCER", "REPLIES", "ERRORS", "SILENT", "P50", "P99", "MAX"], &latencies.origins, |it| {
        let [replies, errors, silent] = [it.replies, it.errors, it.silent].map(|count| count.to_string());
        [
            it.origin.clone(),
            it.producer.clone(),
            replies,
            errors,
            silent,
            time(it.p50_ms),
            time(it.p99_ms),
            time(it.max_ms),
        ]
    })
}
