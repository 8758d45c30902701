"""An idempotent producer whose first batch for a partition is refused for good."""

import asyncio

import aiokafka
import pytest
from aiokafka.errors import MessageSizeTooLargeError, TopicAuthorizationFailedError

from harness.batches import Record, batch, now_ms
from harness.client import produce_fields, produced
from harness.cluster import Cluster
from harness.logins import Session, secured
from harness.proxy import Faults
from harness.wait import DEADLINE_S
from harness.wire import Error

STRICT = {"max.message.bytes": "1000", "cleanup.policy": "compact"}
GOOD, LARGE = Record(b"good", b"key"), Record(bytes(2000), b"key")
OUT_OF_ORDER = Error.OUT_OF_ORDER_SEQUENCE_NUMBER


def error_of(client, producer, sequence, *records, partition=0):
    return client.try_produce("strict", batch(*records, producer=producer, sequence=sequence), partition).error_code


@pytest.mark.parametrize("transactional_id", [None, "writer"])
def test_aiokafka_goes_on_after_its_first_batches_were_too_large(broker, client, transactional_id):
    client.create_topic("strict", settings=STRICT)

    async def write():
        settings = {"enable_idempotence": True, "transactional_id": transactional_id}
        async with aiokafka.AIOKafkaProducer(bootstrap_servers=broker.address, **settings) as producer:
            if transactional_id:
                await producer.begin_transaction()
            for _ in range(2):
                with pytest.raises(MessageSizeTooLargeError):
                    await producer.send_and_wait("strict", LARGE.value, b"key")
            for key in (b"a", b"b"):
                await producer.send_and_wait("strict", key, key)
            if transactional_id:
                await producer.commit_transaction()

    asyncio.run(asyncio.wait_for(write(), DEADLINE_S))
    assert [(each.offset, each.value) for each in client.read("strict")[:2]] == [(0, b"a"), (1, b"b")]


def test_every_final_refusal_counts_at_every_broker_and_after_a_restart(new_broker, bucket, connect):
    first, second = Cluster([new_broker(bucket) for _ in range(2)]).start().brokers
    client = connect(first)
    client.create_topic("strict", settings=STRICT)
    early = Record(b"early", b"key", timestamp=now_ms() + 86_400_000)
    refusals = [(LARGE, Error.MESSAGE_TOO_LARGE), (Record(b""), Error.INVALID_RECORD), (early, Error.INVALID_TIMESTAMP)]
    producers = []
    for record, error in refusals * 2:
        producers.append(client.new_producer())
        assert error_of(client, producers[-1], 0, GOOD, record) == error
    assert [error_of(connect(second), producer, 2, GOOD) for producer in producers[:3]] == [Error.NONE] * 3
    first.kill()
    second.stop()
    client = connect(second.start())
    assert [error_of(client, producer, 2, GOOD) for producer in producers[3:]] == [Error.NONE] * 3


def test_a_denied_batch_counts_only_for_its_own_producer(new_broker, directory, cleanup):
    address = secured(new_broker(directory)).start().address
    admin = cleanup.enter_context(Session(address)).login()
    for topic in ("strict", "other"):
        admin.create_topic(topic)
    admin.add_user("ann", "Write Topic other")
    ann = cleanup.enter_context(Session(address)).login("ann")
    own, foreign = ann.new_producer(), admin.new_producer()
    assert [error_of(ann, producer, 0, GOOD) for producer in (own, foreign)] == [
        TopicAuthorizationFailedError.errno
    ] * 2
    admin.grant("ann", "Write Topic strict")
    assert [error_of(ann, own, 1, GOOD), error_of(admin, foreign, 1, GOOD)] == [Error.NONE, OUT_OF_ORDER]


def test_no_batch_overtakes_one_that_may_come_again(client):
    client.create_topic("strict", 2, STRICT)
    producer = client.new_producer()
    whole = batch(GOOD, producer=producer, sequence=0)
    assert client.try_produce("strict", whole[:-1] + b"\1").error_code == Error.CORRUPT_MESSAGE
    assert error_of(client, producer, 1, GOOD) == OUT_OF_ORDER
    # The first batch is still on its way, whatever becomes of the second, or of the first on another partition.
    assert error_of(client, producer, 1, LARGE) == error_of(client, producer, 0, LARGE, partition=1) != Error.NONE
    assert [error_of(client, producer, sequence, GOOD) for sequence in (2, 1, 0)] == [OUT_OF_ORDER] * 2 + [Error.NONE]


def test_a_batch_sent_before_the_refusal_was_heard_waits_for_the_halves(new_broker, bucket, proxy, connect):
    """Java splits a batch that is too large, and sends the halves under the same sequences."""
    client = connect(new_broker(bucket.through(proxy.address)).start())
    client.call("ApiVersions", 3, client_software_name="apache-kafka-java", client_software_version="4.3.0")
    client.create_topic("strict", settings={"max.message.bytes": "3000"})
    producer = client.new_producer()
    proxy.faults = Faults(put_latency_s=0.3)
    sent = [batch(LARGE, LARGE, producer=producer, sequence=0), batch(GOOD, producer=producer, sequence=2)]
    client.socket.sendall(b"".join(client.encode("Produce", 9, **produce_fields("strict", each)) for each in sent))
    assert [produced(client.receive()).error_code for _ in sent] == [Error.MESSAGE_TOO_LARGE, OUT_OF_ORDER]
    proxy.faults = Faults()
    for sequence, record in enumerate([LARGE, LARGE, GOOD]):
        assert error_of(client, producer, sequence, record) == Error.NONE
    assert client.read("strict") == [LARGE, LARGE, GOOD]
