"""For the tests of freezes and approvals: people with keys, and their commands."""

import subprocess
from pathlib import Path

from harness.rewind import Operator

PEOPLE = ("alice", "bob", "carol")


def make_keys(directory: Path, *names: str) -> None:
    """Writes `NAME.key` and `NAME.pub` as the docs say."""
    for name in names:
        private, public = directory / f"{name}.key", directory / f"{name}.pub"
        subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", private], check=True)
        subprocess.run(["openssl", "pkey", "-in", private, "-pubout", "-out", public], check=True)


def approvers(*names: str) -> str:
    return " ".join(f"--approver {name}={name}.pub" for name in names)


def guard(operator: Operator, flags: str = "") -> None:
    """Registers `PEOPLE`, whose keys are then in the directory where commands run."""
    make_keys(operator.sakia.directory, *PEOPLE)
    operator.run(f"approval configure {approvers(*PEOPLE)} {flags}")


def propose(operator: Operator, action: str) -> str:
    """As alice. Returns the id."""
    return str(operator.ask(f"approval propose {action} --reason because --key alice.key")["id"])


def permit(operator: Operator, action: str) -> str:
    """Proposes, and has bob approve. Returns the id."""
    operator.run(f"approval approve {(proposal := propose(operator, action))} --key bob.key")
    return proposal


def statuses(operator: Operator) -> dict[str, str]:
    return {each["id"]: each["status"] for each in operator.ask("approval list")["proposals"]}
