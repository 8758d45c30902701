//! What a proposal may ask for, and how that is shown.

use std::collections::BTreeMap;

use super::invalid;
use crate::audit::{Details, details};
use crate::proto::permit::Action;
use crate::proto::setting_change::Operation;
use crate::proto::{Permit, Policy, Refusal, SettingChange, TopicScope};
use crate::settings::Scope;
use crate::{State, Topic};

const PARTITIONS_MAX: usize = 10_000;
const CHANGES_MAX: usize = 100;
const NAME_BYTES_MAX: usize = 512;
/// As in DeleteRecords.
const LOG_END: i64 = -1;

impl Policy {
    pub(super) fn details(&self) -> Details {
        let prefixes: Vec<String> = self.prefixes.iter().map(|prefix| format!("{prefix}*")).collect();
        let mut details = details([("prefixes", &prefixes.join(" ")), ("approvals", &self.approvals)]);
        details.extend(self.approvers.iter().map(|(name, key)| (format!("approver {name}"), hex::encode(key))));
        details
    }
}

impl Permit {
    pub fn of(action: Action, name: &str) -> Permit {
        Permit { action: action.into(), name: name.into(), ..Permit::default() }
    }

    /// As `sakia approval propose` takes it.
    pub fn action_name(&self) -> String {
        self.action().as_str_name().to_ascii_lowercase().replace('_', "-")
    }

    /// The name of its topic, cut, pin, subject or freeze, or else `cluster`.
    pub fn target(&self) -> String {
        match self.action() {
            Action::DeleteCut if self.id > 0 => format!("{}@{}", self.name, self.id),
            Action::ClearFreeze => self.scope().to_string(),
            _ if self.name.is_empty() => "cluster".into(),
            _ => self.name.clone(),
        }
    }

    /// What was asked for, besides the action and the target.
    pub fn terms(&self) -> BTreeMap<String, String> {
        let value = |change: &SettingChange| match change.operation() {
            Operation::Delete => "default".into(),
            _ => change.value.clone(),
        };
        let mut terms = self.policy.as_ref().map(Policy::details).unwrap_or_default();
        terms.extend(self.changes.iter().map(|change| (change.name.clone(), value(change))));
        let offsets: Vec<String> = self.offsets.iter().map(|(index, offset)| format!("{index}={offset}")).collect();
        terms.extend((!offsets.is_empty()).then(|| ("before".into(), offsets.join(","))));
        terms.extend((self.window_ms > 0).then(|| ("window_ms".into(), self.window_ms.to_string())));
        terms
    }

    pub(super) fn scope(&self) -> TopicScope {
        TopicScope { name: self.name.clone(), is_prefix: self.is_prefix }
    }
}

impl State {
    /// The permit as it must be proposed: with the number of what it names, with log ends for the offsets that it leaves
    /// open, with its effects, and with nothing that its action does not use.
    pub fn complete_permit(&self, asked: &Permit) -> Result<Permit, Refusal> {
        let action = Action::try_from(asked.action).map_err(|_| Refusal::unsupported())?;
        if asked.name.len() > NAME_BYTES_MAX {
            return Err(invalid(format!("a name in a proposal has at most {NAME_BYTES_MAX} bytes")));
        }
        let named = Permit::of(action, &asked.name);
        let unnamed = Permit::of(action, "");
        let topic = || {
            let returning =
                || self.undeletes().find(|it| it.name() == asked.name).and_then(|it| self.topic(it.topic_id()));
            let topic = self.topic_named(&asked.name).or_else(returning);
            topic.ok_or_else(|| invalid(format!("there is no topic {:?}", asked.name)))
        };
        let permit = match action {
            Action::DeleteTopic => Permit { id: topic()?.id.0, ..named },
            Action::DeleteRecords => Permit { id: topic()?.id.0, offsets: self.offsets(topic()?, asked)?, ..named },
            Action::ConfigureTopic => Permit { id: topic()?.id.0, changes: changes(Scope::Topic, asked)?, ..named },
            Action::ConfigureCluster => {
                Permit { last_topic: self.topics.last_id, changes: changes(Scope::Cluster, asked)?, ..unnamed }
            }
            Action::ShortenHistory => Permit { window_ms: asked.window_ms, ..unnamed },
            Action::ReleaseHold | Action::EndGrace => unnamed,
            Action::DeleteCut => Permit { id: asked.id, ..named },
            Action::PurgeSchema | Action::ReleasePin if asked.name.is_empty() => {
                return Err(invalid("the name is empty"));
            }
            Action::PurgeSchema | Action::ReleasePin => named,
            Action::ClearFreeze => {
                let unknown = || invalid(format!("there is no freeze of {}; see: sakia freeze list", asked.scope()));
                Permit {
                    id: self.freeze(&asked.scope()).ok_or_else(unknown)?.slot,
                    is_prefix: asked.is_prefix,
                    ..named
                }
            }
            Action::ConfigureApprovals => {
                let policy = asked.policy.clone().unwrap_or_default();
                policy.check()?;
                Permit { policy: Some(policy), ..unnamed }
            }
        };
        Ok(Permit { effects: self.effects(&permit)?, ..permit })
    }

    fn offsets(&self, topic: &Topic, asked: &Permit) -> Result<BTreeMap<i32, i64>, Refusal> {
        let all = (0..topic.partitions).filter(|_| asked.offsets.is_empty()).map(|index| (index, LOG_END));
        let offsets: Vec<(i32, i64)> = all.chain(asked.offsets.clone()).collect();
        if offsets.len() > PARTITIONS_MAX {
            return Err(invalid(format!(
                "a proposal names at most {PARTITIONS_MAX} partitions; choose some with --before"
            )));
        }
        let checked = |(index, offset)| match topic.partition(index).and_then(|at| self.log(at)).map(|log| log.end().0)
        {
            None => Err(invalid(format!("topic {} has no partition {index}", topic.name))),
            Some(end) if offset == LOG_END => Ok((index, end)),
            Some(end) if (0..=end).contains(&offset) => Ok((index, offset)),
            Some(end) => Err(invalid(format!("partition {index} has no offset {offset}; it ends at {end}"))),
        };
        offsets.into_iter().map(checked).collect()
    }
}

/// [`Permit::terms`] must show all that they do.
fn changes(scope: Scope, asked: &Permit) -> Result<Vec<SettingChange>, Refusal> {
    let is_plain = |it: &SettingChange| {
        scope.find(&it.name).is_some()
            && matches!(Operation::try_from(it.operation), Ok(Operation::Set | Operation::Delete))
    };
    match asked.changes.iter().find(|change| !is_plain(change)) {
        Some(change) => Err(invalid(format!("{:.100} is no setting that can be set or reset there", change.name))),
        None if (1..=CHANGES_MAX).contains(&asked.changes.len()) => Ok(asked.changes.clone()),
        None => Err(invalid(format!("such a proposal changes 1 to {CHANGES_MAX} settings"))),
    }
}
