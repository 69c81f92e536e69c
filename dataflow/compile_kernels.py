"""Compiles every kernel into numba's cache, so that no worker has to. The image's build runs it."""

import importlib
import os
from pathlib import Path

import beam_tfio
from beam_tfio._kernels import compiled
from beam_tfio._kernels._primitives import array_types

PACKAGE = Path(beam_tfio.__file__).parent

for path in PACKAGE.glob("*/*_kernels.py"):
    # The cache holds each source's time, and an image's layers keep only whole seconds.
    seconds = int(path.stat().st_mtime)
    os.utime(path, (seconds, seconds))
    importlib.import_module(f"beam_tfio.{path.parent.name}.{path.stem}")
for kernel in array_types:
    compiled(kernel)
