"""Each way of installing gives a `sakia` that does its job away from the checkout."""

import hashlib
import os
import re
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from harness.broker import Broker, Sakia

ROOT = Path(__file__).parents[2]
VERSION = re.compile(r"sakia (\S+) \(commit ([0-9a-f]{12,}|unknown), bucket format (\d+)\)\n")


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options).strip()


def version_of(sakia):
    return VERSION.fullmatch(sakia.run("--version").text).groups()


def check_main_job(sakia, directory, text):
    with closing(Broker(sakia, directory)) as broker:
        bootstrap = ("--bootstrap", broker.start().address)
        assert sakia.run("produce", "licence", *bootstrap, stdin=text).code == 0
        broker.crash_and_restart()
        assert sakia.run("consume", "licence", *bootstrap).stdout == text
        assert broker.get("/")[0] == 200


def test_the_version_names_the_documented_format(sakia):
    assert f"This is format version {version_of(sakia)[2]}." in (ROOT / "docs/format.md").read_text()


def test_the_release_archive_does_the_main_job(sakia, directory, text, tmp_path):
    # A debug binary is large, so it is compressed lightly.
    flags, environment = ("--binary", sakia.binary, "--into", "new folder"), {**os.environ, "GZIP": "-1"}
    archive = tmp_path / output(ROOT / "infra/release", *flags, cwd=tmp_path, env=environment)
    assert archive.name.startswith(f"sakia-{version_of(sakia)[0]}-")
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    assert Path(f"{archive}.sha256").read_text().split() == [digest, archive.name]
    prefix = tmp_path / "prefix"
    prefix.mkdir()
    output("tar", "-xzf", archive, "--strip-components", "1", "-C", prefix)
    archive.unlink()
    check_main_job(Sakia(prefix / "bin/sakia", tmp_path), directory, text)
    (prefix / "bin/sakia").unlink()

    share = prefix / "share"
    assert (share / "doc/sakia/LICENSE").read_bytes() == text
    assert (share / "doc/sakia/README.md").read_bytes() == (ROOT / "README.md").read_bytes()
    assert "sakia\\-topic(1)" in (share / "man/man1/sakia.1").read_text()
    assert "\\-\\-partitions" in (share / "man/man1/sakia-topic-create.1").read_text()
    for script in ("zsh/site-functions/_sakia", "fish/vendor_completions.d/sakia.fish"):
        assert "reset-offsets" in (share / script).read_text()
    tab = 'source "$0"; COMP_WORDS=(sakia group res); COMP_CWORD=2; _sakia sakia res group; echo "${COMPREPLY[@]}"'
    assert output("bash", "-c", tab, share / "bash-completion/completions/sakia") == "reset-offsets"


def test_man_pages_that_cannot_be_written_are_an_error(sakia, tmp_path):
    (tmp_path / "file").touch()
    outcome = sakia.run("man", "file/man1")
    assert outcome.code == 1 and "file/man1" in outcome.stderr


@pytest.mark.full
@pytest.mark.timeout(3600)
def test_cargo_install_from_git_does_the_main_job(directory, text, tmp_path):
    """It installs the last commit, so a file that the build needs and git lacks fails it."""
    commit = output("git", "rev-parse", "HEAD", cwd=ROOT)
    source = ("--locked", "--git", ROOT.as_uri(), "--rev", commit, "sakia")
    build = ("--debug", "--target-dir", ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "install")
    output("cargo", "install", *source, *build, "--root", tmp_path / "prefix", cwd=tmp_path)
    assert os.listdir(tmp_path / "prefix/bin") == ["sakia"]
    installed = Sakia(tmp_path / "prefix/bin/sakia", tmp_path)
    assert commit.startswith(version_of(installed)[1])
    check_main_job(installed, directory, text)
