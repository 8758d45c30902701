"""Copies of a cluster: a restore's rate against its two stores' own, and how soon a fork serves."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from statistics import median

from benches.matrix.testbed import GIB, MIB, RECORD_BYTES, TIMEOUT_S, TOPIC, Context, Testbed, offsets_sum, wait_tiered
from benches.rig import Figure
from harness.batches import records_in
from harness.broker import Broker
from harness.peak import peak_resident_bytes
from harness.stores import Bucket

RESTORED_BYTES = 4 * GIB
RESTORED_PARTITIONS = 16
RESTORE_ROUNDS = 3
FORKED_BYTES = (GIB, 10 * GIB)
#: Their sections are too large to be merged, which would put a third copy of the records on the disk.
FORKED_PARTITIONS = 2
FORK_ROUNDS = 5


@dataclass(frozen=True)
class Restore:
    mib_per_s: float
    peak_mib: float
    plain_put_mib_per_s: float


@dataclass(frozen=True)
class Fork:
    command_s: float
    first_fetch_s: float
    written_bytes: int
    shared_bytes: int


def restore(context: Context) -> Iterator[Figure]:
    """from one MinIO into another; the median of three rounds"""
    yield from _restores(context, modelled=False)


def restore_modelled(context: Context) -> Iterator[Figure]:
    """the same with each behind the S3 model"""
    yield from _restores(context, modelled=True)


def _restores(context: Context, modelled: bool) -> Iterator[Figure]:
    size = context.scaled(RESTORED_BYTES)
    with Testbed(context, modelled) as source:
        broker = source.broker(tier_interval="5s", history="5s")
        _fill(source, broker, size, RESTORED_PARTITIONS)
        broker.stop()
        gets = _plain(source, size // 2, "get")
        rounds = [_restore(context, source, size, modelled) for _ in range(context.scaled(RESTORE_ROUNDS))]
    ratios = [each.mib_per_s / min(gets, each.plain_put_mib_per_s) for each in rounds]
    yield Figure("plain parallel GETs of the source", gets, "MiB/s")
    yield Figure("plain parallel PUTs to the target", median(each.plain_put_mib_per_s for each in rounds), "MiB/s")
    yield Figure("a verified restore", median(each.mib_per_s for each in rounds), "MiB/s")
    yield Figure("a verified restore, of the slower of those", median(ratios), "x", 0.6, at_least=True)
    yield Figure("  in its worst round", min(ratios), "x")
    yield Figure("  in its best", max(ratios), "x")
    yield Figure("its peak memory", max(each.peak_mib for each in rounds), "MiB", 256)


def _fill(testbed: Testbed, broker: Broker, size: int, partitions: int) -> int:
    """Gives the number of records, once they are tiered."""
    records = int(testbed.fill(broker, size, partitions=partitions, duration=f"{TIMEOUT_S - 20}s")["records"])
    assert records * RECORD_BYTES >= size * 0.99, "the machine was too slow to write it all"
    wait_tiered(partitions, broker)
    return records


def _plain(testbed: Testbed, size: int, request: str) -> float:
    report = testbed.store(limit=size, object_size=min(16 * MIB, size // 8), duration="2m", small_objects=1)
    return float(report[request]["mib_per_second"])


def _restore(context: Context, source: Testbed, size: int, modelled: bool) -> Restore:
    # Taking turns lets a change in the disk's speed touch both alike.
    with Testbed(context, modelled) as target:
        puts = _plain(target, size, "put")
    with Testbed(context, modelled) as target:
        environment = {**source.bucket.environment, "AWS_CONFIG_FILE": target.write_profile("target", target.bucket)}
        flags = ["--store", source.bucket.url, "--into", target.bucket.url, "--into-profile", "target"]
        start = time.monotonic()
        with source.sakia.spawn("restore", *flags, environment=environment) as process:
            peak = peak_resident_bytes(process, TIMEOUT_S)
        seconds = time.monotonic() - start
    assert process.returncode == 0, "the restore failed"
    return Restore(size / MIB / seconds, peak / MIB, puts)


def fork(context: Context) -> Iterator[Figure]:
    """MinIO and default settings; from `sakia fork` until a new broker has served offset 0; the median of five"""
    medians = []
    for size in FORKED_BYTES:
        with Testbed(context) as testbed:
            parent = testbed.broker(tier_interval=context.default_interval)
            records = _fill(testbed, parent, context.scaled(size), FORKED_PARTITIONS)
            forks = []
            for number in range(context.scaled(FORK_ROUNDS)):
                assert isinstance(testbed.bucket, Bucket)
                child = Broker(testbed.sakia, replace(testbed.bucket, prefix=f"fork-{number}"))
                testbed.enter_context(closing(child))
                forks.append(_fork(testbed, child))
                assert offsets_sum(child, TOPIC, FORKED_PARTITIONS) == records
                child.stop()
            is_largest = size == FORKED_BYTES[-1]
            medians.append(median(each.first_fetch_s for each in forks))
            yield Figure(
                f"the first fetch from a fork of {size // GIB} GiB", medians[-1], "s", 5 if is_largest else None
            )
            yield Figure("  in its worst round", max(each.first_fetch_s for each in forks), "s")
            yield Figure("  the command alone", median(each.command_s for each in forks), "s")
            yield Figure("  what the fork wrote", forks[-1].written_bytes / 1024, "KiB")
            if is_largest:
                yield Figure("that first fetch, over the smaller fork's", medians[-1] / medians[0], "x", 2)
                yield Figure("its detach", forks[-1].shared_bytes / MIB / _detach_s(testbed, child.start()), "MiB/s")


def _fork(testbed: Testbed, child: Broker) -> Fork:
    start = time.monotonic()
    copy = testbed.report("fork", "--store", testbed.bucket.url, "--into", str(child.settings["store"]))["copy"]
    command_s = time.monotonic() - start
    with child.start().connect() as client:
        answer = client.try_fetch(TOPIC, 0, max_wait_ms=30_000, min_bytes=1)
    first_fetch_s = time.monotonic() - start
    assert copy["pin"] and records_in(answer.records)[0].offset == 0
    return Fork(command_s, first_fetch_s, copy["written_bytes"], copy["shared_bytes"])


def _detach_s(testbed: Testbed, child: Broker) -> float:
    start = time.monotonic()
    outcome = testbed.sakia.run("fork", "detach", "--bootstrap", child.address, deadline_s=3 * TIMEOUT_S)
    assert outcome.code == 0, outcome.stderr
    return time.monotonic() - start
