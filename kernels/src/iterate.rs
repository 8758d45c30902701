//! The one loop that kernels may use.

use core::cell::Cell;

/// Runs `step` until it gives `None`, and returns the last state.
///
/// The prover makes this an induction: `invariant` must hold of every state, and `measure` must fall at every step.
/// Neither is called in production. Build the state of integers, booleans and options of them.
#[inline]
#[track_caller]
pub(crate) fn iterate<S: Copy>(
    init: S,
    invariant: impl Fn(S) -> bool,
    measure: impl Fn(S) -> usize,
    step: impl Fn(S) -> Option<S>,
) -> S {
    let state = Cell::new(init);
    // The prover tries every bit pattern as a state. This rules out the one, if any, that `Option<S>` uses for `None`.
    let holds = || Some(state.get()).is_some_and(&invariant);
    loop {
        loop_head(&state, size_of::<S>(), &holds, &|| measure(state.get()));
        match step(state.get()) {
            Some(next) => state.set(next),
            None => return state.get(),
        }
    }
}

/// Does nothing. The prover knows this function by name, and cuts the loop where it is called.
#[inline]
#[track_caller]
fn loop_head<S>(_state: &Cell<S>, _size: usize, _invariant: &dyn Fn() -> bool, _measure: &dyn Fn() -> usize) {}
