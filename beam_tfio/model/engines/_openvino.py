"""Running a core in OpenVINO."""

import contextlib
import queue
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from beam_tfio._extras import import_extra, require_extra
from beam_tfio.model.engines._cores import Core, CoreCall
from beam_tfio.model.loading._download import cache_directory

_PURPOSE = "Running a model in OpenVINO"
# OpenVINO's Python bindings fill some tables on first use, and release the GIL meanwhile. A second
# thread then waits for the table while it holds the GIL, which deadlocks the process. This lock
# lets only one thread at a time make a first use.
_FIRST_USE = threading.Lock()


def openvino() -> ModuleType:
    # Importing OpenVINO reports to an analytics service through this package. An entry of None
    # makes the package's import fail, which turns the reporting off.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    return import_extra("openvino", extra="openvino", purpose=_PURPOSE)


def require_openvino() -> None:
    require_extra("openvino", extra="openvino", purpose=_PURPOSE)


def has_bfloat16() -> bool:
    """Whether the processor computes in it."""
    with _FIRST_USE:
        return "BF16" in openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def in_openvino(core: Core, threads: int, streams: int, precision: str) -> CoreCall:
    """It runs `streams` calls at once, and shares the threads out among them."""
    settings = {
        # Otherwise it takes bfloat16 wherever the processor has that.
        "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[precision],
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": str(streams),
        # Each worker on a machine would otherwise take the same cores.
        "ENABLE_CPU_PINNING": False,
    }
    with _FIRST_USE:
        runtime = openvino().Core()
        # OpenVINO reads a file natively. Its converter would walk the graph in Python instead.
        with tempfile.TemporaryDirectory(dir=cache_directory()) as directory:
            path = Path(directory, "core.pb")
            path.write_bytes(core.definition().SerializeToString())
            model = runtime.read_model(path)
        compiled = runtime.compile_model(model, "CPU", settings)
        return _Requests(core, [compiled.create_infer_request() for _ in range(streams)])


class _Requests:
    """Gives each call a request that is free."""

    def __init__(self, core: Core, requests: Sequence[Any]) -> None:
        self._inputs = core.input_tensors
        self._outputs = core.output_tensors
        self._has_run = False
        self._free: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for request in requests:
            self._free.put(request)

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        request = self._free.get()
        try:
            with contextlib.nullcontext() if self._has_run else _FIRST_USE:
                inputs = dict(zip(self._inputs, arrays, strict=True))
                results = request.infer(inputs, share_inputs=True)
                outputs = [results[name] for name in self._outputs]
        finally:
            self._free.put(request)
        self._has_run = True
        return outputs
