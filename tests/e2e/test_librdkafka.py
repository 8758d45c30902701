"""The tests of librdkafka's own suite that need nothing but a broker, and that pass on Apache Kafka.

Each runs on a broker of its own, and its output is kept in target/clients/librdkafka/results.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness.client import BROKER
from harness.settings import alter

pytestmark = [pytest.mark.full, pytest.mark.timeout(1000)]

ROOT = Path(__file__).parents[2]
HOME = ROOT / "target/clients/librdkafka"

NUMBERS = """
    0001 0002 0003 0005 0007 0008 0012 0013 0014 0015 0016 0017 0018 0020 0021 0022 0026 0029 0030 0031 0033 0034 0035
    0036 0039 0040 0041 0042 0044 0045 0048 0049 0050 0051 0054 0055 0056 0057 0059 0060 0061 0063 0064 0065 0067 0068
    0069 0070 0073 0075 0076 0082 0083 0084 0085 0086 0088 0089 0090 0091 0093 0094 0099 0102 0112 0114 0118 0122 0123
    0125 0127 0129 0130 0132 0137 0140
"""

SHARE_NUMBERS = "0170 0171 0172 0173 0175 0176 0178 0179 0180 0181 0184 0185"

#: These count on two partitions having different leaders, as they have among the suite's own three brokers.
NODE_IDS = {"0172": 3, "0179": 3}

#: These parts run only on a broker that creates no topic by itself, and all others only on one that does.
WITHOUT_AUTO_CREATION = {"0045_subscribe_update_topic_remove", "0045_subscribe_update_non_exist_and_partchange"}

#: The first two allow a round trip 5 and 30 ms, and the others sleep through most of the time that they may take. A
#: machine that runs other tests misses that, for which the suite has a factor.
SLOW_MACHINE_FACTORS = {"0055": 10, "0127": 10, "0170": 3, "0173": 3, "0176": 3}


@pytest.mark.parametrize(
    ("number", "scenario"),
    [("0045", "noautocreate"), *((number, "default") for number in NUMBERS.split() + SHARE_NUMBERS.split())],
)
def test_librdkafka(new_broker, directory, tmp_path, number, scenario):
    runner = HOME / "build/tests/test-runner"
    if not runner.exists():
        pytest.skip("librdkafka's tests are not built; tests/run --full builds them")
    creates = scenario == "default"
    node_ids = NODE_IDS.get(number, 1)
    broker = new_broker(directory, default_partitions=4, auto_create_topics=creates, node_ids=node_ids).start()
    with broker.connect() as client:
        # The suite's own clusters have this.
        alter(client, BROKER, "", {"group.share.min.record.lock.duration.ms": "1000"})
    settings = tmp_path / "test.conf"
    factor = SLOW_MACHINE_FACTORS.get(number, 1)
    settings.write_text(f"bootstrap.servers={broker.address}\ntest.timeout.multiplier={factor}\n")
    # Nothing else is inherited: with CI set, for one, the suite skips tests.
    environment = {
        "PATH": os.environ["PATH"],
        "LD_LIBRARY_PATH": f"{HOME}/build/src:{HOME}/build/src-cpp",
        "RDKAFKA_TEST_CONF": settings,
        "TEST_KAFKA_VERSION": "4.2.0" if number in SHARE_NUMBERS else "4.1.0",
        "TEST_SCENARIO": scenario,
        "TESTS": number,
    }
    if not creates:
        environment |= {"KAFKA_PATH": ROOT / "tests/clients", "BROKERS": broker.address, "PYTHON": sys.executable}
    result = HOME / f"results/{number}-{scenario}.log"
    result.parent.mkdir(exist_ok=True)
    with result.open("wb") as log:
        command = [runner, "-p1", "-L"]
        code = subprocess.call(command, stdout=log, stderr=log, cwd=tmp_path, env=environment, timeout=900)

    output = re.sub(r"\x1b\[\d+m", "", result.read_text(errors="replace"))
    assert code == 0, f"see {result}:\n{output[-3000:]}"
    # A skipped test exits with 0 too, and a test passes with its subtests skipped. -L leaves out what needs no broker.
    summary = re.findall(rf"^\| ({number}\w+) *\| *(\w+) *\|(.*)", output, re.MULTILINE)
    verdicts = {
        name: verdict
        for name, verdict, note in summary
        if "negative test flags" not in note and (name in WITHOUT_AUTO_CREATION) != creates
    }
    assert set(verdicts.values()) == {"PASSED"}, verdicts
    assert not re.findall(r": SKIP: .*", output)
