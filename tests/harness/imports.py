"""`sakia import`, and the cluster that it copies from."""

import json
import os
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import pytest

from harness.broker import Broker, Outcome, Sakia
from harness.client import EARLIEST, LATEST, Client
from harness.clients import confluent_deliver, confluent_producer
from harness.cluster import Cluster
from harness.groups import commit
from harness.storage import read_to_end
from harness.stores import Store
from harness.wait import DEADLINE_S, wait_for
from harness.wire import Error

#: HOST:PORT of a real Kafka with one broker and no login, which all tests share.
KAFKA = os.environ.get("SAKIA_TEST_KAFKA", "")

every_source = pytest.mark.parametrize("source", ["sakia", "kafka"] if KAFKA else ["sakia"], indirect=True)


class Source(Client):
    """A connection to a source that other tests may be using. It waits where Kafka answers before it is ready."""

    def __init__(self, address: str) -> None:
        super().__init__(address, "harness")
        self.address = address
        self._prefix = uuid.uuid4().hex[:8]

    def name(self, word: str) -> str:
        """A name for a topic, a group or a transactional id that no other test has."""
        return f"{self._prefix}-{word}"

    def new_topic(self, word: str = "orders", partitions: int = 1, settings: Mapping[str, str] | None = None) -> str:
        self.create_topic(topic := self.name(word), partitions, settings)
        self._wait_led(topic, partitions)
        return topic

    def grow(self, topic: str, partitions: int) -> None:
        grown = {"name": topic, "count": partitions, "assignments": None}
        assert self.call("CreatePartitions", 3, topics=[grown], timeout_ms=30_000).results[0].error_code == Error.NONE
        self._wait_led(topic, partitions)

    def trim(self, topic: str, before: int, partition: int = 0) -> None:
        assert self.try_delete_records(topic, before, partition).error_code == Error.NONE

    def commit(self, group: str, topic: str, offset: int) -> None:
        # Kafka creates its topic of offsets when it is first asked for a coordinator.
        self.call("FindCoordinator", 4, coordinator_keys=[group])
        wait_for(f"{group} to commit", lambda: commit(self, group, topic, offset) == Error.NONE)

    def close(self) -> None:
        with self:
            if self.address == KAFKA:
                for topic in self.topics():
                    if topic.startswith(self._prefix):
                        self.delete_topic(topic)

    def _wait_led(self, topic: str, partitions: int) -> None:
        wait_for(
            f"{topic} to have leaders",
            lambda: not any(self.try_list_offset(topic, LATEST, index).error_code for index in range(partitions)),
        )


@dataclass(frozen=True)
class Importer:
    """A cluster that has `--import-from`. The commands get `environment`."""

    sakia: Sakia
    store: Store
    cluster: Cluster
    environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def broker(self) -> Broker:
        return self.cluster.brokers[0]

    def run(self, *words: str, code: int | None = 0) -> Outcome:
        """Runs `sakia import`, which must exit with `code` unless that is `None`."""
        outcome = self.sakia.run("import", *words, "--bootstrap", self.cluster.bootstrap, environment=self.environment)
        assert code in (None, outcome.code), (
            f"sakia import {' '.join(words)} exited with {outcome.code}: {outcome.text}"
        )
        return outcome

    def copy(self, *topics: str) -> None:
        """Starts importing, and waits until the copy has caught up."""
        self.run("start", *named(*topics))
        self.catch_up(*topics)

    def catch_up(self, *topics: str) -> None:
        self.run("status", "--watch", *named(*topics))

    def status(self) -> Any:
        return json.loads(self.run("status", "--json", code=None).stdout)

    def topics(self) -> dict[str, Any]:
        return {each["name"]: each for each in self.status()["topics"]}

    def check(self, *topics: str, code: int = 0) -> Any:
        return json.loads(self.run("check", "--json", *named(*topics), code=code).stdout)

    def wait_topic(self, topic: str, **wanted: Any) -> Any:
        """Waits until these fields of the topic's status have these values, and returns all of it."""
        wait_equal(lambda: {key: self.topics().get(topic, {}).get(key) for key in wanted}, lambda: wanted)
        return self.topics()[topic]


def named(*topics: str) -> list[str]:
    return [word for topic in topics for word in ("--topic", topic)]


def wait_equal(found: Callable[[], object], wanted: Callable[[], object]) -> None:
    """Waits until both give the same, and shows the difference if they never do."""
    try:
        wait_for("two values to be equal", lambda: found() == wanted())
    except TimeoutError:
        assert found() == wanted()


def spans(client: Client, topic: str) -> list[tuple[int, int]]:
    """The start and the end of each partition. There are none if the topic does not exist."""
    indexes = range(len(client.try_describe(topic).partitions))
    return [(client.offset(topic, EARLIEST, index), client.offset(topic, LATEST, index)) for index in indexes]


def wait_copied(here: Client, source: Client, topic: str) -> None:
    """Waits until each partition starts and ends as at the source. Then its batches must have the same bytes."""
    wait_equal(lambda: spans(here, topic), lambda: spans(source, topic))
    for index in range(len(spans(source, topic))):
        assert here.read_batches(topic, index) == source.read_batches(topic, index), f"partition {index} differs"


def consumed(bootstrap: str, topic: str, isolation: str = "read_committed") -> list[tuple[Any, ...]]:
    """The offset, value, key, headers and timestamp of each record that a real consumer gets from partition 0."""
    messages = read_to_end(bootstrap, topic, 1, {"isolation.level": isolation})
    return [(each.offset(), each.value(), each.key(), each.headers(), each.timestamp()) for each in messages]


def values(bootstrap: str, topic: str, isolation: str = "read_committed") -> list[bytes]:
    return [record[1] for record in consumed(bootstrap, topic, isolation)]


class Transactions:
    """A real transactional producer, which writes to partition 0 and begins a transaction whenever it needs one."""

    def __init__(self, bootstrap: str, name: str) -> None:
        self._producer = confluent_producer(bootstrap, {"transactional.id": name, "transaction.timeout.ms": 300_000})
        self._producer.init_transactions(DEADLINE_S)
        self._is_open = False

    def write(self, topic: str, value: bytes) -> Self:
        if not self._is_open:
            self._producer.begin_transaction()
            self._is_open = True
        # Otherwise the producer first asks for the topic a second later.
        self._producer.list_topics(topic, DEADLINE_S)
        confluent_deliver(self._producer, topic, [{"value": value, "partition": 0}])
        return self

    def commit(self) -> None:
        self._producer.commit_transaction(DEADLINE_S)
        self._is_open = False

    def abort(self) -> None:
        self._producer.abort_transaction(DEADLINE_S)
        self._is_open = False
