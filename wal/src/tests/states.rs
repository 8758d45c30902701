//! States for the tests of state machines, made with no store.

use sakia_state::proto::{Member, Process, command};
use sakia_state::{Draft, State};

use super::world::config;

pub(crate) fn member(nonce: u64) -> Member {
    config(nonce).member
}

pub(crate) fn process(nonce: u64) -> Process {
    member(nonce).process.unwrap()
}

/// The state after one more entry.
pub(crate) fn after(state: &State, commands: impl IntoIterator<Item = command::Kind>) -> State {
    let mut draft = Draft::new(state, 0);
    for command in commands {
        draft.decide(&command.into()).unwrap().into_result().unwrap();
    }
    draft.finish().0
}

pub(crate) fn taken_over(state: &State, process: Process) -> State {
    Draft::takeover(
        state,
        0,
        &sakia_state::proto::Member { process: Some(process), reader_version: 1, ..Default::default() },
    )
    .unwrap()
    .finish()
    .0
}

/// Members with the nonces from 1 to `size`, of which the first is the sequencer.
pub(crate) fn cluster(size: u64) -> State {
    after(&taken_over(&State::default(), process(1)), (1..=size).map(|nonce| command::Kind::Join(member(nonce))))
}
