"""`sakia approval`: whatever destroys guarded data needs a proposal that another person has signed."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from harness.approvals import approvers, guard, make_keys, permit, propose, statuses
from harness.archive import fork, pins, verify
from harness.client import BROKER, EARLIEST, TOPIC
from harness.forks import on_store
from harness.logins import ADMIN, Session, secured
from harness.registry import WITH_REGISTRY, Registry, avro
from harness.rewind import EAGER, Operator, stall_segments, values
from harness.settings import try_alter
from harness.storage import STILL, wait_tiered
from harness.wait import DEADLINE_S, poll
from harness.wire import Error


@pytest.fixture(autouse=True)
def openssl(need):
    need("openssl")


def test_a_real_admin_client_is_refused_until_another_person_has_approved(sakia, serve, connect, directory):
    operator = serve(directory, **STILL)
    client = connect(operator.broker)
    for name in ("prod.orders", "scratch"):
        client.create_topic(name, 2)
        for partition in (0, 1):
            client.append(name, b"a", b"b", partition=partition)
    guard(operator, "--prefix prod.")
    admin = AdminClient({"bootstrap.servers": operator.broker.address})
    admin.delete_topics(["scratch"])["scratch"].result(DEADLINE_S)

    def refusal():
        with pytest.raises(KafkaException) as raised:
            admin.delete_topics(["prod.orders"])["prod.orders"].result(DEADLINE_S)
        assert raised.value.args[0].code() == KafkaError.POLICY_VIOLATION
        # Its version of DeleteTopics has no room for a message.
        return operator.refusal("topic delete prod.orders")

    assert "sakia approval propose delete-topic" in refusal()
    trim = permit(operator, "delete-records prod.orders")
    for done in admin.delete_records([TopicPartition("prod.orders", index, -1) for index in (0, 1)]).values():
        assert done.result(DEADLINE_S).low_watermark == 2
    deletion = propose(operator, "delete-topic prod.orders")
    assert f"{deletion} is not approved yet" in refusal()
    assert "cannot approve" in operator.refusal(f"approval approve {deletion} --key alice.key")
    declined = operator.answer(f"approval approve {deletion} --key {sakia.directory}/bob.key", b"n\n")
    assert declined.code == 1 and "delete-topic on prod.orders" in declined.text
    operator.run(f"approval approve {deletion} --key bob.key")
    operator.run(f"approval withdraw {deletion}")
    assert "was withdrawn" in refusal()
    last = permit(operator, "delete-topic prod.orders")
    poll("the gauge", lambda: operator.broker.metric("sakia_open_proposals") == 1)
    admin.delete_topics(["prod.orders"])["prod.orders"].result(DEADLINE_S)
    assert statuses(operator) == {trim: "spent", deletion: "withdrawn", last: "spent"}

    events = json.loads(on_store(sakia, directory, "audit", "--json"))["events"]
    steps = [(it["action"], it["details"].get("signer")) for it in events if it["resource"] == last]
    assert steps == [("approval.propose", "alice"), ("approval.approve", "bob"), ("approval.spend", None)]
    refused = [it for it in events if it["action"].startswith("refused.")]
    assert {(it["action"], it["resource"]) for it in refused} == {
        ("refused.topic.delete", "prod.orders"),
        ("refused.approval.approve", deletion),
    }
    assert "sakia approval propose delete-topic" in refused[0]["details"]["reason"]
    spent, deleted = events[-2:]
    assert (deleted["action"], deleted["slot"]) == ("topic.delete", spent["slot"])
    assert verify(sakia, directory)["verdict"] == "sound"


def test_a_permit_is_spent_once_by_racing_brokers_and_stays_spent_after_a_takeover(sakia, cluster, bucket, connect):
    operator = Operator(sakia, cluster.follower(), bucket)
    connect(operator.broker).create_topic("orders")
    connect(operator.broker).append("orders", *[b"x"] * 20)
    guard(operator)
    proposal = permit(operator, "delete-records orders")
    clients = [connect(broker) for broker in cluster.brokers for _ in range(3)]
    with ThreadPoolExecutor(len(clients)) as pool:
        list(pool.map(lambda at: clients[at].try_delete_records("orders", at + 1), range(len(clients))))
    start = connect(operator.broker).offset("orders", EARLIEST)
    (victim := cluster.sequencer()).kill()
    cluster.without(victim).wait_settled()
    assert connect(operator.broker).try_delete_records("orders", 20).error_code == Error.POLICY_VIOLATION
    assert start == connect(operator.broker).offset("orders", EARLIEST) > 0
    assert statuses(operator) == {proposal: "spent"}
    assert [event[0] for event in operator.events("records.delete")].count("records.delete") == 1


def test_an_administrator_who_wants_the_data_gone_finds_no_way(sakia, new_broker, directory, cleanup):
    """The administrator is a superuser and an approver, and can start brokers with any settings."""
    broker = secured(new_broker(directory, **EAGER, **WITH_REGISTRY)).start()
    operator = Operator(sakia, broker, directory).login(ADMIN)
    admin = cleanup.enter_context(Session(broker.address)).login()
    registry = Registry.of(broker).login(ADMIN)
    admin.create_topic("prod.orders", 1, {"retention.ms": "-1"})
    admin.create_topic("prod.plain")
    for topic in ("prod.orders", "prod.plain"):
        admin.append(topic, b"precious")
    registry.register("prod.orders-value", avro(id="long"))
    operator.run("cut define nightly --every 24h --keep 7 --pin")
    poll("a cut", operator.cuts)
    operator.run("history hold --for 1h")
    operator.run("freeze set --prefix prod.held --reason why")
    guard(operator, "--prefix prod.")
    make_keys(sakia.directory, "puppet")

    own = propose(operator, "delete-topic prod.orders")
    admin.add_user("bob", "All Cluster", "All Topic *")
    for key in ("alice", "puppet"):
        operator.login("bob").refusal(f"approval approve {own} --key {key}.key")
    assert admin.try_delete_records("prod.orders", -1).error_code == Error.POLICY_VIOLATION
    assert try_alter(admin, TOPIC, "prod.orders", {}, "AlterConfigs").error_code == Error.POLICY_VIOLATION
    assert try_alter(admin, BROKER, "", {"log.retention.minutes": "1"}).error_code == Error.POLICY_VIOLATION
    by_id = [{"name": None, "topic_id": admin.describe("prod.orders").topic_id}]
    assert admin.call("DeleteTopics", 6, topics=by_id).responses[0].error_code == Error.POLICY_VIOLATION
    registry.call("DELETE", "/subjects/prod.orders-value")
    assert registry.error("DELETE", "/subjects/prod.orders-value?permanent=true") == 42205
    assert broker.stop() == 0

    lax = Operator(sakia, new_broker(directory, history="1ms", **EAGER).start(), directory)
    for command in (
        "topic delete prod.orders",
        "topic config set prod.orders retention.ms=1",
        "topic config set prod.orders retention.bytes=1",
        "topic config set prod.orders cleanup.policy=compact",
        "topic config delete prod.orders retention.ms",
        "cluster config set log.retention.ms=1",
        "cluster config set log.retention.bytes=1",
        "cluster config set log.cleanup.policy=compact",
        "history set 1s",
        "history hold --release",
        "cut delete nightly",
        "cut define nightly --every 1s --keep 7 --pin",
        "freeze clear --prefix prod.held",
        "approval configure --off",
        f"approval configure {approvers('alice', 'puppet')} --prefix prod.",
    ):
        assert "is guarded" in lax.refusal(command), command
    assert lax.broker.stop() == 0
    refused = {action.removeprefix("refused.") for action, *_ in lax.events("refused.")}
    assert refused >= {"topic.delete", "records.delete", "history.set", "cut.delete", "freeze.clear", "schema.purge"}
    assert lax.events("refused.cluster.configure")[-1][2] == "User:ANONYMOUS"
    assert "is guarded" in sakia.run("history", "set", "1s", "--store", directory.url).stderr

    admin = cleanup.enter_context(Session(broker.start().address)).login()
    assert admin.values("prod.orders") == admin.values("prod.plain") == [b"precious"]
    assert operator.ask("history show")["window_ms"] == 3_600_000
    permit(operator, "purge-schema prod.orders-value")
    Registry.of(broker).login(ADMIN).call("DELETE", "/subjects/prod.orders-value?permanent=true")


def test_each_action_opens_its_own_door(serve, connect, directory):
    operator = serve(directory, **STILL)
    connect(operator.broker).create_topic("orders", 1, {"retention.ms": "-1"})
    for command in ("history hold --for 1h", "cut take kept --pin", "freeze set --all --reason why"):
        operator.run(command)
    guard(operator)
    for action, command in [
        ("clear-freeze --all", "freeze clear --all"),
        ("configure-topic orders --delete retention.ms", "topic config delete orders retention.ms"),
        ("configure-cluster log.retention.hours=24", "cluster config set log.retention.hours=24"),
        ("shorten-history 10m", "history set 10m"),
        ("release-hold", "history hold --release"),
        ("delete-cut kept@1", "cut delete kept@1"),
        (f"configure-approvals {approvers('bob', 'alice')}", f"approval configure {approvers('alice', 'bob')}"),
    ]:
        permit(operator, action)
        operator.run(command)
    assert list(statuses(operator).values()) == ["spent"] * 7


def test_a_fork_is_guarded_too_and_so_are_its_pin_and_its_grace_period(sakia, serve, connect, directory, new_directory):
    parent = serve(directory, **STILL)
    connect(parent.broker).create_topic("orders")
    connect(parent.broker).append("orders", b"precious")
    guard(parent)
    permit(parent, "delete-topic orders")
    fork(sakia, directory, forked := new_directory("child"))
    child = serve(forked, **STILL)
    assert statuses(child) == {} and values(child.broker, "orders") == [b"precious"]
    for command in ("topic delete orders", "grace end", "topic config set orders retention.ms=700000000"):
        assert "is guarded" in child.refusal(command)
    permit(child, "end-grace")
    child.run("grace end")

    (pin,) = pins(sakia, directory)
    assert "is guarded" in sakia.run("pin", "release", pin, "--store", directory.url).stderr
    release = permit(parent, f"release-pin {pin}")
    on_store(sakia, directory, "pin", "release", pin)
    parent.broker.crash_and_restart()
    poll("the permit to be spent", lambda: statuses(parent)[release] == "spent")


def test_an_undelete_is_not_cancelled_without_a_permit(serve, connect, bucket, proxy):
    operator = serve(bucket.through(proxy.address))
    client = connect(operator.broker)
    client.create_topic("orders")
    client.append("orders", b"all that is left")
    wait_tiered(operator.broker, "orders")
    client.delete_topic("orders")
    guard(operator)
    stall_segments(proxy, after=0)
    operator.run("topic undelete orders --no-wait")
    assert "is guarded" in operator.refusal("topic undelete orders --cancel")
    permit(operator, "delete-topic orders")
    operator.run("topic undelete orders --cancel")


def test_an_approver_need_be_no_administrator_and_lost_keys_take_the_bucket(sakia, new_broker, directory, cleanup):
    operator = Operator(sakia, secured(new_broker(directory, **STILL)).start(), directory)
    admin = cleanup.enter_context(Session(operator.broker.address)).login()
    admin.create_topic("orders")
    admin.add_user("viewer", "Describe Cluster")
    admin.add_user("owner", "All Topic *")
    viewer, owner = map(operator.login, ("viewer", "owner"))
    guard(operator.login(ADMIN))
    assert "Describe" in owner.refusal("approval list")
    assert "Alter" in viewer.refusal("approval configure --off")
    proposal = permit(viewer, "delete-topic orders")
    assert "TopicAuthorizationFailed" in viewer.refusal("topic delete orders")
    assert "Alter" in viewer.refusal(f"approval withdraw {proposal}")
    viewer.run(f"approval withdraw {proposal} --key carol.key")

    assert operator.broker.stop() == 0
    on_store(sakia, directory, "approval", "reset")
    operator.broker.start()
    owner.run("topic delete orders")
    assert operator.events("approval.configure")[-1][2] == "Process:approval"


def test_bad_input_is_refused_with_its_reason_and_names_stay_text(sakia, serve, connect, directory):
    operator = serve(directory, **STILL)
    connect(operator.broker).create_topic("orders")
    make_keys(sakia.directory, "alice", "bob")
    (sakia.directory / "both.pub").write_text("".join(it.read_text() for it in sakia.directory.glob("*.pub")))
    for flags, reason in [
        ("--approver alice=both.pub --approver bob=bob.pub", "2 keys"),
        (approvers("alice"), "one approver more"),
        ("--approver alice=alice.pub --approver bob=alice.pub", "no other has"),
        ("--approver alice=alice.pub --approver alice=bob.pub", "twice"),
        ("--approver alice=alice.key --approver bob=bob.pub", "PRIVATE KEY"),
        (f"--approver {'x' * 129}=alice.pub --approver bob=bob.pub", "128"),
        (f"{approvers('alice', 'bob')} --prefix 'prod.*'", "prefix"),
    ]:
        assert reason in operator.refusal(f"approval configure {flags}"), flags
    operator.run("approval configure --approver 'a\x1b[2J\nlice=alice.pub' --approver bob=bob.pub")
    for action, reason in [
        ("delete-topic odrers", "odrers"),
        ("delete-records orders --before 1=0", "no partition 1"),
        ("delete-records orders --before 0=5", "ends at 0"),
        ("configure-topic orders retention.ms=soon", "soon"),
        ("configure-topic orders --delete retension.ms", "retension.ms"),
        ("configure-cluster retention.ms=1", "retention.ms"),
        ("delete-cut nightly", "no cut nightly"),
        ("purge-schema orders-value", "no soft-deleted version"),
        ("release-hold", "no hold"),
        ("delete-records orders --before 0=0,0=1", "twice"),
        ("clear-freeze --topic orders", "no freeze"),
    ]:
        assert reason in operator.refusal(f"approval propose {action} --reason why --key alice.key"), action
    assert "--key" in operator.refusal("approval propose release-hold --reason why")
    assert "no proposal 0000abcd" in operator.refusal("approval approve abcd --key bob.key")
    assert statuses(operator) == {}

    printed = operator.run(f"approval approve {propose(operator, 'shorten-history 10m')} --key bob.key")
    assert "It shortens the history window: 1h -> 10m." in printed
    printed += operator.run("approval list") + on_store(sakia, directory, "audit")
    assert "\x1b" not in printed and "\nlice" not in printed
