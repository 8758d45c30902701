use crate::engine::{replay, sample};
use crate::{Table, any, assume};

#[test]
#[should_panic(expected = "the contract is broken for SAKIA_PROOF_INPUTS=0.0.0=9223372036854775807")]
fn samples_reach_the_limits_of_a_type() {
    sample(|| assert!(any::<i64>() != i64::MAX), 0);
}

#[test]
#[should_panic(expected = "met the proof's assumptions")]
fn a_proof_that_discards_every_sample_fails() {
    sample(|| assume(u16::from(any::<u8>()) > 255), 0);
}

#[test]
fn a_table_gives_the_same_row_every_time() {
    let proof = || {
        let table = Table::any(|_| any::<(u64, i16)>());
        let index = any();
        assume(index < table.len);
        let before = table.at(index);
        let _ = (any::<u64>(), table.at(0));
        assert_eq!(table.at(index), before);
    };
    sample(proof, 0);
}

#[test]
fn a_replay_draws_the_given_inputs() {
    let proof = || {
        let table = Table::any(|_| any::<i8>());
        assert_eq!((table.len, table.at(70), any::<u32>()), (99, -1, 12345));
    };
    replay(proof, "0.0.0=99,0.0.1=12345,1.70.0=255");
}

#[test]
#[should_panic(expected = "must be a list")]
fn a_replay_refuses_malformed_inputs() {
    replay(|| (), "0.0=1");
}
