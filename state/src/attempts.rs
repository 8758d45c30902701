//! Which commands leave an event in the audit trail when a policy refuses them, and what each is an attempt at.

use crate::audit::{Details, details};
use crate::proto::{
    Actor, Attributed, AuditCommand, AuditEvent, Proposal, SettingChange, Step, audit_command, command, cut_command,
    governance_command, group_command, import_command, schema_command, setting_change, share_command, step,
    tiering_command, undelete_command,
};
use crate::settings::Scope;
use crate::{State, TOPIC_DELETE_ACTION};

/// What precedes the attempted action in the action of a refusal's event.
const REFUSED_PREFIX: &str = "refused.";
/// The most that a refusal's event keeps of a name, and of any other text. Whoever is refused chooses them.
const NAME_BYTES_MAX: usize = 256;
const DETAIL_BYTES_MAX: usize = 1024;

/// The action that the command's event would have had, its resource, and what else tells what was asked.
fn attempt(command: &command::Kind, state: &State) -> Option<(&'static str, String, Details)> {
    use command::Kind;
    let topic = |id| state.topic_name(id).to_owned();
    let cluster = || "cluster".to_owned();
    let none = Details::new();
    Some(match command {
        Kind::DeleteTopic(it) => (TOPIC_DELETE_ACTION, topic(it.topic), none),
        Kind::Trim(it) => {
            let partition = it.partition?;
            let asked = details([("partition", &partition.index), ("log_start", &it.log_start)]);
            ("records.delete", topic(partition.topic), asked)
        }
        Kind::ConfigureTopic(it) => ("topic.configure", topic(it.topic), settings(Scope::Topic, &it.changes)),
        Kind::ConfigureCluster(it) => ("cluster.configure", cluster(), settings(Scope::Cluster, &it.changes)),
        Kind::ConfigureGroup(it) => ("group.configure", it.group.clone(), settings(Scope::Group, &it.changes)),
        Kind::SetHistory(it) => ("history.set", cluster(), details([("window_ms", &it.window_ms)])),
        Kind::Tiering(it) => match it.kind.as_ref()? {
            tiering_command::Kind::Hold(hold) if hold.for_ms == 0 => ("history.release", cluster(), none),
            tiering_command::Kind::Hold(hold) => ("history.hold", cluster(), details([("for_ms", &hold.for_ms)])),
            _ => return None,
        },
        Kind::Compacted(it) if it.ends_grace() => ("grace.end", it.describe_mark(state).pop()?.resource, none),
        Kind::Cut(it) => match it.kind.as_ref()? {
            cut_command::Kind::Take(cut) => ("cut.take", cut.name.clone(), none),
            cut_command::Kind::Define(cut) => ("cut.define", cut.name.clone(), details([("keep", &cut.keep)])),
            cut_command::Kind::Delete(cut) if cut.epoch == 0 => ("cut.delete", cut.name.clone(), none),
            cut_command::Kind::Delete(cut) => ("cut.delete", format!("{}@{}", cut.name, cut.epoch), none),
            cut_command::Kind::TakeDue(_) => return None,
        },
        Kind::Undelete(it) => match it.kind.as_ref()? {
            undelete_command::Kind::Cancel(cancel) => ("topic.undelete.cancel", topic(cancel.topic), none),
            _ => return None,
        },
        Kind::Group(it) => match it.kind.as_ref()? {
            group_command::Kind::DeleteGroup(_) => ("group.delete", it.group_id.clone(), none),
            group_command::Kind::DeleteOffsets(_) => ("offsets.delete", it.group_id.clone(), none),
            _ => return None,
        },
        Kind::Share(it) => match it.kind.as_ref()? {
            share_command::Kind::Reset(_) => ("offsets.set", it.group_id.clone(), none),
            share_command::Kind::Delete(_) => ("offsets.delete", it.group_id.clone(), none),
            _ => return None,
        },
        Kind::Schema(it) => match it.kind.as_ref()? {
            schema_command::Kind::Delete(delete) if delete.permanently => ("schema.purge", it.subject.clone(), none),
            schema_command::Kind::Delete(_) => ("schema.delete", it.subject.clone(), none),
            _ => return None,
        },
        Kind::Import(it) => match it.kind.as_ref()? {
            import_command::Kind::Promote(_) => ("import.promote", cluster(), none),
            _ => return None,
        },
        Kind::Governance(it) => match it.kind.as_ref()? {
            governance_command::Kind::Request(request) => {
                let (action, resource) = request.step.as_ref()?.attempt()?;
                (action, resource, none)
            }
            governance_command::Kind::Reset(_) => return None,
        },
        _ => return None,
    })
}

impl Step {
    /// The action that its event would have, and the resource.
    pub fn attempt(&self) -> Option<(&'static str, String)> {
        Some(match self.kind.as_ref()? {
            step::Kind::Freeze(freeze) => ("freeze.set", freeze.scope().to_string()),
            step::Kind::Clear(freeze) => ("freeze.clear", freeze.scope().to_string()),
            step::Kind::Configure(_) => ("approval.configure", "cluster".into()),
            step::Kind::Propose(proposal) => ("approval.propose", proposal.name()),
            step::Kind::Approve(proposal) => ("approval.approve", proposal.name()),
            step::Kind::Withdraw(id) => ("approval.withdraw", Proposal { id: *id, ..Proposal::default() }.name()),
        })
    }
}

/// Only known settings are named, as another's value may be a secret.
fn settings(scope: Scope, changes: &[SettingChange]) -> Details {
    let asked = |change: &SettingChange| match change.operation() {
        setting_change::Operation::Set => change.value.clone(),
        setting_change::Operation::Delete => "default".into(),
        setting_change::Operation::Append => format!("+{}", change.value),
        setting_change::Operation::Subtract => format!("-{}", change.value),
    };
    let known = changes.iter().filter(|change| scope.find(&change.name).is_some());
    known.map(|change| (change.name.clone(), asked(change))).collect()
}

fn clip(text: &str, bytes_max: usize) -> String {
    text[..text.floor_char_boundary(bytes_max)].into()
}

impl command::Kind {
    /// The event to record if this command is refused, short of the reason. Most commands have none.
    pub fn attempt(&self, state: &State) -> Option<AuditEvent> {
        let command::Kind::Audit(audit) = self else { return None };
        let AuditCommand { kind: Some(audit_command::Kind::Attributed(attributed)) } = &**audit else { return None };
        let Attributed { actor, command, .. } = &**attributed;
        let (action, resource, details) = attempt(command.as_ref()?.kind.as_ref()?, state)?;
        let details = details.into_iter().map(|(name, value)| (name, clip(&value, DETAIL_BYTES_MAX))).collect();
        Some(AuditEvent { details, ..AuditEvent::attempt(actor.as_ref()?, action, &resource) })
    }
}

impl AuditEvent {
    pub fn attempt(actor: &Actor, action: &str, resource: &str) -> AuditEvent {
        let name = |text| clip(text, NAME_BYTES_MAX);
        let principal = clip(&actor.principal, DETAIL_BYTES_MAX);
        AuditEvent {
            actor: Some(Actor {
                principal,
                host: name(&actor.host),
                client_id: name(&actor.client_id),
                token: actor.token.clone(),
            }),
            action: format!("{REFUSED_PREFIX}{action}"),
            resource: name(resource),
            ..AuditEvent::default()
        }
    }

    pub fn refused_because(mut self, reason: &str) -> AuditEvent {
        self.details.insert("reason".into(), clip(reason, DETAIL_BYTES_MAX));
        self
    }

    /// It tells of something that did not happen.
    pub fn is_refusal(&self) -> bool {
        self.action.starts_with(REFUSED_PREFIX)
    }
}
