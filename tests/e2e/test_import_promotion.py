"""An imported topic can only be read, until it is promoted."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from harness.batches import batch, batches_in
from harness.client import TOPIC
from harness.clients import confluent_deliver, confluent_producer
from harness.groups import READERS, committed
from harness.imports import Transactions, every_source, spans, values, wait_copied
from harness.settings import try_alter
from harness.transactor import stable_offset
from harness.wait import wait_for
from harness.wire import Error


@contextmanager
def producing(bootstrap, topic, sent):
    """A real producer that keeps writing to each partition. `sent` has a list for each, of what was acknowledged."""
    producer, done = confluent_producer(bootstrap, {"enable.idempotence": True}), threading.Event()

    def write():
        while not done.wait(0.05):
            messages = [{"partition": index, "value": b"%d %d" % (index, len(each))} for index, each in enumerate(sent)]
            confluent_deliver(producer, topic, messages)
            for each, message in zip(sent, messages, strict=True):
                each.append(message["value"])

    def wait_written():
        count = len(sent[0])
        wait_for("more records", lambda: writing.done() or len(sent[0]) > count + 5)

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        try:
            wait_written()
            yield wait_written
        finally:
            done.set()
        writing.result()


@every_source
@pytest.mark.parametrize("kind", ["confluent-eager", "confluent-uniform"])
def test_in_a_live_cutover_a_group_sees_each_record_once_and_in_order(source, new_importer, bucket, connect, kind):
    topic, group, sent = source.new_topic(partitions=3), source.name("billing"), [[], [], []]
    importer = new_importer(source.address, bucket)
    here = connect(importer.broker)
    reader, settings = READERS[kind]

    with producing(source.address, topic, sent) as wait_written:
        with closing(reader(source.address, group, [topic], settings)) as before:
            wait_for("the group to read", lambda: before.values)
            importer.run("start", "--topic", topic)
            wait_for("the group's offsets to arrive", lambda: committed(here, group))
            wait_written()
        # The group leaves records unread, and has moved since its offsets were last copied.
        wait_written()
    ends = list(map(len, sent))
    importer.run("promote", "--topic", topic)
    status = importer.topics()[topic]
    assert (status["state"], status["promoted_at"]) == ("promoted", ends)
    assert committed(here, group) == committed(source, group)

    with closing(reader(importer.broker.address, group, [topic], settings)) as after:
        with producing(importer.broker.address, topic, sent):
            wait_for("the group to read", lambda: after.values)
        wait_for("the group to reach the end", lambda: all(each[-1] in after.values for each in sent))
    read = before.values + after.values
    assert [[value for value in read if value.startswith(b"%d " % index)] for index in range(3)] == sent
    assert spans(here, topic) == [(0, len(each)) for each in sent]


@every_source
def test_changes_are_refused_with_the_reason_and_so_is_promoting_a_source_that_is_written(source, importer, here):
    topic = source.new_topic()
    source.append(topic, b"a", b"b")
    importer.copy(topic)
    grown = {"name": topic, "count": 2, "assignments": None}
    for answer in (
        here.try_produce(topic, batch(b"refused")),
        try_alter(here, TOPIC, topic, {"retention.ms": "1"}),
        here.call("CreatePartitions", 3, topics=[grown], timeout_ms=30_000).results[0],
    ):
        assert answer.error_code == Error.POLICY_VIOLATION and "import" in answer.error_message
    assert here.try_delete_records(topic, 1).error_code == Error.POLICY_VIOLATION

    with producing(source.address, topic, [[]]):
        refusal = importer.run("promote", "--topic", topic, "--wait", "6s", code=1)
    assert topic in refusal.stderr and "--force" in refusal.stderr
    assert importer.topics()[topic]["state"] == "following"
    assert here.try_produce(topic, batch(b"refused")).error_code == Error.POLICY_VIOLATION
    wait_copied(here, source, topic)


@every_source
def test_force_aborts_open_transactions_with_markers_and_keeps_what_lay_behind_them(source, importer, here):
    topic = source.new_topic()
    source.append(topic, b"before")
    one, other = (Transactions(source.address, source.name(word)) for word in ("one", "other"))
    one.write(topic, b"open")
    source.append(topic, b"behind")
    other.write(topic, b"aborted").abort()
    other.write(topic, b"committed").commit()
    other.write(topic, b"open too")
    importer.run("start", "--topic", topic)
    importer.run("promote", "--topic", topic, "--force")

    assert here.read_batches(topic).startswith(source.read_batches(topic))
    markers = batches_in(here.read_batches(topic))[8:]
    assert [(each.is_control_batch, next(iter(each)).type) for each in markers] == [(True, 0)] * 2
    assert stable_offset(here, topic) == here.offset(topic) == 10

    # The first producers here may get the ids that the source's had, and must not inherit their aborts.
    for name in (b"first", b"second"):
        Transactions(importer.broker.address, name.decode()).write(topic, name).commit()
    assert values(importer.broker.address, topic) == [b"before", b"behind", b"committed", b"first", b"second"]
    assert len(values(importer.broker.address, topic, "read_uncommitted")) == 8


def test_force_opens_what_there_is_when_the_source_is_gone(broker, source, importer, here):
    topic = source.new_topic()
    source.append(topic, b"a", b"b")
    importer.copy(topic)
    broker.kill()
    importer.run("promote", "--topic", topic, "--wait", "1s", code=1)
    importer.run("promote", "--topic", topic, "--wait", "1s", "--force")
    assert here.append(topic, b"c") == 2


def test_a_promotion_that_is_interrupted_while_it_waits_does_not_happen_later(sakia, source, new_importer, connect):
    topic, group = source.new_topic(), source.name("billing")
    source.append(topic, b"a", b"b")
    importer = new_importer(source.address)
    here = connect(importer.broker)
    importer.copy(topic)

    command = ("import", "promote", "--topic", topic, "--bootstrap", importer.broker.address)
    with sakia.spawn(*command, environment={}, stderr=subprocess.PIPE) as promoting:
        assert b"stand still" in promoting.stderr.readline()
        promoting.kill()
    # The offsets of a promoted topic would not follow, and two rounds of them outlast the wait.
    for offset in (1, 2):
        source.commit(group, topic, offset)
        wait_for("the group's offset", lambda wanted=offset: committed(here, group) == {(topic, 0): wanted})
    assert importer.topics()[topic]["state"] == "following"
