"""The quota on partitions that are created or deleted (KIP-599). Durations are only ever tested from below."""

import time

import pytest
from confluent_kafka.admin import AdminClient, NewTopic
from test_quotas import MUTATIONS, alter

from harness.wait import DEADLINE_S
from harness.wire import Error

THROTTLING_QUOTA_EXCEEDED = 89
#: Its burst is 0.11 partitions, and one partition takes 100 s.
SLOW = 0.01


def create(client, version, partitions, **fields):
    topics = [{"name": name, "num_partitions": count, "replication_factor": -1} for name, count in partitions.items()]
    response = client.call("CreateTopics", version, topics=topics, **fields)
    return [each.error_code for each in response.topics], response.throttle_time_ms


def grow(client, version, partitions):
    topics = [{"name": name, "count": count, "assignments": None} for name, count in partitions.items()]
    response = client.call("CreatePartitions", version, topics=topics)
    return [each.error_code for each in response.results], response.throttle_time_ms


def delete(client, version, names):
    response = client.call("DeleteTopics", version, topic_names=list(names))
    return [each.error_code for each in response.responses], response.throttle_time_ms


@pytest.mark.parametrize(("change", "strict_from"), [(create, 6), (grow, 3), (delete, 5)])
def test_a_client_in_debt_is_refused_if_it_knows_the_error_and_else_only_muted(
    broker, client, connect, change, strict_from
):
    """Each change is of two partitions, which take 200 s."""
    for name in "" if change is create else "abcd":
        client.create_topic(name, 2)
    count = 4 if change is grow else 2
    before = {name: len(client.try_describe(name).partitions) for name in "abcd"}
    alter(client, {"client-id": None}, {MUTATIONS: SLOW})

    strict, old = connect(broker, client_id="strict"), connect(broker, client_id="old")
    codes, throttle_ms = change(strict, strict_from, dict.fromkeys("ab", count))
    assert codes == [Error.NONE, THROTTLING_QUOTA_EXCEEDED] and 60_000 < throttle_ms <= 189_000
    codes, throttle_ms = change(old, strict_from - 1, dict.fromkeys("cd", count))
    assert codes == [Error.NONE] * 2 and 260_000 < throttle_ms <= 389_000
    assert [name for name in "abcd" if len(client.try_describe(name).partitions) == before[name]] == ["b"]

    for each in (strict, old):
        each.send("ApiVersions", 0)
    assert strict.is_silent_for(0.2) and old.is_silent_for(0.2)
    alter(client, {"client-id": None}, {MUTATIONS: None})
    assert strict.receive().error_code == old.receive().error_code == Error.NONE
    assert change(strict, strict_from, {"b": count}) == ([Error.NONE], 0)


def test_validating_costs_as_much_and_what_is_invalid_costs_nothing(broker, client, topic, connect):
    alter(client, {"user": "ANONYMOUS"}, {MUTATIONS: SLOW})
    invalid = {topic: 5, "not a name": 5}
    refused = ([Error.TOPIC_ALREADY_EXISTS, Error.INVALID_TOPIC_EXCEPTION], 0)
    assert create(client, 7, invalid) == refused
    assert create(client, 7, {"a": 5}, validate_only=True) == ([Error.NONE], 0)
    assert create(client, 7, invalid) == refused
    refusal = connect(broker).try_create_topic("a")
    assert refusal.error_code == THROTTLING_QUOTA_EXCEEDED and MUTATIONS in refusal.error_message
    assert client.topics() == {topic}
    assert broker.metric("sakia_throttled_requests_total", traffic="mutation") == 1
    assert MUTATIONS in broker.stderr


def test_the_burst_is_eleven_seconds_worth(client):
    alter(client, {"user": None}, {MUTATIONS: 10})
    assert create(client, 5, {"a": 110}) == ([Error.NONE], 0)
    assert create(client, 5, {"b": 2000})[1] > 60_000


def test_auto_creation_stops_and_mutes_nobody(client):
    alter(client, {"user": None}, {MUTATIONS: SLOW})
    assert client.try_describe("a", create=True).error_code == Error.NONE
    response = client.call("Metadata", 12, topics=[{"name": "a"}, {"name": "b"}], allow_auto_topic_creation=True)
    assert [each.error_code for each in response.topics] == [Error.NONE, Error.LEADER_NOT_AVAILABLE]
    assert (response.throttle_time_ms, client.topics()) == (0, {"a"})
    alter(client, {"user": None}, {MUTATIONS: None})
    assert client.try_describe("b", create=True).error_code == Error.NONE


def test_real_clients_are_held_to_the_rate(sakia, broker, client):
    alter(client, {"user": None}, {MUTATIONS: 10})
    began = time.monotonic()
    admin = AdminClient({"bootstrap.servers": broker.address})
    admin.create_topics([NewTopic("a", 130, 1)])["a"].result(DEADLINE_S)
    assert sakia.run("topic", "create", "b", "--bootstrap", broker.address).code == 0
    assert time.monotonic() - began >= (130 - 110) / 10
    assert client.topics() == {"a", "b"}
