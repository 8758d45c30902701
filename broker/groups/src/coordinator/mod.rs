//! One group's protocols, as a state machine that is told the time and does no I/O.
//!
//! Requests change a working copy of the roster. [`Coordinator::poll`] runs the timers, finishes what is better done
//! once for many requests, and gives the change to save. Answers that rest on it are held until [`Coordinator::saved`],
//! so no member is ever told what the next coordinator would not know.

mod classic;
mod consumer;
mod counts;
mod join;
mod migration;
mod packed;
mod reconcile;
mod share;
mod targets;
#[cfg(test)]
mod tests;
mod timers;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use sakia_protocol::messages::{JoinGroupResponse, SyncGroupResponse};
use sakia_protocol::{Failure, ResponseError};
use sakia_state::State;
use sakia_state::groups::Roster;
use sakia_state::limits::{Caps, Growth, Holder};
use sakia_state::proto::group_header::{Kind, Phase};
use sakia_state::proto::{GroupHeader, GroupMember, RosterChange, Subscriptions};
use sakia_state::settings::GroupSettings;
use tokio::sync::oneshot;
use tokio::time::Instant;

use self::consumer::PendingHeartbeat;
use self::counts::MemberCounts;
use self::targets::Topics;
use self::timers::{Timer, Timers};

pub const MEMBERS_MAX: usize = 10_000;
/// The weight of one group's members.
pub const GROUP_BYTES_MAX: usize = 16 << 20;
/// For member ids, instance ids, racks, and the names of protocols and topics.
const NAME_BYTES_MAX: usize = 1024;
/// Retries pile up while the store is away.
const WAITING_MAX: usize = 4 * MEMBERS_MAX;
/// After an outage, a member has this long to be heard from, or its own time-out if that is shorter. Clients connect
/// again within 10 s. A longer wait would hold up the group for those that have given up and join under a new id.
const OUTAGE_GRACE_MAX: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub struct Now<'a> {
    pub at: Instant,
    pub state: &'a State,
}

/// Who sent a request that may add a member.
pub struct Caller {
    pub client_id: String,
    pub client_host: String,
    /// The principal whose ACLs limit what its pattern matches; empty if none do.
    pub restricted_as: String,
    /// The topics that match [`Coordinator::pattern_to_match`], and that it may describe.
    pub matched: Option<Vec<sakia_state::TopicId>>,
    pub version: i16,
    /// Makes a member's id, if it needs one.
    pub random: u128,
}

/// An answer to come. The channel closes if the coordinator is dropped first.
pub type Awaited<T> = oneshot::Receiver<Result<T, Failure>>;
type Reply<T> = oneshot::Sender<Result<T, Failure>>;

/// An answer that waits for a save, and the member that cannot send heartbeats until it has it. Releasing the answer
/// says whether anyone still waited for it.
type Held = (String, Box<dyn FnOnce() -> bool + Send>);

/// A change to save, and the answers that wait for it.
pub struct Step {
    pub change: Option<RosterChange>,
    roster: Roster,
    held: Vec<Held>,
}

pub struct Coordinator {
    id: String,
    /// Who creates the group, if the state does not have it yet.
    creator: Holder,
    roster: Roster,
    /// The roster as the journal holds it, and its revision.
    saved: Roster,
    revision: u64,
    /// The members that may have changed since the last step.
    touched: BTreeSet<String>,
    held: Vec<Held>,
    counts: MemberCounts,
    timers: Timers,
    /// When the broker was last unable to commit.
    outage_at: Option<Instant>,

    /// Ids that were given out with MEMBER_ID_REQUIRED and have not come back yet.
    pending_ids: BTreeSet<String>,
    /// Newcomers below JoinGroup version 4, who hear their ids only with their first generation. One that hangs up
    /// before then comes back as another member.
    unaware_of_id: BTreeSet<String>,
    joining: BTreeMap<String, Reply<JoinGroupResponse>>,
    syncing: BTreeMap<String, Reply<SyncGroupResponse>>,
    /// While an empty group gathers its first members: when it stops, however many more come.
    initial_delay_ends: Option<Instant>,

    heartbeats: Vec<PendingHeartbeat>,
    /// The members that this coordinator has told their assignment.
    told_assignment: BTreeSet<String>,
    /// Members, subscriptions or topics have changed since the targets were made.
    outdated: bool,
    retargeted: Option<Instant>,
    topics: Topics,
}

fn millis(count: i32) -> Duration {
    Duration::from_millis(count.max(0).unsigned_abs().into())
}

fn answered<T>(response: T) -> Awaited<T> {
    let (reply, awaited) = oneshot::channel();
    let _ = reply.send(Ok(response));
    awaited
}

fn refuse<T>(replies: impl IntoIterator<Item = Reply<T>>, error: ResponseError) {
    replies.into_iter().for_each(|reply| drop(reply.send(Err(error.into()))));
}

fn check_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<(), Failure> {
    match names.into_iter().all(|name| name.len() <= NAME_BYTES_MAX) {
        true => Ok(()),
        false => Err(Failure::new(
            ResponseError::InvalidRequest,
            format_args!("an id or a name has at most {NAME_BYTES_MAX} bytes"),
        )),
    }
}

impl Coordinator {
    /// Carries on from the state. Every member starts a whole session, as nothing is known of its last heartbeat.
    pub fn load(id: &str, now: Now<'_>) -> Self {
        let (roster, revision) = now.state.group(id).map(|it| (it.roster.clone(), it.revision)).unwrap_or_default();
        let mut coordinator = Coordinator {
            id: id.into(),
            creator: Holder::default(),
            roster: roster.clone(),
            saved: roster.clone(),
            revision,
            touched: BTreeSet::new(),
            held: Vec::new(),
            counts: MemberCounts::default(),
            timers: Timers::default(),
            outage_at: None,
            pending_ids: BTreeSet::new(),
            unaware_of_id: BTreeSet::new(),
            joining: BTreeMap::new(),
            syncing: BTreeMap::new(),
            initial_delay_ends: None,
            heartbeats: Vec::new(),
            told_assignment: BTreeSet::new(),
            outdated: false,
            retargeted: None,
            topics: Topics::default(),
        };
        for member in roster.members() {
            coordinator.counts.add(member);
            coordinator.renew_session(&member.id, now.at);
            coordinator.doubt_if_newcomer(member, now.at);
            if member.consumer.as_ref().is_some_and(|consumer| !consumer.revoking.is_empty()) {
                coordinator.start_rebalance_timer(member, now.at);
            }
        }
        let deadline = now.at + coordinator.rebalance_timeout();
        match roster.header.phase() {
            Phase::Joining => coordinator.timers.set(Timer::Joining, "", deadline),
            Phase::Syncing => coordinator.timers.set(Timer::Rebalance, &roster.header.leader, deadline),
            Phase::Settled => {}
        }
        coordinator
    }

    pub fn created_by(self, creator: Holder) -> Self {
        Coordinator { creator, ..self }
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// Nothing would be lost by dropping it.
    pub fn is_idle(&self) -> bool {
        self.roster.is_empty() && self.timers.next().is_none() && self.touched.is_empty() && self.waiting() == 0
    }

    pub fn is_overloaded(&self) -> bool {
        self.waiting() >= WAITING_MAX
    }

    /// When to poll again, unless a request comes first. A group with members always has a deadline.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.timers.next()
    }

    pub fn heard_from(&mut self, member_id: &str, generation: i32, at: Instant) {
        if self.roster.member(member_id).is_some_and(|member| self.roster.generation_of(member) == generation) {
            self.renew_session(member_id, at);
        }
    }

    /// The broker could not commit at this time, which may have kept members from being heard or from going on.
    pub fn note_outage(&mut self, at: Instant) {
        self.outage_at = Some(at);
    }

    /// Must be followed by [`Coordinator::saved`] before it is called again.
    pub fn poll(&mut self, now: Now<'_>) -> Step {
        while let Some((timer, id)) = self.timers.pop_due(now.at) {
            self.expire(timer, &id, now.at);
        }
        self.remove_newcomers_that_hung_up(now.at);
        self.downgrade_if_all_classic(now);
        match self.kind() {
            Kind::Classic => self.finish_joining(now),
            Kind::Consumer => {
                self.retarget(now);
                self.answer_classic_joins(now);
            }
            Kind::Share => self.retarget(now),
        }
        self.answer_heartbeats(now);
        Step { change: self.take_change(), roster: self.roster.clone(), held: std::mem::take(&mut self.held) }
    }

    /// The journal holds the step's change, at this revision.
    pub fn saved(&mut self, step: Step, revision: u64, at: Instant) {
        self.saved = step.roster;
        self.revision = revision;
        for (member_id, release) in step.held {
            self.renew_session(&member_id, at);
            let is_delivered = release();
            if self.unaware_of_id.remove(&member_id) && !is_delivered {
                self.timers.set(Timer::Unconfirmed, &member_id, at);
            }
        }
    }

    fn waiting(&self) -> usize {
        self.held.len() + self.heartbeats.len()
    }

    fn kind(&self) -> Kind {
        self.roster.header.kind()
    }

    /// As [`State::check_group_kind`], which does not know of members that have yet to be saved.
    fn check_kind(&self, is_share: bool, state: &State) -> Result<(), Failure> {
        state.check_group_kind(&self.id, is_share)?;
        match self.roster.header != GroupHeader::default() && (self.kind() == Kind::Share) != is_share {
            true => Err(Failure::new(ResponseError::GroupIdNotFound, "the group is of another kind")),
            false => Ok(()),
        }
    }

    fn settings(&self, state: &State) -> GroupSettings {
        if self.kind() == Kind::Share { state.share_settings(&self.id).members } else { state.group_settings(&self.id) }
    }

    fn take_change(&mut self) -> Option<RosterChange> {
        let roster = &self.roster;
        let saved = &self.saved;
        let mut change = RosterChange {
            header: (roster.header != saved.header).then(|| roster.header.clone()),
            subscriptions: (roster.subscriptions != saved.subscriptions)
                .then(|| Subscriptions::clone(&roster.subscriptions)),
            ..RosterChange::default()
        };
        for id in std::mem::take(&mut self.touched) {
            match (roster.member(&id), saved.member(&id)) {
                (None, Some(_)) => change.removed.push(id),
                (Some(member), before) if Some(member) != before => change.members.push(GroupMember::clone(member)),
                _ => {}
            }
        }
        (change != RosterChange::default()).then_some(change)
    }

    fn hold<T: Send + 'static>(&mut self, member_id: &str, reply: Reply<T>, response: T) {
        self.held.push((member_id.into(), Box::new(move || reply.send(Ok(response)).is_ok())));
    }

    /// Answers once all that has happened so far is saved.
    fn answer_when_saved<T: Send + 'static>(&mut self, member_id: &str, response: T) -> Awaited<T> {
        let (reply, awaited) = oneshot::channel();
        self.hold(member_id, reply, response);
        awaited
    }

    /// Whether there is room for a member, in place of the one that it `replaces` if any.
    fn admit(&self, member: &GroupMember, replaces: Option<&GroupMember>, state: &State) -> Result<(), Failure> {
        let others = self.roster.len() + self.pending_ids.len() - usize::from(self.pending_ids.contains(&member.id));
        if replaces.is_none() && others >= MEMBERS_MAX {
            let limit = format_args!("a group has at most {MEMBERS_MAX} members");
            return Err(Failure::new(ResponseError::GroupMaxSizeReached, limit));
        }
        let more_bytes = member.weight().saturating_sub(replaces.map_or(0, GroupMember::weight));
        self.admit_bytes(more_bytes, replaces.map_or(Growth::Newcomer, |_| Growth::Incumbent), state)
    }

    fn admit_bytes(&self, more_bytes: usize, growth: Growth, state: &State) -> Result<(), Failure> {
        match more_bytes {
            0 => Ok(()),
            _ if self.roster.bytes() + more_bytes <= GROUP_BYTES_MAX => {
                Ok(state.admit_roster(&self.id, self.creator, growth, Caps::FULL)?)
            }
            _ => Err(Failure::new(
                ResponseError::GroupMaxSizeReached,
                format_args!("a group's subscriptions and assignments take at most {} MiB", GROUP_BYTES_MAX >> 20),
            )),
        }
    }

    fn put(&mut self, member: GroupMember) {
        if self.roster.member(&member.id).is_some_and(|present| **present == member) {
            return;
        }
        self.counts.add(&member);
        self.touched.insert(member.id.clone());
        if let Some(replaced) = self.roster.put(Arc::new(member)) {
            self.counts.subtract(&replaced);
        }
    }

    /// Takes a member out with no rebalance. Its waiting requests get `error`.
    fn forget(&mut self, id: &str, error: ResponseError) {
        if let Some(member) = self.roster.remove(id) {
            self.counts.subtract(&member);
            self.touched.insert(id.into());
        }
        self.timers.cancel(Timer::Session, id);
        self.timers.cancel(Timer::Rebalance, id);
        self.timers.cancel(Timer::Unconfirmed, id);
        self.unaware_of_id.remove(id);
        self.told_assignment.remove(id);
        refuse(self.joining.remove(id), error);
        refuse(self.syncing.remove(id), error);
    }

    /// Takes a member out, and has its partitions assigned to the others.
    fn remove_member(&mut self, id: &str, at: Instant) {
        self.forget(id, ResponseError::UnknownMemberId);
        match self.kind() {
            Kind::Classic => self.begin_joining(at),
            Kind::Consumer | Kind::Share => self.outdated = true,
        }
    }

    fn renew_session(&mut self, id: &str, at: Instant) {
        if let Some(member) = self.roster.member(id) {
            self.timers.set(Timer::Session, id, at + millis(member.session_timeout_ms));
            self.timers.cancel(Timer::Unconfirmed, id);
        }
    }

    /// Gives a member its rebalance time-out to do what it has been asked, unless that is running already.
    fn start_rebalance_timer(&mut self, member: &GroupMember, at: Instant) {
        if !self.timers.is_set(Timer::Rebalance, &member.id) {
            self.timers.set(Timer::Rebalance, &member.id, at + millis(member.rebalance_timeout_ms));
        }
    }

    /// Until when a timer is put off by the last outage, if it is one that costs members their places.
    fn excused_until(&self, timer: Timer, id: &str) -> Option<Instant> {
        let outage_at = self.outage_at?;
        let timeout = match timer {
            Timer::Session => millis(self.roster.member(id)?.session_timeout_ms),
            Timer::Rebalance => millis(self.roster.member(id)?.rebalance_timeout_ms),
            Timer::Joining => self.rebalance_timeout(),
            Timer::PendingId | Timer::Unconfirmed | Timer::InitialDelay => return None,
        };
        Some(outage_at + timeout.min(OUTAGE_GRACE_MAX))
    }

    fn expire(&mut self, timer: Timer, id: &str, at: Instant) {
        if let Some(until) = self.excused_until(timer, id).filter(|until| *until > at) {
            return self.timers.set(timer, id, until);
        }
        // A member sends no heartbeat while it waits for an answer.
        let waits = self.joining.get(id).is_some_and(|reply| !reply.is_closed())
            || self.syncing.get(id).is_some_and(|reply| !reply.is_closed());
        match timer {
            Timer::Session if waits || self.awaits_save(id) => self.renew_session(id, at),
            Timer::Session | Timer::Rebalance | Timer::Unconfirmed => {
                tracing::info!(group = ?self.id, member = ?id, missed = ?timer, "a group's member timed out");
                self.remove_member(id, at);
            }
            Timer::PendingId => drop(self.pending_ids.remove(id)),
            Timer::InitialDelay => self.initial_delay_ends = None,
            Timer::Joining => self.remove_absent_members(),
        }
    }

    fn awaits_save(&self, id: &str) -> bool {
        self.held.iter().any(|(member_id, _)| member_id == id)
            || self.heartbeats.iter().any(|heartbeat| heartbeat.member_id == id)
    }
}
