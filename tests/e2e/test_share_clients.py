"""confluent-kafka's share consumer. librdkafka's own suite and the Java client run under --full."""

from collections import Counter

import pytest
from confluent_kafka import AcknowledgeType

from harness.batches import CODECS, batch
from harness.shares import DEAD_LETTERS, LOCK, configure, describe, numbers, prepare, progress, share_consumer
from harness.transactor import Transactor
from harness.wait import finish, wait_for

EXPLICIT = {"share.acknowledgement.mode": "explicit"}


@pytest.fixture
def new_consumer(cleanup):
    def make(bootstrap, topic, settings=None):
        consumer = share_consumer(bootstrap, topic, {"fetch.wait.max.ms": 100, **(settings or {})})
        cleanup.callback(finish, "the consumer to close", consumer.close)
        return consumer

    return make


def polled(consumer):
    messages = list(consumer.poll(0.1))
    assert not any(message.error() for message in messages), [message.error() for message in messages]
    return messages


def test_three_consumers_of_one_partition_get_each_committed_record_once(broker, client, topic, new_consumer):
    prepare(client, {"share.isolation.level": "read_committed"})
    consumers = [new_consumer(broker.address, topic, {"max.poll.records": 10}) for _ in range(3)]
    wait_for("all to join", lambda: not any(map(polled, consumers)) and len(describe(client).members) == 3)
    producer = Transactor(client, "producer", 2)
    for first in range(0, 200, 10):
        client.produce(topic, batch(*numbers(range(first, first + 10)), codec=CODECS[first // 10 % 5]))
        producer.write(topic, b"aborted")
        producer.abort()
    values = [[] for _ in consumers]

    def is_drained():
        for consumer, own in zip(consumers, values, strict=True):
            own += [message.value() for message in polled(consumer)]
        return progress(client).get((topic, 0)) == (240, 0)

    wait_for("the group to reach the end", is_drained)
    assert sorted(int(value) for own in values for value in own) == list(range(200))


def test_a_consumer_accepts_releases_and_rejects(broker, client, topic, new_consumer):
    prepare(client, {DEAD_LETTERS: "dead"})
    client.append(topic, b"ACCEPT", b"RELEASE", b"REJECT")
    consumer, deliveries = new_consumer(broker.address, topic, EXPLICIT), []

    def is_drained():
        for message in polled(consumer):
            deliveries.append((message.offset(), message.delivery_count()))
            consumer.acknowledge(message, AcknowledgeType[message.value().decode()])
        assert not any(consumer.commit_sync().values())
        return describe(client).members and progress(client).get((topic, 0)) == (3, 0)

    wait_for("the group to reach the end", is_drained)
    assert deliveries == [(0, 1), (1, 1), (2, 1), (1, 2), (1, 3), (1, 4), (1, 5)]
    assert client.offset("dead") == 2


def test_a_consumer_that_closes_leaves_its_group_and_its_records_to_the_next(broker, client, topic, new_consumer):
    prepare(client)
    client.append(topic, b"done", b"held")
    first = new_consumer(broker.address, topic, EXPLICIT)
    done, _ = wait_for("the records", lambda: polled(first))
    first.acknowledge(done)
    finish("the consumer to close", first.close)
    assert not describe(client).members
    second = new_consumer(broker.address, topic)
    (message,) = wait_for("the other record", lambda: polled(second))
    assert (message.value(), message.delivery_count()) == (b"held", 2)


def test_consumers_lose_nothing_and_repeat_nothing_that_was_confirmed_when_the_sequencer_is_killed(
    cluster, connect, new_consumer
):
    sequencer = cluster.sequencer()
    client = connect(sequencer)
    partitions = client.create_spread_topic("jobs", 3)
    prepare(client)
    configure(client, {LOCK: "5000"})
    for partition in range(partitions):
        for first in range(0, 200, 10):
            client.append("jobs", *numbers(range(first, first + 10)), partition=partition)
    consumers = [new_consumer(cluster.bootstrap, "jobs", {**EXPLICIT, "max.poll.records": 10}) for _ in range(2)]
    seen, confirmed = Counter(), set()

    def work():
        for consumer in consumers:
            messages = [message for message in consumer.poll(0.1) if not message.error()]
            places = {(message.partition(), message.offset()) for message in messages}
            assert not places & confirmed
            seen.update((message.partition(), message.offset(), message.delivery_count()) for message in messages)
            for message in messages:
                consumer.acknowledge(message)
            stored = {each.partition for each, error in consumer.commit_sync(10).items() if not error}
            confirmed.update(place for place in places if place[0] in stored)
        return True

    wait_for("some progress", lambda: work() and len(confirmed) >= 50)
    sequencer.kill()
    wait_for("every record", lambda: work() and len({each[:2] for each in seen}) == 200 * partitions, 120)
    rest = cluster.without(sequencer)
    rest.wait_settled()
    client = connect(rest.brokers[0])
    wait_for("the group to reach the end", lambda: work() and set(progress(client).values()) == {(200, 0)})
    assert set(seen.values()) == {1}


def test_a_poison_record_takes_no_record_of_another_partition_with_it(broker, client, new_consumer):
    prepare(client)
    client.create_topic("wide", 4)
    for partition in range(4):
        client.append("wide", b"a", b"b" if partition else b"poison", b"c", partition=partition)
    consumer, accepted = new_consumer(broker.address, "wide", EXPLICIT), []

    def is_drained():
        messages = polled(consumer)
        crashes = any(message.value() == b"poison" for message in messages)
        for message in messages:
            consumer.acknowledge(message, AcknowledgeType.RELEASE if crashes else AcknowledgeType.ACCEPT)
        accepted.extend([] if crashes else messages)
        return progress(client) == {("wide", partition): (3, 0) for partition in range(4)}

    wait_for("every record to be finished", is_drained)
    assert len(accepted) == 11


def test_a_consumer_does_not_wait_at_one_node_id_while_another_has_records(
    new_broker, directory, connect, new_consumer
):
    broker = new_broker(directory, node_ids=32).start()
    client = connect(broker)
    prepare(client)
    client.create_topic("wide", 32)
    # Two such waits would outlast the test's.
    consumer = new_consumer(broker.address, "wide", {"fetch.wait.max.ms": 50_000})
    for partition in (3, 20, 11):
        client.append("wide", b"x", partition=partition)
        assert [each.partition() for each in wait_for("the record", lambda: polled(consumer))] == [partition]
    broker.kill()


def test_records_below_fetch_min_bytes_come_after_the_wait_at_each_node_id(
    new_broker, directory, connect, new_consumer
):
    broker = new_broker(directory, node_ids=2).start()
    client = connect(broker)
    prepare(client)
    client.create_topic("wide", 2)
    for partition in (0, 1):
        client.append("wide", b"x", partition=partition)
    consumer, got = new_consumer(broker.address, "wide", {"fetch.min.bytes": 100_000}), []
    wait_for("both records", lambda: got.extend(polled(consumer)) or len(got) == 2)
