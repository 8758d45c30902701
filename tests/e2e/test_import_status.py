"""What `sakia import start` refuses, and what the doctor, the metrics and the status page show of an import."""

import json

from test_fixtures import FIXTURES, unpack

from harness.fleet import ask_until, at, findings, is_clean
from harness.imports import Transactions, every_source, wait_equal
from harness.storage import STILL
from harness.wait import wait_for


@every_source
def test_a_topic_that_exists_here_is_missing_there_or_is_internal_is_refused(source, importer, here):
    new, taken, missing = source.new_topic("new"), source.new_topic("taken"), source.name("missing")
    here.create_topic(taken)
    source.commit(source.name("group"), new, 0)
    # A Sakia has no internal topics.
    internal = "internal" if "__consumer_offsets" in source.topics() else "no such topic"
    for topic, reason in [(taken, "exists"), (missing, "no such topic"), ("__consumer_offsets", internal)]:
        said = importer.run("start", "--topic", new, "--topic", topic, code=1).stderr
        assert topic in said and reason in said
    assert here.topics() == {taken} and missing not in source.topics()
    assert importer.topics() == {}


def test_a_cluster_with_no_source_itself_as_the_source_or_an_old_format_is_refused(
    sakia, broker, topic, new_broker, tmp_path
):
    def refusal(asked):
        outcome = sakia.run("import", "start", "--all", "--bootstrap", asked.address)
        assert outcome.code == 1, outcome.text
        return outcome.stderr

    old = new_broker(unpack(FIXTURES / "format-1/collected", tmp_path), import_from=broker.address, **STILL)
    assert "sakia feature upgrade" in refusal(old.start())
    assert "--import-from" in refusal(broker)
    broker.settings["import_from"] = broker.address
    broker.crash_and_restart()
    assert "this very cluster" in refusal(broker)


def test_the_doctor_the_metrics_and_the_page_show_lag_a_stop_and_an_outage(sakia, broker, source, importer):
    def on_page():
        inventory = json.loads(importer.broker.get("/status.json")[1])["inventory"] or {}
        return {each["topic"]: (each["state"], each["lag"], each["reason"]) for each in inventory.get("imports", [])}

    def evidence(holds, check):
        report = ask_until(sakia, holds, "doctor", "--for", "1s", *at(importer.broker))
        return str(next(each for each in report["checks"] if each["id"] == check))

    held, lost = source.new_topic("held"), source.new_topic("lost")
    for topic in (held, lost):
        source.append(topic, bytes(1000))
    importer.copy(held, lost)
    assert importer.status()["source"] == source.call("Metadata", 12, topics=[]).cluster_id
    assert importer.broker.metric("sakia_imported_bytes_total") >= 2 * len(source.read_batches(lost))
    producer = Transactions(source.address, "producer").write(held, b"open")
    source.append(held, b"behind", b"it")
    why = wait_for("the lag to be explained", lambda: importer.wait_topic(held, lag=3)["reason"])
    assert "transaction" in why
    wait_equal(on_page, lambda: {held: ("following", 3, why), lost: ("following", 0, None)})
    wait_for("the lag's metric", lambda: importer.broker.metric("sakia_import_lag", topic=held) == 3)
    assert importer.broker.metric("sakia_import_stopped") == 0
    assert "lag is 3" in evidence(lambda it: is_clean(it) and "lag is 3" in str(it), "importing")
    producer.commit()

    source.delete_topic(lost)
    source.new_topic("lost")
    reason = importer.wait_topic(lost, state="stopped")["reason"]
    assert reason in importer.run("status", code=None).text
    wait_equal(lambda: on_page()[lost][::2], lambda: ("stopped", reason))
    wait_for("the stop's metric", lambda: importer.broker.metric("sakia_import_stopped") == 1)
    assert lost in evidence(lambda it: findings(it) == {"import-stopped"}, "import-stopped")

    broker.kill()
    assert source.address in evidence(lambda it: "import-failing" in findings(it), "import-failing")
