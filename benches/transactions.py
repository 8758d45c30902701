"""Committing a transaction whose records are acknowledged, as a multiple of a bare PUT in the same run."""

import http.client
import time
from collections.abc import Iterator
from contextlib import closing
from statistics import median

from benches.latency import VALUE, rest, time_bare_put
from benches.rig import Figure, Rig
from harness.batches import TRANSACTIONAL, batch
from harness.transactor import Transactor, read_committed
from harness.wire import Error

ROUNDS = 15


def measure(rig: Rig) -> Iterator[Figure]:
    # The budget that a broker has on Amazon S3.
    client = rig.enter_context(rig.new_broker(put_budget=10).start().connect())
    store = rig.enter_context(closing(http.client.HTTPConnection(rig.proxy.address, timeout=60)))
    for protocol in (1, 2):
        for partitions in (1, 100):
            topic = client.create_topic(f"bench-{protocol}-{partitions}", partitions).name
            writer = Transactor(client, topic, protocol)
            bare = []
            commits = []
            objects = []
            for number in range(ROUNDS):
                bare.append(time_bare_put(rig, store, f"bare/{topic}/{number}"))
                _write(writer, topic, partitions, sequence=number if protocol == 1 else 0)
                rest()
                puts = rig.proxy.count("PUT")
                start = time.perf_counter()
                writer.commit()
                commits.append(time.perf_counter() - start)
                objects.append(rig.proxy.count("PUT") - puts)
            assert all(read_committed(client, topic, each) == [VALUE] * ROUNDS for each in range(partitions))
            name = f"version {protocol}, {partitions} partition{'s' * (partitions > 1)}"
            yield Figure(f"{name}: time to commit, median", median(commits) / median(bare), "PUTs", goal=1.2)
            yield Figure(f"{name}: written, median", median(objects), "objects", goal=1)


def _write(writer: Transactor, topic: str, partitions: int, sequence: int) -> None:
    """One record to each partition, in one request."""
    if writer.protocol == 1:
        assert set(writer.try_add(topic, *range(partitions))) == {Error.NONE}
    records = batch(VALUE, attributes=TRANSACTIONAL, producer=(writer.producer_id, writer.epoch), sequence=sequence)
    data = [{"name": topic, "partition_data": [{"index": each, "records": records} for each in range(partitions)]}]
    fields = {"transactional_id": writer.name, "acks": -1, "timeout_ms": 30_000, "topic_data": data}
    (answer,) = writer.client.call("Produce", 10 + writer.protocol, **fields).responses
    assert {each.error_code for each in answer.partition_responses} == {Error.NONE}
