"""How fast `sakia export` writes files and tables, in how much memory, and whether a table's rounds grow dearer."""

import random
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from statistics import median

from benches.archive import MEMORY_MIB_MAX, STORE_BYTES, TOPICS, fill_store, timed_copy
from benches.matrix import orders
from benches.rig import Figure, Rig
from benches.storage import TIERING_TIMEOUT_S
from harness.batches import batch
from harness.client import MIB
from harness.export import Exporter
from harness.iceberg import ICEBERG, table
from harness.registry import WITH_REGISTRY, Registry, framed
from harness.storage import wait_tiered
from harness.wait import wait_for

TURNS = 3
#: They fill several pages of each column, so writing them again does not help the compression.
DISTINCT_ORDERS = 50_000
ORDERS = 1_000_000
BATCH_RECORDS = 500
ROUNDS = 1000


def measure(rig: Rig) -> Iterator[Figure]:
    fill_store(rig)
    command = ["export", "--topic", ",".join(TOPICS)]
    # Taking turns lets a change in the machine's load touch both alike.
    turns = [(timed_copy(rig, *command), timed_copy(rig, *command, *ICEBERG)) for _ in range(TURNS)]
    files, tables = zip(*turns, strict=True)
    rates = [STORE_BYTES / MIB / median(seconds for seconds, _ in runs) for runs in (files, tables)]
    for name, rate, runs in zip(["plain files", "tables"], rates, (files, tables), strict=True):
        yield Figure(f"a binary export to {name}, median", rate, "MiB/s")
        yield Figure("its peak memory", max(peak for _, peak in runs), "MiB", goal=MEMORY_MIB_MAX)
    yield Figure("the rate to tables over that to plain files", rates[1] / rates[0], "x", goal=1, at_least=True)


def typed(rig: Rig) -> Iterator[Figure]:
    rig.bucket = replace(rig.bucket, via=None)
    broker = rig.new_broker(tier_interval="5s", **WITH_REGISTRY).start()
    chance = random.Random(0)
    distinct = [orders.order(chance) for _ in range(DISTINCT_ORDERS)]
    sizes = {}
    for number, kind in enumerate([orders.AVRO, orders.PROTOBUF, orders.JSON]):
        topic = f"orders-{number}"
        schema_id = Registry.of(broker).register(f"{topic}-value", kind.schema)
        values = [framed(schema_id, kind.encode(order)) for order in distinct]
        batches = [batch(*values[at : at + BATCH_RECORDS]) for at in range(0, DISTINCT_ORDERS, BATCH_RECORDS)]
        with broker.connect() as client:
            client.create_topic(topic)
            for each in batches * (ORDERS // DISTINCT_ORDERS):
                client.produce(topic, each)
        wait_tiered(broker, topic, 1, TIERING_TIMEOUT_S)
        sizes[topic] = kind.name, sum(map(len, values)) * ORDERS / DISTINCT_ORDERS
    broker.stop()
    for topic, (name, size) in sizes.items():
        runs = [timed_copy(rig, "export", "--topic", topic, *ICEBERG, "--value-format", "schema") for _ in range(TURNS)]
        seconds = median(seconds for seconds, _ in runs)
        yield Figure(f"{name} orders of {size / ORDERS:.0f} bytes to a typed table", ORDERS / seconds, "records/s")
        yield Figure("their values", size / MIB / seconds, "MiB/s")
        yield Figure("its peak memory", max(peak for _, peak in runs), "MiB", goal=MEMORY_MIB_MAX)


def rounds(rig: Rig) -> Iterator[Figure]:
    """Younger tables of the same topic take the last hundred rounds too, so the machine's load touches all alike."""
    rig.bucket = replace(rig.bucket, via=None)
    client = rig.enter_context(rig.new_broker().start().connect())
    client.create_topic("events")
    flags = ["--topic", "events", *ICEBERG, "--follow", "--interval", "50ms"]
    targets = {first: replace(rig.bucket, prefix=f"from-{first}") for first in (0, ROUNDS - 200, ROUNDS - 100)}
    exporters: dict[int, Exporter] = {}

    def one_round(number: int) -> None:
        client.append("events", b"%d" % number)
        if number in targets:
            exporters[number] = rig.enter_context(closing(Exporter(rig.sakia, rig.bucket, targets[number], *flags)))
        wait_for(
            "the round",
            lambda: all(it.log.count("exported") > number - first for first, it in exporters.items()),
            pause_s=0.005,
        )

    for number in range(ROUNDS + 1):
        one_round(number)
        if number == ROUNDS - 100:
            before = [exporter.cpu_s() for exporter in exporters.values()]
    last, second, first = (it.cpu_s() - spent for it, spent in zip(exporters.values(), before, strict=True))
    old, young, _ = (len(target.keys()) for target in targets.values())
    yield Figure("objects after 1,000 rounds of one record", old, "")
    yield Figure("over those after 200", old / young, "x", goal=1.1)
    yield Figure("data files in the current snapshot", len(table(targets[0]).inspect.files()), "")
    yield Figure("the CPU time of a round, in the last hundred", last * 10, "ms")
    yield Figure("over that in a table's first hundred, in which nothing expires", last / first, "x")
    yield Figure("over that in its second hundred", last / second, "x", goal=1.1)
