"""The local tier saves GETs, and losing it costs nothing else."""

import contextlib
import shutil
from statistics import median

import pytest

from harness.batches import batch
from harness.client import MIB
from harness.cluster import Cluster
from harness.storage import BRISK, STILL, bytes_read, fill, objects_read, value_at, verify_filled, wait_tiered
from harness.wait import wait_for

COUNT, SIZE = 64, 128 << 10
TOTAL = COUNT * SIZE


def files_in(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


def bytes_in(directory):
    while True:
        with contextlib.suppress(FileNotFoundError):
            return sum(path.stat().st_size for path in files_in(directory))


def cost_of_reading(broker):
    """Reads and checks the whole topic, and says what share of its bytes came from the store."""
    before = bytes_read(broker)
    verify_filled(broker.address, "events", 1, COUNT, SIZE)
    return (bytes_read(broker) - before) / TOTAL


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def new_reader(new_broker, bucket, cache):
    """Tiers a topic, and starts a broker with a cache directory that has seen none of it."""

    def make(topic_settings=None, **settings):
        writer = new_broker(bucket, **BRISK).start()
        with writer.connect() as client:
            client.create_topic("events", settings=topic_settings)
        fill(writer.address, "events", 1, range(COUNT), SIZE)
        wait_tiered(writer, "events")
        writer.stop()
        return new_broker(bucket, **{**STILL, "cache_dir": cache, "cache_size": "64MiB", **settings}).start()

    return make


def test_the_cache_directory_is_reused_and_may_be_corrupted_or_deleted(new_reader, cache):
    broker = new_reader()

    def warm():
        assert cost_of_reading(broker) > 0.9
        wait_for("the cache directory to fill", lambda: bytes_in(cache) >= TOTAL)
        broker.kill()

    warm()
    assert cost_of_reading(broker.start()) < 0.2
    broker.kill()

    for path in files_in(cache):
        content = bytearray(path.read_bytes())
        content[1000::4096] = bytes(byte ^ 1 for byte in content[1000::4096])
        path.write_bytes(content)
    assert cost_of_reading(broker.start()) > 0.9
    broker.kill()

    shutil.rmtree(cache)
    broker.start()
    warm()

    broker.start()
    # From here on nothing can be read from the directory or written to it.
    cache.rename(cache.with_name("gone"))
    cache.write_text("not a directory")
    cost_of_reading(broker)
    assert broker.is_ready()


def test_the_cache_directory_keeps_to_its_size(new_reader, cache):
    # A piece that is larger than the directory is not kept, so either topic fits whole, and the two do not.
    broker = new_reader(cache_size="12MiB")
    with broker.connect() as client:
        client.create_topic("more")
    fill(broker.address, "more", 1, range(COUNT), SIZE)
    cost_of_reading(broker)
    wait_for("the cache directory to be used", lambda: bytes_in(cache) > MIB)
    broker.stop()
    assert bytes_in(cache) <= 12 * MIB


@pytest.mark.parametrize("setting", ["local.retention.ms", "local.retention.bytes"])
def test_local_retention_empties_the_cache_directory_and_loses_no_record(new_reader, cache, setting):
    broker = new_reader(**BRISK)
    cost_of_reading(broker)
    wait_for("the cache directory to fill", lambda: bytes_in(cache) >= TOTAL)
    with broker.connect() as client:
        resource = {"resource_type": 2, "resource_name": "events", "configs": [{"name": setting, "value": "1"}]}
        assert client.call("IncrementalAlterConfigs", 1, resources=[resource]).responses[0].error_code == 0
    wait_for("the cache directory to empty", lambda: bytes_in(cache) < MIB)
    cost_of_reading(broker)


def test_the_tail_costs_no_get_on_its_writer_and_one_an_object_in_another_zone(new_broker, bucket, connect):
    partitions, rounds, size = 3, 9, 400_000
    writer, *others = Cluster([new_broker(bucket, **STILL, zone=zone) for zone in "abb"]).start().brokers
    clients = {broker: connect(broker) for broker in (writer, *others)}
    clients[writer].create_topic("tail", partitions)

    def gets_to_read(brokers, offset):
        # This brings the brokers to the journal's end, so the GETs that follow are for records.
        assert all(clients[broker].offset("tail") == offset + 1 for broker in brokers)
        before = sum(map(objects_read, brokers))
        for broker in brokers:
            for index in range(partitions):
                answer = clients[broker].try_fetch("tail", offset, index, max_wait_ms=30_000, min_bytes=1)
                assert value_at(index, offset, size) in answer.records
        return sum(map(objects_read, brokers)) - before

    in_zone = []
    for offset in range(rounds):
        data = [{"index": index, "records": batch(value_at(index, offset, size))} for index in range(partitions)]
        topics = [{"name": "tail", "partition_data": data}]
        clients[writer].call("Produce", 9, acks=-1, timeout_ms=30_000, topic_data=topics)
        in_zone.append(gets_to_read(others, offset))
        assert gets_to_read([writer], offset) == 0
    assert len(bucket.keys("wal/")) == rounds
    # Brokers that first meet read each other's keys, and one that waits too long for a neighbour asks the store.
    assert median(in_zone) == 1, in_zone
