"""ShareFetch and ShareAcknowledge on the wire: sessions, the shape of a loan, waiting, and requests that are wrong."""

import uuid

import pytest

from harness.batches import batches_in
from harness.logins import errors_in
from harness.shares import (
    ACCEPT,
    FINAL,
    LOCK,
    RELEASE,
    RENEW,
    ShareError,
    Worker,
    configure,
    counted,
    delete_starts,
    describe,
    loan_in,
    numbers,
    partitions_in,
    prepare,
    progress,
    set_starts,
)
from harness.wait import wait_for
from harness.wire import Error


def heartbeat(worker, version):
    assert worker.heartbeat().assignment.topic_partitions[0].topic_id == worker.topic_id


def share_group_describe(worker, version):
    assert [each.member_id for each in describe(worker.join().client, worker.group).members] == [worker.id]


def share_fetch(worker, version):
    assert worker.join().fetch(version=version) == counted(range(2))
    worker.client.append(worker.topic, b"2")
    assert worker.fetch(types={0: ACCEPT, 1: ACCEPT}, version=version) == {2: 1}
    assert [each.value for each in worker.records.values()] == numbers(range(3))


def share_acknowledge(worker, version):
    worker.join().take(2)
    response = worker.try_acknowledge({0: ACCEPT, 1: RELEASE}, version=version)
    assert not errors_in(response) and worker.fetch() == {1: 2}
    assert version < 2 or response.acquisition_lock_timeout_ms == 600_000


def describe_offsets(worker, version):
    worker.join().take(1)
    worker.acknowledge(ACCEPT, [0])
    asked = [{"group_id": worker.group, "topics": [{"topic_name": worker.topic, "partitions": [0]}]}]
    (topic,) = worker.client.call("DescribeShareGroupOffsets", version, groups=asked).groups[0].topics
    (partition,) = topic.partitions
    assert (topic.topic_id, partition.start_offset, partition.lag) == (worker.topic_id, 1, 1 if version else -1)


def alter_offsets(worker, version):
    assert not set_starts(worker.client, worker.topic, {0: 1}, worker.group)
    assert progress(worker.client, worker.group) == {(worker.topic, 0): (1, 1)}


def delete_offsets(worker, version):
    alter_offsets(worker, 0)
    assert not delete_starts(worker.client, worker.topic, worker.group)
    assert not progress(worker.client, worker.group)


#: The lowest and highest version of each API, and how to exercise it on a new group and a topic with two records.
SHARE_APIS = {
    "AlterShareGroupOffsets": (0, 0, alter_offsets),
    "DeleteShareGroupOffsets": (0, 0, delete_offsets),
    "DescribeShareGroupOffsets": (0, 1, describe_offsets),
    "ShareAcknowledge": (1, 2, share_acknowledge),
    "ShareFetch": (1, 2, share_fetch),
    "ShareGroupDescribe": (1, 1, share_group_describe),
    "ShareGroupHeartbeat": (1, 1, heartbeat),
}


def test_every_version_is_served(client):
    for api, (lowest, highest, exercise) in SHARE_APIS.items():
        for version in range(lowest, highest + 1):
            print(name := f"{api}-{version}")
            client.create_topic(name)
            client.append(name, *numbers(range(2)))
            prepare(client, group=name)
            exercise(Worker(client, name, name), version)


def test_a_session_is_opened_by_a_fetch_and_each_request_takes_its_next_epoch(client, topic, worker):
    def refusal(api, epoch, types=None, **fields):
        worker.send(api, types, share_session_epoch=epoch, **fields)
        return worker.client.receive().error_code

    client.append(topic, *numbers(range(2)))
    for api in ("ShareFetch", "ShareAcknowledge"):
        assert refusal(api, 1) == refusal(api, FINAL) == ShareError.SHARE_SESSION_NOT_FOUND
    assert refusal("ShareAcknowledge", 0) == ShareError.INVALID_SHARE_SESSION_EPOCH
    assert refusal("ShareFetch", 0, {0: ACCEPT}) == Error.INVALID_REQUEST
    for fault in [{"group_id": None}, {"member_id": None}, {"member_id": ""}, {"member_id": "m" * 37}]:
        assert refusal("ShareFetch", 0, **fault) == Error.INVALID_REQUEST, fault

    assert worker.fetch() == counted(range(2))
    worker.acknowledge(ACCEPT, [0])
    for api in ("ShareFetch", "ShareAcknowledge"):
        for epoch in (worker.session_epoch - 1, worker.session_epoch + 1):
            assert refusal(api, epoch, {1: RELEASE}) == ShareError.INVALID_SHARE_SESSION_EPOCH
    elsewhere = Worker(client, topic, member_id=worker.id)
    response = elsewhere.try_fetch(share_session_epoch=worker.session_epoch)
    assert response.error_code == ShareError.SHARE_SESSION_NOT_FOUND
    worker.open().acknowledge(ACCEPT, [1])
    worker.close()
    assert refusal("ShareFetch", 2) == ShareError.SHARE_SESSION_NOT_FOUND
    assert progress(client) == {(topic, 0): (2, 0)}


@pytest.mark.parametrize("end", ["ShareFetch", "ShareAcknowledge", "disconnect", "disconnect while waiting"])
def test_the_end_of_a_session_releases_what_its_member_holds_and_nothing_else(client, topic, worker, new_worker, end):
    client.append(topic, *numbers(range(4)))
    other = new_worker()
    assert (worker.take(3), other.take(1)) == (counted(range(3)), {3: 1})
    if end.startswith("Share"):
        worker.send(end, {0: ACCEPT}, share_session_epoch=FINAL)
        assert not errors_in(worker.client.receive())
    else:
        worker.acknowledge(ACCEPT, [0])
        if "waiting" in end:
            worker.send_fetch(max_wait_ms=200_000)
            assert worker.client.is_silent_for(0.1)
        worker.client.socket.close()
    assert other.take(2) == counted([1, 2], 2)
    other.acknowledge(ACCEPT, [1, 2, 3])


def test_a_session_remembers_its_partitions_until_they_are_forgotten_and_starves_none(client, new_worker):
    client.create_topic("jobs", 3)
    worker = new_worker("jobs")

    def lent(**fields):
        answers = partitions_in(worker.try_fetch(1, **fields))
        (index,) = [index for index, each in answers.items() if loan_in(each)]
        return index

    for index in range(3):
        client.append("jobs", *numbers(range(20)), partition=index)
    lent(topics=[{"topic_id": worker.topic_id, "partitions": [{"partition_index": index} for index in range(3)]}])
    assert {lent(topics=[]) for _ in range(6)} == {0, 1, 2}
    lent(topics=[], forgotten_topics_data=[{"topic_id": worker.topic_id, "partitions": [1]}])
    assert {lent(topics=[]) for _ in range(6)} == {0, 2}


def test_a_loan_is_whole_batches_unless_its_limit_is_strict_and_no_batch_is_rewritten(client, topic, worker):
    for first in range(0, 50, 10):
        client.append(topic, *numbers(range(first, first + 10)))
    stored = client.read_batches(topic)
    assert not worker.fetch(0) and not worker.fetch(max_bytes=0)
    assert worker.fetch(11, share_acquire_mode=0) == counted(range(20))
    assert worker.fetch(max_bytes=1) == counted(range(20, 30))

    response = worker.try_fetch(3)
    answer = partitions_in(response)[0]
    assert (loan_in(answer), response.acquisition_lock_timeout_ms) == (counted(range(30, 33)), 600_000)
    assert [each.base_offset for each in batches_in(answer.records)] == [30] and bytes(answer.records) in stored
    assert worker.fetch() == counted(range(33, 50))
    assert all(each.value == b"%d" % offset for offset, each in worker.records.items())


def test_a_waiting_fetch_wakes_for_a_record_a_release_and_a_lock_that_runs_out(client, topic, worker, new_worker):
    def waits(member):
        member.send_fetch(max_wait_ms=200_000)
        assert member.client.is_silent_for(0.2)

    other = new_worker()
    waits(worker)
    client.append(topic, b"0")
    assert worker.receive_loan() == {0: 1}
    configure(client, {LOCK: "1000"})
    waits(other)
    worker.acknowledge(RELEASE, [0])
    assert other.receive_loan() == {0: 2}
    assert worker.fetch(max_wait_ms=200_000) == {0: 3}


def test_a_wrong_acknowledgement_changes_nothing_in_its_partition(client, topic, worker, new_worker):
    def outcome(*ranges):
        fields = [dict(zip(("first_offset", "last_offset", "acknowledge_types"), it, strict=True)) for it in ranges]
        return worker.outcome({}, topics=worker.topics(fields))

    client.append(topic, *numbers(range(8)))
    assert (worker.take(5), new_worker().take(1)) == (counted(range(5)), {5: 1})
    worker.acknowledge(ACCEPT, [4])
    good = (0, 1, [ACCEPT])
    for bad in [
        (3, 2, [ACCEPT]),
        (1, 2, [ACCEPT]),
        (2, 3, []),
        (2, 3, [ACCEPT] * 3),
        (2, 2, [5]),
        (2, 2, [-1]),
        (2, 2, [RENEW]),
        (100, 2**63 - 1, [ACCEPT]),
    ]:
        assert outcome(good, bad) == Error.INVALID_REQUEST, bad
    for not_held in (4, 5):
        assert outcome(good, (not_held, not_held, [ACCEPT])) == ShareError.INVALID_RECORD_STATE
    assert progress(client) == {(topic, 0): (0, 7)}

    answer = partitions_in(worker.try_fetch(types={5: ACCEPT}))[0]
    assert (answer.error_code, answer.acknowledge_error_code) == (Error.NONE, ShareError.INVALID_RECORD_STATE)
    assert [(each.first_offset, each.last_offset) for each in answer.acquired_records] == [(6, 7)]
    assert outcome(good) == outcome((0, 1, [RELEASE])) == Error.NONE
    assert progress(client) == {(topic, 0): (2, 5)}


def test_an_unknown_topic_or_partition_fails_alone(client, topic, worker):
    client.append(topic, b"0")
    absent = uuid.uuid4()

    def errors(response):
        return {
            (it.topic_id, each.partition_index): each.error_code for it in response.responses for each in it.partitions
        }

    def topics(**fields):
        asked = {worker.topic_id: [0, 7], absent: [0]}
        return [
            {"topic_id": topic_id, "partitions": [{"partition_index": index, **fields} for index in indexes]}
            for topic_id, indexes in asked.items()
        ]

    expected = {
        (worker.topic_id, 0): Error.NONE,
        (worker.topic_id, 7): Error.UNKNOWN_TOPIC_OR_PARTITION,
        (absent, 0): Error.UNKNOWN_TOPIC_ID,
    }
    assert errors(worker.try_fetch(topics=topics())) == expected
    accept = [{"first_offset": 0, "last_offset": 0, "acknowledge_types": [ACCEPT]}]
    assert errors(worker.try_acknowledge({}, topics=topics(acknowledgement_batches=accept))) == expected
    assert progress(client) == {(topic, 0): (1, 0)}


def test_sessions_are_bounded_by_memory_and_end_with_their_connection(new_broker, directory, connect):
    broker = new_broker(directory, memory="32MiB").start()
    connect(broker).create_topic("jobs")
    hog, late = (Worker(connect(broker), "jobs") for _ in range(2))

    def opening(worker, **fields):
        return worker.try_fetch(0, share_session_epoch=0, max_wait_ms=0, **fields).error_code

    refusals = (opening(hog, member_id=str(number)) for number in range(2000))
    assert next(filter(None, refusals)) == opening(late) == ShareError.SHARE_SESSION_LIMIT_REACHED
    assert hog.try_fetch(0, member_id="0", share_session_epoch=1).error_code == Error.NONE
    limit = {"limit": "share-session-partitions"}
    wait_for(
        "the gauge", lambda: broker.metric("sakia_limit_used", **limit) > 0.9 * broker.metric("sakia_limit", **limit)
    )
    hog.client.socket.close()
    wait_for("room", lambda: opening(late) == Error.NONE)
