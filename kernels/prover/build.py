"""Calls rustc: for the IR that is proved, and for a native binary that replays a counterexample."""

from __future__ import annotations

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .parse import Module
from .program import Program

ROOT = Path(__file__).resolve().parents[2]
HARNESS = Path("kernels/harness/src/lib.rs")

COMMON_FLAGS = (
    "--edition=2024",
    "-Copt-level=0",
    "-Coverflow-checks=on",
    "-Cdebug-assertions=off",
    "--cap-lints=allow",
)
# No LLVM pass runs, so the IR is rustc's own. An optimiser may delete what a proof is about.
IR_FLAGS = ("--crate-type=rlib", "--emit=metadata,llvm-ir", "-Cpanic=abort", "-Cno-prepopulate-passes")


class BuildError(Exception):
    pass


def rustc(source: Path, crate: str, directory: Path, *flags: str) -> None:
    command = [os.environ.get("RUSTC", "rustc"), str(source), f"--crate-name={crate}", *COMMON_FLAGS, *flags]
    command += [f"--out-dir={directory}", f"-L{directory}", "-Ccodegen-units=1"]
    try:
        result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    except OSError as error:
        raise BuildError(f"cannot run {command[0]}: {error.strerror}; install Rust, or set RUSTC") from error
    if result.returncode:
        raise BuildError(result.stderr.strip())


def emit_ir(source: Path, crate: str, directory: Path, *flags: str) -> Module:
    rustc(source, crate, directory, *IR_FLAGS, *flags)
    text = (directory / f"{crate}.ll").read_text(encoding="utf-8")
    # The prover knows one layout: little-endian, with LLVM's default of 64-bit pointers.
    if 'target datalayout = "e-' not in text or "-p:32" in text:
        raise BuildError("the prover needs a 64-bit little-endian target")
    return Module(crate, text)


@dataclass(frozen=True)
class Build:
    """The roots of the kernels and of their proofs, and a directory for rustc's output."""

    directory: Path
    kernels: Path = Path("kernels/src/lib.rs")
    proofs: Path = Path("kernels/proofs/src/lib.rs")

    def harness_ir(self) -> Module:
        return emit_ir(HARNESS, "sakia_harness", self.directory, "--cfg=prover")

    def kernels_ir(self) -> Module:
        return emit_ir(self.kernels, "sakia_kernels", self.directory)

    def proofs_ir(self) -> Module:
        """Needs the other two in the directory. Holds the kernels that are generic, as rustc builds them where used."""
        externs = [f"--extern={name}={self.directory}/lib{name}.rmeta" for name in ("sakia_harness", "sakia_kernels")]
        return emit_ir(self.proofs, "sakia_proofs", self.directory, "--cfg=test", *externs)

    def program(self) -> Program:
        return Program([self.harness_ir(), self.kernels_ir(), self.proofs_ir()])

    def native_tests(self) -> Path:
        """The binary that `cargo test -p sakia-proofs` would run."""
        directory = self.directory / "native"
        if not (directory / "sakia_proofs").exists():
            rustc(HARNESS, "sakia_harness", directory, "--crate-type=rlib")
            rustc(self.kernels, "sakia_kernels", directory, "--crate-type=rlib")
            rustc(self.proofs, "sakia_proofs", directory, "--test", "--extern=sakia_harness", "--extern=sakia_kernels")
        return directory / "sakia_proofs"
