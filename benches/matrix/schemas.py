"""The row on what it costs to validate records against their schemas."""

import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean, median, quantiles
from typing import NamedTuple

from benches.matrix import orders
from benches.matrix.testbed import GIB, MIB, TOPIC, Context, Testbed, cpu_s, offsets_sum
from benches.rig import Figure
from harness.batches import batch
from harness.broker import Broker
from harness.client import produce_fields
from harness.registry import WITH_REGISTRY, Registry, framed, validated
from harness.wire import Error

PARTITIONS = 16
PRODUCERS = 8
IN_FLIGHT = 64
#: Before compression. It is the Java producer's default.
BATCH_BYTES = 16 << 10
BURST_BYTES = 128 * MIB
#: A deleted topic stays in the store for a while, and no more than this is sure to fit in memory.
PAIRS_PER_STORE = 6


class Case(NamedTuple):
    mode: str
    format: orders.Format
    codec: str
    #: A small cost takes longer to stand out from the noise.
    seconds: int


class Burst(NamedTuple):
    mib_per_s: float
    cpu_s_per_gib: float
    producers_cpu_s_per_gib: float


CASES = (
    Case("id", orders.AVRO, "none", seconds=75),
    Case("id", orders.AVRO, "lz4", seconds=75),
    Case("full", orders.AVRO, "none", seconds=15),
    Case("full", orders.PROTOBUF, "none", seconds=15),
    Case("full", orders.JSON, "none", seconds=15),
)


class Load:
    """One request with a batch for each partition. It is sent again and again, so the producers do next to no work."""

    def __init__(self, broker: Broker, case: Case, size: int) -> None:
        self._broker = broker
        schema_id = Registry.of(broker).register(f"{TOPIC}-value", case.format.schema)
        chance = random.Random(0)

        def values(count: int) -> list[bytes]:
            return [framed(schema_id, case.format.encode(orders.order(chance))) for _ in range(count)]

        batch_records = BATCH_BYTES * 100 // sum(map(len, values(100)))
        batches = [values(batch_records) for _ in range(PARTITIONS)]
        parts = [{"index": index, "records": batch(*each, codec=case.codec)} for index, each in enumerate(batches)]
        with broker.connect() as client:
            fields = {**produce_fields(TOPIC, None), "topic_data": [{"name": TOPIC, "partition_data": parts}]}
            self._request = client.encode("Produce", 9, **fields)
        request_bytes = sum(len(value) for each in batches for value in each)
        self._requests_per_producer = max(1, size // request_bytes // PRODUCERS)
        self.bytes = self._requests_per_producer * PRODUCERS * request_bytes
        self.records = self._requests_per_producer * PRODUCERS * PARTITIONS * batch_records

        *good, last = batches[0]
        bad = last[:-1] if case.mode == "full" else framed(schema_id + 1, last[5:])
        self._bad_batch = batch(*good, bad, codec=case.codec)

    def burst(self, mode: str | None) -> Burst:
        """Its topic is deleted afterwards, so that it leaves no tiering for the next burst to pay for."""
        with self._broker.connect() as client, ThreadPoolExecutor(PRODUCERS) as pool:
            client.create_topic(TOPIC, PARTITIONS, validated(mode) if mode else {})
            if mode:
                assert client.try_produce(TOPIC, self._bad_batch).error_code == Error.INVALID_RECORD
            cpu = cpu_s(self._broker)
            own_cpu = time.process_time()
            start = time.monotonic()
            for producer in [pool.submit(self._produce) for _ in range(PRODUCERS)]:
                producer.result()
            seconds = time.monotonic() - start
            own_cpu = time.process_time() - own_cpu
            cpu = cpu_s(self._broker) - cpu
            assert offsets_sum(self._broker, TOPIC, PARTITIONS) == self.records, "some good batch was refused"
            client.delete_topic(TOPIC)
        return Burst(self.bytes / MIB / seconds, cpu / (self.bytes / GIB), own_cpu / (self.bytes / GIB))

    def _produce(self) -> None:
        with self._broker.connect() as client:
            for sent in range(self._requests_per_producer):
                if sent >= IN_FLIGHT:
                    client.receive_frame()
                client.socket.sendall(self._request)
            for _ in range(min(IN_FLIGHT, self._requests_per_producer)):
                client.receive_frame()


def schemas(context: Context) -> Iterator[Figure]:
    """a directory in memory; bursts to a validated topic, each over the burst beside it with validation off"""
    for case in CASES:
        off: list[Burst] = []
        on: list[Burst] = []
        end = time.monotonic() + context.seconds(case.seconds)
        while time.monotonic() < end:
            # On MinIO the store's work would hide the cost, and a disk's speed varies by more than it.
            with Testbed(context, on_directory=True, in_memory=True) as testbed:
                load = Load(testbed.broker(**WITH_REGISTRY), case, context.scaled(BURST_BYTES))
                # A new broker first touches its memory.
                load.burst(None)
                turns = [(off, None), (on, case.mode)]
                for _ in range(PAIRS_PER_STORE):
                    for bursts, mode in turns:
                        bursts.append(load.burst(mode))
                    # Each goes first as often, so that a drift in the machine's speed touches both alike.
                    turns.reverse()

        ratios = [checked.mib_per_s / plain.mib_per_s for plain, checked in zip(off, on, strict=True)]
        lower, _, upper = quantiles(ratios, method="inclusive")
        name = f"{case.mode}, {case.format.name}, {'uncompressed' if case.codec == 'none' else case.codec}, of off"
        yield Figure(name, median(ratios), "x", 0.95 if case.mode == "id" else None, at_least=True)
        # McGill's rule for the notches of a box plot.
        yield Figure("  give or take, with about 95% confidence", 1.58 * (upper - lower) / len(ratios) ** 0.5, "x")
        yield Figure("  pairs of bursts", len(ratios), "")
        yield Figure("  a record", load.bytes / load.records, "bytes")
        yield Figure("  off", median(each.mib_per_s for each in off), "MiB/s")
        for label, bursts in (("off", off), (case.mode, on)):
            yield Figure(f"  broker CPU, {label}", fmean(each.cpu_s_per_gib for each in bursts), "s/GiB")
        yield Figure("  the producers' own CPU", fmean(each.producers_cpu_s_per_gib for each in off), "s/GiB")
