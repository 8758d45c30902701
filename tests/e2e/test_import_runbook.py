"""Every command of docs/import.md, in a shell: the steps, and both ways back."""

import json
import re

import pytest

from harness.archive import DOCS
from harness.batches import Record, batch
from harness.groups import committed
from harness.imports import every_source, spans

pytestmark = every_source


def commands(title):
    section = (DOCS / "import.md").read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]
    return "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL)).splitlines()


SERVE, *COPY, PROMOTE, LAST_CHECK = commands("The steps")
*GIVE_UP, LOOK_UP, COPY_BACK = commands("The way back")


@pytest.fixture
def topic(source):
    topic = source.new_topic("orders")
    source.append(topic, *[b"old"] * 1000)
    source.commit(source.name("billing"), topic, 900)
    return topic


@pytest.fixture
def importer(new_importer, source, tmp_path):
    assert SERVE == "sakia serve --import-from kafka.example.com:9092 --import-config source.properties"
    (tmp_path / "source.properties").write_text("security.protocol=PLAINTEXT\n")
    return new_importer(source.address, import_config=tmp_path / "source.properties")


@pytest.fixture
def run(sakia, source, importer, topic):
    def in_a_shell(*lines, code=0):
        for line in lines:
            line = line.replace("orders", topic).replace("kafka.example.com:9092", source.address)
            line = line.replace("sakia.example.com:9092", importer.broker.address)
            assert "example.com" not in line
            outcome = sakia.shell(f"set -o pipefail; {line}", {"SAKIA_BOOTSTRAP": importer.broker.address})
            assert outcome.code == code, f"{line}\n{outcome.text}"
        return outcome.stdout

    return in_a_shell


def test_the_steps_move_a_topic_and_what_was_written_since_can_go_back(run, source, importer, here, topic, need):
    need("kcat")
    run(*COPY, PROMOTE)
    assert committed(here, source.name("billing")) == {(topic, 0): 900}
    assert here.produce(topic, batch(Record(b"new", b"one key"), Record(b"newer", b"another"))) == 1000
    run(LAST_CHECK)

    assert json.loads(run(LOOK_UP))["topics"][0]["promoted_at"] == [1000]
    run(COPY_BACK)
    assert source.read(topic) == here.read(topic)
    run(LAST_CHECK, code=1)
    importer.wait_topic(topic, state="promoted", lag=2)


def test_giving_up_before_the_promotion_leaves_nothing_and_the_move_can_start_over(run, source, importer, here, topic):
    run(*COPY, *GIVE_UP)
    assert (here.topics(), importer.topics(), committed(here, source.name("billing"))) == (set(), {}, {})
    assert (spans(source, topic), committed(source, source.name("billing"))) == ([(0, 1000)], {(topic, 0): 900})
    run(*COPY)
    assert spans(here, topic) == [(0, 1000)]
