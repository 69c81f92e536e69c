"""Real engines. `make test-runners` installs them under build/engines."""

import functools

import pytest
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer

from tests.runners.flink import running_cluster
from tests.runners.spark import running_spark
from tests.support.programs import installed


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keeps an engine's tests in one process, so that it starts once."""
    for item in items:
        chosen = item.callspec.params.get("engine") if hasattr(item, "callspec") else None
        for name in {"flink", "spark"} & {chosen, *item.fixturenames}:
            item.add_marker(pytest.mark.xdist_group(name))


@pytest.fixture(autouse=True)
def _workers_on_one_address(monkeypatch):
    """For `localhost`, gRPC picks a port that is free on ::1, even if an engine has it on 127.0.0.1."""
    start = functools.partial(BeamFnExternalWorkerPoolServicer.start, host="127.0.0.1")
    monkeypatch.setattr(BeamFnExternalWorkerPoolServicer, "start", start)


@pytest.fixture(scope="session")
def flink(tmp_path_factory):
    with running_cluster(
        tmp_path_factory.mktemp("flink"), installed("engines/flink", "test-runners")
    ) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    with running_spark(
        tmp_path_factory.mktemp("spark"), installed("engines/spark", "test-runners")
    ) as server:
        yield server


@pytest.fixture(scope="session")
def prism_location():
    return f"--prism_location={installed('engines/prism', 'test-runners')}"


@pytest.fixture(params=["prism", "flink", "spark"])
def engine(request):
    """The pipeline options that choose an engine."""
    if request.param != "prism":
        return request.getfixturevalue(request.param).flags
    return ["--runner=PrismRunner", request.getfixturevalue("prism_location")]
