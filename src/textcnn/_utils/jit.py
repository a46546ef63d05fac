"""How kernels are compiled. This uses Numba's private parts, so pyproject.toml bounds its version."""

import hashlib
import logging
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from math import prod
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils as cgutils
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock

from textcnn._utils import compiler, kernel_cache, struct
from textcnn._utils.fingerprint import fingerprint, source_digest
from textcnn._utils.locks import fork_safe_lock

logger = logging.getLogger(__name__)

Built = tuple[Any, Callable[..., Any]]  # What an intrinsic returns: its signature, and the function that emits it.

# Kernels allocate nothing, so they go without reference counts (`_nrt`), which threads would contend for.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INNER_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}

_HUGE_PAGE = 1 << 21  # bytes
_OWN_MODULES = __name__, compiler.__name__, struct.__name__
_kernels: dict[str, list[Any]] = {}  # By module.

fork_safe_lock(global_compiler_lock._lock)
fork_safe_lock(binding.ffi.lib._lock._lock)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, on first use, and keep the result on disk."""
    compiled = numba.njit(pipeline_class=compiler.KernelCompiler, **_OPTIONS)(_noted(function))
    compiled._cache = _DiskCache(function)
    _kernels.setdefault(function.__module__, []).append(compiled)
    return compiled


def part(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return _inner(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a function into the inner loop that calls it."""
    return _inner(function, forceinline=True)


def intrinsic(function: Callable[..., Any]) -> Any:
    """A function that emits LLVM instructions. Constants reach it with their values."""
    return extending.intrinsic(prefer_literal=True)(_noted(function))


def used_signatures() -> dict[str, list[list[Any]]]:
    """By module, the argument types with which each of its kernels has been called."""
    return {module: [each.signatures for each in kernels] for module, kernels in _kernels.items()}


def compile_signatures(used: dict[str, list[list[Any]]]) -> None:
    """Compile what another process used, without running any of it."""
    for module, by_kernel in used.items():
        import_module(module)
        for each, signatures in zip(_kernels[module], by_kernel, strict=False):
            for signature in signatures:
                each.compile(signature)


def _inner(function: Callable[..., Any], **options: Any) -> Any:
    compiled = numba.njit(pipeline_class=compiler.PartCompiler, **_INNER_OPTIONS, **options)(_noted(function))
    template = compiled.get_call_template
    compiled.get_call_template = lambda arguments, named: template(tuple(map(_without_zeros, arguments)), named)
    return compiled


def _without_zeros(kind: Any) -> Any:
    """A counter has the type "the constant 0" until its loop is seen, and each callee would be compiled for both."""
    if isinstance(kind, types.Tuple):
        return types.Tuple([*map(_without_zeros, kind.types)])
    return types.int64 if kind == types.literal(0) else kind


def _noted(function: Callable[..., Any]) -> Callable[..., Any]:
    source_digest(function.__module__)  # Now, because an upgrade may replace the file before the first call.
    return function


class _DiskCache(NullCache):
    """In place of Numba's cache, which trusts its files and misses an edit to a callee in another module."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Unlike Numba, this does not refresh the context first. That imports all that Numba could compile, and SciPy,
        # which is a quarter of a short run, and code without reference counts needs none of it.
        if code := kernel_cache.read(self._key(signature, context.codegen()), _features(context.codegen())):
            with suppress(pickle.UnpicklingError, AttributeError, ImportError):  # A type that it names has moved.
                return CompileResult._rebuild(context, *pickle.loads(code))
        _announce_compiling()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # Those are addresses in this process.
            code = serialize.dumps(result._reduce())
            kernel_cache.write(self._key(signature, result.codegen), _features(result.codegen), code)

    def _key(self, signature: Any, codegen: Any) -> str:
        config: Any = numba.config
        tools = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__
        options = codegen.magic_tuple()[0], int(config.OPT), config.BOUNDSCHECK, *map(source_digest, _OWN_MODULES)
        described = fingerprint(self._function), [_described(kind) for kind in signature], tools, options
        return f"{self._function.__name__}-{hashlib.sha256(repr(described).encode()).hexdigest()[:32]}"


def _described(kind: Any) -> Any:
    """A Numba type in full: the name of a named tuple's type leaves out its module and its fields."""
    if hasattr(kind, "types"):
        return getattr(kind, "instance_class", None), getattr(kind, "fields", None), [*map(_described, kind.types)]
    return str(kind)


def _features(codegen: Any) -> set[str]:
    """What code from this generator may use. A model of processor counts as a feature, since it implies some."""
    _, model, features = codegen.magic_tuple()
    return {model, *(name for name in features.split(",") if name.startswith("+"))} - {"generic"}


@cache
def _announce_compiling() -> None:
    logger.info("Compiling kernels for this machine. Later runs reuse them.")


def zeros(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """Zeros that start on a cache line, or if many, on a huge page. Memory is taken as it is first written."""
    size = prod(shape) * np.dtype(dtype).itemsize
    boundary = _HUGE_PAGE if size >= _HUGE_PAGE else 128
    raw = np.zeros(size + 2 * boundary, np.uint8)
    start = -raw.ctypes.data % boundary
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
