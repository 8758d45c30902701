"""The common requests as methods. None of them retries, so a test sees exactly what one broker answered."""

from collections.abc import Mapping
from typing import Any

from harness.batches import Record, batch, records_in
from harness.wire import Connection, Error

#: The special timestamps of ListOffsets.
LATEST, EARLIEST, MAX_TIMESTAMP, EARLIEST_LOCAL = -1, -2, -3, -4

#: The kinds of resource that have settings.
TOPIC, BROKER, GROUP = 2, 4, 32

MIB = 1 << 20


def produce_fields(
    topic: str, records: bytes | None, partition: int = 0, acks: int = -1, timeout_ms: int = 30_000
) -> dict[str, Any]:
    topic_data = [{"name": topic, "partition_data": [{"index": partition, "records": records}]}]
    return {"acks": acks, "timeout_ms": timeout_ms, "topic_data": topic_data}


def fetch_fields(topic: str, offsets: Mapping[int, int], partition_max_bytes: int = MIB, **rest: Any) -> dict[str, Any]:
    """A Fetch of version 12 or lower, from the given offset of each partition."""
    partitions = [
        {"partition": partition, "fetch_offset": offset, "partition_max_bytes": partition_max_bytes}
        for partition, offset in offsets.items()
    ]
    return {"topics": [{"topic": topic, "partitions": partitions}] if partitions else [], **rest}


def produced(response: Any) -> Any:
    """The result for the only partition of a Produce response."""
    (topic,) = response.responses
    (partition,) = topic.partition_responses
    return partition


def fetched(response: Any) -> dict[int, Any]:
    """The partitions of a Fetch response for one topic."""
    assert response.error_code == Error.NONE, response
    return {partition.partition_index: partition for topic in response.responses for partition in topic.partitions}


def _succeeded(result: Any) -> Any:
    assert result.error_code == Error.NONE, result
    return result


class Client(Connection):
    """Methods named `try_...` return the broker's answer, whatever it is. The others insist on success."""

    def try_create_topic(
        self, name: str, partitions: int = 1, settings: Mapping[str, str] | None = None, **fields: Any
    ) -> Any:
        configs = [{"name": key, "value": value} for key, value in (settings or {}).items()]
        topic = {"name": name, "num_partitions": partitions, "replication_factor": -1, "configs": configs, **fields}
        return self.call("CreateTopics", 7, topics=[topic]).topics[0]

    def create_topic(self, name: str, partitions: int = 1, settings: Mapping[str, str] | None = None) -> Any:
        return _succeeded(self.try_create_topic(name, partitions, settings))

    def create_spread_topic(self, name: str, partitions: int, settings: Mapping[str, str] | None = None) -> int:
        """Adds partitions until every broker leads one, so that no broker dies unnoticed. Returns their count."""
        self.create_topic(name, partitions, settings)
        for count in range(partitions, partitions + 100):
            if set(self.leaders(name).values()) == set(self.brokers().values()):
                return count
            grown = {"name": name, "count": count + 1, "assignments": None}
            _succeeded(self.call("CreatePartitions", 3, topics=[grown], timeout_ms=30_000).results[0])
        raise AssertionError(f"some broker leads no partition of {name}")

    def delete_topic(self, name: str) -> None:
        _succeeded(self.call("DeleteTopics", 5, topic_names=[name], timeout_ms=30_000).responses[0])

    def try_describe(self, topic: str, create: bool = False) -> Any:
        return self.call("Metadata", 12, topics=[{"name": topic}], allow_auto_topic_creation=create).topics[0]

    def describe(self, topic: str) -> Any:
        return _succeeded(self.try_describe(topic))

    def topics(self) -> set[str]:
        return {topic.name for topic in self.call("Metadata", 12, topics=None).topics}

    def brokers(self) -> dict[int, str]:
        """The address of each node id."""
        return _addresses(self.call("Metadata", 12, topics=[]))

    def leaders(self, topic: str) -> dict[int, str]:
        """The address that each partition is steered to."""
        response = self.call("Metadata", 12, topics=[{"name": topic}], allow_auto_topic_creation=False)
        addresses = _addresses(response)
        return {each.partition_index: addresses[each.leader_id] for each in _succeeded(response.topics[0]).partitions}

    def settings(self, topic: str) -> dict[str, str]:
        resource = {"resource_type": TOPIC, "resource_name": topic, "configuration_keys": None}
        result = _succeeded(self.call("DescribeConfigs", 4, resources=[resource]).results[0])
        return {config.name: config.value for config in result.configs}

    def new_producer(self) -> tuple[int, int]:
        """A producer id and its epoch."""
        response = _succeeded(self.call("InitProducerId", 4, transactional_id=None, transaction_timeout_ms=60_000))
        return response.producer_id, response.producer_epoch

    def try_produce(self, topic: str, records: bytes | None, partition: int = 0, version: int = 9) -> Any:
        return produced(self.call("Produce", version, **produce_fields(topic, records, partition)))

    def produce(self, topic: str, records: bytes, partition: int = 0) -> int:
        """Returns the base offset."""
        return int(_succeeded(self.try_produce(topic, records, partition)).base_offset)

    def append(self, topic: str, *values: bytes, partition: int = 0) -> int:
        """Produces the values as one batch, and returns the base offset."""
        return self.produce(topic, batch(*values), partition)

    def try_fetch(self, topic: str, offset: int, partition: int = 0, **fields: Any) -> Any:
        return fetched(self.call("Fetch", 12, **fetch_fields(topic, {partition: offset}, **fields)))[partition]

    def read_batches(self, topic: str, partition: int = 0) -> bytes:
        """The partition's whole log, as it is served."""
        offset, end = self.offset(topic, EARLIEST, partition), self.offset(topic, LATEST, partition)
        log = bytearray()
        while offset < end:
            answer = _succeeded(self.try_fetch(topic, offset, partition, max_wait_ms=30_000, min_bytes=1))
            assert answer.records, f"offset {offset} is below the log end {end}, but was not served"
            log += answer.records
            offset = records_in(answer.records)[-1].offset + 1
        return bytes(log)

    def read(self, topic: str, partition: int = 0) -> list[Record]:
        return records_in(self.read_batches(topic, partition))

    def values(self, topic: str, partition: int = 0) -> list[bytes | None]:
        return [record.value for record in self.read(topic, partition)]

    def try_list_offset(self, topic: str, timestamp: int, partition: int = 0, version: int = 8) -> Any:
        topics = [{"name": topic, "partitions": [{"partition_index": partition, "timestamp": timestamp}]}]
        return self.call("ListOffsets", version, replica_id=-1, topics=topics).topics[0].partitions[0]

    def offset(self, topic: str, timestamp: int = LATEST, partition: int = 0) -> int:
        return int(_succeeded(self.try_list_offset(topic, timestamp, partition)).offset)

    def try_delete_records(self, topic: str, before: int, partition: int = 0, version: int = 2) -> Any:
        topics = [{"name": topic, "partitions": [{"partition_index": partition, "offset": before}]}]
        return self.call("DeleteRecords", version, topics=topics, timeout_ms=30_000).topics[0].partitions[0]


def _addresses(metadata: Any) -> dict[int, str]:
    return {broker.node_id: f"{broker.host}:{broker.port}" for broker in metadata.brokers}
