"""A transactional producer made of raw requests, and a reader of committed records. Neither retries."""

from collections.abc import Mapping
from typing import Any

from harness.batches import TRANSACTIONAL, batch, batches_in
from harness.client import LATEST, MIB, Client, produce_fields, produced
from harness.wire import Error

READ_COMMITTED = 1


class Transactor:
    """`protocol` is the transaction version: 1 names each partition first, and 2 has an epoch for each transaction.

    A `copy.copy` is the same producer at this moment, whose requests can then arrive late.
    """

    def __init__(self, client: Client, name: str, protocol: int, timeout_ms: int = 600_000) -> None:
        self.client, self.name, self.protocol, self.timeout_ms = client, name, protocol, timeout_ms
        self.producer_id, self.epoch = -1, -1
        self._sequences: Mapping[tuple[str, int], int] = {}
        assert self.try_init() == Error.NONE

    @property
    def identity(self) -> dict[str, Any]:
        return {"transactional_id": self.name, "producer_id": self.producer_id, "producer_epoch": self.epoch}

    def try_init(self) -> int:
        """Takes the transactional id, or asks for the next epoch if it has held it."""
        response = self.client.call("InitProducerId", 4, transaction_timeout_ms=self.timeout_ms, **self.identity)
        return self._adopt(response)

    def try_add(self, topic: str, *partitions: int, version: int = 3) -> list[int]:
        topics = [{"name": topic, "partitions": list(partitions)}]
        old_fields = {f"v3_and_below_{name}": value for name, value in {**self.identity, "topics": topics}.items()}
        transactions = [{**self.identity, "topics": topics}]
        response = self.client.call("AddPartitionsToTxn", version, transactions=transactions, **old_fields)
        if version >= 4:
            (result,) = response.results_by_transaction[0].topic_results
        else:
            (result,) = response.results_by_topic_v3_and_below
        return [each.partition_error_code for each in result.results_by_partition]

    def try_produce(self, topic: str, *values: bytes, partition: int = 0) -> Any:
        """Only the Produce request."""
        sequence = self._sequences.get((topic, partition), 0)
        records = batch(*values, attributes=TRANSACTIONAL, producer=(self.producer_id, self.epoch), sequence=sequence)
        fields = produce_fields(topic, records, partition)
        answer = produced(self.client.call("Produce", 10 + self.protocol, transactional_id=self.name, **fields))
        if answer.error_code == Error.NONE:
            self._sequences = {**self._sequences, (topic, partition): sequence + len(values)}
        return answer

    def write(self, topic: str, *values: bytes, partition: int = 0) -> int:
        """Returns the base offset."""
        if self.protocol == 1:
            assert self.try_add(topic, partition) == [Error.NONE]
        answer = self.try_produce(topic, *values, partition=partition)
        assert answer.error_code == Error.NONE, answer
        return int(answer.base_offset)

    def try_commit_offset(self, group: str, topic: str, offset: int, partition: int = 0, **member: Any) -> int:
        if self.protocol == 1 and (
            error := self.client.call("AddOffsetsToTxn", 3, group_id=group, **self.identity).error_code
        ):
            return int(error)
        topics = [{"name": topic, "partitions": [{"partition_index": partition, "committed_offset": offset}]}]
        version = 3 + self.protocol
        response = self.client.call(
            "TxnOffsetCommit", version, group_id=group, topics=topics, **self.identity, **member
        )
        return int(response.topics[0].partitions[0].error_code)

    def try_end(self, commit: bool) -> int:
        response = self.client.call("EndTxn", 3 + self.protocol, committed=commit, **self.identity)
        return self._adopt(response) if self.protocol == 2 else int(response.error_code)

    def commit(self) -> None:
        assert self.try_end(commit=True) == Error.NONE

    def abort(self) -> None:
        assert self.try_end(commit=False) == Error.NONE

    def _adopt(self, response: Any) -> int:
        if response.error_code == Error.NONE:
            self.producer_id, self.epoch, self._sequences = response.producer_id, response.producer_epoch, {}
        return int(response.error_code)


def stable_offset(client: Client, topic: str, partition: int = 0) -> int:
    topics = [{"name": topic, "partitions": [{"partition_index": partition, "timestamp": LATEST}]}]
    response = client.call("ListOffsets", 8, replica_id=-1, isolation_level=READ_COMMITTED, topics=topics)
    answer = response.topics[0].partitions[0]
    assert answer.error_code == Error.NONE, answer
    return int(answer.offset)


def committed_in(answer: Any) -> list[bytes]:
    """The values that a `read_committed` consumer takes from one partition of one Fetch response."""
    aborts = {(each.first_offset, each.producer_id) for each in answer.aborted_transactions or []}
    aborting: set[int] = set()
    values = []
    for each in batches_in(answer.records):
        begun = {abort for abort in aborts if abort[0] <= each.last_offset}
        aborts -= begun
        aborting |= {producer_id for _, producer_id in begun}
        if each.is_control_batch:
            if next(iter(each)).type == 0:
                aborting.discard(each.producer_id)
        elif not (each.is_transactional and each.producer_id in aborting):
            values += [record.value for record in each]
    return values


def read_committed(client: Client, topic: str, partition: int = 0, start: int = 0, limit: int = MIB) -> list[bytes]:
    """The committed values below the last stable offset, in fetches of `limit` bytes."""
    values: list[bytes] = []
    end = stable_offset(client, topic, partition)
    while start < end:
        wait = {"max_wait_ms": 30_000, "min_bytes": 1}
        answer = client.try_fetch(
            topic, start, partition, partition_max_bytes=limit, isolation_level=READ_COMMITTED, **wait
        )
        assert answer.error_code == Error.NONE and answer.records, answer
        values += committed_in(answer)
        start = batches_in(answer.records)[-1].last_offset + 1
    return values
