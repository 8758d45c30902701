"""The registry's TLS, logins and ACLs."""

import ssl
from contextlib import closing
from dataclasses import replace

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from harness.certificates import Authority, Issuer, SigningKey
from harness.contents import audit_trail
from harness.logins import ADMIN, ADMIN_PASSWORD, DENY, Session, password_of, secured
from harness.registry import WITH_REGISTRY, Registry, avro, framed, protobuf, referring

V1, V2 = avro(secret="long"), avro(secret="long", note=("string", ""))


@pytest.fixture
def authority(need, tmp_path):
    need("openssl")
    return Authority(tmp_path)


@pytest.fixture
def broker(new_broker, directory):
    return secured(new_broker(directory, **WITH_REGISTRY)).start()


@pytest.fixture
def admin(broker):
    with Session(broker.address).login() as session:
        yield session


def test_basic_and_bearer_log_in_over_tls(sakia, new_broker, directory, authority, tmp_path, cleanup):
    issuer, own = cleanup.enter_context(closing(Issuer(SigningKey(tmp_path)))), authority.issue()
    broker = secured(new_broker(directory, tls_cert=own.cert, tls_key=own.key, **WITH_REGISTRY, **issuer.settings))
    registry = Registry.of(broker.start(), authority.context())
    admin = cleanup.enter_context(Session(broker.address, authority.context())).login()
    admin.add_user("ann", "Write Topic orders")
    admin.grant("bob", "Read Topic orders")
    context, common = SerializationContext("orders", MessageField.VALUE), {"ssl.ca.location": str(authority.cert)}
    basic = {"basic.auth.user.info": f"ann:{password_of('ann')}"}
    bearer = {"credentials.source": "STATIC_TOKEN", "token": issuer.token("bob"), "logical.cluster": "any"}
    bearer = {f"bearer.auth.{name}": value for name, value in {**bearer, "identity.pool.id": "any"}.items()}
    writer, reader = (SchemaRegistryClient({"url": registry.url, **common, **login}) for login in (basic, bearer))
    assert (
        AvroDeserializer(reader)(AvroSerializer(writer, V1["schema"])({"secret": 7}, context), context)["secret"] == 7
    )

    tokens = [issuer.token(ADMIN, exp=1), issuer.token(ADMIN, aud="other"), "junk"]
    strangers = [registry, *(replace(registry, authorization=f"Bearer {token}") for token in tokens)]
    assert {each.try_call("GET", "/schemas/ids/1")[0] for each in strangers} == {401}
    wrong, unknown = (registry.login(user, "hunter2").try_call("GET", "/subjects") for user in ("ann", "nobody"))
    assert wrong == unknown and wrong[0] == 401
    assert registry.url.startswith("https://") and "hunter2" not in broker.log
    assert [(event[1], event[4]) for event in audit_trail(sakia, directory)[-1:]] == [("User:ann", "schema.register")]


def test_a_certificate_names_its_user_on_a_port_with_options_of_its_own(new_broker, directory, authority, tmp_path):
    own = authority.issue()
    options = f"auth=mtls&tls=true&tls-cert={own.cert}&tls-key={own.key}&tls-client-ca={authority.cert}"
    broker = secured(new_broker(directory, registry_listen=f"127.0.0.1:0?{options}")).start()
    with Session(broker.address).login() as admin:
        admin.grant("CN=ann", "Write Topic orders")
    ann = Registry.of(broker, authority.context(authority.issue("/CN=ann")))
    assert [ann.try_register(subject, V1)[0] for subject in ("orders-value", "other-value")] == [200, 403]
    for shown in (None, Authority(tmp_path).issue("/CN=ann")):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            Registry.of(broker, authority.context(shown)).get("/subjects")


def test_each_request_needs_its_grants_and_no_other(registry, admin):
    root, subject = registry.login(ADMIN), "my-orders-acme.Order"
    known = root.register("unseen-value", V1)
    root.register(subject, V1)
    root.register("common.proto", avro("Money"))
    root.call("PUT", "/mode/moved-value", {"mode": "IMPORT"})
    priced = referring(avro(price="Money"), "Money", "common.proto")
    describe, money = "Describe Topic my-orders", "Describe Topic common.proto"
    rows = [
        ([describe], "GET", f"/subjects/{subject}/versions/1"),
        (["Read Topic my-orders"], "GET", f"/subjects/{subject}/versions"),
        ([describe], "POST", f"/subjects/{subject}", V1),
        ([describe], "POST", f"/compatibility/subjects/{subject}/versions", V2),
        ([describe], "GET", f"/config/{subject}?defaultToGlobal=true"),
        ([describe], "GET", f"/mode/{subject}?defaultToGlobal=true"),
        ([describe], "GET", f"/schemas/ids/{known}"),
        (["Write Topic my-orders"], "POST", f"/subjects/{subject}/versions", V2),
        (["Write Topic priced", money], "POST", "/subjects/priced-key/versions", priced),
        (["Describe Topic priced", money], "POST", "/compatibility/subjects/priced-key/versions", priced),
        (["Delete Topic my-orders"], "DELETE", f"/subjects/{subject}/versions/2"),
        (["Delete Topic my-orders"], "DELETE", f"/subjects/{subject}"),
        (["AlterConfigs Topic my-orders"], "PUT", f"/config/{subject}", {"compatibility": "NONE"}),
        (["AlterConfigs Topic my-orders"], "PUT", f"/mode/{subject}", {"mode": "READONLY"}),
        (["AlterConfigs Cluster"], "PUT", "/config", {"compatibility": "NONE"}),
        (["AlterConfigs Cluster"], "PUT", "/mode", {"mode": "READWRITE"}),
        (["Alter Cluster", "Write Topic moved"], "POST", "/subjects/moved-value/versions", {**avro(), "id": 500}),
    ]
    for number, (grants, *request) in enumerate(rows):
        for lacking, grant in enumerate(grants):
            admin.add_user(user := f"denied-{number}-{lacking}", "All Topic *", "All Cluster")
            admin.grant(user, grant.replace("Read", "Describe"), permission_type=DENY)
            admin.grant(user, "Describe Topic unseen", permission_type=DENY)
            status, answer = registry.login(user).try_call(*request)
            assert status == 403, (grant, request, answer)
        admin.add_user(f"allowed-{number}", *grants)
        registry.login(f"allowed-{number}").call(*request)


def test_a_user_learns_nothing_of_subjects_that_it_may_not_describe(registry, admin):
    admin.add_user("ann", "Write Topic own")
    root, ann = registry.login(ADMIN), registry.login("ann")
    shared = ann.register("own-value", avro("Money"))
    paths = ["/subjects?deleted=true", "/schemas?deleted=true", "/subjects/own-value/versions/1/referencedby"]
    paths += [f"/schemas/ids/{shared}/{part}" for part in ("subjects", "versions")]
    paths += [f"/subjects/hidden-value/{part}" for part in ("versions", "versions/1/schema", "metadata")]
    paths += ["/config/hidden-value", "/mode/hidden-value"]

    def answers():
        probe = referring(avro(price="Money"), "Money", "hidden-value")
        posts = ("/subjects/own-value", "/subjects/own-value/versions", "/compatibility/subjects/own-value/versions")
        return [ann.try_call("GET", path) for path in paths] + [ann.try_call("POST", path, probe) for path in posts]

    before = answers()
    root.register("hidden-value", avro("Money"))
    hidden = root.register("hidden-key", referring(avro(secret="Money"), "Money", "own-value"))
    root.call("PUT", "/config/hidden-value", {"compatibility": "NONE"})
    assert answers() == before
    guid = root.get(f"/schemas/ids/{hidden}")["guid"]
    for path in (f"guids/{guid}", f"guids/{guid}/ids", *(f"ids/{hidden}/{part}" for part in ("schema", "subjects"))):
        status, answer = ann.try_call("GET", f"/schemas/{path}")
        assert (status, "hidden" in answer["message"]) == (403, False)
    admin.revoke("ann", "Write Topic own")
    assert ann.error("GET", f"/schemas/ids/{shared}")


def test_the_commands_have_the_same_acls_on_the_kafka_port(sakia, broker, registry, admin):
    registry.login(ADMIN).register("hidden-value", V1)
    admin.add_user("ann", "Read Topic orders")
    (sakia.directory / "order.avsc").write_text(V2["schema"])

    def run(command, user="ann"):
        login = {"SAKIA_USERNAME": user, "SAKIA_PASSWORD": ADMIN_PASSWORD if user == ADMIN else password_of(user)}
        return sakia.run("schema", *command.split(), "-b", broker.address, environment=login)

    for command in ("register orders-value order.avsc", "show hidden-value", "show --id 1", "config --mode READONLY"):
        denied = run(command)
        assert (denied.code, "secret" in denied.text, run(command, ADMIN).code) == (1, False, 0), denied.text
    assert "orders-value" in run("list").text and "hidden" not in run("list").text


def test_a_comment_is_not_read_through_an_equal_schema(broker, admin):
    admin.add_user("ann", "Write Topic own")
    root, ann = Registry.of(broker).login(ADMIN, ADMIN_PASSWORD), Registry.of(broker).login("ann")
    plain = protobuf("message M {}")
    first = root.register("theirs-value", protobuf("message M {} // the merger is in May"))
    assert root.register("ours-value", plain) == first != ann.register("own-value", plain)
    assert "merger" not in ann.get("/subjects/own-value/versions/1")["schema"]


def test_a_record_that_names_a_denied_schema_stops_no_reader(sakia, broker, admin):
    admin.create_topic("own")
    admin.add_user("ann", "Read Topic own")
    value = framed(Registry.of(broker).login(ADMIN, ADMIN_PASSWORD).register("theirs-value", V1), b"\2")
    admin.append("own", value)
    (sakia.directory / "password").write_text(password_of("ann"))
    login = ["--username", "ann", "--password-file", "password"]
    printed = sakia.run("consume", "own", "--decode", "-b", broker.address, *login)
    assert (printed.code, printed.stdout) == (0, value + b"\n") and "not allowed" in printed.stderr
