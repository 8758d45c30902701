"""Client quotas. Durations are only ever tested from below, which no busy machine can miss."""

import json
import time

import pytest
from confluent_kafka import OFFSET_BEGINNING, TopicPartition
from test_fixtures import FIXTURES, unpack

from harness.archive import restore
from harness.batches import batch
from harness.client import fetch_fields, fetched, produce_fields, produced
from harness.clients import confluent_consumer, confluent_producer
from harness.contents import audit_trail
from harness.logins import Session, secured
from harness.stores import Directory
from harness.wait import DEADLINE_S, wait_for
from harness.wire import Error

PRODUCE, FETCH = "producer_byte_rate", "consumer_byte_rate"
TIME, MUTATIONS, CONNECTIONS = "request_percentage", "controller_mutation_rate", "connection_creation_rate"
EXACT, DEFAULT, ANY = range(3)
#: The versions that the first test below exercises.
QUOTA_APIS = {"DescribeClientQuotas": (0, 1, None), "AlterClientQuotas": (0, 1, None)}


def entry(entity, rates):
    """A rate of None is removed."""
    parts = [{"entity_type": kind, "entity_name": name} for kind, name in entity.items()]
    ops = [{"key": key, "value": float(rate or 0), "remove": rate is None} for key, rate in rates.items()]
    return {"entity": parts, "ops": ops}


def try_alter(client, *entries, version=1, **fields):
    return [
        each.error_code for each in client.call("AlterClientQuotas", version, entries=list(entries), **fields).entries
    ]


def alter(client, entity, rates):
    assert try_alter(client, entry(entity, rates)) == [Error.NONE]


def try_describe(client, *components, strict=False, version=1):
    filters = [{"entity_type": kind, "match_type": how, "match": name} for kind, how, name in components]
    return client.call("DescribeClientQuotas", version, components=filters, strict=strict)


def rates(client, *components, **options):
    """The produce rates of the quotas that match."""
    response = try_describe(client, *components, **options)
    assert response.error_code == Error.NONE
    return sorted(value.value for each in response.entries for value in each.values if value.key == PRODUCE)


def produce(client, size):
    return client.call("Produce", 9, **produce_fields("events", batch(bytes(size))))


def test_quotas_are_described_by_kafkas_filters_and_survive_a_crash(broker, client, connect):
    entities = [{"user": "u"}, {"user": None}, {"client-id": "c"}, {"user": "u", "client-id": None}]
    for version, chosen in enumerate([slice(2), slice(2, 4)]):
        entries = [entry(entity, {PRODUCE: rate}) for rate, entity in enumerate(entities, 1)][chosen]
        assert try_alter(client, *entries, version=version) == [Error.NONE] * 2
    assert try_alter(client, entry({"user": "v"}, {PRODUCE: 9}), validate_only=True) == [Error.NONE]
    broker.crash_and_restart()
    client = connect(broker)
    assert rates(client) == rates(client, version=0) == [1, 2, 3, 4]
    assert rates(client, strict=True) == rates(client, ("ip", ANY, None)) == []
    assert rates(client, ("user", EXACT, "u")) == [1, 4]
    assert rates(client, ("user", EXACT, "u"), strict=True) == [1]
    assert rates(client, ("user", DEFAULT, None)) == [2]
    assert rates(client, ("client-id", ANY, None)) == [3, 4]
    assert rates(client, ("client-id", DEFAULT, None), ("user", ANY, None), strict=True) == [4]
    alter(client, {"user": "u"}, {PRODUCE: None, TIME: None, CONNECTIONS: None, "speed": None})
    assert rates(client) == [2, 3, 4]


def test_a_quota_that_cannot_be_kept_is_refused(client):
    good = entry({"user": "u"}, {PRODUCE: 1})
    bad = [entry({"user": "u"}, {PRODUCE: rate}) for rate in (0, -1, 1.5, 1e30, float("nan"), float("inf"))]
    bad += [entry({"user": "u"}, {key: 50}) for key in (CONNECTIONS, "speed")]
    for rate in (0, -1, float("nan"), float("inf")):
        bad += [entry({"user": "u"}, {key: rate}) for key in (TIME, MUTATIONS)]
    bad += [entry({"ip": None}, {CONNECTIONS: rate}) for rate in (0, 0.5, 1.5, 2**31)]
    bad += [entry({"ip": None}, {key: 1}) for key in (TIME, MUTATIONS)]
    for who in [{"ip": ""}, {"ip": "a host"}, {"ip": "10.0.0.0/8"}, {"ip": None, "user": "u"}, {"rack": "r"}]:
        bad.append(entry(who, {CONNECTIONS: 1}))
    bad += [entry(who, {PRODUCE: 1}) for who in ({}, {"ip": "10.0.0.1"}, {"user": ""}, {"user": "u" * 1025})]
    bad += [{**good, "ops": good["ops"] * 2}, {**good, "entity": good["entity"] * 2}]
    for each in bad:
        assert try_alter(client, each) == [Error.INVALID_REQUEST], each
    assert try_alter(client, good, good) == [Error.INVALID_REQUEST] * 2
    for components in [[("user", EXACT, None)], [("user", ANY, "u")], [("user", 7, None)], [("user", ANY, None)] * 2]:
        assert try_describe(client, *components).error_code == Error.INVALID_REQUEST
    for components in [[("", ANY, None)], [("ip", ANY, None), ("user", ANY, None)]]:
        assert try_describe(client, *components).error_code == Error.INVALID_REQUEST
    assert try_describe(client).entries == []


def test_an_overdrawn_producer_is_answered_and_then_muted_until_its_quota_goes(broker, client, topic, connect):
    alter(client, {"client-id": None}, {PRODUCE: 100})
    alter(client, {"client-id": "fast"}, {PRODUCE: 10**9})
    slow, twin, other, fast = (connect(broker, client_id=name) for name in ("slow", "slow", "other", "fast"))
    assert 299_000 < produce(slow, 30_000).throttle_time_ms < 302_000
    twin.send("Produce", 9, **produce_fields("events", batch(bytes(100_000))))
    assert twin.is_silent_for(0.5)
    assert produce(other, 10).throttle_time_ms < 1000
    assert produce(fast, 30_000).throttle_time_ms == 0
    assert client.offset(topic) == 3
    slow.send("ApiVersions", 0)
    assert slow.is_silent_for(0.5)
    alter(client, {"client-id": None}, {PRODUCE: None})
    assert slow.receive().error_code == Error.NONE
    assert produced(twin.receive()).base_offset == 3
    assert broker.metric("sakia_throttled_requests_total", traffic="produce") >= 1


def test_an_overdrawn_consumer_gets_nothing_on_a_new_connection(broker, client, topic, connect):
    for _ in range(2):
        client.append(topic, bytes(30_000))
    alter(client, {"user": "ANONYMOUS"}, {FETCH: 100})
    first, second = (connect(broker).call("Fetch", 12, **fetch_fields(topic, {0: 0})) for _ in range(2))
    assert len(fetched(first)[0].records) == len(batch(bytes(30_000)))
    assert (fetched(second)[0].error_code, fetched(second)[0].records or b"") == (Error.NONE, b"")
    assert first.throttle_time_ms >= second.throttle_time_ms > 100_000


def test_a_real_client_is_held_to_its_rates_and_loses_nothing(sakia, broker, topic):
    flags = ["--client", "app", "--produce", "200kB", "--fetch", "200kB/s", "--bootstrap", broker.address]
    assert sakia.run("quota", "set", *flags).code == 0
    values, throttles = [bytes([number]) * 20_000 for number in range(30)], []
    settings = {"client.id": "app", "throttle_cb": throttles.append}
    # One second's worth is free, and the last request is paid for afterwards.
    least_s = (600_000 - 200_000 - 200_000) / 200_000

    began = time.monotonic()
    producer = confluent_producer(broker.address, {**settings, "batch.size": 50_000})
    for value in values:
        producer.produce(topic, value)
    assert producer.flush(DEADLINE_S) == 0
    assert time.monotonic() - began >= least_s
    assert any(each.throttle_time > 0 for each in throttles)

    began = time.monotonic()
    consumer = confluent_consumer(broker.address, settings)
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    read = [message.value() for message in consumer.consume(len(values), DEADLINE_S)]
    assert time.monotonic() - began >= least_s
    consumer.close()
    assert read == values


@pytest.mark.parametrize("name", ["alice", 'a "b"\x1b[2J'])
def test_sakia_quota_sets_lists_and_deletes(sakia, broker, name):
    def quota(*arguments):
        return sakia.run("quota", *arguments, "--bootstrap", broker.address)

    who = ["--user", name, "--client-defaults"]
    assert quota("set", *who, "--produce", "1MiB", "--fetch", "2MiB").code == 0
    assert quota("set", *who, "--fetch", "Unlimited").code == 0
    listed = json.loads(quota("list", "--json").stdout)["quotas"]
    assert listed == [{"entity": {"user": name, "client-id": None}, PRODUCE: 1 << 20, FETCH: None}]
    table = quota("list").text
    assert "default client-id" in table and "1.0 MiB/s" in table and "\x1b" not in table
    assert [quota("set", *wrong).code for wrong in (who, ["--fetch", "1MiB"], [*who, "--fetch", "0"])] == [2, 2, 2]
    assert "no quota" in quota("delete", "--user", name).stderr
    assert [quota("delete", *who, *extra).code for extra in ([], [], ["--if-exists"])] == [0, 1, 0]


def test_the_other_quotas_are_listed_audited_and_kept_by_checkpoints_and_copies(sakia, new_broker, directory, tmp_path):
    def quota(broker, line):
        return sakia.run("quota", *line.split(), "--bootstrap", broker.address)

    broker = new_broker(directory, tier_interval="1s").start()
    for line in [
        "set --user alice --request-time 12.5% --mutations 0.25/s",
        "set --ip ::ffff:192.0.2.1 --connections 5",
        "set --ip-defaults --connections 1000",
        "set --user alice --request-time unlimited --produce 1KiB",
        "set --client-defaults --request-time 200",
        "delete --ip-defaults",
    ]:
        assert quota(broker, line).code == 0, line
    for wrong in ["--ip a.host --connections 1", "--ip ::1 --user u --connections 1", "--user u --mutations 0"]:
        assert quota(broker, f"set {wrong}").code == 2, wrong
    assert f"{CONNECTIONS} is a quota for an ip" in quota(broker, "set --user u --connections 1").stderr
    table = quota(broker, "list").text
    assert all(shown in table for shown in ('ip "192.0.2.1"', " 5/s", "0.25/s", "200%"))

    earlier = set(directory.keys("checkpoints/"))

    def is_checkpointed():
        with broker.connect() as client:
            client.try_describe("events", create=True)
            client.append("events", b"v")
        return set(directory.keys("checkpoints/")) - earlier

    wait_for("a checkpoint", is_checkpointed)
    broker.crash_and_restart()
    copy = Directory(tmp_path / "copy")
    restore(sakia, directory, copy)
    for each in (broker, new_broker(copy).start()):
        assert json.loads(quota(each, "list --json").stdout)["quotas"] == [
            {"entity": {"ip": "192.0.2.1"}, PRODUCE: None, FETCH: None, CONNECTIONS: 5},
            {"entity": {"client-id": None}, PRODUCE: None, FETCH: None, TIME: 200},
            {"entity": {"user": "alice"}, PRODUCE: 1024, FETCH: None, MUTATIONS: 0.25},
        ]
    assert [tuple(event[-2:]) for event in audit_trail(sakia, directory) if event[-3] == "quota.set"] == [
        ('user "alice"', {PRODUCE: "none", FETCH: "none", TIME: "12.5", MUTATIONS: "0.25"}),
        ('ip "192.0.2.1"', {CONNECTIONS: "5"}),
        ("default ip", {CONNECTIONS: "1000"}),
        ('user "alice"', {PRODUCE: "1024", FETCH: "none", TIME: "none", MUTATIONS: "0.25"}),
        ("default client-id", {PRODUCE: "none", FETCH: "none", TIME: "200"}),
        ("default ip", {CONNECTIONS: "none"}),
    ]


def test_format_1_has_only_the_byte_rates(sakia, new_broker, connect, tmp_path):
    broker = new_broker(unpack(FIXTURES / "format-1/restored", tmp_path)).start()
    client = connect(broker)
    newer = [
        entry({"user": "u"}, {TIME: 1}),
        entry({"user": "v"}, {MUTATIONS: 1}),
        entry({"ip": "::1"}, {CONNECTIONS: 1}),
    ]
    for refused in client.call("AlterClientQuotas", 1, entries=newer).entries:
        assert refused.error_code == Error.UNSUPPORTED_VERSION and "sakia feature upgrade" in refused.error_message
    alter(client, {"user": "u"}, {PRODUCE: 7, TIME: None, MUTATIONS: None})
    assert rates(client, ("user", EXACT, "u")) == [7]
    assert sakia.run("quota", "delete", "--user", "u", "--bootstrap", broker.address).code == 0
    assert sakia.run("feature", "upgrade", "--bootstrap", broker.address).code == 0
    assert try_alter(client, *newer) == [Error.NONE] * 3


def test_each_user_has_the_default_to_itself(new_broker, directory, cleanup):
    broker = secured(new_broker(directory)).start()
    admin, alice, again, bob = (cleanup.enter_context(Session(broker.address)) for _ in range(4))
    admin.login().create_topic("events")
    for user in ("alice", "bob"):
        admin.add_user(user, "Write Topic events")
    alter(admin, {"user": None}, {PRODUCE: 200})
    assert produce(alice.login("alice"), 60_000).throttle_time_ms > 200_000
    again.login("alice").send("Produce", 9, **produce_fields("events", batch(b"held")))
    assert again.is_silent_for(0.5)
    assert produce(bob.login("bob"), 10).throttle_time_ms == 0


def test_a_small_debt_holds_up_no_other_connection(broker, client, topic, connect):
    alter(client, {"user": "ANONYMOUS"}, {PRODUCE: 10_000})
    assert produce(connect(broker), 50_000).throttle_time_ms > 0
    assert produced(produce(connect(broker), 10)).base_offset == 1


@pytest.mark.parametrize("sends_more", [False, True])
def test_throttled_connections_that_have_closed_keep_nobody_out(new_broker, directory, connect, sends_more):
    broker = new_broker(directory, max_connections=3).start()
    client = connect(broker)
    client.create_topic("events")
    alter(client, {"client-id": None}, {PRODUCE: 10})

    def overdraws(client_id):
        try:
            with broker.connect(client_id) as each:
                assert produce(each, 30_000).throttle_time_ms == 600_000
                if sends_more:
                    each.send("ApiVersions", 0)
        except ConnectionError:
            return False
        return True

    for name in "abcde":
        wait_for("a place", lambda name=name: overdraws(name))
    assert client.offset("events") == 5


def test_reconnecting_stores_no_more_and_takes_no_place_or_memory(new_broker, directory, connect):
    broker = new_broker(directory, max_connections=40, memory="64MiB").start()
    client = connect(broker)
    client.create_topic("events")
    alter(client, {"client-id": "slow"}, {PRODUCE: 10})
    assert produce(connect(broker, client_id="slow"), 30_000).throttle_time_ms == 600_000
    for _ in range(38):
        with broker.connect("slow") as again:
            again.socket.sendall(again.encode("Produce", 9, **produce_fields("events", batch(bytes(900_000))))[:20_000])

    def appended():
        try:
            with broker.connect() as newcomer:
                return newcomer.append("events", bytes(900_000)) == 1
        except ConnectionError:
            return False

    wait_for("a newcomer to be served", appended)
    assert broker.metric("sakia_connections_displaced_total") >= 1
    assert client.offset("events") == 2
