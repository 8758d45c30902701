"""Certificates and keys as `openssl` makes them, in every place that uses TLS."""

import http.client
import json
import shutil
import ssl
import subprocess
import uuid
from contextlib import closing

import confluent_kafka.admin
import pytest

from harness.certificates import Certificate, Issuer, SigningKey
from harness.fleet import ask_until, at
from harness.logins import Session, secured
from harness.net import HOST
from harness.stores import Minio
from harness.wait import wait_for

RSA, P256, P384, P521 = "rsa:2048", *(f"ec -pkeyopt ec_paramgen_curve:P-{bits}" for bits in (256, 384, 521))
PSS = "-sha512 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest"
LEAF = f"-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{HOST},DNS:localhost"


def openssl(words):
    subprocess.run(["openssl", *words.split()], check=True, capture_output=True)


@pytest.fixture
def make(need, tmp_path):
    """With no more than a name, this is a plain `openssl req -x509`."""
    need("openssl")

    def run(name, key=P256, more="", by=None):
        path = tmp_path / uuid.uuid4().hex
        made = Certificate(path.with_suffix(".pem"), path.with_suffix(".key"))
        issuer = f"-CA {by.cert} -CAkey {by.key}" if by else ""
        openssl(f"req -x509 -nodes -subj /CN={name} -newkey {key} -keyout {made.key} -out {made.cert} {issuer} {more}")
        return made

    return run


def converted(made, options):
    key = made.key.with_name(uuid.uuid4().hex)
    openssl(f"{options} -in {made.key} -out {key}")
    return Certificate(made.cert, key)


def by_name(address):
    return address.replace(HOST, "localhost")


def list_topics(sakia, address, trusted, shown=None):
    identity = ["--client-cert", str(shown.cert), "--client-key", str(shown.key)] if shown else []
    return sakia.run("topic", "list", "--bootstrap", address, "--tls-ca", str(trusted.cert), *identity)


def context_of(trusted, shown, version=ssl.TLSVersion.TLSv1_3):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(trusted.cert)
    context.load_cert_chain(shown.cert, shown.key)
    context.maximum_version = version
    return context


def test_self_signed_certificates_that_are_named_as_trusted_are_taken(sakia, new_broker, directory, make):
    own, user = make("localhost", RSA), make("alice", RSA)
    broker = new_broker(directory, tls_cert=own.cert, tls_key=own.key, tls_client_ca=user.cert, auth="mtls")
    address = by_name(broker.address)
    broker.settings |= {"advertise": address, "superuser": "User:CN=alice"}
    broker.start()
    files = {"ca": own.cert, "certificate": user.cert, "key": user.key}
    settings = {"bootstrap.servers": address, "security.protocol": "SSL", "broker.address.family": "v4"}
    admin = confluent_kafka.admin.AdminClient(settings | {f"ssl.{k}.location": str(v) for k, v in files.items()})
    admin.create_topics([confluent_kafka.admin.NewTopic("made-by-alice")])["made-by-alice"].result(60)
    del admin
    assert "made-by-alice" in list_topics(sakia, address, own, user).text

    for arguments, expected in [
        ((broker.address, own, user), "subjectAltName="),
        ((address, make("localhost"), user), "add that very certificate to --tls-ca"),
        ((address, own, make("alice")), "--client-cert"),
    ]:
        outcome = list_topics(sakia, *arguments)
        assert outcome.code == 1 and expected in outcome.stderr, outcome.text


@pytest.mark.parametrize(
    ("issuer_key", "signature", "key", "saved_by"),
    [
        pytest.param(P521, "-sha512", P521, "pkey", id="P-521 in PKCS8"),
        pytest.param(P521, "-sha256", P521, "ec", id="P-521 in SEC1"),
        pytest.param(P521, "-sha384", P256, "ec -no_public", id="P-256 without its public half"),
        pytest.param(P256, "-sha512", P384, "ec -no_public", id="P-256 with SHA-512"),
        pytest.param(P384, "-sha512", "ed25519", "pkey", id="P-384 with SHA-512"),
        pytest.param(RSA, "-sha512", P256, "pkey", id="RSA with SHA-512"),
        pytest.param(RSA, PSS, RSA, "rsa -traditional", id="PSS with SHA-512"),
    ],
)
def test_keys_and_signatures_of_each_kind_work_on_both_sides(
    sakia, new_broker, directory, make, issuer_key, signature, key, saved_by
):
    authority = make("authority", issuer_key, signature)
    own = converted(make("own", key, f"{LEAF} {signature}", authority), saved_by)
    files = {"tls_cert": own.cert, "tls_key": own.key, "tls_client_ca": authority.cert}
    broker = new_broker(directory, auth="mtls", **files).start()
    outcome = list_topics(sakia, broker.address, authority, own)
    assert outcome.code == 0, outcome.text
    for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
        context = context_of(authority, own, version)
        if key == P521:
            context.set_ecdh_curve("secp521r1")
        with Session(broker.address, context) as client:
            assert client.brokers()

    forged = make("own", key, f"{LEAF} {signature}", make("authority", issuer_key, signature))
    assert list_topics(sakia, broker.address, authority, forged).code == 1
    wait_for("the cause", lambda: "BadSignature" in broker.stderr)


def test_what_is_still_refused_names_its_file_its_cause_and_its_remedy(new_broker, directory, make, tmp_path):
    own = make("own")
    der = own.der.replace(b"\xa0\3\2\1\2", b"\xa0\3\2\1\0", 1)
    (old := tmp_path / "v1.pem").write_text(ssl.DER_cert_to_PEM_cert(der))
    locked = [converted(own, f"{tool} -aes128 -passout pass:secret") for tool in ("pkey", "ec")]
    other = [make("own", key) for key in ("ec -pkeyopt ec_paramgen_curve:secp256k1", "ed448", "rsa:1024", "rsa-pss")]
    for made, file, expected in [
        (Certificate(old, own.key), old, ["version 1", "reissue it as version 3"]),
        *((each, each.key, ["has a passphrase", "openssl pkey"]) for each in locked),
        *((each, each.key, ["is not RSA of 2048", "P-521", "make a new key"]) for each in other),
    ]:
        outcome = new_broker(directory, tls_cert=made.cert, tls_key=made.key).refused_start()
        assert outcome.code == 1 and all(it in outcome.stderr for it in [str(file), *expected]), outcome.stderr


class SecureMinio(Minio):
    def __init__(self, directory, own):
        (certificates := directory / ".minio" / "certs").mkdir(parents=True)
        shutil.copy(own.cert, certificates / "public.crt")
        shutil.copy(own.key, certificates / "private.key")
        super().__init__("minio", directory)

    def _ready(self):
        context = ssl.create_default_context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        try:
            with closing(http.client.HTTPSConnection(self.address, context=context, timeout=10)) as connection:
                connection.request("GET", "/minio/health/cluster")
                return connection.getresponse().status == 200
        except OSError:
            return False


@pytest.mark.parametrize(("key", "signature"), [(RSA, ""), (P521, "-sha512")], ids=["RSA", "P-521"])
def test_both_clients_of_the_store_take_a_self_signed_minio(sakia, need, make, cleanup, tmp_path, key, signature):
    need("minio")
    own, other = make("localhost", key, signature), make("localhost")
    address = cleanup.enter_context(closing(SecureMinio(tmp_path / "minio", own))).address
    (config := tmp_path / "config").write_text(f"[default]\nca_bundle = {own.cert}\n")

    def init(host="localhost", **variables):
        environment = {"HOME": tmp_path, "AWS_ENDPOINT_URL": f"https://{address.replace(HOST, host)}", **variables}
        return sakia.run("init", "--store", "s3://logs", environment={k: str(v) for k, v in environment.items()})

    for variables in ({"AWS_CA_BUNDLE": own.cert}, {"AWS_CONFIG_FILE": config}, {"SSL_CERT_FILE": own.cert}):
        outcome = init(**variables)
        assert outcome.code == 0, outcome.text
        assert "conditional writes: ok" in outcome.text and "versioning: ok" in outcome.text

    for outcome, expected in [
        (init(), "add that very certificate to a file that AWS_CA_BUNDLE names"),
        (init(AWS_CA_BUNDLE=other.cert, AWS_CONFIG_FILE=config), f"to AWS_CA_BUNDLE ({other.cert})"),
        (init(HOST, AWS_CA_BUNDLE=own.cert), "subjectAltName="),
    ]:
        assert outcome.code == 1 and expected in outcome.text, outcome.text
        assert "versioning: ok" not in outcome.text and "conditional writes: ok" not in outcome.text


def test_keys_are_fetched_from_a_self_signed_issuer_only_if_it_is_named(new_broker, directory, make, cleanup, tmp_path):
    own = make("localhost", P521, "-sha512")
    issuer = cleanup.enter_context(closing(Issuer(SigningKey(tmp_path), own)))
    # In TLS 1.2 the client must offer the certificate's curve for the key exchange too.
    issuer._server.socket.context.maximum_version = ssl.TLSVersion.TLSv1_2
    settings = issuer.settings | {"oauth_jwks_url": by_name(issuer.settings["oauth_jwks_url"])}
    broker = secured(new_broker(directory, oauth_ca=make("localhost").cert, **settings)).start()
    wait_for("the remedy", lambda: "add that very certificate to --oauth-ca" in broker.stderr)
    broker.stop()
    assert issuer.fetches == 0

    broker.settings["oauth_ca"] = own.cert
    with Session(broker.start().address) as client:
        client.login("alice", issuer.token("alice"), "OAUTHBEARER")


def test_zenoh_takes_p521_and_is_spared_a_certificate_that_it_would_refuse(
    sakia, new_broker, directory, make, tmp_path
):
    def configured(own):
        tls = {"root_ca_certificate": str(own.cert), "enable_mtls": True}
        for side in ("listen", "connect"):
            tls |= {f"{side}_certificate": str(own.cert), f"{side}_private_key": str(own.key)}
        (file := tmp_path / "zenoh.json5").write_text(json.dumps({"transport": {"link": {"tls": tls}}}))
        return new_broker(directory, zenoh_listen=f"tls/{HOST}:0", zenoh_config=file)

    plain = make("localhost")
    refusal = configured(plain).refused_start().stderr
    assert f"listen_certificate ({plain.cert})" in refusal and "basicConstraints=CA:FALSE" in refusal

    broker = configured(make("own", P521, f"-sha512 {LEAF}")).start()
    ask_until(sakia, lambda it: len(it.get("brokers", [])) == 1, "status", *at(broker), "--zenoh-config", "zenoh.json5")
