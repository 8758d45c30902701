"""A topic's `compression.type`, which its batches get as they are tiered."""

import json
import random

import pytest
from test_fixtures import FIXTURES, unpack

from harness.archive import records, restore, verify
from harness.batches import CODECS, batch, batches_in, codecs_in, records_in
from harness.client import MIB, fetch_fields, fetched
from harness.clients import REAL_CLIENTS, confluent_deliver, confluent_producer
from harness.export import Exporter, rows
from harness.logins import Session, secured
from harness.storage import BRISK, LATEST_TIERED, STILL, read_to_end, wait_tiered
from harness.stores import Directory
from harness.wait import DEADLINE_S, wait_for


def events(count):
    """JSON that compresses as events do: the same fields, with values of which some repeat."""
    dice = random.Random(count)
    return [
        json.dumps(
            {
                "order": f"{dice.getrandbits(48):012x}",
                "customer": dice.randrange(5000),
                "status": dice.choice(["created", "paid", "packed", "shipped", "delivered"]),
                "warehouse": dice.choice(["rotterdam", "hamburg", "antwerp"]),
                "lines": [{"article": dice.randrange(300), "quantity": dice.randrange(1, 5)} for _ in range(3)],
            }
        ).encode()
        for _ in range(count)
    ]


def stored_as(codec, **others):
    return {"compression.type": "uncompressed" if codec == "none" else codec, **others}


@pytest.fixture
def broker(new_broker, directory):
    return new_broker(directory, **BRISK).start()


@pytest.mark.parametrize("name", REAL_CLIENTS)
def test_every_codec_becomes_every_other_and_a_real_client_reads_it(new_broker, bucket, connect, need, name):
    real = REAL_CLIENTS[name]
    if real.program:
        need(real.program)
    broker = new_broker(bucket, **STILL).start()
    client = connect(broker)
    # More than a block of lz4, and several of snappy.
    values = events(500)
    client.create_topic("source")
    for codec in CODECS:
        real.write(broker.address, "source", values, codec)
    written = client.read_batches("source")
    assert codecs_in(written) == set(CODECS)
    topics = {codec: stored_as(codec) for codec in CODECS}
    topics["lz4-high"] = stored_as("lz4", **{"compression.lz4.level": "17"})
    for topic, settings in topics.items():
        client.create_topic(topic, settings=settings)
        for each in split(written):
            client.produce(topic, without_producer(each))
        assert codecs_in(client.read_batches(topic)) == set(CODECS)

    broker.settings.update(BRISK)
    broker.crash_and_restart()
    client = connect(broker)
    for topic in ("source", *topics):
        wait_tiered(broker, topic)
    assert client.read_batches("source") == written
    for topic in topics:
        assert codecs_in(client.read_batches(topic)) == {topic.removesuffix("-high")}
        assert real.read(broker.address, topic, len(values) * len(CODECS)) == values * len(CODECS), topic


def split(log):
    while log:
        length = 12 + int.from_bytes(log[8:12])
        yield log[:length]
        log = log[length:]


def without_producer(stored):
    """The client's own compressed records, in a batch that any topic takes."""
    (view,) = batches_in(stored)
    return batch(count=len(records_in(stored)), codec=CODECS[view.compression_type], body=stored[61:])


def test_transactions_keep_all_but_their_codec_through_verify_restore_and_export(
    sakia, new_broker, directory, connect, tmp_path
):
    broker = new_broker(directory, **STILL).start()
    connect(broker).create_topic("orders", settings=stored_as("zstd", **{"retention.ms": "-1"}))
    producer = confluent_producer(broker.address, {"transactional.id": "writer", "compression.type": "snappy"})
    producer.init_transactions(DEADLINE_S)

    def transaction(end):
        producer.begin_transaction()
        headers = [("trace", b"1"), ("trace", None)]
        sent = [
            {"key": b"%d" % at, "value": value, "timestamp": 4_000_000 - at, "headers": headers}
            for at, value in enumerate([*events(50), None])
        ]
        confluent_deliver(producer, "orders", sent)
        end(DEADLINE_S)

    def consumed():
        messages = read_to_end(broker.address, "orders")
        return [(it.offset(), it.timestamp(), it.key(), it.value(), it.headers()) for it in messages]

    def headers():
        """From the base offset to the record count, less the length, the checksum and the codec."""
        log = connect(broker).read_batches("orders")
        return [(each[:8], each[12:17], each[21], each[22] & ~7, each[23:61]) for each in split(log)]

    for end in (producer.commit_transaction, producer.abort_transaction, producer.commit_transaction):
        transaction(end)
    before = consumed(), headers()
    assert len(before[0]) == 102

    broker.settings.update(BRISK, history="1h")
    broker.crash_and_restart()
    wait_tiered(broker, "orders")
    assert (consumed(), headers()) == before
    served = batches_in(connect(broker).read_batches("orders"))
    assert {(each.is_control_batch, CODECS[each.compression_type]) for each in served} == {
        (False, "zstd"),
        (True, "none"),
    }

    broker.stop()
    expected = [(0, offset, value) for offset, _, _, value, _ in before[0]]
    verify(sakia, directory)
    lake, copy = Directory(tmp_path / "lake"), Directory(tmp_path / "copy")
    Exporter(sakia, directory, lake, "--topic", "orders").report()
    assert rows(lake, "partition", "offset", "value") == expected
    restore(sakia, directory, copy)
    assert records(new_broker(copy).start().address, "orders") == expected


def test_the_levels_take_effect_and_the_bucket_shrinks(broker, client):
    sent = batch(*events(2000))
    levels = {"gzip": ("1", "9"), "lz4": ("9", "17"), "zstd": ("-5", "19")}
    sizes = {}
    for codec, pair in levels.items():
        for level in pair:
            topic = f"{codec}_{level}"
            client.create_topic(topic, settings=stored_as(codec, **{f"compression.{codec}.level": level}))
            client.produce(topic, sent)
            wait_tiered(broker, topic)
            sizes[codec, level] = len(client.read_batches(topic))
        assert sizes[codec, pair[1]] < 0.9 * sizes[codec, pair[0]] < len(sent) / 2, sizes
    assert broker.metric("sakia_recompression_input_bytes_total") >= len(sizes) * len(sent)
    assert sum(sizes.values()) <= broker.metric("sakia_recompression_output_bytes_total") < len(sizes) * len(sent) / 2
    assert broker.metric("sakia_segment_bytes_written_total") < len(sizes) * len(sent) / 2


def test_a_batch_that_would_grow_past_the_limit_stays_and_is_never_held(new_broker, directory, connect):
    broker = new_broker(directory, memory="32MiB", **BRISK).start()
    client = connect(broker)
    client.create_topic("plain", settings=stored_as("none", **{"max.message.bytes": "100000"}))
    client.produce("plain", batch(bytes(99_000), codec="zstd"))
    wait_tiered(broker, "plain")
    before = broker.peak_bytes()
    for size in (101_000, 60 * MIB):
        client.produce("plain", batch(bytes(size), codec="zstd"))
    wait_tiered(broker, "plain")
    assert broker.peak_bytes() - before < 32 * MIB
    assert [CODECS[each.compression_type] for each in batches_in(client.read_batches("plain"))] == [
        "none",
        "zstd",
        "zstd",
    ]
    assert broker.metric("sakia_recompression_skipped_total", reason="size") >= 2


def test_the_highest_level_of_zstd_takes_little_memory_for_a_batch_that_expands(new_broker, directory, connect):
    broker = new_broker(directory, memory="32MiB", **BRISK).start()
    client = connect(broker)
    client.create_topic("dense", settings=stored_as("zstd", **{"compression.zstd.level": "22"}))
    client.produce("dense", batch(b"small"))
    wait_tiered(broker, "dense")
    before = broker.peak_bytes()
    client.produce("dense", batch(bytes(32 * MIB), codec="gzip"))
    wait_tiered(broker, "dense")
    assert broker.peak_bytes() - before < 48 * MIB
    assert codecs_in(client.read_batches("dense")) == {"zstd"}


def test_requests_from_before_zstd_are_served_as_kafka_4_serves_them(broker, client):
    client.create_topic("dense", settings=stored_as("zstd"))
    assert client.try_produce("dense", batch(b"old"), version=6).error_code == 0
    wait_tiered(broker, "dense")
    answer = fetched(client.call("Fetch", 9, **fetch_fields("dense", {0: 0}, max_wait_ms=30_000, min_bytes=1)))[0]
    assert (answer.error_code, codecs_in(answer.records)) == (0, {"zstd"})


def test_at_format_1_the_setting_is_taken_and_waits_for_the_upgrade(new_broker, tmp_path):
    broker = secured(new_broker(unpack(FIXTURES / "format-1/collected", tmp_path), **BRISK)).start()
    with Session(broker.address).login() as admin:

        def tier(value):
            offset = admin.append("dense", value)
            wait_for("tiering", lambda: admin.try_list_offset("dense", LATEST_TIERED, version=9).offset == offset)

        admin.create_topic("dense", settings=stored_as("zstd"))
        tier(b"before")
        upgrade = {"feature": "sakia.format", "max_version_level": 2, "upgrade_type": 1}
        assert admin.call("UpdateFeatures", 2, timeout_ms=30_000, feature_updates=[upgrade]).error_code == 0
        tier(b"after")
        assert [CODECS[each.compression_type] for each in batches_in(admin.read_batches("dense"))] == ["none", "zstd"]
