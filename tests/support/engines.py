"""Making a job use an engine that it would choose only by timing."""

from collections import Counter

import pytest

ENGINES = ["openvino", "tensorflow-frozen", "tensorflow-xla"]


@pytest.fixture
def rows_by_engine(monkeypatch):
    """Counts the rows that each engine has answered. Each job starts a contest of its own."""
    from beam_tfio.model._model_step import ModelStep
    from beam_tfio.model.loading._load import LoadedModel

    counts, observe = Counter(), ModelStep._observe

    def counting(step, count, answer):
        counts.update(answer.rows_by_engine)
        observe(step, count, answer)

    monkeypatch.setattr(ModelStep, "_observe", counting)
    monkeypatch.setattr(LoadedModel, "shared", lambda _, key, make: make())
    return counts


@pytest.fixture
def force_engine(monkeypatch, rows_by_engine):
    """From then on, a job starts with that engine, however small its model is."""
    from beam_tfio.model.engines import _challengers
    from beam_tfio.model.engines._contest import Contest

    create = Contest.__init__

    def force(engine):
        def forcing(contest, plan, saved):
            create(contest, plan, saved)
            if plan.engine == "auto" and plan.may_use_an_engine:
                contest._required = engine

        monkeypatch.setattr(Contest, "__init__", forcing)
        monkeypatch.setattr(_challengers, "_LEAST_WEIGHTS", 0)

    return force


@pytest.fixture
def _quick_contest(monkeypatch, rows_by_engine):
    """The contest starts with the first batch, and waits for each engine to be built."""
    from beam_tfio.model.engines import _challengers, _contest

    build = _contest.Contest._build_next

    def building(contest, challengers):
        build(contest, challengers)
        if contest._building:
            contest._building.exception()

    monkeypatch.setattr(_contest.Contest, "_build_next", building)
    monkeypatch.setattr(_contest, "WARM_UP_SECONDS", 0)
    monkeypatch.setattr(_contest, "BUILDING_SHARE", 1)
    monkeypatch.setattr(_contest, "TIMED_SECONDS", 0)
    monkeypatch.setattr(_challengers, "_LEAST_WEIGHTS", 0)
