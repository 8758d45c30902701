"""A running broker's log level, through Kafka's broker-logger resource and `sakia cluster log-level`."""

import json
import re
import socket
from contextlib import closing

from kafka.admin import ConfigResource, KafkaAdminClient

from harness.cluster import Cluster
from harness.logins import Refused, Session, secured
from harness.wait import wait_for
from harness.wire import Error

LOGGERS = 8
SET, DELETE, APPEND = 0, 1, 2
KNOCK = "closed a connection on the peer port"


def node_id(client, broker):
    return next(str(number) for number, address in client.brokers().items() if address == broker.address)


def alter(client, node, *changes, **fields):
    configs = [{"name": name, "config_operation": operation, "value": value} for name, operation, value in changes]
    resource = {"resource_type": LOGGERS, "resource_name": node, "configs": configs}
    return client.call("IncrementalAlterConfigs", 1, resources=[resource], **fields).responses[0]


def describe(client, node):
    resource = {"resource_type": LOGGERS, "resource_name": node, "configuration_keys": None}
    return client.call("DescribeConfigs", 4, resources=[resource]).results[0]


def levels(client, node):
    return {each.name: each.value for each in describe(client, node).configs}


def knock(broker):
    """Causes an event at the debug level, in `sakia_broker`."""
    host, port = broker.peer_address.split(":")
    with socket.create_connection((host, int(port))) as stranger:
        stranger.sendall(b"no TLS here\r\n")
        stranger.recv(100)


def test_a_client_changes_what_is_logged_and_the_log_says_who_did(new_broker, bucket, connect):
    broker = new_broker(bucket, log_level="error").start()
    client = connect(broker, client_id="operator")
    node = node_id(client, broker)
    knock(broker)
    with closing(KafkaAdminClient(bootstrap_servers=broker.address, client_id="on-call")) as admin:
        admin.alter_configs([ConfigResource("BROKER_LOGGER", node, {"sakia_broker": "DEBUG"})], raise_on_unknown=False)
    assert KNOCK not in broker.stderr
    assert re.search(
        r'logger="sakia_broker" to="DEBUG" principal="User:ANONYMOUS" .* client_id="on-call"', broker.stderr
    )
    knock(broker)
    wait_for("the event", lambda: KNOCK in broker.stderr)
    assert {each.config_source for each in describe(client, node).configs} == {6}

    assert not alter(client, node, ("root", SET, "TRACE")).error_code
    assert levels(client, node) | {"sakia_broker": "TRACE"} == dict.fromkeys(levels(client, node), "TRACE")
    assert levels(client, node)["sakia_broker"] == "DEBUG"
    # The store's client would trace this request, with its signature.
    client.create_topic("events")
    assert not alter(client, node, ("root", SET, "FATAL"), ("sakia_broker", DELETE, None)).error_code
    assert set(levels(client, node).values()) == {"FATAL"}
    assert 'logger="root" to="FATAL"' in broker.stderr
    assert not re.findall(r"(?:TRACE|DEBUG| INFO) (?!sakia).*", broker.stderr)

    broker.crash_and_restart()
    assert set(levels(connect(broker), node).values()) == {"ERROR"}


def test_a_change_is_checked_as_kafka_checks_it(broker, client):
    node = node_id(client, broker)
    before = levels(client, node)
    for change, code, said in [
        (("hyper", SET, "TRACE"), Error.INVALID_CONFIG, "hyper"),
        (("kafka.server", DELETE, None), Error.INVALID_CONFIG, "sakia_broker"),
        (("root", SET, "debug"), Error.INVALID_CONFIG, "DEBUG"),
        (("root", DELETE, None), Error.INVALID_REQUEST, "root"),
        (("root", APPEND, "DEBUG"), Error.INVALID_REQUEST, "root"),
    ]:
        answer = alter(client, node, ("sakia_wal", SET, "TRACE"), change)
        assert (answer.error_code, said in answer.error_message) == (code, True), answer
    for other in ("", "one", "77"):
        assert alter(client, other, ("root", SET, "TRACE")).error_code == Error.INVALID_REQUEST
        assert describe(client, other).error_code == Error.INVALID_REQUEST
    resource = {"resource_type": LOGGERS, "resource_name": node, "configs": [{"name": "root", "value": "TRACE"}]}
    assert client.call("AlterConfigs", 2, resources=[resource]).responses[0].error_code == Error.INVALID_REQUEST
    assert not alter(client, node, ("root", SET, "TRACE"), validate_only=True).error_code
    assert levels(client, node) == before


def test_the_levels_need_the_clusters_acls(new_broker, directory, cleanup):
    broker = secured(new_broker(directory)).start()
    admin = cleanup.enter_context(Session(broker.address)).login()
    admin.add_user("alice")
    alice = cleanup.enter_context(Session(broker.address)).login("alice")
    node = node_id(admin, broker)
    assert describe(alice, node).error_code == Refused.CLUSTER
    admin.grant("alice", "DescribeConfigs Cluster")
    assert levels(alice, node)
    assert alter(alice, node, ("root", SET, "WARN")).error_code == Refused.CLUSTER
    admin.grant("alice", "AlterConfigs Cluster")
    assert not alter(alice, node, ("root", SET, "WARN")).error_code
    assert 'principal="User:alice"' in broker.stderr


def test_the_command_reaches_every_broker_or_one(sakia, new_broker, bucket, connect):
    cluster = Cluster([new_broker(bucket, log_level="info") for _ in range(2)]).start()
    first, second = (int(node_id(connect(broker), broker)) for broker in cluster.brokers)

    def run(words, code=0):
        outcome = sakia.run("cluster", "log-level", *words.split(), "--bootstrap", cluster.brokers[0].address)
        assert outcome.code == code, outcome.text
        return outcome

    def of_wal(words=""):
        listed = json.loads(run(f"{words} --json").stdout)["loggers"]
        return {each["broker"]: each["level"] for each in listed if each["logger"] == "sakia_wal"}

    assert of_wal() == {first: "INFO", second: "INFO"}
    assert of_wal("warn") == {first: "WARN", second: "WARN"}
    assert f"{second} sakia_wal DEBUG" in " ".join(run(f"debug --logger sakia_wal --broker {second}").text.split())
    assert of_wal() == {first: "WARN", second: "DEBUG"}
    assert of_wal("--reset --logger sakia_wal") == {first: "WARN", second: "WARN"}
    assert "no broker has the id 77" in run("debug --broker 77", code=1).stderr
    assert "there is no logger" in run("--logger wal", code=1).stderr
    assert alter(connect(cluster.brokers[0]), str(second), ("root", SET, "INFO")).error_code == Error.INVALID_REQUEST
