from prover.build import Build
from prover.mutants import mutants
from prover.mutate import Fate, fate, trials

KERNELS = """
pub fn below(value: u8, cap: u8) -> bool {
    value < cap
}

pub fn first_below(at: impl Fn(usize) -> u8, cap: u8) -> bool {
    at(0) < cap
}
"""
PROOFS = """
use sakia_harness::*;
use sakia_kernels::*;
proofs!(safety_only, exact);

fn safety_only() {
    let (value, cap) = any();
    assert!(!below(value, cap) || value <= cap);
}

fn exact() {
    let (rows, cap) = (Function::any(|_| any()), any());
    assert_eq!(first_below(|index| rows.at(index), cap), (0..cap).contains(&rows.at(0)));
}
"""


def test_only_the_mutant_of_a_weak_contract_survives(tmp_path):
    (tmp_path / "kernels").mkdir()
    build = Build(tmp_path, tmp_path / "kernels/lib.rs", tmp_path / "proofs.rs")
    build.kernels.write_text(KERNELS)
    build.proofs.write_text(PROOFS)
    program = build.program()
    assert {trial.key: fate(build, program, trial) for trial in trials(build, program, "")} == {
        "below: value <= cap": Fate.SURVIVED,
        "below: value > cap": Fate.CAUGHT,
        "first_below: at(0) <= cap": Fate.CAUGHT,
        "first_below: at(0) > cap": Fate.CAUGHT,
        "first_below: at(1) < cap": Fate.CAUGHT,
        "first_below: at(-1) < cap": Fate.INVALID,
    }


def test_comments_signatures_and_loop_annotations_are_left_alone():
    text = "fn f(a: [u8; 2]) {\n    // a < b\n    iterate(x, |(a, b)| a < b, |a| b - a, |a| a * b)\n}\n"
    assert [mutant.changed_line(text) for mutant in mutants(text)] == [
        "iterate(x, |(a, b)| a < b, |a| b - a, |a| a - b)"
    ]


def test_each_operand_of_a_condition_is_dropped():
    text = "fn f() {\n    if a.is(b) && (c || d) && e {\n    }\n}\n"
    lines = {mutant.changed_line(text).replace(" ", "") for mutant in mutants(text)}
    assert {"if(c||d)&&e{", "ifa.is(b)&&e{", "ifa.is(b)&&(c||d){", "ifa.is(b)&&(c)&&e{"} <= lines
