"""What any release stored, this one reads whole. The stores are in tests/fixtures/, and never change."""

import json
import subprocess
import tarfile
from pathlib import Path

import pytest

from fixtures.schemas import served_schemas
from fixtures.shares import HOLDER
from harness import kinds
from harness.archive import pins, restore, verify, verify_cut
from harness.batches import batch, now_ms
from harness.contents import audit_trail, served
from harness.logins import ADMIN, ADMIN_PASSWORD, Session, secured
from harness.registry import WITH_REGISTRY, Registry, avro
from harness.rewind import Operator
from harness.shares import ACCEPT, DEAD_LETTERS, ShareError, Worker, configure, wait_progress
from harness.storage import STILL, inspect
from harness.stores import Directory
from harness.transactor import read_committed
from harness.wait import wait_for
from harness.wire import Error

FIXTURES = Path(__file__).parents[1] / "fixtures"
STORES = [f"{path.parent.name}/{path.stem}" for path in sorted(FIXTURES.glob("*/*.json"))]


def unpack(path, into):
    """A copy of the store at `format-1/whole`."""
    store = Directory(into / path.parent.name / path.name)
    with tarfile.open(path.parent / "stores.tar.xz") as archive:
        for member in archive:
            name, key = member.name.split("/", 1)
            if name == path.name:
                (store.path / key).parent.mkdir(parents=True, exist_ok=True)
                store.write(key, archive.extractfile(member).read())
    return store


def expected(path):
    return json.loads(path.with_suffix(".json").read_text())


def start(new_broker, store):
    return secured(new_broker(store, **STILL, **WITH_REGISTRY)).start()


def assert_serves(broker, path):
    """A hold stands still while no broker runs, so its 12 hours end that long from now, less what they have run."""
    found, written = served(broker), expected(path)["served"]
    until_ms, held = (int(each["history"].pop("sakia.history.hold.until.ms")) for each in (found, written))
    assert 11 < (until_ms - now_ms()) / 3_600_000 <= 12 if held else until_ms == 0
    assert found == written
    if schemas := expected(path).get("schemas"):
        assert served_schemas(broker) == schemas


def check(sakia, new_broker, path):
    store, trust = unpack(path, sakia.directory), ("--trust-key", str(path.parent / "signer.pub"))
    assert verify(sakia, store, *(trust if store.keys("manifest") else ()))["verdict"] == "sound"
    assert audit_trail(sakia, store) == expected(path)["audit"]
    broker = start(new_broker, store)
    with Session(broker.address).login() as admin:
        wait_for("an undelete under way to end", lambda: admin.topics() >= expected(path)["served"]["topics"].keys())
        assert_serves(broker, path)
        end = admin.offset("orders")
        assert admin.append("orders", b"from this release") == end
    assert broker.stop() == 0
    assert verify(sakia, store)["verdict"] == "sound"


@pytest.mark.parametrize("name", STORES)
def test_a_fixture_is_sound_and_served_as_its_writer_served_it(sakia, new_broker, name):
    check(sakia, new_broker, FIXTURES / name)


@pytest.mark.parametrize("name", [name for name in STORES if name.endswith("/whole")])
def test_its_facts_alone_give_the_same(sakia, new_broker, tmp_path, name):
    store = unpack(FIXTURES / name, tmp_path)
    for key in store.keys("checkpoints/"):
        store.delete(key)
    assert_serves(start(new_broker, store), FIXTURES / name)


@pytest.mark.parametrize("name", ["format-2/whole", "format-2/collected"])
def test_its_imports_stand_as_they_stood_on_a_broker_that_has_no_source(sakia, new_broker, name):
    broker = start(new_broker, unpack(FIXTURES / name, sakia.directory))
    flags = ("--json", "--bootstrap", broker.address, "--username", ADMIN)
    status = json.loads(sakia.run("import", "status", *flags, environment={"SAKIA_PASSWORD": ADMIN_PASSWORD}).stdout)
    assert (status["patterns"], status["rate_bytes"]) == (["import-.*"], 10 << 20)
    with Session(broker.address).login() as admin:
        found = {
            each["name"]: (each["state"], each["promoted_at"], admin.try_produce(each["name"], batch(b"")).error_code)
            for each in status["topics"]
        }
    assert found == {
        "import-following": ("following", [], Error.POLICY_VIOLATION),
        "import-promoted": ("promoted", [5], Error.NONE),
        "import-stopped": ("stopped", [], Error.POLICY_VIOLATION),
    }


@pytest.mark.parametrize(("name", "next_id"), [("whole", 13), ("collected", 19), ("restored", 100_013)])
def test_its_schemas_are_known_by_their_text_and_no_id_is_given_again(sakia, new_broker, name, next_id):
    """The store has each schema's digests, so this fails if a release changes a canonical or a normalised form."""
    path = FIXTURES / "format-2" / name
    registry = Registry.of(start(new_broker, unpack(path, sakia.directory))).login(ADMIN)
    for version in expected(path)["schemas"]["versions"]:
        schema = {key: version[key] for key in version.keys() - {"subject", "version", "id", "guid", "deleted"}}
        for normalize in ("false", "true"):
            found = registry.call("POST", f"/subjects/{version['subject']}?deleted=true&normalize={normalize}", schema)
            assert (found["id"], found["version"]) == (version["id"], version["version"])
    assert registry.register("new-value", avro(id="long")) == next_id


@pytest.mark.parametrize("name", ["format-2/whole", "format-2/collected"])
def test_it_has_schemas_in_its_last_checkpoint_and_every_fact_about_them_after_it(sakia, name):
    store = unpack(FIXTURES / name, sakia.directory)
    checkpoint = store.keys("checkpoints/0")[-1]
    later = [key for key in store.keys("journal/") if Path(key).name > Path(checkpoint).name]
    facts = set().union(*(kinds.in_object(sakia, store, key) for key in later))
    every = {kind for kind in kinds.defined() if kind.startswith("SchemaFact.")}
    assert every - facts == {"SchemaFact.last_id"}
    assert every - kinds.in_object(sakia, store, checkpoint) == {"SchemaFact.version_removed"}


@pytest.mark.parametrize("name", ["whole", "collected", "restored"])
def test_its_share_group_has_the_locks_counts_and_dead_letters_that_it_had(sakia, new_broker, name):
    broker = start(new_broker, unpack(FIXTURES / "format-2" / name, sakia.directory))
    with Session(broker.address).login() as admin:
        holder, other = Worker(admin, "jobs", member_id=HOLDER).open(), Worker(admin, "jobs")
        admin.append("jobs", b"8")
        # A copy keeps no lock.
        free = {1: 2, 3: 2, 8: 1} if name == "restored" else {3: 2, 8: 1}
        assert other.take(len(free)) == free and other.gets_nothing()
        assert holder.outcome({1: ACCEPT}) == (ShareError.INVALID_RECORD_STATE if name == "restored" else Error.NONE)
        other.acknowledge(ACCEPT, free)
        configure(admin, {DEAD_LETTERS: "dead"})
        wait_progress(admin, "jobs", 6, 0)
        assert admin.values("dead") == [b"0", b"4", b"5"]


def test_its_cuts_and_pins_stand_and_its_pinned_cut_is_restored(sakia, new_broker, new_directory):
    store, copy = unpack(FIXTURES / "format-2/rewound", sakia.directory), new_directory("copy")
    assert sorted(name.split("-")[0] for name in pins(sakia, store)) == ["cut", "fork", "undelete"]
    assert verify_cut(sakia, store, "kept")["verdict"] == "sound"
    assert restore(sakia, store, copy, "--at-cut", "kept")["aborted_transactions"] == ["open"]
    with Session(start(new_broker, copy).address).login() as admin:
        found = {topic: read_committed(admin, topic) for topic in admin.topics()}
    assert found == {"orders": [b"first in orders"], "gone": [b"first in gone"]}
    operator = Operator(sakia, start(new_broker, store), store).login(ADMIN)
    assert operator.cuts() == {"daily@2": "history", "daily@3": "history", "kept@1": "pinned"}
    assert [each["name"] for each in operator.ask("cut list")["definitions"]] == ["daily"]


@pytest.mark.timeout(600)
def test_the_fixtures_hold_this_format_and_every_kind_of_object_fact_and_record(sakia, tmp_path):
    stores = [unpack(FIXTURES / name, tmp_path) for name in STORES]
    advice = "see 'A fixture' in CONTRIBUTING.md"
    # Equal, so that a kind cannot be missed through a schema that is misread.
    assert set().union(*(kinds.held(sakia, store) for store in stores)) == kinds.defined(), advice
    newest = max(inspect(sakia, store, store.keys("journal/")[-1])["reader_version"] for store in stores)
    assert f"bucket format {newest})" in sakia.run("--version").text, advice


@pytest.mark.full
@pytest.mark.timeout(600)
def test_this_release_can_write_a_fixture(sakia, new_broker, need, tmp_path):
    need("faketime")
    subprocess.run([FIXTURES / "write", tmp_path / "new/fixture", "--sakia", sakia.binary], check=True)
    for name in ("whole", "collected", "restored", "moved", "rewound", "forked"):
        check(sakia, new_broker, tmp_path / "new/fixture" / name)
