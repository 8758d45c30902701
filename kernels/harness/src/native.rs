//! The engine under `cargo test`: runs a proof on seeded samples, or on the inputs of one counterexample.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::env;
use std::panic::{catch_unwind, resume_unwind};

const SAMPLES: u64 = 4000;
const LEN_MAX: u64 = 8;

/// Makes a test of each of the named functions.
#[macro_export]
macro_rules! proofs {
    ($($name:ident),* $(,)?) => {
        mod sampled {$(
            #[test]
            fn $name() {
                $crate::engine::test(super::$name);
            }
        )*}
    };
}

/// Names one input: the `draw`-th value at `index` of `function`. Function 0 is the proof itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    function: u64,
    index: u64,
    draw: u64,
}

#[derive(Default)]
struct Sample {
    inputs: BTreeMap<Key, u64>,
    next: Key,
    outer_rows: Vec<Key>,
    functions: u64,
    sampler: Sampler,
}

thread_local!(static SAMPLE: RefCell<Sample> = RefCell::default());

/// What a false assumption unwinds with.
struct Discarded;

/// Draws mostly small numbers, limits and neighbours of earlier draws: uniform ones would meet no assumption.
#[derive(Default)]
struct Sampler {
    state: u64,
    small_end: u64,
    unusual_in_16: u64,
    earlier: Vec<u64>,
}

impl Sampler {
    fn new(seed: u64) -> Self {
        let mut sampler = Self { state: seed, ..Self::default() };
        sampler.small_end = 2 << sampler.below(4);
        sampler.unusual_in_16 = (1 << sampler.below(5)) - 1;
        sampler
    }

    /// SplitMix64.
    fn word(&mut self) -> u64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let word = (self.state ^ (self.state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ (word >> 31)
    }

    fn below(&mut self, end: u64) -> u64 {
        self.word() % end.max(1)
    }

    fn integer(&mut self, bits: u32) -> u64 {
        let value = if self.below(16) >= self.unusual_in_16 {
            self.below(self.small_end)
        } else {
            let earlier = self.below(self.earlier.len() as u64) as usize;
            let centre = match self.below(4) {
                0 => 0,
                1 => 1 << (bits - 1),
                2 => self.earlier.get(earlier).copied().unwrap_or(0),
                _ => self.word(),
            };
            centre.wrapping_add(self.below(5)).wrapping_sub(2)
        };
        self.earlier.push(value);
        value & (u64::MAX >> (64 - bits))
    }
}

/// Runs a proof on the inputs in `SAKIA_PROOF_INPUTS`, or else on samples from the seed in `SAKIA_PROOF_SEED`.
pub fn test(proof: fn()) {
    if let Ok(inputs) = env::var("SAKIA_PROOF_INPUTS") {
        return replay(proof, &inputs);
    }
    let Ok(seed) = env::var("SAKIA_PROOF_SEED").map_or(Ok(0), |seed| seed.parse()) else {
        panic!("SAKIA_PROOF_SEED must be a number");
    };
    sample(proof, seed);
}

pub(crate) fn sample(proof: fn(), seed: u64) {
    let mut seeds = Sampler::new(seed);
    let samples = (0..SAMPLES).map(|_| Sample { sampler: Sampler::new(seeds.word()), ..Sample::default() });
    let finished = samples.map(|sample| finishes(proof, sample)).filter(|&finished| finished).count();
    assert!(finished > 0, "none of {SAMPLES} samples met the proof's assumptions");
}

pub(crate) fn replay(proof: fn(), inputs: &str) {
    let Some(inputs) = inputs.split_terminator(',').map(parse_input).collect() else {
        panic!("SAKIA_PROOF_INPUTS must be a list such as 0.0.0=7,0.0.1=9");
    };
    assert!(
        finishes(proof, Sample { inputs, ..Sample::default() }),
        "these inputs do not meet the proof's assumptions"
    );
}

fn parse_input(text: &str) -> Option<(Key, u64)> {
    let numbers: Vec<u64> = text.split(['.', '=']).map(|number| number.parse().ok()).collect::<Option<_>>()?;
    let [function, index, draw, value] = numbers.try_into().ok()?;
    Some((Key { function, index, draw }, value))
}

fn finishes(proof: fn(), sample: Sample) -> bool {
    SAMPLE.set(sample);
    match catch_unwind(proof) {
        Ok(()) => true,
        Err(cause) if cause.is::<Discarded>() => false,
        Err(_) => {
            let inputs = SAMPLE.take().inputs.into_iter();
            let inputs: Vec<_> =
                inputs.map(|(key, value)| format!("{}.{}.{}={value}", key.function, key.index, key.draw)).collect();
            panic!("the contract is broken for SAKIA_PROOF_INPUTS={}", inputs.join(","));
        }
    }
}

fn next_input(draw: impl FnOnce(&mut Sampler) -> u64) -> u64 {
    SAMPLE.with_borrow_mut(|sample| {
        let key = sample.next;
        sample.next.draw += 1;
        *sample.inputs.entry(key).or_insert_with(|| draw(&mut sample.sampler))
    })
}

pub(crate) fn draw(bits: u32, _signed: bool) -> u64 {
    next_input(|sampler| sampler.integer(bits))
}

pub(crate) fn draw_len() -> usize {
    next_input(|sampler| sampler.below(LEN_MAX + 1)) as usize
}

pub(crate) fn assume(condition: bool) {
    if !condition {
        resume_unwind(Box::new(Discarded));
    }
}

/// Samples need not reach a cover, which may name one input in 2^64.
pub(crate) fn cover(_condition: bool) {}

pub(crate) fn new_function() -> u64 {
    SAMPLE.with_borrow_mut(|sample| {
        sample.functions += 1;
        sample.functions
    })
}

pub(crate) fn enter_row(function: u64, index: usize) {
    SAMPLE.with_borrow_mut(|sample| {
        sample.outer_rows.push(sample.next);
        sample.next = Key { function, index: index as u64, draw: 0 };
    });
}

pub(crate) fn leave_row() {
    SAMPLE.with_borrow_mut(|sample| sample.next = sample.outer_rows.pop().unwrap_or_default());
}

/// A native loop simply runs, and needs no invariant.
pub(crate) fn with_invariant<S: Copy, R>(_invariant: impl Fn(S) -> bool, call: impl FnOnce() -> R) -> R {
    call()
}
