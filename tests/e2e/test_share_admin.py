"""Share groups for their operator: offsets, deletion, ACLs, quotas, the audit trail, copies, and format 1."""

import pytest
from test_audit import changes, trail
from test_fixtures import FIXTURES, unpack
from test_quotas import FETCH
from test_quotas import alter as set_quota

from harness.archive import restore, verify
from harness.client import BROKER, GROUP
from harness.groups import GroupError, commit, committed
from harness.logins import Refused, Session, errors_in, secured
from harness.settings import alter, try_alter
from harness.shares import (
    ACCEPT,
    DEAD_LETTERS,
    REJECT,
    RELEASE,
    WORKERS,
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
    wait_progress,
)
from harness.storage import BRISK, STILL, wait_tiered
from harness.stores import Directory
from harness.wait import wait_for
from harness.wire import Error


def delete_group(client):
    return client.call("DeleteGroups", 2, groups_names=[WORKERS]).results[0].error_code


@pytest.fixture
def login(new_broker, directory, cleanup):
    broker = secured(new_broker(directory)).start()
    return lambda *user: cleanup.enter_context(Session(broker.address)).login(*user)


def test_offsets_are_set_only_in_an_empty_group_which_forgets_what_is_in_flight(client, topic, worker):
    client.append(topic, *numbers(range(5)))
    worker.take(5)
    assert not worker.outcome({0: ACCEPT, 2: ACCEPT, 3: RELEASE})
    assert set_starts(client, topic, {0: 0}) == delete_starts(client, topic) == {GroupError.NON_EMPTY_GROUP}
    assert delete_group(client) == GroupError.NON_EMPTY_GROUP
    assert progress(client) == {(topic, 0): (1, 3)}

    worker.leave()
    assert not set_starts(client, topic, {0: 2})
    assert progress(client) == {(topic, 0): (2, 3)}
    assert worker.outcome({4: ACCEPT}) in (ShareError.INVALID_RECORD_STATE, Error.INVALID_REQUEST)
    assert worker.join().take(3) == counted(range(2, 5))


def test_setting_offsets_creates_the_group_and_a_bad_row_fails_alone(client, topic):
    client.append(topic, *numbers(range(3)))
    assert delete_starts(client, topic) == {GroupError.GROUP_ID_NOT_FOUND}
    assert set_starts(client, topic, {0: 1, 9: 0}) == {Error.UNKNOWN_TOPIC_OR_PARTITION}
    assert set_starts(client, "absent", {0: 0}) == delete_starts(client, "absent") == {Error.UNKNOWN_TOPIC_OR_PARTITION}
    assert set_starts(client, topic, {0: -1}) == {Error.INVALID_REQUEST}
    assert (describe(client).group_state, progress(client)) == ("Empty", {(topic, 0): (1, 2)})

    client.create_topic("unread")
    assert delete_starts(client, "unread") == {Error.UNKNOWN_TOPIC_OR_PARTITION}
    asked = [{"group_id": WORKERS, "topics": [{"topic_name": "unread", "partitions": [0]}]}]
    (answer,) = client.call("DescribeShareGroupOffsets", 1, groups=asked).groups[0].topics[0].partitions
    assert (answer.error_code, answer.start_offset, answer.lag) == (Error.NONE, -1, -1)
    assert Worker(client, topic).join().take(2) == counted([1, 2])


@pytest.mark.parametrize("deleted", ["offsets", "group", "topic"])
def test_a_deletion_takes_the_progress_with_it(client, topic, worker, new_worker, deleted):
    client.append(topic, *numbers(range(3)))
    worker.take(3)
    assert not worker.outcome({0: ACCEPT, 1: RELEASE})
    worker.leave()
    if deleted == "offsets":
        assert not delete_starts(client, topic) and not progress(client)
    elif deleted == "group":
        assert delete_group(client) == GroupError.NONE
        assert describe(client).error_code == GroupError.GROUP_ID_NOT_FOUND
    else:
        worker.take(1)
        worker.send_fetch(max_wait_ms=200_000)
        client.delete_topic(topic)
        assert errors_in(worker.client.receive()) == {Error.UNKNOWN_TOPIC_ID} and not progress(client)
        client.create_topic(topic)
        client.append(topic, *numbers(range(3)))
    assert new_worker().take(3) == counted(range(3))


@pytest.mark.full
def test_an_empty_share_group_outlasts_the_offsets_of_other_groups(client, topic, worker):
    alter(client, BROKER, "", {"offsets.retention.minutes": "1"})
    client.append(topic, *numbers(range(2)))
    worker.close(dict.fromkeys(worker.take(1), ACCEPT))
    worker.leave()
    assert commit(client, "witness", topic, 0) == GroupError.NONE
    wait_for("the other group's offset to expire", lambda: not committed(client, "witness"), 200)
    assert (describe(client).group_state, progress(client)) == ("Empty", {(topic, 0): (1, 1)})


def test_the_lag_is_a_metric_like_that_of_other_groups(broker, client, topic, worker):
    client.append(topic, *numbers(range(10)))
    worker.take(5)
    worker.acknowledge(ACCEPT, [0, 2, 3])
    wait_for("the lag", lambda: broker.metric("sakia_group_lag", group=WORKERS, topic=topic) == 7)


def test_an_operators_changes_are_audited_and_a_members_work_is_not(sakia, directory, client, topic, worker):
    client.append(topic, *numbers(range(3)))
    before = len(trail(sakia, directory))
    worker.take(3)
    worker.close({0: ACCEPT, 1: ACCEPT, 2: REJECT})
    worker.leave()
    assert not set_starts(client, topic, {0: 1}) and not delete_starts(client, topic)
    assert delete_group(client) == GroupError.NONE
    assert changes(trail(sakia, directory)[before:]) == [
        ("offsets.set", WORKERS, {topic: "0: 3 -> 1"}),
        ("offsets.delete", WORKERS, {topic: "0: 1 -> none"}),
        ("group.delete", WORKERS, {}),
    ]


def test_whoever_names_a_dead_letter_topic_must_be_allowed_to_write_to_it(login):
    admin = login()
    for name in ("jobs", "dead"):
        admin.create_topic(name)
    prepare(admin)
    admin.add_user("operator", f"AlterConfigs Group {WORKERS}")
    admin.add_user("member", f"Read Group {WORKERS}", "Read Topic jobs")
    operator = login("operator")

    def naming(topic):
        apis = ("IncrementalAlterConfigs", "AlterConfigs")
        settings = {DEAD_LETTERS: topic, "share.auto.offset.reset": "earliest"}
        (code,) = {try_alter(operator, GROUP, WORKERS, settings, api).error_code for api in apis}
        return code

    assert naming("dead") == Refused.TOPIC
    admin.grant("operator", "Write Topic dead", "Write Topic new")
    assert (naming("dead"), naming("new")) == (Error.NONE, Refused.TOPIC)
    admin.grant("operator", "Create Topic new")
    assert naming("new") == Error.NONE

    admin.append("jobs", b"0")
    member = Worker(login("member"), "jobs").join()
    member.acknowledge(REJECT, member.take(1))
    wait_progress(admin, "jobs", 1, 0)
    assert admin.offset("new") == 1


def test_a_revocation_ends_a_waiting_fetch_and_a_list_hides_what_may_not_be_described(login):
    admin = login()
    admin.create_topic("jobs")
    prepare(admin)
    admin.add_user("member", f"Read Group {WORKERS}", "Read Topic jobs")
    member = Worker(login("member"), "jobs").join()
    admin.append("jobs", b"0")
    assert member.fetch() == {0: 1} and progress(member.client) == {("jobs", 0): (0, 1)}
    member.send_fetch(max_wait_ms=200_000)
    assert member.client.is_silent_for(0.1)
    admin.revoke("member", "Read Topic jobs")
    assert errors_in(member.client.receive()) == {Refused.TOPIC}
    assert member.outcome({0: ACCEPT}) == Refused.TOPIC
    admin.append("jobs", b"secret")
    assert "secret" not in str(member.try_fetch(topics=[], max_wait_ms=100).to_dict())
    assert not progress(member.client) and describe(member.client).error_code == Refused.TOPIC
    assert Worker(admin, "jobs").take(1) == {1: 1}


def test_a_member_over_its_fetch_quota_is_lent_nothing_more(client, topic, worker, new_worker):
    for _ in range(2):
        client.append(topic, bytes(30_000))
    other = new_worker()
    set_quota(client, {"user": "ANONYMOUS"}, {FETCH: 100})
    first, second = worker.try_fetch(1), other.try_fetch(1, max_wait_ms=100)
    assert loan_in(partitions_in(first)[0]) == {0: 1}
    assert not any(map(loan_in, partitions_in(second).values()))
    assert first.throttle_time_ms >= second.throttle_time_ms > 100_000
    set_quota(client, {"user": "ANONYMOUS"}, {FETCH: None})
    assert other.take(1) == {1: 1}


def test_a_checkpoint_keeps_locks_and_a_restored_copy_keeps_all_but_them(sakia, new_broker, bucket, connect, tmp_path):
    broker = new_broker(bucket, **BRISK).start()
    client = connect(broker)
    client.create_topic("jobs")
    client.create_topic("dead", 1, {"cleanup.policy": "compact"})
    prepare(client, {DEAD_LETTERS: "dead"})
    client.append("jobs", *numbers(range(6)))
    worker = Worker(client, "jobs").join()
    worker.take(5)
    assert not worker.outcome({0: ACCEPT, 2: ACCEPT, 3: RELEASE, 4: REJECT})
    entries = set(bucket.keys("journal/")[1:])
    client.create_topic("filler")

    def is_collected():
        client.append("filler", b"v")
        return entries.isdisjoint(bucket.keys("journal/"))

    wait_for("those entries to be collected", is_collected)
    wait_tiered(broker, "filler")
    broker.kill()
    assert verify(sakia, bucket)["verdict"] == "sound"
    copy = Directory(tmp_path / "copy")
    assert restore(sakia, bucket, copy)["groups"] == 1
    assert verify(sakia, copy)["verdict"] == "sound"

    for each, expected in [(broker, {3: 2, 5: 1}), (new_broker(copy), {1: 2, 3: 2, 5: 1})]:
        other = Worker(connect(each.start()), "jobs").join()
        assert progress(other.client)["jobs", 0][0] == 1
        assert other.take(len(expected)) == expected and other.gets_nothing()
        configure(other.client, {DEAD_LETTERS: "usable"})
        if each is broker:
            worker.open(connect(broker)).acknowledge(ACCEPT, [1])
        other.acknowledge(ACCEPT, expected)
        wait_progress(other.client, "jobs", 6, 0)
        assert other.client.offset("usable") == 1


def test_format_1_refuses_share_groups_and_names_the_upgrade(sakia, new_broker, connect, tmp_path):
    broker = new_broker(unpack(FIXTURES / "format-1/restored", tmp_path), **STILL).start()
    client = connect(broker)
    client.create_topic("jobs")
    worker = Worker(client, "jobs")
    slot = broker.metric("sakia_journal_slot")
    for response in (worker.try_heartbeat(), worker.try_fetch(max_wait_ms=100)):
        assert errors_in(response) == {Error.UNSUPPORTED_VERSION}
        assert "sakia feature upgrade" in str(response.to_dict())
    assert set_starts(client, "jobs", {0: 0}) == {Error.UNSUPPORTED_VERSION}
    assert broker.metric("sakia_journal_slot") == slot

    assert sakia.run("feature", "upgrade", "--bootstrap", broker.address).code == 0
    assert worker.join().open().gets_nothing()
    client.append("jobs", b"0")
    assert worker.fetch() == {0: 1}
