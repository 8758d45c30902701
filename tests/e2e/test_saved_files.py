"""Files as editors and Windows save them: a byte-order mark names the encoding, and nothing is guessed."""

import gzip

import pytest

from harness.fleet import ask, at

MARKED = ["utf-8", "utf-16-le", "utf-16-be"]
CAUSE = "UTF-16 without a byte-order mark"


def save(path, text, encoding):
    path.write_text("\ufeff" + text, encoding=encoding, newline="\r\n")


def test_a_recording_is_read_however_it_is_saved_or_refused_with_the_cause(sakia, broker):
    assert sakia.run("fleet", "record", "plain.zrec", "--for", "4s", *at(broker)).code == 0
    text = (sakia.directory / "plain.zrec").read_text()
    expected = ask(sakia, "status", "--from", "plain.zrec")
    assert expected["brokers"]
    saved = sakia.directory / "saved.zrec"
    for encoding in MARKED:
        save(saved, text, encoding)
        assert ask(sakia, "status", "--from", saved.name) == expected
    for content, cause in [(text.encode("utf-16-le"), CAUSE), (gzip.compress(text.encode()), "gzip")]:
        saved.write_bytes(content)
        outcome = sakia.run("fleet", "status", "--from", saved.name)
        assert (outcome.code, cause in outcome.stderr) == (2, True)


@pytest.mark.parametrize(("name", "text"), [("bus.JSON5", "{namespace: 'acme'}\n"), ("bus.YAML", "namespace: acme\n")])
def test_a_zenoh_configuration_is_read_however_it_is_saved(sakia, new_broker, directory, name, text):
    broker = new_broker(directory, zenoh_base="acme").start()
    for encoding in MARKED:
        save(sakia.directory / name, text, encoding)
        assert ask(sakia, "status", *at(broker), "--zenoh-config", name)["brokers"]


@pytest.mark.parametrize("setting", ["config", "http_token_file", "superuser_password_file", "zenoh_config"])
def test_utf16_without_a_mark_stops_the_start(new_broker, directory, tmp_path, setting):
    (tmp_path / "file").write_text("hunter2\n", encoding="utf-16-le")
    outcome = new_broker(directory, **{setting: tmp_path / "file"}).refused_start()
    assert (outcome.code, CAUSE in outcome.stderr, "hunter2" in outcome.stderr) == (1, True, False)
