use super::*;
use crate::proto::{CutDefinition, CutName, CutOpen, DeleteTopic, InitTransactions, TakeDueCuts, Trim, cut_command};

fn definition(name: &str, every_ms: i64, keep: u32, pin: bool) -> CutDefinition {
    CutDefinition { name: name.into(), every_ms, keep, topics: Vec::new(), pin }
}

impl Cluster {
    fn cut(&mut self, kind: cut_command::Kind) -> Result<outcome::Kind, Code> {
        self.run(kind.into())
    }

    /// The epochs that are kept a minute later.
    fn epochs_later(&mut self) -> Vec<u64> {
        self.now_ms += MINUTE_MS;
        self.cut(cut_command::Kind::TakeDue(TakeDueCuts {})).unwrap();
        self.state.cuts().map(|cut| cut.epoch).collect()
    }
}

#[test]
fn a_cut_is_of_the_entry_before_its_own_and_names_the_open_transactions() {
    let (mut cluster, [at]) = Cluster::newest_with_topic();
    let init = InitTransactions { transactional_id: "a".into(), timeout_ms: 60_000, ..InitTransactions::default() };
    let producer = cluster.identity(Kind::InitTransactions(init)).unwrap();
    cluster.append(&[batch(at, 2), transactional(sequenced(at, producer, 0, 3), true)]);
    let slot = cluster.state.slot().0;
    let upload = cluster.next_upload();
    cluster.entry(|draft| {
        decide_unaudited(draft, flush(Some(upload), &[batch(at, 1)]));
        decide_unaudited(draft, cut_command::Kind::Take(definition("c", 0, 0, false)).into());
    });
    let cut = cluster.state.cuts().next().unwrap();
    assert_eq!((cut.slot, &cut.topics[0].ends[..], cluster.log(at).end().0), (slot, &[5][..], 6));
    assert_eq!(cut.topics[0].open, [CutOpen { partition: 0, producer_id: producer.producer_id, first_offset: 2 }]);
}

#[test]
fn periodic_cuts_keep_the_newest_and_neither_expiry_nor_a_deletion_pushes_one_out() {
    let (mut cluster, [at]) = Cluster::newest_with_topic();
    let chosen = CutDefinition { topics: vec!["t".into()], ..definition("c", MINUTE_MS, 2, true) };
    cluster.cut(cut_command::Kind::Define(chosen)).unwrap();
    assert_eq!(cluster.epochs_later(), [1]);
    assert_eq!(cluster.epochs_later(), [1]);
    for kept in [[1, 2], [2, 3]] {
        cluster.append(&[batch(at, 1)]);
        assert_eq!(cluster.epochs_later(), kept);
    }
    cluster.run(Kind::Trim(Trim { partition: Some(at.into()), log_start: 2 })).unwrap();
    assert_eq!(cluster.epochs_later(), [2, 3]);
    cluster.run(Kind::DeleteTopic(DeleteTopic { topic: at.topic.0 })).unwrap();
    assert_eq!(cluster.epochs_later(), [2, 3]);
    assert_eq!(cluster.state.wanted_pins().count(), 2);

    cluster.cut(cut_command::Kind::Delete(CutName::parse("c").unwrap())).unwrap();
    assert_eq!((cluster.state.wanted_pins().count(), cluster.state.cut_definitions().count()), (0, 0));
}

#[test]
fn a_definition_lets_go_of_no_cut_that_was_taken_by_hand_and_without_its_pin_of_no_pinned_one() {
    let (mut cluster, [at]) = Cluster::newest_with_topic();
    cluster.cut(cut_command::Kind::Define(definition("c", MINUTE_MS, 1, true))).unwrap();
    assert_eq!(cluster.epochs_later(), [1]);
    cluster.cut(cut_command::Kind::Take(definition("c", 0, 0, false))).unwrap();
    cluster.cut(cut_command::Kind::Define(definition("c", MINUTE_MS, 1, false))).unwrap();
    assert_eq!(cluster.epochs_later(), [1, 2, 3]);
    cluster.append(&[batch(at, 1)]);
    assert_eq!(cluster.epochs_later(), [1, 2, 4]);
}

#[test]
fn at_the_limit_of_pins_a_new_one_is_refused_and_a_definition_still_replaces_its_own() {
    let (mut cluster, [at]) = Cluster::newest_with_topic();
    cluster.cut(cut_command::Kind::Define(definition("periodic", MINUTE_MS, 1, true))).unwrap();
    cluster.epochs_later();
    let taken = (0..).take_while(|_| cluster.cut(cut_command::Kind::Take(definition("c", 0, 0, true))).is_ok()).count();
    assert_eq!(taken, 199);
    cluster.append(&[batch(at, 1)]);
    assert_eq!(cluster.epochs_later().last(), Some(&2));
}

#[test]
fn an_epoch_is_not_given_out_again_while_its_name_is_in_use() {
    let (mut cluster, [_]) = Cluster::newest_with_topic();
    let delete = |name| cut_command::Kind::Delete(CutName::parse(name).unwrap());
    let take = || cut_command::Kind::Take(definition("c", 0, 0, false));
    for command in [take(), take(), delete("c@2"), take()] {
        cluster.cut(command).unwrap();
    }
    assert_eq!(cluster.epochs_later(), [1, 3]);
    for command in [cut_command::Kind::Define(definition("c", MINUTE_MS, 1, false)), delete("c@3"), delete("c@1")] {
        cluster.cut(command).unwrap();
    }
    assert_eq!(cluster.epochs_later(), [4]);
    for command in [delete("c@4"), delete("c"), take()] {
        cluster.cut(command).unwrap();
    }
    assert_eq!(cluster.epochs_later(), [1]);
}
