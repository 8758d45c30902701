//! Who is in the cluster: joining, draining, leaving, and node ids.

use std::sync::Arc;

use imbl::{OrdMap, Vector};
use sakia_kernels::producer::exact_epoch_successor;

use crate::draft::{DONE, Decision};
use crate::proto::{
    Code, Depart, Departed, Drain, Endpoint, Member, MemberJoined, Outcome, Process, ReaderRaised, Refusal, fact,
};
use crate::steering::ALIAS_STRIDE;
use crate::{ApplyError, Draft, Slot, State};

const MEMBERS_MAX: usize = 1024;
/// Addresses that have been gone for longer than this many departures lose their node ids.
const DEPARTED_MAX: usize = 256;
const MISSING_FOR_MS: i64 = 10 * 60 * 1000;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Members {
    pub(crate) live: OrdMap<u64, Membership>,
    pub(crate) departed: Vector<Arc<Departed>>,
    pub(crate) last_node_id: i32,
}

/// A process that has joined.
#[derive(Debug, Clone, PartialEq)]
pub struct Membership {
    pub member: Arc<Member>,
    pub(crate) node_id: i32,
    /// The slot at which it joined.
    pub session: Slot,
    pub draining: bool,
    pub(crate) last_number: u64,
    pub(crate) outcomes: OrdMap<u64, Arc<Outcome>>,
}

impl Membership {
    pub fn node_id(&self) -> i32 {
        self.node_id
    }
}

impl Member {
    pub fn nonce(&self) -> u64 {
        self.process.as_ref().map_or(0, |process| process.nonce)
    }

    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }

    fn shares_address_with(&self, other: &Member) -> bool {
        self.endpoints.first() == other.endpoints.first()
    }
}

impl Process {
    pub fn is_loopback(&self) -> bool {
        match self.peer_address.parse::<std::net::SocketAddr>() {
            Ok(address) => address.ip().is_loopback(),
            Err(_) => self.peer_address.to_ascii_lowercase().starts_with("localhost:"),
        }
    }

    /// Both use one peer port, so the earlier of the two processes has ended.
    pub fn shares_port_with(&self, other: &Process) -> bool {
        self.peer_address == other.peer_address && (self.host == other.host || !self.is_loopback())
    }

    /// They are on two hosts, and one has a loopback address that the other would take for its own.
    pub fn is_cut_off_from(&self, other: &Process) -> bool {
        self.host != other.host && (self.is_loopback() || other.is_loopback())
    }
}

impl State {
    pub fn members(&self) -> impl Iterator<Item = &Membership> {
        self.members.live.values()
    }

    pub fn member(&self, nonce: u64) -> Option<&Membership> {
        self.members.live.get(&nonce)
    }

    /// Brokers that were evicted within the last ten minutes and have not been replaced.
    pub fn missing_members(&self, now_ms: i64) -> impl Iterator<Item = &Departed> {
        let departed = self.members.departed.iter().map(Arc::as_ref);
        departed.filter(move |gone| gone.missed && now_ms.saturating_sub(gone.time_ms) < MISSING_FOR_MS)
    }

    pub(crate) fn raise_leader_epoch(&mut self) -> Result<(), ApplyError> {
        self.leader_epoch = exact_epoch_successor(self.leader_epoch, i32::MAX)
            .ok_or_else(|| ApplyError("the leader epoch has run out".into()))?;
        Ok(())
    }

    pub(crate) fn apply_joined(&mut self, joined: &MemberJoined) -> Result<(), ApplyError> {
        let member = joined.member.clone().ok_or_else(ApplyError::unknown_kind)?;
        let members = &mut self.members;
        members.departed = (members.departed.iter().filter(|gone| gone.node_id != joined.node_id))
            .map(|gone| match gone.member.as_ref().map(Member::nonce) == joined.replaces {
                true => Arc::new(Departed { missed: false, ..Departed::clone(gone) }),
                false => Arc::clone(gone),
            })
            .collect();
        members.last_node_id = members.last_node_id.max(joined.node_id);
        let membership = Membership {
            member: Arc::new(member),
            node_id: joined.node_id,
            session: self.slot,
            draining: false,
            last_number: 0,
            outcomes: OrdMap::new(),
        };
        members.live.insert(membership.member.nonce(), membership);
        self.raise_leader_epoch()
    }

    pub(crate) fn apply_draining(&mut self, drain: &Drain) -> Result<(), ApplyError> {
        self.members.live.get_mut(&drain.nonce).ok_or_else(|| ApplyError::missing(drain))?.draining = true;
        self.raise_leader_epoch()
    }

    pub(crate) fn apply_departed(&mut self, depart: &Depart) -> Result<(), ApplyError> {
        let gone = self.members.live.remove(&depart.nonce).ok_or_else(|| ApplyError::missing(depart))?;
        self.sequencer.take_if(|sequencer| sequencer.nonce == depart.nonce);
        if !self.members().any(|other| other.node_id == gone.node_id) {
            self.members.departed.push_back(Arc::new(Departed {
                member: Some(Member::clone(&gone.member)),
                node_id: gone.node_id,
                time_ms: self.time_ms,
                missed: depart.evicted,
            }));
        }
        if self.members.departed.len() > DEPARTED_MAX {
            self.members.departed.pop_front();
        }
        self.raise_leader_epoch()
    }

    fn node_id_bound_to(&self, member: &Member) -> Option<i32> {
        let live = self.members().find(|other| other.member.shares_address_with(member));
        live.map(|other| other.node_id).or_else(|| {
            let mut departed = self.members.departed.iter();
            let gone = departed.find(|gone| gone.member.as_ref().is_some_and(|old| old.shares_address_with(member)));
            gone.map(|gone| gone.node_id)
        })
    }
}

impl Draft {
    pub(crate) fn join(&mut self, member: &Member) -> Decision {
        let refuse = |message: String| Err(Refusal::new(Code::InvalidRequest, message).into());
        let Some(process) = member.process.as_ref().filter(|_| !member.endpoints.is_empty()) else {
            return refuse("a member needs a peer address and a Kafka address".into());
        };
        if self.state.member(process.nonce).is_some() {
            return DONE;
        }
        if member.reader_version < self.state.reader_version() {
            return refuse(format!("the cluster needs format version {}", self.state.reader_version()));
        }
        if self.state.members.live.len() >= MEMBERS_MAX {
            return refuse(format!("a cluster has at most {MEMBERS_MAX} brokers"));
        }
        // The sequencer is certainly alive, so a late join of its predecessor must not push it out.
        let sequencer = self.state.sequencer.as_ref().map(|sequencer| sequencer.nonce);
        let ended: Vec<u64> = (self.state.members().filter_map(|other| other.member.process.as_ref()))
            .filter(|other| other.shares_port_with(process) && Some(other.nonce) != sequencer)
            .map(|other| other.nonce)
            .collect();
        for nonce in ended {
            self.record(fact::Kind::Departed(Depart { nonce, evicted: true }))?;
        }
        let joined = match self.state.node_id_bound_to(member) {
            Some(node_id) => MemberJoined { member: Some(member.clone()), node_id, replaces: None },
            None => {
                let Some(node_id) = self.state.members.last_node_id.checked_add(1).filter(|id| *id < ALIAS_STRIDE)
                else {
                    return refuse("node ids have run out".into());
                };
                let missing = self.state.missing_members(self.state.time_ms).filter_map(|gone| gone.member.as_ref());
                let replaces = missing.filter(|gone| gone.zone == member.zone).map(Member::nonce).next();
                MemberJoined { member: Some(member.clone()), node_id, replaces }
            }
        };
        self.record(fact::Kind::Joined(joined))?;
        self.raise_reader_version()
    }

    pub(crate) fn drain(&mut self, drain: &Drain) -> Decision {
        if self.state.member(drain.nonce).is_some_and(|member| !member.draining) {
            self.record(fact::Kind::Draining(*drain))?;
        }
        DONE
    }

    pub(crate) fn depart(&mut self, depart: &Depart) -> Decision {
        if self.state.member(depart.nonce).is_some() {
            self.record(fact::Kind::Departed(*depart))?;
        }
        self.raise_reader_version()
    }

    /// Moves to a newer format once every member, and the deciding release itself, reads it (R2).
    fn raise_reader_version(&mut self) -> Decision {
        let supported = self.state.members().map(|member| member.member.reader_version).min().unwrap_or(0);
        let reader_version = supported.min(crate::FORMAT_VERSION);
        if reader_version > self.state.reader_version {
            self.record(fact::Kind::ReaderRaised(ReaderRaised { reader_version }))?;
        }
        DONE
    }
}
