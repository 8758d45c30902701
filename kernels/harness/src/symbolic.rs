//! The engine under `kernels/prove`. Nothing links or runs this file: the prover reads its IR, and `prover/hooks.py`
//! gives the external functions their meaning.

use std::panic::Location;
use std::ptr;

unsafe extern "C" {
    safe fn proof_draw(bits: u32, signed: bool, at: &Location) -> u64;
    safe fn proof_assume(condition: bool);
    safe fn proof_cover(condition: bool, at: &Location);
    safe fn proof_refute(message: *const u8, len: usize, at: &Location) -> !;
    safe fn proof_new_function() -> u64;
    safe fn proof_enter_row(function: u64, index: usize);
    safe fn proof_leave_row();
    safe fn proof_loop_arrive(state: *mut u8, size: usize) -> u8;
    safe fn proof_loop_forget(state: *mut u8);
    safe fn proof_loop_open(state: *mut u8, measure: usize);
    safe fn proof_loop_measure(state: *mut u8) -> usize;
    safe fn proof_loop_close(state: *mut u8) -> !;
}

/// Makes the named functions known to the prover.
#[macro_export]
macro_rules! proofs {
    ($($name:ident),* $(,)?) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("proof:", module_path!(), "::", stringify!($name)))]
            fn entry() {
                $name()
            }
        };
    )*};
}

#[track_caller]
pub(crate) fn draw(bits: u32, signed: bool) -> u64 {
    proof_draw(bits, signed, Location::caller())
}

#[track_caller]
pub(crate) fn draw_len() -> usize {
    crate::any()
}

pub(crate) fn assume(condition: bool) {
    proof_assume(condition);
}

#[track_caller]
pub(crate) fn cover(condition: bool) {
    proof_cover(condition, Location::caller());
}

pub(crate) fn new_function() -> u64 {
    proof_new_function()
}

pub(crate) fn enter_row(function: u64, index: usize) {
    proof_enter_row(function, index);
}

pub(crate) fn leave_row() {
    proof_leave_row();
}

/// One link in the chain of the `with_invariant` calls that are under way.
struct Added<'a> {
    size: usize,
    holds: &'a dyn Fn(*mut u8) -> bool,
    outer: *const Added<'a>,
}

static mut INNERMOST: *const Added<'static> = ptr::null();

pub(crate) fn with_invariant<S: Copy, R>(invariant: impl Fn(S) -> bool, call: impl FnOnce() -> R) -> R {
    // SAFETY: `added_invariants_hold` passes only a state of the size of `S`. If it is another type of that size, this
    // is merely another predicate on its bytes, and is checked like any other.
    let holds = |state: *mut u8| invariant(unsafe { *state.cast::<S>() });
    // SAFETY: the prover has one thread, and the link leaves the chain before it goes out of scope.
    unsafe {
        let added = Added { size: size_of::<S>(), holds: &holds, outer: INNERMOST.cast() };
        INNERMOST = (&raw const added).cast();
        let result = call();
        INNERMOST = added.outer.cast();
        result
    }
}

fn added_invariants_hold(state: *mut u8, size: usize) -> bool {
    // SAFETY: every link belongs to a `with_invariant` that has not returned.
    let mut link = unsafe { INNERMOST.as_ref() };
    while let Some(added) = link {
        if added.size == size && !(added.holds)(state) {
            return false;
        }
        // SAFETY: as above.
        link = unsafe { added.outer.as_ref() };
    }
    true
}

#[track_caller]
fn require(condition: bool, message: &str) {
    if !condition {
        proof_refute(message.as_ptr(), message.len(), Location::caller());
    }
}

/// The induction. The prover calls this in place of the kernels' empty `loop_head`.
#[unsafe(no_mangle)]
#[track_caller]
fn proof_loop_head(state: *mut u8, size: usize, invariant: &dyn Fn() -> bool, measure: &dyn Fn() -> usize) {
    const FIRST: u8 = 1;
    const AGAIN: u8 = 2;
    let holds = || invariant() && added_invariants_hold(state, size);
    match proof_loop_arrive(state, size) {
        FIRST => {
            require(holds(), "the loop's invariant is false at the start");
            proof_loop_forget(state);
            proof_assume(holds());
            proof_loop_open(state, measure());
        }
        AGAIN => {
            require(holds(), "a step of the loop breaks its invariant");
            require(measure() < proof_loop_measure(state), "a step of the loop does not lower its measure");
            proof_loop_close(state);
        }
        // The prover is unrolling the loop, in search of a counterexample that can be replayed.
        _ => {}
    }
}
