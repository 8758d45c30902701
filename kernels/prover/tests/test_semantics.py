"""The prover computes what the processor does, for every instruction and intrinsic that it accepts."""

import ctypes
import itertools
import random
import sys

import pytest

from prover import ir
from prover.build import emit_ir, rustc
from prover.execute import MEMORY_INTRINSICS, OPCODES, Executor, intrinsic_name
from prover.operations import INTRINSICS, PREDICATES
from prover.parse import Module
from prover.program import Program
from prover.terms import MANAGER, constant, known, simplified, variable

from .conftest import FIXTURES

EDGES = [0, 1, 2, 7, 2**7, 2**15, 2**31 - 1, 2**31, 2**32, 2**63 - 1, 2**63, 2**64 - 2, 2**64 - 1]
RANDOM = random.Random(0)
PAIRS = [
    *itertools.product(EDGES, repeat=2),
    *((RANDOM.getrandbits(64), RANDOM.getrandbits(RANDOM.choice([3, 20, 64]))) for _ in range(60)),
]


def substituted(term, values):
    return simplified(MANAGER.substitute_term(term, values))


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    """Runs every probe both ways. Gives the differences, and the instructions that the prover executed."""
    directory = tmp_path_factory.mktemp("probes")
    module = emit_ir(FIXTURES / "probes.rs", "probes", directory)
    rustc(FIXTURES / "probes.rs", "probes", directory, "--crate-type=cdylib")
    library = ctypes.CDLL(directory / f"libprobes.{'dylib' if sys.platform == 'darwin' else 'so'}")
    program = Program([module])
    differences, executed = [], []
    for probe in (symbol for symbol in module.functions if symbol.startswith("probe_")):
        native = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_uint64, ctypes.c_uint64)((probe, library))
        executor = RecordingExecutor(program, executed)
        inputs = variable(64), variable(64)
        paths = list(executor.explore(probe, inputs))
        for number, pair in enumerate(PAIRS):
            constants = [constant(value, 64) for value in pair]
            values = dict(zip(inputs, constants, strict=True))
            results = [
                known(substituted(result, values))
                for path, result in paths
                if all(substituted(condition, values).is_true() for condition in path.conditions)
            ]
            expected = [native(*pair)]
            # Constant inputs take other routes through the prover: nothing forks, and every term is folded.
            if number % 40 == 0:
                results += [known(result) for _, result in executor.explore(probe, constants)]
                expected *= 2
            if results != expected:
                differences.append((probe, pair, results, expected))
    return differences, executed


class RecordingExecutor(Executor):
    def __init__(self, program, executed):
        super().__init__(program)
        self._executed = executed

    def _jump(self, path, label):
        super()._jump(path, label)
        self._executed += path.frames[-1].function.blocks[label]

    def _enter(self, path, *arguments):
        super()._enter(path, *arguments)
        self._executed += path.frames[-1].function.blocks[path.frames[-1].block]


def test_exactly_one_path_fits_each_input_and_gives_the_native_result(comparison):
    differences, _ = comparison
    assert differences == []


def test_the_comparison_covers_all_that_the_prover_accepts(comparison):
    _, executed = comparison
    assert {instruction.opcode for instruction in executed} == OPCODES
    assert {instruction.detail for instruction in executed if instruction.opcode == "icmp"} == set(PREDICATES)
    callees = {instruction.operands[0] for instruction in executed if instruction.opcode == "call"}
    intrinsics = {intrinsic_name(callee.symbol) for callee in callees if isinstance(callee, ir.Address)}
    assert intrinsics - {None} == {*INTRINSICS, *MEMORY_INTRINSICS}


@pytest.mark.parametrize(
    "line",
    [
        "%r = load volatile i64, ptr %p",
        "%r = load atomic i64, ptr %p seq_cst, align 8",
        "%r = alloca i8, i64 %n",
        "%r = getelementptr [4 x i64], ptr %p, i64 0, i64 %n",
        "%r = extractvalue { { i8, i8 } } %p, 0, 1",
        "%r = add <2 x i64> %p, %p",
        "call void @f(ptr byval([8 x i8]) %p)",
        'call void asm sideeffect "", "r"(ptr %p)',
    ],
)
def test_an_unknown_form_of_a_known_instruction_is_not_guessed_at(line):
    program = Program([Module("test", f"define void @f(ptr %p, i64 %n) {{\nstart:\n  {line}\n  ret void\n}}\n")])
    with pytest.raises(ir.Undecided, match="unsupported IR"):
        list(Executor(program).explore("f", [constant(0, 64), constant(0, 64)]))
