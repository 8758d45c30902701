use sakia_harness::{any, any_of, assume, cover, proofs, wide};
use sakia_kernels::producer::*;

proofs!(
    increment_sequence_adds_modulo_2_to_the_31,
    decrement_sequence_undoes_an_increment,
    producer_decision_without_a_window,
    producer_decision_across_epochs,
    producer_decision_within_an_epoch,
    remembered_batch_ends_at_the_sequence_of_its_last_record,
    producer_window_advance_keeps_the_last_five_batches_of_one_epoch,
    producer_window_advance_then_the_batch_is_a_duplicate_and_its_successor_is_not_refused,
    producer_window_advance_still_recognises_the_retry_of_an_earlier_batch,
    producer_id_block_allocation_gives_exactly_what_fits,
    exact_epoch_successor_never_stands_still,
);

const SEQUENCES: i64 = 1 << 31;

fn increment_sequence_adds_modulo_2_to_the_31() {
    let (sequence, by): (i32, i32) = any();
    let sum = i64::from(sequence) + i64::from(by);
    assert_eq!(i64::from(increment_sequence(sequence, by)), sum.rem_euclid(SEQUENCES));
}

fn decrement_sequence_undoes_an_increment() {
    let (sequence, by): (i32, i32) = any();
    let difference = i64::from(sequence) - i64::from(by);
    assert_eq!(i64::from(decrement_sequence(sequence, by)), difference.rem_euclid(SEQUENCES));
    assume(sequence >= 0);
    assert_eq!(decrement_sequence(increment_sequence(sequence, by), by), sequence);
}

/// A batch as its producer sent it, and the offset that it was given.
#[derive(Clone, Copy)]
pub struct Sent {
    pub base_sequence: i32,
    pub last_offset_delta: i32,
    pub base_offset: i64,
}

impl Sent {
    pub fn any() -> Self {
        let sent = Self { base_sequence: any(), last_offset_delta: any(), base_offset: any() };
        assume(sent.base_sequence >= 0 && sent.last_offset_delta >= 0);
        sent
    }

    /// The sequence of the record `delta` after the batch's first.
    fn sequence_at(self, delta: i64) -> i32 {
        ((i64::from(self.base_sequence) + delta) & (SEQUENCES - 1)) as i32
    }

    fn remembered(self) -> RememberedBatch {
        let Self { last_offset_delta, base_offset, .. } = self;
        RememberedBatch { last_sequence: self.sequence_at(last_offset_delta.into()), last_offset_delta, base_offset }
    }
}

fn any_remembered() -> RememberedBatch {
    RememberedBatch { last_sequence: any(), last_offset_delta: any(), base_offset: any() }
}

pub fn any_window() -> ProducerWindow {
    let older = std::array::from_fn(|_| any::<bool>().then(any_remembered));
    ProducerWindow { epoch: any(), newest: any_remembered(), older }
}

fn any_facts(window: Option<ProducerWindow>) -> ProducerFacts {
    ProducerFacts { window, history_complete: any(), epoch: any(), base_sequence: any(), last_offset_delta: any() }
}

fn producer_decision_without_a_window() {
    let facts = any_facts(None);
    let skips_sequences = facts.history_complete && facts.base_sequence != 0;
    let expected = if skips_sequences { ProducerDecision::OutOfOrder } else { ProducerDecision::Append };
    assert_eq!(producer_decision(facts), expected);
}

/// Takes any window at all, so it also shows that no facts cause a panic.
fn producer_decision_across_epochs() {
    let window = any_window();
    let facts = any_facts(Some(window));
    let decision = producer_decision(facts);
    assert_eq!(decision == ProducerDecision::Fenced, facts.epoch < window.epoch);
    if facts.epoch > window.epoch {
        assert_eq!(decision == ProducerDecision::Append, facts.base_sequence == 0);
        assert_eq!(decision == ProducerDecision::OutOfOrder, facts.base_sequence != 0);
    }
}

fn producer_decision_within_an_epoch() {
    let newest = Sent::any();
    let history: [Option<Sent>; 5] =
        std::array::from_fn(|age| if age == 0 { Some(newest) } else { any::<bool>().then(Sent::any) });
    let older = std::array::from_fn(|age| history[age + 1].map(Sent::remembered));
    let window = ProducerWindow { epoch: any(), newest: newest.remembered(), older };
    let facts = ProducerFacts { epoch: window.epoch, ..any_facts(Some(window)) };

    let same =
        |sent: Sent| (sent.base_sequence == facts.base_sequence) & (sent.last_offset_delta == facts.last_offset_delta);
    let repeated = history.iter().position(|sent| sent.is_some_and(same));
    let follows = facts.base_sequence == newest.sequence_at(i64::from(newest.last_offset_delta) + 1);
    match producer_decision(facts) {
        ProducerDecision::Duplicate { position, base_offset } => {
            assert_eq!(repeated, Some(position));
            assert_eq!(history[position].map(|sent| sent.base_offset), Some(base_offset));
            cover(position == 4);
        }
        ProducerDecision::Append => {
            assert!(repeated.is_none() && follows);
            cover(facts.base_sequence < newest.base_sequence);
        }
        ProducerDecision::OutOfOrder => assert!(repeated.is_none() && !follows),
        ProducerDecision::Fenced => panic!("fenced by its own epoch"),
    }
}

fn remembered_batch_ends_at_the_sequence_of_its_last_record() {
    let (base_sequence, record_count, base_offset): (i32, i32, i64) = any();
    let batch = remembered_batch(base_sequence, record_count, base_offset);
    assert_eq!(wide(batch.last_offset_delta), (wide(record_count) - 1).max(wide(i32::MIN)));
    assert!(batch == Sent { base_sequence, last_offset_delta: batch.last_offset_delta, base_offset }.remembered());
}

/// The batch that a window has at this position, where 0 is the newest.
fn batch_at(window: ProducerWindow, position: usize) -> Option<RememberedBatch> {
    if position == 0 { Some(window.newest) } else { window.older[position - 1] }
}

fn producer_window_advance_keeps_the_last_five_batches_of_one_epoch() {
    let before = any::<bool>().then(any_window);
    let epoch = any();
    let newest = any_remembered();
    let after = producer_window_advance(before, epoch, newest);
    assert!(after.epoch == epoch && after.newest == newest);
    let position = any_of(&[1, 2, 3, 4]);
    let same_epoch = before.filter(|before| before.epoch == epoch);
    assert!(batch_at(after, position) == same_epoch.and_then(|before| batch_at(before, position - 1)));
}

fn producer_window_advance_then_the_batch_is_a_duplicate_and_its_successor_is_not_refused() {
    let Sent { base_sequence, last_offset_delta, base_offset } = Sent::any();
    assume(last_offset_delta < i32::MAX);
    let epoch = any();
    let newest = remembered_batch(base_sequence, last_offset_delta + 1, base_offset);
    let window = Some(producer_window_advance(any::<bool>().then(any_window), epoch, newest));
    let retry = ProducerFacts { window, history_complete: any(), epoch, base_sequence, last_offset_delta };
    assert!(producer_decision(retry) == ProducerDecision::Duplicate { position: 0, base_offset });
    let base_sequence = increment_sequence(newest.last_sequence, 1);
    let successor = producer_decision(ProducerFacts { base_sequence, last_offset_delta: any(), ..retry });
    assert!(!matches!(successor, ProducerDecision::OutOfOrder | ProducerDecision::Fenced));
}

/// With the proof above, an induction: a retry gets its first offset until five more batches have been appended.
fn producer_window_advance_still_recognises_the_retry_of_an_earlier_batch() {
    let window = any_window();
    let retry = any_facts(Some(window));
    let ProducerDecision::Duplicate { position, base_offset } = producer_decision(retry) else { return };
    let newest = any_remembered();
    let moved = producer_window_advance(Some(window), window.epoch, newest);
    // The new batch is not the retry: that was a duplicate, and so was not appended.
    let alone = producer_window_advance(None, window.epoch, newest);
    let repeats_newest = producer_decision(ProducerFacts { window: Some(alone), ..retry });
    assume(position < 4 && !matches!(repeats_newest, ProducerDecision::Duplicate { .. }));
    let answer = producer_decision(ProducerFacts { window: Some(moved), ..retry });
    assert!(answer == ProducerDecision::Duplicate { position: position + 1, base_offset });
    cover(position == 3);
}

fn producer_id_block_allocation_gives_exactly_what_fits() {
    let (next, size) = any();
    let possible = next >= 0 && size >= 1 && wide(next) + wide(size) <= wide(i64::MAX);
    let block = producer_id_block_allocation(next, size);
    assert_eq!(block.is_some(), possible);
    if let Some(block) = block {
        assert!(block.first == next && wide(block.next) - wide(block.first) == wide(size));
    }
}

fn exact_epoch_successor_never_stands_still() {
    let (epoch, max) = any();
    let successor = wide(epoch) + 1;
    let expected = (1..=wide(max)).contains(&successor).then_some(successor);
    assert_eq!(exact_epoch_successor(epoch, max).map(wide), expected);
}
