//! What proofs are written with.
//!
//! A proof is a function that draws inputs with [`any`], narrows them with [`assume`], calls a kernel and asserts its
//! contract. `kernels/prove` runs it on all inputs at once (`symbolic.rs`); `cargo test` runs it on seeded samples
//! (`native.rs`).
#![allow(unexpected_cfgs, reason = "only `kernels/prove` sets `prover`, and it calls rustc itself")]

#[cfg_attr(prover, path = "symbolic.rs")]
#[cfg_attr(not(prover), path = "native.rs")]
#[doc(hidden)]
pub mod engine;
mod table;
#[cfg(test)]
mod tests;

pub use table::{Function, Table};

/// A type of which [`any`] can draw every value.
pub trait Arbitrary {
    #[track_caller]
    fn any() -> Self;
}

macro_rules! arbitrary_integers {
    ($($integer:ty),*) => {$(
        impl Arbitrary for $integer {
            fn any() -> Self {
                engine::draw(Self::BITS, Self::MIN != 0) as Self
            }
        }
    )*};
}
arbitrary_integers!(u8, u16, u32, u64, usize, i8, i16, i32, i64);

impl Arbitrary for bool {
    fn any() -> Self {
        engine::draw(1, false) != 0
    }
}

impl Arbitrary for u128 {
    fn any() -> Self {
        (u128::from(any::<u64>()) << 64) | u128::from(any::<u64>())
    }
}

impl<T: Arbitrary> Arbitrary for Option<T> {
    fn any() -> Self {
        if any() { Some(any()) } else { None }
    }
}

impl<A: Arbitrary, B: Arbitrary> Arbitrary for (A, B) {
    fn any() -> Self {
        (any(), any())
    }
}

impl<A: Arbitrary, B: Arbitrary, C: Arbitrary> Arbitrary for (A, B, C) {
    fn any() -> Self {
        (any(), any(), any())
    }
}

/// Any value of the type.
#[track_caller]
pub fn any<T: Arbitrary>() -> T {
    T::any()
}

/// Any one of `choices`.
#[track_caller]
pub fn any_of<T: Copy>(choices: &[T]) -> T {
    let index = usize::from(any::<u8>());
    assume(index < choices.len());
    choices[index]
}

/// Leaves out the inputs for which `condition` is false.
pub fn assume(condition: bool) {
    engine::assume(condition);
}

/// Demands that some input gets here with `condition` true. If none does, the prover calls the proof vacuous.
#[track_caller]
pub fn cover(condition: bool) {
    engine::cover(condition);
}

/// Runs `call`, adding `invariant` to that of every loop in it whose state has the size of `S`.
///
/// This is for what a kernel cannot say of itself, such as a fact about an index that the proof has drawn. The prover
/// checks it as it checks the kernel's own invariant, so a wrong one fails the proof.
pub fn with_invariant<S: Copy, R>(invariant: impl Fn(S) -> bool, call: impl FnOnce() -> R) -> R {
    engine::with_invariant(invariant, call)
}

/// An integer in a type so wide that a contract's own sums cannot overflow.
pub fn wide(integer: impl Into<i128>) -> i128 {
    integer.into()
}
