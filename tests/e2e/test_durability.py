"""One broker under crashes, signals and a store that misbehaves."""

import contextlib
import random
import signal
import time

import pytest

from harness.batches import batch
from harness.client import EARLIEST, MIB, fetch_fields, produce_fields, produced
from harness.proxy import Faults
from harness.stores import holds
from harness.wait import wait_for
from harness.wire import Error

#: What producers retry after a Produce.
RETRIABLE = {
    Error.LEADER_NOT_AVAILABLE,
    Error.NOT_LEADER_OR_FOLLOWER,
    Error.REQUEST_TIMED_OUT,
    Error.NOT_ENOUGH_REPLICAS,
    Error.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    Error.KAFKA_STORAGE_ERROR,
}


@pytest.fixture
def broker(new_broker, bucket, proxy):
    """Here the broker is on MinIO, behind `proxy`."""
    return new_broker(bucket.through(proxy.address), memory="64MiB").start()


def test_acknowledged_records_survive_repeated_kills_on_a_faulty_store(new_broker, bucket, proxy, new_workload):
    broker = new_broker(bucket.through(proxy.address), tier_interval="1s").start()
    workload = new_workload(broker, partitions=4, large_every=101)
    proxy.faults = Faults(put_latency_s=0.01, lost_reply=0.1, slow_down=0.05, conflict=0.05)
    kills = 0
    while kills < 6 or not all(map(proxy.count, ("lost_reply", "slow_down", "conflict"))):
        time.sleep(random.uniform(0, 0.3))
        broker.kill()
        if kills % 3 == 0:
            broker.spawn()
            time.sleep(random.uniform(0, 0.3))
            broker.kill()
        broker.start()
        kills += 1
        workload.wait_for_progress()
    proxy.heal()
    workload.verify(broker)
    assert bucket.keys("wal/")


def test_acknowledged_records_survive_repeated_kills_on_a_directory(new_broker, directory, new_workload):
    broker = new_broker(directory, tier_interval="1s").start()
    workload = new_workload(broker, partitions=4, large_every=101)
    for _ in range(4):
        time.sleep(random.uniform(0, 0.3))
        broker.crash_and_restart()
        workload.wait_for_progress()
    workload.verify(broker)


@pytest.mark.parametrize("fault", ["lost_reply", "slow_down", "conflict"])
def test_a_put_with_an_unknown_outcome_commits_once_with_no_help_from_the_client(broker, client, topic, proxy, fault):
    proxy.faults = Faults(**{fault: 1})
    client.send("Produce", 9, **produce_fields(topic, batch(b"once")))
    wait_for("the fault to strike", lambda: proxy.count(fault))
    proxy.heal()
    assert produced(client.receive()).base_offset == 0
    assert client.append(topic, b"next") == 1

    broker.crash_and_restart()
    with broker.connect() as client:
        assert client.values(topic) == [b"once", b"next"]


def test_nothing_is_acknowledged_or_visible_before_it_is_in_the_bucket(broker, client, topic, proxy, bucket, connect):
    reader = connect(broker)
    proxy.faults = Faults(conflict=1)
    client.send("Produce", 9, **produce_fields(topic, batch(b"not there yet")))
    wait_for("a refused PUT", lambda: proxy.count("conflict"))
    early = reader.try_fetch(topic, 0)
    assert (early.records or b"", early.high_watermark) == (b"", 0)
    assert client.is_silent_for(0.2)

    proxy.heal()
    assert produced(client.receive()).error_code == Error.NONE
    assert holds(bucket, b"not there yet")


def test_an_unreachable_store_gives_retriable_errors_and_then_recovery(broker, client, topic, proxy, new_workload):
    workload = new_workload(broker, partitions=2)
    proxy.faults = Faults(black_hole=True)
    # Clients retry after a closed connection too.
    with contextlib.suppress(ConnectionError):
        answer = produced(client.call("Produce", 9, **produce_fields(topic, batch(b"unsure"), timeout_ms=500)))
        assert answer.error_code in RETRIABLE
        assert answer.base_offset == -1
    wait_for("the broker to say that it is not ready", lambda: broker.get("/readyz")[0] == 503)
    assert broker.get("/healthz")[0] == 200

    proxy.heal()
    broker.wait_ready()
    workload.wait_for_progress()
    workload.verify(broker)


def test_an_unreachable_store_pushes_back_in_bounded_memory(broker, client, topic, proxy):
    request = client.encode("Produce", 9, **produce_fields(topic, batch(bytes(MIB // 2)), timeout_ms=300_000))
    before = broker.resident_bytes()
    proxy.faults = Faults(black_hole=True)
    client.socket.settimeout(2)
    with pytest.raises((TimeoutError, ConnectionError)):
        for _ in range(600):
            client.socket.sendall(request)
    assert broker.resident_bytes() - before < 3 * 64 * MIB
    client.socket.close()

    proxy.heal()
    broker.wait_ready()
    with broker.connect() as client:
        offset = client.append(topic, b"after")
        assert b"after" in client.try_fetch(topic, offset).records


def test_a_start_waits_out_a_store_that_says_slow_down(new_broker, bucket, proxy, connect):
    proxy.faults = Faults(slow_down=1)
    broker = new_broker(bucket.through(proxy.address))
    broker.spawn()
    wait_for("three refusals", lambda: proxy.count("slow_down") >= 3)
    proxy.heal()
    broker.wait_ready()
    assert connect(broker).create_topic("t").name == "t"


def test_sigterm_answers_what_it_has_received_and_exits_0(broker, client, topic, proxy, connect):
    proxy.faults = Faults(put_latency_s=0.3)
    puts = proxy.count("PUT")
    values = [b"%d" % number for number in range(20)]
    client.socket.sendall(b"".join(client.encode("Produce", 9, **produce_fields(topic, batch(v))) for v in values))
    wait_for("the first PUT", lambda: proxy.count("PUT") > puts)
    broker.send_signal(signal.SIGTERM)
    assert [produced(client.receive()).base_offset for _ in values] == list(range(20))
    assert broker.wait_exit() == 0

    proxy.heal()
    assert connect(broker.start()).values(topic) == values


def test_sigterm_does_not_wait_for_idle_clients_or_long_polls(broker, client, topic, connect):
    connect(broker).topics()
    client.send("Fetch", 12, **fetch_fields(topic, {0: 0}, max_wait_ms=600_000, min_bytes=1))
    assert client.is_silent_for(0.2)
    assert broker.stop() == 0


def test_an_idle_broker_writes_nothing(broker, client, topic, proxy):
    client.append(topic, b"v")
    # A hedged PUT may still be on its way.
    client.try_fetch(topic, 1, max_wait_ms=500, min_bytes=1)
    puts = proxy.count("PUT")
    for _ in range(6):
        client.try_fetch(topic, 1, max_wait_ms=500, min_bytes=1)
        assert client.offset(topic) == 1
    assert proxy.count("PUT") == puts


def test_the_put_budget_bounds_the_puts_of_a_busy_producer(new_broker, bucket, proxy, connect):
    client = connect(new_broker(bucket.through(proxy.address), put_budget=2).start())
    client.create_topic("t")
    start, puts = time.monotonic(), proxy.count("PUT")
    for _ in range(100):
        client.send("Produce", 9, **produce_fields("t", batch(b"v")))
        time.sleep(0.02)
    assert [produced(client.receive()).base_offset for _ in range(100)] == list(range(100))
    # A slow machine only earns more tokens. The margin is for the first burst and for hedged PUTs.
    assert proxy.count("PUT") - puts <= 2 * (time.monotonic() - start) + 10


def test_a_restart_from_a_checkpoint_has_everything(new_broker, store, connect):
    broker = new_broker(store, tier_interval="1s").start()
    client = connect(broker)
    client.create_topic("t", settings={"retention.ms": "123456789"})
    once = batch(b"0", b"1", producer=client.new_producer(), sequence=0)
    client.produce("t", once)
    client.try_delete_records("t", 1)
    client.append("t", b"2")
    client.create_topic("filler")
    earlier = store.keys("checkpoints/")
    # A checkpoint is due only after enough entries.
    wait_for("a new checkpoint", lambda: client.append("filler", b"v") and store.keys("checkpoints/") != earlier)
    client.append("t", b"3")

    broker.crash_and_restart()
    client = connect(broker)
    assert client.produce("t", once) == 0
    assert [record.value for record in client.read("t") if record.offset >= 1] == [b"1", b"2", b"3"]
    assert (client.offset("t", EARLIEST), client.settings("t")["retention.ms"]) == (1, "123456789")


def test_damaged_records_are_never_served(new_broker, directory, connect):
    broker = new_broker(directory).start()
    client = connect(broker)
    client.create_topic("t", settings={"max.message.bytes": "5000000"})
    client.append("t", b"intact" * 400_000)
    broker.kill()
    (key,) = directory.keys("wal/")
    original = directory.read(key)
    directory.write(key, original.replace(b"intact", b"broken", 1))

    client = connect(broker.start())
    answer = client.try_fetch("t", 0)
    assert not answer.records
    assert answer.error_code != Error.OFFSET_OUT_OF_RANGE
    wait_for("the log to name the object", lambda: key in broker.stderr)

    directory.write(key, original)
    assert client.values("t") == [b"intact" * 400_000]
