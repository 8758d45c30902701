"""Runs a counterexample on the natively compiled code, which owes nothing to the prover."""

from __future__ import annotations

import os
import re
import resource
import subprocess

from .build import Build
from .verdict import Verdict

REPLAY_CPU_SECONDS = 10


def _test_name(proof: str) -> str:
    module, _, name = proof.rpartition("::")
    return f"{module}::sampled::{name}".removeprefix("::")


def _inputs(verdict: Verdict) -> str:
    return ",".join(f"{item.function}.{item.index}.{item.draw}={item.value}" for item in verdict.inputs)


def replay_command(proof: str, verdict: Verdict) -> str:
    return f"SAKIA_PROOF_INPUTS={_inputs(verdict)} cargo test -p sakia-proofs -- --exact {_test_name(proof)}"


def native_panic(build: Build, proof: str, verdict: Verdict) -> str | None:
    """Where the native code panics on the counterexample, if it does."""
    result = subprocess.run(
        [build.native_tests(), "--exact", _test_name(proof)],
        env=os.environ | {"SAKIA_PROOF_INPUTS": _inputs(verdict), "RUST_TEST_NOCAPTURE": "0"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (REPLAY_CPU_SECONDS, REPLAY_CPU_SECONDS)),
        capture_output=True,
        text=True,
        check=False,
    )
    place = re.search(r"panicked at (.*):\n", result.stdout)
    return place[1] if place and "the contract is broken" in result.stdout else None
