//! The limits that take too many requests, or too many days, to reach through a broker.

use super::decide::EPOCH_MAX;
use crate::proto::{
    AddToTransaction, Code, EndTransaction, ExpireProducers, ExpireTransactions, InitTransactions, ProducerIdentity,
    TransactionBound, command, outcome,
};
use crate::subject::Apply;
use crate::{Draft, State};

const WEEK_MS: i64 = 7 * 24 * 3600 * 1000;

fn run(state: &mut State, now_ms: i64, kind: command::Kind) -> Result<outcome::Kind, Code> {
    let mut draft = Draft::new(state, now_ms);
    let outcome = crate::tests::decide_unaudited(&mut draft, kind);
    *state = draft.finish().0;
    outcome.into_result().map_err(|refusal| refusal.code())
}

fn identity(outcome: outcome::Kind) -> ProducerIdentity {
    let outcome::Kind::Identity(identity) = outcome else { panic!("{outcome:?}") };
    identity
}

fn init(state: &mut State, now_ms: i64, id: &str) -> Result<ProducerIdentity, Code> {
    let init = InitTransactions { transactional_id: id.into(), timeout_ms: 1000, producer: None, holder: 0 };
    run(state, now_ms, command::Kind::InitTransactions(init)).map(identity)
}

fn open(state: &mut State, now_ms: i64, id: &str, producer: ProducerIdentity) -> Result<(), Code> {
    let add = AddToTransaction { transactional_id: id.into(), producer: Some(producer), partitions: Vec::new() };
    run(state, now_ms, command::Kind::AddToTransaction(add)).map(drop)
}

fn commit(state: &mut State, id: &str, producer: ProducerIdentity) -> Result<ProducerIdentity, Code> {
    let end = EndTransaction { transactional_id: id.into(), producer: Some(producer), commit: true, bumps_epoch: true };
    run(state, 0, command::Kind::EndTransaction(end)).map(identity)
}

fn sweep(state: &mut State, now_ms: i64) {
    run(state, now_ms, command::Kind::ExpireTransactions(ExpireTransactions { ids: true, waits: None })).unwrap();
    run(state, now_ms, command::Kind::ExpireProducers(ExpireProducers {})).unwrap();
}

fn bind(state: &mut State, id: String, producer: ProducerIdentity) {
    let timeout_ms = Some(1000);
    TransactionBound { transactional_id: id, producer: Some(producer), previous: None, timeout_ms }
        .apply(state)
        .unwrap();
    state.producers.next_id = producer.producer_id + 1;
}

#[test]
fn an_id_lasts_a_week_unused_and_its_holder_then_cannot_pass_for_its_successor() {
    let state = &mut State::default();
    let idle = init(state, 0, "idle").unwrap();
    let busy = init(state, 0, "busy").unwrap();
    sweep(state, WEEK_MS);
    assert_eq!(open(state, WEEK_MS, "busy", busy), Ok(()));
    sweep(state, WEEK_MS + 1);
    assert!(state.transaction("idle").is_none() && state.transaction("busy").is_some());
    assert_ne!(init(state, WEEK_MS + 1, "idle"), Ok(idle));
    assert_eq!(open(state, WEEK_MS + 1, "idle", idle), Err(Code::InvalidProducerIdMapping));
}

#[test]
fn the_last_epoch_gives_way_to_a_new_producer_id() {
    let state = &mut State::default();
    let last = ProducerIdentity { producer_id: 5, epoch: EPOCH_MAX };
    bind(state, "id".into(), last);
    open(state, 0, "id", last).unwrap();
    let next = commit(state, "id", last).unwrap();
    assert_eq!(
        (next, commit(state, "id", last)),
        (ProducerIdentity { producer_id: 5 + (1 << 16), epoch: 0 }, Ok(next))
    );
    assert_eq!(open(state, 0, "id", last), Err(Code::ProducerFenced));
    assert_eq!(open(state, 0, "id", next), Ok(()));
}

#[test]
fn a_transaction_at_its_last_epoch_times_out_though_no_producer_id_is_free() {
    let state = &mut State::default();
    let last = ProducerIdentity { producer_id: 0, epoch: EPOCH_MAX };
    bind(state, "id".into(), last);
    open(state, 0, "id", last).unwrap();
    state.producers.next_id = i64::MAX;
    sweep(state, 1001);
    assert!(state.transactions.open.is_empty());
    assert!(open(state, 1001, "id", last).is_err());
}
