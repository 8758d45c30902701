"""Every advertised API is served, at every advertised version."""

import struct
import uuid

import pytest
from test_delegation_tokens import TOKEN_APIS
from test_groups_versions import GROUP_APIS
from test_logins import SECURITY_APIS
from test_quotas import QUOTA_APIS
from test_replicas import REPLICA_APIS
from test_share_sessions import SHARE_APIS

from harness.batches import batch, records_in
from harness.client import LATEST, MIB, TOPIC, fetched, produce_fields, produced
from harness.wire import Error, api_key, frame, request_header


def api_versions(client, version):
    response = client.call("ApiVersions", version, client_software_name="harness", client_software_version="1")
    assert response.error_code == Error.NONE
    assert api_key("Fetch") in [each.api_key for each in response.api_keys]


def metadata(client, version):
    response = client.call("Metadata", version, topics=[{"name": "t"}])
    (topic,), (node,) = response.topics, response.brokers
    assert (topic.name, topic.error_code, node.port) == ("t", Error.NONE, client.socket.getpeername()[1])
    assert [(each.leader_id, node.node_id in each.isr_nodes) for each in topic.partitions] == [(node.node_id, True)]
    everything = client.call("Metadata", version, topics=[] if version == 0 else None)
    assert [each.name for each in everything.topics] == ["t"]


def produce(client, version):
    end = client.offset("t")
    fields = produce_fields("t", batch(b"v%d" % version))
    fields["topic_data"][0]["topic_id"] = client.describe("t").topic_id
    answer = produced(client.call("Produce", version, **fields))
    assert (answer.error_code, answer.base_offset) == (Error.NONE, end)
    assert client.values("t")[end:] == [b"v%d" % version]


def fetch(client, version):
    partitions = [{"partition": 0, "fetch_offset": 0, "partition_max_bytes": MIB}]
    topics = [{"topic": "t", "topic_id": client.describe("t").topic_id, "partitions": partitions}]
    answer = fetched(client.call("Fetch", version, topics=topics))[0]
    assert (answer.high_watermark, [record.value for record in records_in(answer.records)]) == (2, [b"a", b"b"])


def list_offsets(client, version):
    answer = client.try_list_offset("t", LATEST, version=version)
    assert (answer.error_code, answer.offset) == (Error.NONE, 2)


def offset_for_leader_epoch(client, version):
    epoch = client.describe("t").partitions[0].leader_epoch
    topics = [{"topic": "t", "partitions": [{"partition": 0, "leader_epoch": epoch}]}]
    answer = client.call("OffsetForLeaderEpoch", version, topics=topics).topics[0].partitions[0]
    assert (answer.error_code, answer.leader_epoch, answer.end_offset) == (Error.NONE, epoch, 2)


def init_producer_id(client, version):
    response = client.call("InitProducerId", version, transactional_id=None, transaction_timeout_ms=60_000)
    assert (response.error_code, response.producer_epoch) == (Error.NONE, 0)
    client.produce("t", batch(b"v", producer=(response.producer_id, 0), sequence=0))


def find_coordinator(client, version):
    response = client.call("FindCoordinator", version, key="group", coordinator_keys=["group"])
    answer = response.coordinators[0] if version >= 4 else response
    assert answer.error_code == Error.NONE
    assert {answer.node_id: f"{answer.host}:{answer.port}"} == client.brokers()


def create_topics(client, version):
    topic = {"name": f"v{version}", "num_partitions": 2, "replication_factor": 3}
    assert client.call("CreateTopics", version, topics=[topic]).topics[0].error_code == Error.NONE
    assert len(client.describe(f"v{version}").partitions) == 2


def delete_topics(client, version):
    client.create_topic("doomed")
    response = client.call("DeleteTopics", version, topic_names=["doomed"], topics=[{"name": "doomed"}])
    assert [(each.name, each.error_code) for each in response.responses] == [("doomed", Error.NONE)]
    assert client.topics() == {"t"}


def create_partitions(client, version):
    topic = {"name": "t", "count": version + 2, "assignments": None}
    assert client.call("CreatePartitions", version, topics=[topic]).results[0].error_code == Error.NONE
    assert len(client.describe("t").partitions) == version + 2


def delete_records(client, version):
    end = client.append("t", b"v") + 1
    answer = client.try_delete_records("t", end, version=version)
    assert (answer.error_code, answer.low_watermark) == (Error.NONE, end)


def describe_configs(client, version):
    resource = {"resource_type": TOPIC, "resource_name": "t", "configuration_keys": ["cleanup.policy"]}
    (result,) = client.call("DescribeConfigs", version, resources=[resource], include_synonyms=True).results
    assert [(each.name, each.value) for each in result.configs] == [("cleanup.policy", "delete")]


def list_config_resources(client, version):
    listed = client.call("ListConfigResources", version).config_resources
    assert [each.resource_name for each in listed if each.resource_type == TOPIC] == ["t"] * version


def alter(api):
    def exercise(client, version):
        value = str(1_000_000 + version)
        resource = {"resource_type": TOPIC, "resource_name": "t", "configs": [{"name": "retention.ms", "value": value}]}
        assert client.call(api, version, resources=[resource]).responses[0].error_code == Error.NONE
        assert client.settings("t")["retention.ms"] == value

    return exercise


def describe_cluster(client, version):
    response = client.call("DescribeCluster", version)
    assert response.cluster_id == client.call("Metadata", 12, topics=[]).cluster_id
    assert {each.broker_id: f"{each.host}:{each.port}" for each in response.brokers} == client.brokers()
    assert response.controller_id in client.brokers()


def describe_topic_partitions(client, version):
    (topic,) = client.call("DescribeTopicPartitions", version, topics=[{"name": "t"}]).topics
    assert (topic.error_code, topic.topic_id) == (Error.NONE, client.describe("t").topic_id)
    assert [each.leader_id for each in topic.partitions] == list(client.brokers())


def transactional_producer(client):
    response = client.call("InitProducerId", 4, transactional_id="tx", transaction_timeout_ms=60_000)
    return {"transactional_id": "tx", "producer_id": response.producer_id, "producer_epoch": response.producer_epoch}


def transaction(client):
    (state,) = client.call("DescribeTransactions", 0, transactional_ids=["tx"]).transaction_states
    return state.transaction_state, [(each.topic, each.partitions) for each in state.topics]


def add_partitions_to_txn(client, version):
    fields = transactional_producer(client) | {"topics": [{"name": "t", "partitions": [0]}]}
    unbatched = {f"v3_and_below_{name}": value for name, value in fields.items()}
    response = client.call("AddPartitionsToTxn", version, transactions=[fields], **unbatched)
    topics = (
        response.results_by_transaction[0].topic_results if version >= 4 else response.results_by_topic_v3_and_below
    )
    assert topics[0].results_by_partition[0].partition_error_code == Error.NONE
    assert transaction(client) == ("Ongoing", [("t", [0])])


def add_offsets_to_txn(client, version):
    producer = transactional_producer(client)
    assert client.call("AddOffsetsToTxn", version, group_id="group", **producer).error_code == Error.NONE
    assert transaction(client)[0] == "Ongoing"
    return producer


def end_txn(client, version):
    producer = add_offsets_to_txn(client, 3)
    assert client.call("EndTxn", version, committed=True, **producer).error_code == Error.NONE
    assert transaction(client) == ("CompleteCommit", [])


def describe_transactions(client, version):
    producer = transactional_producer(client)
    (state,) = client.call("DescribeTransactions", version, transactional_ids=["tx"]).transaction_states
    assert (state.transaction_state, state.producer_id) == ("Empty", producer["producer_id"])


def list_transactions(client, version):
    transactional_producer(client)
    assert [each.transactional_id for each in client.call("ListTransactions", version).transaction_states] == ["tx"]


def describe_producers(client, version):
    producer = client.new_producer()
    client.produce("t", batch(b"c", b"d", producer=producer, sequence=0))
    response = client.call("DescribeProducers", version, topics=[{"name": "t", "partition_indexes": [0]}])
    (active,) = response.topics[0].partitions[0].active_producers
    assert (active.producer_id, active.producer_epoch, active.last_sequence) == (*producer, 1)


def describe_log_dirs(client, version):
    (directory,) = client.call("DescribeLogDirs", version, topics=None).results
    sizes = [(topic.name, each.partition_size) for topic in directory.topics for each in topic.partitions]
    assert (directory.error_code, sizes) == (Error.NONE, [("t", len(client.read_batches("t")))])


#: The lowest and highest version of each API, and how to exercise it on a topic "t" that holds two records.
def update_features(client, version):
    def update(level, downgrade):
        row = {"feature": "sakia.format", "max_version_level": level}
        row |= {"upgrade_type": 2 if downgrade else 1} if version else {"allow_downgrade": downgrade}
        return client.call("UpdateFeatures", version, feature_updates=[row])

    kept = update(2, downgrade=False)
    assert kept.error_code == Error.NONE
    assert version == 2 or [(each.feature, each.error_code) for each in kept.results] == [("sakia.format", Error.NONE)]
    assert "would lose metadata" in update(1, downgrade=True).error_message


APIS = {
    "AddOffsetsToTxn": (0, 4, add_offsets_to_txn),
    "AddPartitionsToTxn": (0, 5, add_partitions_to_txn),
    "AlterConfigs": (0, 2, alter("AlterConfigs")),
    "ApiVersions": (0, 4, api_versions),
    "CreatePartitions": (0, 3, create_partitions),
    "CreateTopics": (2, 7, create_topics),
    "DeleteRecords": (0, 2, delete_records),
    "DeleteTopics": (1, 6, delete_topics),
    "DescribeCluster": (0, 2, describe_cluster),
    "DescribeConfigs": (1, 4, describe_configs),
    "DescribeProducers": (0, 0, describe_producers),
    "DescribeLogDirs": (1, 4, describe_log_dirs),
    "DescribeTopicPartitions": (0, 0, describe_topic_partitions),
    "DescribeTransactions": (0, 0, describe_transactions),
    "EndTxn": (0, 5, end_txn),
    "Fetch": (4, 18, fetch),
    "FindCoordinator": (0, 6, find_coordinator),
    "IncrementalAlterConfigs": (0, 1, alter("IncrementalAlterConfigs")),
    "ListConfigResources": (0, 1, list_config_resources),
    "InitProducerId": (0, 5, init_producer_id),
    "ListOffsets": (1, 10, list_offsets),
    "ListTransactions": (0, 2, list_transactions),
    "Metadata": (0, 13, metadata),
    "OffsetForLeaderEpoch": (2, 4, offset_for_leader_epoch),
    "Produce": (3, 13, produce),
    "UpdateFeatures": (0, 2, update_features),
    **REPLICA_APIS,
}


@pytest.mark.parametrize("api", APIS)
def test_every_version_is_served(client, api):
    client.create_topic("t")
    client.append("t", b"a", b"b")
    lowest, highest, exercise = APIS[api]
    for version in range(lowest, highest + 1):
        print(api, version)
        exercise(client, version)


def test_nothing_else_is_advertised_but_old_produce_versions(client):
    advertised = {each.api_key: (each.min_version, each.max_version) for each in client.call("ApiVersions", 0).api_keys}
    exercised = {
        api_key(api): (lowest, highest)
        for api, (lowest, highest, _) in (
            APIS | GROUP_APIS | SECURITY_APIS | QUOTA_APIS | SHARE_APIS | TOKEN_APIS
        ).items()
    }
    # Some librdkafka releases compress only if Produce is advertised from version 0.
    assert advertised == exercised | {api_key("Produce"): (0, 13)}


def test_api_versions_from_the_future_is_answered_in_version_0(client):
    client.socket.sendall(frame(request_header(api_key("ApiVersions"), 99, correlation_id=7) + b"\0unknown body"))
    reply = client.receive_frame()
    correlation_id, error, count = struct.unpack_from(">ihi", reply)
    assert (correlation_id, error, len(reply)) == (7, Error.UNSUPPORTED_VERSION, 10 + 6 * count)
    assert (api_key("ApiVersions"), 0, 4) in struct.iter_unpack(">hhh", reply[10:])
    assert client.topics() == set()


def test_an_unknown_topic_id_has_its_own_error(client):
    topic_id = uuid.uuid4()
    topic_data = [{"topic_id": topic_id, "partition_data": [{"index": 0, "records": batch(b"v")}]}]
    topics = [{"topic_id": topic_id, "partitions": [{"partition": 0, "partition_max_bytes": MIB}]}]
    answers = [
        produced(client.call("Produce", 13, acks=-1, timeout_ms=30_000, topic_data=topic_data)),
        fetched(client.call("Fetch", 16, topics=topics))[0],
        client.call("Metadata", 12, topics=[{"topic_id": topic_id, "name": None}]).topics[0],
        client.call("DeleteTopics", 6, topics=[{"topic_id": topic_id}]).responses[0],
    ]
    assert [answer.error_code for answer in answers] == [Error.UNKNOWN_TOPIC_ID] * 4
