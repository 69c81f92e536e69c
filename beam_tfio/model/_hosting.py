"""The loaded model as its callers see it, which may be in another process of the same machine."""

import hashlib
from collections.abc import Callable

from beam_tfio.model._plan import Plan
from beam_tfio.model.engines._contest import Contest
from beam_tfio.model.engines._ways import Call, CallResults
from beam_tfio.model.loading._load import load
from beam_tfio.model.loading._tensorflow import running

OnLoad = Callable[[float], None] | None


class ModelHost:
    """Other processes call its methods through a proxy, so arguments, results and errors are pickled."""

    def __init__(self, plan: Plan, run: str, on_load: OnLoad) -> None:
        self._run = run
        own_copy = run if plan.signature.changes_state else None
        self._model = load(plan.model, plan.graph, plan.load_options, on_load, own_copy)
        outputs = tuple(spec.name for spec in plan.outputs.specs)
        key = plan.signature.name, outputs, plan.engine, plan.precision, plan.load_options.is_large
        self._contest = self._model.shared(key, lambda: Contest(plan, self._model.runner))

    def run(self, call: Call) -> CallResults:
        with running():
            return self._contest.run(call)

    def run_as_saved(self, call: Call) -> CallResults:
        with running():
            return self._contest.run_as_saved(call)

    def start(self, call: Call) -> Callable[[], CallResults] | None:
        """Only for callers in this process."""
        return self._contest.start(call)

    def give_up_engine(self) -> None:
        self._contest.give_up()

    def fault(self) -> str | None:
        """Why this run has to fail, if its earlier rows may be wrong."""
        return self._model.faults.get(self._run)

    def note_fault(self, message: str) -> None:
        self._model.faults[self._run] = message


def host_of(plan: Plan, run: str, on_load: OnLoad) -> ModelHost:
    share = plan.load_options.share
    if share is None:
        return ModelHost(plan, run, on_load)
    # The name includes the run, so jobs never share a host. Otherwise the process that holds the
    # host could end with its own job while another job still needs it.
    name = hashlib.sha256(f"{run}/{plan.name}".encode()).hexdigest()[:32]
    shared: ModelHost = share(lambda: ModelHost(plan, run, on_load), f"beam-tfio-model-{name}")
    return shared
