"""Runs what a manifest describes as plain processes, with its addresses moved to loopback and its paths to scratch."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from harness.broker import Broker, Outcome, Sakia
from harness.net import HOST, Port, http_get
from harness.wait import DEADLINE_S, wait_for

INFRA = Path(__file__).parents[2] / "infra"

_ADDRESS = re.compile(r"(?<![\w:.-])(\[[0-9a-f:]+\]|[\w.-]+):(\d+)\b")
# The harness's own keys would hide that a manifest gives none.
_NO_KEYS = {"AWS_ACCESS_KEY_ID": "not-given", "AWS_SECRET_ACCESS_KEY": "not-given"}


def program(name: str) -> str:
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def tool(name: str, *arguments: str | Path, home: Path, code: int = 0) -> Outcome:
    """Runs a tool in `home`, with none of the user's settings, no cluster or engine, and no check for updates."""
    environment = {"HOME": str(home), "KUBECONFIG": os.devnull, "CHECKPOINT_DISABLE": "1", "NO_COLOR": "1"}
    environment |= {"DOCKER_HOST": f"unix://{home}/no-engine", "OTEL_SDK_DISABLED": "true"}
    # promtool syncs a new database for each case, which on a busy disk takes far longer than the cases do.
    environment |= {"TMPDIR": "/dev/shm"} if name == "promtool" and os.access("/dev/shm", os.W_OK) else {}
    done = subprocess.run(
        [program(name), *arguments], capture_output=True, cwd=home, env=environment, timeout=3 * DEADLINE_S
    )
    outcome = Outcome(done.returncode, done.stdout, done.stderr.decode())
    assert outcome.code == code, outcome.text
    return outcome


@dataclass(frozen=True)
class Container:
    name: str
    arguments: Sequence[str]
    environment: Mapping[str, str]
    #: The names and addresses at which all its ports are reached.
    hosts: Sequence[str] = ()
    #: Other addresses, each of which leads to one of its ports.
    published: Mapping[str, int] = field(default_factory=dict)
    mounts: Mapping[str, Path] = field(default_factory=dict)

    def run(self, sakia: Sakia) -> Outcome:
        return sakia.run(*self.arguments, environment={**_NO_KEYS, **self.environment})

    @contextmanager
    def serving(self, name: str, address: str, ready_path: str, home: Path) -> Iterator[None]:
        """Runs a server other than Sakia."""
        log = home / f"{name}.log"
        with log.open("wb") as output:
            environment = {"HOME": str(home), "PATH": os.environ["PATH"], **self.environment}
            command = [program(name), *self.arguments]
            process = subprocess.Popen(command, cwd=home, env=environment, stdout=output, stderr=output)

        def ready() -> bool:
            assert process.poll() is None, log.read_text()
            return http_get(address, ready_path)[0] == 200

        try:
            wait_for(f"{name} to start", ready)
            yield
        finally:
            process.kill()
            process.wait()


class Network:
    """Gives each port of each container a free one. An address that would lead to no container is an error."""

    def __init__(self, containers: Sequence[Container], outside: Sequence[str] = ()) -> None:
        self._containers, self._outside = containers, outside
        self._ports: dict[tuple[str, int], Port] = {}

    def port(self, container: Container, number: int) -> str:
        if (container.name, number) not in self._ports:
            self._ports[container.name, number] = Port()
        return str(self._ports[container.name, number])

    def resolve(self, text: str, inside: Container | None = None) -> str:
        """Moves every address in `text`, as seen from inside a container or from outside all."""

        def move(match: re.Match[str]) -> str:
            address, host, number = match[0], match[1], int(match[2])
            if address in self._outside:
                return address
            for container in self._containers:
                if address in container.published:
                    return self.port(container, container.published[address])
                if host in container.hosts:
                    return self.port(container, number)
            # Moving a listener on loopback would hide that nobody else could reach it.
            assert inside and host in ("0.0.0.0", "[::]"), f"{address} leads to no container"
            return self.port(inside, number)

        return _ADDRESS.sub(move, text)

    def moved(self, container: Container) -> Container:
        def move(text: str) -> str:
            flag, value = text.split("=", 1) if text.startswith("--") and "=" in text else ("", text)
            if value.startswith("/"):
                mounts = [mount for mount in container.mounts if Path(value).is_relative_to(mount)]
                assert mounts, f"{value} is on no volume of {container.name}"
                value = str(container.mounts[mounts[0]] / Path(value).relative_to(mounts[0]))
            else:
                value = self.resolve(value, container)
            return f"{flag}={value}" if flag else value

        arguments = [move(argument) for argument in container.arguments]
        environment = {name: move(value) for name, value in container.environment.items()}
        return replace(container, arguments=arguments, environment=environment)

    def on_own_loopback(self, container: Container, text: str) -> str:
        """Moves the addresses of a command that runs inside `container`."""
        return re.sub(rf"{re.escape(HOST)}:(\d+)", lambda match: self.port(container, int(match[1])), text)

    def close(self) -> None:
        for port in self._ports.values():
            port.close()


class Contained(Broker):
    """A broker with a container's arguments and variables, and none of the harness's settings."""

    def of(self, container: Container) -> "Contained":
        self._arguments = list(container.arguments)
        self.environment = {**_NO_KEYS, **container.environment}
        return self

    def arguments(self) -> list[str]:
        return self._arguments
