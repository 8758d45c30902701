"""`sakia schema import`, from a second Sakia."""

import re

import pytest

from harness.archive import DOCS
from harness.batches import batch
from harness.logins import ADMIN, ADMIN_PASSWORD, secured
from harness.registry import WITH_REGISTRY, Registry, avro, framed, protobuf, referring, validated
from harness.stores import Directory
from harness.wire import Error

V1, V2, V3 = avro(id="long"), avro(id="string"), avro(id="string", note=("string", ""))


@pytest.fixture
def source(new_broker, tmp_path):
    return Registry.of(secured(new_broker(Directory(tmp_path / "source"), **WITH_REGISTRY)).start()).login(ADMIN)


@pytest.fixture
def run_import(sakia, broker, source):
    """Runs the commands of docs/schemas.md, which make the registry read-only first."""
    (sakia.directory / "registry.properties").write_text(f"basic.auth.user.info={ADMIN}:{ADMIN_PASSWORD}\n")
    page = (DOCS / "schemas.md").read_text().split("## Move in from another registry")[1]
    commands = page.split("```")[1].removeprefix("sh").replace("https://registry.example.com", source.url)
    assert re.findall(r"\w+://\S+", commands) == [source.url]

    def run(code=0):
        outcome = sakia.shell(f"set -e{commands}", {"SAKIA_BOOTSTRAP": broker.address})
        assert outcome.code == code, outcome.text
        return outcome.text

    return run


def contents(registry):
    return [registry.get(path) for path in ("/schemas", "/schemas?deleted=true", "/config", "/config/orders-value")]


def test_an_import_copies_ids_versions_and_levels_and_then_what_is_new(source, registry, run_import):
    source.call("PUT", "/config", {"compatibility": "NONE"})
    for schema in (avro("Purged"), V1, V2):
        source.register("orders-value", schema)
    for path in ("1", "1?permanent=true", "2"):
        source.call("DELETE", f"/subjects/orders-value/versions/{path}")
    source.call("PUT", "/config/orders-value", {"compatibility": "FULL_TRANSITIVE"})
    # What is referred to comes last both by its name and by its id.
    source.call("PUT", "/mode?force=true", {"mode": "IMPORT"})
    source.register("z/money.proto", protobuf("message Money {}") | {"id": 90, "version": 4})
    priced = protobuf('import "money.proto"; message Order { Money price = 1; }')
    extras = {"id": 80, "version": 1, "metadata": {"properties": {"team": "billing"}}}
    source.register("a-value", referring(priced, "money.proto", "z/money.proto", 4) | extras)
    source.call("PUT", "/mode", {"mode": "READWRITE"})

    for _ in range(2):
        run_import()
        assert contents(registry) == contents(source)
    newest = source.register("orders-value", V3)
    source.call("DELETE", "/subjects/a-value")
    run_import()
    assert contents(registry) == contents(source)
    source.call("DELETE", "/subjects/a-value?permanent=true")
    run_import()
    assert registry.versions(deleted=True)["a-value", 1] == 80
    assert registry.try_register("new", avro("New"))[0] == 422
    registry.call("PUT", "/mode", {"mode": "READWRITE"})
    assert registry.register("new", avro("New")) > newest


def test_what_is_another_schemas_here_is_named_and_kept_and_the_rest_is_copied(source, registry, run_import):
    for subject, schema in [("same-id", V1), ("same-version", V2), ("free", V3)]:
        source.register(subject, schema)
    own = registry.register("same-version", avro("Own"))
    said = run_import(code=1)
    assert "same-id" in said and "same-version" in said
    assert registry.versions() == {("same-version", 1): own, ("free", 1): source.versions()["free", 1]}
    assert "Own" in registry.get(f"/schemas/ids/{own}")["schema"]


def test_a_schema_that_does_not_parse_is_copied_and_passes_only_by_its_id(source, registry, run_import, client):
    odd = {"schema": '{"type": "quaternion"}', "id": 7, "version": 1}
    for topic in ("id", "full"):
        # The source too takes such a schema only from an import.
        source.call("POST", f"/subjects/{topic}-value/versions?import=true", odd)
        client.create_topic(topic, 1, validated(topic))
    assert "quaternion" in run_import()
    assert registry.get("/schemas/ids/7")["schema"] == odd["schema"]
    registry.call("PUT", "/mode", {"mode": "READWRITE"})
    errors = [client.try_produce(topic, batch(framed(7, b"\2"))).error_code for topic in ("id", "full")]
    assert (errors, registry.try_register("id-value", V1)[0]) == ([Error.NONE, Error.INVALID_RECORD], 409)


def test_an_imported_schema_needs_its_id(source):
    status, _ = source.try_call("POST", "/subjects/s/versions?import=true", {"schema": '"int"'})
    assert (status, source.get("/subjects")) == (422, [])


def test_an_import_that_cannot_log_in_says_so(sakia, registry, run_import):
    (sakia.directory / "registry.properties").write_text(f"basic.auth.user.info={ADMIN}:hunter2\n")
    said = run_import(code=1)
    assert ("401" in said, "hunter2" in said, registry.get("/subjects")) == (True, False, [])
