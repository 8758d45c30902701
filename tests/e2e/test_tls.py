"""Named listeners, TLS and mutual TLS."""

import re
import shutil
import ssl

import pytest

from harness.certificates import Authority
from harness.groups import coordinator
from harness.logins import Session, address_of, secured
from harness.net import HOST
from harness.wait import wait_for


@pytest.fixture
def authority(need, tmp_path):
    need("openssl")
    return Authority(tmp_path)


def is_served(address, context):
    try:
        with Session(address, context) as client:
            return bool(client.brokers())
    except (ssl.SSLError, ConnectionError):
        return False


def test_each_listener_tells_its_own_addresses(new_broker, directory, cleanup):
    brokers = [
        new_broker(directory, listeners=f"OUTSIDE://{HOST}:0?advertise={name}.invalid:7&auth=sasl") for name in "ab"
    ]
    brokers.append(new_broker(directory))
    for broker in brokers[:2]:
        secured(broker).settings |= {"auth": "none", "superuser": "admin;ANONYMOUS"}
    for broker in brokers:
        broker.start()
    inside = cleanup.enter_context(brokers[0].connect())
    outside = cleanup.enter_context(Session(address_of(brokers[0], "outside"))).login()
    wait_for("three brokers", lambda: len(inside.brokers()) == 3)
    inside.create_spread_topic("t", 64)

    for client, addresses in [(inside, {it.address for it in brokers}), (outside, {"a.invalid:7", "b.invalid:7"})]:
        assert set(client.brokers().values()) == set(client.leaders("t").values()) == addresses
        assert {f"{it.host}:{it.port}" for it in client.call("DescribeCluster", 1).brokers} == addresses
        found = client.call("FindCoordinator", 4, key_type=1, coordinator_keys=list(map(str, range(64)))).coordinators
        assert {f"{it.host}:{it.port}" for it in found} == addresses
    expected = {
        brokers[0].address: (0, "a.invalid"),
        brokers[1].address: (0, "b.invalid"),
        brokers[2].address: (15, ""),
    }
    for found in outside.call("FindCoordinator", 4, coordinator_keys=list(map(str, range(32)))).coordinators:
        assert (found.error_code, found.host) == expected[coordinator(inside, found.key)]


def test_a_certificate_names_its_user_and_a_foreign_one_gets_nowhere(new_broker, directory, authority, tmp_path):
    own, name = authority.issue(), r"CN=Zoë\, the \+1,OU=ops,O=Example,C=SE"
    files = {"tls_cert": own.cert, "tls_key": own.key, "tls_client_ca": authority.cert}
    broker = new_broker(directory, auth="mtls", superuser="User:CN=root", **files).start()
    with (
        Session(broker.address, authority.context(authority.issue("/CN=root"))) as root,
        Session(broker.address, authority.context(authority.issue(r"/C=SE/O=Example/OU=ops/CN=Zoë, the \+1"))) as user,
    ):
        root.create_topic("t")
        assert user.topics() == set()
        root.grant(name, "Read Topic t", "Write Topic t")
        values = [bytes([number]) * 900_000 for number in range(4)]
        for value in values:
            user.append("t", value)
        assert user.values("t") == values

    for context in (None, authority.context(), authority.context(Authority(tmp_path).issue("/CN=root"))):
        assert not is_served(broker.address, context)
    wait_for("three failures", lambda: broker.metric("sakia_logins_total", mechanism="TLS", outcome="failed") == 3)
    wait_for("the cause", lambda: "speaks plaintext to a TLS port" in broker.stderr)


def test_new_files_are_used_with_no_restart_and_bad_ones_are_not(new_broker, directory, authority, tmp_path):
    first, second, newer = authority.issue(), authority.issue(), Authority(tmp_path)
    files = {name: tmp_path / name for name in ("tls_cert", "tls_key", "tls_client_ca")}
    for source, target in zip((first.cert, first.key, authority.cert), files.values(), strict=True):
        shutil.copy(source, target)
    broker = new_broker(directory, auth="mtls", **files).start()
    old_client, new_client = (authority.context(each.issue("/CN=client")) for each in (authority, newer))

    def shown():
        with Session(broker.address, old_client) as client:
            return client.socket.getpeercert(binary_form=True)

    with Session(broker.address, old_client) as connected:
        files["tls_cert"].write_text("\ufeff" + second.cert.read_text(), newline="\r\n")
        wait_for("the mismatch", lambda: "is not the key of the first certificate" in broker.stderr)
        assert shown() == first.der
        second.key.rename(files["tls_key"])
        wait_for("the new certificate", lambda: shown() == second.der)

        shutil.copy(newer.cert, files["tls_client_ca"])
        wait_for("the new authority", lambda: is_served(broker.address, new_client))
        assert not is_served(broker.address, old_client)
        assert connected.brokers()
    assert broker.metric("sakia_tls_certificate_expiry_timestamp_seconds", listener="default") > 0


def test_bad_files_stop_the_start_and_say_why(new_broker, directory, authority, tmp_path):
    own = authority.issue()
    (der := tmp_path / "cert.der").write_bytes(own.der)
    oauth = {"auth": "sasl", "oauth_issuer": "i", "oauth_audience": "a", "oauth_jwks_url": "http://keys.invalid/"}
    for settings, expected in [
        ({"tls_cert": der, "tls_key": own.key}, "--tls-cert.*convert DER"),
        ({"tls_cert": own.key, "tls_key": own.cert}, "--tls-cert.*no whole certificate"),
        ({"tls_cert": own.cert, "tls_key": tmp_path / "absent"}, "--tls-key.*cannot read .*absent"),
        ({"tls_cert": own.cert, "tls_key": authority.issue().key}, "not the key"),
        ({"auth": "sasl", "superuser": "a", "superuser_password_file": own.key}, "several lines"),
        (oauth, "must be https://"),
    ]:
        outcome = new_broker(directory, **settings).refused_start()
        assert outcome.code == 1 and re.search(expected, outcome.stderr), outcome.stderr
    assert not directory.keys()


def test_a_certificate_of_the_wrong_kind_says_how_to_reissue_it(sakia, new_broker, directory, authority, tmp_path):
    remedy, own = "as version 3 with basicConstraints=CA:FALSE", authority.issue()
    (old := tmp_path / "v1.pem").write_text(
        ssl.DER_cert_to_PEM_cert(own.der.replace(b"\xa0\3\2\1\2", b"\xa0\3\2\1\0", 1))
    )
    assert remedy in new_broker(directory, tls_cert=old, tls_key=own.key).refused_start().stderr

    # An authority's certificate is taken as a host's only where it is itself the trusted one.
    foreign = Authority(tmp_path)
    files = {"tls_cert": foreign.cert, "tls_key": foreign.cert.with_suffix(".key")}
    broker = new_broker(directory, auth="mtls", tls_client_ca=authority.cert, **files).start()
    outcome = sakia.run("topic", "list", "--bootstrap", broker.address, "--tls-ca", str(authority.cert))
    assert outcome.code == 1 and remedy in outcome.stderr

    context = authority.context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.load_cert_chain(*files.values())
    assert not is_served(broker.address, context)
    wait_for("the remedy", lambda: remedy in broker.stderr)
