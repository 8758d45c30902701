"""Reading the audit trail, and keys with which to sign it."""

import json
from pathlib import Path
from typing import Any

from harness.approvals import make_keys
from harness.broker import Sakia
from harness.stores import Store
from harness.wait import wait_for


def key_pair(folder: Path, name: str) -> tuple[str, str]:
    """The files of a new Ed25519 key: the private one, and the public one."""
    make_keys(folder, name)
    return str(folder / f"{name}.key"), str(folder / f"{name}.pub")


def audit(sakia: Sakia, store: Store, *flags: str, code: int = 0) -> Any:
    """What `sakia audit --json` says."""
    outcome = sakia.run("audit", "--store", store.url, "--json", *flags, environment=store.environment)
    assert outcome.code == code, outcome.text
    return json.loads(outcome.stdout)


def wait_chained(sakia: Sakia, store: Store) -> None:
    wait_for("the chain to hold every event", lambda: audit(sakia, store)["events"][-1]["chained"])


def refusals(sakia: Sakia, store: Store) -> list[Any]:
    return [each for each in audit(sakia, store)["events"] if each["action"].startswith("refused.")]
