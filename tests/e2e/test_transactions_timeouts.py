"""What counts against a transaction's time-out, and the cluster's settings for transactions and producers."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import kafka

from harness.batches import batch
from harness.client import produce_fields
from harness.cluster import Cluster
from harness.fleet import ask_until, at, findings
from harness.logins import Session, secured
from harness.proxy import Faults
from harness.transactor import Transactor, read_committed, stable_offset
from harness.wait import wait_for
from harness.wire import Error

BROKER = 4
TIMEOUTS = "sakia_transaction_timeouts_total"
#: More than a review of time-outs can be late on a machine that is not busy.
REVIEWS_S = 2.5


def configure(client, settings):
    configs = [{"name": name, "value": str(value)} for name, value in settings.items()]
    resource = {"resource_type": BROKER, "resource_name": "", "configs": configs}
    (answer,) = client.call("IncrementalAlterConfigs", 1, resources=[resource]).responses
    assert answer.error_code == Error.NONE, answer


def described(client, name):
    return client.call("DescribeTransactions", 0, transactional_ids=[name]).transaction_states[0]


def test_a_flush_that_outlasts_its_time_out_for_the_put_budget_commits(new_broker, bucket, connect):
    """As in Kafka Streams on a backlog: a request holds one record, and few are in flight.

    The client's own time does count, so the budget is low and the records are few.
    """
    broker = new_broker(bucket, put_budget=1).start()
    client = connect(broker)
    client.create_topic("events")
    values = [(b"%d" % number).ljust(10_000) for number in range(14)]
    window = {"batch_size": 16_384, "max_in_flight_requests_per_connection": 1}
    transactions = {"transactional_id": "streams", "transaction_timeout_ms": 5000}
    with closing(kafka.KafkaProducer(bootstrap_servers=broker.address, **window, **transactions)) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        began = time.monotonic()
        for value in values:
            producer.send("events", value)
        producer.commit_transaction()
    assert time.monotonic() - began > 5
    assert read_committed(client, "events") == values
    assert broker.metric(TIMEOUTS) == 0


def test_a_write_that_waits_for_room_in_a_full_buffer_holds_the_time_out(new_broker, bucket, proxy, connect):
    broker = new_broker(bucket.through(proxy.address), memory="64MiB").start()
    client = connect(broker)
    client.create_topic("events")
    client.create_topic("bulk")
    writer = Transactor(client, "writer", 2, timeout_ms=8000)
    hogs = [connect(broker) for _ in range(4)]
    requests = hogs[0].encode("Produce", 9, **produce_fields("bulk", batch(bytes(1_000_000)))) * 16
    writer.write("events", b"first")
    proxy.faults = Faults(held_put="/wal/")
    with ThreadPoolExecutor() as pool:
        for hog in hogs:
            pool.submit(hog.socket.sendall, requests)
        wait_for("an upload", lambda: proxy.count("held_put"))
        time.sleep(1)
        written = pool.submit(writer.try_produce, "events", bytes(10_000))
        time.sleep(8 + REVIEWS_S)
        proxy.heal()
        assert written.result().error_code == Error.NONE
    writer.commit()
    assert read_committed(client, "events") == [b"first", bytes(10_000)]


def test_a_write_that_waits_for_its_login_to_be_checked_holds_the_time_out(new_broker, bucket, proxy, cleanup):
    broker = secured(new_broker(bucket.through(proxy.address))).start()
    client = cleanup.enter_context(Session(broker.address)).login()
    client.create_topic("events")
    writer = Transactor(client, "writer", 2, timeout_ms=12_000)
    writer.write("events", b"first")
    proxy.faults = Faults(black_hole=True)
    time.sleep(2)
    client.send("Metadata", 12, topics=[])
    time.sleep(12)
    proxy.heal()
    again = cleanup.enter_context(Session(broker.address)).login()
    again.create_topic("written")
    time.sleep(REVIEWS_S)
    assert (described(again, "writer").transaction_state, broker.metric(TIMEOUTS)) == ("Ongoing", 0)


def test_a_write_that_still_waits_at_another_broker_holds_the_time_out_also_across_a_takeover(
    new_broker, bucket, proxy, connect
):
    sequencer = new_broker(bucket).start()
    follower = new_broker(bucket.through(proxy.address)).start()
    Cluster([sequencer, follower]).wait_settled()
    client = connect(follower)
    client.create_topic("events", 1, {"max.message.bytes": "2000000"})
    writer, large = Transactor(client, "writer", 2, timeout_ms=4000), bytes(1100 << 10)
    writer.write("events", b"first")
    proxy.faults = Faults(held_put="/wal/")
    with ThreadPoolExecutor() as pool:
        written = pool.submit(writer.try_produce, "events", large)
        wait_for("the upload", lambda: proxy.count("held_put"))
        time.sleep(4 + REVIEWS_S)
        sequencer.kill()
        wait_for("the takeover", follower.is_sequencer)
        proxy.heal()
        assert written.result().error_code == Error.NONE
    writer.write("events", b"last")
    writer.commit()
    assert read_committed(client, "events", limit=4 << 20) == [b"first", large, b"last"]


def test_waits_are_kept_by_the_journal_and_an_abandoned_transaction_still_times_out(new_broker, bucket, proxy, connect):
    broker = new_broker(bucket.through(proxy.address)).start()
    client = connect(broker)
    client.create_topic("events")
    writer = Transactor(client, "writer", 1, timeout_ms=3000)
    proxy.faults = Faults(put_latency_s=0.3)
    began, offset = time.monotonic(), 0
    while time.monotonic() - began < 3 + REVIEWS_S:
        offset += 1
        assert writer.try_commit_offset("readers", "events", offset, generation_id=-1) == Error.NONE
    proxy.heal()
    broker.crash_and_restart()
    wait_for("the time-out", lambda: broker.metric(TIMEOUTS) == 1)
    line = next(line for line in broker.stderr.splitlines() if "a transaction timed out" in line)
    assert int(re.search(r"waited_ms\D+(\d+)", line)[1]) > 2000, line


def test_a_transaction_that_never_stops_waiting_times_out_all_the_same(new_broker, bucket, proxy, connect):
    broker = new_broker(bucket.through(proxy.address)).start()
    client = connect(broker)
    client.create_topic("events")
    writer = Transactor(client, "writer", 2, timeout_ms=200)
    proxy.faults = Faults(put_latency_s=0.2)
    assert (
        wait_for("the time-out", lambda: writer.try_produce("events", b"more").error_code)
        == Error.INVALID_PRODUCER_EPOCH
    )


def test_a_time_out_is_logged_and_counted_and_is_a_finding_when_it_repeats(sakia, broker, client, topic):
    def time_out(name):
        before = broker.metric(TIMEOUTS)
        Transactor(client, name, 2, timeout_ms=100).write(topic, b"abandoned")
        wait_for("the time-out", lambda: broker.metric(TIMEOUTS) == before + 1)
        assert stable_offset(client, topic) == client.offset(topic)

    time_out("checkout\nforged")
    time_out("billing")
    assert broker.metric("sakia_finding", id="transactions-timing-out") == 0
    time_out("billing")
    report = ask_until(sakia, lambda report: "transactions-timing-out" in findings(report), "doctor", *at(broker))
    assert "billing" not in str([each for each in report["checks"] if each["id"] == "transactions-timing-out"])
    lines = [line for line in broker.stderr.splitlines() if "a transaction timed out" in line]
    assert [r"checkout\nforged" in line for line in lines] == [True, False, False]
    assert all("billing" in line for line in lines[1:])


def test_the_cluster_sets_the_longest_time_out(broker, client):
    def init(timeout_ms):
        return client.call("InitProducerId", 4, transactional_id="id", transaction_timeout_ms=timeout_ms).error_code

    for longest_ms in (5000, 7_200_000):
        configure(client, {"transaction.max.timeout.ms": longest_ms})
        assert (init(longest_ms), init(longest_ms + 1)) == (Error.NONE, Error.INVALID_TRANSACTION_TIMEOUT)
    assert "transaction.max.timeout.ms, which is 5000" in broker.stderr


def test_the_cluster_sets_when_transactional_ids_and_producers_expire(client, topic):
    def producers():
        response = client.call("DescribeProducers", 0, topics=[{"name": topic, "partition_indexes": [0]}])
        return {each.producer_id for each in response.topics[0].partitions[0].active_producers}

    idle, busy = Transactor(client, "idle", 2), Transactor(client, "busy", 2)
    busy.write(topic, b"open")
    plain = client.new_producer()
    client.produce(topic, batch(b"idempotent", producer=plain, sequence=0))

    configure(client, {"transactional.id.expiration.ms": 500})
    wait_for("the id to expire", lambda: described(client, "idle").error_code == Error.TRANSACTIONAL_ID_NOT_FOUND)
    assert idle.try_produce(topic, b"late").error_code == Error.INVALID_PRODUCER_ID_MAPPING
    assert producers() == {busy.producer_id, plain[0]}

    configure(client, {"producer.id.expiration.ms": 500})
    wait_for("the producer to expire", lambda: producers() == {busy.producer_id})
    busy.commit()
