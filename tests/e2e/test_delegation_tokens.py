"""Delegation tokens, as raw requests and through `sakia token`."""

import hashlib
import json
import time
from contextlib import closing, suppress

import pytest

from harness.archive import fork, restore
from harness.certificates import Issuer, SigningKey
from harness.client import fetch_fields
from harness.contents import audit_trail
from harness.logins import ADMIN, Refused, Session, address_of, errors_in, password_of, secured
from harness.relay import Relay
from harness.storage import inspect
from harness.stores import holds
from harness.tokens import SECRET, create, describe, expire, password, renew, try_create, try_token, users, with_tokens
from harness.wait import wait_for
from harness.wire import Error

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
TOKEN_APIS = {
    "CreateDelegationToken": (1, 3, None),
    "RenewDelegationToken": (1, 2, None),
    "ExpireDelegationToken": (1, 2, None),
    "DescribeDelegationToken": (1, 3, None),
}


@pytest.fixture
def broker(new_broker, directory):
    return with_tokens(new_broker(directory)).start()


@pytest.fixture
def admin(broker, session):
    return session(broker).login()


@pytest.fixture
def new_user(broker, admin, session):
    def make(name, *grants):
        admin.add_user(name, *grants)
        return session(broker).login(name)

    return make


@pytest.fixture
def delegated(session):
    def log_in(broker, token, mechanism="SCRAM-SHA-256"):
        client = session(broker)
        answer = try_token(client, token.token_id, token.hmac, mechanism)
        assert answer.error_code == Error.NONE, answer
        return client

    return log_in


def refusal(broker, token):
    with Session(broker.address) as client:
        answer = try_token(client, token.token_id, token.hmac)
    assert answer.error_code == Refused.LOGIN
    return answer.error_message


def ids(response):
    assert response.error_code == Error.NONE
    return {token.token_id for token in response.tokens}


def all_four(client, hmac):
    return [it.error_code for it in (try_create(client), renew(client, hmac), expire(client, hmac), describe(client))]


def test_every_version_is_served(admin):
    for version in (1, 2, 3):
        token = create(admin, "bob", version=version)
        issued = token.issue_timestamp_ms
        assert (token.principal_type, token.principal_name, len(token.hmac)) == ("User", ADMIN, 64)
        assert abs(issued - time.time() * 1000) < HOUR_MS
        assert (token.expiry_timestamp_ms - issued, token.max_timestamp_ms - issued) == (DAY_MS, 7 * DAY_MS)
        (seen,) = describe(admin, version=version).tokens
        assert (seen.token_id, seen.hmac, seen.principal_name) == (token.token_id, token.hmac, ADMIN)
        assert (seen.issue_timestamp, seen.max_timestamp) == (issued, token.max_timestamp_ms)
        assert [(it.principal_type, it.principal_name) for it in seen.renewers] == [("User", "bob")]
        assert version < 3 or token.token_requester_principal_name == seen.token_requester_principal_name == ADMIN

        older = min(version, 2)
        renewed = renew(admin, token.hmac, HOUR_MS, older).expiry_timestamp_ms
        assert HOUR_MS <= renewed - issued < 2 * HOUR_MS and describe(admin).tokens[0].expiry_timestamp == renewed
        assert DAY_MS <= renew(admin, token.hmac, 2**63 - 1, older).expiry_timestamp_ms - issued < DAY_MS + HOUR_MS
        assert expire(admin, token.hmac, 2**63 - 1, older).expiry_timestamp_ms == token.max_timestamp_ms
        assert 0 <= expire(admin, token.hmac, -1, older).expiry_timestamp_ms - issued < HOUR_MS
        assert renew(admin, token.hmac, version=older).error_code == Refused.TOKEN_NOT_FOUND


def test_a_token_logs_in_as_its_owner_and_manages_no_tokens(broker, admin, new_user, session, delegated):
    for name in ("hers", "other"):
        admin.create_topic(name)
    token = create(new_user("alice", "Write Topic hers"))
    for mechanism in ("SCRAM-SHA-256", "SCRAM-SHA-512"):
        client = delegated(broker, token, mechanism)
        client.append("hers", b"v")
        assert client.topics() == {"hers"}
        assert all_four(client, token.hmac) == [Refused.TOKEN_REQUEST_NOT_ALLOWED] * 4
    assert 0 < try_token(client, token.token_id, token.hmac, mechanism).session_lifetime_ms <= DAY_MS
    assert (
        "cannot change its user" in try_token(client, (it := create(admin)).token_id, it.hmac, mechanism).error_message
    )

    assert "HMAC is wrong" in try_token(session(broker), token.token_id, bytes(64)).error_message
    assert try_token(session(broker), "alice", token.hmac).error_code == Refused.LOGIN
    for mechanism in ("PLAIN", "SCRAM-SHA-256"):
        assert session(broker).try_login(token.token_id, password(token.hmac), mechanism).error_code == Refused.LOGIN
    assert broker.metric("sakia_delegation_token_events_total", event="login") == 3
    wait_for("the gauge", lambda: broker.metric("sakia_limit_used", limit="delegation-tokens") == 2)


def test_who_may_create_see_and_change_a_token(admin, new_user):
    alice, renewer, stranger = map(new_user, ["alice", "renewer", "stranger"])
    maker = new_user("maker", "CreateTokens User User:alice")
    group = [{"principal_type": "Group", "principal_name": "g"}]
    assert try_create(stranger, owner="alice", renewers=group).error_code == Refused.TOKEN
    assert try_create(maker, owner="alice", renewers=group).error_code == Refused.INVALID_PRINCIPAL_TYPE
    assert try_create(admin, owner="g", owner_principal_type="Group").error_code == Refused.INVALID_PRINCIPAL_TYPE
    for renewers in (["r"] * 33, ["r" * 1020], ["r" * 1000] * 5):
        assert try_create(alice, *renewers).error_code == Error.INVALID_REQUEST
    token, own = create(maker, "renewer", owner="alice"), create(stranger, owner="stranger")
    assert (token.principal_name, token.token_requester_principal_name) == ("alice", "maker")

    by_owner = new_user("by-owner", "DescribeTokens User User:alice")
    by_id = new_user("by-id", f"Describe DelegationToken {token.token_id}")
    for client in (alice, renewer, maker, by_owner, by_id):
        assert ids(describe(client)) == {token.token_id}
    assert ids(describe(stranger)) == ids(describe(admin, users("stranger"))) == {own.token_id}
    assert ids(describe(admin, users("renewer"))) == {token.token_id}
    assert ids(describe(admin, [])) == ids(describe(stranger, users("alice"))) == set()

    for client in (admin, maker, stranger):
        assert all_four(client, token.hmac)[1:3] == [Refused.TOKEN_OWNER_MISMATCH] * 2
    assert renew(alice, token.hmac).error_code == expire(renewer, token.hmac, 0).error_code == Error.NONE
    assert all_four(stranger, token.hmac)[1:3] == [Refused.TOKEN_EXPIRED, Refused.TOKEN_OWNER_MISMATCH]
    assert expire(alice, token.hmac, 1).error_code == Refused.TOKEN_EXPIRED and not ids(describe(alice))
    assert renew(alice, b"").error_code == Refused.TOKEN_NOT_FOUND


def test_sessions_end_with_their_token_on_every_broker_and_a_renewal_extends_them(
    broker, new_broker, directory, admin, delegated
):
    other = with_tokens(new_broker(directory)).start()
    admin.create_topic("t")
    renewed, lapsed, ended = (create(admin) for _ in range(3))
    expire(admin, renewed.hmac, 4000)
    survivor = delegated(other, renewed)
    assert renew(admin, renewed.hmac).error_code == Error.NONE

    for token, period_ms in [(ended, -1), (lapsed, 4000)]:
        idle, waiting = ([delegated(each, token) for each in (broker, other)] for _ in range(2))
        for client in waiting:
            client.send("Fetch", 12, **fetch_fields("t", {0: 0}, max_wait_ms=200_000, min_bytes=1))
            assert client.is_silent_for(0.1)
        assert expire(admin, token.hmac, period_ms).error_code == Error.NONE
        assert all(client.is_closed_unanswered() for client in idle + waiting)
        assert "unknown, or has expired" in refusal(other, token)
    assert survivor.topics() == {"t"}
    assert other.metric("sakia_delegation_token_events_total", event="session_end") == 4


def test_a_broker_that_the_sequencer_cannot_tell_knows_a_new_token_at_once_and_an_ended_one_in_a_second(
    new_broker, directory, cleanup, session, delegated
):
    sequencer, follower = (with_tokens(new_broker(directory)) for _ in range(2))
    relay = cleanup.enter_context(closing(Relay(sequencer.peer_address)))
    sequencer.settings["peer_advertise"] = relay.address
    admin = session(sequencer.start()).login()
    follower.start()
    relay.frozen = True
    client = delegated(follower, token := create(admin))
    assert expire(admin, token.hmac).error_code == Error.NONE
    time.sleep(1)
    with suppress(ConnectionError):
        client.send("Metadata", 12, topics=None)
    assert client.is_closed_unanswered()


def test_a_crash_keeps_a_token_and_brings_no_expired_one_back(broker, admin, delegated, sakia, directory):
    kept, brief = create(admin), create(admin)
    expiry_ms = expire(admin, brief.hmac, 3000).expiry_timestamp_ms
    wait_for("an entry after the expiry", lambda: inspect(sakia, directory)["last_entry_ms"] >= expiry_ms)
    broker.crash_and_restart()
    assert "expired" in refusal(broker, brief)
    delegated(broker, kept)


def test_deleting_a_user_ends_its_tokens_for_good_and_an_owner_needs_no_password(
    new_broker, directory, session, delegated, need, tmp_path, cleanup, sakia
):
    need("openssl")
    issuer = cleanup.enter_context(closing(Issuer(SigningKey(tmp_path))))
    broker = with_tokens(new_broker(directory, **issuer.settings)).start()
    admin = session(broker).login()
    admin.add_user("alice")
    token = create(session(broker).login("alice"))
    outsider = delegated(broker, create(session(broker).login("", issuer.token("outsider"), "OAUTHBEARER")))
    admin.add_user("alice")
    client = delegated(broker, token)
    deletions = [{"name": "alice", "mechanism": mechanism} for mechanism in (1, 2)]
    assert not errors_in(admin.call("AlterUserScramCredentials", 0, deletions=deletions))
    admin.add_user("alice")
    assert client.is_closed_unanswered() and refusal(broker, token) and outsider.brokers()
    assert ["token.revoke", "User:alice", {"tokens": "1"}] in [event[4:] for event in audit_trail(sakia, directory)]


def test_a_broker_with_another_secret_or_none_says_so(admin, new_broker, directory, session, cleanup):
    token = create(admin)
    other = with_tokens(new_broker(directory), SECRET.upper()).start()
    assert "another secret" in refusal(other, token)
    assert [(it.token_id, it.hmac) for it in describe(session(other).login()).tokens] == [(token.token_id, b"")]

    none = secured(new_broker(directory, listeners="open://127.0.0.1:0?auth=none")).start()
    assert "no secret" in refusal(none, token)
    assert all_four(session(none).login(), token.hmac) == [Refused.TOKENS_DISABLED] * 4
    assert "--delegation-token-secret-file" in none.stderr
    anonymous = cleanup.enter_context(Session(address_of(none, "open")))
    assert all_four(anonymous, token.hmac) == [Refused.TOKEN_REQUEST_NOT_ALLOWED] * 4

    assert "fewer than 32 bytes" in with_tokens(new_broker(directory), "short").refused_start().stderr
    assert "log in with SCRAM" in with_tokens(new_broker(directory, sasl_mechanisms="PLAIN")).refused_start().stderr


def test_nothing_stored_or_logged_opens_the_cluster_and_a_token_opens_no_copy(
    new_broker, directory, new_directory, session, delegated, sakia, tmp_path
):
    (saved := tmp_path / "secret").write_text(f"{SECRET}\r\n", encoding="utf-8-sig")
    limits = {"delegation_token_expiry_time": "1h", "delegation_token_max_lifetime": "2h"}
    broker = secured(new_broker(directory, log_level="trace", delegation_token_secret_file=saved, **limits)).start()
    admin = session(broker).login()
    token, ended = create(admin, "bob"), create(admin)
    lives = [it - token.issue_timestamp_ms for it in (token.expiry_timestamp_ms, token.max_timestamp_ms)]
    assert lives == [HOUR_MS, 2 * HOUR_MS]
    expire(admin, token.hmac, 1000_000), renew(admin, token.hmac), expire(admin, ended.hmac)
    assert broker.stop() == 0
    delegated(with_tokens(new_broker(directory)).start(), token)

    events = [event for event in audit_trail(sakia, directory) if event[4].startswith("token.")]
    assert [event[4] for event in events] == [
        f"token.{it}" for it in ("create", "create", "shorten", "renew", "expire")
    ]
    assert (events[0][1], events[0][5], events[0][6]["renewers"]) == (f"User:{ADMIN}", token.token_id, "User:bob")
    shown = json.dumps([events, *(inspect(sakia, directory, key) for key in directory.keys("journal/"))])
    assert token.token_id in shown and hashlib.sha256(token.hmac).hexdigest() not in shown
    assert holds(directory, token.token_id.encode()) and not holds(directory, bytes(token.hmac))
    for secret in (SECRET, password(token.hmac), token.hmac.hex()):
        assert not holds(directory, secret.encode()) and secret not in broker.log + shown

    for make in (restore, fork):
        make(sakia, directory, target := new_directory(make.__name__))
        copy = with_tokens(new_broker(target)).start()
        assert "unknown" in refusal(copy, token) and not ids(describe(session(copy).login()))


def test_the_commands_manage_tokens_and_log_in_with_one(broker, admin, sakia, tmp_path):
    def run(words, user=None, code=0, **variables):
        login = {"SAKIA_USERNAME": user, "SAKIA_PASSWORD": password_of(user)} if user else {}
        done = sakia.run(
            *words.split(), stdin=b"v\n", environment={"SAKIA_BOOTSTRAP": broker.address} | login | variables
        )
        assert done.code == code, done.text
        return json.loads(done.stdout) if "--json" in words else done.text

    admin.create_topic("t")
    admin.add_user("alice", "All Topic t")
    admin.add_user("maker")
    making = "token create --owner alice --renewer User:maker --max-lifetime 2h"
    assert "create-tokens" in run(making, "maker", 1)
    assert "User:alice" in run("acl allow maker --operation create-tokens --user-principal alice", ADMIN)
    assert "deny nothing" in run("acl deny maker --operation describe --user-principal *", ADMIN, 1)
    made = run(f"{making} --json", "maker")
    token_id, hmac = made["id"], made["hmac"]
    assert (made["owner"], made["renewable_until_ms"] - made["issued_ms"]) == ("alice", 2 * HOUR_MS)
    assert "DelegationToken" in run(f"acl allow bob --operation describe --delegation-token {token_id}", ADMIN)
    listed = run("token list", "alice")
    assert token_id in listed and hmac not in listed
    (row,) = run("token list --user maker --show-hmac --json", ADMIN)["tokens"]
    assert row == made | {"requester": "maker", "renewers": ["maker"]}

    run(f"produce t --token-id {token_id}", SAKIA_PASSWORD=hmac)
    (tmp_path / "client.properties").write_text(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-512\n"
        f'sasl.jaas.config=ScramLoginModule required username="{token_id}" password="{hmac}" tokenauth="true";\n'
    )
    run("produce t --command-config client.properties")
    assert admin.values("t") == [b"v", b"v"]
    run("topic config set t retention.ms=-1 --command-config client.properties")
    events = run(f"audit --store {broker.settings['store']} --json")["events"]
    assert [(it["principal"], it["token"]) for it in events if it["token"]] == [("User:alice", token_id)]
    assert "refused.token.create" in [it["action"] for it in events]
    assert "repeat the flag" in run("token create --renewer bob,maker", "alice", 2)
    assert "not one with a delegation token" in run("token list --command-config client.properties", code=1)
    assert "not both" in run(f"topic list --token-id {token_id}", "alice", 1)
    assert "SCRAM" in run(f"topic list --token-id {token_id} --mechanism PLAIN", code=1, SAKIA_PASSWORD=hmac)

    assert "neither its owner nor a renewer" in run(f"token expire {token_id}", ADMIN, 1)
    assert run(f"token expire {token_id} --in 1h --json", "alice")["expires_ms"] < made["expires_ms"]
    assert run(f"token renew {token_id} --json", "maker") == {"id": token_id, "expires_ms": made["expires_ms"]}
    run(f"token expire {token_id}", "maker")
    assert "has expired" in run(f"token renew {token_id}", "maker", 1)
    assert "has expired" in run("topic list --command-config client.properties", code=1)
