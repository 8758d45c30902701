"""How fast `sakia verify` reads, and how much memory verify and restore take, on a store of 2.5 GiB."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from http.client import HTTPConnection
from math import ceil
from statistics import median

from benches.rig import Figure, Rig
from benches.storage import GIB, SIZE, TIERING_TIMEOUT_S
from harness.client import MIB
from harness.peak import peak_resident_bytes
from harness.storage import fill, wait_tiered
from harness.stores import Bucket
from harness.wait import wait_for

#: Each topic's partitions, and its fraction of the bytes. The records do not compress.
TOPICS = {"deep": (2, 0.8), "wide": (1000, 0.2)}
STORE_BYTES = 5 * GIB // 2
MEMORY_MIB_MAX = 256
ROUNDS = 5


def fill_store(rig: Rig) -> Bucket:
    # The proxy would be the bottleneck.
    bucket = rig.bucket = replace(rig.bucket, via=None)
    broker = rig.new_broker(tier_interval="5s", history="5s").start()
    for topic, (partitions, fraction) in TOPICS.items():
        with broker.connect() as client:
            client.create_topic(topic, partitions)
        fill(broker.address, topic, partitions, range(ceil(STORE_BYTES * fraction / SIZE / partitions)), SIZE)
        wait_tiered(broker, topic, partitions, TIERING_TIMEOUT_S)
    wait_for("the WAL to be empty", lambda: not bucket.keys("wal/"), TIERING_TIMEOUT_S)
    wait_for("merged segments to be collected", lambda: _is_at_rest(bucket), TIERING_TIMEOUT_S)
    broker.stop()
    return bucket


def measure(rig: Rig) -> Iterator[Figure]:
    bucket = fill_store(rig)
    plain = []
    verifies = []
    peaks = []
    # Taking turns lets a change in the machine's load touch both alike.
    for _ in range(ROUNDS):
        plain.append(min(_plain_gets(bucket, connections) for connections in (4, 16)))
        seconds, peak = timed(rig, "verify", "--store", bucket.url)
        verifies.append(seconds)
        peaks.append(peak)
    yield Figure("plain parallel GETs of every object, median", STORE_BYTES / MIB / median(plain), "MiB/s")
    yield Figure("the rate of a verify over theirs", median(plain) / median(verifies), "x", goal=0.8, at_least=True)
    yield Figure("its peak memory", max(peaks), "MiB", goal=MEMORY_MIB_MAX)
    for name, command in [
        ("a restore, verified", ["restore"]),
        ("a restore that looks at every key", ["restore", "--exclude-key", "none"]),
    ]:
        seconds, peak = timed_copy(rig, *command)
        yield Figure(name, STORE_BYTES / MIB / seconds, "MiB/s")
        yield Figure("its peak memory", peak, "MiB", goal=MEMORY_MIB_MAX)


def timed_copy(rig: Rig, *command: str) -> tuple[float, float]:
    """As `timed`, from the rig's bucket into a target that is then emptied."""
    target = replace(rig.bucket, prefix="target")
    measured = timed(rig, *command, "--store", rig.bucket.url, "--into", target.url)
    for key in target.keys():  # noqa: SIM118
        target.delete(key)
    return measured


def _is_at_rest(bucket: Bucket) -> bool:
    """Plain GETs would read garbage too, and a verify would not."""
    before = bucket.keys()
    time.sleep(16)
    return bucket.keys() == before


def _plain_gets(bucket: Bucket, connections: int) -> float:
    """The seconds that it takes to get every object into a buffer, and do nothing with it."""
    start = time.monotonic()
    names = [{"Bucket": bucket.name, "Key": f"{bucket.prefix}/{key}"} for key in bucket.keys()]  # noqa: SIM118
    paths = [bucket.s3.generate_presigned_url("get_object", name).split(bucket.minio)[1] for name in names]

    def get_all() -> int:
        buffer = bytearray(MIB)
        total = 0
        with closing(HTTPConnection(bucket.minio)) as connection, suppress(IndexError):
            while True:
                connection.request("GET", paths.pop())
                response = connection.getresponse()
                while count := response.readinto(buffer):
                    total += count
        return total

    with ThreadPoolExecutor(connections) as pool:
        assert sum(each.result() for each in [pool.submit(get_all) for _ in range(connections)]) > STORE_BYTES
    return time.monotonic() - start


def timed(rig: Rig, *arguments: str) -> tuple[float, float]:
    """A command's seconds, and the most MiB that it had resident."""
    start = time.monotonic()
    with rig.sakia.spawn(*arguments, environment=rig.bucket.environment) as process:
        peak = peak_resident_bytes(process, TIERING_TIMEOUT_S)
    assert process.returncode == 0, arguments
    return time.monotonic() - start, peak / MIB
