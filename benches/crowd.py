"""A good client among 5,000 connections that each send half a frame, against its time alone in the same run."""

import struct
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from benches.rig import Figure, Rig
from harness.broker import Broker
from harness.client import MIB, TOPIC, Client
from harness.crowd import Crowd
from harness.wait import wait_for
from harness.wire import api_key, frame, request_header

CONNECTIONS = 5000
ROUNDS = 20
#: Below the first step of a frame, a default producer's largest, and the largest that the broker takes.
STATED = {"16 KiB": 16 << 10, "1 MiB": MIB, "8 MiB": 8 * MIB}
VALUES = [bytes(100), bytes(500_000)]


def measure(rig: Rig) -> Iterator[Figure]:
    broker = rig.new_broker(memory="64MiB", tier_interval="1h").start()
    client = rig.enter_context(broker.connect())
    client.create_topic("bench")
    _work(client)
    idle_bytes = broker.peak_bytes()
    for name, stated_bytes in STATED.items():
        wait_for("the last crowd to be gone", lambda: broker.metric("sakia_connections") < 10, 120)
        alone = _time_both(broker, client)
        with closing(Crowd(broker.address, CONNECTIONS, stated_bytes)):
            crowded = _time_both(broker, client)
            yield Figure(f"half frames of {name}: still open afterwards", broker.metric("sakia_connections"), "")
        for who, before, after in zip(("a new client", "a connected client"), alone, crowded, strict=True):
            yield Figure(f"half frames of {name}: {who} takes", after / before, "times", goal=1.5)
    yield Figure("growth of resident memory, at --memory 64MiB", (broker.peak_bytes() - idle_bytes) / MIB, "MiB")


def replies(rig: Rig) -> Iterator[Figure]:
    """Twenty connections at once ask for the settings of 10,000 topics."""
    broker = rig.new_broker(memory="64MiB").start()
    rig.enter_context(broker.connect()).create_topic("t")
    resources = struct.pack(">i", 10_000) + struct.pack(">bh1si", TOPIC, 1, b"t", -1) * 10_000
    request = frame(request_header(api_key("DescribeConfigs"), 1) + resources + b"\1")
    idle_bytes = broker.peak_bytes()

    def ask(_: int) -> None:
        with broker.connect() as client:
            client.socket.sendall(request)
            client.receive_frame()

    with ThreadPoolExecutor(20) as pool:
        list(pool.map(ask, range(20)))
    growth = (broker.peak_bytes() - idle_bytes) / (64 * MIB)
    yield Figure("growth of resident memory, over --memory 64MiB", growth, "times", goal=1)


def _time_both(broker: Broker, connected: Client) -> tuple[float, float]:
    with broker.connect() as new:
        return _work(new), _work(connected)


def _work(client: Client) -> float:
    """Produces small and large batches in turn, and reads each back."""
    start = time.perf_counter()
    for value in VALUES * ROUNDS:
        assert client.try_fetch("bench", client.append("bench", value)).records
    return time.perf_counter() - start
