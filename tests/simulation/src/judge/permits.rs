//! Every guarded loss in the journal must spend a permit in its own entry. The judge keeps its own books of the
//! proposals, and counts a signature only if an operator has told it of signing that very step.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use sakia_state::proto::permit::Action;
use sakia_state::proto::{
    CutFact, Freeze, GovernanceFact, Permit, Policy, Proposal, ProposalStep, Signature, Step, cut_fact, fact,
    governance_fact, step,
};
use sakia_state::settings::Overrides;
use sakia_state::{PartitionId, TopicId};

use super::freezes::{Change, covers};
use crate::run::{Check, Run};

/// The one setting that operators lower.
pub(crate) const RETENTION_BYTES: &str = "retention.bytes";

#[derive(Default)]
pub(crate) struct Permits {
    /// The step that each honest signature is of.
    signed: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The signatures with which a freeze has been set.
    froze: BTreeSet<Vec<u8>>,
    proposals: BTreeMap<u32, Account>,
}

#[derive(Default)]
struct Account {
    proposal: Proposal,
    /// The proposer's too.
    keys: BTreeSet<Vec<u8>>,
    /// The entry from which it had enough of them.
    approved_in: Option<u64>,
    is_void: bool,
    /// What its topic kept when it was proposed, which is what its approvers read.
    bytes_kept: u64,
    /// Its topic's settings or its cuts have changed since, so its effects may have too.
    is_overtaken: bool,
    spent: BTreeSet<i32>,
}

/// What holds at some fact of an entry.
struct Walk<'a> {
    run: &'a Run,
    change: Change<'a>,
    policy: &'a Policy,
    freezes: Vec<&'a Freeze>,
    settings: BTreeMap<TopicId, &'a Overrides>,
    /// Each permit and part that the entry has spent, and whether a loss has claimed it.
    spent: Vec<(Permit, i32, bool)>,
}

pub(crate) fn guards(policy: &Policy, topic: &str) -> bool {
    policy.prefixes.iter().any(|prefix| topic.starts_with(prefix))
}

fn bytes_kept(value: Option<&String>) -> u64 {
    value.and_then(|value| value.parse().ok()).unwrap_or(u64::MAX)
}

impl Permits {
    pub fn signed(&mut self, signature: &Signature, step: &Step) {
        self.signed.insert([&signature.key[..], &signature.signature].concat(), step.encode_to_vec());
    }

    /// Whether a proposal has been a permit since entry `since`, with this part unspent.
    pub fn has_stood(&self, id: u32, part: i32, since: u64) -> bool {
        self.proposals.get(&id).is_some_and(|account| {
            !account.is_void && !account.spent.contains(&part) && account.approved_in.is_some_and(|slot| slot <= since)
        })
    }

    pub fn is_overtaken(&self, id: u32) -> bool {
        self.proposals.get(&id).is_some_and(|account| account.is_overtaken)
    }

    fn note_overtaken(&mut self, fact: &fact::Kind) {
        for account in self.proposals.values_mut() {
            let Some(permit) = &account.proposal.permit else { continue };
            account.is_overtaken |= match (permit.action(), fact) {
                (Action::ConfigureTopic, fact::Kind::TopicConfigured(it)) => it.topic == permit.id,
                (Action::DeleteCut, fact::Kind::Cut(CutFact { kind: Some(kind) })) => match kind {
                    cut_fact::Kind::Taken(it) => it.name == permit.name,
                    cut_fact::Kind::Defined(it) => it.name == permit.name,
                    cut_fact::Kind::Deleted(it) => it.name == permit.name,
                },
                _ => false,
            };
        }
    }

    /// The key, if it is an approver's who has signed this step.
    fn signer(&self, walk: &Walk<'_>, signature: Option<&Signature>, kind: step::Kind) -> Option<Vec<u8>> {
        let step = Step { kind: Some(kind) };
        let signature = signature.filter(|it| {
            walk.policy.approvers.values().any(|key| *key == it.key)
                && self.signed.get(&[&it.key[..], &it.signature].concat()) == Some(&step.encode_to_vec())
        });
        walk.demand(signature.is_some(), format_args!("has {step:?}, which no approver has signed"));
        signature.map(|it| it.key.clone())
    }

    pub(super) fn check_entry(&mut self, run: &Run, change: Change<'_>) {
        let (policy, freezes) = (change.before.policy(), change.before.freezes().collect());
        let mut walk = Walk { run, change, policy, freezes, settings: BTreeMap::new(), spent: Vec::new() };
        for fact in change.facts() {
            match fact {
                fact::Kind::Governance(GovernanceFact { kind: Some(kind) }) => self.follow(&mut walk, kind),
                other => {
                    walk.check_loss(other);
                    self.note_overtaken(other);
                }
            }
        }
        for (permit, ..) in walk.spent.iter().filter(|(.., is_claimed)| !is_claimed) {
            walk.demand(false, format_args!("spends {permit:?} on nothing"));
        }
        walk.demand(walk.policy == change.after.policy(), format_args!("changes the policy by no fact"));
    }

    fn follow<'a>(&mut self, walk: &mut Walk<'a>, kind: &'a governance_fact::Kind) {
        use governance_fact::Kind::*;
        match kind {
            Frozen(freeze) => {
                if let Some(signature) = &freeze.signature {
                    let asked =
                        Freeze { scope: freeze.scope.clone(), reason: freeze.reason.clone(), ..Freeze::default() };
                    self.signer(walk, Some(signature), step::Kind::Freeze(asked));
                    walk.demand(self.froze.insert(signature.signature.clone()), format_args!("repeats {freeze:?}"));
                    walk.run.count("signed freezes");
                }
                walk.freezes.retain(|it| it.scope != freeze.scope);
                walk.freezes.push(freeze);
            }
            Cleared(cleared) => {
                let Some(freeze) = walk.freezes.extract_if(.., |it| it.scope == cleared.scope).next() else { return };
                let scope = freeze.scope();
                if guards(walk.policy, &scope.name) || walk.policy.prefixes.iter().any(|it| covers(scope, it)) {
                    let is_for_it =
                        |it: &Permit, _| (it.id, &it.name, it.is_prefix) == (freeze.slot, &scope.name, scope.is_prefix);
                    walk.claim(Action::ClearFreeze, "freezes cleared by permit", is_for_it);
                } else if freeze.signature.is_some() && !walk.policy.approvers.is_empty() {
                    let asked = Freeze { scope: freeze.scope.clone(), slot: freeze.slot, ..Freeze::default() };
                    self.signer(walk, cleared.signature.as_ref(), step::Kind::Clear(asked));
                }
            }
            Configured(policy) => {
                if !walk.policy.approvers.is_empty() {
                    let is_for_it = |it: &Permit, _| it.policy.as_ref() == Some(policy);
                    walk.claim(Action::ConfigureApprovals, "policies changed by permit", is_for_it);
                }
                self.proposals.values_mut().for_each(|account| account.is_void = true);
                walk.policy = policy;
            }
            Proposed(record) => {
                let proposal = record.proposal.clone().unwrap_or_default();
                let key = self.signer(walk, record.proposer.as_ref(), step::Kind::Propose(proposal.clone()));
                let keys = key.into_iter().collect();
                let bytes_kept = walk.bytes_kept_by(TopicId(proposal.permit.as_ref().map_or(0, |it| it.id)));
                let account = Account { proposal, keys, bytes_kept, ..Account::default() };
                let is_new = self.proposals.insert(record.id(), account).is_none();
                walk.demand(is_new, format_args!("makes proposal {} again", record.id()));
            }
            Approved(ProposalStep { id, signature, .. }) => {
                let proposal = self.proposals.get(id).map(|it| it.proposal.clone()).unwrap_or_default();
                let key = self.signer(walk, signature.as_ref(), step::Kind::Approve(proposal));
                let Some(account) = self.proposals.get_mut(id) else { return };
                account.keys.extend(key);
                if account.keys.len() > walk.policy.approvals.max(1) as usize {
                    account.approved_in.get_or_insert(walk.change.entry.body.slot);
                }
            }
            Withdrawn(ProposalStep { id, .. }) | Forgotten(id) => {
                self.proposals.entry(*id).and_modify(|account| account.is_void = true);
                walk.run.count("proposals withdrawn");
            }
            Spent(ProposalStep { id, part, .. }) => {
                let is_usable = self.has_stood(*id, *part, u64::MAX);
                walk.demand(is_usable, format_args!("spends part {part} of {id}: unapproved, withdrawn or spent"));
                let Some(account) = self.proposals.get_mut(id) else { return };
                account.spent.insert(*part);
                let permit = account.proposal.permit.clone().unwrap_or_default();
                let is_as_read = permit.action() != Action::ConfigureTopic
                    || walk.bytes_kept_by(TopicId(permit.id)) == account.bytes_kept;
                walk.demand(is_as_read, format_args!("spends {id} on other settings than its approvers read"));
                walk.spent.push((permit, *part, false));
                let takeover = walk.change.before.takeovers().max();
                if takeover.is_some_and(|slot| Some(slot.0) > account.approved_in) {
                    walk.run.count("permits spent after a takeover");
                }
            }
        }
    }
}

impl<'a> Walk<'a> {
    fn demand(&self, holds: bool, detail: std::fmt::Arguments<'_>) {
        self.run.demand(holds, Check::Unapproved, format_args!("entry {} {detail}", self.change.entry.body.slot));
    }

    fn bytes_kept_by(&self, topic: TopicId) -> u64 {
        let settings = self.settings.get(&topic).copied().or(self.change.before.topic(topic).map(|it| &it.overrides));
        bytes_kept(settings.and_then(|it| it.get(RETENTION_BYTES)))
    }

    /// A loss needs a permit that the entry has spent and no other loss has claimed. One permit can delete several cuts.
    fn claim(&mut self, action: Action, what: &'static str, is_for_it: impl Fn(&Permit, i32) -> bool) {
        let found = self.spent.iter_mut().rev().find(|(permit, part, is_claimed)| {
            permit.action() == action && is_for_it(permit, *part) && (!is_claimed || action == Action::DeleteCut)
        });
        let is_found = found.map(|(.., is_claimed)| *is_claimed = true).is_some();
        self.demand(is_found, format_args!("has no permit for its {action:?}"));
        self.run.count(what);
    }

    fn check_loss(&mut self, fact: &'a fact::Kind) {
        let (change, policy) = (self.change, self.policy);
        let is_guarded = |topic| guards(policy, change.name_of(topic));
        match fact {
            fact::Kind::TopicDeleted(deleted) if is_guarded(TopicId(deleted.topic)) => {
                self.claim(Action::DeleteTopic, "topics deleted by permit", |it, _| it.id == deleted.topic);
            }
            fact::Kind::Trimmed(trim) => {
                let PartitionId { topic, index } = trim.partition.into();
                // Nobody but retention trims a topic that has this setting, and it trims no other.
                let expires = change.before.topic(topic).is_some_and(|it| it.overrides.contains_key("retention.ms"));
                if is_guarded(topic) && !expires {
                    self.claim(Action::DeleteRecords, "trims by permit", |it, part| {
                        (it.id, part) == (topic.0, index) && it.offsets.get(&index) >= Some(&trim.log_start)
                    });
                }
            }
            fact::Kind::TopicConfigured(configured) => {
                let topic = TopicId(configured.topic);
                let old = self.bytes_kept_by(topic);
                self.settings.insert(topic, &configured.settings);
                let new = self.bytes_kept_by(topic);
                if is_guarded(topic) && new < old {
                    self.claim(Action::ConfigureTopic, "retention lowered by permit", |it, _| {
                        it.id == topic.0 && it.changes.iter().any(|it| bytes_kept(Some(&it.value)) <= new)
                    });
                }
            }
            fact::Kind::Cut(CutFact { kind: Some(cut_fact::Kind::Deleted(name)) }) => {
                let mut cuts = change.before.cuts().filter(|cut| (&cut.name, cut.epoch) == (&name.name, name.epoch));
                let is_kept = cuts.any(|cut| {
                    cut.pin && !cut.is_periodic && cut.topics.iter().any(|topic| guards(policy, &topic.name))
                });
                let is_for_it = |it: &Permit, _| it.name == name.name && [0, name.epoch].contains(&it.id);
                // The cut for which a permit was spent may be as young as this entry.
                if is_kept || self.spent.iter().any(|(it, ..)| it.action() == Action::DeleteCut && is_for_it(it, 0)) {
                    self.claim(Action::DeleteCut, "cuts deleted by permit", is_for_it);
                }
            }
            _ => {}
        }
    }
}
