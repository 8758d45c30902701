"""Starting a broker: its settings, what it reports, and each reason to refuse."""

import json
import socket
import struct
from contextlib import closing
from dataclasses import replace

import pytest
from crc32c import crc32c

from harness.net import HOST, Port
from harness.proxy import Faults
from harness.stores import ACCESS_KEY, SECRET_KEY, Bucket
from harness.wait import wait_for
from harness.wire import Error


def assert_refused(broker, *phrases):
    outcome = broker.refused_start()
    assert outcome.code in (1, 2)
    assert b"kafka:" not in outcome.stdout
    for phrase in phrases:
        assert phrase in outcome.stderr
    return outcome


def test_with_no_store_given_the_data_goes_in_the_working_directory(new_broker, directory, connect):
    anywhere = f"{HOST}:0"
    broker = new_broker(directory, listen=anywhere, peer_listen=anywhere, http_listen=anywhere, zenoh_listen=anywhere)
    del broker.settings["store"]
    client = connect(broker.start())
    assert list(client.brokers().values()) == [broker.address]
    client.create_topic("t")
    assert (broker.working_directory / "sakia-data/journal").is_dir()
    assert "store: ./sakia-data\n" in broker.stdout
    wait_for("a command to try", lambda: f"--bootstrap {broker.address}" in broker.stdout)


def test_the_memory_store_serves_and_keeps_nothing(new_broker, directory, connect):
    broker = new_broker(directory)
    broker.settings["store"] = "memory://"
    client = connect(broker.start())
    client.create_topic("t")
    client.append("t", b"fleeting")
    assert client.values("t") == [b"fleeting"]
    assert list(broker.working_directory.iterdir()) == []
    broker.crash_and_restart()
    assert connect(broker).topics() == set()


def test_clients_are_told_the_advertised_address(new_broker, directory, connect):
    broker = new_broker(directory)
    broker.settings["advertise"] = broker.address.replace(HOST, "localhost")
    assert list(connect(broker.start()).brokers().values()) == [broker.settings["advertise"]]


def test_a_flag_beats_a_variable_which_beats_the_file(new_broker, directory, connect, tmp_path):
    file = tmp_path / "sakia.toml"
    file.write_bytes(b"\xef\xbb\xbf# Saved by Notepad\r\ndefault_partitions = 2\r\nauto-create-topics = false\r\n")
    broker = new_broker(directory, config=file)

    def partitions(name):
        client = connect(broker.start())
        assert client.try_describe("unasked", create=True).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
        count = client.create_topic(name, -1).num_partitions
        assert broker.stop() == 0
        return count

    assert partitions("file") == 2
    broker.environment["SAKIA_DEFAULT_PARTITIONS"] = "3"
    assert partitions("variable") == 3
    broker.settings["default_partitions"] = 4
    assert partitions("flag") == 4


def test_credentials_can_come_from_a_profile(new_broker, bucket, connect, tmp_path):
    file = tmp_path / "aws-config"
    keys = f"aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
    file.write_text(f"[profile lab]\n{keys}")
    broker = new_broker(bucket)
    broker.environment |= {"AWS_CONFIG_FILE": str(file), "AWS_PROFILE": "lab"}
    broker.environment |= {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
    connect(broker.start()).create_topic("t")
    assert bucket.keys("journal/")


def test_json_logs_stay_one_object_a_line_whatever_a_client_calls_itself(new_broker, directory, connect):
    broker = new_broker(directory, log_format="json", log_level="debug").start()
    client = connect(broker, client_id='two\nlines "quoted" \x1b[2J')
    client.try_create_topic("bad\nname")
    client.try_produce("bad\nname", b"not a batch")
    assert broker.stop() == 0
    events = [json.loads(line) for line in broker.stderr.splitlines()]
    assert events
    assert all({"timestamp", "level", "target"} <= set(event) for event in events)
    assert "\x1b" not in broker.stderr


def test_health_and_metrics_are_served(broker, client, topic):
    assert [broker.get(path)[0] for path in ("/healthz", "/readyz", "/metrics", "/nothing")] == [200, 200, 200, 404]
    assert broker.is_sequencer()
    creates = broker.metric("sakia_store_requests_total", operation="create", outcome="ok")
    client.append(topic, b"v")
    assert broker.metric("sakia_store_requests_total", operation="create", outcome="ok") > creates > 0


def test_prefixes_of_one_bucket_are_separate_clusters(new_broker, bucket, connect):
    first, second = (connect(new_broker(replace(bucket, prefix=prefix)).start()) for prefix in ("prod", "prod2"))
    first.create_topic("t")
    assert second.topics() == set()
    assert len(second.brokers()) == 1


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_wrong_credentials_stop_the_start(new_broker, bucket, variable):
    broker = new_broker(bucket)
    broker.environment[variable] = "mistyped-value"
    outcome = assert_refused(broker, "credentials", variable)
    assert broker.environment.get("AWS_SECRET_ACCESS_KEY", SECRET_KEY) not in outcome.text
    assert bucket.keys() == []


def test_a_missing_bucket_stops_the_start(new_broker, minio):
    bucket = Bucket.missing(minio)
    assert_refused(new_broker(bucket), bucket.name, "does not exist", f"sakia init --store s3://{bucket.name}")


def test_a_store_that_ignores_conditional_writes_stops_the_start(new_broker, bucket, proxy):
    proxy.faults = Faults(ignore_conditions=True)
    assert_refused(new_broker(bucket.through(proxy.address)), "ignores conditional writes", "use a store that")
    assert bucket.keys() == []


def as_written_by_a_newer_release(stored):
    """Raises the reader version in an object's envelope. In Protobuf, the last value of a field counts."""
    length, kind = struct.unpack(">IH", stored[-16:-10])
    payload, envelope = stored[: -16 - length], stored[-16 - length : -16] + bytes([2 << 3, 99])
    checked = envelope + struct.pack(">IHH", len(envelope), kind, 99)
    return payload + checked + struct.pack(">I", crc32c(checked)) + b"SAKI"


@pytest.fixture
def used(broker, client, topic):
    """A stopped broker, whose store holds a few entries."""
    for _ in range(3):
        client.append(topic, b"precious")
    assert broker.stop() == 0
    return broker


@pytest.mark.parametrize("prefix", ["cluster", "journal/"])
def test_a_newer_format_stops_the_start(used, directory, prefix):
    key = directory.keys(prefix)[-1]
    directory.write(key, as_written_by_a_newer_release(directory.read(key)))
    journal = directory.keys("journal/")
    assert_refused(used, key, "format version 99", "upgrade")
    assert directory.keys("journal/") == journal


@pytest.mark.parametrize("harm", ["missing", "damaged"])
def test_a_hole_in_the_journal_stops_the_start(used, directory, harm):
    key = next(key for key in directory.keys("journal/") if b"precious" in directory.read(key))
    if harm == "missing":
        (directory.path / key).unlink()
    else:
        directory.write(key, directory.read(key)[:-1])
    journal = directory.keys("journal/")
    assert_refused(used, key)
    assert directory.keys("journal/") == journal


def test_a_store_that_never_answers_stops_the_start(new_broker, bucket):
    with closing(Port()) as nobody:
        assert_refused(new_broker(bucket.through(str(nobody))), str(nobody), "AWS_ENDPOINT_URL")


@pytest.mark.parametrize("setting", ["listen", "peer_listen", "http_listen", "zenoh_listen"])
def test_a_port_in_use_stops_the_start(new_broker, directory, setting):
    with socket.create_server((HOST, 0)) as occupant:
        address = f"{HOST}:{occupant.getsockname()[1]}"
        assert_refused(new_broker(directory, **{setting: address}), address, "in use", f"--{setting.replace('_', '-')}")
    assert directory.keys() == []


def test_a_wildcard_cannot_be_advertised(new_broker, directory):
    assert_refused(new_broker(directory, advertise="0.0.0.0:9092"), "--advertise")


def test_an_unknown_key_names_the_nearest_known_one(new_broker, directory, tmp_path):
    file = tmp_path / "sakia.toml"
    file.write_text('zone = "east"\ndefault-partitons = 2\n')
    assert_refused(new_broker(directory, config=file), "line 2", "default-partitons", "default-partitions")


@pytest.mark.parametrize(("line", "named"), [("http-token = hunter2", "`http-token`"), ("hunter2==", "not TOML")])
def test_a_line_that_is_not_toml_keeps_its_secret(new_broker, directory, tmp_path, line, named):
    file = tmp_path / "sakia.toml"
    file.write_text(f'zone = "east"\n{line}\n')
    assert "hunter2" not in assert_refused(new_broker(directory, config=file), "line 2", named).text


def test_superusers_are_not_listed_with_commas(new_broker, directory):
    assert_refused(new_broker(directory, auth="sasl", superuser="admin,ops"), "put ; between names")
