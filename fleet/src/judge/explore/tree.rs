//! The keys by chunk, with what was declared and not heard, and what was heard and not declared.

use std::collections::{BTreeMap, BTreeSet};

use super::{explored_fully, nothing_heard, unknown_registry};
use crate::judge::{Fault, Findings};
use crate::keys::{self, Class, clip};
use crate::model::Model;
use crate::model::table::Row;
use crate::observation::Via;
use crate::report::explored::{Explored, Tree, TreeNode};
use crate::served::wildcards;

const NODES_MAX: usize = 100_000;
/// The rest of a deeper key stays one chunk.
const DEPTH_MAX: usize = 16;

const UNDECLARED: Fault = Fault {
    id: "key-undeclared",
    remedy: "No tool can read it by a schema. Add the subject to its producer's registry, or stop sending it.",
};
const UNCONVENTIONAL: Fault =
    Fault { id: "convention-broken", remedy: "Mend its producer. docs/bus.md says how keys and samples must be." };

struct Nodes {
    /// By chunks, so that a key comes right before those under it.
    nodes: BTreeMap<Vec<String>, TreeNode>,
    depth: usize,
    more: u64,
}

impl Nodes {
    /// Changes a key's node and those above it. One that is not shown gives its marks to the last that is.
    fn add(&mut self, key: &str, marks: &[&'static str], change: impl Fn(&mut TreeNode)) {
        let chunks: Vec<_> = key.splitn(DEPTH_MAX, '/').take(self.depth).map(clip).collect();
        for depth in 1..=chunks.len() {
            if self.nodes.len() >= NODES_MAX && !self.nodes.contains_key(&chunks[..depth]) {
                self.more += 1;
                return;
            }
            let node = self.nodes.entry(chunks[..depth].to_vec()).or_default();
            change(node);
            node.marks.extend(marks.iter().filter(|_| depth == chunks.len()));
        }
    }
}

pub fn tree(model: &Model, depth: Option<usize>) -> Explored<Tree> {
    let table = &model.table;
    let seconds = model.now().as_secs_f64().max(f64::EPSILON);
    let base_chunks = model.base().split_terminator('/').count();
    let mut nodes =
        Nodes { nodes: BTreeMap::new(), depth: depth.map_or(DEPTH_MAX, |depth| depth + base_chunks), more: 0 };
    let mut undeclared = Findings::default();
    let mut broken = Findings::default();
    let mut unlisted = BTreeSet::new();
    let mut heard = BTreeSet::new();
    for (key, row) in &table.rows {
        let mut marks = marks_of(row);
        let parts = keys::split(key);
        if let Some(flaw) = parts.map_or_else(Some, |parts| parts.flaw(row.marks)) {
            broken.faults.push(format!("{}: {flaw}", clip(key)));
            marks.push("broken");
        }
        match parts.ok().filter(|_| row.via != Via::Token) {
            Some(parts) if parts.class == Class::Rpc => continue,
            Some(parts) if table.registry(&parts).is_none() => _ = unlisted.insert(parts.id()),
            Some(parts) => match table.subject(&parts) {
                Some(subject) => _ = heard.insert((parts.id(), &subject.class, &subject.path)),
                None => {
                    undeclared.faults.push(clip(key));
                    marks.push("undeclared");
                }
            },
            None => {}
        }
        let age_ms = (model.now() - row.at).as_millis() as u64;
        nodes.add(key, &marks, |node| {
            node.keys += 1;
            node.samples += if row.via == Via::Token { 0 } else { row.samples };
            node.per_s += row.publications as f64 / seconds;
            node.bytes += row.bytes;
            node.age_ms = Some(age_ms.min(node.age_ms.unwrap_or(u64::MAX)));
        });
    }
    let mark = if model.blind_spots().is_empty() { "silent" } else { "unobserved" };
    for (id, producer) in table.present(model.base()) {
        for subject in producer.registry.given.iter().flat_map(|registry| &registry.subject) {
            let Some(class) = Class::named(&subject.class) else { continue };
            if !heard.contains(&(id.clone(), &subject.class, &subject.path))
                && table.selector.matches(&id.key(class, &wildcards(&subject.path)))
            {
                let key = id.key(class, &subject.path);
                // Nearly every producer has a subject that is silent, so that is no news of the chunks above it.
                nodes.add(&key, Some(mark).filter(|_| key.split('/').count() <= nodes.depth).as_slice(), |_| ());
            }
        }
    }
    let lacks = unlisted.iter().filter_map(|id| Some((id, table.producers.get(id)?.registry.last().err()?)));
    undeclared.gaps.extend(lacks.map(|(id, lack)| unknown_registry(id, lack)));
    if nodes.nodes.values().all(|node| node.keys == 0) {
        undeclared = nothing_heard(model);
        broken = nothing_heard(model);
    }
    let named = |(mut chunks, node): (Vec<String>, TreeNode)| TreeNode {
        key: clip(&chunks.join("/")),
        depth: chunks.len(),
        chunk: chunks.pop().unwrap_or_default(),
        ..node
    };
    let tree = Tree { nodes: nodes.nodes.into_iter().map(named).collect(), more_nodes: nodes.more };
    explored_fully(model, [(UNDECLARED, undeclared), (UNCONVENTIONAL, broken)], tree)
}

fn marks_of(row: &Row) -> Vec<&'static str> {
    let marks = [(row.via == Via::Token, "token"), (row.is_deleted, "deleted"), (row.marks.is_synthetic, "synthetic")];
    marks.into_iter().filter_map(|(holds, mark)| holds.then_some(mark)).collect()
}
