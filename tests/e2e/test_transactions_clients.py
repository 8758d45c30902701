"""Transactions as real clients make and read them."""

import asyncio
from contextlib import closing

import aiokafka
import confluent_kafka
import kafka
import pytest
from confluent_kafka import KafkaError, KafkaException

from harness.clients import confluent_consumer, confluent_poll, confluent_producer, kcat
from harness.transactor import Transactor, read_committed, stable_offset
from harness.wait import DEADLINE_S, wait_for

#: Each transaction's values, and whether it commits.
SCRIPT = [([b"a", b"b"], True), ([b"x", b"y"], False), ([b"c"], True), ([b"z"], False), ([b"d"], True)]
COMMITTED = [b"a", b"b", b"c", b"d"]


def transactional(address, settings=None):
    producer = confluent_producer(address, {"transactional.id": "writer", "log_level": 0, **(settings or {})})
    producer.init_transactions(DEADLINE_S)
    return producer


def confluent_write(address, topic):
    producer = transactional(address)
    for values, commit in SCRIPT:
        producer.begin_transaction()
        for value in values:
            producer.produce(topic, value)
        assert producer.flush(DEADLINE_S) == 0
        (producer.commit_transaction if commit else producer.abort_transaction)(DEADLINE_S)


def kafka_python_write(address, topic):
    with closing(kafka.KafkaProducer(bootstrap_servers=address, transactional_id="writer")) as producer:
        producer.init_transactions()
        for values, commit in SCRIPT:
            producer.begin_transaction()
            for value in values:
                producer.send(topic, value).get(DEADLINE_S)
            (producer.commit_transaction if commit else producer.abort_transaction)()


def aiokafka_write(address, topic):
    async def write():
        async with aiokafka.AIOKafkaProducer(bootstrap_servers=address, transactional_id="writer") as producer:
            for values, commit in SCRIPT:
                await producer.begin_transaction()
                for value in values:
                    await producer.send_and_wait(topic, value)
                await (producer.commit_transaction if commit else producer.abort_transaction)()

    asyncio.run(asyncio.wait_for(write(), DEADLINE_S))


def confluent_read(address, topic):
    with closing(confluent_consumer(address, {"isolation.level": "read_committed"})) as consumer:
        consumer.assign([confluent_kafka.TopicPartition(topic, 0, 0)])
        return [message.value() for message in confluent_poll(consumer, len(COMMITTED))]


def kafka_python_read(address, topic):
    options = {"isolation_level": "read_committed", "auto_offset_reset": "earliest", "fetch_max_wait_ms": 100}
    with closing(kafka.KafkaConsumer(bootstrap_servers=address, consumer_timeout_ms=60_000, **options)) as consumer:
        consumer.assign([kafka.TopicPartition(topic, 0)])
        return [next(consumer).value for _ in COMMITTED]


def aiokafka_read(address, topic):
    async def read():
        options = {"isolation_level": "read_committed", "auto_offset_reset": "earliest"}
        async with aiokafka.AIOKafkaConsumer(bootstrap_servers=address, **options) as consumer:
            consumer.assign([aiokafka.TopicPartition(topic, 0)])
            return [(await consumer.getone()).value for _ in COMMITTED]

    return asyncio.run(asyncio.wait_for(read(), DEADLINE_S))


@pytest.mark.parametrize(
    ("write", "read"),
    [(confluent_write, confluent_read), (kafka_python_write, kafka_python_read), (aiokafka_write, aiokafka_read)],
    ids=["confluent-kafka", "kafka-python", "aiokafka"],
)
def test_a_client_commits_aborts_and_reads_only_what_it_committed(broker, client, topic, write, read):
    write(broker.address, topic)
    assert client.offset(topic) == sum(len(values) + 1 for values, _ in SCRIPT)
    assert read_committed(client, topic) == read(broker.address, topic) == COMMITTED


def test_kcat_and_sakia_consume_stop_before_an_open_transaction(need, sakia, broker, client, topic):
    need("kcat")
    confluent_write(broker.address, topic)
    Transactor(client, "undecided", 2).write(topic, b"open")
    assert kcat(broker.address, "-C", "-t", topic, "-e").split() == COMMITTED
    assert sakia.run("consume", topic, "-b", broker.address).stdout.split() == COMMITTED
    everything = sakia.run("consume", topic, "-b", broker.address, "--isolation", "uncommitted").stdout.split()
    assert everything == [value for values, _ in SCRIPT for value in values] + [b"open"]


def test_a_fenced_producer_fails_for_good(broker, client, topic):
    old = transactional(broker.address)
    old.begin_transaction()
    old.produce(topic, b"zombie")
    assert old.flush(DEADLINE_S) == 0
    confluent_write(broker.address, topic)
    with pytest.raises(KafkaException) as raised:
        old.commit_transaction(DEADLINE_S)
    assert (raised.value.args[0].code(), raised.value.args[0].fatal()) == (KafkaError._FENCED, True)
    assert read_committed(client, topic) == COMMITTED


def test_a_commit_after_the_time_out_fails(broker, client, topic):
    producer = transactional(broker.address, {"transaction.timeout.ms": 3000})
    producer.begin_transaction()
    producer.produce(topic, b"slow")
    assert producer.flush(DEADLINE_S) == 0
    wait_for("the abort", lambda: stable_offset(client, topic) == 2)
    with pytest.raises(KafkaException):
        producer.commit_transaction(DEADLINE_S)
    assert read_committed(client, topic) == []


def test_a_transaction_goes_on_across_a_crash(broker, connect, topic):
    producer = transactional(broker.address)
    producer.begin_transaction()
    producer.produce(topic, b"before")
    assert producer.flush(DEADLINE_S) == 0
    broker.crash_and_restart()
    producer.produce(topic, b"after")
    producer.commit_transaction(DEADLINE_S)
    assert read_committed(connect(broker), topic) == [b"before", b"after"]
