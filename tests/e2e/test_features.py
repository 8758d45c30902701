"""Feature levels, and the bucket's format among them. test_upgrade.py has the last release's own brokers."""

import json
import time
from datetime import UTC, datetime

import pytest
from test_fixtures import FIXTURES, unpack

from harness.archive import restore, verify
from harness.clock import Clock
from harness.contents import audit_trail
from harness.fleet import ask_until, at, is_clean
from harness.logins import Session, secured
from harness.storage import STILL, inspect
from harness.stores import Directory

INVALID_UPDATE_VERSION = 95
FORMAT = "sakia.format"


def shown(client):
    """The feature epoch, and each feature's level and supported range."""
    reply = client.call("ApiVersions", 4, client_software_name="harness", client_software_version="1")
    levels = {each.name: each.max_version_level for each in reply.finalized_features}
    ranges = {each.name: (levels[each.name], each.min_version, each.max_version) for each in reply.supported_features}
    return reply.finalized_features_epoch, ranges


def update(client, *rows, version=2, **fields):
    updates = [{"feature": name, "max_version_level": level, "upgrade_type": kind} for name, level, kind in rows]
    return client.call("UpdateFeatures", version, timeout_ms=30_000, feature_updates=updates, **fields)


def formats_in(sakia, store):
    return {inspect(sakia, store, key)["reader_version"] for key in store.keys() if not key.startswith("probes/")}  # noqa: SIM118


@pytest.fixture
def old_store(tmp_path):
    return unpack(FIXTURES / "format-1/collected", tmp_path)


def test_a_new_cluster_is_at_format_2(sakia, broker, client):
    assert shown(client) == (
        1,
        {
            FORMAT: (2, 1, 2),
            "group.version": (1, 1, 1),
            "metadata.version": (27, 27, 27),
            "share.version": (1, 1, 1),
            "transaction.version": (2, 2, 2),
        },
    )
    assert broker.metric("sakia_bucket_format") == 2
    listed = sakia.run("feature", "list", "-b", broker.address)
    assert [FORMAT, "2", "1-2"] in [line.split() for line in listed.text.splitlines()]
    assert (listed.code, listed.stderr) == (0, "")
    again = sakia.run("feature", "upgrade", "-b", broker.address)
    assert (again.code, again.text) == (0, "the cluster is at format 2 already\n")


def test_no_level_falls_and_a_bad_row_fails_the_request(client):
    for row, reason in [
        ((FORMAT, 1, 2), "would lose metadata"),
        ((FORMAT, 1, 3), "would lose metadata"),
        ((FORMAT, 3, 1), "levels 1 to 2"),
        (("transaction.version", 1, 2), "only level 2"),
        (("no.such.feature", 1, 1), "no such feature"),
    ]:
        reply = update(client, ("metadata.version", 27, 1), row, version=1)
        assert (reply.error_code, reply.results) == (INVALID_UPDATE_VERSION, [])
        assert reason in reply.error_message
    assert shown(client)[1][FORMAT][0] == 2


def test_an_existing_cluster_stays_at_format_1_until_it_is_upgraded(sakia, new_broker, old_store, tmp_path):
    broker = secured(new_broker(old_store, **STILL)).start()

    with Session(broker.address).login() as admin:
        admin.append("orders", b"before")
        admin.create_topic("made-by-this-release")
        assert update(admin, (FORMAT, 2, 1), validate_only=True).error_code == 0
        assert update(admin, (FORMAT, 2, 1), (FORMAT, 9, 1)).error_code == INVALID_UPDATE_VERSION
        assert (shown(admin)[0], shown(admin)[1][FORMAT]) == (1, (1, 1, 2))
        assert broker.metric("sakia_bucket_format") == 1
        assert formats_in(sakia, old_store) == {1}
        before = Directory(tmp_path / "before")
        assert restore(sakia, old_store, before)["copy"]["format"] == 1
        assert formats_in(sakia, before) == {1}

        assert update(admin, (FORMAT, 2, 1)).error_code == 0
        epoch, levels = shown(admin)
        assert levels[FORMAT] == (2, 1, 2)
        (key,) = [key for key in old_store.keys("journal/") if key.endswith(f"{epoch:020}")]
        assert {"reader_raised": {"reader_version": 2}} in inspect(sakia, old_store, key)["body"]["facts"]
        admin.append("orders", b"after")
    assert broker.stderr.count("format has been raised") == 1

    broker.crash_and_restart()
    with Session(broker.address).login() as admin:
        assert shown(admin) == (epoch, levels)
    assert verify(sakia, old_store)["verdict"] == "sound"
    _, principal, _, _, *event = audit_trail(sakia, old_store)[-1]
    assert (principal, event) == ("User:admin", ["feature.upgrade", FORMAT, {"level": "1 -> 2"}])
    after = Directory(tmp_path / "after")
    assert restore(sakia, old_store, after)["copy"]["format"] == 2
    assert max(formats_in(sakia, after)) == 2


def test_the_commands_and_the_doctor_tell_of_a_pending_upgrade(sakia, new_broker, need, tmp_path):
    # The other stores remember a broker that is missing.
    old_store = unpack(FIXTURES / "format-1/restored", tmp_path)
    broker = new_broker(old_store, **STILL)
    # The fixture is of the year 2100, and a journal that is ahead would fail the doctor.
    need("faketime")
    Clock(broker, int(datetime(2100, 2, 1, tzinfo=UTC).timestamp() - time.time()))
    broker.start()

    def feature(*arguments):
        outcome = sakia.run("feature", *arguments, "-b", broker.address)
        assert outcome.code == 0, outcome.text
        return outcome

    def doctor_notes(report):
        return " ".join(next(check for check in report["checks"] if check["id"] == "version-skew")["evidence"])

    def stored_format():
        return json.loads(sakia.run("inspect", "--store", old_store.url, "--json").stdout)["format"]

    listed = feature("list", "--json")
    assert {"name": FORMAT, "level": 1, "supported_min": 1, "supported_max": 2} in json.loads(listed.stdout)["features"]
    assert "sakia feature upgrade" in listed.stderr
    assert "sakia feature upgrade" in doctor_notes(ask_until(sakia, is_clean, "doctor", *at(broker)))

    assert "still at format 1" in feature("upgrade", "--dry-run").text
    assert stored_format() == 1
    assert "from 1 to 2" in feature("upgrade").text
    assert stored_format() == 2
    ask_until(sakia, lambda report: is_clean(report) and not doctor_notes(report), "doctor", *at(broker))
