"""Right kernels prove, and nothing else does."""

from dataclasses import replace

import pytest

from prover import solve
from prover.build import IR_FLAGS, ROOT
from prover.isolate import limited
from prover.replay import native_panic
from prover.report import describe
from prover.terms import apply, constant, equal, variable
from prover.verdict import Status, decide, with_real_counterexample

PROVED = ["correct", "division", "nested_loops", "running_sum", "same_index_same_row"]
# The message, and some of the source line that is blamed.
REPLAYABLE = {
    "off_by_one": ("assert failed", "fits_off_by_one(size, cap)"),
    "overflow": ("add overflow", "(low + high) / 2"),
    "single_value": ("assertion failed", "identity_but_for_one_value(value)"),
    "division_by_zero": ("div by zero", "total / members"),
    "index_out_of_bounds": ("bounds check", "[1, 2, 3][index]"),
    "read_past_a_table": ("panic", "last_that_reads_past_the_end"),
    "write_at_any_index": ("assertion failed", "array[2] == 0"),
    "different_rows": ("assert failed", "rows.at(any())"),
    "different_tables": ("assert failed", "Function::any(row)"),
    "failed_expect": ("expect failed", "checked_neg"),
    "wrong_in_the_third_step": ("assertion failed", "find_that_skips_the_third"),
}
NOT_REPLAYABLE = {
    "false_at_the_start": ("false at the start", "0 < at && at <= len"),
    "false_invariant": ("breaks its invariant", "at <= len && at != 1 << 40"),
    "false_added_invariant": ("breaks its invariant", "iterate(0"),
    "no_termination": ("does not lower its measure", "usize::from(at != 1 << 40)"),
    "wrong_after_many_steps": ("assertion failed", "count_that_stops_early"),
    "uninitialised": ("assertion failed", "memory.as_ptr()"),
}
VACUOUS = {
    "contradictory_assumptions": "no input reaches the end",
    "impossible_cover": "no input meets this cover",
    "unreached_cover": "no input meets this cover",
    "unreached_assertion": "this assertion",
}
UNDECIDED = {
    "hidden_loop_state": "changes memory outside its state",
    "unbounded_plain_loop": "no end in sight",
    "floating_point": "unsupported IR",
    "unknown_intrinsic": "llvm.bitreverse",
    "unknown_function": "std::process::id",
    "wild_pointer": "no known object",
}


def refuted(program, proof, message, source):
    verdict = with_real_counterexample(program, proof, decide(program, proof))
    assert verdict.status is Status.REFUTED, verdict
    assert message in verdict.message
    assert source in (ROOT / verdict.location.file).read_text().splitlines()[verdict.location.line - 1]
    return verdict


def test_every_fixture_has_an_expected_verdict(program):
    assert program.proofs() == sorted([*PROVED, *REPLAYABLE, *NOT_REPLAYABLE, *VACUOUS, *UNDECIDED])


@pytest.mark.parametrize("proof", PROVED)
def test_a_right_kernel_is_proved(program, proof):
    verdict = decide(program, proof)
    assert verdict.status is Status.PROVED, verdict


@pytest.mark.parametrize("proof", REPLAYABLE)
def test_a_wrong_kernel_is_refuted_and_panics_natively_in_the_same_place(build, program, proof):
    verdict = refuted(program, proof, *REPLAYABLE[proof])
    assert native_panic(build, proof, verdict) == str(verdict.location)


@pytest.mark.parametrize("proof", NOT_REPLAYABLE)
def test_a_fault_that_no_short_run_shows_is_refuted(program, proof):
    refuted(program, proof, *NOT_REPLAYABLE[proof])


@pytest.mark.parametrize("proof", VACUOUS)
def test_a_proof_that_says_nothing_is_flagged(program, proof):
    verdict = decide(program, proof)
    assert verdict.status is Status.VACUOUS and VACUOUS[proof] in verdict.message, verdict


@pytest.mark.parametrize("proof", UNDECIDED)
def test_what_is_not_understood_fails(program, proof):
    verdict = decide(program, proof)
    assert verdict.status is Status.UNDECIDED and UNDECIDED[proof] in verdict.message, verdict


def test_a_report_gives_the_place_the_counterexample_and_the_replay(build, program):
    text = describe(build, "single_value", decide(program, "single_value"))
    assert "fixtures/proofs.rs:" in text
    assert f"value = {0x1234_5678_9ABC_DEF0}" in text
    assert "replayed natively: panics at" in text


def test_solvers_that_give_no_answer_fail_the_proof(program, monkeypatch):
    for name in ("_ask_bitwuzla", "with_integers"):
        monkeypatch.setattr(solve, name, lambda *_: None)
    verdict = decide(program, "correct")
    assert verdict.status is Status.UNDECIDED and "no solver answered" in verdict.message


def test_work_past_its_cpu_limit_is_stopped():
    assert limited(lambda: sum(range(10**18)), 0.05) is None


@pytest.mark.parametrize("engine", [solve.with_bits, solve.with_integers])
def test_each_solver_finds_the_only_model_and_sees_when_there_is_none(engine):
    number = variable(16)
    tripled = apply("BV_MUL", number, constant(3, 16))
    conditions = [equal(tripled, constant(1, 16))]
    assert engine(conditions, [number, tripled]) == [43691, 1]
    assert engine([*conditions, apply("BV_ULT", number, constant(43691, 16))], []) is False


def test_a_loop_is_recognised_under_v0_mangling(build, tmp_path, monkeypatch):
    monkeypatch.setattr("prover.build.IR_FLAGS", (*IR_FLAGS, "-Csymbol-mangling-version=v0"))
    program = replace(build, directory=tmp_path).program()
    assert decide(program, "nested_loops").status is Status.PROVED
