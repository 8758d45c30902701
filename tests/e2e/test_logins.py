"""SASL logins, users and tokens, as raw requests."""

import base64
import hashlib
import hmac
import json
import time
from contextlib import closing

import pytest

from harness.certificates import Issuer, SigningKey, base64url
from harness.logins import (
    ADMIN,
    ADMIN_PASSWORD,
    Refused,
    Session,
    acl,
    acl_filter,
    credential,
    errors_in,
    password_of,
    secured,
)
from harness.wait import wait_for
from harness.wire import Error, frame

MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]


@pytest.fixture
def broker(new_broker, directory):
    return secured(new_broker(directory)).start()


@pytest.fixture
def issuer(need, tmp_path, cleanup):
    need("openssl")
    return cleanup.enter_context(closing(Issuer(SigningKey(tmp_path))))


def sasl_handshake(address, version):
    with Session(address) as client:
        assert client.handshake("PLAIN", version).mechanisms == MECHANISMS
        message = f"\0{ADMIN}\0{ADMIN_PASSWORD}".encode()
        if version == 0:
            client.socket.sendall(frame(message))
            assert client.receive_frame() == b""
        else:
            assert client.say(message).error_code == Error.NONE
        assert client.brokers()


def sasl_authenticate(address, version):
    with Session(address) as client:
        client.handshake("PLAIN")
        assert client.say(f"{ADMIN}\0{ADMIN}\0{ADMIN_PASSWORD}".encode(), version).error_code == Error.NONE
        assert client.brokers()


def users(address, version):
    with Session(address).login() as admin:
        assert not errors_in(admin.call("AlterUserScramCredentials", version, upsertions=[credential("a", "p", 2)]))
        (user,) = admin.call("DescribeUserScramCredentials", version, users=[{"name": "a"}]).results
        assert [(each.mechanism, each.iterations) for each in user.credential_infos] == [(2, 4096)]


def acls(address, version):
    with Session(address).login() as admin:
        assert not errors_in(admin.call("CreateAcls", version, creations=[acl("a", "Read Topic t*")]))
        (found,) = admin.call("DescribeAcls", version, **acl_filter()).resources
        (gone,) = admin.call("DeleteAcls", version, filters=[acl_filter()]).filter_results[0].matching_acls
        assert (found.resource_name, found.pattern_type, found.acls[0].principal) == ("t", 4, "User:a")
        assert (gone.resource_name, gone.pattern_type, gone.principal) == ("t", 4, "User:a")


#: The lowest and highest version of each API, and how to exercise it.
SECURITY_APIS = {
    "SaslHandshake": (0, 1, sasl_handshake),
    "SaslAuthenticate": (0, 2, sasl_authenticate),
    "AlterUserScramCredentials": (0, 0, users),
    "DescribeUserScramCredentials": (0, 0, users),
    **dict.fromkeys(["CreateAcls", "DescribeAcls", "DeleteAcls"], (1, 3, acls)),
}


def test_every_version_is_served(broker):
    for lowest, highest, exercise in SECURITY_APIS.values():
        for version in range(lowest, highest + 1):
            exercise(broker.address, version)


def test_a_broker_with_no_authentication_says_so(new_broker, directory, session):
    client = session(new_broker(directory).start())
    assert client.handshake("PLAIN").error_code == client.say(b"").error_code == Refused.ILLEGAL_SASL_STATE
    assert errors_in(client.call("DescribeAcls", 3, **acl_filter())) == {Refused.SECURITY_DISABLED}


def test_a_failed_login_closes_the_connection_and_does_not_say_whether_the_user_exists(broker, session):
    name = "a=b,cé"
    session(broker).login().add_user(name)
    for mechanism in MECHANISMS:
        assert session(broker).login(name, mechanism=mechanism).brokers()
        told = set()
        for user in (name, "typed in the wrong field"):
            client = session(broker)
            answer = client.try_login(user, "wrong", mechanism)
            assert answer.error_code == Refused.LOGIN and client.is_closed_unanswered()
            told.add(answer.error_message)
        assert len(told) == 1
        assert broker.metric("sakia_logins_total", mechanism=mechanism, outcome="failed") == 2
    assert broker.stderr.count("a login failed") == 6
    assert name in broker.stderr and "wrong field" not in broker.stderr

    def salt_of(user):
        (client := session(broker)).handshake("SCRAM-SHA-256")
        return bytes(client.say(b"n,,n=%s,r=nonce" % user).auth_bytes).split(b",")[1]

    assert salt_of(b"absent") == salt_of(b"absent") != salt_of(b"another")


def test_a_stranger_gets_small_frames_and_no_way_round_the_handshake(broker, session):
    client = session(broker)
    answer = client.handshake("GSSAPI")
    assert (answer.error_code, answer.mechanisms) == (Refused.UNSUPPORTED_SASL_MECHANISM, MECHANISMS)
    assert client.is_closed_unanswered()

    (client := session(broker)).send("SaslAuthenticate", 2, auth_bytes=f"\0{ADMIN}\0{ADMIN_PASSWORD}".encode())
    assert client.is_closed_unanswered()
    (client := session(broker)).socket.sendall(frame(b""))
    assert client.is_closed_unanswered()
    (client := session(broker)).handshake("PLAIN", 0)
    client.socket.sendall(frame(b"\0a\0b"))
    assert client.is_closed_unanswered()
    (client := session(broker)).handshake("PLAIN")
    assert client.say(f"other\0{ADMIN}\0{ADMIN_PASSWORD}".encode()).error_code == Refused.LOGIN

    (client := session(broker)).socket.sendall(((16 << 10) + 1).to_bytes(4))
    assert client.is_closed_unanswered()
    wait_for("the reason", lambda: "16384 are allowed before a login" in broker.stderr)
    admin = session(broker).login()
    assert admin.append(admin.create_topic("t").name, bytes(500_000)) == 0


@pytest.mark.full
def test_a_stranger_who_does_not_log_in_is_dropped(broker, session):
    client = session(broker)
    client.handshake("PLAIN")
    assert client.is_closed_unanswered()


def test_users_change_at_once_on_every_broker_and_outlive_them(new_broker, directory, session):
    first, second = (secured(new_broker(directory)).start() for _ in range(2))
    admin = session(first).login()

    def alter(**changes):
        return [each.error_code for each in admin.call("AlterUserScramCredentials", 0, **changes).results]

    bad = [{"iterations": 4095}, {"iterations": 16385}, {"salted_password": b"short"}, {"salt": b""}]
    assert alter(upsertions=[credential(f"u{at}", "p", **it) for at, it in enumerate(bad)]) == [93] * 4
    assert alter(upsertions=[credential("u", "p", 3)]) == [Refused.UNSUPPORTED_SASL_MECHANISM]
    assert alter(upsertions=[credential("u", "p")] * 2) == [Refused.DUPLICATE_RESOURCE]
    assert alter(deletions=[{"name": "u", "mechanism": 1}]) == [Refused.RESOURCE_NOT_FOUND]

    assert alter(upsertions=[credential("u", "old", 2)]) == [Error.NONE]
    connected = session(second).login("u", "old")
    assert alter(upsertions=[credential("u", "new", 2), credential(ADMIN, "changed")]) == [Error.NONE] * 2
    assert [session(second).try_login("u", it).error_code for it in ("old", "new")] == [Refused.LOGIN, Error.NONE]
    assert connected.brokers()
    assert alter(deletions=[{"name": "u", "mechanism": 2}]) == [Error.NONE]
    assert session(second).try_login("u", "new").error_code == Refused.LOGIN
    connected.send("Metadata", 12, topics=[])
    assert connected.is_closed_unanswered()

    admin.grant("u", "Read Topic t")
    second.stop()
    first.crash_and_restart()
    assert session(first).login(ADMIN, "changed").call("DescribeAcls", 3, **acl_filter()).resources
    assert "the superuser has another password" in first.stderr


def test_a_login_runs_out_unless_the_same_user_renews_it(new_broker, directory, session):
    broker = secured(new_broker(directory, reauth_interval="2s", superuser=f"{ADMIN};other")).start()
    renewing, idle, changing = (session(broker) for _ in range(3))
    assert [each.try_login(ADMIN).session_lifetime_ms for each in (renewing, idle, changing)] == [2000] * 3
    session(broker).login().add_user("other")
    assert changing.try_login("other").error_code == Refused.LOGIN
    time.sleep(2)
    assert renewing.login().brokers()
    idle.send("Metadata", 12, topics=[])
    assert idle.is_closed_unanswered()


def test_a_token_must_be_signed_by_the_issuer_for_this_audience_and_in_date(
    new_broker, directory, session, issuer, tmp_path
):
    issuer.keys += [SigningKey(tmp_path, "RS256"), SigningKey(tmp_path, "EdDSA"), SigningKey(tmp_path, "RS256")]
    # As an issuer in Java may spell a modulus: with a zero in front, and padded.
    modulus = base64.urlsafe_b64decode(issuer.keys[-1].jwk["n"] + "==")
    issuer.keys[-1].jwk["n"] = base64.urlsafe_b64encode(b"\0" + modulus).decode()
    broker = secured(new_broker(directory, **issuer.settings)).start()

    def login(token):
        return session(broker).try_login("", token, "OAUTHBEARER")

    for key in issuer.keys:
        assert 0 < login(issuer.token("user", key, aud=issuer.AUDIENCE)).session_lifetime_ms <= 3_600_000
    session(broker).login().create_topic("t")
    assert session(broker).login("", issuer.token(ADMIN), "OAUTHBEARER").topics() == {"t"}
    assert session(broker).login("", issuer.token("user"), "OAUTHBEARER").topics() == set()

    header, _, signature = issuer.token("user").split(".")
    claims, now = issuer.token(ADMIN).split(".")[1], time.time()

    def headed(algorithm, key):
        return f"{base64url(json.dumps({'alg': algorithm, 'kid': key.id}).encode())}.{claims}.{signature}"

    for token, reason in [
        (issuer.token("user", exp=now - 1), "expired"),
        (issuer.token("user", exp=None), "no expiry"),
        (issuer.token("user", nbf=now + 600), "not valid yet"),
        (issuer.token("user", iss="https://other.invalid"), "another issuer"),
        (issuer.token("user", aud="kafka2"), "another audience"),
        (issuer.token(""), "names no user"),
        (f"{header}.{claims}.{signature}", "no key of the issuer"),
        (headed("ES256", issuer.keys[1]), "no key of the issuer"),
        (headed("none", issuer.keys[0]), "not signed with"),
        (headed("HS256", issuer.keys[1]), "not signed with"),
        ("opaque", "not a signed JWT"),
    ]:
        answer = login(token)
        assert answer.error_code == Refused.LOGIN and reason in answer.error_message


def test_keys_rotate_and_an_issuer_that_is_away_fails_no_login_for_good(
    new_broker, directory, session, issuer, tmp_path
):
    broker = secured(new_broker(directory, **issuer.settings)).start()
    old, new = issuer.token("user"), issuer.token("user", key := SigningKey(tmp_path))
    session(broker).login("", old, "OAUTHBEARER")

    issuer.status, before = 503, issuer.fetches
    waiting = [session(broker) for _ in range(30)]
    for each in waiting:
        each.handshake("OAUTHBEARER")
    began = time.monotonic()
    for each in waiting:
        each.send("SaslAuthenticate", 2, auth_bytes=f"n,,\x01auth=Bearer {new}\x01\x01".encode())
    assert all(each.is_closed_unanswered() for each in waiting)
    assert 1 <= issuer.fetches - before <= 1 + (time.monotonic() - began) / 2
    session(broker).login("", old, "OAUTHBEARER")

    issuer.status, issuer.keys = 200, [key]
    session(broker).login("", new, "OAUTHBEARER")
    assert session(broker).try_login("", old, "OAUTHBEARER").error_code == Refused.LOGIN


def test_a_withdrawn_key_stops_working_with_no_new_one_in_sight(new_broker, directory, session, issuer):
    broker = secured(new_broker(directory, oauth_jwks_refresh="1s", **issuer.settings)).start()
    session(broker).login("", token := issuer.token("user"), "OAUTHBEARER")
    issuer.keys = []
    wait_for("the key to go", lambda: session(broker).try_login("", token, "OAUTHBEARER").error_code == Refused.LOGIN)


def test_keys_past_their_maximum_age_judge_no_token_until_the_issuer_is_back(new_broker, directory, session, issuer):
    broker = secured(new_broker(directory, oauth_jwks_max_age="1ms", **issuer.settings)).start()
    session(broker).login("", token := issuer.token("user"), "OAUTHBEARER")
    issuer.status = 503
    with pytest.raises(ConnectionError):
        session(broker).try_login("", token, "OAUTHBEARER")
    wait_for("the reason", lambda: "--oauth-jwks-max-age" in broker.stderr)
    issuer.status = 200
    session(broker).login("", token, "OAUTHBEARER")


def test_no_secret_is_stored_logged_or_shown(new_broker, directory, session, issuer, sakia):
    broker = secured(new_broker(directory, log_level="trace", **issuer.settings)).start()
    stored, token = credential("user", password_of("user")), issuer.token("user")
    assert not errors_in(session(broker).login().call("AlterUserScramCredentials", 0, upsertions=[stored]))
    for mechanism, secret in [("PLAIN", None), ("SCRAM-SHA-256", None), ("OAUTHBEARER", token)]:
        session(broker).login("user", secret, mechanism)
        assert session(broker).try_login("user", f"{secret or password_of('user')}x", mechanism).error_code

    variables = {
        "SAKIA_SUPERUSER_PASSWORD": ADMIN_PASSWORD,
        "SAKIA_PASSWORD": ADMIN_PASSWORD,
        "SAKIA_OAUTH_TOKEN": token,
    }
    commands = [("inspect", key, "--store", directory.url) for key in directory.keys("journal/")]
    commands += [("audit", "--store", directory.url), ("serve", "--help"), ("user", "set", "--help")]
    outcomes = [sakia.run(*command, environment=variables) for command in commands]
    assert all(each.code == 0 for each in outcomes), outcomes
    shown = "".join(
        [*(each.text for each in outcomes), broker.stdout, broker.stderr, broker.get("/metrics")[1]]
    ).encode()
    bucket = b"".join(map(directory.read, directory.keys()))
    assert b"SHA256" in shown

    def spellings(secret):
        return secret, secret.hex().encode(), base64.b64encode(secret), str(list(secret))[1:-1].encode()

    client_key = hmac.digest(stored["salted_password"], b"Client Key", "sha256")
    secrets = [ADMIN_PASSWORD.encode(), password_of("user").encode(), token.split(".")[2].encode()]
    for secret in (*secrets, stored["salted_password"], client_key):
        assert not any(each in shown or each in bucket for each in spellings(secret))
    for part in (stored["salt"], hashlib.sha256(client_key).digest()):
        assert part in bucket and not any(each in shown for each in spellings(part))
