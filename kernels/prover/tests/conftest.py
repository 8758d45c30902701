from pathlib import Path

import pytest

from prover.build import Build

FIXTURES = Path("kernels/prover/tests/fixtures")


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    return Build(tmp_path_factory.mktemp("build"), FIXTURES / "kernels.rs", FIXTURES / "proofs.rs")


@pytest.fixture(scope="session")
def program(build):
    return build.program()
