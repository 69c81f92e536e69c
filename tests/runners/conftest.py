"""Real engines. `make test-runners` installs them under build/engines."""

from pathlib import Path

import pytest

from tests.runners.flink import running_cluster

ENGINES = Path(__file__).parents[2] / "build" / "engines"


def installed(name):
    assert (ENGINES / name).exists(), f"{ENGINES / name} is missing. Run: make test-runners"
    return ENGINES / name


@pytest.fixture(scope="session")
def flink(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("flink"), installed("flink")) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def prism_location():
    return f"--prism_location={installed('prism')}"


@pytest.fixture(params=["prism", "flink"])
def engine(request):
    """The pipeline options that choose an engine."""
    if request.param == "flink":
        return request.getfixturevalue("flink").flags
    return ["--runner=PrismRunner", request.getfixturevalue("prism_location")]
