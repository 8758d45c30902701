"""`sakia fleet`, Zenoh's own Python client, and Chromium."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import zenoh

from harness.broker import Broker, Sakia
from harness.wait import DEADLINE_S, wait_for


class Tool:
    """One run of `sakia fleet ... --json` that goes on in the background."""

    def __init__(self, sakia: Sakia, *arguments: str) -> None:
        descriptor, name = tempfile.mkstemp(dir=sakia.directory)
        self._output = Path(name)
        with open(descriptor, "wb") as output:
            command = [str(sakia.binary), "fleet", *arguments, "--json"]
            self._process = subprocess.Popen(command, stdout=output, cwd=sakia.directory, env={})

    @property
    def lines(self) -> list[Any]:
        return [json.loads(line) for line in self._output.read_text().split("\n")[:-1]]

    def wait_exit(self) -> int:
        return self._process.wait(DEADLINE_S)

    def stop(self) -> int:
        self._process.terminate()
        return self.wait_exit()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def wait_line(self, what: str, holds: Callable[[Any], bool]) -> Any:
        """Waits until the newest line is as wanted."""
        try:
            return wait_for(what, lambda: next((line for line in self.lines[-1:] if holds(line)), None))
        except TimeoutError as error:
            raise TimeoutError(f"{error}; the last line was {self.lines[-1:]}") from None


class Watchdog(Tool):
    def __init__(self, sakia: Sakia, *arguments: str) -> None:
        super().__init__(sakia, "watchdog", *arguments)

    def wait_verdict(self, check: str, verdict: str) -> Any:
        """Waits until the newest transition of a check is to this verdict."""

        def reached() -> Any:
            return next(
                (it for it in [it for it in self.lines if it["id"] == check][-1:] if it["verdict"] == verdict), None
            )

        try:
            return wait_for(f"{check} to become {verdict}", reached)
        except TimeoutError as error:
            raise TimeoutError(f"{error}; the transitions were {self.lines}") from None

    def fires(self, check: str) -> str:
        """Waits for a finding, and returns its evidence."""
        finding = self.wait_verdict(check, "yes")
        assert finding["remedy"]
        return "\n".join(finding["evidence"])

    def clears(self, *checks: str) -> None:
        for check in checks:
            self.wait_verdict(check, "no")


def at(broker: Broker) -> tuple[str, str]:
    return "--zenoh-connect", broker.zenoh_endpoint


def ask(sakia: Sakia, *arguments: str) -> Any:
    """The report of a tool that ends by itself. Its exit code must agree with it."""
    outcome = sakia.run("fleet", *arguments, "--json")
    assert outcome.stdout, outcome.stderr
    report = json.loads(outcome.stdout)
    assert outcome.code == {"clean": 0, "finding": 1, "could_not_tell": 2}[report["outcome"]]
    return report


def ask_until(sakia: Sakia, holds: Callable[[Any], bool], *arguments: str) -> Any:
    deadline = time.monotonic() + DEADLINE_S
    while not holds(report := ask(sakia, *arguments)):
        assert time.monotonic() < deadline, f"sakia fleet {' '.join(arguments)} still says {report}"
    return report


def is_clean(report: Any) -> bool:
    return bool(report["outcome"] == "clean")


def verdicts(report: Any) -> dict[str, str]:
    return {check["id"]: check["verdict"] for check in report["checks"]}


def findings(report: Any) -> set[str]:
    return {check for check, verdict in verdicts(report).items() if verdict == "yes"}


def conditions(status: Any) -> dict[str, str]:
    """Each broker's condition, by its Kafka address."""
    return {broker["address"]: broker["condition"] for broker in status["brokers"]}


def zenoh_session(mode: str, listen: str | None = None, connect: str | None = None, **more: Any) -> zenoh.Session:
    """A session that scouts for nobody, unless `more` of its configuration says so."""
    config = {
        "mode": mode,
        "listen": {"endpoints": [listen] if listen else []},
        "connect": {"endpoints": [connect] if connect else []},
        "scouting": {"multicast": {"enabled": False}, "gossip": {"enabled": False}},
        **more,
    }
    return zenoh.open(zenoh.Config.from_json5(json.dumps(config)))


def zenoh_get(session: zenoh.Session, selector: str) -> list[zenoh.Sample]:
    replies = session.get(selector, target=zenoh.QueryTarget.ALL, consolidation=zenoh.ConsolidationMode.NONE)
    return [reply.ok for reply in replies if reply.ok]


@contextmanager
def flood(broker: Broker) -> Iterator[subprocess.Popen[bytes]]:
    """A process that subscribes to the broker's bus, and sends it junk and queries as fast as it can."""
    command = [sys.executable, "-c", "import sys, harness.fleet; harness.fleet._flood(sys.argv[1])"]
    directory = Path(__file__).parents[1]
    with subprocess.Popen([*command, broker.zenoh_endpoint], cwd=directory, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout and process.stdout.readline(), "the flood did not start"
            yield process
        finally:
            process.kill()


def _flood(endpoint: str) -> None:
    with zenoh_session("client", connect=endpoint) as session:
        session.declare_subscriber("v1/*/state/**", lambda _: None)
        print(flush=True)
        end = time.monotonic() + 2 * DEADLINE_S
        while time.monotonic() < end:
            session.put("v1/flood", bytes(30_000))
            session.get("v1/*/@rpc/*/describe")


def render(url: str, screenshot: Path) -> str:
    """The page's DOM in Chromium once its script has run. No name but the loopback address resolves."""
    with tempfile.TemporaryDirectory() as profile:
        command = [
            shutil.which("chromium") or "chromium",
            *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
            *("--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", f"--user-data-dir={profile}"),
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            # Chromium does not start as root with its sandbox.
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
            *("--virtual-time-budget=1000", "--window-size=1300,1500", f"--screenshot={screenshot}", "--dump-dom", url),
        ]
        return subprocess.run(command, capture_output=True, check=True, timeout=2 * DEADLINE_S).stdout.decode()
