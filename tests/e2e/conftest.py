"""Fixtures. Each test has its own stores, ports and brokers; only the MinIO server is shared."""

import os
import shutil
import tempfile
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness.broker import Broker, Sakia  # noqa: E402
from harness.cluster import Cluster  # noqa: E402
from harness.export import Exporter  # noqa: E402
from harness.forks import WRITTEN  # noqa: E402
from harness.imports import KAFKA, Importer, Source  # noqa: E402
from harness.logins import Session  # noqa: E402
from harness.proxy import Proxy  # noqa: E402
from harness.registry import WITH_REGISTRY, Registry  # noqa: E402
from harness.rewind import EAGER, Operator  # noqa: E402
from harness.shares import Worker, prepare  # noqa: E402
from harness.storage import STILL, wait_tiered  # noqa: E402
from harness.stores import Bucket, Directory, Minio  # noqa: E402
from harness.tap import Tap  # noqa: E402
from harness.workload import Workload  # noqa: E402

ROOT = Path(__file__).parents[2]
MINIO = pytest.StashKey[str | None]()
BROKERS = pytest.StashKey[list[Broker]]()


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow tests, which are marked `full`")
    parser.addoption("--sakia", type=Path, default=ROOT / "target/debug/sakia", help="the binary to test")


def pytest_configure(config):
    """The main process starts MinIO, and its workers are told the address."""
    if hasattr(config, "workerinput"):
        config.stash[MINIO] = config.workerinput["minio"]
    elif binary := shutil.which("minio"):
        directory = tempfile.TemporaryDirectory(prefix="sakia-minio-")
        config.add_cleanup(directory.cleanup)
        server = Minio(binary, Path(directory.name))
        config.add_cleanup(server.close)
        config.stash[MINIO] = server.address
    else:
        config.stash[MINIO] = None


def pytest_configure_node(node):
    node.workerinput["minio"] = node.config.stash[MINIO]


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    # After a test that has passed, its files are gone by the end of the teardown.
    if report.failed and report.when != "teardown":
        report.sections += [(f"Captured log of {each}", each.log[-20_000:]) for each in item.stash.get(BROKERS, [])]
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"with CI=true nothing may be skipped: {report.longrepr}"
    return report


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def need():
    """Skips the test unless a program is on PATH."""

    def check(program):
        if program and not shutil.which(program):
            pytest.skip(f"{program} is not on PATH")

    return check


@pytest.fixture
def sakia(pytestconfig, tmp_path):
    return Sakia(pytestconfig.getoption("--sakia").resolve(strict=True), tmp_path)


@pytest.fixture(scope="session")
def text():
    """A real text file."""
    return (ROOT / "LICENSE").read_bytes()


@pytest.fixture
def minio(pytestconfig):
    return pytestconfig.stash[MINIO] or pytest.skip("minio is not on PATH")


@pytest.fixture
def bucket(minio):
    return Bucket.create(minio)


@pytest.fixture
def directory(tmp_path):
    return Directory(tmp_path / "store")


@pytest.fixture(params=["directory", "bucket"])
def store(request):
    """Each kind of durable store in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def new_proxy(minio, cleanup):
    return lambda: cleanup.enter_context(closing(Proxy(minio)))


@pytest.fixture
def proxy(new_proxy):
    return new_proxy()


@pytest.fixture
def new_broker(sakia, cleanup, request):
    """Makes a broker that is not started yet. Its log is shown if the test fails."""

    def make(store, kind=Broker, **settings):
        broker = kind(sakia, store, **settings)
        request.node.stash.setdefault(BROKERS, []).append(broker)
        cleanup.callback(broker.close)
        return broker

    return make


@pytest.fixture
def broker(new_broker, directory, request):
    """A running broker with the default settings, on `directory`. It has a registry in a test that uses `registry`."""
    return new_broker(directory, **(WITH_REGISTRY if "registry" in request.fixturenames else {})).start()


@pytest.fixture
def serve(sakia, new_broker):
    """Starts a broker whose jobs run often, and gives its operator. That of a fork must reach its `parent` too."""

    def start(store, parent=None, **settings):
        broker = new_broker(store, **{**EAGER, **settings})
        broker.environment = {**(parent or store).environment, **store.environment}
        return Operator(sakia, broker.start(), store)

    return start


@pytest.fixture
def new_directory(tmp_path):
    return lambda name: Directory(tmp_path / name)


@pytest.fixture
def lake(tmp_path):
    return Directory(tmp_path / "lake")


@pytest.fixture
def start_export(sakia, directory, lake, cleanup):
    """Starts an export, by default of "events" from `directory` into `lake`."""

    def spawn(*flags, source=directory, into=lake, topic="events"):
        return cleanup.enter_context(closing(Exporter(sakia, source, into, "--topic", topic, *flags)))

    return spawn


@pytest.fixture
def registry(broker):
    return Registry.of(broker)


@pytest.fixture
def connect(cleanup):
    return lambda broker, **options: cleanup.enter_context(broker.connect(**options))


@pytest.fixture
def session(cleanup):
    return lambda broker: cleanup.enter_context(Session(broker.address))


@pytest.fixture
def client(broker, connect):
    """A raw connection to `broker`."""
    return connect(broker)


@pytest.fixture
def topic(client):
    """An empty topic of one partition on `broker`."""
    return client.create_topic("events").name


@pytest.fixture
def new_worker(broker, client, topic, connect):
    """Prepares the share group "workers", and makes members that have joined it, each on its own connection."""
    prepare(client)
    return lambda topic=topic, **options: Worker(connect(broker), topic, **options).join()


@pytest.fixture
def worker(new_worker):
    return new_worker()


@pytest.fixture
def cluster(new_broker, bucket):
    """Three running brokers on `bucket`."""
    return Cluster([new_broker(bucket) for _ in range(3)]).start()


@pytest.fixture
def new_workload(cleanup):
    """Creates a topic, starts a workload on it, and waits for the first acks."""

    def make(*brokers, partitions=6, **options):
        with brokers[0].connect() as client:
            partitions = client.create_spread_topic("load", partitions, {"max.message.bytes": str(4 << 20)})
        bootstrap = Cluster(brokers).bootstrap
        workload = cleanup.enter_context(closing(Workload(bootstrap, "load", partitions, **options)))
        workload.wait_for_progress()
        return workload

    return make


@pytest.fixture
def source(request):
    """What is imported from: `broker`, and in a test that is marked `every_source` a real Kafka too."""
    is_kafka = getattr(request, "param", None) == "kafka"
    with closing(Source(KAFKA if is_kafka else request.getfixturevalue("broker").address)) as source:
        yield source


@pytest.fixture
def tapped(new_broker, directory, connect, cleanup):
    """A tap that a running broker advertises, and a raw connection that goes past it."""
    broker = new_broker(directory)
    tap = cleanup.enter_context(closing(Tap(broker.address, transaction_version=2)))
    broker.settings["advertise"] = tap.address
    return tap, connect(broker.start())


@pytest.fixture
def new_importer(sakia, new_broker, tmp_path):
    """Makes the running brokers of a second cluster, which can import from `address`."""

    def make(address, store=None, brokers=1, **settings):
        store = store or Directory(tmp_path / "imported")
        cluster = Cluster([new_broker(store, import_from=address, **settings) for _ in range(brokers)])
        return Importer(sakia, store, cluster.start())

    return make


@pytest.fixture
def importer(new_importer, source):
    return new_importer(source.address)


@pytest.fixture
def here(importer, connect):
    """A raw connection to the broker that imports."""
    return connect(importer.broker)


@pytest.fixture
def child(store, new_directory):
    """An empty store of the same kind as `store`."""
    return replace(store, prefix="child") if isinstance(store, Bucket) else new_directory("child")


@pytest.fixture
def write_parent(serve, connect):
    """Leaves a stopped cluster whose topic "orders" has `WRITTEN`."""

    def write(store, **settings):
        broker = serve(store, **settings).broker
        connect(broker).create_topic("orders", 1, {"max.message.bytes": "2000000"})
        connect(broker).append("orders", WRITTEN[0])
        wait_tiered(broker, "orders")
        assert broker.stop() == 0
        broker.settings |= STILL
        client = connect(broker.start())
        for value in WRITTEN[1:]:
            client.append("orders", value)
        assert broker.stop() == 0

    return write
