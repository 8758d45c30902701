//! Limits on the subschemas that apply to one and the same value, and what follows from the graph's shape.

use super::graph::{Graph, Id, Keyword, NEVER, Node};
use super::value::{EVERY_TYPE, Types, type_of};

const CHAIN_MAX: usize = 32;
const EXPANSION_MAX: usize = 10_000;
/// boon keeps the whole path of each subschema, so one that lies further down starts a path of its own.
const PATH_BYTES_MAX: usize = 200;

#[derive(Clone, Copy)]
enum State {
    New,
    Open,
    Done { chain: usize, expansion: usize },
}

/// Also sets each node's `possible` and `is_apart`.
pub(super) fn check(graph: &mut Graph) -> Result<(), String> {
    let mut states = vec![State::New; graph.nodes.len()];
    for id in 0..graph.nodes.len() {
        expand(&mut graph.nodes, &mut states, id, 0)?;
    }
    set_apart(graph);
    Ok(())
}

fn expand(nodes: &mut [Node], states: &mut [State], id: Id, depth: usize) -> Result<(usize, usize), String> {
    let too_deep = || format!("its references and combined schemas chain deeper than the limit of {CHAIN_MAX}");
    match states[id] {
        State::Done { chain, expansion } => return Ok((chain, expansion)),
        State::Open => return Err("a $ref refers to itself without going into a property or an item".into()),
        State::New if depth > CHAIN_MAX => return Err(too_deep()),
        State::New => states[id] = State::Open,
    }
    let mut chain = 0;
    let mut expansion = 1;
    for index in 0..nodes[id].in_place().len() {
        let to = nodes[id].edges[index].to;
        let (its_chain, its_expansion) = expand(nodes, states, to, depth + 1)?;
        chain = chain.max(its_chain + 1);
        expansion += its_expansion;
    }
    if chain > CHAIN_MAX {
        return Err(too_deep());
    }
    if expansion > EXPANSION_MAX {
        return Err(format!("it applies more than the limit of {EXPANSION_MAX} subschemas to one value"));
    }
    nodes[id].possible = possible(nodes, &nodes[id]);
    states[id] = State::Done { chain, expansion };
    Ok((chain, expansion))
}

fn possible(nodes: &[Node], node: &Node) -> Types {
    let of = |keyword| node.all(keyword).iter().map(|it| nodes[it.to].possible);
    let either = |keyword| of(keyword).reduce(|all, it| all | it).unwrap_or(EVERY_TYPE);
    let listed = node.list("enum").map_or(EVERY_TYPE, |values| values.iter().fold(0, |all, it| all | type_of(it)));
    if node.one(Keyword::Not).is_some_and(|it| nodes[it].is_any()) {
        return 0;
    }
    of(Keyword::AllOf).fold(node.types & listed & either(Keyword::AnyOf) & either(Keyword::OneOf), |all, it| all & it)
}

/// A node is numbered after the first that leads to it, so a parent's path is known before its child's.
fn set_apart(graph: &mut Graph) {
    let mut paths = vec![None; graph.nodes.len()];
    paths[graph.root] = Some(PATH_BYTES_MAX);
    let mut apart = vec![graph.root];
    for (id, node) in graph.nodes.iter().enumerate() {
        let start = paths[id].filter(|it| *it < PATH_BYTES_MAX).unwrap_or(0);
        for edge in &node.edges {
            let name =
                edge.pattern.as_ref().and_then(|it| it.regex.as_ref()).map_or(edge.name.as_str(), |it| it.as_str());
            let path = start + edge.keyword.name().len() + name.len() + 2;
            if paths[edge.to].replace(path).is_some() || path >= PATH_BYTES_MAX {
                apart.push(edge.to);
            }
        }
    }
    for id in apart.into_iter().filter(|it| *it > NEVER) {
        graph.nodes[id].is_apart = true;
    }
}
