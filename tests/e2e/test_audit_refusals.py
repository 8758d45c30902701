"""Refused destructive requests are in the audit trail, within bounds."""

import pytest

from harness.audit import refusals
from harness.denials import G, S, T, guarded_apis
from harness.logins import ADMIN, ADMIN_PASSWORD, Session, password_of, secured
from harness.registry import WITH_REGISTRY, Registry
from harness.storage import STILL
from harness.wait import wait_for
from harness.wire import Error, api_key


@pytest.fixture
def broker(new_broker, directory):
    return secured(new_broker(directory, **STILL, **WITH_REGISTRY)).start()


@pytest.fixture
def login(broker, cleanup):
    admin = cleanup.enter_context(Session(broker.address)).login(ADMIN, ADMIN_PASSWORD)

    def make(user=None, *grants):
        if user is None:
            return admin
        admin.add_user(user, *grants)
        return cleanup.enter_context(Session(broker.address)).login(user)

    return make


def attempts(sakia, store, count):
    """Denials are recorded just after their answers."""
    wait_for("the refusals", lambda: len(refusals(sakia, store)) >= count)
    return [(each["action"].removeprefix("refused."), each["resource"]) for each in refusals(sakia, store)]


def test_of_all_denied_requests_those_that_destroy_or_administer_are_recorded(sakia, broker, directory, login):
    apis = guarded_apis(login().create_topic(T).topic_id)
    nobody = login("nobody")
    versions = {it.api_key: it.max_version for it in nobody.call("ApiVersions", 0).api_keys}
    for api, row in apis.items():
        nobody.call(api, versions[api_key(api)], **row.fields)
    nobody.call("IncrementalAlterConfigs", 1, **apis["IncrementalAlterConfigs"].fields, validate_only=True)
    assert Registry.of(broker).login("nobody").try_call("DELETE", "/subjects/orders-value?permanent=true")[0] == 403
    as_nobody = {"SAKIA_USERNAME": "nobody", "SAKIA_PASSWORD": password_of("nobody")}
    for words in ("cut take nightly", "cut list"):
        assert "not allowed" in sakia.run(*words.split(), "-b", broker.address, environment=as_nobody).stderr
    login().grant("nobody", "Describe Cluster")
    freeze = ("freeze", "set", "--topic", T, "--reason", "why", "-b", broker.address)
    assert "not allowed" in sakia.run(*freeze, environment=as_nobody).stderr
    expected = [
        *[(action, T) for action in ("records.delete", "topic.configure", "topic.configure", "topic.delete")],
        *[("offsets.set", S), ("offsets.delete", S), ("offsets.delete", G), ("group.delete", G)],
        *[
            (action, "cluster")
            for action in ("acl.create", "acl.delete", "user.change", "feature.upgrade", "quota.set")
        ],
        *[("schema.purge", "orders-value"), ("cut.take", "nightly"), ("freeze.set", T)],
        ("token.create", "User:other"),
    ]
    assert sorted(attempts(sakia, directory, len(expected))) == sorted(expected)
    for each in refusals(sakia, directory):
        assert (each["principal"], each["host"]) == ("User:nobody", "127.0.0.1")
        assert "not allowed" in each["details"]["reason"]


def test_a_policys_refusal_is_recorded_before_its_answer_and_a_typo_is_not(sakia, directory, login):
    admin = login()
    admin.create_topic("table", 1, {"cleanup.policy": "compact"})
    assert admin.try_delete_records("tabel", 0).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert admin.try_delete_records("table", 0).error_code == Error.POLICY_VIOLATION
    (event,) = refusals(sakia, directory)
    assert (event["principal"], event["action"], event["resource"]) == ("User:admin", "refused.records.delete", "table")
    assert event["details"] == {"partition": "0", "log_start": "0", "reason": "the topic's cleanup.policy lacks delete"}

    guard = {"resource_type": 4, "resource_name": "", "configs": [{"name": "delete.topic.enable", "value": "false"}]}
    admin.call("IncrementalAlterConfigs", 1, resources=[guard])
    admin.call("DeleteTopics", 5, topic_names=["tabel", "table"], timeout_ms=30_000)
    assert attempts(sakia, directory, 2) == [("records.delete", "table"), ("topic.delete", "table")]


def test_a_flood_is_counted_and_hides_no_other_user(sakia, broker, directory, login):
    flood, quiet = login("flood"), login("quiet")
    slot = broker.metric("sakia_journal_slot")
    for batch in range(5):
        flood.call("DeleteTopics", 5, topic_names=[f"t{batch}-{each}" for each in range(2000)], timeout_ms=30_000)
    hostile = "g\n99  forged\x1b[2J\u202e" + "é" * 5000
    quiet.call("DeleteGroups", 2, groups_names=[hostile])
    assert attempts(sakia, directory, 101)[100:] == [("group.delete", hostile.encode()[:256].decode(errors="ignore"))]
    assert broker.metric("sakia_journal_slot") - slot <= 101
    assert broker.metric("sakia_audit_refusals_total", recorded="false") == 9900
    assert broker.stop() == 0

    *recorded, more = refusals(sakia, directory)
    assert len(recorded) == 101
    assert (more["principal"], more["action"], more["details"]) == ("User:flood", "refused.more", {"count": "9900"})
    table = sakia.run("audit", "--store", directory.url).stdout.decode()
    assert len(table.splitlines()) == more["sequence"] + 2 and not {"\x1b", "\u202e"} & set(table)
