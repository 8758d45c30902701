"""A request is served only if its login holds when it begins, however long ago its first bytes came."""

import socket
import time

import pytest

from harness.batches import batch
from harness.client import produce_fields
from harness.groups import commit, committed, offsets_of
from harness.logins import Session, errors_in, secured
from harness.wait import wait_for


@pytest.fixture
def broker(new_broker, directory):
    return secured(new_broker(directory)).start()


@pytest.fixture
def admin(broker, cleanup):
    admin = cleanup.enter_context(Session(broker.address)).login()
    admin.create_topic("t")
    admin.add_user("user", "All Topic *", "All Group *")
    return admin


@pytest.fixture
def user(broker, admin, cleanup):
    return cleanup.enter_context(Session(broker.address)).login("user")


def delete_user(admin):
    deletions = [{"name": "user", "mechanism": mechanism} for mechanism in (1, 2)]
    assert not errors_in(admin.call("AlterUserScramCredentials", 0, deletions=deletions))


def wait_until_read(broker, api, count):
    wait_for(f"{count} of {api} to be read", lambda: broker.metric("sakia_requests_total", api=api) == count)


def encode_commit(client, offset):
    return client.encode("OffsetCommit", 8, group_id="g", topics=offsets_of("t", {0: offset}))


def test_a_deleted_user_cannot_finish_a_commit_that_is_queued_behind_another(broker, admin, user):
    assert commit(user, "g", "t", 1) == 0
    frames = encode_commit(user, 1) + encode_commit(user, 2)
    user.socket.sendall(frames[:-1])
    wait_until_read(broker, "OffsetCommit", 2)
    delete_user(admin)
    user.socket.sendall(frames[-1:])
    with pytest.raises(ConnectionError):
        user.receive()
        user.receive()
    assert committed(admin, "g") == {("t", 0): 1}


def test_a_login_that_has_run_out_cannot_finish_a_queued_commit(new_broker, directory):
    broker = secured(new_broker(directory, reauth_interval="3s")).start()
    with Session(broker.address).login() as client:
        client.create_topic("t")
        assert commit(client.login(), "g", "t", 1) == 0
        frames = encode_commit(client.login(), 1) + encode_commit(client, 2)
        client.socket.sendall(frames[:-1])
        wait_until_read(broker, "OffsetCommit", 2)
        time.sleep(3)
        client.socket.sendall(frames[-1:])
        with pytest.raises(ConnectionError):
            client.receive()
            client.receive()
    with Session(broker.address).login() as client:
        assert committed(client, "g") == {("t", 0): 1}


def leave_a_response_unread(client):
    """Has the broker write more than the sockets hold, so that whatever is sent next must wait."""
    client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
    topics = [{"name": "x" * 30_000, "partition_data": []}] * 400
    client.send("Produce", 8, acks=-1, timeout_ms=30_000, topic_data=topics)


def test_a_request_that_waited_for_its_turn_is_not_served_once_its_user_is_deleted(broker, admin, user):
    leave_a_response_unread(user)
    user.send("DeleteTopics", 5, topic_names=["t"], timeout_ms=30_000)
    wait_until_read(broker, "DeleteTopics", 1)
    delete_user(admin)
    user.receive_frame()
    assert user.is_closed_unanswered()
    assert admin.topics() == {"t"}


def test_a_produce_that_waited_for_room_is_not_stored_once_its_user_is_deleted(broker, admin, user):
    leave_a_response_unread(user)
    fields = produce_fields("t", batch(b"late"))
    # With the first request's, these are more partitions than one connection may have waiting.
    fields["topic_data"] += [{"name": "t", "partition_data": []}] * 32_700
    user.send("Produce", 8, **fields)
    wait_until_read(broker, "Produce", 2)
    delete_user(admin)
    user.receive_frame()
    assert user.is_closed_unanswered()
    assert admin.offset("t") == 0
