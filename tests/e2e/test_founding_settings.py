"""The settings file gives a new cluster its settings, and changes no existing one."""

import json
import re

import pytest
from confluent_kafka.admin import AdminClient, ConfigResource

from harness.chart import Release, helm
from harness.cluster import Cluster
from harness.proxy import Faults
from harness.wait import DEADLINE_S, wait_for

HOUR_MS = 3_600_000
FILE = "log.retention.hours = 8760\n[cluster]\n'num.partitions' = 3\n"


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "sakia.toml").write_text(FILE)
    return path


def inherited(broker, topic):
    """The partitions, and the hours of retention, that a new topic gets."""
    with broker.connect() as client:
        client.create_topic(topic, -1)
        partitions = len(client.describe(topic).partitions)
    admin = AdminClient({"bootstrap.servers": broker.address})
    (future,) = admin.describe_configs([ConfigResource("topic", topic)]).values()
    return partitions, int(future.result(DEADLINE_S)["retention.ms"].value) // HOUR_MS


def configured(sakia, store):
    trail = sakia.run("audit", "--store", store.url, "--json", environment=store.environment)
    return [each["details"] for each in json.loads(trail.stdout)["events"] if each["action"] == "cluster.configure"]


def test_brokers_that_start_at_once_found_the_cluster_with_one_file_whole(sakia, new_broker, bucket, tmp_path):
    brokers = []
    for number in (1, 2, 3):
        (path := tmp_path / f"{number}.toml").write_text(f"log.retention.hours = {number}\nnum.partitions = {number}")
        brokers.append(new_broker(bucket, config=path))
    Cluster(brokers).start()
    ((partitions, hours),) = {inherited(broker, f"t{number}") for number, broker in enumerate(brokers)}
    assert partitions == hours
    assert ["sakia cluster config set" in each.stderr for each in brokers] == [it != hours for it in (1, 2, 3)]
    (details,) = configured(sakia, bucket)
    assert set(details) == {"log.retention.hours", "num.partitions"}


@pytest.mark.parametrize("slot", [1, 2, 3])
def test_a_founder_that_dies_half_way_leaves_the_settings_to_the_next(new_broker, bucket, proxy, config, slot):
    proxy.faults = Faults(dropped_put=f"journal/{0:017}/{slot:020}")
    founder = new_broker(bucket.through(proxy.address), config=config)
    founder.spawn()
    wait_for("the entry to be sent", lambda: proxy.count("dropped_put"))
    assert "kafka:" not in founder.stdout
    founder.kill()
    proxy.heal()
    assert inherited(founder.start(), "events") == (3, 8760)


def test_the_file_changes_no_existing_cluster_and_names_the_command_that_does(sakia, new_broker, directory, config):
    def init():
        outcome = sakia.run("init", "--store", directory.url, "--config", str(config))
        assert outcome.code == 0, outcome.text
        return outcome.text

    assert "founds the cluster with log.retention.hours=8760 num.partitions=3" in init()
    broker = new_broker(directory, cluster_setting="log.retention.minutes=120").start()
    broker.settings |= {"config": config, "cluster_setting": None}
    broker.crash_and_restart()
    assert inherited(broker, "before") == (1, 2)

    (command,) = re.findall(r"run: (sakia cluster config .*)", broker.stderr)
    assert command in init()
    wait_for("the finding", lambda: broker.metric("sakia_finding", id="settings-unapplied") == 1)
    applied = sakia.shell(command, {"SAKIA_BOOTSTRAP": broker.address})
    assert applied.code == 0, applied.text
    wait_for("the finding to end", lambda: broker.metric("sakia_finding", id="settings-unapplied") == 0)
    broker.crash_and_restart()
    assert inherited(broker, "after") == (3, 8760)
    assert "sakia cluster config" not in broker.stderr and "the cluster has them" in init()


def test_a_bad_setting_is_refused_before_anything_is_written(sakia, new_broker, directory, config, tmp_path):
    for line, said in [
        ("log.retention.hour = 1", 'the nearest known one is "log.retention.hours"'),
        ("retention.ms = 1", 'the nearest known one is "log.retention.ms"'),
        ("log.cleanup.policy = 'keep'", "line 4: invalid value 'keep' for log.cleanup.policy"),
    ]:
        config.write_text(FILE + line)
        started = new_broker(directory, config=config).refused_start()
        for outcome in (started, sakia.run("init", "--store", directory.url, "--config", str(config))):
            assert (outcome.code, said in outcome.stderr) == (1, True), outcome.text
    assert not list(tmp_path.glob("store/*"))


def test_the_chart_hands_the_clusters_settings_to_its_brokers(sakia, tmp_path, directory):
    settings = {
        "log.retention.ms": 31_536_000_000,
        "log.cleaner.min.cleanable.ratio": 0.25,
        "delete.topic.enable": False,
    }
    arguments = Release(tmp_path, {"settings": settings}).broker(0, {}).arguments
    said = sakia.run("init", "--store", directory.url, *(it for it in arguments if it.startswith("--cluster-setting")))
    assert "delete.topic.enable=false log.cleaner.min.cleanable.ratio=0.25 log.retention.ms=31536000000" in said.text
    for name, value in [("log.retention.hour", 1), ("log.retention.hours", "1y"), ("log.flush.interval.ms", 2**63 - 1)]:
        assert name in helm(tmp_path, "template", "logs", values={"settings": {name: value}}, code=1)
