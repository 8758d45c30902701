//! The audit trail. An event is a fact of the very entry that makes its change, so there is never one without the other.
//! It then waits in the state until the chain under `audit/` holds it.

mod changes;

use std::sync::Arc;

use imbl::Vector;
use prost::Message;

use crate::draft::{DONE, Decision};
use crate::proto::{
    Actor, Attributed, AuditCommand, AuditEvent, AuditRecord, AuditTip, Code, Member, Refusal, audit_command,
    audit_record, command, fact,
};
use crate::{ApplyError, Draft, Slot, State};

/// Past this, changes are refused rather than left unrecorded.
const WAITING_BYTES_MAX: usize = 64 << 20;
/// A client chooses its id, and one request can make thousands of events.
const CLIENT_ID_BYTES_MAX: usize = 256;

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

    pub fn waiting_bytes(&self) -> usize {
        self.waiting_bytes
    }

    fn last_sequence(&self) -> u64 {
        self.waiting.last().map_or(self.tip.events, |event| event.sequence)
    }

    fn is_followed_by(&self, tip: &AuditTip) -> bool {
        tip.objects.checked_sub(1) == Some(self.tip.objects)
            && tip.events > self.tip.events
            && tip.events <= self.last_sequence()
    }

    pub(crate) fn push(&mut self, event: AuditEvent) -> Result<(), ApplyError> {
        if event.sequence.checked_sub(1) != Some(self.last_sequence()) {
            return Err(ApplyError(format!("audit event {} is out of sequence", event.sequence)));
        }
        self.waiting_bytes += event.encoded_len();
        self.waiting.push_back(Arc::new(event));
        Ok(())
    }

    pub(crate) fn advance(&mut self, tip: &AuditTip) -> Result<(), ApplyError> {
        if !self.is_followed_by(tip) {
            return Err(ApplyError(format!("audit object {} does not continue the chain", tip.objects)));
        }
        for _ in self.tip.events..tip.events {
            self.waiting_bytes -= self.waiting.pop_front().map_or(0, |event| event.encoded_len());
        }
        self.tip = tip.clone();
        Ok(())
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = AuditRecord> + Send {
        let tip = (self.tip != AuditTip::default()).then(|| audit_record::Kind::Tip(self.tip.clone()));
        let waiting = self.waiting().cloned().map(audit_record::Kind::Waiting);
        tip.into_iter().chain(waiting).map(|kind| AuditRecord { kind: Some(kind) })
    }

    pub(crate) fn restore(&mut self, record: AuditRecord) -> Result<(), ApplyError> {
        match record.kind.ok_or_else(ApplyError::unknown_kind)? {
            audit_record::Kind::Tip(tip) => *self = Audit { tip, ..Audit::default() },
            audit_record::Kind::Waiting(event) => self.push(event)?,
        }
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
        Actor { principal: format!("Process:{command}"), host, client_id: String::new() }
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

    /// As [`Self::by`], for a commit that is recorded only if it moves an offset back.
    pub fn routinely_by(self, actor: Actor) -> Self {
        self.attributed(actor, true)
    }

    fn attributed(self, mut actor: Actor, routine: bool) -> Self {
        actor.client_id.truncate(actor.client_id.floor_char_boundary(CLIENT_ID_BYTES_MAX));
        let attributed = Attributed { actor: Some(actor), command: Some(Box::new(self.into())), routine };
        audit_command::Kind::Attributed(Box::new(attributed)).into()
    }
}

impl Draft {
    pub(crate) fn decide_audit(&mut self, command: &AuditCommand) -> Decision {
        match command.kind.as_ref().ok_or_else(Refusal::unsupported)? {
            audit_command::Kind::Attributed(attributed) => self.attribute(attributed),
            audit_command::Kind::Copied(tip) => {
                // Otherwise another sequencer has reported the same object first.
                if self.state.audit.is_followed_by(tip) {
                    self.record(fact::Kind::AuditCopied(tip.clone()))?;
                }
                DONE
            }
        }
    }

    fn attribute(&mut self, attributed: &Attributed) -> Decision {
        let (before, first_fact) = (self.state.clone(), self.facts.len());
        let outcome = self.decide(attributed.command.as_deref().ok_or_else(Refusal::unsupported)?)?;
        let facts = self.facts[first_fact..].iter().filter_map(|fact| fact.kind.as_ref());
        let changes: Vec<_> = facts.flat_map(|fact| changes::of(fact, &before, attributed.routine)).collect();
        if !changes.is_empty() && before.audit.waiting_bytes >= WAITING_BYTES_MAX {
            self.state = before;
            self.facts.truncate(first_fact);
            let reason = "too many changes wait to be copied to audit/; see the sequencer's log, and try again";
            return Err(Refusal::new(Code::PolicyViolation, reason).into());
        }
        for change in changes {
            self.record(fact::Kind::Audited(AuditEvent {
                sequence: self.state.audit.last_sequence().saturating_add(1),
                slot: self.state.slot.0,
                time_ms: self.state.time_ms,
                actor: attributed.actor.clone(),
                ..change
            }))?;
        }
        Ok(outcome.into_result()?)
    }
}
