//! A connection's share sessions (KIP-932): the partitions that each member fetches, and the epoch of its next request.
//!
//! Kafka keeps one for each member and broker. Here a broker may have several ids, so a session is its connection's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sakia_protocol::{Failure, ResponseError};
use sakia_state::proto::{Exchange, ShareCommand, share_command};
use sakia_state::shares::member_number;
use sakia_wal::Node;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};
use uuid::Uuid;

use super::memory::{Loan, Memory};

pub(crate) const OPENING_EPOCH: i32 = 0;
pub(crate) const CLOSING_EPOCH: i32 = -1;
/// A session with no partitions counts as this many.
const OVERHEAD_PARTITIONS: usize = 16;

/// A topic's id and a partition's index.
pub(crate) type Named = (Uuid, i32);

#[derive(Default)]
pub(crate) struct ShareSessions {
    /// By group and member.
    sessions: BTreeMap<(String, u64), Session>,
    /// Read by each command that is under way, so that the release at the end cannot overtake an acknowledgement.
    commands: Arc<RwLock<()>>,
}

struct Session {
    next_epoch: i32,
    partitions: BTreeSet<Named>,
    _memory: Loan,
    /// The journal knows it by this.
    number: u64,
}

/// One request's part in its session.
pub(crate) struct SessionRequest<'request> {
    pub group: &'request str,
    pub member_id: &'request str,
    pub epoch: i32,
    pub added: Vec<Named>,
    pub forgotten: Vec<Named>,
}

impl ShareSessions {
    /// Gives the start of the request's command, and the session's partitions in an order that turns with the epoch.
    pub(crate) fn advance(
        &mut self,
        request: SessionRequest<'_>,
        node: &Node,
        memory: &Memory,
    ) -> Result<(Exchange, Vec<Named>), Failure> {
        let SessionRequest { group, member_id, epoch, added, forgotten } = request;
        let member = member_number(member_id);
        let key = (group.to_owned(), member);
        let present = self.sessions.get(&key);
        let mut partitions = match present {
            _ if epoch == OPENING_EPOCH => BTreeSet::new(),
            None => return Err(ResponseError::ShareSessionNotFound.into()),
            Some(session) if epoch == session.next_epoch || epoch == CLOSING_EPOCH => session.partitions.clone(),
            Some(_) => return Err(ResponseError::InvalidShareSessionEpoch.into()),
        };
        partitions.extend(added);
        forgotten.iter().for_each(|named| _ = partitions.remove(named));
        let mut order = Vec::from_iter(partitions.iter().copied());
        order.rotate_left(epoch.max(0) as usize % partitions.len().max(1));

        let borrow = || {
            let full =
                || Failure::new(ResponseError::ShareSessionLimitReached, "the broker is at its limit of sessions");
            memory.try_borrow_for_share_session(OVERHEAD_PARTITIONS + partitions.len()).ok_or_else(full)
        };
        let grown = present.is_none_or(|it| it.partitions.len() < partitions.len()).then(borrow).transpose()?;
        let session = self.sessions.entry(key.clone()).or_insert_with(|| Session {
            next_epoch: 0,
            partitions: BTreeSet::new(),
            _memory: None,
            number: node.host().random(),
        });
        session.next_epoch = epoch.checked_add(1).unwrap_or(1);
        session.partitions = partitions;
        session._memory = grown.or(session._memory.take());
        let ends_session = epoch == CLOSING_EPOCH;
        let exchange = Exchange { member, session: session.number, ends_session, ..Exchange::default() };
        if ends_session {
            self.sessions.remove(&key);
        }
        Ok((exchange, order))
    }

    /// To keep until the command has its outcome.
    pub(crate) fn begin_command(&self) -> Option<OwnedRwLockReadGuard<()>> {
        Arc::clone(&self.commands).try_read_owned().ok()
    }

    /// Releases what the sessions of a connection that has ended had lent.
    pub(crate) fn end(&mut self, node: &Arc<Node>) {
        for ((group, member), session) in std::mem::take(&mut self.sessions) {
            let ending = Exchange { member, session: session.number, ends_session: true, ..Exchange::default() };
            let command = ShareCommand::of(&group, share_command::Kind::Exchange(ending));
            let sender = Arc::clone(node);
            let commands = Arc::clone(&self.commands);
            node.spawn_until_stopped(async move {
                drop(commands.write().await);
                let _ = sender.execute(command).await;
            });
        }
    }
}
