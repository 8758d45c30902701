"""What operators can see of transactions."""

from contextlib import closing

import kafka
import pytest

from harness.batches import batch
from harness.transactor import Transactor
from harness.wire import Error


@pytest.fixture
def writers(client):
    """One producer in each state, named after it."""
    client.create_topic("t", 3)
    names = ["Empty", "Ongoing", "CompleteCommit", "CompleteAbort"]
    writers = {name: Transactor(client, name, 1, timeout_ms=700_000) for name in names}
    for name in reversed(names[1:]):
        writers[name].write("t", b"a", b"b")
    writers["Ongoing"].write("t", b"c", partition=2)
    writers["CompleteCommit"].commit()
    writers["CompleteAbort"].abort()
    return writers


def test_transactions_are_described(client, writers):
    *known, unknown = client.call("DescribeTransactions", 0, transactional_ids=[*writers, "nobody"]).transaction_states
    assert unknown.error_code == Error.TRANSACTIONAL_ID_NOT_FOUND
    for (name, writer), answer in zip(writers.items(), known, strict=True):
        assert (answer.error_code, answer.transaction_state, answer.transaction_timeout_ms) == (0, name, 700_000)
        assert (answer.producer_id, answer.producer_epoch) == (writer.producer_id, writer.epoch)
        assert (answer.transaction_start_time_ms > 0) == (name != "Empty")
        partitions = [(each.topic, each.partitions) for each in answer.topics]
        assert partitions == ([("t", [0, 2])] if name == "Ongoing" else [])


def test_transactions_are_listed_by_each_filter(client, writers):
    def listed(**filters):
        response = client.call("ListTransactions", 2, **filters)
        assert response.error_code == Error.NONE
        return {each.transactional_id for each in response.transaction_states}

    assert listed() == set(writers)
    assert listed(state_filters=["Ongoing", "PrepareCommit"]) == {"Ongoing"}
    assert listed(producer_id_filters=[writers["Empty"].producer_id]) == {"Empty"}
    assert listed(transactional_id_pattern="Complete.*") == {"CompleteCommit", "CompleteAbort"}
    assert listed(transactional_id_pattern="Complete") == set()
    assert listed(state_filters=["Ongoing"], duration_filter=3_600_000) == set()
    assert listed(state_filters=["Ongoing"], duration_filter=0) == {"Ongoing"}
    assert client.call("ListTransactions", 0, state_filters=["Odd"]).unknown_state_filters == ["Odd"]
    assert (
        client.call("ListTransactions", 2, transactional_id_pattern="(").error_code == Error.INVALID_REGULAR_EXPRESSION
    )


def test_producers_are_described_with_the_start_of_their_open_transaction(client, writers):
    idempotent = client.new_producer()
    client.produce("t", batch(b"v", producer=idempotent, sequence=0))
    (topic,) = client.call("DescribeProducers", 0, topics=[{"name": "t", "partition_indexes": [0, 1, 9]}]).topics
    busy, idle, unknown = topic.partitions
    assert (idle.active_producers, unknown.error_code) == ([], Error.UNKNOWN_TOPIC_OR_PARTITION)
    assert {it.producer_id: (it.last_sequence, it.current_txn_start_offset) for it in busy.active_producers} == {
        writers["CompleteAbort"].producer_id: (1, -1),
        writers["CompleteCommit"].producer_id: (1, -1),
        writers["Ongoing"].producer_id: (1, 4),
        idempotent[0]: (0, -1),
    }


def test_kafka_python_lists_and_describes_them(broker, writers):
    with closing(kafka.KafkaAdminClient(bootstrap_servers=broker.address)) as admin:
        listed = [each for share in admin.list_transactions().values() for each in share]
        assert {each.transactional_id: each.state for each in listed} == {name: name for name in writers}
        assert admin.describe_transactions(["Ongoing"])["Ongoing"].producer_id == writers["Ongoing"].producer_id
        partition = kafka.TopicPartition("t", 2)
        (producer,) = admin.describe_producers([partition])[partition].active_producers
        assert producer.producer_id == writers["Ongoing"].producer_id
        assert admin.find_hanging_transactions() == []


def test_a_verification_adds_nothing(client, writers):
    def verify(partition):
        asked = {
            **writers["Ongoing"].identity,
            "verify_only": True,
            "topics": [{"name": "t", "partitions": [partition]}],
        }
        (result,) = client.call("AddPartitionsToTxn", 4, transactions=[asked]).results_by_transaction
        return result.topic_results[0].results_by_partition[0].partition_error_code

    assert [verify(0), verify(1), verify(1)] == [Error.NONE, Error.INVALID_TXN_STATE, Error.INVALID_TXN_STATE]
