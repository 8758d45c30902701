//! The steps of a proposal. What needs one is in `guard`.

use super::*;
use crate::proto::governance_command::{self, Request};
use crate::proto::permit::Action;
use crate::proto::{DeleteTopic, Permit, Policy, Proposal, Statement, Step, Trim, step};
use crate::signing::SigningKey;
use crate::{PermitStatus, TopicId};

pub(super) const ALICE: u8 = 1;
pub(super) const BOB: u8 = 2;
const CAROL: u8 = 3;
pub(super) const STRANGER: u8 = 9;
const REFUSED: Result<(), Code> = Err(Code::PolicyViolation);

fn key(who: u8) -> SigningKey {
    SigningKey::from_seed(&[who; 32]).unwrap()
}

fn policy(people: &[u8], prefixes: &[&str], approvals: u32) -> Policy {
    let approvers = people.iter().enumerate().map(|(at, who)| (format!("person {at}"), key(*who).public().into()));
    Policy { approvers: approvers.collect(), prefixes: prefixes.iter().map(|it| it.to_string()).collect(), approvals }
}

impl Cluster {
    /// With the topic "t", which has ten records.
    pub(super) fn guarding(prefixes: &[&str]) -> (Cluster, PartitionId) {
        let (mut cluster, [at]) = Cluster::newest_with_topic();
        cluster.append_one(batch(at, 10)).unwrap();
        cluster.step(step::Kind::Configure(policy(&[ALICE, BOB, CAROL], prefixes, 1)), None).unwrap();
        (cluster, at)
    }

    fn signed_for(&self, cluster_id: u8, kind: step::Kind, who: Option<u8>) -> Request {
        let step = Some(Step { kind: Some(kind) });
        let slot = self.state.slot().0;
        let statement = Statement { cluster_id: vec![cluster_id], time_ms: self.now_ms, slot, step: step.clone() };
        Request { step, signature: who.map(|who| statement.sign(&key(who))), cluster_id: vec![1] }
    }

    pub(super) fn request(&self, kind: step::Kind, who: Option<u8>) -> Kind {
        governance_command::Kind::Request(self.signed_for(1, kind, who)).into()
    }

    pub(super) fn step(&mut self, kind: step::Kind, who: Option<u8>) -> Result<(), Code> {
        self.run(self.request(kind, who)).map(drop)
    }

    fn proposal(&self, permit: Permit) -> Proposal {
        let permit = Some(self.state.complete_permit(&permit).unwrap());
        Proposal { id: self.state.slot().0 as u32, permit, reason: "because".into() }
    }

    fn propose(&mut self, permit: Permit) -> Proposal {
        let proposal = self.proposal(permit);
        self.step(step::Kind::Propose(proposal.clone()), Some(ALICE)).unwrap();
        proposal
    }

    fn approve(&mut self, proposal: &Proposal, who: u8) -> Result<(), Code> {
        self.step(step::Kind::Approve(proposal.clone()), Some(who))
    }

    pub(super) fn permit(&mut self, permit: Permit) -> Proposal {
        let proposal = self.propose(permit);
        self.approve(&proposal, BOB).unwrap();
        proposal
    }

    fn cut_off(&mut self, at: PartitionId, log_start: i64) -> Result<(), Code> {
        self.run(Kind::Trim(Trim { partition: Some(at.into()), log_start })).map(drop)
    }

    fn delete(&mut self, topic: TopicId) -> Result<(), Code> {
        self.run(Kind::DeleteTopic(DeleteTopic { topic: topic.0 })).map(drop)
    }

    fn statuses(&self) -> Vec<PermitStatus> {
        self.state.proposals().map(|it| it.status(self.state.policy(), self.now_ms)).collect()
    }
}

fn deletion() -> Permit {
    Permit::of(Action::DeleteTopic, "t")
}

fn trims(offsets: &[(i32, i64)]) -> Permit {
    Permit { offsets: offsets.iter().copied().collect(), ..Permit::of(Action::DeleteRecords, "t") }
}

#[test]
fn a_permit_takes_enough_other_people() {
    let (mut cluster, [at]) = Cluster::newest_with_topic();
    cluster.step(step::Kind::Configure(policy(&[ALICE, BOB, CAROL], &[""], 2)), None).unwrap();
    let unsigned = step::Kind::Propose(cluster.proposal(deletion()));
    assert_eq!(cluster.step(unsigned.clone(), None), Err(Code::InvalidRequest));
    assert_eq!(cluster.step(unsigned, Some(STRANGER)), REFUSED);
    let proposal = cluster.propose(deletion());
    assert_eq!(
        [ALICE, STRANGER, BOB, BOB].map(|who| cluster.approve(&proposal, who)),
        [REFUSED, REFUSED, Ok(()), Ok(())]
    );
    assert_eq!((cluster.delete(at.topic), cluster.statuses()), (REFUSED, vec![PermitStatus::Pending]));
    cluster.approve(&proposal, CAROL).unwrap();
    assert_eq!((cluster.delete(at.topic), cluster.statuses()), (Ok(()), vec![PermitStatus::Spent]));
    assert_eq!(cluster.state.proposals().next().unwrap().spent[&0], cluster.state.slot().0);
}

#[test]
fn a_signature_is_good_for_one_step_in_one_cluster_for_a_short_time() {
    let (mut cluster, at) = Cluster::guarding(&["t"]);
    let harmless = cluster.propose(trims(&[(0, 1)]));
    let harmful = cluster.propose(deletion());
    let approval = || step::Kind::Approve(harmful.clone());
    let signature = cluster.signed_for(1, step::Kind::Approve(harmless.clone()), Some(BOB)).signature;
    let moved = Request { signature, ..cluster.signed_for(1, approval(), None) };
    let misread = cluster.signed_for(1, step::Kind::Approve(Proposal { id: harmful.id, ..harmless }), Some(BOB));
    let old = cluster.signed_for(1, approval(), Some(BOB));
    for request in [moved, misread, cluster.signed_for(2, approval(), Some(BOB))] {
        assert_eq!(cluster.run(governance_command::Kind::Request(request).into()).map(drop), REFUSED);
    }
    cluster.now_ms += 6 * MINUTE_MS;
    assert_eq!(cluster.run(governance_command::Kind::Request(old).into()).map(drop), REFUSED);
    assert_eq!(cluster.delete(at.topic), REFUSED);
}

#[test]
fn each_partition_is_trimmed_once_up_to_its_offset_whatever_is_sent_again() {
    let (mut cluster, at) = Cluster::guarding(&["t"]);
    cluster.run(Kind::GrowTopic(crate::proto::GrowTopic { topic: at.topic.0, partitions: 3 })).unwrap();
    let [second, third] = [1, 2].map(|index| PartitionId { index, ..at });
    cluster.append(&[batch(second, 4), batch(third, 4)]);
    let proposal = cluster.proposal(trims(&[(0, 5), (1, -1)]));
    let proposing = cluster.request(step::Kind::Propose(proposal.clone()), Some(ALICE));
    cluster.run(proposing.clone()).unwrap();
    let steps = [proposing, cluster.request(step::Kind::Approve(proposal), Some(BOB))];
    let send = |cluster: &mut Cluster| steps.clone().map(|step| cluster.run(step).map(drop));
    assert_eq!(send(&mut cluster), [Ok(()); 2]);
    cluster.append_one(batch(second, 1)).unwrap();
    assert_eq!([(at, 6), (second, -1), (third, 1)].map(|(at, start)| cluster.cut_off(at, start)), [REFUSED; 3]);
    assert_eq!([3, 3, 5].map(|start| cluster.cut_off(at, start)), [Ok(()), Ok(()), REFUSED]);
    assert_eq!(cluster.statuses(), [PermitStatus::Approved]);
    cluster.cut_off(second, 4).unwrap();

    cluster.take_over(&member(2, 2, ""));
    assert_eq!((send(&mut cluster), cluster.cut_off(at, 5)), ([Ok(()); 2], REFUSED));
    cluster.now_ms += 30 * MINUTE_MS;
    cluster.propose(deletion());
    assert_eq!(
        (cluster.statuses(), send(&mut cluster)),
        (vec![PermitStatus::Pending], [REFUSED, Err(Code::InvalidRequest)])
    );
}

#[test]
fn a_late_approval_does_not_count_for_the_same_proposal_when_it_is_made_again() {
    let (mut cluster, at) = Cluster::guarding(&["t"]);
    let proposal = cluster.propose(trims(&[(0, 5)]));
    cluster.now_ms += 29 * MINUTE_MS;
    let approval = cluster.request(step::Kind::Approve(proposal.clone()), Some(BOB));
    cluster.run(approval.clone()).unwrap();
    cluster.cut_off(at, 1).unwrap();
    cluster.now_ms += MINUTE_MS;
    cluster.propose(deletion());
    cluster.step(step::Kind::Propose(proposal), Some(ALICE)).unwrap();
    assert_eq!((cluster.run(approval).map(drop), cluster.cut_off(at, 2)), (REFUSED, REFUSED));
}

#[test]
fn a_permit_ends_when_it_expires_or_is_withdrawn_and_is_for_no_later_topic_of_that_name() {
    let (mut cluster, at) = Cluster::guarding(&["t"]);
    let withdrawn = cluster.permit(deletion());
    cluster.step(step::Kind::Withdraw(withdrawn.id), None).unwrap();
    assert_eq!((cluster.delete(at.topic), cluster.approve(&withdrawn, CAROL)), (REFUSED, Err(Code::InvalidRequest)));
    cluster.permit(deletion());
    cluster.now_ms += 30 * MINUTE_MS;
    assert_eq!((cluster.delete(at.topic), cluster.statuses()[1]), (REFUSED, PermitStatus::Expired));

    cluster.permit(deletion());
    cluster.now_ms += 1;
    cluster.permit(deletion());
    cluster.freeze("t");
    assert_eq!((cluster.delete(at.topic), cluster.statuses()), (REFUSED, vec![PermitStatus::Approved; 2]));
    cluster.permit(Permit::of(Action::ClearFreeze, "t"));
    cluster.step(cluster.clearing("t"), None).unwrap();
    cluster.delete(at.topic).unwrap();
    assert_eq!(cluster.statuses()[..2], [PermitStatus::Spent, PermitStatus::Approved]);
    let later = TopicId(cluster.create("t", 1, &[]).unwrap());
    assert_eq!(cluster.delete(later), REFUSED);
}

#[test]
fn the_policy_changes_only_as_permitted_and_that_ends_what_was_approved() {
    let (mut cluster, at) = Cluster::guarding(&["t"]);
    let wanted = policy(&[ALICE, BOB], &["t", "u"], 1);
    cluster.permit(deletion());
    cluster.permit(Permit { policy: Some(wanted.clone()), ..Permit::of(Action::ConfigureApprovals, "") });
    let swapped =
        Permit { policy: Some(policy(&[ALICE, STRANGER], &["u"], 1)), ..Permit::of(Action::ConfigureApprovals, "") };
    assert_eq!(
        cluster.state.complete_permit(&swapped).unwrap().effects,
        [
            r#"replaces the key of "person 1""#,
            r#"removes the approver "person 2""#,
            "stops guarding t*",
            "begins to guard u*"
        ]
    );
    for other in [Policy::default(), policy(&[ALICE, STRANGER], &["t", "u"], 1), policy(&[ALICE, BOB], &["u"], 1)] {
        assert_eq!(cluster.step(step::Kind::Configure(other), None), REFUSED);
    }
    cluster.step(step::Kind::Configure(wanted), None).unwrap();
    assert_eq!(
        (cluster.delete(at.topic), cluster.statuses()),
        (REFUSED, vec![PermitStatus::Withdrawn, PermitStatus::Spent])
    );
    cluster.run(governance_command::Kind::Reset(true).into()).unwrap();
    cluster.delete(at.topic).unwrap();
}

#[test]
fn a_policy_that_one_person_could_meet_or_nobody_could_is_refused() {
    let (mut cluster, _) = Cluster::newest_with_topic();
    let many: Vec<u8> = (0..33).collect();
    for unfit in [
        policy(&[ALICE], &[""], 1),
        policy(&[ALICE, BOB], &[""], 0),
        policy(&[ALICE, BOB], &[""], 2),
        policy(&[ALICE, ALICE], &[""], 1),
        policy(&[ALICE, BOB], &[], 1),
        policy(&[ALICE, BOB], &["t*"], 1),
        policy(&many, &[""], 1),
    ] {
        assert_eq!(cluster.step(step::Kind::Configure(unfit), None), Err(Code::InvalidRequest));
    }
}

#[test]
fn one_approvers_proposals_are_bounded_and_lock_no_other_out() {
    let (mut cluster, _) = Cluster::guarding(&["t"]);
    cluster.create("t.wide", 10_000, &[]).unwrap();
    let wide = cluster.proposal(Permit::of(Action::DeleteRecords, "t.wide"));
    let mut propose = |id, who| cluster.step(step::Kind::Propose(Proposal { id, ..wide.clone() }), Some(who));
    let first_refused = (0..100).find(|id| propose(*id, ALICE) == REFUSED).unwrap();
    assert_eq!((first_refused > 10, propose(first_refused, BOB)), (true, Ok(())));
}
