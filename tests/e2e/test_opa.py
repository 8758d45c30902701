"""With `--opa-url`, a real Open Policy Agent decides in place of ACLs."""

import time
from contextlib import closing

import pytest
from confluent_kafka import KafkaError
from test_acls import DENIALS, apis, denial_of  # noqa: F401

from harness.audit import refusals
from harness.batches import batch
from harness.certificates import Authority
from harness.client import fetch_fields, fetched
from harness.clients import confluent_consumer, confluent_deliver, confluent_poll, confluent_producer
from harness.groups import committed, offsets_of
from harness.kinds import ROOT
from harness.logins import OPERATIONS, Refused, Session, acl, acl_filter, errors_in, password_of
from harness.net import HOST, Port
from harness.opa import BY_GRANTS, Opa
from harness.registry import WITH_REGISTRY, Registry, avro, referring
from harness.shares import ACCEPT, Worker, partitions_in, prepare
from harness.tokens import create as create_token
from harness.tokens import describe, with_tokens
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
def memory():
    return "512MiB"


@pytest.fixture
def broker(new_broker, directory, opa, memory, request):
    cache = getattr(request, "param", LONG)
    broker = new_broker(directory, opa_url=opa.url, opa_cache=cache, memory=memory, **WITH_REGISTRY)
    with_tokens(broker).start()
    wait_for("its own question", lambda: calls(broker) == 0)
    return broker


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
    """Apart from the one with which it starts."""
    return broker.metric("sakia_opa_calls_total") - 1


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

    wait_for("the decision log", lambda: len(opa.inputs()) == 3)
    own, *inputs = sorted(opa.inputs(), key=lambda it: it["action"]["operation"])
    assert own["requestContext"]["principal"]["name"] == "ANONYMOUS"
    assert inputs == [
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


def test_the_manuals_policy_gives_a_user_its_own_names_and_not_the_cluster(opa, admin, new_user):
    opa.set_policy((ROOT / "docs/opa.md").read_text().split("```rego\npackage kafka.authz\n")[1].split("```")[0])
    user = new_user("kafka")
    user.create_topic("kafka-own")
    user.append("kafka-own", b"v")
    assert user.call("InitProducerId", 4, transactional_id=None).error_code == Error.NONE
    assert user.try_create_topic("other").error_code == Refused.TOPIC
    assert user.call("DescribeUserScramCredentials", 0, users=None).error_code == Refused.CLUSTER


def test_describe_on_everything_shows_no_other_users_token(opa, admin, new_user):
    token = create_token(admin)
    opa.set_policy('allow := input.action.operation == "DESCRIBE"')
    user = new_user("user")
    own = create_token(user)
    assert [it.hmac for it in describe(user).tokens] == [own.hmac]
    opa.set_policy('allow := input.action.operation == "DESCRIBE_TOKENS"')
    assert {it.hmac for it in describe(new_user("auditor")).tokens} == {own.hmac, token.hmac}
