"""For the tests of cuts, forks and undelete: commands that go through a broker, and letting garbage go."""

import json
import shlex
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pytest
from confluent_kafka import Producer

from harness.archive import records
from harness.broker import Broker, Outcome, Sakia, Setting
from harness.clients import confluent_producer
from harness.logins import password_of
from harness.proxy import Faults, Proxy
from harness.storage import anywhere, wait_tiered
from harness.stores import Store
from harness.terminal import on_a_terminal
from harness.wait import DEADLINE_S, poll

#: Jobs run often, but the history window is the usual hour until `Operator.collect` shortens it.
EAGER: dict[str, Setting] = {"tier_interval": "100ms"}

#: The settings of a topic that is compacted at once.
COMPACTED = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "segment.ms": "1"}

#: For `store` in a slow test, which then takes a bucket only with `--full`.
BUCKET_IF_FULL = ["directory", pytest.param("bucket", marks=pytest.mark.full)]


@dataclass(frozen=True)
class Operator:
    """Runs commands through one broker of the cluster in `store`."""

    sakia: Sakia
    broker: Broker
    store: Store
    environment: Mapping[str, str] = field(default_factory=dict)

    def login(self, user: str) -> "Operator":
        return replace(self, environment={"SAKIA_USERNAME": user, "SAKIA_PASSWORD": password_of(user)})

    def words(self, command: str) -> list[str]:
        return [*shlex.split(command), "--bootstrap", self.broker.address]

    def try_run(self, command: str) -> Outcome:
        return self.sakia.run(*self.words(command), environment=self.environment)

    def run(self, command: str) -> str:
        outcome = self.try_run(command)
        assert outcome.code == 0, f"{command}: {outcome.text}"
        return outcome.text

    def ask(self, command: str) -> Any:
        outcome = self.try_run(f"{command} --json")
        assert outcome.code == 0, f"{command}: {outcome.text}"
        return json.loads(outcome.stdout)

    def refusal(self, command: str) -> str:
        outcome = self.try_run(command)
        assert outcome.code in (1, 2) and outcome.stderr, f"{command} exited with {outcome.code}: {outcome.text}"
        return outcome.stderr

    def answer(self, command: str, typed: bytes) -> Outcome:
        return on_a_terminal(self.sakia, self.words(command), typed)

    def cuts(self) -> dict[str, str]:
        """The reach of each `NAME@EPOCH`."""
        return {f"{each['name']}@{each['epoch']}": each["reach"] for each in self.ask("cut list")["cuts"]}

    def events(self, *prefixes: str) -> list[tuple[str, str, str]]:
        """The action, resource and principal of each audit event whose action begins so."""
        outcome = self.sakia.run("audit", "--store", self.store.url, "--json", environment=self.store.environment)
        assert outcome.code == 0, outcome.text
        events = json.loads(outcome.stdout)["events"]
        return [(it["action"], it["resource"], it["principal"]) for it in events if it["action"].startswith(prefixes)]

    def collect(self) -> None:
        """Shortens the history, and waits for a record that is deleted now to leave the store after older garbage."""
        self.run("history set 300ms")
        topic, value = f"witness-{uuid.uuid4().hex}", uuid.uuid4().bytes
        with self.broker.connect() as client:
            client.create_topic(topic)
            client.append(topic, value)
            wait_tiered(self.broker, topic)
            client.delete_topic(topic)
        wait_gone(self.store, value)


def wait_gone(store: Store, *values: bytes) -> None:
    poll(f"{values} to leave the store", lambda: not any(anywhere(store, value) for value in values))


def values(broker: Broker, topic: str, partitions: int = 1) -> list[bytes | None]:
    """What a real `read_committed` consumer gets."""
    return [value for _, _, value in records(broker.address, topic, partitions)]


def objects(store: Store) -> dict[str, bytes]:
    return {key: store.read(key) for key in store.keys()}  # noqa: SIM118


def erase(store: Store) -> None:
    for key in store.keys():  # noqa: SIM118
        store.delete(key)


def begin_transaction(bootstrap: str, name: str, *topics: str) -> Producer:
    """A real producer that has written its name to each topic, and has not committed."""
    producer = confluent_producer(bootstrap, {"transactional.id": name, "transaction.timeout.ms": 600_000})
    producer.init_transactions(DEADLINE_S)
    producer.begin_transaction()
    for topic in topics:
        # Else the client learns of a second topic only at its next refresh, a second later.
        producer.list_topics(topic, DEADLINE_S)
        producer.produce(topic, name.encode(), partition=0)
    assert producer.flush(DEADLINE_S) == 0
    return producer


def stall_segments(proxy: Proxy, after: int) -> None:
    """Lets so many segments be stored. The PUTs of others get 503 and count as `stalled`, until the proxy heals."""

    def rejected(request: str) -> tuple[int, str] | None:
        if request.startswith("PUT") and "/segments/" in request and proxy.note("segments") > after:
            proxy.note("stalled")
            return 503, "SlowDown"
        return None

    proxy.faults = Faults(rejected=rejected)
