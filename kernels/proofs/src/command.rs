use sakia_harness::{any, assume, cover, proofs, wide};
use sakia_kernels::command::*;

proofs!(
    command_turn_takes_the_next_command_and_keeps_those_after_it,
    command_turn_applies_each_command_once_and_in_order_however_they_arrive,
    command_turn_applies_nothing_of_a_session_that_has_ended,
);

fn any_id() -> CommandId {
    CommandId { session: any(), number: any() }
}

/// The last command applied, once another has arrived.
fn after(last: CommandId, arrived: CommandId) -> CommandId {
    if command_turn(Some(last), arrived) == Turn::Next { arrived } else { last }
}

fn command_turn_takes_the_next_command_and_keeps_those_after_it() {
    let last = any_id();
    let command = any_id();
    let missing = wide(command.number) - wide(last.number) - 1;
    let same_session = command.session == last.session;
    let turn = command_turn(Some(last), command);
    assert_eq!(turn == Turn::Next, same_session & (missing == 0));
    assert_eq!(turn == Turn::Early, same_session & (missing > 0));
}

/// An induction over arrivals, which may be lost, repeated or in any order. The commands that have been applied are
/// those from 1 to the last, once each. That is true of a new session, and this shows that every arrival keeps it so.
fn command_turn_applies_each_command_once_and_in_order_however_they_arrive() {
    let last = any_id();
    let watched = CommandId { number: any(), ..last };
    let times_applied = |last: CommandId| u8::from((1..=last.number).contains(&watched.number));

    let arrived = any_id();
    let applied_now = (command_turn(Some(last), arrived) == Turn::Next) & (arrived == watched);
    let next = after(last, arrived);
    assert_eq!(times_applied(next), times_applied(last) + u8::from(applied_now));
    assert!(next.session == last.session);
    // The sequencer drops what is past, so a command must not be past before it has been applied.
    let is_past = command_turn(Some(next), watched) == Turn::Past;
    assert_eq!(is_past, (times_applied(next) == 1) | (watched.number == 0));
    cover(applied_now);
}

fn command_turn_applies_nothing_of_a_session_that_has_ended() {
    let late = any_id();
    assert!(command_turn(None, late) == Turn::Past);
    // The process joins again, in a later slot.
    let rejoined = any_id();
    assume(rejoined.session > late.session);
    assert!(command_turn(Some(after(rejoined, any_id())), late) == Turn::Past);
}
