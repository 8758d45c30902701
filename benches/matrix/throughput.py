"""The rows on plain MinIO: rates against the bare store's, and CPU against a TCP relay's."""

import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from statistics import median
from typing import Any

from benches.matrix import rdkafka
from benches.matrix.testbed import GIB, MIB, TIMEOUT_S, TOPIC, Context, Relay, Testbed, cpu_s, restart_cold, wait_tiered
from benches.rig import Figure
from harness.broker import Broker, Setting
from harness.net import HOST

PARTITIONS = (1, 16, 1000)
#: Tiering has no switch. With these settings it starts early only at a backlog of 1 GiB, so these loads stay below.
PAUSED: dict[str, Setting] = {"tier_interval": "1h", "memory": "1GiB"}
PAUSED_BYTES = 900 * MIB
#: Tiering and merging write it up to three more times, and nothing is deleted so soon.
SUSTAINED_BYTES = 2 * GIB
COLD_BYTES = 2 * GIB
#: It fits the in-memory tier of a paused broker.
TAIL_BYTES = 200 * MIB
ROUNDS = 3
#: The last bytes of a load fill no segment and wait for the interval, so the default would add up to a minute of rest
#: to the time. This one is there only to end that wait: at these rates several segments gather within it.
SUSTAINED_INTERVAL = "1s"
#: How often a timed wait asks whether all is tiered.
POLL_S = 0.05


def _bare(context: Context, size: int) -> Any:
    with Testbed(context) as testbed:
        return testbed.store(limit=size, object_size=min(16 * MIB, size // 8), duration="2m", small_objects=1)


def _of(partitions: int) -> str:
    return f"{partitions:,} partition{'s' * (partitions > 1)}"


def _require_paused(broker: Broker) -> None:
    assert not broker.metric("sakia_segments_written_total"), "tiering ran, so this is not the rate with it paused"


def produce(context: Context) -> Iterator[Figure]:
    """MinIO with tiering paused; the median of three rounds"""
    size = context.scaled(PAUSED_BYTES)
    puts: list[float] = []
    rates: dict[int, list[float]] = {partitions: [] for partitions in PARTITIONS}
    # Taking turns lets a change in the disk's speed touch all alike.
    for _ in range(context.scaled(ROUNDS)):
        puts.append(_bare(context, size)["put"]["mib_per_second"])
        for partitions in PARTITIONS:
            with Testbed(context) as testbed:
                broker = testbed.broker(**PAUSED)
                filled = testbed.fill(broker, size, partitions=partitions)
                _require_paused(broker)
                testbed.read(broker, filled)
                rates[partitions].append(filled["mib_per_second"])
    yield Figure("plain parallel PUTs", median(puts), "MiB/s")
    yield Figure("their fastest round over their slowest", max(puts) / min(puts), "x")
    for partitions, each in rates.items():
        yield Figure(_of(partitions), median(each), "MiB/s")
        yield Figure(f"{_of(partitions)}, of plain PUTs", median(each) / median(puts), "x", 0.7, at_least=True)
    for partitions in PARTITIONS:
        with Testbed(context) as testbed:
            broker = testbed.broker(**PAUSED)
            speed = rdkafka.fill(broker, TOPIC, partitions, size)
            _require_paused(broker)
        yield Figure(f"librdkafka, {_of(partitions)}, of plain PUTs", speed.mib_per_s / median(puts), "x")
        yield Figure("  the client's own CPU", speed.client_cpu_s_per_gib, "s/GiB")


def sustained(context: Context) -> Iterator[Figure]:
    """MinIO with tiering; the time runs until the last byte is tiered"""
    size = context.scaled(SUSTAINED_BYTES)
    puts = _bare(context, size)["put"]["mib_per_second"]
    yield Figure("plain parallel PUTs", puts, "MiB/s")
    for partitions in PARTITIONS:
        with Testbed(context) as testbed:
            broker = testbed.broker(tier_interval=SUSTAINED_INTERVAL)
            cpu = cpu_s(broker)
            filled = testbed.fill(broker, size, partitions=partitions)
            acknowledged = time.monotonic()
            wait_tiered(partitions, broker, pause_s=POLL_S)
            rate = size / MIB / (filled["seconds"] + time.monotonic() - acknowledged)
            cpu = (cpu_s(broker) - cpu) / (size / GIB)
            written = broker.metric("sakia_store_bytes_total", operation="create") / size
            testbed.read(broker, filled)
        yield Figure(_of(partitions), rate, "MiB/s")
        yield Figure(f"{_of(partitions)}, of plain PUTs", rate / puts, "x", 0.42, at_least=True)
        yield Figure("  broker CPU", cpu, "s/GiB")
        yield Figure("  bytes stored for each byte produced", written, "x")
        if partitions == 16:
            context.costs["produce_and_tier_cpu_s_per_gib"] = cpu
    with Testbed(context) as testbed:
        broker = testbed.broker(tier_interval=SUSTAINED_INTERVAL)
        speed = rdkafka.fill(broker, TOPIC, 16, size)
        acknowledged = time.monotonic()
        wait_tiered(16, broker, pause_s=POLL_S)
        rate = size / MIB / (size / MIB / speed.mib_per_s + time.monotonic() - acknowledged)
    yield Figure("librdkafka, 16 partitions, of plain PUTs", rate / puts, "x")


def cold_read(context: Context) -> Iterator[Figure]:
    """MinIO; a new broker serves 16 partitions from the remote tier"""
    size = context.scaled(COLD_BYTES)
    gets = _bare(context, size)["get"]["mib_per_second"]
    yield Figure("plain parallel GETs", gets, "MiB/s")
    with Testbed(context) as testbed:
        broker = testbed.broker(tier_interval="5s")
        filled = testbed.fill(broker, size, partitions=16)
        wait_tiered(16, broker)
        read = testbed.read(restart_cold(broker), filled, consumers=8)
        assert read["sakia"]["store_read_ratio"] >= 1, "the read was not cold"
        speed = rdkafka.read(restart_cold(broker), TOPIC, 16, filled["records"])
    context.costs["cold_fetch_cpu_s_per_gib"] = read["sakia"]["cpu_seconds_per_gib"]
    yield Figure("8 consumers", read["mib_per_second"], "MiB/s")
    yield Figure("8 consumers, of plain GETs", read["mib_per_second"] / gets, "x", 0.55, at_least=True)
    yield Figure("  broker CPU", read["sakia"]["cpu_seconds_per_gib"], "s/GiB")
    yield Figure("  the consumers' own CPU", read["generator_cpu_seconds_per_gib"], "s/GiB")
    yield Figure("  GETs", read["sakia"]["gets_per_gib"], "a GiB")
    yield Figure("  bytes read from the store for each byte consumed", read["sakia"]["store_read_ratio"], "x")
    yield Figure("one librdkafka consumer, of plain GETs", speed.mib_per_s / gets, "x")
    yield Figure("  the client's own CPU", speed.client_cpu_s_per_gib, "s/GiB")


def cpu(context: Context) -> Iterator[Figure]:
    """the broker's CPU for 16 partitions on MinIO with tiering paused, against a TCP relay's"""
    size = context.scaled(PAUSED_BYTES)
    relayed = []
    first = []
    produced = []
    fetched = []
    for _ in range(context.scaled(ROUNDS)):
        relayed.append(_relay_cpu_s_per_gib(context, max(GIB // 4, context.scaled(2 * GIB))))
        with Testbed(context) as testbed:
            broker = testbed.broker(**PAUSED)
            first.append(testbed.fill(broker, size, partitions=16)["sakia"]["cpu_seconds_per_gib"])
            with broker.connect() as client:
                client.delete_topic(TOPIC)
            filled = testbed.fill(broker, size, partitions=16)
            _require_paused(broker)
        produced.append(filled["sakia"]["cpu_seconds_per_gib"])
    with Testbed(context) as testbed:
        broker = testbed.broker(**PAUSED)
        tail = testbed.fill(broker, context.scaled(TAIL_BYTES), partitions=16)
        for _ in range(context.scaled(7)):
            usage = testbed.read(broker, tail)["sakia"]
            assert usage["store_read_ratio"] < 0.01, "the read was not from memory"
            fetched.append(usage["cpu_seconds_per_gib"])
        before = cpu_s(broker)
        rdkafka.read(broker, TOPIC, 16, tail["records"])
        fetched_by_rdkafka = (cpu_s(broker) - before) / (context.scaled(TAIL_BYTES) / GIB)
    with Testbed(context) as testbed:
        broker = testbed.broker(**PAUSED)
        before = cpu_s(broker)
        rdkafka.fill(broker, TOPIC, 16, size)
        produced_by_rdkafka = (cpu_s(broker) - before) / (size / GIB)

    relay = median(relayed)
    context.costs |= {"produce_cpu_s_per_gib": median(produced), "tail_fetch_cpu_s_per_gib": median(fetched)}
    yield Figure("a plain TCP relay", relay, "s/GiB")
    yield Figure("producing", median(produced), "s/GiB")
    yield Figure("producing, over the relay", median(produced) / relay, "x", 1.5)
    yield Figure("  on a new broker, which first touches its memory", median(first) / relay, "x")
    yield Figure("  the generator's own CPU", filled["generator_cpu_seconds_per_gib"], "s/GiB")
    yield Figure("fetching from the tail", median(fetched), "s/GiB")
    yield Figure("fetching from the tail, over the relay", median(fetched) / relay, "x", 0.8)
    yield Figure("librdkafka producing, over the relay", produced_by_rdkafka / relay, "x")
    yield Figure("librdkafka fetching from the tail, over the relay", fetched_by_rdkafka / relay, "x")


def _relay_cpu_s_per_gib(context: Context, size: int) -> float:
    """Like a broker, the relay takes each byte from one socket and gives it to another."""
    with (
        socket.create_server((HOST, 0)) as sink,
        closing(Relay(context, "relay", f"{HOST}:{sink.getsockname()[1]}")) as relay,
    ):
        sink.settimeout(TIMEOUT_S)

        def drain() -> int:
            with sink.accept()[0] as incoming:
                buffer = bytearray(MIB)
                return sum(iter(lambda: incoming.recv_into(buffer), 0))

        before = relay.cpu_s()
        chunk = b"".join(rdkafka.VALUES)
        with ThreadPoolExecutor(1) as pool:
            drained = pool.submit(drain)
            with socket.create_connection((HOST, int(relay.address.rsplit(":", 1)[1]))) as source:
                for _ in range(size // len(chunk)):
                    source.sendall(chunk)
            assert drained.result() == size // len(chunk) * len(chunk)
        return (relay.cpu_s() - before) / (drained.result() / GIB)
