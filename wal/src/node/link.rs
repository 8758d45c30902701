//! The way to other brokers. It may lose, delay and repeat messages; nothing that is durable depends on it.

use std::sync::Weak;
use std::time::Duration;

use async_trait::async_trait;
use sakia_state::proto::Process;
use tokio::time::timeout;

use super::Node;
use crate::proto::{Declined, PeerReply, PeerRequest, Share, Shared, peer_reply, peer_request};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct LinkError(pub String);

#[async_trait]
pub trait PeerLink: Send + Sync + 'static {
    /// Has [`Node::answer_peer`] of exactly that process answer; another one at its address is an error.
    ///
    /// The caller owns the time-out, and may drop the future at any moment.
    async fn call(&self, to: &Process, request: PeerRequest) -> Result<PeerReply, LinkError>;

    /// Whether nothing listens at the process's address any more. It only shortens a wait, so it may be wrong.
    async fn is_gone(&self, _process: &Process) -> bool {
        false
    }
}

/// Gives this broker's neighbours bytes of WAL objects.
#[async_trait]
pub trait Sharer: Send + Sync + 'static {
    async fn share(&self, wanted: Share) -> Option<Shared>;
}

const GONE_PATIENCE: Duration = Duration::from_millis(100);

pub(super) const DECLINED: peer_reply::Kind = peer_reply::Kind::Declined(Declined {});

impl Node {
    /// Answers a process that has proved to hold the key published under `members/<from>`.
    pub async fn answer_peer(&self, from: u64, request: PeerRequest) -> PeerReply {
        let kind = match request.kind {
            Some(peer_request::Kind::Follow(follow)) => self.answer_follow(from, follow).await,
            Some(peer_request::Kind::Submit(submit)) => self.answer_submit(submit),
            Some(peer_request::Kind::Share(wanted)) => match self.sharer.get().and_then(Weak::upgrade) {
                Some(sharer) => sharer.share(wanted).await.map_or(DECLINED, peer_reply::Kind::Shared),
                None => DECLINED,
            },
            None => DECLINED,
        };
        PeerReply { kind: Some(kind) }
    }

    pub fn share_from(&self, sharer: Weak<dyn Sharer>) {
        self.sharer.get_or_init(|| sharer);
    }

    pub async fn ask_to_share(&self, neighbour: &Process, wanted: Share, patience: Duration) -> Option<Shared> {
        match self.ask(neighbour, peer_request::Kind::Share(wanted), patience).await? {
            peer_reply::Kind::Shared(shared) => Some(shared),
            _ => None,
        }
    }

    pub(super) async fn is_gone(&self, process: &Process) -> bool {
        timeout(GONE_PATIENCE, self.link.is_gone(process)).await.unwrap_or(false)
    }

    pub(crate) async fn ask(
        &self,
        to: &Process,
        request: peer_request::Kind,
        patience: Duration,
    ) -> Option<peer_reply::Kind> {
        let reply = timeout(patience, self.link.call(to, PeerRequest { kind: Some(request) })).await;
        match reply.unwrap_or_else(|_| Err(LinkError("no answer in time".into()))) {
            Ok(reply) => reply.kind,
            Err(error) => {
                tracing::debug!(peer = to.peer_address, %error, "a peer call failed");
                None
            }
        }
    }
}
