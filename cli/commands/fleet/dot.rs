//! A topology in Graphviz's language. A stranger's text is only ever inside a quoted label, never a node's name.

use std::collections::{BTreeMap, BTreeSet};

use sakia_fleet::report::documents::Role;
use sakia_fleet::report::explored::{Explored, MeshBroker, Topology};
use sakia_fleet::report::{Outcome, Verdict};

use super::render;
use crate::output;

/// Graphviz reads backslashes and HTML's entities even inside quotes.
fn label(lines: &[&str]) -> String {
    let line = |text: &&str| output::escape(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
    format!("label=\"{}\"", lines.iter().map(line).collect::<Vec<_>>().join("\\n"))
}

/// What was only heard of is dashed.
fn style(is_heard: bool) -> &'static str {
    if is_heard { "solid" } else { "dashed" }
}

fn node(broker: &MeshBroker) -> String {
    let state = broker.role.map(|role| format!("{}, ", render::role(role))).unwrap_or_default();
    let state = state + render::condition(broker.condition);
    let label = label(&[&format!("broker {}", broker.node_id), broker.address.as_deref().unwrap_or_default(), &state]);
    let rings = if broker.role == Some(Role::Sequencer) { 2 } else { 1 };
    format!(
        "\"b{}\" [{label}, shape=box, peripheries={rings}, style={}];",
        broker.node_id,
        style(broker.role.is_some())
    )
}

pub(super) fn print(report: &Explored<Topology>) -> anyhow::Result<Outcome> {
    let Topology { brokers, routers } = &report.found;
    let mut caption = vec!["An arrow leads from a broker to where it is heard.".to_owned()];
    caption.extend(report.diagnosis.checks.iter().filter_map(|check| match &check.verdict {
        Verdict::Yes => Some(format!("Found: {}", check.id)),
        Verdict::Unobservable { reason } => Some(format!("Could not tell {}: {}", check.id, sakia_fleet::clip(reason))),
        Verdict::No | Verdict::NotAsked { .. } => None,
    }));
    let mut lines = vec![format!("{};", label(&caption.iter().map(String::as_str).collect::<Vec<_>>()))];
    let mut zones = BTreeMap::<_, Vec<_>>::new();
    brokers.iter().for_each(|broker| zones.entry(&broker.zone).or_default().push(broker));
    for (number, (zone, brokers)) in zones.into_iter().enumerate() {
        lines.extend(
            zone.iter().map(|zone| format!("subgraph cluster_{number} {{ {};", label(&[&format!("zone {zone}")]))),
        );
        lines.extend(brokers.into_iter().map(node));
        lines.extend(zone.iter().map(|_| "}".to_owned()));
    }
    let number = |id: &str| routers.binary_search_by(|router| router.id.as_str().cmp(id)).ok();
    for (own, router) in routers.iter().enumerate() {
        let label = label(&["router", router.endpoints.first().unwrap_or(&router.id)]);
        lines.push(format!("r{own} [{label}, style={}];", style(router.answered)));
        // A link that both ends tell of is drawn once.
        let others = router.routers.iter().filter_map(|id| number(id));
        let undrawn = others.filter(|other| own < *other || !routers[*other].routers.contains(&router.id));
        lines.extend(undrawn.map(|other| format!("r{own} -> r{other} [dir=none];")));
    }
    let known: BTreeSet<_> = brokers.iter().map(|broker| broker.node_id).collect();
    let heard =
        brokers.iter().flat_map(|it| it.links.iter().flat_map(|links| &links.heard_by).map(|at| (it.node_id, *at)));
    let heard: BTreeSet<_> = heard.filter(|(_, at)| known.contains(at)).collect();
    for &(from, at) in &heard {
        match heard.contains(&(at, from)) {
            true => lines.extend((from < at).then(|| format!("\"b{from}\" -> \"b{at}\" [dir=both];"))),
            false => lines.push(format!("\"b{from}\" -> \"b{at}\";")),
        }
    }
    let down = "[style=dashed, color=red]";
    for (from, links) in brokers.iter().filter_map(|broker| Some((broker.node_id, broker.links.as_ref()?))) {
        let unheard = links.unheard_by.iter().filter(|at| known.contains(at));
        lines.extend(unheard.map(|at| format!("\"b{from}\" -> \"b{at}\" {down};")));
        if let Some((link, at)) = links.router.as_ref().and_then(|link| Some((link, number(link.name())?))) {
            lines.push(format!("\"b{from}\" -> r{at} {};", if link.id.is_some() { "[]" } else { down }));
        }
    }
    output::line("digraph fleet {")?;
    lines.iter().try_for_each(|line| output::line(&format!("  {line}")))?;
    output::line("}").map(|()| report.diagnosis.outcome)
}
