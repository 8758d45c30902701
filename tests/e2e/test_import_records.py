"""An import copies a log as it is, and follows it."""

import pytest
from test_storage_compaction import COMPACT

from harness.batches import CODECS, Record, batch, codecs_in, now_ms
from harness.clients import confluent_deliver, confluent_producer
from harness.imports import Transactions, consumed, every_source, spans, values, wait_copied, wait_equal
from harness.storage import BRISK
from harness.wait import wait_for

pytestmark = every_source


@pytest.fixture
def broker(new_broker, directory):
    return new_broker(directory, **BRISK).start()


def test_batches_keep_their_bytes_offsets_timestamps_and_headers_in_every_codec(source, importer, here, connect):
    topic = source.new_topic(partitions=2)
    stamped = source.new_topic("stamped", settings={"message.timestamp.type": "LogAppendTime"})
    began = now_ms() - 3_600_000

    def write(codec, since):
        headers = [("codec", codec.encode()), ("empty", None)]
        messages = [
            {
                "key": b"%d" % n,
                "value": b"text " * n or None,
                "headers": headers,
                "timestamp": since + n,
                "partition": 0,
            }
            for n in range(100)
        ]
        producer = confluent_producer(source.address, {"compression.type": codec, "enable.idempotence": True})
        producer.list_topics(topic)
        confluent_deliver(producer, topic, messages)

    for number, codec in enumerate(CODECS):
        write(codec, began + 1000 * number)
    source.append(stamped, b"a", b"b")
    importer.copy(topic, stamped)
    assert spans(here, topic) == [(0, 500), (0, 0)]
    write("zstd", began - 1000)
    source.append(topic, b"later", partition=1)

    for each in (topic, stamped):
        wait_copied(here, source, each)
        assert consumed(importer.broker.address, each) == consumed(source.address, each)
    assert codecs_in(here.read_batches(topic)) == set(CODECS)
    assert here.offset(topic, began + 2050) == 250
    status = importer.wait_topic(topic, lag=0, copied=601)
    assert (status["state"], status["partitions"], status["reason"]) == ("following", 2, None)
    importer.broker.crash_and_restart()
    wait_copied(connect(importer.broker), source, topic)


def test_the_log_start_follows_also_inside_a_batch_and_in_an_emptied_partition(source, importer, here):
    topic = source.new_topic(partitions=2)
    for partition in (0, 0, 0, 1):
        source.append(topic, *[b"v"] * 10, partition=partition)
    source.trim(topic, 13)
    source.trim(topic, 10, partition=1)
    importer.copy(topic)
    wait_copied(here, source, topic)
    assert spans(here, topic) == [(13, 30), (10, 10)]
    assert [each[0] for each in consumed(importer.broker.address, topic)] == list(range(13, 30))

    source.trim(topic, 27)
    source.append(topic, b"later", partition=1)
    wait_copied(here, source, topic)
    assert spans(here, topic) == [(27, 30), (10, 11)]


def test_transactions_keep_their_outcome_and_an_open_one_holds_the_copy_back(source, importer, here):
    topic = source.new_topic()
    one, other = (Transactions(source.address, source.name(word)) for word in ("one", "other"))
    one.write(topic, b"aborted 1")
    other.write(topic, b"committed 1")
    source.append(topic, b"plain")
    one.write(topic, b"aborted 2").abort()
    one.write(topic, b"committed 2")
    other.write(topic, b"committed 3").commit()
    other.write(topic, b"aborted 3").abort()
    one.commit()
    wait_for("the markers", lambda: source.offset(topic) == 11)
    one.write(topic, b"open")
    source.append(topic, b"behind")

    importer.run("start", "--topic", topic)
    wait_equal(lambda: spans(here, topic), lambda: [(0, 11)])
    committed = [b"committed 1", b"plain", b"committed 2", b"committed 3"]
    assert values(importer.broker.address, topic) == committed
    assert here.offset(topic) == 11

    one.abort()
    one.write(topic, b"last").commit()
    wait_for("the markers", lambda: source.offset(topic) == 16)
    wait_copied(here, source, topic)
    assert values(importer.broker.address, topic) == [*committed, b"behind", b"last"]
    for isolation in ("read_committed", "read_uncommitted"):
        assert consumed(importer.broker.address, topic, isolation) == consumed(source.address, topic, isolation)


def test_a_compacted_topic_keeps_its_holes(source, importer, here):
    topic = source.new_topic(settings=COMPACT)
    # Kafka compacts only closed segments, and closes one when a batch is later than its first by `segment.ms`.
    for age_s, keys in [(4, b"abc"), (3, b"dd"), (2, b"bde"), (1, b"z")]:
        timestamp = now_ms() - 1000 * age_s
        source.produce(topic, batch(*(Record(b"v", bytes([key]), timestamp=timestamp) for key in keys)))
    left = [0, 2, 5, 6, 7, 8]
    wait_for("the source to compact", lambda: [each.offset for each in source.read(topic)] == left)
    importer.copy(topic)
    wait_copied(here, source, topic)
    assert [each[0] for each in consumed(importer.broker.address, topic)] == left
    assert importer.check(topic)["ok"]


def test_later_topics_and_partitions_follow_under_a_pattern(source, importer, here):
    source.new_topic("payments")
    first = source.new_topic("orders-1")
    source.append(first, b"first")
    pattern = source.name("orders-.*")
    importer.run("start", "--pattern", pattern)
    wait_copied(here, source, first)

    later = source.new_topic("orders-2", 2)
    source.append(later, b"later", partition=1)
    source.grow(first, 3)
    source.append(first, b"grown", partition=2)
    for topic in (later, first):
        wait_copied(here, source, topic)
    assert here.describe(first).topic_id != source.describe(first).topic_id
    assert here.topics() == {first, later}

    here.delete_topic(later)
    wait_copied(here, source, later)
    assert importer.status()["patterns"] == [pattern]
    importer.run("stop", "--pattern", pattern)
    assert importer.status()["patterns"] == []
    assert [each["state"] for each in importer.topics().values()] == ["abandoned"] * 2
