"""The `sakia` binary: its short commands, and a `sakia serve` process."""

import os
import re
import signal
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness.client import Client
from harness.net import Port, http_get
from harness.stores import ACCESS_KEY, REGION, SECRET_KEY, Store
from harness.wait import DEADLINE_S, wait_for

#: A flag's value. `None` leaves the flag out, even one that the harness would set.
Setting = str | int | bool | Path | None

_SAMPLE = re.compile(r"^(\w+)(?:\{(.*)\})? (\S+)$", re.MULTILINE)


@cache
def _dead_end() -> Port:
    return Port()


def metric_in(page: str, name: str, **labels: str) -> float:
    """The sum of the samples of `name` that have these labels."""
    wanted = set(labels.items())
    return sum(
        float(value)
        for sample, pairs, value in _SAMPLE.findall(page)
        if sample == name and wanted <= set(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', pairs))
    )


def _environment(extra: Mapping[str, str]) -> dict[str, str]:
    """Inherits no credential, proxy or setting but the log level, and keeps any S3 client on loopback."""
    inherited = {name: os.environ[name] for name in ("PATH", "SAKIA_LOG_LEVEL") if name in os.environ}
    return {
        **inherited,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_REGION": REGION,
        "AWS_ENDPOINT_URL": f"http://{_dead_end()}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        **extra,
    }


@dataclass(frozen=True)
class Outcome:
    """How a process ended."""

    code: int
    stdout: bytes
    stderr: str

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace") + self.stderr


@dataclass(frozen=True)
class Sakia:
    """The binary, and a scratch directory to run it in."""

    binary: Path
    directory: Path

    def run(
        self,
        *arguments: str,
        stdin: bytes = b"",
        environment: Mapping[str, str] | None = None,
        deadline_s: float = DEADLINE_S,
    ) -> Outcome:
        done = subprocess.run(
            [self.binary, *arguments],
            input=stdin,
            capture_output=True,
            cwd=self.directory,
            env=_environment(environment or {}),
            timeout=deadline_s,
        )
        return Outcome(done.returncode, done.stdout, done.stderr.decode(errors="replace"))

    def shell(self, command: str, environment: Mapping[str, str]) -> Outcome:
        """Runs a line of the docs, with the binary on PATH."""
        path = f"{self.binary.parent}{os.pathsep}{os.environ['PATH']}"
        return Sakia(Path("bash"), self.directory).run("-c", command, environment={**environment, "PATH": path})

    def spawn(
        self,
        *arguments: str,
        environment: Mapping[str, str],
        stderr: int | None = None,
        stdout: int = subprocess.DEVNULL,
    ) -> subprocess.Popen[bytes]:
        """Starts a command, and does not wait for it."""
        command, variables = [str(self.binary), *arguments], _environment(environment)
        return subprocess.Popen(command, stdout=stdout, stderr=stderr, cwd=self.directory, env=variables)


class Broker:
    """One broker. It keeps its ports across restarts, but each start has a new, empty working directory.

    `settings` are the flags of `sakia serve` in snake case. They, `environment` and `binary` may be
    changed between starts.
    """

    def __init__(self, sakia: Sakia, store: Store, **settings: Setting) -> None:
        self._ports = [Port(), Port(), Port(), Port()]
        self.address, self.peer_address, self.http_address = map(str, self._ports[:3])
        self.zenoh_endpoint = f"tcp/{self._ports[3]}"
        self.settings: dict[str, Setting] = {
            "store": store.url,
            "listen": self.address,
            "peer_listen": self.peer_address,
            "http_listen": self.http_address,
            "zenoh_listen": self.zenoh_endpoint,
            **settings,
        }
        self.environment = dict(store.environment)
        self.binary = sakia.binary
        self._directory = sakia.directory / f"broker-{self._ports[0].number}"
        self._starts = 0
        self._process: subprocess.Popen[bytes] | None = None

    def __repr__(self) -> str:
        return f"Broker({self.address})"

    def arguments(self) -> list[str]:
        words = ["serve"]
        for name, value in self.settings.items():
            if value is not None:
                words += [f"--{name.replace('_', '-')}", str(value).lower() if type(value) is bool else str(value)]
        return words

    def spawn(self) -> None:
        """Starts the process and does not wait for it."""
        assert self._process is None, f"{self} is already running"
        self._starts += 1
        self.working_directory.mkdir(parents=True)
        command = [str(self.binary), *self.arguments()]
        with self._output("stdout").open("wb") as stdout, self._output("stderr").open("wb") as stderr:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=self.working_directory,
                env=_environment(self.environment),
            )

    def start(self) -> "Broker":
        self.spawn()
        self.wait_ready()
        return self

    def refused_start(self) -> Outcome:
        """Starts a broker that is expected to exit by itself."""
        self.spawn()
        return Outcome(self.wait_exit(), self.stdout.encode(), self.stderr)

    def wait_ready(self) -> None:
        def ready() -> bool:
            if (code := self._running.poll()) is not None:
                raise RuntimeError(f"{self} exited with {code}:\n{self.stderr}")
            printed = dict(re.findall(r"^(kafka|peers|zenoh|http): (?:http://)?(\S+)\n", self.stdout, re.MULTILINE))
            if len(printed) < 4:
                return False
            self.address, self.peer_address, self.http_address = printed["kafka"], printed["peers"], printed["http"]
            self.zenoh_endpoint = printed["zenoh"]
            return self.is_ready()

        wait_for(f"{self} to be ready", ready)

    def wait_exit(self) -> int:
        code = self._running.wait(DEADLINE_S)
        self._process = None
        return code

    def send_signal(self, number: signal.Signals) -> None:
        self._running.send_signal(number)

    def kill(self) -> None:
        """`kill -9`."""
        assert self._running.poll() is None, f"{self} had already exited:\n{self.stderr}"
        self.send_signal(signal.SIGKILL)
        self.wait_exit()

    def stop(self) -> int:
        """Sends SIGTERM and returns the exit code."""
        self.send_signal(signal.SIGTERM)
        return self.wait_exit()

    def pause(self) -> None:
        self.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.send_signal(signal.SIGCONT)

    def crash_and_restart(self) -> None:
        self.kill()
        self.start()

    def close(self) -> None:
        """Ends the process, and raises if it had panicked or exited unasked."""
        try:
            if self._process is not None:
                self.kill()
        finally:
            for port in self._ports:
                port.close()
        assert "panicked at" not in self.log, f"{self} panicked:\n{self.log[-20_000:]}"

    def connect(self, client_id: str = "harness") -> Client:
        return Client(self.address, client_id)

    def get(self, path: str) -> tuple[int, str]:
        return http_get(self.http_address, path)

    def is_ready(self) -> bool:
        return self.get("/readyz")[0] == 200

    def is_sequencer(self) -> bool:
        return self.metric("sakia_sequencer") == 1

    def metric(self, name: str, **labels: str) -> float:
        status, page = self.get("/metrics")
        assert status == 200, f"{self} answered /metrics with {status}: {page}"
        return metric_in(page, name, **labels)

    def resident_bytes(self) -> int:
        kibibytes = subprocess.check_output(["ps", "-o", "rss=", "-p", str(self._running.pid)])
        return int(kibibytes) * 1024

    def peak_bytes(self) -> int:
        """The most that has been resident, or what is now on a system that does not say."""
        status = Path(f"/proc/{self._running.pid}/status")
        peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
        return int(peak[1]) * 1024 if peak else self.resident_bytes()

    @property
    def working_directory(self) -> Path:
        return self._directory / str(self._starts)

    @property
    def stdout(self) -> str:
        """What the latest start printed."""
        return self._output("stdout").read_text(errors="replace")

    @property
    def stderr(self) -> str:
        """What the latest start logged."""
        return self._output("stderr").read_text(errors="replace")

    @property
    def log(self) -> str:
        """What every start logged."""
        return "".join(
            f"--- {self}, start {start}\n{self._output('stderr', start).read_text(errors='replace')}"
            for start in range(1, self._starts + 1)
        )

    def _output(self, stream: str, start: int | None = None) -> Path:
        return self._directory / f"{start or self._starts}.{stream}"

    @property
    def _running(self) -> subprocess.Popen[bytes]:
        assert self._process is not None, f"{self} is not running"
        return self._process
