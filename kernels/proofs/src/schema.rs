use sakia_harness::{any, assume, cover, proofs, wide};
use sakia_kernels::schema::SchemaAdmission::*;
use sakia_kernels::schema::*;

proofs!(
    schema_frame_id_reads_exactly_the_ids_that_a_serializer_can_write,
    schema_batch_admission_stores_in_silence_only_what_has_passed,
    schema_batch_admission_never_takes_back_a_refusal,
);

fn schema_frame_id_reads_exactly_the_ids_that_a_serializer_can_write() {
    let facts = FrameFacts { length: any(), magic: any(), id: any() };
    // As one number, the five bytes of a frame are its id.
    let number = (wide(facts.magic) << 32) + wide(facts.id);
    let is_framed = (facts.length > 4) & (number >= 1) & (number <= wide(i32::MAX));
    match schema_frame_id(facts) {
        SchemaFrame::Empty => assert!(facts.length < 1),
        SchemaFrame::Id(id) => assert!(is_framed & (wide(id) == number)),
        SchemaFrame::Missing => assert!(!is_framed & (facts.length > 0)),
    }
}

fn any_batch() -> SchemaBatchFacts {
    SchemaBatchFacts { records: any(), passed: any(), failed: any(), only_warns: any() }
}

fn schema_batch_admission_stores_in_silence_only_what_has_passed() {
    let facts = any_batch();
    let unjudged = wide(facts.records) - wide(facts.passed) - wide(facts.failed);
    let has_bad = wide(facts.failed) >= 1;
    let is_clean = !has_bad & (unjudged == 0);
    let decision = schema_batch_admission(facts);
    assert!((decision == Store) == is_clean);
    assert!(((decision == Store) | (decision == Warn)) == (is_clean | facts.only_warns));
    assert!((decision == Refuse) == (has_bad & !facts.only_warns));
    cover((decision == Retry) & (unjudged > 0));
}

/// So a check may stop at the first bad record.
fn schema_batch_admission_never_takes_back_a_refusal() {
    let early = any_batch();
    let late = SchemaBatchFacts { passed: any(), failed: any(), ..early };
    assume((late.failed >= early.failed) & (schema_batch_admission(early) == Refuse));
    assert!(schema_batch_admission(late) == Refuse);
}
