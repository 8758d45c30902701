"""With `--opa-url`, a real Open Policy Agent decides in place of ACLs."""

import signal
import time
from contextlib import closing

import pytest
from confluent_kafka import KafkaError
from test_acls import DENIALS, apis, denial_of  # noqa: F401

from harness.audit import refusals
from harness.batches import batch
from harness.certificates import Authority
from harness.client import TOPIC, fetch_fields, fetched, produce_fields, produced
from harness.clients import confluent_consumer, confluent_deliver, confluent_poll, confluent_producer
from harness.fleet import ask_until, at, findings
from harness.groups import committed, offsets_of
from harness.logins import OPERATIONS, Refused, Session, acl, acl_filter, errors_in, password_of
from harness.net import HOST, Port
from harness.opa import BY_GRANTS, Opa
from harness.registry import WITH_REGISTRY, Registry, avro, referring
from harness.shares import ACCEPT, Worker, partitions_in, prepare
from harness.tokens import with_tokens
from harness.wait import DEADLINE_S, wait_for
from harness.wire import Error

#: No answer expires within a test, unless the test asks for that.
LONG, SHORT_S = "1h", 2
#: A user owns the names that begin with its own. It is in the style of the plugin's example.
BY_OWNER = """
default allow := false

allow if startswith(input.action.resourcePattern.name, input.requestContext.principal.name)

allow if {
    input.action.operation == "WRITE"
    input.action.resourcePattern.patternType == "PREFIXED"
}
"""


@pytest.fixture
def new_opa(need, tmp_path, cleanup):
    need("opa")
    return lambda *arguments: cleanup.enter_context(closing(Opa(tmp_path, *arguments))).start()


@pytest.fixture
def opa(new_opa, request):
    return new_opa(*getattr(request, "param", ()))


@pytest.fixture
def broker(new_broker, directory, opa, request):
    cache = getattr(request, "param", LONG)
    return with_tokens(new_broker(directory, opa_url=opa.url, opa_cache=cache, **WITH_REGISTRY)).start()


@pytest.fixture
def admin(broker, cleanup):
    return cleanup.enter_context(Session(broker.address)).login()


@pytest.fixture
def log_in(broker, cleanup):
    return lambda name: cleanup.enter_context(Session(broker.address)).login(name)


@pytest.fixture
def new_user(admin, opa, log_in):
    def make(name, *grants):
        admin.add_user(name)
        opa.grant(name, *grants)
        return log_in(name)

    return make


short_lived = pytest.mark.parametrize("broker", [f"{SHORT_S}s"], indirect=True)
by_owner = pytest.mark.parametrize("opa", [(BY_OWNER,)], indirect=True, ids=["by owner"])


def calls(broker):
    return broker.metric("sakia_opa_calls_total")


def create_topics(client, names):
    for start in range(0, len(names), 5000):
        topics = [{"name": name, "num_partitions": 1, "replication_factor": 1} for name in names[start : start + 5000]]
        assert not errors_in(client.call("CreateTopics", 4, topics=topics, timeout_ms=60_000))


def test_every_api_needs_each_of_its_grants_and_no_other(broker, opa, apis, admin, log_in):  # noqa: F811
    """Each request is its user's first, so it finds nothing in the cache."""
    cases = []
    for api, row, versions in apis:
        version = 3 if api == "AddPartitionsToTxn" else versions[-1]
        # ACLs take the first from the second, and a policy must say it.
        implied = [f"Describe {grant.split(maxsplit=1)[1]}" for grant in row.grants if api == "DeleteTopics"]
        for missing in [*row.grants, None]:
            cases.append((api, row, version, missing, [it for it in [*row.grants, *implied] if it != missing]))
    for number, (api, row, version, missing, grants) in enumerate(cases):
        print(api, missing)
        admin.add_user(f"user-{number}")
        opa.grant(f"user-{number}", *grants)
        response = log_in(f"user-{number}").call(api, version, **row.fields)
        if missing is None:
            assert not errors_in(response) & set(DENIALS.values())
            assert (row.hides or "") in str(response.to_dict())
        elif row.hides:
            assert row.hides not in str(response.to_dict())
        else:
            assert denial_of(missing) in errors_in(response) and "secret-value" not in str(response.to_dict())
    assert broker.metric("sakia_connections_closed_total") == 0


def test_an_outage_closes_the_connection_for_every_api_and_spares_superusers(
    sakia,
    broker,
    opa,
    apis,  # noqa: F811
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


@pytest.mark.parametrize("opa", [(BY_GRANTS, "--set=decision_logs.console=true")], indirect=True, ids=["logged"])
def test_the_input_is_the_plugins(opa, new_user):
    user = new_user("alice")
    user.call("ApiVersions", 3, client_software_name="tool", client_software_version="1.2")
    assert user.call("InitProducerId", 4, transactional_id=None).error_code == Refused.CLUSTER
    header = {"clientId": "harness", "requestApiKey": 22, "requestApiVersion": 4}
    context = {
        "clientAddress": f"/{HOST}",
        "clientInformation": {"softwareName": "tool", "softwareVersion": "1.2"},
        "header": {"name": header, "data": header, "headerVersion": 2},
        "listenerName": "SASL_PLAINTEXT",
        "principal": {"principalType": "User", "name": "alice"},
        "securityProtocol": "SASL_PLAINTEXT",
    }

    def expected(operation, kind, name, pattern, references):
        resource = {"resourceType": kind, "name": name, "patternType": pattern, "unknown": False}
        rest = {"resourceReferenceCount": references, "logIfAllowed": True, "logIfDenied": True}
        return {"action": {"operation": operation, "resourcePattern": resource, **rest}, "requestContext": context}

    wait_for("the decision log", lambda: len(opa.inputs()) == 2)
    assert sorted(opa.inputs(), key=lambda it: it["action"]["operation"]) == [
        expected("IDEMPOTENT_WRITE", "CLUSTER", "kafka-cluster", "LITERAL", 1),
        expected("WRITE", "TOPIC", "", "PREFIXED", 0),
    ]


@by_owner
@short_lived
def test_real_clients_work_within_the_policy_and_wait_out_an_outage(broker, opa, admin, cleanup):
    admin.add_user("alice")
    create_topics(admin, ["alice-in", "bob-in"])
    login = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN", "reconnect.backoff.max.ms": 200}
    login |= {"sasl.username": "alice", "sasl.password": password_of("alice")}
    producer = confluent_producer(broker.address, {**login, "enable.idempotence": True})
    confluent_deliver(producer, "alice-in", [{"value": b"before"}])
    transactor = confluent_producer(broker.address, {**login, "transactional.id": "alice-txn"})
    transactor.init_transactions(DEADLINE_S)
    transactor.begin_transaction()
    transactor.produce("alice-in", b"committed")
    transactor.commit_transaction(DEADLINE_S)
    settings = {"group.id": "alice-group", "group.protocol": "consumer", "auto.offset.reset": "earliest"}
    consumer = cleanup.enter_context(closing(confluent_consumer(broker.address, login | settings)))
    consumer.subscribe(["^.*-in"])
    assert [it.value() for it in confluent_poll(consumer, 2)] == [b"before", b"committed"]
    assert [it.topic for it in consumer.assignment()] == ["alice-in"]

    reports = []
    denied = confluent_producer(broker.address, login)
    denied.produce("bob-in", b"no", on_delivery=lambda error, _: reports.append(error.code()))
    assert denied.flush(DEADLINE_S) == 0 and reports == [KafkaError.TOPIC_AUTHORIZATION_FAILED]

    opa.kill()
    time.sleep(SHORT_S)
    producer.produce("alice-in", b"during")
    assert producer.flush(0.5) == 1
    opa.start()
    assert producer.flush(DEADLINE_S) == 0
    assert confluent_poll(consumer, 1)[0].value() == b"during"


def test_an_answer_is_kept_for_its_own_question_alone(broker, opa, admin, new_user, cleanup):
    admin.create_topic("t")
    opa.set_policy('default allow := false\nallow if input.requestContext.header.name.clientId == "harness"')
    user = new_user("user")
    for _ in range(5):
        user.append("t", b"v")
    assert calls(broker) == 1
    user._client_id = "another"
    for _ in range(2):
        assert user.try_produce("t", batch(b"no")).error_code == Refused.TOPIC
    assert calls(broker) == 2 and broker.metric("sakia_denials_total") == 2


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


@short_lived
def test_no_answer_outlives_its_time_even_in_a_fetch_that_waits(broker, opa, admin, new_user, log_in):
    create_topics(admin, ["t", "shared"])
    prepare(admin)
    grants = ("Read Topic *", "Describe Topic *", "Read Group workers")
    kept, revoked = new_user("kept", *grants), new_user("revoked", *grants)
    in_session = log_in("revoked")
    opened = in_session.call("Fetch", 12, **fetch_fields("t", {0: 0}, session_epoch=0))
    workers = {name: Worker(log_in(name), "shared").open() for name in ("kept", "revoked")}
    before = broker.metric("sakia_requests_total")
    workers["revoked"].send_fetch(max_wait_ms=200_000)
    for user in (kept, revoked):
        user.send("Fetch", 12, **fetch_fields("t", {0: 0}, max_wait_ms=200_000, min_bytes=1))
    wait_for("the fetches to arrive", lambda: broker.metric("sakia_requests_total") >= before + 3)
    opa.grant("revoked")
    time.sleep(SHORT_S)
    admin.append("t", b"secret")
    admin.append("shared", b"secret")
    assert b"secret" in fetched(kept.receive())[0].records
    assert errors_in(revoked.receive()) == {Refused.TOPIC}
    later = in_session.call("Fetch", 12, session_id=opened.session_id, session_epoch=1)
    assert errors_in(later) == {Refused.TOPIC}
    refused = workers["revoked"].client.receive()
    assert errors_in(refused) & {Refused.TOPIC, Refused.GROUP}
    assert not any(it.records for it in partitions_in(refused).values())
    assert workers["kept"].fetch() == {0: 1}
    workers["kept"].acknowledge(ACCEPT, [0])

    kept.send("Fetch", 12, **fetch_fields("t", {0: 1}, max_wait_ms=200_000, min_bytes=1))
    opa.kill()
    time.sleep(SHORT_S)
    admin.append("t", b"secret")
    assert kept.is_closed_unanswered()


def test_a_request_acts_once_when_only_some_of_its_answers_are_known(broker, opa, admin, new_user):
    """The first of each pair of requests puts the answers about "a" in the cache."""
    operations = ("Create", "Delete", "Describe", "DescribeConfigs", "Write", "Read")
    user = new_user("user", *(f"{it} Topic *" for it in operations), "Read Group a", "Read Group b")
    names = ["a", *(f"b{number}" for number in range(200))]

    def create(names, **fields):
        topics = [{"name": name, "num_partitions": 1, "replication_factor": 1} for name in names]
        return user.call("CreateTopics", 7, topics=topics, **fields)

    create(["a"], validate_only=True)
    created = create(names)
    assert not errors_in(created) and all(it.configs for it in created.topics)

    user.append("a", b"first")
    parts = [{"name": name, "partition_data": [{"index": 0, "records": batch(b"v", codec="lz4")}]} for name in names]
    assert not errors_in(user.call("Produce", 9, acks=-1, timeout_ms=30_000, topic_data=parts))
    assert (admin.values("a"), admin.values("b0")) == ([b"first", b"v"], [b"v"])

    opened = user.call("Fetch", 12, **fetch_fields("a", {0: 2}, session_epoch=0))
    grown = user.call("Fetch", 12, **fetch_fields("b0", {0: 0}, session_id=opened.session_id, session_epoch=1))
    assert fetched(grown)[0].records

    def commit(group, topic):
        return user.encode("OffsetCommit", 9, group_id=group, topics=offsets_of(topic, {0: 1}))

    user.socket.sendall(commit("a", "a"))
    user.receive()
    user.socket.sendall(commit("a", "a") + commit("b", "b0"))
    assert not errors_in(user.receive()) | errors_in(user.receive())
    assert committed(admin, "b") == {("b0", 0): 1}

    user.try_describe("new", create=True)
    admin.delete_topic("new")
    asked = [{"name": "new"}, {"name": "b1"}]
    assert not errors_in(user.call("Metadata", 12, topics=asked, allow_auto_topic_creation=True))

    user.delete_topic("a")
    admin.create_topic("a")
    assert not errors_in(user.call("DeleteTopics", 5, topic_names=names, timeout_ms=30_000))
    assert admin.topics() == {"new"}
    assert broker.metric("sakia_denials_total") == broker.metric("sakia_connections_closed_total") == 0


@by_owner
@pytest.mark.parametrize("count", [3000, pytest.param(100_000, marks=pytest.mark.full)])
def test_a_request_about_many_topics_makes_few_calls_and_is_answered_in_full(broker, admin, new_user, count):
    names = [f"{'alice' if number % 3 else 'bob'}-{number}" for number in range(count)]
    create_topics(admin, names)
    assert new_user("alice").topics() == {name for name in names if name.startswith("alice")}
    assert (calls(broker), broker.metric("sakia_opa_questions_total")) == (count // 1000, count)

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


def test_over_tls_only_a_trusted_server_decides(need, new_opa, new_broker, directory, tmp_path, cleanup):
    need("openssl")
    authority = Authority(tmp_path)
    own = authority.issue()
    port = cleanup.enter_context(closing(Port()))
    new_opa(BY_OWNER, f"--addr=https://{port}", f"--tls-cert-file={own.cert}", f"--tls-private-key-file={own.key}")
    url = f"https://{port}/v1/data/kafka/authz/allow"
    broker = new_broker(directory, opa_url=url, opa_ca=Authority(tmp_path).cert).start()
    with broker.connect() as client:
        client.send("Metadata", 12, topics=[{"name": "ANONYMOUS-t"}])
        assert client.is_closed_unanswered() and "--opa-ca" in broker.stderr
    assert broker.stop() == 0
    broker.settings["opa_ca"] = authority.cert
    with broker.start().connect() as client:
        client.create_topic("ANONYMOUS-t")
        assert client.try_create_topic("other").error_code == Refused.TOPIC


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


@short_lived
def test_a_pattern_follows_the_policy_and_outlasts_its_coordinator(broker, opa, admin, new_user, log_in):
    names = {admin.create_topic(name).topic_id: name for name in ("a", "b", "hidden")}
    user = new_user("user", "Read Group g", "Describe Topic a", "Describe Topic b", "Describe Topic later")
    member = {"member_epoch": 0, "topic_partitions": [], "subscribed_topic_regex": ".*", "rebalance_timeout_ms": 60_000}

    def assigned():
        beat = user.call("ConsumerGroupHeartbeat", 1, group_id="g", member_id="m", **member)
        assert beat.error_code == Error.NONE
        member.update(member_epoch=beat.member_epoch, subscribed_topic_regex=None)
        topics = beat.assignment.topic_partitions
        member["topic_partitions"] = [{"topic_id": it.topic_id, "partitions": it.partitions} for it in topics]
        found = {names[it.topic_id] for it in topics}
        assert "hidden" not in found
        return found

    wait_for("its topics", lambda: assigned() == {"a", "b"})
    names[admin.create_topic("later").topic_id] = "later"
    opa.grant("user", "Read Group g", "Describe Topic a", "Describe Topic later")
    wait_for("the change", lambda: assigned() == {"a", "later"})
    assert broker.stop() == 0
    broker.start()
    user = log_in("user")
    assert assigned() == {"a", "later"}


def test_authorized_operations_are_the_policys_and_acls_are_off(sakia, broker, admin, new_user):
    admin.create_topic("t")
    user = new_user("user", "Describe Topic t", "Write Topic t", "Describe Cluster", "AlterConfigs Cluster")
    metadata = user.call("Metadata", 12, topics=None, include_topic_authorized_operations=True)
    assert metadata.topics[0].authorized_operations == {OPERATIONS["Describe"], OPERATIONS["Write"]}
    cluster = user.call("DescribeCluster", 1, include_cluster_authorized_operations=True)
    assert cluster.authorized_operations == {OPERATIONS["Describe"], OPERATIONS["AlterConfigs"]}

    described = admin.call("DescribeAcls", 3, **acl_filter())
    assert described.error_code == Refused.SECURITY_DISABLED and "--opa-url" in described.error_message
    assert errors_in(admin.call("CreateAcls", 3, creations=[acl("user", "Read Topic t")])) == {
        Refused.SECURITY_DISABLED
    }

    def run(*words):
        login = {"SAKIA_BOOTSTRAP": broker.address, "SAKIA_USERNAME": "user", "SAKIA_PASSWORD": password_of("user")}
        return sakia.run(*words, environment=login)

    assert run("cut", "list").code == 0
    assert "not allowed Alter" in run("cut", "take", "mine").text
    assert run("freeze", "list").code == 0
    assert "not allowed Alter" in run("freeze", "set", "--topic", "t", "--reason", "mine").text


@by_owner
def test_the_registry_asks_on_both_its_ports(sakia, broker, admin):
    registry = Registry.of(broker)
    alice, bob = registry.login("alice"), registry.login("bob")
    for name in ("alice", "bob"):
        admin.add_user(name)
    order = alice.register("alice-value", avro(id="int"))
    bob.register("bob-value", avro("Other", id="int"))
    assert alice.call("GET", "/subjects") == ["alice-value"]
    assert alice.try_call("GET", f"/schemas/ids/{order}")[0] == 200
    assert bob.try_call("GET", f"/schemas/ids/{order}")[0] == 403
    assert bob.try_call("DELETE", "/subjects/alice-value")[0] == 403
    outer = referring(avro("Outer", order="Order"), "Order", "alice-value")
    assert bob.try_call("POST", "/subjects/bob2-value/versions", outer)[0] == 403
    alice.register("alice2-value", outer)
    assert alice.call("DELETE", "/subjects/alice2-value") == [1]

    login = {"SAKIA_BOOTSTRAP": broker.address, "SAKIA_USERNAME": "bob", "SAKIA_PASSWORD": password_of("bob")}
    listed = sakia.run("schema", "list", environment=login).text
    assert "bob-value" in listed and "alice" not in listed
    assert broker.metric("sakia_registry_requests_total", status="403") == 3


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"opa_url": "localhost:8181"}, "not an http:// or https:// URL"),
        ({"opa_url": "http://{}"}, "names no rule"),
        ({"opa_url": "http://user:hunter2@{}/v1/data/allow"}, "takes no login"),
        ({"opa_url": "http://{}/v1/data/allow", "opa_cache": "0s"}, "from 1s to 24h"),
        ({"opa_ca": "ca.pem"}, "no --opa-url"),
    ],
)
def test_a_mistaken_setting_is_named(new_broker, directory, settings, reason):
    broker = new_broker(directory)
    broker.settings |= {name: value.format(broker.http_address) for name, value in settings.items()}
    refused = broker.refused_start()
    assert refused.code != 0 and reason in refused.text and "hunter2" not in refused.text


def test_the_audit_trail_has_each_final_refusal_once(sakia, broker, directory, admin, new_user):
    for topic in ("own", "other"):
        admin.create_topic(topic)
    user = new_user("alice", "Delete Topic own", "Describe Topic own")
    # In the second request, the answer about "other" is at hand and that about "own" is not.
    for topics in (["other"], ["other", "own"]):
        user.call("DeleteTopics", 5, topic_names=topics, timeout_ms=30_000)
    assert admin.try_describe("own").error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert Registry.of(broker).login("alice").try_call("DELETE", "/subjects/own-value")[0] == 404
    assert broker.stop() == 0
    assert [(it["action"], it["resource"]) for it in refusals(sakia, directory)] == [
        ("refused.topic.delete", "other")
    ] * 2
