use super::approvals::{ALICE, BOB, STRANGER};
use super::imports::{importing, open, part};
use super::undeletes::undeleting;
use super::*;
use crate::proto::{
    AddToTransaction, Appended, DeleteTopic, EndTransaction, Freeze, ImportedPart, InitTransactions, NewExtent,
    TopicScope, Trim, fact, step, undelete_command,
};

pub(super) fn of(scope: &str) -> Freeze {
    let scope = TopicScope { name: scope.trim_end_matches('*').into(), is_prefix: scope.ends_with('*') };
    Freeze { scope: Some(scope), reason: "because".into(), ..Freeze::default() }
}

impl Cluster {
    pub(super) fn freeze(&mut self, scope: &str) {
        self.step(step::Kind::Freeze(of(scope)), None).unwrap();
    }

    pub(super) fn clearing(&self, scope: &str) -> step::Kind {
        step::Kind::Clear(self.state.freeze(of(scope).scope()).unwrap().clone())
    }
}

#[test]
fn a_freeze_holds_from_its_place_in_the_entry_and_gives_the_ends_there() {
    let (mut cluster, [at]) = Cluster::newest_with_topic();
    let upload = cluster.next_upload();
    let freeze = cluster.request(step::Kind::Freeze(of("t")), None);
    let frozen = cluster.entry(|draft| {
        decide_unaudited(draft, flush(Some(upload), &[batch(at, 2)]));
        let frozen = decide_unaudited(draft, freeze);
        decide_unaudited(draft, flush(Some(ObjectName { counter: 1, ..upload }), &[batch(at, 1)]));
        frozen
    });
    let Some(outcome::Kind::Frozen(frozen)) = frozen.kind else { panic!("{frozen:?}") };
    assert_eq!((frozen.freeze.unwrap().slot, &frozen.topics[0].ends[..]), (cluster.state.slot().0, &[2][..]));
    assert_eq!(cluster.log(at).end().0, 2);
}

#[test]
fn a_literal_outranks_a_prefix_and_a_longer_prefix_a_shorter_and_later_topics_are_covered() {
    let (mut cluster, _) = Cluster::newest_with_topic();
    ["a*", "ab*", "abd*"].into_iter().for_each(|scope| cluster.freeze(scope));
    let topics = ["abc", "ab", "ac", "b"].map(|name| crate::TopicId(cluster.create(name, 1, &[]).unwrap()));
    cluster.freeze("ab");
    let scopes = |cluster: &Cluster| topics.map(|id| cluster.state.freeze_of(id).map(|it| it.scope().to_string()));
    assert_eq!(scopes(&cluster), [Some("ab*".into()), Some("ab".into()), Some("a*".into()), None]);
    cluster.step(cluster.clearing("ab*"), None).unwrap();
    cluster.freeze("*");
    assert_eq!(scopes(&cluster).map(Option::unwrap), ["a*", "ab", "a*", "*"]);
}

#[test]
fn nothing_is_written_or_lost_but_a_retry_gets_its_offset_and_a_transaction_ends() {
    let (mut cluster, _) = Cluster::newest_with_topic();
    let at = PartitionId::new(cluster.create("both", 2, &[("cleanup.policy", "compact,delete")]).unwrap(), 0);
    let init = InitTransactions { transactional_id: "a".into(), timeout_ms: 60_000, ..InitTransactions::default() };
    let (producer, transactor) = (cluster.register(), cluster.identity(Kind::InitTransactions(init)).unwrap());
    cluster.append_one(batch(at, 2)).unwrap();
    cluster.append(&[sequenced(at, producer, 0, 3), transactional(sequenced(at, transactor, 0, 1), true)]);
    cluster.freeze("both");

    let refused = Err(Code::PolicyViolation);
    let batches = [(0, 3), (3, 1), (4, 1)].map(|(sequence, count)| sequenced(at, producer, sequence, count));
    assert_eq!(cluster.append(&batches), [Ok(2), refused, refused]);
    assert_eq!(cluster.append(&[batch(at, 1), transactional(sequenced(at, transactor, 1, 1), true)]), [refused; 2]);
    let partitions = vec![PartitionId { index: 1, ..at }.into()];
    for command in [
        Kind::AddToTransaction(AddToTransaction {
            transactional_id: "a".into(),
            producer: Some(transactor),
            partitions,
        }),
        Kind::Trim(Trim { partition: Some(at.into()), log_start: 1 }),
        Kind::DeleteTopic(DeleteTopic { topic: at.topic.0 }),
    ] {
        assert_eq!(cluster.run(command), Err(Code::PolicyViolation));
    }
    assert!(!cluster.expires(at));
    let extents = cluster.extents(at);
    cluster.compacts(at);
    assert_eq!(cluster.extents(at), extents);
    let end =
        EndTransaction { transactional_id: "a".into(), producer: Some(transactor), commit: true, bumps_epoch: false };
    cluster.run(Kind::EndTransaction(end)).unwrap();

    cluster.step(cluster.clearing("both"), None).unwrap();
    assert_eq!(cluster.append(&batches), [Ok(2), Ok(7), Ok(8)]);
    cluster.compacts(at);
    assert_ne!(cluster.extents(at)[0], extents[0]);
    assert!(cluster.expires(at));
}

#[test]
fn the_gate_refuses_the_facts_of_a_command_that_forgets_to_ask() {
    let (mut cluster, [at]) = Cluster::newest_with_topic();
    cluster.append_one(batch(at, 2)).unwrap();
    cluster.freeze("t");
    let run = NewExtent { topic: at.topic.0, base_offset: 2, count: 1, ..NewExtent::default() };
    let imported = crate::proto::import_fact::Kind::Part(part(at, 2, 2..2, 1));
    for fact in [
        fact::Kind::Appended(Appended { upload: None, runs: vec![run] }),
        fact::Kind::Trimmed(Trim { partition: Some(at.into()), log_start: 1 }),
        fact::Kind::TopicDeleted(DeleteTopic { topic: at.topic.0 }),
        fact::Kind::Imported(crate::proto::ImportFact { kind: Some(imported) }),
    ] {
        assert!(cluster.entry(|draft| draft.record(fact)).is_err() && cluster.facts.is_empty());
    }
}

#[test]
fn an_import_and_an_undelete_wait_but_the_sources_transactions_can_be_aborted() {
    let (mut cluster, at) = importing();
    assert_eq!(cluster.import(ImportedPart { open: vec![open(7, 1)], ..part(at, 0, 0..3, 0) }), Ok(true));
    cluster.freeze("t");
    assert_eq!([part(at, 3, 3..5, 0), part(at, 3, 3..3, 2)].map(|part| cluster.import(part)), [Ok(false); 2]);
    cluster.promote(true, Vec::new()).unwrap();
    assert_eq!((cluster.log(at).start().0, cluster.log(at).last_stable_offset().0), (0, 4));

    let (mut cluster, source, topic) = undeleting();
    cluster.freeze("u*");
    assert_eq!(cluster.import(part(PartitionId { topic, index: 0 }, 0, 0..3, 0)), Ok(false));
    let mut again = cluster.state.undeletes().next().unwrap().clone();
    again.topic.iter_mut().for_each(|topic| (topic.name, topic.uuid) = ("u2".into(), vec![8; 16]));
    let finish = undelete_command::Kind::Finish(cluster.state.progress_as(source, topic));
    for command in [finish, undelete_command::Kind::Begin(again)] {
        assert_eq!(cluster.run(command.into()), Err(Code::PolicyViolation));
    }
}

#[test]
fn a_signed_freeze_takes_an_approver_to_clear_and_neither_step_can_be_replayed() {
    let (mut cluster, _) = Cluster::guarding(&["other"]);
    assert_eq!(cluster.step(step::Kind::Freeze(of("t")), Some(STRANGER)), Err(Code::PolicyViolation));
    cluster.freeze("t");
    let reworded = step::Kind::Freeze(Freeze { reason: "another".into(), ..of("t") });
    assert_eq!(cluster.step(reworded, Some(ALICE)), Err(Code::InvalidRequest));
    let set = cluster.request(step::Kind::Freeze(of("t")), Some(ALICE));
    cluster.run(set.clone()).unwrap();
    cluster.step(step::Kind::Freeze(Freeze { reason: "another".into(), ..of("t") }), None).unwrap();
    assert!(cluster.facts.is_empty());
    assert_eq!(cluster.step(cluster.clearing("t"), None), Err(Code::PolicyViolation));

    let clear = cluster.request(cluster.clearing("t"), Some(BOB));
    cluster.run(clear.clone()).unwrap();
    assert_eq!((cluster.run(set), cluster.state.freezes().count()), (Err(Code::PolicyViolation), 0));
    cluster.step(step::Kind::Freeze(of("t")), Some(ALICE)).unwrap();
    cluster.run(clear).unwrap();
    assert_eq!(cluster.state.freezes().count(), 1);
}

#[test]
fn a_copy_keeps_the_freezes_and_the_policy_but_no_proposal_and_may_leave_a_frozen_topic_out() {
    let (mut cluster, at) = Cluster::guarding(&["t"]);
    cluster.freeze("t");
    cluster.permit(crate::proto::Permit::of(crate::proto::permit::Action::DeleteTopic, "t"));
    let copy = cluster.restored().state;
    assert!(copy.freeze_of(at.topic).is_some() && copy.policy() == cluster.state.policy());
    assert_eq!((cluster.state.proposals().count(), copy.proposals().count()), (1, 0));
    assert_eq!(cluster.state.without_open_work(|_| false).unwrap().topics().count(), 0);
}
