"""An import goes on after kills and outages, and stops a topic that it cannot copy whole."""

import time

from harness.archive import restore, verify
from harness.batches import batch
from harness.client import LATEST
from harness.imports import Transactions, every_source, spans, values, wait_copied
from harness.stores import Directory
from harness.wait import wait_for
from harness.wire import Error

COPIED = "sakia_imported_bytes_total"


def test_three_brokers_share_the_work_and_leave_no_gap_or_duplicate_through_kills_and_an_outage(
    sakia, broker, new_workload, new_importer, bucket, connect
):
    workload = new_workload(broker, partitions=12, interval_s=0.1)
    importer = new_importer(broker.address, bucket, brokers=3)
    cluster = importer.cluster
    importer.run("start", "--topic", "load")
    leaders = set(connect(importer.broker).leaders("load").values())
    wait_for("each leader to copy", lambda: {it.address for it in cluster.brokers if it.metric(COPIED)} >= leaders)

    def wait_progress(survivor):
        with broker.connect() as source, survivor.connect() as here:
            for index, (_, end) in enumerate(spans(source, "load")):
                wait_for(f"partition {index} to go on", lambda at=index, end=end: here.offset("load", LATEST, at) > end)

    for _ in range(2):
        victim = cluster.sequencer()
        victim.kill()
        cluster.without(victim).wait_settled()
        wait_progress(cluster.without(victim).brokers[0])
        victim.start()
        cluster.wait_settled()
    broker.kill()
    wait_for("the outage to be shown", lambda: importer.status()["source_error"])
    broker.start()
    wait_progress(importer.broker)

    workload.verify()
    wait_copied(connect(importer.broker), connect(broker), "load")
    workload.verify(*cluster.brokers)
    wait_for("the outage to be over", lambda: importer.status()["source_error"] is None)
    verify(sakia, bucket)


def test_the_rate_limits_all_brokers_together(source, new_importer, bucket, connect):
    topic = source.new_topic(partitions=12)
    for partition in list(range(12)) * 8:
        source.append(topic, bytes(64 << 10), partition=partition)
    importer = new_importer(source.address, bucket, brokers=3)
    began = time.monotonic()
    importer.run("start", "--topic", topic, "--rate", "768KiB")
    here = connect(importer.broker)
    wait_for("the copy", lambda: spans(here, topic) == [(0, 8)] * 12)
    # It is 8 seconds' worth. The rest is left for a first burst.
    assert time.monotonic() - began > 4
    assert importer.status()["rate_bytes"] == 768 << 10


def test_a_topic_stops_and_keeps_what_it_has_if_the_source_loses_or_replaces_records(source, importer, connect):
    words = ("expired", "recreated", "deleted", "sound")
    expired, recreated, deleted, sound = topics = [source.new_topic(word) for word in words]
    for topic in topics:
        source.append(topic, b"a", b"b")
    importer.copy(*topics)
    importer.broker.kill()
    source.append(expired, b"missed", b"still there")
    source.trim(expired, 3)
    for topic in (recreated, deleted):
        source.delete_topic(topic)
    source.new_topic("recreated")
    for value in (b"x", b"y", b"z"):
        source.append(recreated, value)
    here = connect(importer.broker.start())

    for topic, word in [(expired, "deleted"), (recreated, "again"), (deleted, "no such topic")]:
        assert word in importer.wait_topic(topic, state="stopped")["reason"].replace(topic, "")
        assert here.values(topic) == [b"a", b"b"]
    source.append(sound, b"c")
    wait_copied(here, source, sound)
    importer.run("status", "--watch", code=1)
    importer.run("promote", "--topic", expired, code=1)
    importer.run("promote", "--topic", expired, "--force", "--wait", "1s")
    assert here.append(expired, b"c") == 2


@every_source
def test_with_skip_expired_a_stopped_topic_goes_on_from_the_sources_log_start(source, importer, here):
    topic = source.new_topic()
    source.append(topic, b"a", b"b")
    importer.copy(topic)
    importer.run("stop", "--topic", topic)
    source.append(topic, b"missed")
    source.append(topic, b"missed too", b"still there")
    source.trim(topic, 4)
    importer.run("start", "--topic", topic)
    importer.wait_topic(topic, state="stopped")
    importer.run("start", "--topic", topic, "--skip-expired")
    wait_copied(here, source, topic)
    assert values(importer.broker.address, topic) == [b"still there"]


def test_an_abandoned_topic_can_only_be_read_and_resumes_where_it_was(source, importer, here):
    topic, witness = source.new_topic(), source.new_topic("witness")
    source.append(topic, b"a")
    importer.copy(topic, witness)
    importer.run("stop", "--topic", topic)
    for each in (topic, witness):
        source.append(each, b"b")
    wait_copied(here, source, witness)
    assert (importer.topics()[topic]["state"], here.values(topic)) == ("abandoned", [b"a"])
    assert here.try_produce(topic, batch(b"refused")).error_code == Error.POLICY_VIOLATION
    importer.copy(topic)
    wait_copied(here, source, topic)


def test_an_importing_cluster_verifies_and_its_restored_copy_has_ordinary_topics(
    sakia, source, importer, here, new_broker, connect, tmp_path
):
    topic = source.new_topic()
    source.append(topic, b"trimmed", b"plain")
    source.trim(topic, 1)
    producer = Transactions(source.address, "producer")
    producer.write(topic, b"aborted").abort()
    producer.write(topic, b"committed").commit()
    importer.copy(topic)
    assert verify(sakia, importer.store)["verdict"] == "sound"

    restore(sakia, importer.store, copy := Directory(tmp_path / "copy"))
    verify(sakia, copy)
    restored = new_broker(copy, import_from=source.address).start()
    client = connect(restored)
    wait_copied(client, source, topic)
    assert topic not in sakia.run("import", "status", "--bootstrap", restored.address).text
    assert client.append(topic, b"own") == 6
    assert values(restored.address, topic) == [b"plain", b"committed", b"own"]
