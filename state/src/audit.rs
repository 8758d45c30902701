//! The audit trail. An event is a fact of the very entry that makes its change, so there is never one without the other.
//! It then waits in the state until the chain under `audit/` holds it.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::Vector;
use prost::Message;

use crate::draft::{Authored, DONE, Decide, Decision, Halt};
use crate::limits::Usage;
use crate::proto::{
    Actor, Attributed, AuditCommand, AuditEvent, AuditRecord, AuditTip, Code, Member, Refusal, audit_command,
    audit_record, command, fact, record,
};
use crate::subject::{Apply, Describe, InCopy, Restore, Subject};
use crate::{ApplyError, Draft, Slot, State, TopicId};

/// Past this, changes are refused rather than left unrecorded.
const WAITING_BYTES_MAX: usize = 64 << 20;
/// Room beyond that for all but what applications do by themselves, so that an operator can still act.
const RESERVE_BYTES: usize = WAITING_BYTES_MAX / 4;
const AUTOMATIC_ACTIONS: [&str; 5] = ["records.delete", "offsets.set", "token.create", "token.renew", "token.shorten"];
/// Refusals are recorded only below this, so that they never keep a change out.
const REFUSALS_WAITING_BYTES_MAX: usize = WAITING_BYTES_MAX / 2;
/// The format that brought signatures, and events with no change.
pub const AUDIT_NOTES_FORMAT: u32 = 2;
/// A broker has begun to sign on top of objects that no trusted signature covered.
pub const AUDIT_ACCEPT_ACTION: &str = "audit.accept";
/// A client chooses its id, and one request can make thousands of events.
const CLIENT_ID_BYTES_MAX: usize = 256;

pub(crate) type Details = BTreeMap<String, String>;

/// One event, short of who and when.
pub(crate) fn change(action: &str, resource: &str, details: Details) -> Vec<AuditEvent> {
    vec![AuditEvent { action: action.into(), resource: resource.into(), details, ..AuditEvent::default() }]
}

pub(crate) fn details<const N: usize>(pairs: [(&str, &dyn ToString); N]) -> Details {
    pairs.into_iter().map(|(name, value)| (name.into(), value.to_string())).collect()
}

pub(crate) fn step(from: impl std::fmt::Display, to: impl std::fmt::Display) -> String {
    format!("{from} -> {to}")
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Audit {
    tip: AuditTip,
    waiting: Vector<Arc<AuditEvent>>,
    waiting_bytes: usize,
}

impl Audit {
    /// All zeros while the chain is empty.
    pub fn tip(&self) -> &AuditTip {
        &self.tip
    }

    /// The events after the tip, oldest first.
    pub fn waiting(&self) -> impl ExactSizeIterator<Item = &AuditEvent> + Send {
        self.waiting.iter().map(Arc::as_ref)
    }

    /// Those of them after the one numbered `sequence`.
    pub fn waiting_after(&self, sequence: u64) -> impl Iterator<Item = &Arc<AuditEvent>> {
        let first = sequence.saturating_sub(self.tip.events).try_into().unwrap_or(usize::MAX);
        (first..self.waiting.len()).filter_map(|index| self.waiting.get(index))
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting_bytes
    }

    pub(crate) fn usage(&self) -> Usage {
        Usage::new("waiting-audit-bytes", self.waiting_bytes, WAITING_BYTES_MAX)
    }

    pub fn last_sequence(&self) -> u64 {
        self.waiting.last().map_or(self.tip.events, |event| event.sequence)
    }

    fn is_followed_by(&self, tip: &AuditTip) -> bool {
        tip.objects.checked_sub(1) == Some(self.tip.objects)
            && tip.events > self.tip.events
            && tip.events <= self.last_sequence()
    }

    fn push(&mut self, event: AuditEvent) -> Result<(), ApplyError> {
        if event.sequence.checked_sub(1) != Some(self.last_sequence()) {
            return Err(ApplyError(format!("audit event {} is out of sequence", event.sequence)));
        }
        self.waiting_bytes += event.encoded_len();
        self.waiting.push_back(Arc::new(event));
        Ok(())
    }

    fn advance(&mut self, tip: &AuditTip) -> Result<(), ApplyError> {
        if !self.is_followed_by(tip) {
            return Err(ApplyError(format!("audit object {} does not continue the chain", tip.objects)));
        }
        for _ in self.tip.events..tip.events {
            self.waiting_bytes -= self.waiting.pop_front().map_or(0, |event| event.encoded_len());
        }
        self.tip = tip.clone();
        Ok(())
    }
}

impl State {
    pub fn audit(&self) -> &Audit {
        &self.audit
    }

    /// The chain holds every event of the entries below this slot.
    pub fn audited_below(&self) -> Slot {
        self.audit.waiting().next().map_or(self.slot.next(), |event| Slot(event.slot))
    }
}

impl Actor {
    /// A `sakia` command that holds the bucket's credentials, and so needs no login.
    pub fn process(command: &str, member: &Member) -> Actor {
        let host = member.process.as_ref().map(|process| process.host.clone()).unwrap_or_default();
        Actor { principal: format!("Process:{command}"), host, ..Actor::default() }
    }
}

impl From<audit_command::Kind> for command::Kind {
    fn from(kind: audit_command::Kind) -> Self {
        Self::Audit(Box::new(AuditCommand { kind: Some(kind) }))
    }
}

impl command::Kind {
    /// The same command, with whatever it changes recorded as `actor`'s doing.
    pub fn by(self, actor: Actor) -> Self {
        self.attributed(actor, false)
    }

    /// As [`Self::by`], for routine work: a trim is not recorded, and a commit only if it moves an offset back.
    pub fn routinely_by(self, actor: Actor) -> Self {
        self.attributed(actor, true)
    }

    fn attributed(self, mut actor: Actor, routine: bool) -> Self {
        actor.client_id.truncate(actor.client_id.floor_char_boundary(CLIENT_ID_BYTES_MAX));
        let attributed = Attributed { actor: Some(actor), command: Some(Box::new(self.into())), routine };
        audit_command::Kind::Attributed(Box::new(attributed)).into()
    }
}

impl Decide for AuditCommand {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |_| false;

    fn decide(&self, draft: &mut Draft) -> Decision {
        match self.kind.as_ref().ok_or_else(Refusal::unsupported)? {
            audit_command::Kind::Attributed(attributed) => draft.administer(attributed),
            audit_command::Kind::Noted(event) => draft.note(event),
            audit_command::Kind::Copied(tip) => {
                // Otherwise another sequencer has reported the same object first.
                if draft.state.audit.is_followed_by(tip) {
                    draft.record(fact::Kind::AuditCopied(tip.clone()))?;
                }
                DONE
            }
        }
    }
}

impl Draft {
    /// The one way in for administrative commands: it records what they change as their author's doing.
    fn administer(&mut self, attributed: &Attributed) -> Decision {
        let command = attributed.command.as_deref().ok_or_else(Refusal::unsupported)?;
        let actor = attributed.actor.as_ref().ok_or_else(Refusal::unsupported)?;
        self.authored =
            Some(Authored { principal: actor.principal.clone(), routine: attributed.routine, changes: Vec::new() });
        let decision = self.dispatch(command);
        let changes = self.authored.take().map_or_else(Vec::new, |authored| authored.changes);
        let outcome = decision?;
        let is_automatic = changes.iter().all(|change| AUTOMATIC_ACTIONS.contains(&&*change.action));
        let bytes_max = WAITING_BYTES_MAX + if is_automatic { 0 } else { RESERVE_BYTES };
        if !changes.is_empty() && self.state.audit.waiting_bytes >= bytes_max {
            let reason = "too many changes wait to be copied to audit/; see the sequencer's log, and try again";
            return Err(Refusal::new(Code::PolicyViolation, reason).into());
        }
        self.record_audit(actor, changes)?;
        Ok(outcome)
    }

    fn note(&mut self, event: &AuditEvent) -> Decision {
        // Any other action would tell of a change that was not made.
        let actor = event.actor.as_ref().filter(|_| event.is_refusal() || event.action == AUDIT_ACCEPT_ACTION);
        let actor = actor.ok_or_else(Refusal::unsupported)?;
        if event.is_refusal() && self.state.audit.waiting_bytes >= REFUSALS_WAITING_BYTES_MAX {
            return Err(Refusal::new(Code::PolicyViolation, "too many events wait to be copied to audit/").into());
        }
        self.record_audit(actor, vec![event.clone()])?;
        DONE
    }

    pub(crate) fn record_audit(&mut self, actor: &Actor, changes: Vec<AuditEvent>) -> Result<(), Halt> {
        for change in changes {
            self.record(fact::Kind::Audited(AuditEvent {
                sequence: self.state.audit.last_sequence().saturating_add(1),
                slot: self.state.slot.0,
                time_ms: self.now.wall_ms,
                actor: Some(actor.clone()),
                ..change
            }))?;
        }
        Ok(())
    }
}

impl Apply for AuditEvent {
    const AUDIT: Describe<Self> = None;

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        state.audit.push(self.clone())
    }
}

impl Apply for AuditTip {
    const AUDIT: Describe<Self> = None;

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        state.audit.advance(self)
    }
}

impl Subject for Audit {
    fn records(state: &State) -> impl Iterator<Item = record::Kind> + Send {
        let audit = &state.audit;
        let tip = (audit.tip != AuditTip::default()).then(|| audit_record::Kind::Tip(audit.tip.clone()));
        let waiting = audit.waiting().cloned().map(audit_record::Kind::Waiting);
        tip.into_iter().chain(waiting).map(|kind| record::Kind::Audit(AuditRecord { kind: Some(kind) }))
    }

    fn forget_topic(&mut self, _: TopicId) {}
}

impl Restore for AuditRecord {
    const IN_COPY: InCopy<Self> = InCopy::Dropped;

    fn restore(self, state: &mut State) -> Result<(), ApplyError> {
        match self.kind.ok_or_else(ApplyError::unknown_kind)? {
            audit_record::Kind::Tip(tip) => state.audit = Audit { tip, ..Audit::default() },
            audit_record::Kind::Waiting(event) => state.audit.push(event)?,
        }
        Ok(())
    }
}
