"""`sakia import check` exits with 0 if both sides agree, 1 if they differ, and 2 if it could not tell."""

from harness.batches import Record, batch, now_ms
from harness.client import TOPIC
from harness.imports import every_source
from harness.settings import alter
from harness.wire import frame


@every_source
def test_a_whole_copy_passes_and_each_kind_of_difference_is_named(source, importer):
    topics = same, longer, altered, read = [source.new_topic(word) for word in ("same", "longer", "altered", "read")]
    for topic in topics * 2:
        source.append(topic, b"a", b"b")
    source.commit(group := source.name("billing"), read, 1)
    importer.copy(*topics)
    report = importer.check()
    assert (report["ok"], report["topics"], report["batches"], report["rewritten_batches"]) == (True, 4, 8, 0)
    assert (report["compared_bytes"], report["differences"]) == (4 * len(source.read_batches(same)), [])

    importer.run("stop", "--all")
    source.append(longer, b"c")
    alter(source, TOPIC, altered, {"retention.ms": "-1"})
    source.commit(group, read, 3)
    report = importer.check(*topics, code=1)
    said = "\n".join(report["differences"])
    assert not report["ok"] and same not in said
    assert all(word in said for word in (longer, altered, "retention.ms", group)), said


def test_other_bytes_at_the_same_offsets_differ(tapped, new_importer):
    tap, source = tapped
    source.create_topic("orders")
    now = now_ms()
    true, false = (batch(Record(value, timestamp=now)) for value in (b"one", b"two"))
    source.produce("orders", true)
    # From the checksum on, so that the false batch is well formed.
    tap.answer = lambda reply: frame(reply.replace(true[17:], false[17:]))
    importer = new_importer(tap.address)
    importer.copy("orders")
    tap.answer = frame
    (difference,) = importer.check(code=1)["differences"]
    assert "orders" in difference


def test_a_topic_that_the_source_has_created_again_differs_and_the_others_are_still_compared(source, importer):
    topic, other = source.new_topic(), source.new_topic("other")
    source.append(other, b"v")
    importer.copy(topic, other)
    source.delete_topic(topic)
    source.new_topic()
    report = importer.check(topic, other, code=1)
    assert topic in "\n".join(report["differences"]) and report["batches"] == 1


def test_it_cannot_tell_without_the_source(broker, source, importer):
    importer.copy(source.new_topic())
    broker.kill()
    assert source.address in importer.run("check", code=2).text
