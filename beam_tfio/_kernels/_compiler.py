"""Compiling a kernel, with every index checked. Only this module imports numba.

numba keeps the machine code on disk, and compiles again when the kernel's own file changes. So after
an edit to this module or to the primitives, delete the `.nbi` files in `__pycache__`.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from beam_tfio._kernels._primitives import (
    CHECKSUM_FUNCTION,
    SHORT_COPY_BYTES,
    ChecksumFunction,
    In,
    array_types,
    copy,
    peek,
    poke,
    prefetch,
    unregistered_helpers,
)

# `_nrt=False` turns off numba's reference counting, which makes passing an array to a helper free.
# The price is that a kernel cannot allocate.
_OPTIONS = {"boundscheck": True, "_nrt": False, "error_model": "numpy"}


def compile_kernel(kernel: Callable[..., None]) -> Callable[..., None]:
    numba = _numba()
    if numba.config.DISABLE_JIT:
        raise RuntimeError("NUMBA_DISABLE_JIT is set")
    while unregistered_helpers:
        numba.extending.register_jitable(forceinline=True, **_OPTIONS)(unregistered_helpers.pop())
    try:
        function = numba.njit(kernel, cache=True, nogil=True, **_OPTIONS)
    except RuntimeError:  # There is no directory in which numba may keep its cache.
        function = numba.njit(kernel, nogil=True, **_OPTIONS)
    function.compile(_signature_of(kernel))
    function.disable_compile()
    machine_code: Callable[..., None] = function
    return machine_code


def _signature_of(kernel: Callable[..., None]) -> tuple[Any, ...]:
    numba = _numba()
    types = []
    for name, hint in kernel.__annotations__.items():
        if name in array_types[kernel]:
            element = numba.from_dtype(np.dtype(array_types[kernel][name]))
            types.append(
                numba.types.Array(element, 1, "C", readonly=hint == In, aligned=hint != In)
            )
        elif hint == ChecksumFunction:
            types.append(numba.typeof(CHECKSUM_FUNCTION()))
        elif name != "return":
            types.append(numba.int64)
    return tuple(types)


@functools.cache
def _numba() -> Any:
    """numba, once it has been taught the primitives."""
    import numba
    from llvmlite import ir  # numba's intrinsics are written in its types.
    from numba.core import cgutils

    @numba.extending.intrinsic
    def memcpy(_, target, source, count):  # type: ignore[no-untyped-def]
        def generate(context, builder, signature, values):  # type: ignore[no-untyped-def]
            to, from_ = (builder.inttoptr(value, cgutils.voidptr_t) for value in values[:2])
            cgutils.raw_memcpy(builder, to, from_, values[2], 1)

        return numba.void(numba.intp, numba.intp, numba.intp), generate

    @numba.extending.intrinsic
    def load(_, address):  # type: ignore[no-untyped-def]
        def generate(context, builder, signature, values):  # type: ignore[no-untyped-def]
            return builder.load(builder.inttoptr(values[0], values[0].type.as_pointer()), align=1)

        return numba.int64(numba.int64), generate

    @numba.extending.intrinsic
    def store(_, address, value):  # type: ignore[no-untyped-def]
        def generate(context, builder, signature, values):  # type: ignore[no-untyped-def]
            builder.store(values[1], builder.inttoptr(values[0], values[1].type.as_pointer()), 1)

        return numba.void(numba.int64, numba.int64), generate

    @numba.extending.intrinsic
    def hint(_, address):  # type: ignore[no-untyped-def]
        def generate(context, builder, signature, values):  # type: ignore[no-untyped-def]
            # The arguments (0, 3, 1) ask LLVM to prefetch for a read, into all cache levels, as
            # data.
            arguments = [builder.inttoptr(values[0], cgutils.voidptr_t)]
            arguments += map(cgutils.int32_t, (0, 3, 1))
            kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
            name = "llvm.prefetch.p0"
            builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

        return numba.void(numba.int64), generate

    def unchecked_prefetch(array, index):  # type: ignore[no-untyped-def]
        hint(np.intp(array.ctypes.data) + index * array.itemsize)

    def checked_peek(data, position, count):  # type: ignore[no-untyped-def]
        if position >= 0 and position <= len(data) - 8:
            return load(np.intp(data.ctypes.data) + position) & (1 << 8 * count) - 1
        value = 0
        for index in range(count):
            value |= data[np.uintp(position + index)] << 8 * index
        return value

    def checked_poke(target, position, value, count):  # type: ignore[no-untyped-def]
        if position >= 0 and position <= len(target) - 8:
            store(np.intp(target.ctypes.data) + position, value)
        else:
            for index in range(count):
                target[np.uintp(position + index)] = value >> 8 * index & 0xFF
        return position + count

    def checked_copy(target, position, source, start, stop):  # type: ignore[no-untyped-def]
        count = stop - start
        if min(position, start, count) < 0 or stop > len(source) or position + count > len(target):
            raise IndexError("a copy is out of bounds")
        to = np.intp(target.ctypes.data) + position
        from_ = np.intp(source.ctypes.data) + start
        if count <= SHORT_COPY_BYTES <= min(len(target) - position, len(source) - start):
            memcpy(to, from_, SHORT_COPY_BYTES)  # A fixed size needs no call.
        else:
            memcpy(to, from_, count)
        return position + count

    options = {"forceinline": True, **_OPTIONS}
    numba.extending.overload(copy, options, strict=False)(lambda *types: checked_copy)
    numba.extending.overload(peek, options, strict=False)(lambda *types: checked_peek)
    numba.extending.overload(poke, options, strict=False)(lambda *types: checked_poke)
    numba.extending.overload(prefetch, options, strict=False)(lambda *types: unchecked_prefetch)
    return numba
