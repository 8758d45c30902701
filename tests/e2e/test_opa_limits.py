"""An Open Policy Agent that is away, stalled or asked a great deal."""

# ruff: noqa: F811

import signal

import pytest
from test_acls import apis  # noqa: F401
from test_opa import BY_OWNER, admin, broker, by_owner, calls, create_topics, log_in, memory, new_opa, new_user, opa  # noqa: F401

from harness.batches import batch
from harness.client import TOPIC, produce_fields, produced
from harness.fleet import ask_until, at, findings
from harness.logins import Refused, errors_in
from harness.registry import Registry
from harness.wait import wait_for
from harness.wire import Error


def test_an_outage_closes_the_connection_for_every_api_and_spares_superusers(
    sakia,
    broker,
    opa,
    apis,
    admin,
    new_user,
    log_in,
):
    new_user("user", "Write Topic t")
    admin.create_topic("t")
    opa.kill()
    slot = broker.metric("sakia_journal_slot")
    for api, row, versions in apis:
        if row.grants:
            print(api)
            user = log_in("user")
            user.send(api, versions[-1], **row.fields)
            assert user.is_closed_unanswered()
    assert Registry.of(broker).login("user").try_call("GET", "/subjects/t-value/versions")[0] == 503
    assert broker.metric("sakia_journal_slot") == slot
    assert broker.metric("sakia_denials_total") == 0 and broker.metric("sakia_opa_failures_total") > 50
    assert broker.stderr.count('finding="opa-failing"') == 1
    ask_until(sakia, lambda report: "opa-failing" in findings(report), "doctor", *at(broker))
    admin.append("t", b"a superuser's")

    opa.start()
    log_in("user").append("t", b"allowed again")


def test_identical_questions_are_shared_and_a_stalled_server_holds_up_no_known_answer(
    broker, opa, admin, new_user, log_in
):
    create_topics(admin, ["known", "new"])
    user = new_user("user", "Write Topic *")
    user.append("known", b"v")
    waiting = [log_in("user") for _ in range(10)]
    opa.send_signal(signal.SIGSTOP)
    for each in waiting:
        each.send("Produce", 9, **produce_fields("new", batch(b"v")))
    user.append("known", b"v")
    opa.send_signal(signal.SIGCONT)
    assert sorted(produced(each.receive()).base_offset for each in waiting) == list(range(10))
    assert calls(broker) == 2


def test_one_client_cannot_take_every_turn(broker, opa, admin, new_user, log_in):
    admin.add_user("greedy")
    other = new_user("other", "Describe Topic t")
    greedy = [log_in("greedy") for _ in range(40)]
    opa.send_signal(signal.SIGSTOP)
    for number, each in enumerate(greedy):
        each._client_id = f"client-{number}"
        each.send("Metadata", 12, topics=[{"name": "t"}], allow_auto_topic_creation=False)
    wait_for("its turns", lambda: calls(broker) >= 4 and broker.metric("sakia_requests_total", api="Metadata") == 40)
    other.send("Metadata", 12, topics=[{"name": "t"}], allow_auto_topic_creation=False)
    wait_for("the other's call", lambda: calls(broker) % 4 == 1)
    assert calls(broker) < 32
    opa.send_signal(signal.SIGCONT)
    assert other.receive().topics[0].error_code == Error.UNKNOWN_TOPIC_OR_PARTITION


@by_owner
@pytest.mark.parametrize("count", [3000, pytest.param(100_000, marks=pytest.mark.full)])
def test_a_request_about_many_topics_makes_few_calls_and_is_answered_in_full(broker, admin, new_user, count):
    names = [f"{'alice' if number % 3 else 'bob'}-{number}" for number in range(count)]
    create_topics(admin, names)
    assert new_user("alice").topics() == {name for name in names if name.startswith("alice")}
    assert (calls(broker), broker.metric("sakia_opa_questions_total") - 1) == (count // 1000, count)

    bob = new_user("bob")
    named = bob.call("Metadata", 12, topics=[{"name": name} for name in names], allow_auto_topic_creation=False)
    assert [it.error_code for it in named.topics] == [0 if it.startswith("bob") else Refused.TOPIC for it in names]
    assert calls(broker) == 2 * count // 1000

    own = [name for name in names if name.startswith("bob")][:1000]
    resources = [{"resource_type": TOPIC, "resource_name": name, "configuration_keys": ["flush.ms"]} for name in own]
    assert not errors_in(bob.call("DescribeConfigs", 4, resources=resources))
    joining = {"member_id": "m", "rebalance_timeout_ms": 60_000, "topic_partitions": []}
    assert not errors_in(bob.call("ConsumerGroupHeartbeat", 1, group_id="bob", subscribed_topic_names=own, **joining))
    assert calls(broker) <= 2 * count // 1000 + 4


@pytest.mark.full
@by_owner
def test_a_request_with_too_many_questions_is_refused_whole(broker, admin, new_user):
    create_topics(admin, [f"alice-{number}" for number in range(32_000)])
    alice = new_user("alice")
    alice.send("Metadata", 12, topics=None, include_topic_authorized_operations=True)
    assert alice.is_closed_unanswered()
    wait_for("the reason", lambda: "more than 250000 questions" in broker.stderr)
    assert broker.metric("sakia_opa_refusals_total") == 1


def test_a_server_that_withholds_its_query_api_is_asked_one_by_one_up_to_a_limit(
    new_opa, new_broker, directory, tmp_path, cleanup
):
    (tmp_path / "guard.rego").write_text('package system.authz\nallow := input.path != ["v1", "query"]\n')
    opa = new_opa(BY_OWNER, "--authorization=basic", str(tmp_path / "guard.rego"))
    broker = new_broker(directory, opa_url=opa.url).start()
    assert "sees all as ANONYMOUS" in broker.stderr
    client = cleanup.enter_context(broker.connect())

    def ask(count):
        topics = [{"name": f"{'ANONYMOUS' if number % 2 else 'other'}-{count}-{number}"} for number in range(count)]
        client.send("Metadata", 12, topics=topics, allow_auto_topic_creation=False)

    ask(150)
    assert [it.error_code for it in client.receive().topics] == [Refused.TOPIC, Error.UNKNOWN_TOPIC_OR_PARTITION] * 75
    ask(2001)
    assert client.is_closed_unanswered()
    assert "needs POST /v1/query" in broker.stderr


def test_anything_but_a_boolean_is_an_error(broker, opa, admin, new_user, log_in):
    new_user("user")
    for rules, reason in [
        ("other := true", "the rule is undefined"),
        ('allow := "true"', "not a boolean"),
        ("allow := 1", "not a boolean"),
        ('allow := {"result": true}', "not a boolean"),
        ("allow := true if input.action\nallow := false if input.action", "it answers 500"),
    ]:
        opa.set_policy(rules)
        for count in (1, 200):
            logged = broker.stderr.count(reason)
            user = log_in("user")
            user.send("Metadata", 12, topics=[{"name": f"t{number}"} for number in range(count)])
            assert user.is_closed_unanswered()
            wait_for(reason, lambda: broker.stderr.count(reason) > logged)  # noqa: B023
    assert admin.topics() == set()


small = pytest.mark.parametrize("memory", ["32MiB"])


@small
def test_lists_that_wait_hold_no_memory_for_their_replies(broker, opa, admin, new_user):
    """Each of these replies takes all that there is."""
    names = {f"t{number}" for number in range(2000)}
    create_topics(admin, list(names))
    known, *waiting = [new_user(f"user-{number}", "Describe Topic *") for number in range(5)]
    assert known.topics() == names
    before = calls(broker)
    opa.send_signal(signal.SIGSTOP)
    for each in waiting:
        each.send("Metadata", 12, topics=None)
    wait_for("each list's first call", lambda: calls(broker) == before + len(waiting))
    assert admin.topics() == known.topics() == names
    opa.send_signal(signal.SIGCONT)
    assert all(len(each.receive().topics) == len(names) for each in waiting)


@small
def test_records_that_wait_give_way_to_those_that_need_not(broker, opa, admin, new_user, log_in):
    admin.create_topic("t")
    new_user("user", "Write Topic t")
    large = batch(bytes(1_000_000))
    waiting = [log_in("user") for _ in range(8)]
    opa.send_signal(signal.SIGSTOP)
    for each in waiting:
        each.send("Produce", 9, **produce_fields("t", large))
    wait_for("a full buffer", lambda: broker.metric("sakia_requests_total", api="Produce") == len(waiting))
    assert admin.try_produce("t", large).base_offset == 0
    assert broker.metric("sakia_opa_refusals_total") > 0
    wait_for("the reason", lambda: "others for its memory" in broker.stderr)


def test_after_a_time_out_only_the_probe_waits(broker, opa, admin, new_user, log_in):
    admin.create_topic("t")
    new_user("user", "Write Topic t")
    waiting = [log_in("user") for _ in range(12)]
    opa.send_signal(signal.SIGSTOP)
    for group in (waiting[:6], waiting[6:]):
        before = calls(broker)
        for each in group:
            each.send("Produce", 9, **produce_fields("t", batch(b"v")))
        assert all(each.is_closed_unanswered() for each in group)
        assert calls(broker) <= before + 2
    opa.send_signal(signal.SIGCONT)

    def is_served():
        user = log_in("user")
        user.send("Produce", 9, **produce_fields("t", batch(b"v")))
        return user.socket.recv(1)

    wait_for("the probe's answer", is_served)


def test_a_mistyped_url_is_reported_with_no_client(opa, new_broker, directory):
    broker = new_broker(directory, opa_url=opa.url.replace("authz", "auth")).start()
    wait_for("the finding", lambda: 'finding="opa-failing"' in broker.stderr)
    assert "the rule is undefined" in broker.stderr
