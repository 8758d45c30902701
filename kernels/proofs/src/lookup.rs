use sakia_harness::{Table, any, any_of, assume, cover, proofs, wide, with_invariant};
use sakia_kernels::lookup::ListOffsetsKind::*;
use sakia_kernels::lookup::*;

proofs!(
    first_timestamp_index_skips_only_earlier_times,
    list_offsets_kind_follows_the_protocol,
    list_offsets_selection_decision_reports_only_what_the_log_holds,
);

fn first_timestamp_index_skips_only_earlier_times() {
    let times = Table::any(|_| any::<i64>());
    let (from, target, other): (usize, i64, usize) = any();
    let skipped_rightly = |end: usize| !(from..end).contains(&other) || times.at(other) < target;

    let found = with_invariant(skipped_rightly, || first_timestamp_index(from, times.len, |at| times.at(at), target));
    assert!(found.is_none_or(|index| index >= from && times.at(index) >= target));
    assert!(skipped_rightly(found.unwrap_or(times.len)));
    cover(found.is_some_and(|index| index - from > usize::MAX / 2));
}

fn list_offsets_kind_follows_the_protocol() {
    const SPECIAL: [(i64, i16, ListOffsetsKind); 5] = [
        (-1, i16::MIN, Latest),
        (-2, i16::MIN, Earliest),
        (-3, 7, MaxTimestamp),
        (-4, 8, EarliestLocal),
        (-5, 9, LatestTiered),
    ];
    let (timestamp, version) = any();
    let special = SPECIAL.iter().find(|&&(value, since, _)| value == timestamp && since <= version);
    let otherwise = if timestamp.is_negative() { Unsupported } else { AtTime { timestamp_ms: timestamp } };
    assert_eq!(list_offsets_kind(timestamp, version), special.map_or(otherwise, |&(.., kind)| kind));
}

fn list_offsets_selection_decision_reports_only_what_the_log_holds() {
    let at_time = AtTime { timestamp_ms: any() };
    let kind = any_of(&[Latest, Earliest, MaxTimestamp, EarliestLocal, LatestTiered, at_time, Unsupported]);
    let facts = SelectionFacts { kind, log_start: any(), read_limit: any(), tiered_end: any(), found: any() };
    let answer = list_offsets_selection_decision(facts);

    let offset: i64 = any();
    let tiered = |offset| (wide(facts.log_start)..wide(facts.tiered_end)).contains(&offset);
    match kind {
        Latest => assert_eq!(answer, Some(facts.read_limit)),
        Earliest => assert_eq!(answer, Some(facts.log_start)),
        EarliestLocal => {
            let local = offset >= facts.log_start && !tiered(wide(offset));
            assert_eq!(answer.map(|first| offset >= first), Some(local));
        }
        LatestTiered => assert_eq!(answer == Some(offset), tiered(wide(offset)) && !tiered(wide(offset) + 1)),
        MaxTimestamp | AtTime { .. } => {
            assume(facts.found == Some(offset) || answer == Some(offset));
            let visible = (facts.log_start..facts.read_limit).contains(&offset);
            assert_eq!(answer, facts.found.filter(|_| visible));
        }
        Unsupported => assert_eq!(answer, None),
    }
}
