"""Share groups: a member that is made by hand on a raw connection, the requests for offsets, and a real consumer."""

import uuid
from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import Any

from confluent_kafka import ShareConsumer

from harness.batches import Record, records_in
from harness.client import BROKER, GROUP, MIB, Client
from harness.groups import Partition
from harness.logins import errors_in
from harness.settings import alter
from harness.wait import wait_for

#: The types of acknowledgement.
GAP, ACCEPT, RELEASE, REJECT, RENEW = range(5)
#: The group of a test that needs only one.
WORKERS = "workers"
#: The epoch that leaves a group, or closes a session.
FINAL = -1

LOCK = "share.record.lock.duration.ms"
LOCKS = "share.partition.max.record.locks"
DELIVERIES = "share.delivery.count.limit"
FIRST_OFFSET = "share.auto.offset.reset"
DEAD_LETTERS = "errors.deadletterqueue.topic.name"
COPIES = "errors.deadletterqueue.copy.record.enable"

#: No lock or session runs out on a busy machine, unless a test asks for a short one.
PATIENT = {
    "group.share.min.record.lock.duration.ms": "1000",
    "group.share.max.record.lock.duration.ms": "3600000",
    "group.share.record.lock.duration.ms": "600000",
    "group.share.min.session.timeout.ms": "1",
    "group.share.max.session.timeout.ms": "600000",
    "group.share.session.timeout.ms": "600000",
    "group.share.min.heartbeat.interval.ms": "1",
    "group.share.heartbeat.interval.ms": "200",
}


class ShareError(IntEnum):
    """Kafka's error codes for share groups, beyond those of other groups."""

    FENCED_MEMBER_EPOCH = 110
    INVALID_RECORD_STATE = 121
    SHARE_SESSION_NOT_FOUND = 122
    INVALID_SHARE_SESSION_EPOCH = 123
    SHARE_SESSION_LIMIT_REACHED = 133


def configure(client: Client, settings: Mapping[str, str | None], group: str = WORKERS) -> None:
    alter(client, GROUP, group, settings)


def prepare(client: Client, settings: Mapping[str, str] | None = None, group: str = WORKERS) -> None:
    """Makes the cluster patient, and has the group begin each partition at its start."""
    alter(client, BROKER, "", PATIENT)
    configure(client, {FIRST_OFFSET: "earliest", **(settings or {})}, group)


def numbers(offsets: Iterable[int]) -> list[bytes]:
    """Values that name their offsets."""
    return [b"%d" % offset for offset in offsets]


def counted(offsets: Iterable[int], deliveries: int = 1) -> dict[int, int]:
    """A loan of these offsets, all with one delivery count."""
    return dict.fromkeys(offsets, deliveries)


def ranges_of(types: Mapping[int, int]) -> list[dict[str, Any]]:
    """The acknowledgement of each offset, as the clients send it."""
    ranges: list[dict[str, Any]] = []
    for offset, kind in sorted(types.items()):
        if not ranges or ranges[-1]["last_offset"] != offset - 1:
            ranges.append({"first_offset": offset, "acknowledge_types": []})
        ranges[-1]["last_offset"] = offset
        ranges[-1]["acknowledge_types"].append(kind)
    for each in ranges:
        if len(set(each["acknowledge_types"])) == 1:
            del each["acknowledge_types"][1:]
    return ranges


def partitions_in(response: Any) -> dict[int, Any]:
    """Of a ShareFetch or ShareAcknowledge response for one topic."""
    assert not response.error_code, response
    return {each.partition_index: each for topic in response.responses for each in topic.partitions}


def loan_in(partition: Any) -> dict[int, int]:
    """The delivery count of each offset that is lent."""
    assert not partition.error_code and not partition.acknowledge_error_code, partition
    lent = [
        (offset, each.delivery_count)
        for each in partition.acquired_records
        for offset in range(each.first_offset, each.last_offset + 1)
    ]
    assert [offset for offset, _ in lent] == sorted(dict(lent)), f"the ranges do not rise: {partition.acquired_records}"
    return dict(lent)


class Worker:
    """A member that reads one partition, and does only what it is told. It need not join in order to fetch."""

    def __init__(
        self, client: Client, topic: str, group: str = WORKERS, partition: int = 0, member_id: str | None = None
    ) -> None:
        self.client, self.topic, self.group, self.partition = client, topic, group, partition
        self.id = member_id or str(uuid.uuid4())
        self.topic_id = client.describe(topic).topic_id
        self.member_epoch = self.session_epoch = 0
        #: Each record that it was ever lent, by offset.
        self.records: dict[int, Record] = {}

    def try_heartbeat(self, **fields: Any) -> Any:
        topics = None if self.member_epoch else [self.topic]
        usual = {"group_id": self.group, "member_id": self.id, "member_epoch": self.member_epoch}
        response = self.client.call("ShareGroupHeartbeat", 1, **{**usual, "subscribed_topic_names": topics, **fields})
        if not response.error_code:
            self.member_epoch = max(response.member_epoch, 0)
        return response

    def heartbeat(self, **fields: Any) -> Any:
        response = self.try_heartbeat(**fields)
        assert not response.error_code, response
        return response

    def join(self, **fields: Any) -> "Worker":
        self.heartbeat(**fields)
        return self

    def leave(self) -> None:
        assert self.heartbeat(member_epoch=FINAL).member_epoch == FINAL

    def topics(self, ranges: list[dict[str, Any]]) -> list[dict[str, Any]]:
        partition = {"partition_index": self.partition, "acknowledgement_batches": ranges}
        return [{"topic_id": self.topic_id, "partitions": [partition]}]

    def send(self, api: str, types: Mapping[int, int] | None = None, version: int = 2, **fields: Any) -> None:
        """Sends the session's next request, with these acknowledgements. One that names its own epoch uses none up."""
        usual = {
            "group_id": self.group,
            "member_id": self.id,
            "share_session_epoch": self.session_epoch,
            "is_renew_ack": RENEW in (types or {}).values(),
            "topics": self.topics(ranges_of(types or {})),
        }
        self.session_epoch += "share_session_epoch" not in fields
        self.client.send(api, version, **{**usual, **fields})

    def send_fetch(self, limit: int = 10_000, types: Mapping[int, int] | None = None, **fields: Any) -> None:
        """By default it waits for a record, and `limit` is strict."""
        usual = {"max_wait_ms": 30_000, "min_bytes": 1, "max_bytes": 8 * MIB, "share_acquire_mode": 1}
        self.send("ShareFetch", types, **{**usual, "max_records": limit, "batch_size": limit, **fields})

    def try_fetch(self, limit: int = 10_000, types: Mapping[int, int] | None = None, **fields: Any) -> Any:
        self.send_fetch(limit, types, **fields)
        return self.client.receive()

    def receive_loan(self) -> dict[int, int]:
        partition = partitions_in(self.client.receive()).get(self.partition)
        if partition is None:
            return {}
        loan = loan_in(partition)
        self.records |= {each.offset: each for each in records_in(partition.records) if each.offset in loan}
        return loan

    def fetch(self, limit: int = 10_000, types: Mapping[int, int] | None = None, **fields: Any) -> dict[int, int]:
        self.send_fetch(limit, types, **fields)
        return self.receive_loan()

    def take(self, count: int) -> dict[int, int]:
        """Fetches until it has been lent so many records."""
        taken: dict[int, int] = {}

        def has_enough() -> bool:
            loan = self.fetch(count - len(taken), max_wait_ms=1000)
            assert not loan.keys() & taken.keys(), f"it was lent {loan} while it held {taken}"
            taken.update(loan)
            return len(taken) >= count

        wait_for(f"{count} records", has_enough)
        return taken

    def gets_nothing(self) -> bool:
        return not self.fetch(max_wait_ms=300)

    def open(self, client: Client | None = None) -> "Worker":
        """Opens a new session, on another connection if one is given, and takes no record."""
        self.client, self.session_epoch = client or self.client, 0
        assert not self.fetch(0)
        return self

    def close(self, types: Mapping[int, int] | None = None) -> None:
        assert not errors_in(self.try_acknowledge(types or {}, share_session_epoch=FINAL))
        self.session_epoch = 0

    def try_acknowledge(self, types: Mapping[int, int], **fields: Any) -> Any:
        self.send("ShareAcknowledge", types, **fields)
        return self.client.receive()

    def outcome(self, types: Mapping[int, int], **fields: Any) -> int:
        """The partition's error code for these acknowledgements."""
        return int(partitions_in(self.try_acknowledge(types, **fields))[self.partition].error_code)

    def acknowledge(self, kind: int, offsets: Iterable[int]) -> None:
        assert not (code := self.outcome(dict.fromkeys(offsets, kind))), code


def describe(client: Client, group: str = WORKERS, **fields: Any) -> Any:
    return client.call("ShareGroupDescribe", 1, group_ids=[group], **fields).groups[0]


def progress(client: Client, group: str = WORKERS) -> dict[Partition, tuple[int, int]]:
    """The start offset and the lag of each partition that the group has begun."""
    response = client.call("DescribeShareGroupOffsets", 1, groups=[{"group_id": group, "topics": None}])
    assert not errors_in(response), response
    return {
        (topic.topic_name, each.partition_index): (each.start_offset, each.lag)
        for topic in response.groups[0].topics
        for each in topic.partitions
    }


def wait_progress(client: Client, topic: str, start: int, lag: int, group: str = WORKERS) -> None:
    """Of partition 0."""
    try:
        wait_for(f"start offset {start} and lag {lag}", lambda: progress(client, group).get((topic, 0)) == (start, lag))
    except TimeoutError as error:
        raise TimeoutError(f"{error}; the group is at {progress(client, group)}") from None


def starts_of(topic: str, starts: Mapping[int, int]) -> list[dict[str, Any]]:
    """The `topics` of AlterShareGroupOffsets."""
    partitions = [{"partition_index": index, "start_offset": start} for index, start in starts.items()]
    return [{"topic_name": topic, "partitions": partitions}]


def set_starts(client: Client, topic: str, starts: Mapping[int, int], group: str = WORKERS) -> set[int]:
    """Returns the errors."""
    return errors_in(client.call("AlterShareGroupOffsets", 0, group_id=group, topics=starts_of(topic, starts)))


def delete_starts(client: Client, topic: str, group: str = WORKERS) -> set[int]:
    """Returns the errors."""
    return errors_in(client.call("DeleteShareGroupOffsets", 0, group_id=group, topics=[{"topic_name": topic}]))


def share_consumer(
    bootstrap: str, topic: str, settings: Mapping[str, Any] | None = None, group: str = WORKERS
) -> ShareConsumer:
    consumer = ShareConsumer({"bootstrap.servers": bootstrap, "group.id": group, **(settings or {})})
    consumer.subscribe([topic])
    return consumer
