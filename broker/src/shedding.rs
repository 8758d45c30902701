//! When a broker closes its clients' connections.

use sakia_wal::{Node, NotReady};

pub(crate) fn has_peers(node: &Node) -> bool {
    node.state().members().any(|member| !member.draining && member.member.nonce() != node.nonce())
}

/// This broker cannot commit and another may, so its clients are better off looking for that one.
pub(crate) fn must_shed(node: &Node) -> bool {
    matches!(node.readiness(), Err(NotReady::CutOff | NotReady::NotMember | NotReady::Store(_))) && has_peers(node)
}
