"""An import logs in to its source, brings ACLs and quotas, and is itself guarded and audited."""

from dataclasses import replace

import pytest
from test_quotas import PRODUCE, alter, rates

from harness.certificates import Authority
from harness.cluster import Cluster
from harness.contents import audit_trail
from harness.groups import commit, committed
from harness.imports import Importer, wait_copied, wait_equal
from harness.logins import ADMIN, DENY, Session, acl_filter, password_of, secured
from harness.storage import anywhere
from harness.stores import Directory
from harness.wait import wait_for
from harness.wire import Error

#: What docs/import.md says that the source's user needs.
GRANTS = ("Read Topic *", "DescribeConfigs Topic *", "Describe Group *", "Describe Cluster", "DescribeConfigs Cluster")


def login_file(directory, user, authority=None):
    settings = {
        "security.protocol": "SASL_SSL" if authority else "SASL_PLAINTEXT",
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.username": user,
        "sasl.password": password_of(user),
        **({"ssl.ca.location": authority.cert} if authority else {}),
    }
    path = directory / f"{user}.properties"
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    return path


def run_by(importer, user):
    return replace(importer, environment={"SAKIA_COMMAND_CONFIG": str(login_file(importer.sakia.directory, user))})


@pytest.fixture
def authority(need, tmp_path):
    need("openssl")
    return Authority(tmp_path)


@pytest.fixture
def broker(new_broker, directory, authority):
    own = authority.issue()
    return secured(new_broker(directory, tls_cert=own.cert, tls_key=own.key)).start()


@pytest.fixture
def source(broker, authority):
    with Session(broker.address, authority.context()).login() as admin:
        admin.add_user("mover", *GRANTS)
        admin.create_topic("orders")
        admin.append("orders", b"a", b"b")
        yield admin


@pytest.fixture
def importer(sakia, new_broker, broker, source, authority, tmp_path):
    store, config = Directory(tmp_path / "imported"), login_file(tmp_path, "mover", authority)
    own = secured(new_broker(store, import_from=broker.address, import_config=config, log_level="debug"))
    return run_by(Importer(sakia, store, Cluster([own.start()])), ADMIN)


@pytest.fixture
def here(importer):
    with Session(importer.broker.address).login() as admin:
        yield admin


def granted(client, user):
    """The name of each resource on which the user has an ACL."""
    response = client.call("DescribeAcls", 3, **acl_filter(principal_filter=f"User:{user}"))
    return {each.resource_name for each in response.resources}


def test_it_logs_in_over_tls_with_the_documented_grants_and_shows_the_password_nowhere(source, importer, here):
    source.add_user("alice")
    assert commit(source, "billing", "orders", 1) == Error.NONE
    started = importer.run("start", "--topic", "orders")
    assert "alice" in started.stderr and "sakia user set" in started.stderr
    wait_copied(here, source, "orders")
    wait_for("the group's offset", lambda: committed(here, "billing"))
    checked = importer.run("check")

    source.revoke("mover", "Read Topic *")
    assert importer.wait_topic("orders", state="stopped")["reason"]
    shown = [started.text, checked.text, str(importer.status()), importer.broker.log, importer.broker.stdout]
    shown += [importer.broker.get(path)[1] for path in ("/status.json", "/metrics")]
    assert not any(password_of("mover") in text for text in shown)
    assert not anywhere(importer.store, password_of("mover").encode())


def test_acls_and_quotas_follow_the_source_and_changes_made_here_stay(source, importer, here):
    source.create_topic("payments")
    source.grant("alice", "Read Topic orders", "Write Topic ord*", "Read Topic payments")
    source.grant("alice", "Read Group revoked-there", "Read Group revoked-here")
    for user, rate in [("raised", 1000), ("removed", 2000), ("changed-here", 3000)]:
        alter(source, {"user": user}, {PRODUCE: rate})

    def held():
        return granted(here, "alice"), rates(here)

    importer.run("start", "--topic", "orders")
    wait_equal(held, lambda: ({"orders", "ord", "revoked-there", "revoked-here"}, [1000, 2000, 3000]))

    here.revoke("alice", "Read Group revoked-here")
    here.grant("alice", "Read Group granted-here")
    alter(here, {"user": "changed-here"}, {PRODUCE: 3333})
    alter(here, {"user": "added-here"}, {PRODUCE: 4000})
    source.revoke("alice", "Read Group revoked-there")
    source.grant("alice", "Read Group granted-there")
    alter(source, {"user": "raised"}, {PRODUCE: 1111})
    alter(source, {"user": "removed"}, {PRODUCE: None})
    wait_equal(held, lambda: ({"orders", "ord", "granted-here", "granted-there"}, [1111, 3333, 4000]))


def test_acls_and_quotas_can_be_left_out(source, importer, here):
    alter(source, {"user": "alice"}, {PRODUCE: 1000})
    importer.run("start", "--all", "--without-acls", "--without-quotas")
    # They would have come by the time that two rounds of offsets have.
    for offset in (1, 2):
        assert commit(source, "billing", "orders", offset) == Error.NONE
        wait_for("the group's offset", lambda wanted=offset: committed(here, "billing") == {("orders", 0): wanted})
    assert (granted(here, "mover"), rates(here)) == (set(), [])


def test_status_needs_describe_on_the_cluster_and_the_rest_needs_alter(source, importer, here):
    for user, grants in [("nobody", []), ("viewer", ["Describe Cluster"]), ("operator", ["Alter Cluster"])]:
        here.add_user(user, *grants)
    nobody, viewer, operator = (run_by(importer, user) for user in ("nobody", "viewer", "operator"))
    viewer.run("start", "--topic", "orders", code=1)
    assert here.topics() == set()
    operator.copy("orders")

    assert "orders" not in nobody.run("status", code=1).text
    for user in (nobody, viewer):
        for command, code in [("start", 1), ("check", 2), ("promote", 1), ("stop", 1)]:
            assert "authoriz" in user.run(command, "--topic", "orders", code=code).stderr.lower()
    assert viewer.topics()["orders"]["state"] == "following"
    operator.run("stop", "--topic", "orders")


def test_the_commands_are_audited_under_who_ran_them_and_what_follows_under_the_import(sakia, source, importer, here):
    alter(source, {"user": "alice"}, {PRODUCE: 1000})
    importer.run("start", "--topic", "orders", "--rate", "1MiB")
    wait_for("the ACLs and the quota", lambda: granted(here, "mover") and rates(here))
    importer.run("stop", "--topic", "orders")
    importer.run("promote", "--topic", "orders", "--force", "--wait", "1s")

    events = {(principal, action) for _, principal, _, _, action, _, _ in audit_trail(sakia, importer.store)}
    assert {(f"User:{ADMIN}", f"import.{action}") for action in ("plan", "start", "stop", "promote")} <= events
    assert {("Process:import", "acl.create"), ("Process:import", "quota.set")} <= events


def test_nothing_passes_or_is_promoted_while_groups_may_be_hidden(source, importer):
    source.revoke("mover", "Describe Cluster")
    assert "Describe" in importer.run("start", "--topic", "orders").stderr
    importer.catch_up("orders")
    for command, code in [("check", 2), ("promote", 1)]:
        assert "groups may be hidden" in importer.run(command, "--topic", "orders", code=code).stderr
    assert importer.topics()["orders"]["state"] == "following"


def test_every_denial_comes_and_a_promoted_topic_keeps_its_acls(source, importer, here):
    source.create_topic("payments")
    source.grant("alice", "Read Topic orders")
    source.grant("alice", "Read Topic secrets", permission_type=DENY)
    importer.copy("orders", "payments")
    assert granted(here, "alice") == {"orders", "secrets"}

    importer.run("promote", "--topic", "orders")
    source.revoke("alice", "Read Topic orders")
    source.grant("alice", "Read Topic payments")
    wait_equal(lambda: granted(here, "alice"), lambda: {"orders", "secrets", "payments"})
