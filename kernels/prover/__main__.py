"""The command line of `kernels/prove`."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from .build import ROOT, Build, BuildError
from .coverage import gaps
from .isolate import Item, in_parallel
from .mutate import mutate, trials
from .program import Program
from .report import describe
from .verdict import Status, Verdict, decide, with_real_counterexample


def _jobs(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return int(text)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="kernels/prove", description="Proves the kernels' contracts for all inputs.")
    parser.add_argument("names", nargs="*", default=[""], metavar="NAME", help="only what has a NAME in its name")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--mutate", action="store_true", help="break the kernels, and report what still proves")
    mode.add_argument("--coverage", action="store_true", help="check that each has a proof, a ledger row and a caller")
    mode.add_argument("--self-test", action="store_true", help="run the prover's own tests")
    parser.add_argument(
        "-j",
        "--jobs",
        type=_jobs,
        default=os.environ.get("SAKIA_PROVE_JOBS") or os.cpu_count() or 1,
        help="how many to run at once (default: SAKIA_PROVE_JOBS, or one for each core)",
    )
    return parser.parse_args()


def _prove(build: Build, program: Program, proofs: list[str], jobs: int) -> bool:
    def work(proof: str) -> Verdict:
        return with_real_counterexample(program, proof, decide(program, proof))

    proved = 0
    for proof, verdict in zip(proofs, in_parallel(work, proofs, jobs), strict=True):
        print(describe(build, proof, verdict), flush=True)
        proved += verdict.status is Status.PROVED
    print(f"{proved} of {len(proofs)} proved")
    return proved == len(proofs)


def _check_coverage(program: Program, names: list[str]) -> bool:
    reached = {proof: {program.name(symbol) for symbol in program.reachable(proof)} for proof in program.proofs()}
    found = [gap for gap in gaps(ROOT, reached) if any(name in gap for name in names)]
    which = f" like {' or '.join(map(repr, names))}" if any(names) else ""
    print("\n".join(found) or f"every public kernel{which} has a proof, a ledger row and a caller")
    return not found


def _select(names: list[str], what: str, find: Callable[[str], Iterable[Item]]) -> list[Item]:
    """What each name finds, once. A name that finds nothing is an error, so a list of names cannot go stale."""
    selected: list[Item] = []
    for name in names:
        found = list(find(name))
        if not found:
            sys.exit(f"no {what} has {name!r} in its name")
        selected += found
    return list(dict.fromkeys(selected))


def _run(arguments: argparse.Namespace, build: Build) -> bool:
    program = build.program()
    if arguments.coverage:
        return _check_coverage(program, arguments.names)
    if arguments.mutate:
        planned = _select(arguments.names, "kernel", lambda name: trials(build, program, name))
        # A mutant that fails says nothing unless the original proves.
        proofs = sorted({proof for trial in planned for proof in trial.proofs})
        return _prove(build, program, proofs, arguments.jobs) and mutate(build, program, planned, arguments.jobs)
    proofs = _select(arguments.names, "proof", lambda name: (proof for proof in program.proofs() if name in proof))
    return _prove(build, program, proofs, arguments.jobs)


def main() -> int:
    arguments = _arguments()
    if arguments.self_test:
        # The project's pytest settings are for the end-to-end tests, and their time limit is in wall time.
        settings = ["-c", os.devnull, "--rootdir=.", "-p", "no:cacheprovider"]
        chosen = ["-k", " or ".join(arguments.names)]
        os.execv(sys.executable, [sys.executable, "-m", "pytest", "-q", *settings, *chosen, "prover/tests"])
    scratch = ROOT / "target/prove"
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix="build-", dir=scratch) as directory:
            return 0 if _run(arguments, Build(Path(directory))) else 1
    except BuildError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
