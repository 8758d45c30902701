"""`sakia cluster config`, `sakia topic config` and `sakia group config`."""

import json

import pytest
from confluent_kafka.admin import AdminClient, ConfigResource

from harness.batches import Record, batch, now_ms
from harness.logins import Session, password_of, secured
from harness.terminal import QUESTION, on_a_terminal
from harness.wait import DEADLINE_S

DAY_MS = 86_400_000


@pytest.fixture
def run(sakia, broker):
    def command(words, code=0):
        outcome = sakia.run(*words.split(), "--bootstrap", broker.address)
        assert outcome.code == code, outcome.text
        return outcome

    return command


def shown(outcome):
    return {each["name"]: (each["value"], each["source"]) for each in json.loads(outcome.stdout)["settings"]}


def fill(client, topic, settings=None):
    """One record each that is 30 days, 3 days and no time old."""
    client.create_topic(topic, 1, settings)
    for days in (30, 3, 0):
        client.produce(topic, batch(Record(b"value", b"key", timestamp=now_ms() - days * DAY_MS)))


@pytest.mark.parametrize(
    ("owner", "resource", "key", "value", "default"),
    [
        ("cluster config {}", ("broker", "1"), "log.retention.hours", "8760", "168"),
        ("topic config {} events", ("topic", "events"), "max.message.bytes", "2000", "1048588"),
        ("group config {} billing", ("group", "billing"), "consumer.session.timeout.ms", "50000", "45000"),
    ],
    ids=["cluster", "topic", "group"],
)
def test_a_setting_is_set_shown_and_deleted(run, broker, topic, owner, resource, key, value, default):
    def described():
        (future,) = admin.describe_configs([ConfigResource(*resource)]).values()
        return future.result(DEADLINE_S)[key].value

    admin = AdminClient({"bootstrap.servers": broker.address})
    show, set_, delete = map(owner.format, ("show", "set", "delete"))
    source = owner.split()[0]
    assert "Nothing is set" in run(show).text
    assert shown(run(f"{show} --all --json"))[key] == (default, "default")

    assert run(f"{set_} {key}={value}").text.split() == ["SETTING", "VALUE", "SOURCE", key, value, source]
    assert shown(run(f"{show} --json")) == {key: (value, source)}
    assert key in run(f"{set_} {key}=soon", code=1).stderr
    assert "no.such.key" in run(f"{set_} {key}={default} no.such.key=1", code=1).stderr
    assert "there is no setting" in run(f"{delete} {key}x", code=1).stderr
    assert described() == value

    assert shown(run(f"{delete} {key} --json")) == {key: (default, "default")}
    assert described() == default


def test_a_value_shows_where_it_comes_from(run, topic):
    run("cluster config set log.retention.hours=8760")
    assert shown(run("topic config show events --all --json"))["retention.ms"] == (str(365 * DAY_MS), "cluster")
    assert shown(run("cluster config show --all --json"))["socket.request.max.bytes"][1] == "broker"
    assert all(str(365 * DAY_MS) in run(f"topic {verb} events").text for verb in ("describe", "config show"))
    assert "does not exist" in run("topic config set absent retention.ms=1", code=1).stderr
    assert "sakia history" in run("cluster config set sakia.history.ms=1", code=1).stderr


def test_a_change_that_loses_records_says_how_many_and_asks_on_a_terminal(sakia, run, broker, client):
    assert run("cluster config set log.retention.hours=8760 offsets.retention.minutes=20160").stderr == ""
    fill(client, "first")
    fill(client, "second")
    fill(client, "forever", {"retention.ms": "-1"})
    fill(client, "table", {"cleanup.policy": "compact", "retention.ms": str(DAY_MS)})

    def state():
        return [
            run(f"{words} --json").stdout
            for words in ("cluster config show", *map("topic config show {}".format, client.topics()))
        ]

    before = state()
    for command, loss in [
        ("cluster config set log.retention.hours=24", "older than 1d from 2 topics (first, second): up to 4 records"),
        ("cluster config delete log.retention.hours", "older than 7d from 2 topics (first, second): up to 2 records"),
        ("cluster config set log.retention.ms=8640000000", "older than 100d from 2 topics (first, second): no records"),
        (
            "cluster config set log.retention.bytes=1024",
            "1.0 KiB of each partition in 3 topics (first, forever, second)",
        ),
        ("cluster config set log.cleanup.policy=compact", "3 topics (first, forever, second), out of up to 9 records"),
        ("cluster config delete offsets.retention.minutes", "groups that are idle for 7d, in place of 14d"),
        ("topic config set first retention.ms=86400000", "older than 1d from topic first: up to 2 records"),
        ("topic config delete forever retention.ms", "older than 365d from topic forever: no records"),
        ("topic config set table segment.ms=1000", "newest record from topic table, out of up to 3 records"),
        ("cluster config set log.retention.hours=8000", "also those that you may not see"),
        ("topic config delete table cleanup.policy", "older than 1d from topic table: up to 2 records"),
    ]:
        outcome = on_a_terminal(sakia, [*command.split(), "--bootstrap", broker.address], b"n\n")
        assert (outcome.code, loss in outcome.stderr, QUESTION in outcome.stderr) == (1, True, True), outcome.text
    assert state() == before

    for command, typed, asks, says in [
        ("cluster config set log.retention.hours=9000", b"", False, False),
        ("cluster config set log.retention.hours=8000", b"y\n", True, True),
        ("cluster config set log.retention.hours=7000 --yes", b"", False, True),
        ("topic config delete table retention.ms", b"", False, False),
    ]:
        before = state()
        outcome = on_a_terminal(sakia, [*command.split(), "--bootstrap", broker.address], typed)
        assert (outcome.code, QUESTION in outcome.stderr, "This " in outcome.stderr) == (0, asks, says), outcome.text
        assert state() != before


def test_a_topics_owner_is_warned_by_the_clusters_default_which_she_cannot_change(
    sakia, new_broker, directory, cleanup
):
    broker = secured(new_broker(directory, cluster_setting="log.retention.hours=48")).start()
    admin = cleanup.enter_context(Session(broker.address)).login()
    admin.add_user("alice", "All Topic events")
    fill(admin, "events", {"retention.ms": "-1"})
    login = {"SAKIA_BOOTSTRAP": broker.address, "SAKIA_USERNAME": "alice", "SAKIA_PASSWORD": password_of("alice")}
    outcome = sakia.run("topic", "config", "delete", "events", "retention.ms", environment=login)
    assert (outcome.code, "older than 2d from topic events: up to 2 records" in outcome.stderr) == (0, True), (
        outcome.text
    )
    outcome = sakia.run("cluster", "config", "set", "log.retention.hours=1", environment=login)
    assert (outcome.code, "ClusterAuthorizationFailed" in outcome.stderr) == (1, True), outcome.text
