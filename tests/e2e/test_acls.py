"""With authentication on, all is denied unless an ACL allows it."""

import re
import time
from contextlib import suppress

import pytest

from harness.batches import batch
from harness.client import fetch_fields, fetched, produce_fields, produced
from harness.denials import OWNER, G, T, X, guarded_apis
from harness.groups import commit, committed
from harness.logins import (
    ADMIN,
    ADMIN_PASSWORD,
    DENY,
    MATCH,
    OPERATIONS,
    PREFIXED,
    Refused,
    Session,
    acl,
    acl_filter,
    errors_in,
    secured,
)
from harness.net import HOST
from harness.relay import Relay
from harness.storage import inspect
from harness.tokens import create, with_tokens
from harness.transactor import Transactor
from harness.wait import wait_for
from harness.wire import Error, api_key, frame, request_header

DENIALS = {
    "Topic": Refused.TOPIC,
    "Group": Refused.GROUP,
    "Cluster": Refused.CLUSTER,
    "TransactionalId": Refused.TRANSACTIONAL_ID,
    "User": Refused.TOKEN,
}


@pytest.fixture
def broker(new_broker, directory):
    return with_tokens(new_broker(directory)).start()


@pytest.fixture
def admin(broker, cleanup):
    return cleanup.enter_context(Session(broker.address)).login()


@pytest.fixture
def new_user(broker, admin, cleanup):
    def make(name, *grants):
        admin.add_user(name, *grants)
        return cleanup.enter_context(Session(broker.address)).login(name)

    return make


@pytest.fixture
def apis(admin):
    """The name, row and versions of every API that is advertised, the handshake's two aside."""
    table = guarded_apis(admin.create_topic(T).topic_id, create(admin, owner=OWNER).hmac)
    admin.append(T, b"secret-value")
    assert commit(admin, G, T, 1) == Error.NONE
    Transactor(admin, X, 2)
    advertised = {it.api_key: range(it.min_version, it.max_version + 1) for it in admin.call("ApiVersions", 0).api_keys}
    assert set(advertised) - set(map(api_key, table)) == {api_key("SaslHandshake"), api_key("SaslAuthenticate")}
    advertised[api_key("Produce")] = range(3, advertised[api_key("Produce")].stop)
    return [(api, row, advertised[api_key(api)]) for api, row in table.items() if api_key(api) in advertised]


def denial_of(grant):
    return DENIALS[grant.split()[1]]


def bits(*operations):
    return {OPERATIONS[operation] for operation in operations}


def test_every_api_is_refused_before_a_login_and_denied_without_grants(sakia, broker, directory, apis, new_user):
    nobody = new_user("nobody")
    slot = broker.metric("sakia_journal_slot")
    for api, row, versions in apis:
        for version in versions:
            print(api, version)
            if api != "ApiVersions":
                with Session(broker.address) as stranger:
                    if version % 2:
                        stranger.handshake("PLAIN")
                    stranger.send(api, version, **row.fields)
                    assert stranger.is_closed_unanswered()

            if version < row.since:
                continue
            response = nobody.call(api, version, **row.fields)
            if row.refusal:
                assert errors_in(response) == {row.refusal}
            elif row.hides or not row.grants or (api == "DescribeLogDirs" and version < 3):
                assert not errors_in(response) and "secret" not in str(response.to_dict())
            elif api == "AddPartitionsToTxn" and version >= 4:
                assert errors_in(response) == {Refused.CLUSTER}
            else:
                assert errors_in(response) == {denial_of(row.grants[0])}
                assert "secret-value" not in str(response.to_dict())
    with Session(broker.address) as stranger:
        stranger.socket.sendall(frame(request_header(api_key("Produce"), 0) + b"\0\1" + bytes(8)))
        assert stranger.is_closed_unanswered()
    for key in sorted(directory.keys("journal/"))[int(slot) :]:
        for fact in inspect(sakia, directory, key)["body"]["facts"]:
            assert "settled" in fact or fact["audited"]["action"].startswith("refused."), fact


def test_every_api_needs_each_of_its_grants_and_no_other(apis, admin, new_user):
    for api, row, versions in apis:
        print(api)
        version = 3 if api == "AddPartitionsToTxn" else versions[-1]
        user = new_user(api, "All Topic *", "All Group *", "All TransactionalId *", "All User *", "All Cluster")
        for grant in row.grants:
            # These on the cluster stand in for the same on a topic or group.
            also = [f"{grant.split()[0]} Cluster", "ClusterAction Cluster"] if "Cluster" not in grant else []
            admin.grant(api, grant, *also, permission_type=DENY)
            response = user.call(api, version, **row.fields)
            assert row.hides not in str(response.to_dict()) if row.hides else denial_of(grant) in errors_in(response)
            admin.call("DeleteAcls", 3, filters=[acl_filter(permission_type=DENY)])

        admin.call("DeleteAcls", 3, filters=[acl_filter(principal_filter=f"User:{api}")])
        admin.grant(api, *row.grants)
        response = user.call(api, version, **row.fields)
        assert not errors_in(response) & set(DENIALS.values())
        assert (row.hides or "") in str(response.to_dict())


def test_patterns_hosts_and_denials_decide_what_metadata_shows(admin, new_user):
    for name in ("team-a", "team-b", "team-private", "teamwork", "shared", "near", "far"):
        admin.create_topic(name)
    user = new_user("user", "Read Topic team-*")
    admin.grant("user", "Describe Topic team-private", permission_type=DENY)
    admin.grant("user", "Read Topic team-b", permission_type=DENY)
    admin.grant("*", "Write Topic shared")
    admin.grant("user", "Describe Topic near", host=HOST)
    admin.grant("user", "Describe Topic far", host="192.0.2.1")
    visible = {"team-a", "team-b", "shared", "near"}
    assert user.topics() == visible
    assert {it.name for it in user.call("DescribeTopicPartitions", 0, cursor=None).topics} == visible
    assert [user.try_fetch(name, 0).error_code for name in ("team-a", "team-b")] == [Error.NONE, Refused.TOPIC]
    assert [user.try_describe(name).error_code for name in ("far", "absent")] == [Refused.TOPIC] * 2
    assert user.try_describe("team-absent").error_code == Error.UNKNOWN_TOPIC_OR_PARTITION

    by_id = [{"topic_id": admin.describe("far").topic_id, "name": None}]
    for answer in (
        user.call("Metadata", 12, topics=by_id).topics[0],
        user.call("DeleteTopics", 6, topics=by_id).responses[0],
    ):
        assert (answer.error_code, answer.name) == (Refused.TOPIC, None)
    for name in ("far", "shared"):
        commit(admin, "g", name, 1)
    admin.grant("user", "Describe Group g")
    assert committed(user, "g") == {("shared", 0): 1}


def test_a_topic_is_created_on_first_use_only_by_one_who_may_create_it(admin, new_user):
    user = new_user("user", "Write Topic *", "Create Topic own-*")
    assert [user.try_describe(name, create=True).error_code for name in ("own-1", "other")] == [0, Refused.TOPIC]
    created = user.create_topic("own-2")
    assert (created.topic_config_error_code, created.configs or []) == (Refused.TOPIC, [])
    assert new_user("blind", "Create Cluster").try_describe("unseen", create=True).error_code == Refused.TOPIC
    admin.grant("user", "Create Cluster")
    assert user.try_describe("other", create=True).error_code == Error.NONE
    assert admin.topics() == {"own-1", "own-2", "other"}


def test_authorized_operations_are_those_of_the_user(admin, new_user):
    admin.create_topic("t")
    user = new_user("user", "Write Topic t", "AlterConfigs Topic t", "Read Group g", "Create Cluster")
    topic = user.call("Metadata", 12, topics=[{"name": "t"}], include_topic_authorized_operations=True).topics[0]
    paged = user.call("DescribeTopicPartitions", 0, cursor=None).topics[0]
    assert topic.authorized_operations == bits("Write", "Describe", "AlterConfigs", "DescribeConfigs")
    assert paged.topic_authorized_operations == sum(1 << bit for bit in topic.authorized_operations)
    group = user.call("DescribeGroups", 5, groups=["g"], include_authorized_operations=True).groups[0]
    assert group.authorized_operations == bits("Read", "Describe")

    def on_cluster():
        return user.call("DescribeCluster", 1, include_cluster_authorized_operations=True).authorized_operations

    assert not on_cluster()
    admin.grant("user", "Describe Cluster")
    assert on_cluster() == bits("Create", "Describe")


def test_a_producer_id_needs_some_topic_and_a_transaction_is_its_owners_alone(admin, new_user):
    admin.create_topic("t")
    user = new_user("user", "Write TransactionalId own")
    assert user.call("InitProducerId", 4, transactional_id=None).error_code == Refused.CLUSTER
    admin.grant("user", "Write Topic t")
    user.new_producer()

    foreign = Transactor(admin, "foreign", 2)
    foreign.client = user
    assert foreign.try_produce("t", b"forged").error_code == Refused.TRANSACTIONAL_ID
    foreign.name = "own"
    assert foreign.try_produce("t", b"forged").error_code == Error.INVALID_PRODUCER_ID_MAPPING
    own = Transactor(user, "own", 2)
    own.write("t", b"own")
    own.commit()
    assert admin.values("t")[0] == b"own"


def test_a_pattern_matches_only_what_each_member_may_describe(admin, new_user):
    names = {admin.create_topic(name, 2).topic_id: name for name in ("a", "b", "hidden")}
    users = {"first": new_user("first", "Read Group g", "Read Topic a", "Read Topic b")}
    users["second"] = new_user("second", "Read Group g", "Read Topic b")
    epochs, held = dict.fromkeys(users, 0), {name: [] for name in users}

    def shares():
        for name, user in users.items():
            fields = {"group_id": "g", "member_id": name, "member_epoch": epochs[name], "topic_partitions": held[name]}
            beat = user.call(
                "ConsumerGroupHeartbeat", 1, rebalance_timeout_ms=60_000, subscribed_topic_regex=".*", **fields
            )
            assert beat.error_code == Error.NONE
            epochs[name] = beat.member_epoch
            held[name] = [
                {"topic_id": it.topic_id, "partitions": it.partitions} for it in beat.assignment.topic_partitions
            ]
        found = [sorted(names[it["topic_id"]] for it in own for _ in it["partitions"]) for own in held.values()]
        assert "hidden" not in found[0] and set(found[1]) <= {"b"}
        return found

    wait_for("each to get its topics", lambda: shares() == [["a", "a"], ["b", "b"]])
    assert errors_in(users["second"].call("ConsumerGroupDescribe", 1, group_ids=["g"])) == {Refused.TOPIC}
    admin.revoke("second", "Read Topic b")
    wait_for("the topic to move", lambda: shares() == [["a", "a", "b", "b"], []])


def test_a_revocation_ends_a_waiting_fetch_and_a_fetch_session(broker, admin, new_user):
    admin.create_topic("t")
    waiting = new_user("user", "Read Topic t")
    with Session(broker.address).login("user") as in_session:
        opened = in_session.call("Fetch", 12, **fetch_fields("t", {0: 0}, session_epoch=0))
        waiting.send("Fetch", 12, **fetch_fields("t", {0: 0}, max_wait_ms=200_000, min_bytes=1))
        assert opened.session_id and waiting.is_silent_for(0.1)
        admin.revoke("user", "Read Topic t")
        assert errors_in(waiting.receive()) == {Refused.TOPIC}
        admin.append("t", b"secret")
        later = fetched(in_session.call("Fetch", 12, session_id=opened.session_id, session_epoch=1))[0]
        assert (later.error_code, later.high_watermark, later.records or b"") == (Refused.TOPIC, -1, b"")


def test_a_revocation_holds_within_a_second_even_on_a_broker_that_the_sequencer_cannot_tell(
    new_broker, bucket, cleanup
):
    sequencer, follower = (secured(new_broker(bucket)) for _ in range(2))
    relay = Relay(sequencer.peer_address)
    cleanup.callback(relay.close)
    sequencer.settings["peer_advertise"] = relay.address
    admin = cleanup.enter_context(Session(sequencer.start().address)).login()
    admin.create_topic("t")
    admin.add_user("user", "Read Topic t", "Write Topic t")
    users = [cleanup.enter_context(Session(each.address)).login("user") for each in (sequencer, follower.start())]
    for user in users:
        user.append("t", b"allowed")
        assert user.try_fetch("t", 0).records

    def assert_denied(user):
        assert user.try_fetch("t", 0).error_code == Refused.TOPIC
        assert produced(user.call("Produce", 9, **produce_fields("t", batch(b"no")))).error_code == Refused.TOPIC

    relay.frozen = True
    admin.call("DeleteAcls", 3, filters=[acl_filter()])
    deadline = time.monotonic() + 1
    # The sequencer is asked first, as the follower will soon take over from it.
    assert_denied(users[0])
    time.sleep(max(0, deadline - time.monotonic()))
    # A broker that is cut off may close its connections instead, which gives nothing away either.
    with suppress(ConnectionError):
        assert_denied(users[1])


def test_filters_select_as_in_kafka_and_an_acl_that_cannot_match_is_refused(admin):
    admin.grant("a", "Read Topic orders", "Read Topic ord*", "Read Topic *", "Read Topic other", "Read Group orders")
    admin.grant("b", "Write Topic orders")

    def found(**fields):
        resources = admin.call("DescribeAcls", 3, **acl_filter(**fields)).resources
        return sorted(each.resource_name for each in resources for _ in each.acls)

    assert found(resource_name_filter="orders") == ["orders"] * 3
    assert found(pattern_type_filter=PREFIXED) == ["ord"]
    assert found(operation=OPERATIONS["Write"]) == found(principal_filter="User:b") == ["orders"]
    covering = {"resource_type_filter": 2, "resource_name_filter": "orders", "pattern_type_filter": MATCH}
    assert found(**covering, principal_filter="User:a") == ["*", "ord", "orders"]
    results = admin.call("DeleteAcls", 3, filters=[acl_filter(**covering), acl_filter(operation=0)]).filter_results
    assert [(it.error_code, len(it.matching_acls)) for it in results] == [(0, 4), (Error.INVALID_REQUEST, 0)]

    faults = [
        {"host": "example.com"},
        {"principal": "c"},
        {"resource_name": ""},
        {"operation": 1},
        {"resource_type": 4},
        {},
    ]
    results = admin.call("CreateAcls", 3, creations=[acl("c", "Read Topic new", **it) for it in faults]).results
    assert [it.error_code for it in results] == [*[Error.INVALID_REQUEST] * 5, Error.NONE]
    assert found() == ["new", "orders", "other"]


def test_every_denial_is_counted_and_few_are_logged(broker, new_user):
    user, began = new_user("user"), time.monotonic()
    for _ in range(300):
        user.send("Metadata", 12, topics=[{"name": "t\nforged"}])
    assert all(errors_in(user.receive()) == {Refused.TOPIC} for _ in range(300))
    assert broker.metric("sakia_denials_total", operation="Describe", resource="Topic") == 300
    lines = re.findall(r"a request was denied.*User:user.*127\.0\.0\.1.*Describe.*Topic.*forged", broker.stderr)
    assert 1 <= len(lines) <= 20 * (1 + (time.monotonic() - began) // 10)


def test_a_denial_that_could_never_match_is_refused(sakia, broker, admin):
    def run(*arguments):
        environment = {"SAKIA_USERNAME": ADMIN, "SAKIA_PASSWORD": ADMIN_PASSWORD}
        return sakia.run("acl", *arguments, "--bootstrap", broker.address, environment=environment)

    for user, flags, remedy in [
        ("nob", "-o write --topic orders,payments", "one topic or prefix"),
        ("nob", "-o write --topic orders/ --prefixed", "one topic or prefix"),
        ("nob", "-o write,read --cluster", "would deny nothing"),
        ("nob", "-o write --topic orders --group billing", "Write on Group"),
        ("Group:devs", "-o write --topic orders", "not groups"),
        ("CN=alice, O=Example", "-o all --topic *", "CN=alice,O=Example"),
    ]:
        outcome = run("deny", user, *flags.split())
        assert outcome.code != 0 and remedy in outcome.stderr, outcome.stderr
    assert admin.call("DescribeAcls", 3, **acl_filter()).resources == []
    for user in ("User:Group:devs", r"CN=a\, O=b,O=Example", "CN=alice,O=Example"):
        assert run("deny", user, "-o", "read", "--topic", ".", "--group", "a,b", "--prefixed").code == 0
