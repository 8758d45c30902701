"""`sakia schema`, `produce --schema` and `consume --decode`, on a broker that serves no REST API."""

import json
import re

import pytest
from test_saved_files import CAUSE, MARKED, save

from harness.archive import DOCS
from harness.registry import avro, framed, json_schema, protobuf, validated

FILES = {
    "v1.avsc": avro(id="long"),
    "v2.avsc": avro(id="long", note=("string", "")),
    "breaking.txt": avro(id="long", total="long"),
    "money.proto": protobuf("message Money { int32 cents = 1; }"),
    "order.proto": protobuf('import "money.proto";\nmessage Cart {}\nmessage Order { Money price = 1; }'),
    "key.json": json_schema({"type": "object", "properties": {"shop": {"enum": ["Zoë's"]}}}),
}


@pytest.fixture
def run(sakia, broker):
    for name, schema in FILES.items():
        (sakia.directory / name).write_text(schema["schema"])

    def command(line, stdin="", code=0):
        outcome = sakia.run(*line.split(), "-b", broker.address, stdin=stdin.encode())
        assert outcome.code == code, f"{line}\n{outcome.text}"
        return outcome

    return command


def test_the_pages_opening_commands_work(sakia, broker):
    _, commands, _ = re.findall(r"```sh\n(.*?)```", (DOCS / "schemas.md").read_text(), re.DOTALL)
    outcome = sakia.shell(f"set -eo pipefail\n{commands}", {"SAKIA_BOOTSTRAP": broker.address})
    assert (outcome.code, outcome.stdout.splitlines()[-1]) == (0, b'{"id":7}'), outcome.text


def test_a_subject_is_registered_checked_listed_shown_and_deleted(run):
    def listed(arguments=""):
        lines = run(f"schema list --json {arguments}").stdout.splitlines()
        return [(each["subject"], each["version"]) for each in map(json.loads, lines)]

    run("schema register other key.json")
    run("schema register s v1.avsc")
    run("schema check s v2.avsc")
    assert run("schema register s v2.avsc --normalize").text == "schema 3 is version 2 of subject s\n"
    assert "--type" in run("schema check s breaking.txt", code=1).stderr
    for verb in ("check", "register"):
        assert "total" in run(f"schema {verb} s breaking.txt --type avro", code=1).text
    assert (listed(), listed("s")) == ([("other", 1), ("s", 2)], [("s", 1), ("s", 2)])
    assert listed("--prefix o") == [("other", 1)]
    for arguments, file in [("s", "v2.avsc"), ("s --version 1", "v1.avsc"), ("--id 1", "key.json")]:
        assert json.loads(run(f"schema show {arguments}").stdout) == json.loads(FILES[file]["schema"])

    run("schema config s --compatibility NONE")
    run("schema check s breaking.txt --type avro")
    run("schema config --mode READONLY")
    assert {"NONE", "READONLY"} <= set(re.findall(r"\w+", run("schema config s").text))
    assert "read-only" in run("schema delete s", code=1).stderr
    run("schema config --mode READWRITE")
    run("schema delete s --version 2")
    assert [listed("s"), listed("s --deleted")] == [[("s", 1)], [("s", 1), ("s", 2)]]
    run("schema delete s")
    run("schema delete s --permanent")
    assert listed("--deleted") == [("other", 1)]
    assert "2" in run("schema show --id 2", code=1).stderr


def test_lines_of_json_are_encoded_and_decoded(run, client):
    client.create_topic("orders", 1, {**validated("full"), "confluent.key.schema.validation": "true"})
    run("schema register orders-key key.json")
    run("schema register money money.proto")
    assert "money.proto" in run("schema register orders-value order.proto", code=1).stderr
    run("schema register orders-value order.proto --reference money.proto=money:1")
    shown = json.loads(run("schema show orders-value --json").stdout)
    assert shown["references"] == [{"name": "money.proto", "subject": "money", "version": 1}]

    produce = "produce orders --key-schema orders-key --schema orders-value --message Order -k |"
    line = """{"shop":"Zoë's"}|{"price":{"cents":7}}\n"""
    run(produce, f"{line}\r\n\n{line[:-1]}\r\n")
    assert client.values("orders") == [framed(shown["id"], b"\2\2\x0a\2\x08\7")] * 2
    assert run("consume orders --decode -k |").text == line * 2
    assert json.loads(run("consume orders --decode --format json -n 1").stdout)["value"] == {"price": {"cents": 7}}
    misfit = run(produce, line + line.replace("cents", "pence"), code=1).stderr
    assert "line 2" in misfit and "pence" in misfit
    assert "zero byte" in run("produce orders", "plain\n", code=1).stderr


def test_a_key_may_hold_the_separator_and_have_no_value(run, client):
    run("schema register s v1.avsc")
    run("produce orders --key-schema s --schema s -k :", '{"id": 7}:{"id": 7}\n{"id": 7}:\n')
    assert [(each.key, each.value) for each in client.read("orders")] == [
        (framed(1, b"\x0e"), value) for value in (framed(1, b"\x0e"), None)
    ]


def test_a_slip_does_not_read_like_a_passed_check(run):
    assert "compared with nothing" in run("schema check mistyped v1.avsc").text
    alone = run("topic create t --config schema.validation.mode=warn", code=1)
    assert "confluent.value.schema.validation" in alone.stderr


def test_what_cannot_be_decoded_is_printed_as_it_is(run, client, topic):
    run("schema register s v1.avsc")
    client.append(topic, b"plain", framed(1, b"\x0e"))
    assert run(f"consume {topic} --decode").text == 'plain\n{"id":7}\n'
    for offset, value in enumerate([framed(99, b"unknown"), framed(1, b"too long")], 2):
        client.append(topic, value)
        printed = run(f"consume {topic} --decode --from {offset}")
        assert printed.stdout == value + b"\n" and f"offset {offset}" in printed.stderr


def test_a_schema_is_the_same_however_its_file_is_saved(sakia, run):
    for name in ("v1.avsc", "money.proto", "key.json"):
        saved, expected = sakia.directory / name.upper(), run(f"schema register {name} {name}").stdout
        for encoding in MARKED:
            save(saved, FILES[name]["schema"] + "\n", encoding)
            assert run(f"schema register {name} {saved.name}").stdout == expected
    saved.write_text(FILES[name]["schema"], encoding="utf-16-le")
    assert CAUSE in run(f"schema register {name} {saved.name}", code=1).stderr
    run("produce orders --schema v1.avsc", '\ufeff{"id": 7}\r\n')
    assert run("consume orders --decode").text == '{"id":7}\n'
