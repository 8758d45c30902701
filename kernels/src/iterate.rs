//! The one loop that kernels may use.

/// Runs `step` until it gives `None`, and returns the last state.
///
/// The prover makes this an induction: `invariant` must hold of every state, and `measure` must fall at every step.
#[inline]
pub(crate) fn iterate<S: Copy>(
    init: S,
    _invariant: impl Fn(S) -> bool,
    _measure: impl Fn(S) -> usize,
    step: impl Fn(S) -> Option<S>,
) -> S {
    let mut state = init;
    while let Some(next) = step(state) {
        state = next;
    }
    state
}
