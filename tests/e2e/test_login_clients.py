"""Real clients and the binary's own commands, under TLS with each way to log in."""

import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

import confluent_kafka
import kafka
import pytest
from confluent_kafka import admin as confluent_admin
from kafka.net.sasl.oauth import AbstractTokenProvider
from test_other_clients import PROGRAMS, installed

from harness.broker import Broker
from harness.certificates import Authority, Certificate, Issuer, SigningKey
from harness.clients import confluent_consumer, confluent_deliver, confluent_poll, confluent_producer, kcat
from harness.logins import ADMIN, ADMIN_PASSWORD, Session, address_of, password_of, secured
from harness.net import HOST
from harness.wait import DEADLINE_S, wait_for

PASSWORDS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
WAYS = [*PASSWORDS, "OAUTHBEARER", "mtls"]
USER = "alice"


@dataclass
class Site:
    """A broker on which alice may use the topics and groups "own-...", but not the topic "foreign"."""

    broker: Broker
    authority: Authority
    issuer: Issuer
    certificate: Certificate

    def address(self, way):
        return address_of(self.broker, "certified") if way == "mtls" else self.broker.address

    def has_seen_a_renewal(self):
        logins = self.broker.metric("sakia_logins_total", mechanism="SCRAM-SHA-256", outcome="ok")
        # Every new connection of a real client begins with ApiVersions.
        return logins > self.broker.metric("sakia_requests_total", api="ApiVersions")

    def librdkafka(self, way, user=USER, password=None):
        trust = {"bootstrap.servers": self.address(way), "ssl.ca.location": str(self.authority.cert)}
        if way == "mtls":
            own = {
                "ssl.certificate.location": str(self.certificate.cert),
                "ssl.key.location": str(self.certificate.key),
            }
            return trust | own | {"security.protocol": "SSL"}
        sasl = trust | {"security.protocol": "SASL_SSL", "sasl.mechanism": way}
        if way == "OAUTHBEARER":
            return sasl | {"oauth_cb": lambda _: (self.issuer.token(user), time.time() + 3600)}
        return sasl | {"sasl.username": user, "sasl.password": password or password_of(user)}


@pytest.fixture
def new_site(need, tmp_path, new_broker, directory, cleanup):
    def make(**settings):
        need("openssl")
        authority = Authority(tmp_path)
        own = authority.issue()
        issuer = cleanup.enter_context(closing(Issuer(SigningKey(tmp_path), own)))
        settings |= {"tls_cert": own.cert, "tls_key": own.key, "oauth_ca": authority.cert, **issuer.settings}
        listeners = f"certified://{HOST}:0?auth=mtls&tls-client-ca={authority.cert}"
        broker = secured(new_broker(directory, listeners=listeners, **settings)).start()
        admin = cleanup.enter_context(Session(broker.address, authority.context()))
        grants = ["Read Topic own-*", "Write Topic own-*", "Read Group own-*", "Write TransactionalId own-*"]
        # It logs in anew for each step, in case of a short --reauth-interval.
        admin.login().add_user(USER, *grants)
        admin.login().grant(f"CN={USER}", *grants)
        for name in ("foreign", *(f"own-{way}" for way in WAYS)):
            admin.login().create_topic(name)
        return Site(broker, authority, issuer, authority.issue(f"/CN={USER}"))

    return make


@pytest.fixture
def site(new_site):
    return new_site()


def test_kcat(need, site):
    need("kcat")

    def options(way, **changes):
        return [word for pair in site.librdkafka(way, **changes).items() for word in ("-X", "=".join(pair))]

    for way in [*PASSWORDS, "mtls"]:
        kcat(site.address(way), *options(way), "-P", "-t", f"own-{way}", stdin=b"hello\n")
        assert kcat(site.address(way), *options(way), "-C", "-t", f"own-{way}", "-c", "1") == b"hello\n"
    with pytest.raises(AssertionError, match="Topic authorization failed"):
        kcat(site.broker.address, *options("PLAIN"), "-C", "-t", "foreign")
    with pytest.raises(AssertionError, match="the user name or the password is wrong"):
        kcat(site.broker.address, *options("SCRAM-SHA-512", password="wrong"), "-L", "-m", "2")


def test_confluent_kafka(site):
    for way, protocol in zip(WAYS, ["classic", "consumer"] * 3, strict=False):
        name, settings = f"own-{way}", site.librdkafka(way)
        producer = confluent_producer("", settings | {"transactional.id": name})
        producer.poll(0)
        producer.init_transactions(DEADLINE_S)
        producer.begin_transaction()
        confluent_deliver(producer, name, [{"value": b"hello"}])
        producer.commit_transaction(DEADLINE_S)
        group = {"group.id": name, "group.protocol": protocol, "auto.offset.reset": "earliest"}
        with closing(confluent_consumer("", settings | group)) as consumer:
            consumer.subscribe([name])
            assert confluent_poll(consumer, 1)[0].value() == b"hello"
            consumer.commit(asynchronous=False)
    with pytest.raises(AssertionError, match="TOPIC_AUTHORIZATION_FAILED"):
        confluent_deliver(confluent_producer("", site.librdkafka("PLAIN")), "foreign", [{"value": b"no"}])


def test_confluent_kafkas_admin_client_manages_users_and_acls(site):
    api = confluent_admin
    client = api.AdminClient(site.librdkafka("SCRAM-SHA-256", ADMIN))
    info = api.ScramCredentialInfo(api.ScramMechanism.SCRAM_SHA_512, 8192)
    client.alter_user_scram_credentials([api.UserScramCredentialUpsertion("bob", info, b"secret")])["bob"].result()
    described = client.describe_user_scram_credentials().result()
    assert (set(described), described["bob"].scram_credential_infos[0].iterations) == ({ADMIN, USER, "bob"}, 8192)

    fields = (api.ResourceType.TOPIC, "for", api.ResourcePatternType.PREFIXED, "User:bob", "*")
    fields += (api.AclOperation.READ, api.AclPermissionType.ALLOW)
    binding, wanted = api.AclBinding(*fields), api.AclBindingFilter(*fields)
    client.create_acls([binding])[binding].result()
    bob = api.AdminClient(site.librdkafka("SCRAM-SHA-512", "bob", "secret"))
    assert set(bob.list_topics(timeout=DEADLINE_S).topics) == {"foreign"}
    with pytest.raises(confluent_kafka.KafkaException, match="CLUSTER_AUTHORIZATION_FAILED"):
        bob.create_acls([binding])[binding].result()
    assert client.describe_acls(wanted).result() == client.delete_acls([wanted])[wanted].result() == [binding]
    assert not bob.list_topics(timeout=DEADLINE_S).topics


def test_librdkafka_renews_its_login_on_the_same_connection(new_site):
    site = new_site(reauth_interval="2s")
    producer = confluent_producer("", site.librdkafka("SCRAM-SHA-256") | {"enable.idempotence": True})
    sent = []

    def has_renewed():
        sent.extend(confluent_deliver(producer, "own-PLAIN", [{"value": b"%d" % len(sent)}]))
        return site.has_seen_a_renewal()

    wait_for("a second login on one connection", has_renewed)
    has_renewed()
    assert [each.offset() for each in sent] == list(range(len(sent)))


def test_a_command_that_outlasts_its_login_renews_it(new_site, sakia):
    site = new_site(reauth_interval="2s")
    environment = {"SAKIA_BOOTSTRAP": site.broker.address, "SAKIA_TLS_CA": str(site.authority.cert)}
    environment |= {"SAKIA_USERNAME": USER, "SAKIA_PASSWORD": password_of(USER)}
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(sakia.run, "consume", "own-PLAIN", "--follow", "--max", "1", environment=environment)
        wait_for("a second login on one connection", site.has_seen_a_renewal)
        assert sakia.run("produce", "own-PLAIN", stdin=b"late\n", environment=environment).code == 0
        assert reading.result().stdout == b"late\n"


def test_kafka_python(site):
    class Tokens(AbstractTokenProvider):
        def token(self):
            return site.issuer.token(USER)

    for way in WAYS:
        name = f"own-{way}"
        settings = {
            "bootstrap_servers": site.address(way),
            "security_protocol": "SSL" if way == "mtls" else "SASL_SSL",
            "ssl_context": site.authority.context(site.certificate),
        }
        if way != "mtls":
            settings |= {"sasl_plain_username": USER, "sasl_plain_password": password_of(USER)}
            settings |= {"sasl_mechanism": way, "sasl_oauth_token_provider": Tokens()}
        with closing(kafka.KafkaProducer(**settings)) as producer:
            producer.send(name, b"hello").get(DEADLINE_S)
            with pytest.raises(kafka.errors.TopicAuthorizationFailedError):
                producer.send("foreign", b"no").get(DEADLINE_S)
        settings |= {"group_id": name, "auto_offset_reset": "earliest", "fetch_max_wait_ms": 100}
        with closing(kafka.KafkaConsumer(name, consumer_timeout_ms=DEADLINE_S * 1000, **settings)) as consumer:
            assert next(consumer).value == b"hello"


@pytest.mark.full
def test_kafkajs(need, site):
    need("node")
    environment = {"PATH": os.environ["PATH"], "NODE_PATH": installed("kafkajs/node_modules")}

    def run(way, topic, password=None):
        sasl = {"mechanism": way.lower(), "username": USER, "password": password or password_of(USER)}
        sasl |= {"token": site.issuer.token(USER)} if way == "OAUTHBEARER" else {}
        files = {"ca": site.authority.cert, "cert": site.certificate.cert, "key": site.certificate.key}
        job = {"broker": site.address(way), "topic": topic, "files": files} | ({} if way == "mtls" else {"sasl": sasl})
        command = ["node", PROGRAMS / "login.js", json.dumps(job, default=str)]
        return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=DEADLINE_S)

    for way in WAYS:
        done = run(way, f"own-{way}")
        assert done.stdout == "hello\n", done.stderr
    assert "TOPIC_AUTHORIZATION_FAILED" in run("PLAIN", "foreign").stderr
    assert "the user name or the password is wrong" in run("SCRAM-SHA-256", "own-PLAIN", "wrong").stderr


def test_the_commands_log_in_and_manage_users_and_acls(site, sakia, tmp_path):
    trusting = {"SAKIA_BOOTSTRAP": site.broker.address, "SAKIA_TLS_CA": str(site.authority.cert)}
    as_admin = trusting | {"SAKIA_USERNAME": ADMIN, "SAKIA_PASSWORD": ADMIN_PASSWORD}

    def run(command, environment=as_admin, stdin=b"", code=0):
        outcome = sakia.run(*command.split(), environment=environment, stdin=stdin)
        assert outcome.code == code, outcome.text
        return outcome.text

    def rows(command):
        return [line.split() for line in run(command).splitlines()[1:]]

    run("user set bob --iterations 5000", stdin=b"bob's password\n")
    assert [row[1:] for row in rows("user list") if row[0] == "bob"] == [[it, "5000"] for it in PASSWORDS[1:]]
    (tmp_path / "password").write_bytes("\ufeffbob's password\r\n".encode())
    bob = "--username bob --password-file password"
    assert "no ACL or OPA policy allows" in run(f"produce foreign {bob}", trusting, b"one\n", code=1)
    run("acl allow bob --operation write,READ --topic for --group for --prefixed")
    run("acl deny User:bob --operation all --topic forbidden")
    assert rows("acl list bob --topic foreign") == [
        ["User:bob", "Allow", operation, "Topic", "Prefixed", "for", "*"] for operation in ("Read", "Write")
    ]
    for way in PASSWORDS:
        run(f"produce foreign {bob} --mechanism {way.lower()}", trusting, b"one\n")
    assert run(f"consume foreign --group foreign {bob}", trusting) == "one\n" * 3
    assert "foreign" in run(f"group list {bob}", trusting)
    assert "window" in run("history show")
    commands = ("acl remove bob", "acl list bob", "acl remove bob --deny")
    assert [sum(row[0] == "User:bob" for row in rows(command)) for command in commands] == [4, 1, 1]
    assert "nothing was removed" in run("acl remove bob", code=1)
    assert "--prefixed" in run("acl allow bob --operation read --topic for*", code=1)
    run("user delete bob")
    assert "does not exist" in run("user delete bob", code=1)

    (tmp_path / "token").write_text(site.issuer.token(USER) + "\n")
    certified = f"topic list -b {site.address('mtls')}"
    for command in (
        "topic list --oauth-token-file token",
        f"{certified} --client-cert {site.certificate.cert} --client-key {site.certificate.key}",
    ):
        assert "own-PLAIN" in (listed := run(command, trusting)) and "foreign" not in listed
    for command, environment, remedy in [
        (f"topic list {bob}", trusting, "the user name or the password is wrong"),
        ("topic list", trusting, "asks for a login"),
        ("topic list --username bob", trusting, "SAKIA_PASSWORD"),
        ("topic list --tls=false", as_admin, "--tls"),
        (f"topic list --tls-ca {Authority(tmp_path).cert}", as_admin, "--tls-ca"),
        (certified, trusting, "--client-cert"),
    ]:
        assert remedy in run(command, environment, code=1)
