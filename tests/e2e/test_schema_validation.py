"""Topics that refuse bad records."""

import asyncio
from contextlib import closing
from functools import partial

import aiokafka
import kafka
import pytest
from aiokafka.errors import UnknownError
from confluent_kafka import KafkaError

from harness.archive import records
from harness.batches import CODECS, Record, batch
from harness.clients import confluent_producer
from harness.registry import avro, framed, json_schema, protobuf, validated
from harness.wait import DEADLINE_S, wait_for
from harness.wire import Error

INVALID = "sakia_schema_invalid_records_total"
ORDER, SEVEN = avro(total="long"), b"\x0e"
SWITCH_ON = ("topic", "config", "set", "orders", "confluent.value.schema.validation=true")


def refused(client, *items, codec="none"):
    """The reason for each bad record of a batch, by its index."""
    answer = client.try_produce("orders", batch(*items, codec=codec))
    reasons = {each.batch_index: each.batch_index_error_message for each in answer.record_errors}
    assert answer.error_code == (Error.INVALID_RECORD if reasons else Error.NONE), answer
    return reasons


@pytest.mark.parametrize(("mode", "bad"), [("id", [1, 2, 3, 4]), ("full", [1, 2, 3, 4, 5, 6]), ("warn", [])])
def test_bad_records_are_named_counted_and_logged_and_refuse_their_batch(broker, registry, connect, mode, bad):
    client = connect(broker, client_id="checkout")
    client.create_topic("orders", 1, validated(mode))
    own, foreign = registry.register("orders-value", ORDER), registry.register("other-value", avro("Other"))
    good = [framed(own, SEVEN), Record(None, b"unchecked key"), b""]
    mixed = [good[0], b"private", b"\0\0\0", framed(99, SEVEN), framed(foreign, b"")]
    mixed += [framed(own, b"\x80"), framed(own, SEVEN + b"private"), *good]
    words = {1: "zero byte", 2: "zero byte", 3: "99", 4: "orders-value", 5: "total", 6: "bytes left"}
    for codec in CODECS:
        reasons = refused(client, *mixed, codec=codec)
        assert list(reasons) == bad and all(words[index] in reasons[index] for index in bad), reasons
        assert refused(client, *good, codec=codec) == {}
    assert len(client.read("orders")) == len(CODECS) * len(good if bad else mixed + good)
    counts = {"no-frame": 2, "unknown-id": 1, "other-subject": 1, "bad-body": 0 if mode == "id" else 2}
    assert {reason: broker.metric(INVALID, topic="orders", reason=reason) / len(CODECS) for reason in counts} == counts
    wait_for("the log to name the client", lambda: "checkout" in broker.stderr)
    assert "private" not in broker.stderr


def test_mode_full_decodes_protobuf_and_json_too(registry, client):
    client.create_topic("orders", 1, validated("full"))
    registry.call("PUT", "/config", {"compatibility": "NONE"})
    message = registry.register("orders-value", protobuf("message Order { string item = 1; }"))
    document = registry.register("orders-value", json_schema({"properties": {"item": {"type": "string"}}}))
    good = [framed(message, b"\0\x0a\x03tea"), framed(document, b'{"item": "tea"}')]
    bad = [framed(message, each) for each in (b"\0\x0a\x01\xff", b"\0\x0a\x09tea", b"\2\2", b"")]
    bad += [framed(document, each) for each in (b'{"item": 7}', b"{} {}")]
    reasons = refused(client, *bad, *good)
    assert list(reasons) == list(range(len(bad))) and "item" in reasons[0] and "item" in reasons[4]


@pytest.mark.parametrize(
    ("strategy", "passes"), [("TopicNameStrategy", 0), ("RecordNameStrategy", 2), ("TopicRecordNameStrategy", 3)]
)
def test_a_key_must_be_of_the_subject_that_its_strategy_names(registry, client, strategy, passes):
    settings = {"confluent.key.schema.validation": "true", "confluent.key.subject.name.strategy": strategy}
    client.create_topic("orders", 1, settings)
    subjects = ["orders-key", "orders-value", "acme.Order", "orders-acme.Order", "other-acme.Order"]
    ids = [registry.register(each, avro("acme.Order", **{f"f{index}": "long"})) for index, each in enumerate(subjects)]
    in_front = [Record(b"unchecked", framed(each, SEVEN)) for each in ids]
    in_header = [Record(b"unchecked", SEVEN, [("__key_schema_id", framed(each, b""))]) for each in ids]
    for sent in (in_front, in_header):
        reasons = refused(client, *sent)
        assert set(range(len(ids))) - set(reasons) == {passes} and "key" in reasons[1]


def test_only_new_records_are_checked_and_against_the_registry_as_it_is_now(sakia, broker, registry, client):
    client.append(client.create_topic("orders").name, b"from before")
    assert sakia.run(*SWITCH_ON, "-b", broker.address).code == 0
    for name in ("schema.validation.mode", "confluent.value.subject.name.strategy"):
        assert client.try_create_topic("other", 1, {name: "strict"}).error_code == Error.INVALID_CONFIG
    record = framed(1, b"mode id reads no body")
    assert refused(client, record)
    assert (registry.register("orders-value", ORDER), refused(client, record)) == (1, {})
    registry.call("DELETE", "/subjects/orders-value")
    assert not refused(client, record)
    registry.register("other-value", ORDER)
    registry.call("DELETE", "/subjects/orders-value?permanent=true")
    assert refused(client, record)
    assert client.values("orders") == [b"from before", record, record]


def test_an_import_brings_the_settings_and_checks_no_record(sakia, broker, client, importer, here):
    client.append(client.create_topic("orders").name, b"from before")
    assert sakia.run(*SWITCH_ON, "-b", broker.address).code == 0
    importer.copy("orders")
    importer.run("promote", "--topic", "orders")
    assert (here.values("orders"), list(refused(here, b"new"))) == ([b"from before"], [0])


# Each of these sends the values one by one, in a transaction each if it has an id, and gives their error codes.


def with_confluent_kafka(address, transactional_id, values):
    producer = confluent_producer(address, {"enable.idempotence": True, "transactional.id": transactional_id})
    codes = []
    if transactional_id:
        producer.init_transactions(DEADLINE_S)
    for value in values:
        if transactional_id:
            producer.begin_transaction()
        producer.produce("orders", value, on_delivery=lambda error, _: codes.append(error.code() if error else 0))
        assert producer.flush(DEADLINE_S) == 0
        if transactional_id:
            (producer.abort_transaction if codes[-1] else producer.commit_transaction)(DEADLINE_S)
    return codes


def with_kafka_python(address, transactional_id, values, is_idempotent=True):
    settings = {"enable_idempotence": is_idempotent, "transactional_id": transactional_id}
    codes = []
    with closing(kafka.KafkaProducer(bootstrap_servers=address, **settings)) as producer:
        if transactional_id:
            producer.init_transactions()
        for value in values:
            if transactional_id:
                producer.begin_transaction()
            sent = producer.send("orders", value)
            producer.flush(DEADLINE_S)
            codes.append(sent.exception.errno if sent.failed() else 0)
            if transactional_id:
                (producer.abort_transaction if codes[-1] else producer.commit_transaction)()
    return codes


def with_aiokafka(address, transactional_id, values):
    async def write():
        settings = {"enable_idempotence": True, "transactional_id": transactional_id}
        codes = []
        async with aiokafka.AIOKafkaProducer(bootstrap_servers=address, **settings) as producer:
            for value in values:
                if transactional_id:
                    await producer.begin_transaction()
                (sent,) = await asyncio.gather(producer.send_and_wait("orders", value), return_exceptions=True)
                # It has no name for this error.
                codes.append(Error.INVALID_RECORD if type(sent) is UnknownError else getattr(sent, "errno", 0))
                if transactional_id:
                    await (producer.abort_transaction if codes[-1] else producer.commit_transaction)()
        return codes

    return asyncio.run(asyncio.wait_for(write(), DEADLINE_S))


@pytest.mark.parametrize(
    ("write", "transactional_id", "lives"),
    [
        (with_confluent_kafka, None, "bgbg"),
        (with_confluent_kafka, "writer", "bgbag"),
        (partial(with_kafka_python, is_idempotent=False), None, "bgbg"),
        (with_kafka_python, None, "b gb g"),
        (with_kafka_python, "writer", "b gb g"),
        (with_aiokafka, None, "bgb g"),
        (with_aiokafka, "writer", "bgb g"),
    ],
)
def test_a_producer_goes_on_after_a_refusal_or_else_its_successor_does(
    broker, registry, client, write, transactional_id, lives
):
    """A word is one producer's records: bad, good, or good and aborted for the gap that a refusal left."""
    client.create_topic("orders", 1, validated())
    good = framed(registry.register("orders-value", ORDER), SEVEN)
    errors = {"b": Error.INVALID_RECORD, "g": Error.NONE, "a": KafkaError._PURGE_QUEUE}
    for life in lives.split():
        codes = write(broker.address, transactional_id, [b"bad" if each == "b" else good for each in life])
        assert codes == [errors[each] for each in life]
    assert [value for *_, value in records(broker.address, "orders")] == [good] * 2


def test_the_log_names_each_client_once(broker, client):
    client.create_topic("orders", 1, validated("warn"))
    for name in ["billing", "shipping"] * 2:
        producer = confluent_producer(broker.address, {"client.id": name})
        producer.produce("orders", b"no frame")
        assert producer.flush(DEADLINE_S) == 0
    wait_for("the log to name both", lambda: "shipping" in broker.stderr)
    assert [broker.stderr.count(f'client_id="{name}"') for name in ("billing", "shipping")] == [1, 1]
