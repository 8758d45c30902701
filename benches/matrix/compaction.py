"""The row on how compaction's CPU grows with a partition's keys."""

import time
from collections.abc import Iterator
from statistics import median

from benches.matrix import rdkafka
from benches.matrix.testbed import TIMEOUT_S, TOPIC, Context, Testbed, cpu_s, new_topic, wait_tiered
from benches.rig import Figure
from harness.broker import Broker
from harness.client import TOPIC as TOPIC_RESOURCE
from harness.storage import read_to_end
from harness.wait import wait_for

#: With these no record is spared for being new, and no pass waits for more to clean.
COMPACTED = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
OLD = b"an old value"
NEW = b"a new value"


def _key(number: int) -> bytes:
    return b"key-%09d" % number


def _switch_to_compaction(broker: Broker) -> None:
    configs = [{"name": name, "config_operation": 0, "value": value} for name, value in COMPACTED.items()]
    resource = {"resource_type": TOPIC_RESOURCE, "resource_name": TOPIC, "configs": configs}
    with broker.connect() as client:
        (answer,) = client.call("IncrementalAlterConfigs", 1, resources=[resource]).responses
    assert not answer.error_code, answer


def _wait_compacted(broker: Broker, keys: int) -> int:
    """Returns the passes that it took. The log is looked at only after a pass, since that costs the broker CPU."""
    seen = 0

    def is_compacted() -> bool:
        nonlocal seen
        time.sleep(0.2)
        passes = int(broker.metric("sakia_compaction_passes_total"))
        if passes == seen:
            return False
        seen = passes
        with broker.connect() as client:
            # The old values all come before the new ones, and a search by time finds the first record that is left.
            return client.offset(TOPIC, timestamp=1) >= keys

    wait_for(f"{keys:,} keys to be compacted", is_compacted, TIMEOUT_S)
    return seen


def _compact(context: Context, keys: int) -> tuple[float, int]:
    """The broker's CPU seconds and passes."""
    with Testbed(context, on_directory=True) as testbed:
        broker = testbed.broker(tier_interval="1s")
        new_topic(broker, 1)
        rdkafka.fill_keyed(broker, TOPIC, ((_key(number), value) for value in (OLD, NEW) for number in range(keys)))
        wait_tiered(1, broker)
        # Otherwise only the smaller log would be in memory.
        broker.stop()
        before = cpu_s(broker.start())
        _switch_to_compaction(broker)
        passes = _wait_compacted(broker, keys)
        used = cpu_s(broker) - before
        left = read_to_end(broker.address, TOPIC, settings={"fetch.queue.backoff.ms": 10})
        for number, record in zip(range(keys), left, strict=True):
            assert (record.key(), record.value()) == (_key(number), NEW), f"offset {record.offset()} is wrong"
    return used, passes


def compaction(context: Context) -> Iterator[Figure]:
    """a directory; the broker's CPU to compact a tiered partition in which each key was written twice"""
    used = []
    # The smaller log takes so little that one run of it would be mostly noise.
    for keys, rounds in ((context.scaled(300_000), context.scaled(3)), (context.scaled(3_000_000), 1)):
        runs = [_compact(context, keys) for _ in range(rounds)]
        used.append(median(seconds for seconds, _ in runs))
        yield Figure(f"{keys:,} keys", used[-1], "s")
        yield Figure("  passes", median(passes for _, passes in runs), "")
    yield Figure("ten times the keys, in CPU", used[1] / used[0], "x", 12)
