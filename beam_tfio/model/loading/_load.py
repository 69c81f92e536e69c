"""Loading each model once in a process, for all of its threads."""

import contextlib
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from beam_tfio._errors import ModelError
from beam_tfio.model._signature import GraphInfo
from beam_tfio.model.loading._download import local_path
from beam_tfio.model.loading._keras import KerasRunner
from beam_tfio.model.loading._keras_files import refusal_of_code
from beam_tfio.model.loading._locate import ModelFiles
from beam_tfio.model.loading._saved_model import FunctionRunner, SessionRunner
from beam_tfio.model.loading._tensorflow import (
    SavedRunner,
    import_op_libraries,
    loading,
    tensorflow,
)
from beam_tfio.storage._listing import stat

T = TypeVar("T")
OneForEachMachine = Callable[[Callable[[], Any], str], Any]
"""Takes a constructor and a name, and gives the one object of that name on this machine."""

_MODELS_HELD = 4


@dataclass(frozen=True)
class LoadOptions:
    imports: tuple[str, ...] = ()
    custom_objects: Mapping[str, Any] = field(default_factory=dict)
    allow_code: bool = False
    threads: int | None = None
    is_large: bool = False
    """Whether a machine is to hold only one copy."""
    share: OneForEachMachine | None = None
    """The runner's way to share that copy. None outside a pipeline, where there is one process."""


class LoadedModel:
    """A model stays loaded as long as somebody holds this."""

    runner: SavedRunner

    def __init__(self, fingerprint: str) -> None:
        self.fingerprint = fingerprint
        self.lock = threading.Lock()
        self.faults: dict[str, str] = {}
        """Why each run whose earlier rows may be wrong has to fail."""
        self._shared: dict[Hashable, Any] = {}

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """One object for all threads, which lives as long as the model."""
        with self.lock:
            if key not in self._shared:
                self._shared[key] = make()
            found: T = self._shared[key]
            return found


_SLOTS: "weakref.WeakValueDictionary[object, LoadedModel]" = weakref.WeakValueDictionary()
# Runners drop idle DoFns, and a model must outlive them. So the last few are held here.
_RECENT: deque[LoadedModel] = deque(maxlen=_MODELS_HELD)
_SLOTS_LOCK = threading.Lock()


def load(
    model: ModelFiles,
    graph: GraphInfo | None,
    options: LoadOptions,
    on_load: Callable[[float], None] | None = None,
    run: str | None = None,
) -> LoadedModel:
    """Loads a model, or gives the copy that this process already has.

    `on_load` gets the seconds taken, if this call is the one that loads.

    With `run`, only callers that pass the same one share the model's variables.
    """
    graph = None if model.is_keras else graph
    variant = graph and (graph.tags, options.threads)
    supplied = frozenset((name, _code_of(one)) for name, one in options.custom_objects.items())
    key = (model.fingerprint, model.kind, variant, run, supplied)
    with _SLOTS_LOCK:
        slot = _SLOTS.setdefault(key, LoadedModel(model.fingerprint))
        if slot in _RECENT:
            _RECENT.remove(slot)
        _RECENT.append(slot)
    with slot.lock:
        if not hasattr(slot, "runner"):
            tensorflow()
            started = time.perf_counter()
            _refuse_changed(model)
            runner = _load_anew(model, graph, options)
            _refuse_changed(model)
            slot.runner = runner
            if on_load:
                on_load(time.perf_counter() - started)
    if isinstance(slot.runner, KerasRunner) and slot.runner.code and not options.allow_code:
        raise refusal_of_code(slot.runner.code)
    return slot


def release(model: ModelFiles) -> None:
    """Lets a replaced model be freed, once those who still run it are done."""
    with _SLOTS_LOCK:
        for slot in [slot for slot in _RECENT if slot.fingerprint == model.fingerprint]:
            _RECENT.remove(slot)


def _refuse_changed(model: ModelFiles) -> None:
    """Fails if a local model's files have changed since they were listed.

    TensorFlow reads whatever is at the path now. A remote model needs no such check, because it is
    downloaded at the versions that were listed.
    """
    if not model.location.is_local:
        return
    for file in model.files.values():
        now = stat(file.location)
        if now is None or (now.size, now.version) != (file.size, file.version):
            raise ModelError(
                f"The model at {model.location} has changed since this job was planned: {file.name} "
                "is not the same. Run the job again, and export each new model to a new directory."
            )


def _code_of(supplied: object) -> object:
    """A cache key for a custom object.

    Each thread may get its own copy of the object. The key is equal for those copies, and differs
    if the class or function is defined anew.
    """
    return supplied if isinstance(supplied, type) else getattr(supplied, "__code__", type(supplied))


def _load_anew(model: ModelFiles, graph: GraphInfo | None, options: LoadOptions) -> SavedRunner:
    import_op_libraries(options.imports)
    path = local_path(model)
    with loading(model.location):
        if graph is None:
            return KerasRunner(path, options.custom_objects, options.allow_code, options.threads)
        if not graph.has_object_graph:
            return SessionRunner(path, model.kind, graph.tags, options.threads)
        if graph.has_saver:
            with contextlib.suppress(ModelError), loading(model.location):
                session = SessionRunner(path, model.kind, graph.tags, options.threads)
                if session.has_all_variables():
                    return session
        return FunctionRunner(path, graph.tags, options.threads)
