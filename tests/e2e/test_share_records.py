"""What happens to a record in a share group, and that no member can make the group's state grow without bound."""

import time
from collections import Counter

import pytest

from harness.client import BROKER, GROUP
from harness.logins import errors_in
from harness.settings import alter, try_alter
from harness.shares import (
    ACCEPT,
    DEAD_LETTERS,
    DELIVERIES,
    FIRST_OFFSET,
    GAP,
    LOCK,
    LOCKS,
    REJECT,
    RELEASE,
    RENEW,
    WORKERS,
    ShareError,
    configure,
    counted,
    numbers,
    prepare,
    progress,
    wait_progress,
)
from harness.wait import wait_for
from harness.wire import Error

#: The fields of a ShareFetch that renews.
NO_FETCH = {"max_wait_ms": 0, "min_bytes": 0, "max_bytes": 0}


def in_state(broker):
    """Each partition of a group counts as one, and so does each of its records in flight."""
    return broker.metric("sakia_limit_used", limit="share-records")


def test_only_a_released_record_comes_back_and_the_start_offset_waits_for_it(client, topic, worker, new_worker):
    client.append(topic, *numbers(range(6)))
    other = new_worker()
    assert worker.take(5) == counted(range(5))
    assert worker.outcome({0: ACCEPT, 1: RELEASE, 2: REJECT, 3: GAP, 4: ACCEPT}) == Error.NONE
    assert progress(client) == {(topic, 0): (1, 2)}
    assert other.take(2) == {1: 2, 5: 1}
    assert worker.gets_nothing()
    other.acknowledge(ACCEPT, [1, 5])
    assert progress(client) == {(topic, 0): (6, 0)}
    other.close()
    assert worker.gets_nothing()


def test_each_group_has_every_record_to_itself(client, topic, worker, new_worker):
    prepare(client, group="others")
    client.append(topic, *numbers(range(3)))
    worker.acknowledge(ACCEPT, worker.take(2))
    assert new_worker(group="others").take(3) == counted(range(3))
    assert (progress(client), progress(client, "others")) == ({(topic, 0): (2, 1)}, {(topic, 0): (0, 3)})


def test_a_lock_runs_out_no_sooner_than_set_and_a_late_acknowledgement_is_refused(client, topic, worker, new_worker):
    client.append(topic, b"0")
    other = new_worker()
    configure(client, {LOCK: "1500"})
    began = time.monotonic()
    assert worker.fetch() == {0: 1}
    configure(client, {LOCK: None})
    assert other.fetch() == {0: 2}
    assert time.monotonic() - began >= 1.49
    assert worker.outcome({0: ACCEPT}) == worker.outcome({0: RENEW}) == ShareError.INVALID_RECORD_STATE
    other.acknowledge(ACCEPT, [0])
    assert worker.outcome({0: RELEASE}) == Error.NONE
    assert worker.gets_nothing()


def test_a_renewed_record_stays_lent_while_its_neighbour_comes_back(client, topic, worker, new_worker):
    client.append(topic, *numbers(range(3)))
    other = new_worker()
    configure(client, {LOCK: "6000"})
    assert worker.fetch() == counted(range(3))
    configure(client, {LOCK: None})
    worker.acknowledge(RENEW, [0])
    assert not worker.fetch(0, {2: RENEW}, **NO_FETCH)
    assert other.fetch() == {1: 2}
    worker.acknowledge(RELEASE, [0, 2])
    assert other.take(2) == counted([0, 2], 2)


def test_renewal_needs_version_2_a_fetch_of_nothing_and_the_groups_consent(client, topic, worker):
    client.append(topic, b"0")
    worker.take(1)
    assert errors_in(worker.try_acknowledge({0: RENEW}, version=1)) == {Error.INVALID_REQUEST}
    assert errors_in(worker.try_fetch(10, {0: RENEW})) == {Error.INVALID_REQUEST}
    configure(client, {"share.renew.acknowledge.enable": "false"})
    assert worker.open().outcome({0: RENEW}) == ShareError.INVALID_RECORD_STATE
    worker.acknowledge(ACCEPT, [0])


@pytest.mark.parametrize("way", ["release", "close", "time"])
def test_a_record_is_given_up_after_its_last_delivery(client, topic, worker, way):
    configure(client, {DELIVERIES: "3", LOCK: "1000" if way == "time" else None})
    client.append(topic, b"0")
    for delivery in (1, 2, 3):
        assert worker.fetch() == {0: delivery}
        if way == "release":
            worker.acknowledge(RELEASE, [0])
        elif way == "close":
            worker.close()
    wait_progress(client, topic, 1, 0)
    assert worker.gets_nothing()


@pytest.mark.parametrize("limit", [3, 5, 10])
def test_a_record_that_kills_its_worker_takes_no_neighbour_with_it(client, topic, worker, limit):
    configure(client, {DELIVERIES: str(limit)})
    client.append(topic, *numbers(range(40)))
    poison, accepted, fatal = 17, [], []
    while len(accepted) < 39 or len(fatal) < limit:
        loan = worker.fetch(500, share_acquire_mode=0)
        assert loan, f"only {accepted} were accepted, and the poison came in {fatal}"
        if poison in loan:
            fatal.append(loan)
            worker.close()
        else:
            worker.acknowledge(ACCEPT, loan)
            accepted += loan
    assert sorted(accepted) == [offset for offset in range(40) if offset != poison]
    assert [loan[poison] for loan in fatal] == list(range(1, limit + 1))
    assert (len(fatal[0]), len(fatal[-1])) == (40, 1)
    wait_progress(client, topic, 40, 0)


def test_one_stuck_record_holds_the_partition_up_after_2000_and_then_lets_it_go(
    broker, client, topic, worker, new_worker
):
    for first in range(0, 5000, 100):
        client.append(topic, *numbers(range(first, first + 100)))
    other = new_worker()
    assert worker.take(1) == {0: 1}
    other.acknowledge(ACCEPT, other.take(1999))
    assert progress(client) == {(topic, 0): (0, 3001)}
    wait_for("the stuck record alone to be kept", lambda: in_state(broker) == 2)
    other.send_fetch(max_wait_ms=200_000)
    assert other.client.is_silent_for(0.3)
    worker.acknowledge(REJECT, [0])
    assert set(other.receive_loan()) <= set(range(2000, 4000)) and 2000 in other.records


def test_a_member_that_never_acknowledges_holds_one_window_at_a_time(broker, client, topic, worker):
    configure(client, {LOCKS: "100", LOCK: "1000", DELIVERIES: "2"})
    client.append(topic, *numbers(range(200)))
    deliveries = Counter()
    while deliveries.total() < 400:
        loan = worker.fetch()
        assert loan and max(loan) < progress(client)[topic, 0][0] + 100
        deliveries.update(loan.keys())
        assert in_state(broker) <= 101
    assert deliveries == counted(range(200), 2)
    wait_progress(client, topic, 200, 0)


def test_alternating_accepts_and_releases_leave_no_state_behind(broker, client, topic, worker):
    configure(client, {LOCKS: "100", DELIVERIES: "2"})
    client.append(topic, *numbers(range(1000)))
    deliveries = Counter()
    while deliveries.total() < 1500:
        loan = worker.fetch()
        assert loan and max(loan) < progress(client)[topic, 0][0] + 100
        assert worker.outcome({offset: ACCEPT if offset % 2 else RELEASE for offset in loan}) == Error.NONE
        deliveries.update(loan.keys())
        assert in_state(broker) <= 101
    assert deliveries == {offset: 2 - offset % 2 for offset in range(1000)}
    assert progress(client) == {(topic, 0): (1000, 0)}
    wait_for("the partition alone to be left", lambda: in_state(broker) == 1)


def test_a_setting_beyond_the_clusters_bounds_is_refused_with_the_remedy(client):
    for settings, said in [
        ({LOCK: "14999"}, "group.share.min.record.lock.duration.ms"),
        ({LOCK: "60001"}, "group.share.max.record.lock.duration.ms"),
        ({LOCKS: "4001"}, "group.share.max.partition.max.record.locks"),
        ({DELIVERIES: "11"}, "group.share.max.delivery.count.limit"),
        ({"share.session.timeout.ms": "1000"}, "group.share.min.session.timeout.ms"),
        ({FIRST_OFFSET: "by_duration:1h"}, "ISO 8601"),
        ({DEAD_LETTERS: "__internal"}, "must not begin with __"),
        ({DEAD_LETTERS: "a/b"}, DEAD_LETTERS),
    ]:
        answer = try_alter(client, GROUP, WORKERS, settings)
        assert answer.error_code == Error.INVALID_CONFIG and said in answer.error_message
    alter(client, BROKER, "", {"group.share.max.delivery.count.limit": "11"})
    configure(client, {DELIVERIES: "11"})
