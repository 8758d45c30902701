"""Errors and log lines name the API, the group, the topic or the error, and not its number."""

from harness.batches import batch
from harness.client import produce_fields
from harness.logins import secured
from harness.wait import wait_for
from harness.wire import api_key, frame, request_header


def assert_closed_with(broker, sent, *words):
    with broker.connect() as offender:
        offender.socket.sendall(sent)
        assert offender.is_closed_unanswered()
    wait_for(f"{words} in the log", lambda: any(all(it in line for it in words) for line in broker.log.splitlines()))


def test_the_log_says_for_which_request_a_connection_was_closed(broker, client, topic):
    assert_closed_with(broker, frame(request_header(71, 0)), "GetTelemetrySubscriptions version 0", "not served")
    assert_closed_with(broker, frame(request_header(4, 0)), "LeaderAndIsr version 0")
    assert_closed_with(broker, frame(request_header(api_key("Metadata"), 99)), "Metadata version 99", "0 to 13")
    assert_closed_with(broker, frame(request_header(api_key("ListOffsets"), 1)), "ListOffsets version 1", "replica_id")
    many = client.encode("DeleteGroups", 0, groups_names=[f"g{number}" for number in range(10_001)])
    assert_closed_with(broker, many, "DeleteGroups version 0", "10001 things")
    unheard = client.encode("Produce", 9, **produce_fields(topic, batch(bytes(2 << 20)), acks=0))
    assert_closed_with(broker, unheard, "Produce version 9", f"topic {topic}", "MessageTooLarge", "max.message.bytes")


def test_the_log_names_a_request_that_came_before_its_login(new_broker, directory):
    broker = secured(new_broker(directory)).start()
    assert_closed_with(broker, frame(request_header(api_key("ListGroups"), 0)), "ListGroups", "login")


def test_a_groups_error_says_which_group(client):
    join = {"member_id": "m", "rebalance_timeout_ms": 1, "topic_partitions": [], "subscribed_topic_regex": "a{2,1}"}
    answers = [
        client.call("ConsumerGroupHeartbeat", 1, group_id="billing", **join),
        client.call("ConsumerGroupHeartbeat", 1, group_id="billing", member_id="m", member_epoch=5),
        client.call("ConsumerGroupDescribe", 1, group_ids=["billing"]).groups[0],
        client.call("DescribeGroups", 6, groups=["billing"]).groups[0],
    ]
    assert [each.error_message.split(": ")[0] for each in answers] == ['group "billing"'] * 4
    assert "`a{2,1}`" in answers[0].error_message


def test_a_command_names_the_topic_and_the_setting_that_refuse_it(sakia, broker, client):
    client.create_topic("table", settings={"cleanup.policy": "compact"})
    outcome = sakia.run("produce", "table", "--bootstrap", broker.address, stdin=b"no key\n")
    assert outcome.code == 1
    assert all(words in outcome.stderr for words in ('topic "table"', "record 0", "cleanup.policy")), outcome.text
