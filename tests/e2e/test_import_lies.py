"""A source that lies about one topic stops that topic, and harms nothing."""

import struct

import pytest

from harness.archive import verify
from harness.batches import batch
from harness.client import MIB
from harness.imports import wait_copied
from harness.wire import frame

TOPIC, VALUE = b"lied-about", b"the value of the false batch"
HUGE = struct.pack(">i", 2**31 - 1)


def overwrite(position, content):
    """Overwrites the batch that ends with `VALUE`, from this position in it."""

    def lie(reply):
        start = reply.index(VALUE) - FALSE.index(VALUE) + position
        return frame(reply[:start] + content + reply[start + len(content) :])

    return lie


FALSE = batch(b"c", VALUE)
#: Each turns a Fetch reply of version 12 into the bytes that are sent.
LIES = {
    "a bad checksum": lambda reply: frame(reply.replace(VALUE, VALUE.upper())),
    "overlapping offsets": overwrite(0, struct.pack(">q", 1)),
    "an offset far beyond the high watermark": overwrite(0, struct.pack(">q", 1 << 40)),
    "a huge batch length": overwrite(8, HUGE),
    "a huge array length": lambda reply: frame(reply.replace(TOPIC + b"\x02", TOPIC + b"\xff\xff\xff\xff\x07")),
    "a huge frame length": lambda reply: HUGE + reply,
}


@pytest.mark.parametrize("lie", LIES)
def test_the_topic_stops_with_a_reason_and_resumes_once_the_source_is_honest(sakia, tapped, new_importer, connect, lie):
    tap, source = tapped
    tap.answer = lambda reply: LIES[lie](reply) if VALUE in reply else frame(reply)
    topic = TOPIC.decode()
    for each in (topic, "sound"):
        source.create_topic(each)
        source.append(each, b"a", b"b")
    importer = new_importer(tap.address)
    here = connect(importer.broker)
    importer.copy(topic, "sound")

    source.produce(topic, FALSE)
    source.append("sound", b"beside the lie")
    assert importer.wait_topic(topic, state="stopped")["reason"]
    assert (here.offset(topic), here.values(topic)) == (2, [b"a", b"b"])
    source.append("sound", b"after the lie")
    wait_copied(here, source, "sound")
    assert importer.topics()["sound"]["state"] == "following"
    assert importer.broker.peak_bytes() < 512 * MIB
    verify(sakia, importer.store)

    tap.answer = frame
    importer.copy(topic)
    wait_copied(here, source, topic)


def test_a_truncated_source_is_never_resumed_and_a_forced_promotion_says_so(tapped, new_importer):
    tap, source = tapped
    topic = TOPIC.decode()
    source.create_topic(topic)
    source.append(topic, b"a", b"b")
    importer = new_importer(tap.address)
    importer.copy(topic)

    # The tagged field `diverging_epoch` takes the place of none, after the records.
    diverging = b"\x01\x00\x0d" + struct.pack(">iq", 0, 1) + b"\x00"
    tap.answer = lambda reply: frame(reply[:-3] + diverging + reply[-2:] if VALUE in reply else reply)
    source.produce(topic, FALSE)
    assert "truncated to offset 1" in importer.wait_topic(topic, state="stopped")["reason"]
    tap.answer = frame
    importer.run("stop", "--topic", topic)
    assert "truncated" in importer.run("start", "--topic", topic, code=1).stderr
    importer.run("start", "--all")
    assert "truncated" in importer.run("promote", "--topic", topic, "--force").stderr
