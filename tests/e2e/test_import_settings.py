"""An import brings a topic's settings, which take effect once it is promoted."""

import pytest
from test_settings import DAY_MS, ON_TOPIC, YEAR, described
from test_storage_compaction import COMPACT

from harness.batches import Record, batch, now_ms
from harness.client import BROKER, EARLIEST, TOPIC
from harness.imports import every_source, named, spans, wait_copied, wait_equal
from harness.settings import alter
from harness.storage import BRISK, STILL
from harness.wait import wait_for


@pytest.fixture
def broker(new_broker, directory):
    """Like Kafka with its active segment, it holds records that it could expire or compact."""
    return new_broker(directory, **STILL).start()


@every_source
def test_settings_come_along_and_follow(source, importer, here):
    own = {"retention.ms": str(90 * DAY_MS), "cleanup.policy": "compact,delete", "max.message.bytes": "3000000"}
    topic = source.new_topic(settings={**own, "segment.ms": str(7 * DAY_MS)})
    importer.copy(topic)
    theirs, ours = source.settings(topic), here.settings(topic)
    assert own.items() <= ours.items()
    assert {name: (value, ours[name]) for name, value in theirs.items() if ours.get(name, value) != value} == {}
    assert described(here, TOPIC, topic)["segment.ms"].config_source == ON_TOPIC

    alter(source, TOPIC, topic, {"retention.ms": "-1", "max.message.bytes": None})
    wait_equal(lambda: [here.settings(topic)[name] for name in own], lambda: ["-1", "compact,delete", "1048588"])


def test_nothing_expires_before_the_promotion_and_then_the_sources_retention_applies(source, new_importer, connect):
    alter(source, BROKER, "", YEAR)
    kept = source.new_topic("kept")
    overdue = source.new_topic("overdue", settings={"retention.ms": str(DAY_MS)})
    compacted = source.new_topic("compacted", settings=COMPACT)
    topics = (kept, overdue, compacted)
    month_old = batch(*[Record(b"v", b"key", timestamp=now_ms() - 30 * DAY_MS)] * 1234)
    for topic in topics:
        source.produce(topic, month_old)

    importer = new_importer(source.address, **BRISK)
    here = connect(importer.broker)
    alter(here, BROKER, "", {"log.retention.hours": "1"})
    importer.copy(*topics)
    assert here.settings(kept)["retention.ms"] == str(365 * DAY_MS)
    here.create_topic("expiring")
    here.create_topic("shrinking", settings=COMPACT)
    for witness in ("expiring", "shrinking"):
        here.produce(witness, month_old)
    wait_for("retention to run", lambda: here.offset("expiring", EARLIEST) == 1234)
    wait_for("compaction to run", lambda: len(here.read("shrinking")) == 1)
    for topic in topics:
        wait_copied(here, source, topic)

    said = importer.run("promote", *named(*topics)).stderr
    assert f"{len(month_old) / 1024:.1f} KiB of records are past" in said
    wait_for("the overdue records to expire", lambda: spans(here, overdue) == [(1234, 1234)])
    wait_for("the topic to be compacted", lambda: len(here.read(compacted)) == 1)
    assert spans(here, kept) == [(0, 1234)]
