"""The registry's REST API on one broker. The Rust tests of `sakia-schema` have each format's table of changes."""

import json
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from harness.registry import avro, json_schema, protobuf, referring

V1, V2, BREAKING = avro(id="long"), avro(id="long", note=("string", "")), avro(id="string")
MONEY, PRICED = avro("Money", cents="long"), referring(avro(price="Money"), "Money", "money")


def test_every_route_answers(registry):
    first, second = (registry.register("orders-value", each) for each in (V1, V2))
    assert registry.register("orders-value", V1) == registry.register("copies-value", V1) == first != second
    third = registry.register("notes/note.proto", protobuf("message Note {}"))
    found = registry.call("POST", "/subjects/orders-value", V1)
    assert (found["subject"], found["version"], found["id"]) == ("orders-value", 1, first)
    for path, expected in {
        "/subjects": ["copies-value", "notes/note.proto", "orders-value"],
        "/subjects?subjectPrefix=ord": ["orders-value"],
        "/subjects?offset=1&limit=1": ["notes/note.proto"],
        "/subjects/orders-value/versions": [1, 2],
        "/subjects/orders-value/versions?offset=1": [2],
        "/subjects/orders-value/versions/1": found,
        "/subjects/orders-value/versions/latest/schema": json.loads(V2["schema"]),
        f"/schemas/ids/{first}/schema": json.loads(V1["schema"]),
        f"/schemas/ids/{first}/subjects": ["copies-value", "orders-value"],
        f"/schemas/ids/{second}/versions": [{"subject": "orders-value", "version": 2}],
        f"/schemas/guids/{found['guid']}/ids": [{"context": ".", "id": first}],
        "/contexts": ["."],
        "/mode": {"mode": "READWRITE"},
    }.items():
        assert registry.get(path) == expected, path
    assert sorted(registry.get("/schemas/types")) == ["AVRO", "JSON", "PROTOBUF"]
    assert registry.get(f"/schemas/guids/{found['guid']}")["schema"] == found["schema"]
    assert registry.get(f"/schemas/ids/{third}")["schemaType"] == "PROTOBUF"
    assert "message Note" in registry.get(f"/schemas/ids/{third}/schema")
    assert [each["id"] for each in registry.get("/schemas?subjectPrefix=orders&latestOnly=true")] == [second]
    assert len(registry.versions()) == 4


def test_errors_have_confluents_codes(registry):
    registry.register("s", V1)
    for code, *request in [
        (40401, "GET", "/subjects/none/versions"),
        (40401, "GET", "/subjects/none/versions/1"),
        (40401, "POST", "/subjects/none", V1),
        (40401, "DELETE", "/subjects/none"),
        (40402, "GET", "/subjects/s/versions/2"),
        (40402, "POST", "/compatibility/subjects/s/versions/2", V1),
        (40403, "GET", "/schemas/ids/99"),
        (40403, "POST", "/subjects/s", V2),
        (40408, "GET", "/config/s"),
        (40409, "GET", "/mode/s"),
        (409, "POST", "/subjects/s/versions", BREAKING),
        (42201, "POST", "/subjects/s/versions", {"schema": "{"}),
        (42201, "POST", "/subjects/s/versions", protobuf("message {")),
        (42201, "POST", "/subjects/s/versions", json_schema({"type": 7})),
        (42201, "POST", "/subjects/s/versions", {**V2, "schemaType": "THRIFT"}),
        (42201, "POST", "/subjects/t/versions", PRICED),
        (42202, "GET", "/subjects/s/versions/0"),
        (42202, "GET", "/subjects/s/versions/newest"),
        (42203, "PUT", "/config", {"compatibility": "SIDEWAYS"}),
        (42204, "PUT", "/mode", {"mode": "SIDEWAYS"}),
        (404, "GET", "/exporters"),
        (405, "PUT", "/subjects/s", V1),
    ]:
        assert registry.error(*request) == code, request


def test_what_the_registry_lacks_is_refused_and_not_ignored(registry):
    parts = {"RuleSet": {"domainRules": [{"name": "r"}]}, "Metadata": {"properties": {"a": "b"}}}
    lacking = {kind + part: value for kind in ("default", "override") for part, value in parts.items()}
    for name, value in {"alias": "other", "compatibilityGroup": "major", **lacking}.items():
        status, answer = registry.try_call("PUT", "/config/s", {"compatibility": "NONE", name: value})
        assert (status, name in answer["message"]) == (422, True)
    assert registry.try_register(":.staging:s", V1)[0] == 422
    assert registry.error("POST", "/associations", {"resourceName": "orders"})
    assert (registry.get("/subjects"), registry.error("GET", "/config/s")) == ([], 40408)


@pytest.mark.parametrize(
    ("level", "accepted"),
    [
        ("BACKWARD", "ade"),
        ("BACKWARD_TRANSITIVE", "ae"),
        ("FORWARD", "bcde"),
        ("FORWARD_TRANSITIVE", "ce"),
        ("FULL", "de"),
        ("FULL_TRANSITIVE", "e"),
        ("NONE", "abcdef"),
    ],
)
def test_each_level_accepts_its_own_changes(registry, level, accepted):
    optional = ("int", 0)
    changes = {
        "a": avro(),
        "b": avro(y="int", z="int"),
        "c": avro(x="int", y="int"),
        "d": avro(y="int", z=optional),
        "e": avro(x=optional, y=optional),
        "f": avro(z="int"),
    }
    registry.call("PUT", "/config", {"compatibility": "NONE"})
    for subject, change in changes.items():
        for earlier in (avro(x="int"), avro(y="int")):
            registry.register(subject, earlier)
        assert registry.call("PUT", f"/config/{subject}", {"compatibility": level})["compatibility"] == level
        verdict = registry.call("POST", f"/compatibility/subjects/{subject}/versions", change)["is_compatible"]
        status, _ = registry.try_register(subject, change)
        assert (verdict, status) == ((True, 200) if subject in accepted else (False, 409)), subject
    # Only the first version stands against this change.
    registry.call("DELETE", "/subjects/d/versions/1")
    registry.register("d", changes["d"])


def test_a_subject_without_a_level_has_the_registrys(registry):
    registry.register("s", V1)
    assert registry.get("/config/s?defaultToGlobal=true")["compatibilityLevel"] == "BACKWARD"
    registry.call("PUT", "/config", {"compatibility": "NONE"})
    registry.call("PUT", "/config/s", {"compatibility": "FULL"})
    assert (registry.get("/config/s")["compatibilityLevel"], registry.try_register("s", BREAKING)[0]) == ("FULL", 409)
    registry.call("DELETE", "/config/s")
    registry.register("s", BREAKING)
    registry.call("DELETE", "/config")
    assert registry.get("/config")["compatibilityLevel"] == "BACKWARD"


def test_a_refusal_names_the_version_and_the_field_in_each_format(registry):
    def closed(**types):
        properties = {name: {"type": kind} for name, kind in types.items()}
        return json_schema({"type": "object", "properties": properties, "additionalProperties": False})

    messages = ("int64 total = 1;", "int64 total = 1; string note = 2;", "string total = 1;")
    for subject, (first, second, breaking) in {
        "avro": (avro(total="long"), avro(total="long", note=("string", "")), avro(total="string")),
        "protobuf": [protobuf(f"message Order {{ {fields} }}") for fields in messages],
        "json": (closed(total="integer"), closed(total="integer", note="string"), closed(total="string")),
    }.items():
        registry.register(subject, first)
        registry.register(subject, second)
        status, refusal = registry.try_register(subject, breaking)
        assert status == 409 and "total" in refusal["message"] and "version 2" in refusal["message"], refusal
        verdict = registry.call("POST", f"/compatibility/subjects/{subject}/versions/1?verbose=true", breaking)
        assert not verdict["is_compatible"] and "total" in verdict["messages"][0]


def test_white_space_never_makes_a_difference_and_order_does_not_when_normalised(registry):
    fields = ["int32 a = 1;", "int32 b = 2;"]
    properties = [("a", {"type": "string"}), ("b", {"type": "string"})]
    for subject, (schema, reordered) in {
        "protobuf": [protobuf(f"message M {{ {' '.join(fields[::step])} }}") for step in (1, -1)],
        "json": [json_schema({"properties": dict(properties[::step])}) for step in (1, -1)],
        "avro": [avro(a={"type": "int", **dict(properties[::step])}) for step in (1, -1)],
    }.items():
        path = f"/subjects/{subject}/versions"
        known = registry.call("POST", f"{path}?normalize=true", schema)["id"]
        assert registry.call("POST", f"{path}?normalize=true", reordered)["id"] == known
        registry.call("PUT", f"/config/{subject}", {"normalize": True})
        assert (registry.register(subject, reordered), registry.get(path)) == (known, [1])
        spaced = {**schema, "schema": schema["schema"].replace(" ", "\r\n\t ")}
        assert registry.register(f"{subject}.plain", schema) == registry.register(f"{subject}.plain", spaced)
        if subject == "protobuf":
            assert registry.register("protobuf.plain", reordered) != registry.register("protobuf.plain", schema)


def test_a_version_is_hidden_first_and_then_gone_and_its_id_is_not_given_again(registry, client):
    first, second = (registry.register("orders-value", each) for each in (V1, V2))
    client.delete_topic(client.create_topic("orders").name)
    subject, version = "/subjects/orders-value", "/subjects/orders-value/versions/2"
    assert [registry.error("DELETE", f"{path}?permanent=true") for path in (subject, version)] == [40405, 40407]
    assert registry.call("DELETE", f"{subject}/versions/latest") == 2
    assert [registry.error(method, version) for method in ("GET", "DELETE")] == [40402, 40406]
    assert registry.error("POST", subject, V2) == 40403
    assert registry.get(f"{subject}/versions/latest")["id"] == first
    assert registry.get(f"/schemas/ids/{second}")["schema"] == registry.get(f"{version}?deleted=true")["schema"]
    assert (registry.get(f"{subject}/versions?deleted=true"), len(registry.versions())) == ([1, 2], 1)
    assert registry.call("DELETE", f"{version}?permanent=true") == 2
    assert registry.error("GET", f"/schemas/ids/{second}") == 40403

    registry.register("copy", V1)
    assert (registry.call("DELETE", subject), registry.error("DELETE", subject)) == ([1], 40404)
    listed = [registry.get(f"/subjects?{query}") for query in ("", "deleted=true", "deletedOnly=true")]
    assert listed == [["copy"], ["copy", "orders-value"], ["orders-value"]]
    assert registry.call("DELETE", f"{subject}?permanent=true") == [1]
    assert registry.get(f"/schemas/ids/{first}/subjects?deleted=true") == ["copy"]
    assert registry.register("orders-value", V2) > second


def test_a_version_outlasts_those_that_refer_to_it(registry):
    registry.register("money", MONEY)
    priced = registry.register("orders", PRICED)
    assert registry.get("/subjects/money/versions/1/referencedby") == [priced]
    assert registry.get(f"/schemas/ids/{priced}")["references"] == PRICED["references"]
    for query in ("", "?permanent=true"):
        assert [registry.error("DELETE", f"/subjects/money{path}{query}") for path in ("", "/versions/1")] == [
            42206
        ] * 2
        for subject in ("orders", "money"):
            registry.call("DELETE", f"/subjects/{subject}{query}")
    assert registry.versions(deleted=True) == {}


def test_an_avro_schema_is_recognised_with_its_references_written_in(registry):
    """Java's generated classes have only the whole schema."""
    registry.register("money", MONEY)
    priced, whole = registry.register("orders", PRICED), avro(price=json.loads(MONEY["schema"]))
    assert registry.call("POST", "/subjects/orders", whole)["id"] == registry.register("orders", whole) == priced
    assert registry.get("/subjects/orders/versions") == [1]


def test_confluents_protobuf_options_need_no_import_and_other_options_do(registry):
    registry.register("s", protobuf('message M { string a = 1 [(confluent.field_meta).tags = "PII"]; }'))
    assert registry.error("POST", "/subjects/t/versions", protobuf("option (mine) = true;")) == 42201


def test_a_verbose_check_gives_an_invalid_schema_as_its_reason(registry):
    registry.register("s", V1)
    path, invalid = "/compatibility/subjects/s/versions/latest", avro(id="quaternion")
    verdict = registry.call("POST", f"{path}?verbose=true", invalid)
    assert not verdict["is_compatible"] and "quaternion" in verdict["messages"][0]
    assert registry.error("POST", path, invalid) == 42201


def test_a_reply_is_plain_json_for_a_client_that_asks_for_that(registry):
    for kind in ("application/json", "application/vnd.schemaregistry.v1+json"):
        with build_opener(ProxyHandler({})).open(
            Request(f"{registry.url}/subjects", headers={"Accept": kind})
        ) as reply:
            assert reply.headers.get_content_type() == kind


def test_a_mode_says_what_may_be_written(registry):
    def set_mode(path, mode):
        assert registry.call("PUT", path, {"mode": mode}) == {"mode": mode}

    def writes():
        return [registry.error("POST", "/subjects/s/versions", V2), registry.error("DELETE", "/subjects/s/versions/1")]

    registry.register("s", V1)
    set_mode("/mode", "READONLY")
    assert (registry.get("/mode/s?defaultToGlobal=true"), writes()) == ({"mode": "READONLY"}, [42205] * 2)
    set_mode("/mode/s", "READWRITE")
    set_mode("/mode", "READONLY_OVERRIDE")
    assert writes() == [42205] * 2
    set_mode("/mode", "READONLY")
    assert writes() == [0] * 2

    chosen = {**BREAKING, "id": 500, "version": 7}
    assert registry.error("POST", "/subjects/s/versions", chosen) == 42205
    set_mode("/mode/moved", "IMPORT")
    assert (registry.register("moved", chosen), registry.get("/subjects/moved/versions")) == (500, [7])
    assert registry.error("POST", "/subjects/moved/versions", {**MONEY, "id": 500, "version": 8}) == 42205
    for path in ("/mode/moved", "/mode"):
        registry.call("DELETE", path)
    assert (registry.error("GET", "/mode/moved"), registry.register("money", MONEY)) == (40409, 501)


def test_metadata_and_rules_are_kept_and_inherited(registry):
    rule = {"name": "positive", "kind": "CONDITION", "mode": "WRITE", "type": "CEL", "expr": "message.id > 0"}
    extras = {"metadata": {"properties": {"team": "billing"}}, "ruleSet": {"domainRules": [rule]}}
    registry.register("s", {**V1, **extras})
    heir = registry.register("s", V2)
    assert {name: registry.get(f"/schemas/ids/{heir}")[name] for name in extras} == extras
    assert registry.register("s", V2) == heir
    # With no schema, a registration takes that of the latest version.
    relabelled = registry.register("s", {"metadata": {"properties": {"team": "sales"}}})
    assert relabelled != heir and registry.get("/subjects/s/versions/3/schema") == json.loads(V2["schema"])
    assert registry.get("/subjects/s/metadata?key=team&value=billing")["version"] == 2
