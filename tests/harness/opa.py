"""A real Open Policy Agent on loopback."""

import http.client
import json
import os
import re
import signal
import subprocess
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from harness.net import Port
from harness.wait import DEADLINE_S, wait_for

#: Allows what `Opa.grant` has listed, and nothing that follows from it.
BY_GRANTS = """
default allow := false

allow if {
    pattern := input.action.resourcePattern
    some name in [pattern.name, "*"]
    data.grants[input.requestContext.principal.name][concat(" ", [input.action.operation, pattern.resourceType, name])]
}
"""


class Opa:
    """It keeps its port and its policy across restarts. `flags` are more for `opa run`."""

    def __init__(self, directory: Path, policy: str = BY_GRANTS, *flags: str) -> None:
        self._port = Port()
        self.address = str(self._port)
        self.url = f"http://{self.address}/v1/data/kafka/authz/allow"
        self._policy = policy
        self._flags = flags
        self._log = directory / f"opa-{self._port.number}.log"
        self._grants: dict[str, dict[str, bool]] = {}
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> "Opa":
        command = ["opa", "run", "--server", "--skip-version-check", f"--addr=http://{self.address}", *self._flags]
        with self._log.open("ab") as log:
            environment = {"PATH": os.environ["PATH"]}
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)

        def takes_policy() -> bool:
            assert self._process and self._process.poll() is None, self._log.read_text()
            with suppress(ConnectionError):
                self._put("data/grants", json.dumps(self._grants))
                self.set_policy(self._policy)
                return True
            return False

        wait_for("OPA to start", takes_policy)
        return self

    def set_policy(self, rules: str) -> None:
        self._policy = rules
        self._put("policies/kafka", f"package kafka.authz\n{rules}")

    def grant(self, user: str, *grants: str) -> None:
        """Replaces a user's grants. Each is like "Read Topic orders", "Read Topic *" or "Alter Cluster"."""

        def spelled(grant: str) -> str:
            *words, name = [*grant.split(), "kafka-cluster"][:3]
            return " ".join([*(re.sub(r"\B([A-Z])", r"_\1", word).upper() for word in words), name])

        self._grants[user] = dict.fromkeys(map(spelled, grants), True)
        self._put("data/grants", json.dumps(self._grants))

    def inputs(self) -> list[Any]:
        """From its decision log, which `--set=decision_logs.console=true` turns on."""
        lines = self._log.read_text().split("\n")[:-1]
        return [json.loads(line)["input"] for line in lines if '"Decision Log"' in line]

    def send_signal(self, number: signal.Signals) -> None:
        assert self._process
        self._process.send_signal(number)

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def close(self) -> None:
        self.kill()
        self._port.close()

    def _put(self, path: str, body: str) -> None:
        with closing(http.client.HTTPConnection(self.address, timeout=DEADLINE_S)) as connection:
            connection.request("PUT", f"/v1/{path}", body.encode())
            response = connection.getresponse()
            assert response.status in (200, 204), response.read()
