"""Running kernels as machine code, which is kept on disk from one process to the next.

numba has a cache too, but importing numba and loading from that takes 0.7 s. This takes a tenth.
"""

import contextlib
import ctypes
import functools
import glob
import hashlib
import inspect
import os
import sys
import threading
import uuid
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, ParamSpec, cast

import numpy as np

from beam_tfio._kernels import _compiler, _primitives
from beam_tfio._kernels._compiler import ArgumentTypes

if TYPE_CHECKING:
    from llvmlite.binding import TargetMachine

P = ParamSpec("P")

_ENTRY = "beam_tfio_kernel"
_DIGEST_BYTES = hashlib.sha256().digest_size
_lock = threading.Lock()


def compiled(kernel: Callable[P, None]) -> Callable[P, None]:
    """The kernel as machine code, which checks every index and releases the GIL."""

    def call(*arguments: Any) -> None:
        types = tuple(one.dtype if isinstance(one, np.ndarray) else None for one in arguments)
        with _lock:
            function = _loaded(kernel, types)
        # numba's convention: places for the result and for an exception, and then the arguments.
        places = (ctypes.c_int64 * 2)()
        words = [ctypes.addressof(places), ctypes.addressof(places) + 8]
        for argument, dtype in zip(arguments, types, strict=True):
            words += [int(argument)] if dtype is None else _array_words(argument)
        if function(*words):
            raise IndexError(f"an index is out of bounds in {kernel.__name__}")

    return call  # type: ignore[return-value]


@functools.cache
def is_stored(kernel: Callable[..., None]) -> bool:
    """Whether an earlier process has left the kernel's machine code."""
    with _lock:
        pattern = f"{_stem(kernel)}-*.kernel"
    return any(glob.glob(pattern, root_dir=folder) for folder in _folders(kernel))


def _array_words(array: np.ndarray) -> list[int]:
    """numba's fields: two owners, the count, the item size, the address, the shape, the stride."""
    assert array.ndim == 1
    assert array.flags.c_contiguous
    return [0, 0, len(array), array.itemsize, array.ctypes.data, len(array), array.itemsize]


def _count_words(types: ArgumentTypes) -> int:
    return 2 + sum(1 if dtype is None else 7 for dtype in types)


@functools.cache
def _loaded(kernel: Callable[..., None], types: ArgumentTypes) -> Callable[..., int]:
    llvm = _llvm()
    paths = [folder / f"{_stem(kernel)}-{_digest(types)}.kernel" for folder in _folders(kernel)]
    code = next(filter(None, map(_read, paths)), None)
    if code is None:
        code = _object_code(kernel, types)
        any(_write(path, code) for path in paths)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    prototype = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * _count_words(types))
    function = prototype(engine.get_function_address(_ENTRY))
    vars(function)["engine"] = engine  # It owns the code.
    return function


def _folders(kernel: Callable[..., None]) -> tuple[Path, Path]:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(inspect.getfile(kernel)).with_name("__pycache__"), Path(home, "beam_tfio")


@functools.cache
def _stem(kernel: Callable[..., None]) -> str:
    """A name that changes with the kernel's source, the compiler and the processor."""
    modules = sys.modules[kernel.__module__], _primitives, _compiler, sys.modules[__name__]
    machine = _llvm().llvm_version_info, _llvm().get_process_triple(), _processor()
    return f"{kernel.__name__}-{_digest((list(map(inspect.getsource, modules)), machine))}"


def _digest(recipe: object) -> str:
    return hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]


def _object_code(kernel: Callable[..., None], types: ArgumentTypes) -> bytes:
    text, name = _compiler.intermediate_code(kernel, types)
    module = _llvm().parse_assembly(text)
    entry = module.get_function(name)
    entry.name = _ENTRY
    outside = [f.name for f in module.functions if f.is_declaration and "llvm." not in f.name]
    if outside or len(list(entry.arguments)) != _count_words(types):
        raise RuntimeError(
            f"This version of numba compiles {kernel.__name__} in a way that beam_tfio does not "
            "know. Upgrade beam_tfio, or install an older numba."
        )
    return bytes(_target_machine().emit_object(module))


def _read(path: Path) -> bytes | None:
    """None for a file that is missing or damaged."""
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return stored[_DIGEST_BYTES:]
    return None


def _write(path: Path, code: bytes) -> bool:
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = path.with_suffix(f".{uuid.uuid4().hex}")
        temporary.write_bytes(hashlib.sha256(code).digest() + code)
        temporary.replace(path)
        return True
    return False


@functools.cache
def _llvm() -> ModuleType:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return cast(ModuleType, binding)


def _processor() -> tuple[str, str]:
    return _llvm().get_host_cpu_name(), _llvm().get_host_cpu_features().flatten()


def _target_machine() -> "TargetMachine":
    return _llvm().Target.from_default_triple().create_target_machine(*_processor(), 3, jit=True)
