"""Validation against another registry, which here is a second Sakia."""

from contextlib import closing
from uuid import UUID

import pytest
from test_schema_validation import INVALID, ORDER, SEVEN, refused

from harness.batches import Record, batch
from harness.certificates import Authority, Issuer, SigningKey
from harness.clients import confluent_producer
from harness.fleet import ask_until, at, findings
from harness.logins import ADMIN, ADMIN_PASSWORD, secured
from harness.proxy import Faults, Proxy
from harness.registry import WITH_REGISTRY, Registry, avro, framed, referring, validated
from harness.stores import Directory
from harness.wait import DEADLINE_S, wait_for
from harness.wire import Error


@pytest.fixture
def proxy(registry):
    with closing(Proxy(registry.address)) as proxy:
        yield proxy


@pytest.fixture
def new_checker(new_broker, tmp_path, connect):
    """Gives a running broker of another cluster, whose topic "orders" is checked, and a connection to it."""

    def make(url, name="checker", **settings):
        checker = new_broker(Directory(tmp_path / name), registry_url=url, **settings).start()
        client = connect(checker)
        client.create_topic("orders", 1, validated("full"))
        return checker, client

    return make


def test_a_schema_that_passed_is_remembered_and_one_that_did_not_is_asked_about_again(registry, proxy, new_checker):
    _, client = new_checker(f"http://{proxy.address}")
    money = registry.register("money", avro("Money", cents="long"))
    good, priced = framed(money + 1, SEVEN), referring(avro(price="Money"), "Money", "money")
    assert refused(client, good)
    registry.register("other-value", priced)
    assert "orders-value" in refused(client, good)[0]
    registry.register("orders-value", priced)
    registry.call("DELETE", "/subjects/orders-value")
    assert not refused(client, good)
    asked = proxy.count("GET")
    assert list(refused(client, good, good + b"more", b"no frame")) == [1, 2]
    assert (proxy.count("GET"), client.values("orders")) == (asked, [good])
    guids = [UUID(registry.get(f"/schemas/ids/{each}")["guid"]) for each in (money, money + 1)]
    by_guid = [Record(SEVEN, headers=[("__value_schema_id", b"\1" + each.bytes)]) for each in guids]
    assert list(refused(client, *by_guid)) == [0]


def test_the_commands_never_put_the_clusters_own_ids_into_records(sakia, registry, new_checker):
    checker, client = new_checker(registry.url)
    schema_id = registry.register("orders-value", ORDER)
    (sakia.directory / "order.avsc").write_text(ORDER["schema"])
    assert sakia.run("schema", "import", registry.url, "-b", checker.address).code == 0
    client.append("orders", framed(schema_id, SEVEN))
    for line in ("schema register other order.avsc", "produce orders --schema orders-value", "consume orders --decode"):
        own = sakia.run(*line.split(), "-b", checker.address)
        assert own.code == 1 and "--registry-url" in own.stderr
        assert sakia.run(*line.split(), "-b", checker.address, "--registry-url", registry.url).code == 0


@pytest.mark.parametrize("faults", [Faults(slow_down=1), Faults(black_hole=True)], ids=["errors", "silence"])
def test_an_outage_is_retried_and_reported_and_never_a_pass(sakia, registry, proxy, new_checker, faults):
    checker, client = new_checker(f"http://{proxy.address}")
    schemas = (ORDER, avro(total="long", nothing=("null", None)))
    known, new = (framed(registry.register("orders-value", each), SEVEN) for each in schemas)
    client.append("orders", known)
    proxy.faults = faults
    errors, producer = [], confluent_producer(checker.address, {"enable.idempotence": True})
    producer.produce("orders", new, on_delivery=lambda error, _: errors.append(error))
    assert client.try_produce("orders", batch(known, new)).error_code == Error.NOT_ENOUGH_REPLICAS
    assert client.append("orders", known) == 1
    ask_until(sakia, lambda report: "registry-unreachable" in findings(report), "doctor", *at(checker))
    proxy.heal()
    assert (producer.flush(DEADLINE_S), errors, client.values("orders")) == (0, [None], [known, known, new])


def test_mode_warn_stores_what_it_cannot_check(proxy, new_checker):
    checker, client = new_checker(f"http://{proxy.address}")
    proxy.faults = Faults(slow_down=1)
    client.append(client.create_topic("lenient", 1, validated("warn")).name, framed(1, SEVEN))
    assert checker.metric(INVALID, topic="lenient", reason="unchecked") == 1


def test_a_file_gives_the_login_and_whom_to_trust(new_broker, directory, new_checker, need, tmp_path, cleanup):
    need("openssl")
    authority, file = Authority(tmp_path), tmp_path / "registry.properties"
    issuer, own = cleanup.enter_context(closing(Issuer(SigningKey(tmp_path)))), authority.issue()
    other = secured(new_broker(directory, tls_cert=own.cert, tls_key=own.key, **WITH_REGISTRY, **issuer.settings))
    registry = Registry.of(other.start(), authority.context())
    record = batch(framed(registry.login(ADMIN).register("orders-value", ORDER), SEVEN))
    login, trust = f"basic.auth.user.info={ADMIN}:", f"schema.registry.ssl.ca.location={authority.cert}\n"
    for name, text, error in [
        ("right", trust + login + ADMIN_PASSWORD, Error.NONE),
        ("token", f"{trust}bearer.auth.token={issuer.token(ADMIN)}", Error.NONE),
        ("denied", trust + login + "hunter2", Error.NOT_ENOUGH_REPLICAS),
        ("untrusting", login + ADMIN_PASSWORD, Error.NOT_ENOUGH_REPLICAS),
    ]:
        file.write_text(text)
        checker, client = new_checker(registry.url, name, registry_config=file)
        assert client.try_produce("orders", record).error_code == error, name
        assert "hunter2" not in checker.log and ADMIN_PASSWORD not in checker.log
    wait_for("the log to give the cause", lambda: "certificate" in checker.stderr)


def test_the_commands_use_the_registry_that_they_are_given(sakia, registry, new_checker):
    checker, _ = new_checker(registry.url)
    (sakia.directory / "order.avsc").write_text(ORDER["schema"])
    for command in ("schema register orders-value order.avsc", "produce orders --schema orders-value"):
        outcome = sakia.run(
            *command.split(), "--registry-url", registry.url, "-b", checker.address, stdin=b'{"total":7}'
        )
        assert outcome.code == 0, outcome.text
    printed = sakia.run("consume", "orders", "--decode", "--registry-url", registry.url, "-b", checker.address)
    assert (printed.text, registry.get("/subjects")) == ('{"total":7}\n', ["orders-value"])


def test_a_broker_has_one_registry(new_broker, directory, proxy):
    outcome = new_broker(directory, registry_url=f"http://{proxy.address}", **WITH_REGISTRY).refused_start()
    assert outcome.code != 0 and "--registry-url" in outcome.stderr
