"""How kernels are compiled, and where the compiled code is kept."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from math import prod
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, event

from textcnn._utils.files import cache_folder

logger = logging.getLogger(__name__)

Built = tuple[Any, Callable[..., Any]]  # What an intrinsic returns: its signature, and the function that emits it.

# Kernels allocate nothing, so they go without reference counts (`_nrt`), which threads would contend for.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INNER_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
_SOURCES = (
    "_utils/float16.py", "_utils/jit.py", "_utils/simd.py", "settings.py", "heads/*.py", "ngrams/*.py",
    "text/fast/*.py", "backends/__init__.py", "backends/cpu/*.py",
)  # fmt: skip


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, on first use, and keep the result on disk."""
    folder = _kernel_folder()
    # Numba reads the folder when it decorates, so other packages' functions never see ours.
    theirs = numba.config.CACHE_DIR  # type: ignore[attr-defined]
    numba.config.CACHE_DIR = folder  # type: ignore[attr-defined]
    try:
        compiled = numba.njit(cache=bool(folder), **_OPTIONS)(function)
    finally:
        numba.config.CACHE_DIR = theirs  # type: ignore[attr-defined]
    # Before it loads machine code, Numba imports all that it could compile, and SciPy: a quarter of a short run. Code
    # without reference counts needs none of that, and compiling does it anyway.
    load = compiled._cache.load_overload
    compiled._cache.load_overload = lambda signature, context: load(signature, context.subtarget(refresh=lambda: None))
    return compiled


def part(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return numba.njit(**_INNER_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a function into the inner loop that calls it."""
    return numba.njit(forceinline=True, **_INNER_OPTIONS)(function)


def intrinsic(function: Callable[..., Any]) -> Any:
    """A function that emits LLVM instructions. Constants reach it with their values."""
    return extending.intrinsic(prefer_literal=True)(function)


def zeros(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """Zeros that start on a cache line. Memory is taken from the system as it is first written."""
    size = prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 128, np.uint8)
    start = -raw.ctypes.data % 128
    return raw[start : start + size].view(dtype).reshape(shape)


def address(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    """For intrinsics: a pointer to element `at` of a C-contiguous array, counted from its start whatever its shape."""
    return builder.gep(context.make_array(kind)(context, builder, array).data, [at])


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Built:
    """Ask for the cache line that holds an element. It is a hint, so any `at` is safe."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        pointer = builder.bitcast(address(context, builder, array, *values), cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [pointer.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [pointer, *map(cgutils.int32_t, (0, 3, 1))])  # For reading, into every level of cache.

    return types.void(array, types.intp), emit


@intrinsic
def select(_: Any, condition: Any, yes: Any, no: Any) -> Built:
    """`yes if condition else no` for integers, marked as unpredictable so that it never becomes a branch."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        chosen = builder.select(*values)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), emit


@cache
def _kernel_folder() -> str:
    """A folder that only this user can write (cached kernels are pickles), or "" if there is none."""
    package = Path(__file__).parents[1]
    # Numba misses edits to a callee in another file, so the folder is named after all the kernels' source.
    sources = [path for pattern in _SOURCES for path in sorted(package.glob(pattern))]
    version = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    user = os.getuid() if hasattr(os, "getuid") else 0
    for root in (cache_folder, lambda: Path(tempfile.gettempdir())):
        with suppress(OSError):
            folder = root() / f"textcnn-kernels-{user}"
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = folder.lstat()
            private = os.name == "nt" or (status.st_uid == user and not status.st_mode & 0o077)
            if private and os.access(folder, os.W_OK):
                return str(folder / version)
    return ""


class _Announcer(event.Listener):
    """Says once that kernels are being compiled. Numba sends no event for a kernel that it finds on disk."""

    announced = False

    def on_start(self, event: event.Event) -> None:
        if not self.announced and event.data["dispatcher"].py_func.__module__.startswith("textcnn."):
            self.announced = True
            logger.info("Compiling kernels for this machine. Later runs reuse them.")

    def on_end(self, event: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())
